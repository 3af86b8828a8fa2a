"""Each of the proof's checks at its edge, with no warden running."""

import hashlib
import io
import json
import socket
import threading
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pinfold_warden import proof
from pinfold_warden.proof import Action, Claims, Key, Refused, Reply, Role
from pinfold_warden.records import Head
from pinfold_warden.state import State

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PUBLIC = KEY.public_key()
CLAIMS = Claims(proof.key_id(PUBLIC), "a" * 32, "f-1", "e" * 64, Action.FREEZE, "/cg/s", 7, 0, "b" * 32, 1000, 1030)


def code_of(function, *arguments, **options):
    """A refusal always carries a sentence as well."""
    with pytest.raises(Refused) as raised:
        function(*arguments, **options)
    assert len(str(raised.value).split()) > 2
    return raised.value.code


def verify(role=Role.AUTOMATIC, subtree="/cg", **changes):
    claims = CLAIMS._replace(**changes)
    message = proof.assemble(claims, KEY.sign(proof.encode(claims)))
    return proof.verify(message, keys={CLAIMS.key_id: Key(role, PUBLIC)}, host=CLAIMS.host, now=1000, subtree=subtree)


@pytest.mark.parametrize("role", Role)
def test_a_verified_proof_has_the_role_of_its_key(role):
    assert verify(role).role is role


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"key_id": "0" * 32}, "key"),
        ({"action": Action.THAW}, "role"),
        ({"issued": 1001, "expires": 1001}, "time"),
        ({"issued": 1004, "expires": 1002}, "time"),
        ({"expires": 1121}, "time"),
        ({"issued": 990, "expires": 1000}, "time"),
        ({"issued": 1006}, "time"),
        ({"host": "c" * 32}, "host"),
        *(({"cgroup": path}, "scope") for path in ("/cg", "/cg2/s", "/other/cg/s")),
    ],
)
def test_one_wrong_claim_is_enough(change, code):
    assert code_of(verify, **change) == code


def test_a_proof_may_live_for_one_second():
    assert verify(expires=1001).claims.expires == 1001


@pytest.mark.parametrize(("subtree", "path"), [("/cg/", "/cg/s"), ("/", "/s"), ("/cgX", "/cgX/s")])
def test_the_subtree_is_taken_as_a_folder(subtree, path):
    assert verify(subtree=subtree, cgroup=path).claims.cgroup == path


@pytest.mark.parametrize(
    "change",
    [
        *({name: bad} for name in ("key_id", "host", "nonce") for bad in ("a" * 31, "a" * 33, "A" * 32)),
        *({"finding": bad} for bad in ("", "a b", "f" * 129)),
        {"evidence": "e" * 63},
        {"action": "reboot"},
        {"action": Action.LIFT, "hold": 1},
        {"cgroup_id": 2**64},
        {"cgroup": "/" + "s" * 4096},
    ],
)
def test_a_field_out_of_shape_is_malformed(change):
    assert code_of(proof.encode, CLAIMS._replace(**change)) == "malformed"


@pytest.mark.parametrize("action", Action)
def test_the_largest_proof_fits_a_frame(action):
    claims = CLAIMS._replace(action=action, cgroup="/" + "s" * 4095, finding="f" * 128)
    assert proof.decode(proof.unframe(proof.frame(proof.assemble(claims, bytes(64))))) == claims


def test_bytes_around_the_claims_are_malformed():
    signed = proof.encode(CLAIMS)
    for changed in (signed + b"more", signed[:20], signed[1:]):
        assert code_of(proof.decode, changed + bytes(64)) == "malformed"
    assert code_of(proof.assemble, CLAIMS, bytes(63)) == "malformed"


def test_a_frame_takes_8192_bytes_and_leaves_what_follows():
    assert proof.unframe(proof.frame(bytes(8192)) + b"more") == bytes(8192)
    assert code_of(proof.unframe, proof.frame(bytes(8193))[:4]) == "oversized"


def test_a_key_file_of_another_version_or_shape_is_refused():
    text = proof.format_key(Key(Role.OPERATOR, PUBLIC))
    assert proof.parse_key(text) == (Role.OPERATOR, PUBLIC) and proof.parse_key(text).role is Role.OPERATOR
    for bad in (text.replace("v1", "v2"), text.replace("operator", "root"), text[:-3], text + "more"):
        with pytest.raises(ValueError, match=r"expected `pinfold\.key/v1"):
            proof.parse_key(bad)


@pytest.mark.parametrize("machine", [b"m1", None])
def test_the_host_id_is_made_of_the_machine_and_the_boot(monkeypatch, machine):
    def read(path, mode):
        if content := {"/etc/machine-id": machine, "/proc/sys/kernel/random/boot_id": b"b1"}.get(path):
            return io.BytesIO(content + b"\n")
        raise FileNotFoundError(path)

    monkeypatch.setattr(proof, "open", read, raising=False)
    assert proof.host_id() == hashlib.sha256(b"pinfold.host/v1\0" + (machine or b"") + b"\0b1").hexdigest()[:32]


def test_new_claims_last_30_seconds_and_never_share_a_nonce():
    first, second = (proof.new_claims(PUBLIC, Action.KILL, "/cg/s", 7, finding="f", evidence="e" * 64) for _ in "12")
    assert first.nonce != second.nonce and first.hold == 0
    assert first.expires - 30 == first.issued == pytest.approx(time.time(), abs=10)


def test_a_reply_keeps_its_fields_and_only_true_means_done():
    fields = {"version": 1, "ok": True, "code": "done", "detail": "frozen", "until": 2.5}
    assert json.loads(proof.encode_reply(Reply(True, "done", "frozen", 2.5))) == fields
    assert proof.decode_reply(json.dumps(fields | {"ok": "no"}).encode()).ok is False
    assert {code_of(proof.decode_reply, junk) for junk in (b"", b"{}", b"[]")} == {"malformed"}


@pytest.mark.parametrize(("answer", "words"), [(b"", "without a reply"), (b"HTTP/1.1 400", "not a warden")])
def test_what_is_no_reply_is_an_error_of_the_connection(tmp_path, monkeypatch, answer, words):
    def serve():
        with listener.accept()[0] as peer:
            peer.recv(100)
            peer.sendall(answer)

    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("other.sock")
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(ConnectionError, match=words):
            proof.submit("other.sock", b"proof")


def test_a_nonce_is_kept_until_it_expires_and_refused_for_ever(tmp_path):
    def spend(nonce, expires, now):
        state.spend(CLAIMS._replace(nonce=nonce, expires=expires), now)
        state.save(Head())
        return set(json.loads((tmp_path / "state.json").read_text())["spent"])

    state = State(str(tmp_path), "host")
    spend("a", 130, 100)
    assert spend("b", 200, 129) == {"a", "b"} and code_of(spend, "a", 130, 129) == "replay"
    assert spend("c", 200, 130) == {"b", "c"}
    assert spend("d", 131, 100) == {"b", "c", "d"} and code_of(spend, "a", 130, 100) == "replay"
