import json
import os
import signal

import pytest

from pinfold.service import oversight
from support.cgroups import eventually

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def admin(host, cli):
    return lambda *words: cli("admin", "--slice", host.slice, "--sockets", host.sockets, *words)


def test_root_sees_every_account_and_stops_one_session_alone(host, alice, admin):
    bob = host.account().serve()
    (hers, her_folder), (his, _) = alice.sleeper(), bob.sleeper()
    sessions = {each["user"]: each for each in json.loads(admin("sessions", "--json").stdout)}
    assert {user: each["pid"] for user, each in sessions.items()} == {alice.name: hers.pid, bob.name: his.pid}
    assert sessions[alice.name]["processes"] == 3  # bubblewrap, the executor and sleep
    (used,) = json.loads(admin("usage", "--user", bob.name, "--json").stdout)
    assert (used["service"], used["sessions"], used["jobs"]["queued"]) == ("ok", 1, 0)
    assert used["cpu_seconds"] > sessions[bob.name]["cpu_seconds"] > 0
    assert str(bob.workspace) in admin("sessions").stdout
    assert admin("usage").stdout.count(" ok ") == 2
    wanted = sessions[alice.name]["session"]
    assert "needs root" in bob.run("pinfold", "admin", "stop", wanted).stderr
    assert admin("stop", "--user", bob.name, wanted).returncode == 2
    assert admin("stop", wanted[:10]).stdout == f"Stopped session {wanted} of {alice.name}.\n"
    assert hers.wait(30) != 0
    assert not her_folder.exists()
    assert his.poll() is None


def test_a_session_is_stopped_though_its_service_does_not_answer(host, alice, monkeypatch):
    monkeypatch.setattr(oversight, "_ANSWER_SECONDS", 0.2)
    (caller, folder), (other, _) = alice.sleeper(), alice.sleeper()
    alice.service.send_signal(signal.SIGSTOP)
    units = oversight.find_units(str(host.slice), str(host.sockets))
    (found,) = (each for each in oversight.sessions(units) if each["cgroup"] == str(folder))
    assert (found["answers"], found["workspace"]) == (False, None)
    assert oversight.usage(units)[0]["service"] == "silent"
    oversight.stop_session(units, found["session"])
    assert not folder.exists()
    alice.service.send_signal(signal.SIGCONT)
    assert caller.wait(30) != 0
    assert "an administrator stopped this session" in caller.stderr.read()
    assert other.poll() is None


@pytest.mark.parametrize("old_kernel", [False, True])
def test_stopping_a_user_ends_even_what_was_hidden_from_the_list_and_nothing_else(host, old_kernel, monkeypatch):
    mallory, bob = host.account(), host.account()
    listed = mallory.cgroup.child(f"pinfold-{'a' * 12}-{'b' * 8}/inner")
    doomed = [each.start("sleep", "600") for each in (listed, mallory.cgroup.child("elsewhere"))]
    spared = [each.start("sleep", "600") for each in (bob.cgroup, host.logins)]
    if old_kernel:
        exists = os.path.exists
        monkeypatch.setattr(os.path, "exists", lambda path: not str(path).endswith("cgroup.kill") and exists(path))
    unit = oversight.find_units(str(host.slice), str(host.sockets))[0]
    assert oversight.stop_user(unit) == [{"user": mallory.name, "session": "a" * 12}]
    assert [each.wait(10) for each in doomed] == [-9, -9]
    assert [each.poll() for each in spared] == [None, None]


def test_a_job_that_root_stops_is_cancelled_and_not_retried(alice, admin):
    request = {"workspace": str(alice.workspace), "command": ["sh", "-c", "touch up; sleep 600"], "retries": 3}
    job = alice.ask("POST", "/v1/jobs", request | {"repeatable": True})[1]["id"]
    eventually((alice.workspace / "up").exists, 60)
    (session,) = json.loads(admin("sessions", "--json").stdout)
    assert (session["session"], session["kind"]) == (job, "job")
    assert admin("stop", job).returncode == 0
    shown = alice.ask("GET", f"/v1/jobs/{job}")[1]
    assert (shown["state"], shown["reason"]) == ("cancelled", "an administrator stopped it")


@pytest.mark.parametrize("said", [7, [7, {"cgroup": []}], {"status": {}, "jobs": {"queued": "\x1b"}}])
def test_a_service_that_talks_nonsense_hides_no_session(host, said, monkeypatch):
    host.account().cgroup.child(f"pinfold-{'a' * 12}-{'b' * 8}").start("sleep", "600")
    monkeypatch.setattr(oversight, "ask", lambda *_, **__: said)
    units = oversight.find_units(str(host.slice), str(host.sockets))
    assert [(each["session"], each["processes"]) for each in oversight.sessions(units)] == [("a" * 12, 1)]
    (used,) = oversight.usage(units)
    assert (used["service"], used["sessions"], (used["jobs"] or {}).get("queued")) == ("silent", 1, None)
