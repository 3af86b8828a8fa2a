"""Whatever breaks, nothing runs unrecorded, one line says why, and work goes on once the cause is gone."""

import asyncio
import os
import signal
import socket
import time

import psutil
import pytest

import pinfold
from pinfold.audit.verify import verify_log
from pinfold.gate.queue import Queue
from pinfold.jobs import answers
from pinfold.providers import remote
from pinfold.settings.locations import state_dir
from pinfold_sandbox import sandbox
from pinfold_sandbox.egress.proxy import Proxy
from support import jobs
from support.audit import stored_records
from support.faults import printed_with_own_mounts
from support.governed import is_running, session, sh, unique_sleep
from support.model_server import Hang, ModelServer

YEAR = 365 * 86400
MARK = ("shell.exec", {"command": "echo ran >> marks"})


def disk_points(missing, workspace, *arguments):
    points = printed_with_own_mounts(missing, workspace, "-m", "support.faults_disk", *arguments)
    for point in points:
        assert not point["wrong"] and "Traceback" not in point["said"], point
        *_, reason, end = ["", "", *point["said"].splitlines()]
        if " ended with " in end:
            assert reason.startswith(("pinfold: cannot ", "To go on: ")), point
            assert any(cause in point["said"] for cause in ("No space left", "disk space", "Read-only")), point
    return points


def test_a_disk_that_fills_stops_an_agent_which_then_goes_on(workspace, missing):
    points = disk_points(missing, workspace, "filling", 11, "exec")
    assert any(each["ran"] and " ended with " in each["said"] for each in points)


def test_nothing_runs_on_a_read_only_disk(workspace, missing):
    for point in disk_points(missing, workspace, "read-only", 1, "exec", "jobs"):
        assert not point["ran"] and point["said"].count("\n") == 2 and "Read-only file system; " in point["said"]


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "arguments",
    ["full 1 sandbox apply", "filling 1 exec", "filling 5 jobs approvals", "filling 19 crews"],
)
def test_a_disk_that_is_full_at_any_moment_loses_nothing(workspace, missing, arguments):
    assert len(disk_points(missing, workspace, *arguments.split())) > 3


@pytest.mark.parametrize("harm", ["overwritten", "cut short"])
async def test_a_corrupt_store_runs_nothing_is_left_as_found_and_works_once_restored(workspace, harm):
    job = jobs.command_job(workspace, "echo ran >> marks")
    whole = (path := state_dir() / "store.db").read_bytes()
    path.write_bytes(broken := whole[:4096] + b"\xaa" * (len(whole) - 4096) * (harm == "overwritten"))
    with pytest.raises(pinfold.PinfoldError, match=r"^the store .* is damaged .*; restore it"):
        await jobs.work()
    with pytest.raises(pinfold.PinfoldError, match=r"^the store .* is damaged .*; restore it"):
        async with session(workspace) as s:
            await s.run("Go.", provider=pinfold.ScriptedProvider([MARK, "Done."]))
    assert path.read_bytes() == broken and not (workspace / "marks").exists()
    path.write_bytes(whole)
    await jobs.work()
    assert jobs.state(job) == "succeeded" and (workspace / "marks").read_text() == "ran\n"


@pytest.fixture
def set_clock(monkeypatch):
    """Moves the wall clock, as this process reads it, so many seconds from the true time."""
    real = time.time_ns

    def move(seconds):
        monkeypatch.setattr(time, "time_ns", lambda: real() + seconds * 10**9)
        monkeypatch.setattr(time, "time", lambda: real() / 1e9 + seconds)

    return move


@pytest.mark.parametrize(("jump", "runs"), [(YEAR, False), (-YEAR, False), (-60, True)])
async def test_a_clock_jump_never_lengthens_an_approval(workspace, set_clock, jump, runs):
    job = jobs.command_job(workspace, "touch a", jobs.ASK_TOUCH)
    await jobs.work()
    jobs.answer()
    set_clock(jump)
    await jobs.work()
    assert (workspace / "a").exists() == runs
    if not runs:  # it was asked afresh
        jobs.answer()
        await jobs.work()
    assert jobs.state(job) == "succeeded" and answers.list_approvals() == []


