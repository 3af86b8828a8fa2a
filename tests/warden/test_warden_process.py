"""What the warden's process tells its peers, its log and its administrator."""

import json
import os
import socket

import pytest

from pinfold_warden import proof
from pinfold_warden.__main__ import main
from pinfold_warden.cgroups import Subtree
from support.cgroups import eventually


def test_the_log_names_each_peer_what_it_claimed_and_a_bad_key_file(warden, watched):
    target = watched.child("target")
    warden.start()
    (warden.folder / "keys/broken.pub").write_text("junk")
    reply = warden.order("kill", target, "automatic", nonce="c" * 32)
    assert reply == (False, "role", "kill takes an operator's key", None) and warden.order("thaw", target).ok
    started, complaint, refused, _, attempt, *_ = warden.log()
    assert (started["host"], started["subtree"], started["automatic"]) == (proof.host_id(), str(watched), ["freeze"])
    assert complaint["code"] == "key_file" and "broken.pub is ignored" in complaint["detail"]
    key = proof.key_id(warden.keys["automatic"].public_key())
    assert refused["claimed"] == {"key_id": key, "action": "kill", "cgroup_id": target.id, "nonce": "c" * 32}
    assert refused["detail"] == reply.detail and refused["peer"] == attempt["peer"] == os.geteuid()
    modes = [path.stat().st_mode & 0o777 for path in (warden.log_file.parent, warden.log_file.with_name("lock"))]
    assert modes == [0o700, 0o600] and warden.socket.stat().st_uid == os.geteuid()

    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(warden.socket))
        peer.shutdown(socket.SHUT_WR)
        assert proof.decode_reply(proof.unframe(peer.recv(4096)))[:2] == (False, "incomplete")


def test_it_refuses_while_it_cannot_write_and_recovers_by_itself(warden, watched, capfd):
    target, state = watched.child("target"), warden.folder / "state/state.json"
    warden.start()
    state.unlink()
    state.mkdir()
    reply = warden.order("freeze", target)
    assert reply.code == "failed" and reply.detail.startswith("nothing was done: [Errno 21]") and not target.frozen
    eventually(lambda: "cannot write its records: [Errno 21]" in capfd.readouterr().err, 3)
    state.rmdir()
    assert warden.order("freeze", target).ok and target.frozen
    warden.stop()
    assert json.loads(state.read_text())["anchor"][0] == warden.log("stopped")[0]["seq"]
    assert json.loads(state.read_text())["host"] == proof.host_id()


def test_with_no_key_it_starts_and_tells_a_manager_at_an_abstract_address(warden, monkeypatch, capfd):
    for path in (warden.folder / "keys").iterdir():
        path.unlink()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{warden.folder}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{warden.folder}")
        warden.start()
        assert manager.recv(64, socket.MSG_DONTWAIT) == b"READY=1"
    assert "holds no key" in capfd.readouterr().err


def test_it_asks_for_its_configuration(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["pinfold_warden"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "required: --config" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "words"), [("socket", "cannot listen at"), ("export", "does not exist; make it")])
def test_a_missing_folder_gets_one_line(warden, name, words):
    warden.configure(**{name: warden.folder / "missing/file"})
    done = warden.run()
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr


@pytest.mark.parametrize("name", ["a0::b ", "X"])
def test_it_knows_its_own_cgroup_by_any_name(warden, watched, name):
    own = watched.child(name)
    assert warden.start(own.command()).order("thaw", own).code == "scope"


def test_the_socket_and_the_export_get_the_groups_that_were_set(warden, missing):
    if os.geteuid():
        missing("needs root, to give files to other groups")
    warden.start(socket_group=1, export_group=2)
    assert (warden.socket.stat().st_gid, warden.export.stat().st_gid) == (1, 2)


@pytest.mark.parametrize("name", ["agents", "agentsX"])
def test_a_subtree_of_any_name_holds_its_children_and_not_its_neighbours(cgroup, name):
    subtree = Subtree(f"{cgroup.child(name)}/")
    inside, beside = cgroup.child(f"{name}/a"), cgroup.child(f"{name}2/a")
    with subtree.open(str(inside), inside.id) as target:
        assert target.id == inside.id
    with pytest.raises(proof.Refused, match="not strictly beneath"):
        subtree.open(str(beside), beside.id)


def test_a_subtree_may_be_made_after_the_warden_has_checked_it(cgroup):
    subtree, inside = Subtree(f"{cgroup}/later"), cgroup.child("later/a")
    with subtree.open(str(inside), inside.id) as target:
        assert target.id == inside.id


def test_the_export_says_which_measures_are_in_force(warden, watched):
    assert warden.start().order("freeze", watched.child("target")).ok
    assert [(each["frozen"], each["isolated"], each["killed"]) for each in warden.held()] == [(True, False, False)]
