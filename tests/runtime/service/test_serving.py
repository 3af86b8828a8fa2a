import json
import os
import re
import signal
import socket

import pytest

from pinfold.settings.service_socket import nudge
from support.cgroups import eventually
from support.service import request

pytestmark = pytest.mark.exhaustive

WAIT = "touch up; until [ -e go ]; do sleep 0.05; done; echo done"


def submit(account, script, **more):
    wanted = {"workspace": str(account.workspace), "command": ["sh", "-c", script], **more}
    status, job = account.ask("POST", "/v1/jobs", wanted)
    assert status == 201, job
    return job["id"]


def reaches(account, job, state):
    eventually(lambda: account.ask("GET", f"/v1/jobs/{job}")[1]["state"] == state, 60)


def test_root_cannot_serve(host, cli):
    done = cli("serve", "--socket", host.sockets / "root.sock")
    assert (done.returncode, os.listdir(host.sockets)) == (2, [])
    assert "does not run as root" in done.stderr


def test_callers_are_known_by_their_uid_even_if_the_socket_is_opened_to_all(host, alice):
    assert alice.socket.stat().st_mode & 0o777 == 0o600
    alice.socket.chmod(0o666)
    bob = host.account()
    for method, target in [("GET", "/v1/health"), ("GET", "/v1/jobs"), ("POST", "/v1/sessions/stop")]:
        assert alice.ask(method, target)[0] == 200
        assert bob.ask(method, target, of=alice)[0] == 403
    for target in ("/v1/health", "/metrics", "/v1/sessions"):
        assert request(alice.socket, "GET", target)[0] == 200
    for target in ("/v1/jobs", "/v1/approvals/x/approve", "/v1/leases", "/v1/sandboxes", "/v1/wake"):
        assert request(alice.socket, "POST", target)[0] == 403
    assert f"<4>refused a caller (stranger): uid {bob.uid}" in alice.log.read_text()


def test_bad_requests_get_a_reason_and_harm_nothing(alice):
    lease = {"session": "../x", "workspace": "/", "limits": {}, "view": []}
    sandbox = {"lease": "none", "program": "/bin/true", "options": [], "inside": [], "umask": 0, "cores": []}
    for method, target, body, status, words in [
        ("GET", "/v2/health", None, 404, "no such route"),
        ("PUT", "/v1/jobs", None, 405, "GET or POST"),
        ("GET", "/v1/jobs?stat=x", None, 400, "no parameter 'stat'"),
        ("GET", "/v1/jobs?state=x", None, 400, "not a job's state"),
        ("GET", "/v1/jobs/%00%ff", None, 404, "id"),
        ("GET", "/v1/jobs/x/logs?offset=-1", None, 400, "offset"),
        ("POST", "/v1/jobs", b"\xff{", 400, "JSON object"),
        ("POST", "/v1/jobs", b"[" * 100_000, 400, "JSON object"),
        ("POST", "/v1/jobs", {"workspace": "tmp", "command": ["true"]}, 400, "relative"),
        ("POST", "/v1/jobs", b" " * ((4 << 20) + 1), 413, "4 MiB"),
        ("POST", "/v1/approvals/x/deny", {"reason": 1}, 400, "reason"),
        ("POST", "/v1/leases", lease, 400, "session"),
        ("POST", "/v1/sandboxes", sandbox, 410, "start the session again"),
        ("DELETE", "/v1/leases/current", None, 404, "holds no lease"),
        ("POST", "/v1/sessions/abc/stop", None, 404, "no session"),
    ]:
        got, answer = alice.ask(method, target, body)
        assert (got, words in answer["error"]) == (status, True), (target, answer)
    before = len(os.listdir(f"/proc/{alice.service.pid}/fd"))
    for junk, status in [(b"hello\r\n\r\n", b"400"), (b"GET /" + b"a" * 20_000, b"431")]:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(alice.socket))
            socket.send_fds(channel, [junk], [channel.fileno()] * 20)
            assert channel.recv(100).split()[1] == status
    eventually(lambda: len(os.listdir(f"/proc/{alice.service.pid}/fd")) <= before)
    assert alice.ask("GET", "/v1/health")[1]["status"] == "ok"
    assert "<3>" not in alice.log.read_text()


def test_a_job_runs_in_its_own_cgroup_after_its_approval_and_is_counted(alice):
    alice.policy.write_text('[shell]\nask = ["touch"]\n')
    job = submit(alice, WAIT)
    reaches(alice, job, "parked")
    eventually(lambda: not alice.sessions())
    (asked,) = alice.ask("GET", "/v1/approvals")[1]
    assert alice.ask("POST", f"/v1/approvals/{asked['id']}/approve")[1]["state"] == "approved"
    eventually((alice.workspace / "up").exists, 60)
    assert [folder.name[:21] for folder in alice.sessions()] == [f"pinfold-{job}-"]
    (alice.workspace / "go").touch()
    reaches(alice, job, "succeeded")
    assert "done\n" in alice.ask("GET", f"/v1/jobs/{job}/logs")[1]["text"]
    lines = alice.ask("GET", "/metrics")[1].splitlines()
    assert {'pinfold_jobs{state="succeeded"} 1', "pinfold_sandboxes_total 1", "pinfold_healthy 1"} <= set(lines)
    assert all(re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{\w+="\w+"\})? [0-9.]+', line) for line in lines)


