"""Who may change what is held, and what is on disk at each step: the core in this process, on real cgroups."""

import errno
import json
import os
import time

import pytest

from pinfold_warden import actions, config, namespaces, packet_filter, proof
from pinfold_warden.cgroups import Subtree, Target
from pinfold_warden.proof import Action, Refused
from pinfold_warden.records import Log
from pinfold_warden.state import State


class Core:
    """It borrows the files and keys of a warden process that is never started."""

    def __init__(self, files):
        self.files, self.now = files, int(time.time())
        (files.folder / "state").mkdir()
        self.config = config.load(str(files.config))
        self.restart()

    def restart(self):
        self.state = self.saved()
        self.log = Log(self.state.log_path, self.state.anchor)
        self.warden = actions.Warden(self.config, self.state, self.log)
        self.warden.review(restarted=True)

    def saved(self):
        return State(self.config.state, "host")

    def order(self, *arguments, **changes):
        keys = config.read_keys(self.config.keys, pytest.fail)
        checks = {"host": proof.host_id(), "now": self.now, "subtree": self.config.subtree, "automatic": set(Action)}
        return self.warden.obey(proof.verify(self.files.sign(*arguments, **changes), keys=keys, **checks), 42)

    def held(self):
        return [(entry["role"], entry["finding"], entry["until"]) for entry in self.files.held()]


@pytest.fixture
def core(warden, monkeypatch):
    """Its clock moves only when a test moves it."""
    core = Core(warden)
    monkeypatch.setattr(time, "time", lambda: core.now)
    return core


@pytest.fixture
def target(watched):
    return watched.child("target")


@pytest.fixture
def filtered(monkeypatch):
    """The cgroups that would have a packet filter. test_isolation.py has the real one, in namespaces of its own."""
    cgroups = set()
    monkeypatch.setattr(packet_filter, "attach", lambda fd: cgroups.add(os.fstat(fd).st_ino))
    monkeypatch.setattr(packet_filter, "detach", lambda fd: cgroups.discard(os.fstat(fd).st_ino))
    monkeypatch.setattr(namespaces, "users", dict)
    return cgroups


def disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "disk full")


def test_bare_claims_are_not_obeyed(core, warden, target):
    with pytest.raises(TypeError, match="verify"):
        core.warden.obey(warden.claims("freeze", target), 42)


def test_an_operators_hold_ends_on_the_second(core, warden, target):
    assert core.order("freeze", target, hold=10) == (True, "done", "frozen", core.now + 10)
    for step, frozen in ((9, True), (1, False)):
        core.now += step
        core.warden.review()
        assert target.frozen == bool(core.saved().held) == frozen
    (record,) = warden.log("expired")
    assert (record["cgroup"], record["cgroup_id"], record["detail"]) == (str(target), target.id, "thawed")


def test_an_automatic_proof_lengthens_a_hold_which_stays_the_operators(core, target):
    core.order("freeze", target, hold=10)
    core.order("freeze", target, "automatic", hold=20, finding="f-2")
    assert core.held() == [("operator", "f-1", core.now + 20)]


def test_an_automatic_key_cannot_undo_a_freeze_made_by_hand(core, target):
    (target.path / "cgroup.freeze").write_text("1")
    for _ in ("before the warden knows of it", "and after"):
        with pytest.raises(Refused, match="may thaw only what an automatic key ordered"):
            core.order("thaw", target, "automatic")
        core.order("freeze", target, "automatic", hold=5)
    assert core.held() == [("operator", "f-1", None)] and target.frozen


def test_an_automatic_isolation_can_be_lifted_automatically_until_an_operator_takes_it_over(core, target, filtered):
    assert core.order("isolate", target, "automatic").ok and filtered == {target.id}
    assert core.order("lift", target, "automatic")[:3] == (True, "done", "lifted") and not filtered
    assert core.order("isolate", target, "automatic").ok and core.order("isolate", target, finding="f-2").ok
    with pytest.raises(Refused):
        core.order("lift", target, "automatic")
    assert core.held() == [("operator", "f-2", None)] and filtered == {target.id}


def test_a_restart_takes_an_isolation_again_and_a_review_does_not(core, warden, target, filtered):
    core.order("isolate", target)
    filtered.clear()
    core.warden.review()
    assert not filtered
    core.restart()
    assert filtered == {target.id} and not target.frozen and len(warden.log("reconciled")) == 1


