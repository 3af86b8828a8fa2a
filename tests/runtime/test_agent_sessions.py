import json
import subprocess
import sys

import pytest

import pinfold
from pinfold import ScriptedProvider
from pinfold.definitions.compiler import compile_agent
from pinfold.jobs import operations
from pinfold.providers import discovery
from pinfold.session import models
from pinfold.settings import locations
from pinfold.trees.sharing import user_file
from support import jobs
from support.children import define, run, seen
from support.governed import records, session, sh

SEALED = '[write]\ndeny = ["sealed"]\n'


async def test_a_definition_gives_its_instructions_tools_ceilings_and_address(workspace):
    agent = define("reader", 'instructions = "Cite files."\n[tools]\nadmitted = ["files"]\n' + SEALED)
    model = ScriptedProvider([[run("true"), ("fs.write", {"path": "sealed", "content": ""})], "Done."])
    async with session(workspace, agent=agent) as reader:
        await reader.run("Go.", provider=model)
    assert "Cite files." in model.requests[0].system
    assert [each.is_error for each in seen(model)] == [True, True] and not (workspace / "sealed").exists()
    assert {each.get("agent") for each in records("decision")} == {compile_agent(agent, str(workspace)).address}


async def test_resuming_keeps_the_bounds_and_takes_in_later_layers(workspace):
    agent = define("writer", f'provider = "scripted"\nmodel = "{jobs.script(workspace, "Hello.")}"\n{SEALED}')
    async with session(workspace, agent=agent) as first:
        assert (await first.run("Go.")).text == "Hello."
    assert pinfold.Session(resume=first.id)._charter.address == first._charter.address
    define("writer")  # loosened since
    (layers := locations.config_dir() / "agents/layers").mkdir()
    (layers / "a.toml").write_text('schema = "pinfold.agent/v1"\nnarrows = "writer"\nwrite.deny = ["later"]')
    for options in ({}, {"agent": "writer"}):
        async with pinfold.Session(resume=first.id, **options) as again:
            written = [(await again.call("fs.write", path=p, content="")).ok for p in ("sealed", "later", "/agent/a")]
        assert written == [False, False, True]


async def test_a_share_that_was_withdrawn_stops_a_resume(workspace):
    locations.config_dir().mkdir(parents=True, exist_ok=True)
    user_file().write_text('[share."other/docs"]\nwrite = ["acme"]')
    async with session(workspace, agent=define("guest", 'workspace.shared.docs = "other/docs"')) as first:
        await first.run("Go.", provider=ScriptedProvider(["Done."]))
    user_file().unlink()
    with pytest.raises(pinfold.ConfigError, match="not shared"):
        pinfold.Session(resume=first.id)


async def test_an_agent_from_a_repository_does_not_get_the_tree_of_its_namesake(workspace):
    async with session(workspace, agent=define("diarist")) as own:
        assert (await sh(own, "touch /agent/diary")).ok
    (locations.config_dir() / "agents/diarist.toml").rename(workspace / "diarist.toml")
    async with session(workspace, agent=workspace / "diarist.toml") as namesake:
        assert (await sh(namesake, "ls -A /agent && ! touch diarist.toml 2>/dev/null"))[2:4] == (True, "")


async def test_a_one_shot_agent_takes_one_prompt(workspace):
    async with session(workspace, agent=define("once", lifetime="one-shot")) as once:
        await once.run("Go.", provider=ScriptedProvider(["Done."]))
        with pytest.raises(pinfold.ConfigError, match="one-shot"):
            await once.run("Again.", provider=ScriptedProvider(["Done."]))
        assert (await once.run(None, provider=ScriptedProvider([]))).text == "Done."


async def test_a_job_keeps_its_submitters_bounds_trees_and_taint(workspace):
    (workspace / "sealed").mkdir()
    async with session(workspace, agent=define("boss", SEALED)) as boss:
        await sh(boss, "echo kept > /agent/note")
        boss._gate.taint.take_in("a page")
        assert (await boss.call("job.submit", command="cp /agent/note . && ! touch sealed/a")).ok
    await jobs.work()
    (job,) = operations.list_jobs()
    assert (job["state"], (workspace / "note").read_text()) == ("succeeded", "kept\n")
    assert operations.show(job["id"])["agent_address"] == boss._charter.address
    assert [each["source"] for each in records("taint") if each["session"] == job["id"]] == ["a page"]


def test_the_command_line_takes_an_agent_and_a_mode(workspace, cli):
    steps = {"tool": "agent.spawn", "arguments": {"task": "Try."}}, jobs.shell("touch a"), "No.", "Done."
    model = ("--provider", "scripted", "--model", jobs.script(workspace, *steps))
    done = cli("exec", "--agent", "coder", "--mode", "explore", "--json", *model, "Go.")
    assert done.returncode == 0 and "] shell.exec touch a  (exit code 1)" in done.stderr
    session_id = json.loads(done.stdout)["session_id"]
    shown = json.loads(cli("session", "show", "--json", session_id).stdout)
    assert (shown["agent"], shown["mode"]) == ("pinfold.agent.coder@1", "explore")
    assert cli("session", "resume", "--mode", "work", session_id, "Again.").returncode == 2
    queued = cli("exec", "--agent", define("night", lifetime="durable"), *model, "Go.")
    assert operations.show(queued.stdout.strip())["agent"] == "acme.agent.night@1"


def test_pinfold_sandbox_imports_nothing_of_agents():
    code = "import sys, pinfold.cli.sandbox; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    ours = [name for name in modules if name.startswith(("pinfold.session.", "pinfold.agent", "pinfold.definitions"))]
    assert ours == ["pinfold.session.session"]


async def test_every_provider_is_opened_under_the_sessions_own_policy(workspace, monkeypatch):
    def opening(*_, **where):
        seen.append((where["workspace"], [*map(str, where["policy"])]))
        return ScriptedProvider(["Done."])

    seen, policy = [], workspace.parent / "grants.toml"
    policy.touch()
    for module in (discovery, models):
        monkeypatch.setattr(module, "open_provider", opening)
    for agent in (None, define("choosy", 'provider = "parrot"')):
        async with pinfold.Session(workspace, policy, agent=agent) as opened:
            await opened.run("Go.")
    async with pinfold.Session(workspace, policy) as opened:
        assert (await opened.call("agent.spawn", task="Go.", agent="choosy")).ok
    assert seen == [(str(workspace), [str(policy)])] * 3
