import json
import shutil
import signal
from pathlib import Path

import pytest

from pinfold_authority.limits import Limits
from pinfold_sandbox.limits import cgroup
from support.cgroups import eventually

pytestmark = pytest.mark.exhaustive

LIBRARY = """
import asyncio, json, sys, pinfold
async def main():
    async with pinfold.Session() as session:
        for command in sys.argv[1:]:
            try:
                print(json.dumps((await session.call("shell.exec", command=command)).output), flush=True)
            except pinfold.PinfoldError as error:
                print(json.dumps(str(error)), flush=True)
asyncio.run(main())
"""


def test_a_logins_sandbox_is_the_services_child_in_a_cgroup_of_its_own_and_ends_with_its_caller(alice):
    caller, folder = alice.sleeper()
    pids = (folder / "cgroup.procs").read_text().split()
    assert str(caller.pid) not in pids
    assert any(f"PPid:\t{alice.service.pid}\n" in Path(f"/proc/{pid}/status").read_text() for pid in pids)
    assert {Path(f"/proc/{pid}/oom_score_adj").read_text() for pid in pids} == {"500\n"}
    status, (session,) = alice.ask("GET", "/v1/sessions")
    assert (status, session["pid"], session["kind"]) == (200, caller.pid, "interactive")
    assert (session["workspace"], session["cgroup"]) == (str(alice.workspace), str(folder))
    assert folder.name.startswith(f"pinfold-{session['id']}-")
    (folder / "cgroup.freeze").write_text("1")  # so that it cannot end by itself
    caller.kill()
    eventually(lambda: not folder.exists())


def test_the_callers_umask_odd_names_and_exit_code_carry_through_and_the_audit_log_names_the_cgroup(alice):
    odd = alice.workspace / "caf\udce9 \u2603"
    odd.mkdir()
    shutil.chown(odd, alice.uid)
    done = alice.run("pinfold", "sandbox", "--", "sh", "-c", "touch made; exit 7", umask=0o027, cwd=odd)
    assert (done.returncode, done.stderr) == (7, "")
    assert (odd / "made").stat().st_mode & 0o777 == 0o640
    assert not alice.sessions()
    assert f"{alice.cgroup}/pinfold-" in alice.run("pinfold", "audit", "export").stdout


def test_limits_bind_a_sandbox_that_the_service_started(alice):
    alice.policy.write_text('[limits]\nmemory = "40M"\n')
    hog = "import time; held = b'x' * (200 << 20); time.sleep(20)"
    done = alice.run("pinfold", "sandbox", "--", "/usr/bin/python3", "-c", hog)
    assert done.returncode == 137
    assert "limit on memory (40M)" in done.stderr
    assert alice.ask("GET", "/v1/health")[1]["status"] == "ok"


def test_nothing_runs_once_the_service_is_dead(alice):
    caller, folder = alice.sleeper()
    alice.service.send_signal(signal.SIGKILL)
    assert caller.wait(30) != 0
    assert "its service ended" in caller.stderr.read()
    eventually(lambda: not (folder / "cgroup.procs").read_text())
    done = alice.run("pinfold", "sandbox", "--", "touch", "ran")
    assert done.returncode == 125
    assert "does not answer" in done.stderr
    assert not (alice.workspace / "ran").exists()


def test_no_variable_leads_round_an_installed_service(alice):
    """A private /run, with the socket of a dead service at the installed path."""
    dead = f"import socket; socket.socket(socket.AF_UNIX).bind('/run/pinfold/{alice.name}.sock')"
    script = f'mount -t tmpfs run /run && mkdir /run/pinfold && python -c "{dead}" && exec "$@"'
    variables = {"USER": "other", "LOGNAME": "other", "PINFOLD_CGROUP": str(alice.cgroup)}
    before = ["unshare", "--mount", "sh", "-c", script, "-"]
    done = alice.run("pinfold", "sandbox", "--", "touch", "ran", before=before, env=variables)
    assert done.returncode == 125
    assert f"journalctl -u pinfold@{alice.name}" in done.stderr
    assert not (alice.workspace / "ran").exists()


def test_a_caller_that_sees_other_files_is_refused(alice):
    assert alice.run("pinfold", "sandbox", "--", "true", before=["unshare", "--mount"]).returncode == 0
    (alice.workspace / "inner").mkdir()
    before = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs other inner && exec "$@"', "-"]
    done = alice.run("pinfold", "sandbox", "--", "touch", "ran", before=before)
    assert done.returncode == 125
    assert "another mount namespace" in done.stderr
    assert not (alice.workspace / "ran").exists()


def test_a_caller_in_a_pid_namespace_of_its_own_as_every_command_is_gets_no_answer(alice):
    program = f"from pinfold_sandbox.service_client import ask; ask('{alice.socket}', 'GET', '/v1/jobs', seconds=30)"
    assert alice.run("python", "-c", program).returncode == 0
    refused = alice.run("python", "-c", program, before=["unshare", "--pid", "--fork"])
    assert "does not answer processes in a sandbox" in refused.stderr


def test_a_session_that_was_stopped_makes_no_further_call(alice):
    caller = alice.start("python", "-c", LIBRARY, "touch up; sleep 600", "touch ran")
    eventually((alice.workspace / "up").exists, 60)
    (session,) = alice.ask("GET", "/v1/sessions")[1]
    assert alice.ask("POST", f"/v1/sessions/{session['id']}/stop") == (200, {"stopped": [session["id"]]})
    assert "stopped this session" in json.loads(caller.communicate(timeout=30)[0].splitlines()[1])
    assert not (alice.workspace / "ran").exists()


def test_each_hit_of_a_quota_further_up_is_told_once(tmp_path):
    view = cgroup.CgroupView(str(tmp_path), 1, set())
    assert view.take_outer_hits() == []
    (tmp_path / "memory.events").write_text("oom 0\noom_kill 1\n")
    assert (view.take_hits(), view.take_outer_hits(), view.take_outer_hits()) == ([], ["memory"], [])


def test_a_sessions_share_of_the_quota_never_raises_its_own_limit(host, monkeypatch):
    written = {}
    monkeypatch.setattr(cgroup, "write", lambda path, text: written.update({Path(path).name: text}))
    for own, expected in [(None, "302"), (10, "12"), (5000, "302")]:
        made = cgroup.Cgroup(str(host.logins), {"pids"} if own else set(), Limits(processes=own), "0" * 12)
        made.cap_processes(300)
        made.close()
        assert written.pop("pids.max") == expected


CREW = """
import asyncio, pinfold
async def main():
    steps = [("shell.exec", {"command": "touch made"}), ("finish", {"result": "done"})]
    worker = pinfold.Agent("worker", tools=["shell.exec"], provider=pinfold.ScriptedProvider(steps))
    async with pinfold.Crew("served", [worker]) as crew:
        crew.add("worker", "Go.")
        await crew.run()
        print(crew.tasks())
asyncio.run(main())
"""


def test_a_crews_task_gets_its_sandbox_from_the_service(alice):
    done = alice.run("python", "-c", CREW)
    assert (alice.workspace / "made").exists(), done.stdout + done.stderr