def test_an_isolation_that_fails_halfway_is_held_so_that_it_can_be_lifted(core, target, filtered, monkeypatch):
    monkeypatch.setattr(namespaces, "users", disk_full)
    reply = core.order("isolate", target)
    assert reply[:2] == (False, "failed") and "others may not be: [Errno 28] disk full" in reply.detail
    assert core.held() and core.order("lift", target).ok and not filtered


def test_the_measure_the_nonce_and_the_attempt_are_on_disk_before_the_act(core, warden, target, monkeypatch):
    def write(self, name, value, write=Target.write):
        seen.append((list(core.saved().held), list(json.loads(state.read_text())["spent"]), warden.log("attempt")))
        write(self, name, value)

    seen, state = [], warden.folder / "state/state.json"
    monkeypatch.setattr(Target, "write", write)
    assert core.order("kill", target, nonce="c" * 32)[:3] == (True, "done", "killed")
    ((held, spent, (attempt,)),) = seen
    assert (held, spent) == ([target.id], ["c" * 32])
    assert attempt.items() >= {"peer": 42, "role": "operator", "action": "kill", "nonce": "c" * 32}.items()
    assert warden.log("outcome")[0].items() >= {"nonce": "c" * 32, "ok": True, "detail": "killed"}.items()
    assert core.saved().anchor == core.log.head
    assert warden.held()[0]["killed"] and warden.export.stat().st_mode & 0o777 == 0o640


def test_an_act_that_fails_changes_nothing_that_is_held(core, target, monkeypatch):
    core.order("freeze", target, hold=10)
    before = core.held()
    monkeypatch.setattr(Target, "write", disk_full)
    assert core.order("kill", target, finding="f-2") == (False, "failed", "[Errno 28] disk full", None)
    assert core.held() == before and core.saved().held[target.id].kill is None


def test_an_act_that_cannot_be_published_is_still_done_and_says_so(core, target, monkeypatch):
    monkeypatch.setattr(actions, "replace", disk_full)
    assert core.order("freeze", target)[:3] == (True, "done", "frozen (not fully recorded: [Errno 28] disk full)")
    assert target.frozen and core.saved().anchor == core.log.head


def test_a_full_disk_keeps_no_cgroup_frozen(core, watched, target, monkeypatch):
    other = watched.child("other")
    assert core.order("freeze", target, hold=1).ok and core.order("freeze", other, hold=1).ok
    monkeypatch.setattr(Log, "append", disk_full)
    core.now += 1
    core.warden.review()
    assert not target.frozen and not other.frozen


def test_a_thaw_that_fails_is_reported_and_tried_again(core, target, monkeypatch, capsys):
    core.order("freeze", target, hold=1)
    core.now += 1
    with monkeypatch.context() as patch:
        patch.setattr(Target, "write", disk_full)
        core.warden.review()
    assert target.frozen and f"'{target}': [Errno 28]" in capsys.readouterr().err
    core.warden.review()
    assert not target.frozen


def test_a_thaw_beneath_a_frozen_cgroup_says_that_it_is_still_frozen(core, target):
    inner = target.child("inner")
    assert core.order("freeze", target).ok and core.order("freeze", inner).ok
    assert "above it is frozen too" in core.order("thaw", inner).detail and inner.frozen


def test_a_cgroup_that_has_gone_is_dropped_with_the_reason(core, warden, target):
    core.order("freeze", target)
    target.remove()
    core.warden.review()
    assert [record["detail"] for record in warden.log("dropped")] == ["the cgroup no longer exists"]


def test_only_a_cgroups_own_folder_beneath_the_subtree_is_opened(cgroup, watched, target):
    beside, file = cgroup.child("watched-too"), target.path / "cgroup.procs"
    subtree, before = Subtree(f"{watched}/"), len(os.listdir("/proc/self/fd"))
    for path, number, code in [
        (beside, beside.id, "scope"),
        (watched, watched.id, "scope"),
        (file, file.stat().st_ino, "gone"),
        (target, beside.id, "gone"),
    ]:
        with pytest.raises(Refused, match="cgroup") as raised:
            subtree.open(str(path), number)
        assert raised.value.code == code
    with subtree.open(str(target), target.id) as opened:
        assert opened.id == target.id
    assert len(os.listdir("/proc/self/fd")) <= before
