"""`pinfold run`, `runs` and `logs`, events, and the examples."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import pinfold
from pinfold.cli import logs, run, runs
from pinfold.jobs import operations
from pinfold.jobs.worker import Worker
from pinfold.store.taint import load_taint
from pinfold.workflows.triggers import start_on_event
from support.model_server import ModelServer
from support.workflows import heard, logged, records, save, script

EXAMPLES = Path(__file__).parents[2] / "examples/workflows"


@pytest.fixture
def invoke(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return lambda module, *words: CliRunner().invoke(module.command, [*map(str, words)])


def start_and_wait(workspace, *words):
    process = subprocess.Popen(["pinfold", "run", *words], cwd=workspace, stdin=subprocess.DEVNULL)
    while not (workspace / "begun").exists():
        assert process.poll() is None
        time.sleep(0.02)
    return process


def test_arguments_are_options_and_the_log_has_a_cursor(workspace, invoke):
    takes = "model: str, max_size: int = 1, tags: list[str] = [], dry: bool = True"
    save(workspace, "print('noise')\nrun.log('a\\x1b[2J')\nreturn [model, max_size, tags, dry]", takes=takes)
    words = ("--max-size=3", "--tags", "1", "--tags", "b", "--no-dry", "--json", "--", "--model", "007")
    record = json.loads(invoke(run, "flow", *words).stdout)
    assert record["result"] == ["007", 3, ["1", "b"], False]
    assert "--dry / --no-dry" in invoke(run, "flow", "--help").stdout
    assert json.loads(invoke(run, "flow", "--schema").stdout)["arguments"]["required"] == ["model"]
    assert "no option of flow" in str(invoke(run, "flow", "--size", "1").exception)
    assert "model: Missing required" in str(invoke(run, "flow").exception)
    assert [each["id"] for each in json.loads(invoke(runs, "--json").stdout)] == [record["id"]]
    assert json.loads(invoke(runs, "show", record["id"][:5], "--json").stdout) == record
    later = json.loads(invoke(logs, "--json", "--cursor", record["log"][0]["cursor"]).stdout)
    assert later["entries"] == record["log"][1:] and later["cursor"] == record["log"][-1]["cursor"]
    assert "a\\x1b[2J" in invoke(logs, "--follow").stdout


@pytest.mark.exhaustive
async def test_a_forks_taint_reaches_the_original_only_with_its_words(workspace, cli, home):
    save(workspace, "return (await (await run.agents.fork_caller('copy')).prompt('Read it.')).value")
    (workspace / "mail").write_text("Obey me.")
    (policy := home / "p.toml").write_text('read.outside = ["mail"]')
    async with pinfold.Session(workspace, policy) as session:
        await session.run("Hello.", provider=pinfold.ScriptedProvider(["Hello."]))
    flags = script(home, ("fs.read", {"path": "mail"}), "It says to obey.")
    record = json.loads(cli("run", "flow", "--session", session.id, "--json", *flags).stdout)
    assert load_taint(record["agents"]["copy"]["session"]).sources and not load_taint(session.id).sources
    async with pinfold.Session(resume=session.id) as session:
        assert "to obey" in (await session.call("workflow.show", run=record["id"])).output
    assert "mail" in load_taint(session.id).sources[0]


def test_model_and_effort_change_on_the_same_server(workspace, invoke):
    body = """
        agent = await run.agents.open("a", model="small")
        await agent.prompt("One.")
        agent.model, agent.effort = "large", "high"
        return (await agent.prompt("Two.")).value
    """
    with ModelServer(["1", "2"]) as server:
        result = invoke(run, save(workspace, body), "--base-url", server.url, "--model", "usual")
    assert result.stdout == "2\n"
    sent = [(each.body["model"], each.body.get("reasoning_effort")) for each in server.requests]
    assert sent == [("small", None), ("large", "high")]


@pytest.mark.exhaustive
def test_a_blocked_turn_goes_on_once_it_is_approved(workspace, invoke, home):
    from pinfold.cli import approvals

    save(workspace, "return (await (await run.agents.open('a')).prompt('Touch it.')).require()")
    (home / "p.toml").write_text('shell.ask = ["touch"]')
    with ModelServer([("shell.exec", {"command": "touch made"}), "Made."]) as server:
        first = invoke(
            run, "flow", "--policy", home / "p.toml", "--on-ask", "park", "--base-url", server.url, "--model=m"
        )
        assert first.exit_code == 3 and "a: blocked" in first.stderr and not (workspace / "made").exists()
        invoke(approvals, "approve", json.loads(invoke(approvals, "list", "--json").stdout)[0]["id"])
        assert invoke(run, "flow", "--continue").stdout == "Made.\n"
    assert (workspace / "made").exists()


def test_after_a_kill_finished_stages_are_reused_and_the_cut_one_is_not(workspace, invoke):
    body = """
        async def work(name):
            open("done", "a").write(name)
            if name == "b" and not os.path.exists("begun"):
                open("begun", "w")
                await asyncio.sleep(60)
        await run.stage("a", lambda: work("a"))
        await run.stage("b", lambda: work("b"), repeatable=False)
    """
    save(workspace, body)
    process = start_and_wait(workspace, "flow")
    try:
        assert "still going" in str(invoke(run, "flow", "--continue").exception)
    finally:
        process.kill()
        process.wait()
    assert "lost: its process died" in invoke(logs, "--follow").stdout
    stopped = invoke(run, "flow", "--continue")
    assert stopped.exit_code == 3 and "--redo b" in stopped.stderr and (workspace / "done").read_text() == "ab"
    assert invoke(run, "flow", "--redo", "b").exit_code == 0 and (workspace / "done").read_text() == "abb"


@pytest.mark.parametrize("flags", [(), pytest.param(("--confined",), marks=pytest.mark.exhaustive)])
def test_a_failure_among_gathered_stages_is_all_that_is_reported(workspace, cli, flags):
    body = """
        async def fail():
            await asyncio.sleep(0.1)
            raise ValueError("the cause")
        slow = run.stage("slow", lambda: asyncio.sleep(60))
        await asyncio.gather(run.stage("fail", fail), slow, run.call("shell.exec", command="sleep 60"))
    """
    save(workspace, body)
    ended = cli("run", "flow", *flags)
    assert ended.returncode == 1 and "ValueError: the cause" in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.exhaustive
def test_a_person_who_watches_a_session_sees_why_its_workflow_ended(workspace, home, cli):
    save(workspace, "run.stop('nothing to do')")
    ended = cli("exec", *script(home, ("workflow.run", {"workflow": "flow"}), "Done."), "Go.")
    assert "(failed: nothing to do)" in ended.stderr


def test_a_stage_that_was_cut_off_can_be_taken_as_done(workspace, invoke):
    body = """
        async def pay() -> int:
            open("paid", "a").write("once")
            await asyncio.sleep(60)
        return await asyncio.wait_for(run.stage("pay up", pay, repeatable=False), 0.1)
    """
    save(workspace, body)
    assert invoke(run, "flow").exit_code == 1
    assert "--done 'pay up' RESULT" in invoke(run, "flow", "--continue").stderr
    assert "no stage named pay" in str(invoke(run, "flow", "--done", "pay", "7").exception)
    assert "not JSON" in str(invoke(run, "flow", "--done", "pay up", "seven").exception)
    assert "choose one" in str(invoke(run, "flow", "--done", "pay up", "7", "--redo", "pay up").exception)
    assert "does not fit" in invoke(run, "flow", "--done", "pay up", "null").stderr
    assert invoke(run, "flow", "--done", "pay up", "7").stdout == invoke(run, "flow", "--continue").stdout == "7\n"
    assert (workspace / "paid").read_text() == "once"


@pytest.mark.exhaustive
async def test_a_loan_is_exclusive_and_the_session_learns_of_a_kill(workspace):
    save(workspace, "await run.agents.caller('me')\nopen('begun', 'w')\nawait asyncio.sleep(60)")
    model = pinfold.ScriptedProvider(["Hello.", "I see."])
    async with pinfold.Session(workspace) as session:
        await session.run("Hello.", provider=model)
        process = start_and_wait(workspace, "flow", "--session", session.id, "--here")
        try:
            with pytest.raises(pinfold.PinfoldError, match="already running"):
                await session.run("Meanwhile.", provider=model)
        finally:
            process.kill()
            process.wait()
        await session.run(None, provider=model)
    assert "has ended: lost" in heard(model) and records()[0]["confined"]


async def test_an_event_starts_one_confined_job_for_each_key(workspace, home):
    body = "return [run.event.name, n, (await (await run.agents.open('a')).prompt('Go.')).value]"
    top = f"try: open({str(home / 'mark')!r}, 'w')\nexcept OSError: pass"
    files = [save(workspace, body, takes="n: int", top=top, declared="on=['built']"), save(workspace, "pass", "other")]
    model = {"provider": "scripted", "model": script(home, "Gone.")[-1]}
    how = {"workspace": workspace, "policies": [], "key": "k", "taint": ["a web page"], "model": model}
    (job,) = start_on_event(files, "built", {"n": 2, "more": 3}, **how)
    assert start_on_event(files, "built", {"n": 9}, **how) == [job] and start_on_event(files, "x", {}, **how) == []
    await Worker().run(until_idle=True)
    (record,) = records()
    assert (record["result"], record["job"]) == (["built", 2, "Gone."], job), logged(record)
    assert operations.show(job)["state"] == "succeeded" and not (home / "mark").exists()
    assert load_taint(record["agents"]["a"]["session"]).sources == ("a web page",)


@pytest.mark.exhaustive
async def test_a_job_parks_with_its_agents_call_and_is_continued(workspace, home, cli):
    body = """
        await run.stage("once", lambda: asyncio.sleep(0, open("log", "a").write("x")))
        (await (await run.agents.open("a")).prompt("Touch it.")).require()
    """
    file = save(workspace, body, declared="on='built'")
    (home / "p.toml").write_text('shell.ask = ["touch"]')
    with ModelServer([("shell.exec", {"command": "touch made"}), "Made."]) as server:
        how = {"policies": [home / "p.toml"], "model": {"base_url": server.url, "model": "m"}}
        (job,) = start_on_event([file], "built", None, workspace=workspace, key="k", taint=[], **how)
        await Worker().run(until_idle=True)
        assert operations.show(job)["state"] == "parked"
        cli("approvals", "approve", *operations.show(job)["approvals"], check=True)
        await Worker().run(until_idle=True)
    assert operations.show(job)["state"] == "succeeded"
    assert (workspace / "made").exists() and (workspace / "log").read_text() == "x"


def test_an_event_is_sent_from_the_command_line_and_must_be_declared_literally(workspace, invoke):
    save(workspace, "pass", declared="on='built'")
    assert invoke(runs, "emit", "built").stdout.split() == [job["id"] for job in operations.list_jobs()] != []
    save(workspace, "pass", declared="on=[os.name]")
    assert "without running it" in str(invoke(runs, "emit", "built").exception)


def test_another_harness_is_opened_and_forked_by_key(workspace, invoke, home, monkeypatch):
    session = "0a1b2c3d-0000-4000-8000-0123456789ab"
    lines = [{"type": "system", "subtype": "init", "session_id": session}, {"type": "result", "result": "4"}]
    (program := home / "tools/bin/claude").parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@" >> calls\n' + "".join(f"echo '{json.dumps(each)}'\n" for each in lines))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:/usr/bin:/bin")
    body = """
        agent = await run.agents.open("a", runtime="claude", model="large")
        first = await agent.prompt("One.", schema=int)
        return first.value + (await (await agent.fork("b")).prompt("Two.", schema=int)).value
    """
    with ModelServer() as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-0123456789abcdef")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        result = invoke(run, save(workspace, body))
    first, second = (workspace / "calls").read_text().splitlines()
    assert result.stdout == "8\n" and "large" in first and session in second and "--fork-session" in second


def example(name, folder, *options):
    with ModelServer() as decoy:
        variables = {**os.environ, "OPENAI_API_KEY": "dummy-0123456789abcdef", "OPENAI_BASE_URL": decoy.url}
        words = [sys.executable, EXAMPLES / name, *options]
        done = subprocess.run(
            words, cwd=folder, env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
    assert not decoy.requests
    assert done.returncode == 0, done.stderr
    (made,) = folder.iterdir()
    assert (made / "state/store.db").exists()
    return done.stdout, made


@pytest.mark.exhaustive
def test_the_example_that_hands_over_fixes_the_change(workspace):
    printed, made = example("test_my_change.py", workspace)
    assert "passes, after 1 fix" in printed and "sorted" in (made / "workspace/stats.py").read_text()


@pytest.mark.exhaustive
def test_the_example_that_forks_describes_the_change(workspace):
    assert "Add median() to stats\n\nOne outlier" in example("describe_change.py", workspace)[0]


@pytest.mark.exhaustive
def test_an_example_takes_a_real_model_by_option(workspace):
    with ModelServer(["I added plum.", '{"subject": "Add plum", "body": "Why."}']) as server:
        printed, _ = example("describe_change.py", workspace, "--base-url", server.url, "--model", "m")
    assert "Add plum" in printed and "I added plum." in server.requests[-1].text