def test_a_bad_policy_file_keeps_its_last_good_version_and_shows_in_health(host):
    alice = host.account()
    alice.policy.write_text('[shell]\ndeny = ["touch"]\n')
    alice.serve().policy.write_text("[shell\n")
    alice.service.send_signal(signal.SIGHUP)
    eventually(lambda: "<4>reloaded" in alice.log.read_text())
    health = alice.ask("GET", "/v1/health")[1]
    assert (health["status"], str(alice.policy) in health["faults"][0]) == ("degraded", True)
    reaches(alice, submit(alice, "touch no"), "failed")
    reaches(alice, submit(alice, "echo > yes"), "succeeded")
    assert os.listdir(alice.workspace) == ["yes"]
    alice.policy.write_text("")
    alice.service.send_signal(signal.SIGHUP)
    eventually(lambda: alice.ask("GET", "/v1/health")[1]["status"] == "ok")


def test_sigterm_lets_work_finish_and_admits_none(alice):
    job = submit(alice, WAIT)
    eventually((alice.workspace / "up").exists, 60)
    alice.service.terminate()
    eventually(lambda: alice.ask("GET", "/v1/health")[1]["status"] == "draining")
    assert "shutting down" in alice.run("pinfold", "sandbox", "--", "true").stderr
    (alice.workspace / "go").touch()
    assert alice.service.wait(30) == 0
    assert not alice.socket.exists()
    assert alice.serve().ask("GET", f"/v1/jobs/{job}")[1]["state"] == "succeeded"


def test_a_second_signal_cuts_the_drain_short(alice):
    caller, folder = alice.sleeper()
    alice.service.terminate()
    eventually(lambda: "draining" in alice.log.read_text())
    assert caller.poll() is None
    alice.service.terminate()
    assert (alice.service.wait(30), caller.wait(30) != 0, folder.exists()) == (0, True, False)


def test_it_takes_systemds_socket_and_sends_readiness_and_watchdog_notices(host):
    alice = host.account()
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        listener.bind(str(alice.socket))
        listener.listen()
        notices.bind(address := str(host.folder / "notify"))
        notices.settimeout(60)
        for path in (alice.socket, address):
            os.chown(path, alice.uid, alice.uid)
        variables = alice.environment | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000", "LISTEN_FDS": "1"}
        words = alice.command("sh", "-c", "LISTEN_PID=$$ exec pinfold serve 3<&0 </dev/null")
        service = alice.cgroup.start(*words, stdin=listener, env=variables, cwd="/")
        assert [notices.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        assert alice.ask("GET", "/v1/health")[1]["cgroup"] == str(alice.cgroup)
        assert (alice.cgroup.path / "supervisor/cgroup.procs").read_text() == f"{service.pid}\n"
        service.terminate()
        eventually(lambda: notices.recv(100) == b"STOPPING=1")
        assert (service.wait(30), alice.socket.exists()) == (0, True)


def test_it_replaces_a_dead_socket_but_no_live_one_and_no_file(alice):
    assert "listens at" in alice.run("pinfold", "serve", "--socket", alice.socket).stderr
    (alice.workspace / "notes").write_text("mine")
    assert "not a socket" in alice.run("pinfold", "serve", "--socket", "notes").stderr
    alice.service.kill()
    alice.service.wait()
    assert alice.serve().ask("GET", "/v1/health")[0] == 200


def test_a_nudge_says_whether_a_service_took_it(alice, monkeypatch):
    program = "from pinfold.settings.service_socket import nudge; print(nudge())"
    assert alice.run("python", "-c", program).stdout == "True\n"
    assert nudge() is False
    monkeypatch.setenv("PINFOLD_SERVICE", str(alice.home / ("x" * 200)))
    assert nudge() is False


def test_doctor_says_where_sandboxes_start_and_where_state_is(alice):
    def checks():
        return {each["name"]: each for each in json.loads(alice.run("pinfold", "doctor", "--json").stdout)["checks"]}

    found = checks()
    assert {found[name]["status"] for name in ("bubblewrap", "namespaces", "service", "state")} == {"ok"}
    assert str(alice.socket) in found["service"]["detail"]
    assert str(alice.policy.parent) in found["state"]["detail"]
    assert {"witness", "dod"} <= found.keys()
    alice.service.kill()
    alice.service.wait()
    assert checks()["service"]["status"] == "failed"


def test_a_job_that_the_service_cannot_see_is_submitted_with_a_warning(alice):
    submit = ("pinfold", "jobs", "submit", "--command", "--", "true")
    assert alice.run(*submit).stderr == ""
    assert "will not run this one" in alice.run(*submit, env={"PINFOLD_HOME": str(alice.home / "other")}).stderr