@pytest.mark.parametrize(("jump", "ends"), [(YEAR, True), (-YEAR, True), (-200, False)])
def test_a_long_clock_jump_ends_a_jobs_wait_before_a_retry(workspace, set_clock, jump, ends):
    jobs.command_job(workspace, "true")
    with Queue() as queue:
        queue.claim([""]).release()
        queue.move(*queue.work.orphans(), "queued", delay=300)
        assert queue.claim([""]) is None
        set_clock(jump)
        if claimed := queue.claim([""]):
            claimed.release()
    assert bool(claimed) == ends


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
async def test_a_clock_jump_neither_spends_nor_refills_a_budget_nor_reorders_the_log(workspace, set_clock, jump):
    def jumping(_):
        set_clock(jump)
        return MARK

    async with session(workspace) as s:
        provider = pinfold.ScriptedProvider([MARK, jumping, "Done."])
        assert (await s.run("Go.", provider=provider, budget=pinfold.Budget(seconds=600))).status == "finished"
        provider = pinfold.ScriptedProvider([lambda _: set_clock(2 * jump) or ("shell.exec", {"command": "sleep 99"})])
        result = await s.run("Go.", provider=provider, budget=pinfold.Budget(seconds=0.2))
    assert result.status == "stopped" and "seconds" in result.reason
    first, second = [each for each in stored_records() if each["type"] == "decision"][:2]
    assert first["seq"] < second["seq"] and (first["time"] < second["time"]) == (jump > 0)
    assert verify_log().unsigned == 0


async def test_a_stalled_provider_fails_the_run_which_resumes_without_repeating_a_call(workspace, monkeypatch):
    monkeypatch.setitem(remote._ATTEMPTS, "transient", 1)
    with ModelServer([MARK, Hang(), "Done."]) as server:
        config = f'[providers.slow]\nbase_url = "{server.url}"\nstall_seconds = 1\n'
        (state_dir() / "config.toml").write_text(config)
        provider = pinfold.open_provider("slow", None, "test-model")
        async with session(workspace) as s:
            stalled = await s.run("Go.", provider=provider)
        async with pinfold.Session(resume=s.id) as s:
            resumed = await s.run(None, provider=provider)
        await provider.aclose()
    assert stalled.status == "failed" and "silent for 1 s" in stalled.reason and "\n" not in stalled.reason
    assert resumed.text == "Done." and (workspace / "marks").read_text() == "ran\n"


def executor():
    (launcher,) = (each for each in psutil.Process().children() if each.name() == "bwrap")
    (first,) = launcher.children()
    return first


@pytest.mark.parametrize("victim", ["executor", "bubblewrap"])
async def test_a_dead_executor_takes_its_commands_along_and_the_next_call_gets_another(workspace, victim):
    sleep = unique_sleep()
    async with session(workspace) as s:
        call = asyncio.create_task(sh(s, f"echo kept > /tmp/note; echo so far; {sleep}"))
        await jobs.until(lambda: is_running(sleep))
        (executor() if victim == "executor" else executor().parent()).kill()
        cut = await call
        assert not cut.ok and cut.output.startswith("so far\n[the sandbox ended: ") and cut.output.count("\n") == 1
        await jobs.until(lambda: not is_running(sleep))
        assert (await sh(s, "cat /tmp/note")).output == "kept\n"
    assert [each["ok"] for each in stored_records() if each["type"] == "outcome"] == [False, True]


async def test_an_executor_that_died_between_calls_is_replaced(workspace):
    async with session(workspace) as s:
        await sh(s, "true")
        (dead := executor()).kill()
        dead.wait(20)  # without a turn of the event loop, so the session has not heard of it
        assert (await sh(s, "echo ran")).output == "ran\n"


async def test_an_executor_that_stops_answering_is_ended_and_never_runs_the_call_late(workspace, monkeypatch):
    async with session(workspace) as s:
        await sh(s, "true")
        (stopped := executor()).send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patched, pytest.raises(pinfold.PinfoldError, match="stopped answering"):
            patched.setattr(sandbox, "_PATIENCE", 0.1)
            await sh(s, "touch late")
        await jobs.until(lambda: not stopped.is_running() or stopped.status() == "zombie")
        assert (await sh(s, "ls")).output == ""


async def test_a_fault_in_the_proxy_lets_nothing_through_and_ends_only_that_connection(workspace, monkeypatch, caplog):
    async def broken(*_):
        raise RuntimeError("planted")

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        port = server.getsockname()[1]
        async with session(workspace, f'net.allow = ["127.0.0.1:{port}"]') as s:
            with monkeypatch.context() as patched:
                patched.setattr(Proxy, "forward", broken)
                cut = await sh(s, f"cat < /dev/tcp/127.0.0.1/{port}")
            assert "A fault in Pinfold's proxy" in cut.output and cut.output.count("\n") == 0
            with pytest.raises(BlockingIOError):
                server.accept()
            call = asyncio.create_task(sh(s, f"cat < /dev/tcp/127.0.0.1/{port}"))
            with (await asyncio.wait_for(asyncio.get_running_loop().sock_accept(server), 30))[0] as client:
                os.write(client.fileno(), b"hello")
            assert (await call).output == "hello"
    assert not caplog.records
