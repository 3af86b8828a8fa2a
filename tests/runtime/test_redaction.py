import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.base.redaction import MASK, Redactor

SECRET = "dummy secret/+?>>>~~~value"


@pytest.mark.parametrize("form", [SECRET, quote(SECRET), quote(SECRET, safe=""), quote_plus(SECRET)])
def test_a_known_secret_is_hidden_plain_and_in_urls(form):
    assert Redactor([SECRET]).text(f"a {form} b") == f"a {MASK} b"


@pytest.mark.parametrize("before", ["", "u:", "me:", "bob:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_known_secret_is_hidden_at_any_offset_in_base64(before, encode):
    shown = Redactor([SECRET]).text(encode(f"{before}{SECRET}\n".encode()).decode())
    assert MASK in shown
    assert len(shown.replace(MASK, "")) <= 10


def test_overlapping_secrets_leave_no_part_of_either():
    assert Redactor(["abcdefgh", "efghijkl", ""]).text("<abcdefghijkl>") == f"<{MASK}>"


@given(st.lists(st.text("ab", min_size=1, max_size=5), max_size=3), st.lists(st.text("abc", max_size=6)))
def test_a_stream_gives_the_same_result_wherever_it_is_split(secrets, chunks):
    redactor = Redactor(secrets)
    stream = redactor.stream()
    streamed = b"".join(stream.feed(chunk.encode()) for chunk in chunks) + stream.flush()
    assert streamed.decode() == redactor.text("".join(chunks))


def test_a_stream_holds_back_only_what_could_begin_a_secret():
    stream = Redactor([SECRET]).stream()
    assert stream.feed(b"\xff prompt> ") == b"\xff prompt> "
    assert stream.feed(b"a dummy") == b"a "
    assert stream.feed(b"!") == b"dummy!"


def test_only_secret_looking_variables_are_learnt():
    secret = {
        "OPENAI_API_KEY": "dummy-value-1",
        "PGPASSWORD": "dummy-value-2",
        "AWS_SECRET_ACCESS_KEY": "/Dummy+Value/3",
        "GITHUB_TOKEN_2": "dummy-value-4",
    }
    plain = {
        "GIT_AUTHOR_NAME": "Some Developer",
        "SSH_AUTH_SOCK": "/tmp/agent.1",
        "SSH_KEY": "/home/dev/.ssh/id",
        "TOKENIZERS_PARALLELISM": "disabled",
        "MAX_TOKEN": "10000000",
        "SHORT_KEY": "abc",
        "DB": "postgres://postgres:postgres@db/app",
    }
    redactor = Redactor.from_environment({**secret, **plain, "DATABASE_URL": "mysql://app:dummy-value-5@db/x"})
    assert {redactor.text(value) for value in [*secret.values(), "dummy-value-5"]} == {MASK}
    assert [redactor.text(value) for value in plain.values()] == list(plain.values())


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("curl -H 'Authorization: Bearer {}' x", "dummy"),
        ("curl -H 'Cookie: {}' x", "a=dummy; b=dummy"),
        ("git clone https://me:{}@example.org/a", "du@m$my"),
        ("use {} here", "sk-" + "dummy" * 5),
        ("use {} here", "ghp_" + "dummy" * 7),
        ("use {} here", "AKIA" + "DUMMY" * 3 + "1"),
        ("DB_PASSWORD={} make", "dummy"),
        ("export STRIPE_KEY='{}'; make", "dum my"),
        ('{{"api_key": "{}"}}', "dummy"),
        ('password = "{}"', "dummy"),
        ("tool --token {} run", "dummy"),
        ("-----BEGIN RSA PRIVATE KEY-----{}\n-----END RSA PRIVATE KEY-----", "\n" + "A" * 64 + "\nBB=="),
        ("-----BEGIN PRIVATE KEY-----{}\\n-----END PRIVATE KEY-----", "\\n" + "A" * 64 + "\\nBB=="),
    ],
)
def test_a_record_hides_the_usual_shapes_of_secrets(template, secret):
    assert Redactor().record({"a": [template.format(secret)]}) == {"a": [template.format(MASK)]}
    assert Redactor().text(template.format(secret)) == template.format(secret)


@pytest.mark.parametrize(
    "line",
    [
        "PASSWORD=$(rm -rf build)",
        'PASSWORD="a$(rm -rf build)"',
        "TOKEN=x;rm -rf build",
        "TOKEN=x$(rm -rf build)",
        "TOKEN=`rm -rf build`",
        "echo 'PASSWORD='; rm -rf build; echo ''",
        "echo -----BEGIN PRIVATE KEY-----\nrm -rf build\necho -----END PRIVATE KEY-----",
    ],
)
def test_a_command_beside_a_secret_stays_readable(line):
    assert "rm -rf build" in Redactor().record(line)


@pytest.mark.parametrize(
    "unit", ["://a:", "token", 'token="', "token: ", "eyJ-", "sk-", "authorization: ", "-----BEGIN PRIVATE KEY-----\n"]
)
def test_repetitive_text_does_not_stall_the_patterns(unit):
    assert Redactor().record(unit * 10_000 + " | the end").endswith("| the end")


def test_any_value_becomes_strict_json():
    loop = []
    loop.append(loop)
    value = {1: float("nan"), "name": "a\udcff\ud800", "raw": b"\xff", "Password": "x", "loop": loop, SECRET: (2,)}
    record = json.loads(json.dumps(Redactor([SECRET]).record(value), allow_nan=False, ensure_ascii=False).encode())
    assert "nested too deeply" in str(record.pop("loop"))
    assert record == {"1": "nan", "name": "a\\xff\\ud800", "raw": "\\xff", "Password": MASK, MASK: [2]}


@pytest.mark.parametrize("plus", ["+", "\\u002B", "\\u002b", "&#43;", "&#x2B;", "&plus;"])
@pytest.mark.parametrize("equals", ["=", "\\u003d"])
def test_a_secret_is_hidden_however_its_signs_are_escaped(plus, equals):
    secret = "dummyA1b2+C3d4/E5f6G7h8I9j0KlMn=="
    assert "E5f6G7h8" not in Redactor([secret]).text(secret.replace("+", plus).replace("=", equals))


def test_a_text_that_was_recorded_before_it_was_known_as_a_secret_is_hidden_after():
    redactor = Redactor()
    assert redactor.record({"note": "correct horse"}) == {"note": "correct horse"}
    redactor.add("correct horse")
    assert redactor.record({"note": "correct horse"}) == {"note": MASK}
