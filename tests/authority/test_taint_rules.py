"""What authority keeps after outside content."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold_authority.policy import PolicyError, parse_policy
from support.policies import FACTS, authority, decide, resolver, verdict

GRANTS = """
write.allow = ["/srv/out", { match = "/srv/cache", after_taint = true }]
read.allow = ["/opt/data"]
tool.allow = ["mail.*", { match = "mail.draft", after_taint = true }]
[net]
presets = ["pypi", "github", "openai"]
allow = ["example.org", "pypi.org", { match = "docs.example.org", after_taint = true }]
"""
TREES = FACTS._replace(trees=(("/agent", True), ("/shared/team", True)))


@pytest.mark.parametrize(
    ("kind", "target", "after"),
    [
        ("net", "example.org", "ask"),
        ("net", "github.com", "ask"),
        ("net", "api.openai.com", "ask"),
        ("net", "pypi.org", "allow"),
        ("net", "docs.example.org", "allow"),
        ("write", "/srv/out/a", "ask"),
        ("write", "/shared/team/a", "ask"),
        ("write", "/srv/cache/a", "allow"),
        ("write", "/agent/a", "allow"),
        ("write", "a", "allow"),
        ("write", "/tmp/a", "allow"),
        ("write", "/dev/null", "allow"),
        ("write", "/srv/main/.git/index", "allow"),
        ("read", "/opt/data/a", "allow"),
        ("shell", "make > log", "allow"),
        ("shell", "make > /srv/out/log", "ask"),
        ("shell", "echo > /dev/tcp/example.org/80", "ask"),
        ("tool", "mail.send", "ask"),
        ("tool", "mail.draft", "allow"),
        ("tool", "fs.write", "allow"),
    ],
)
def test_only_what_reaches_out_goes_from_allow_to_ask(kind, target, after):
    before = authority(GRANTS, facts=TREES)
    assert verdict(before, kind, target) == "allow"
    decision = decide(before.after_taint(), kind, target)
    assert (decision.verdict, decision.by_taint) == (after, after == "ask")


def test_a_link_in_the_workspace_does_not_make_a_write_local():
    assert verdict(authority(GRANTS).after_taint(), "write", "out/a", {"/home/u/w/out": "/srv/out"}) == "ask"


def test_a_tool_that_only_reads_stays_allowed():
    assert authority(GRANTS).after_taint().judge_tool("mail.read", {}, acts=False).verdict == "allow"


def test_the_exemption_needs_a_grant_in_every_authority():
    exempt, plain = 'net.allow = [{ match = "a.org", after_taint = true }]', 'net.allow = ["a.org"]'
    assert verdict(authority(plain, ceilings=[exempt]).after_taint(), "net", "a.org") == "ask"
    assert verdict(authority(exempt, ceilings=[plain]).after_taint(), "net", "a.org") == "allow"
    for first, second in ((exempt, plain), (plain, exempt)):
        assert verdict(authority(first).narrow(authority(second)).after_taint(), "net", "a.org") == "ask"


def test_narrowing_never_sheds_taint():
    clean = authority(GRANTS)
    tainted = clean.after_taint()
    for each in (tainted.narrow(parse_policy("", "c")), tainted.narrow(clean), clean.narrow(tainted)):
        assert verdict(each, "net", "example.org") == "ask"


def test_only_a_grant_widens_named_destinations_and_any_layer_turns_them_off():
    def honours(each):
        return each.honours_named_changes, each.honours_named_destinations

    on, off = "taint.named_destinations = true", "taint.named_destinations = false"
    assert honours(authority(on)) == (True, True)
    for each in (authority(), authority(ceilings=[on]), authority(on).narrow(authority())):
        assert honours(each) == (True, False)
    for each in (authority(on, off), authority(on, ceilings=[off])):
        assert honours(each) == (False, False)


@pytest.mark.parametrize(
    ("host", "port", "addresses", "outside"),
    [
        ("example.org", 443, ["93.184.216.34"], True),
        ("github.com", 443, [], True),
        ("10.0.0.5", 80, [], True),
        ("pypi.org", 80, [], True),
        ("pypi.org", 443, [], False),
        ("api.anthropic.com", 443, [], False),
        ("db.test", 5432, ["127.0.0.1"], False),
        ("mail.test", 8025, ["127.0.0.1"], True),
        ("registry.npmjs.org", 443, [], True),
    ],
)
def test_which_connections_bring_outside_content(host, port, addresses, outside):
    marked = authority(ceilings=['net.outside = ["127.0.0.1:8025", "*.npmjs.org"]'])
    assert marked.brings_outside_content(host, port, addresses) is outside


@pytest.mark.parametrize(
    "text",
    ['read.outside = ["a?"]', 'net.outside = ["http://a"]', 'write.outside = ["a"]', "taint.named = true"],
)
def test_a_bad_taint_setting_is_refused_with_its_line(text):
    with pytest.raises(PolicyError, match=r"^p:2: "):
        parse_policy(f"\n{text}", "p")


MATCHES = {"write": ["/srv", "/srv/a", "a"], "net": ["*", "a.org", "*.a.org"], "tool": ["*", "m.*", "m.a"]}
TARGETS = [("write", "/srv/a/b"), ("write", "/srv/b"), ("write", "a"), ("read", "/srv/a"), ("net", "a.org")]
TARGETS += [("net", "b.a.org"), ("tool", "m.a"), ("tool", "n"), ("tool", "fs.read"), ("shell", "ls > /srv/a")]
RULES = st.lists(
    st.tuples(
        st.sampled_from([(kind, match) for kind in MATCHES for match in MATCHES[kind]]),
        st.sampled_from(["allow", "allow", "ask", "deny"]),
        st.booleans(),
    ),
    max_size=6,
)


def spell(rules, exemptions=True):
    return "".join(
        f'[[{kind}.{said}]]\nmatch = "{match}"\n' + "after_taint = true\n" * (exemptions and holds and said == "allow")
        for (kind, match), said, holds in rules
    )


@settings(max_examples=80, deadline=None)
@given(RULES, RULES)
def test_taint_never_widens_and_its_settings_leave_an_untainted_session_alone(grant, ceiling):
    marks = 'read.outside = ["/srv"]\ntaint.named_destinations = true\n'
    real = authority(spell(grant), marks, ceilings=[spell(ceiling)])
    bare = authority(spell(grant, False), ceilings=[spell(ceiling, False)])
    granted_alone = authority(spell(grant), ceilings=[spell(ceiling, False)])
    for kind, target in TARGETS:
        each = (real, bare, real.after_taint(), granted_alone.after_taint())
        for before, plain, after, alone in zip(*(one.judge(kind, target, resolver()) for one in each), strict=True):
            assert before._replace(after_taint=False) == plain
            assert after == before or (before.verdict, after.verdict) == ("allow", "ask")
            assert after.verdict == alone.verdict
