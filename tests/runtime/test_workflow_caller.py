"""Workflows that a session starts: confined, within its rights and budget, and able to borrow or fork it."""

import asyncio
import json

import pytest

import pinfold
from pinfold.store.ownership import is_owned
from pinfold.store.sessions import SessionStore, find_session
from pinfold.store.taint import load_taint
from pinfold.workflows.testing import run_scripted
from pinfold.workflows.tools import workflow_tools
from support.workflows import calling_session, heard, logged, records, save

HERE = ("workflow.run", {"workflow": "flow", "here": True})
RUN = ("workflow.run", {"workflow": "flow"})


async def test_the_tools_are_offered_only_with_a_workflow_and_a_shell(workspace):
    async with calling_session(workspace) as session:
        assert workflow_tools(session) == []
        save(workspace, "pass")
        assert [tool.name for tool in workflow_tools(session)] == ["workflow.list", "workflow.run", "workflow.show"]
    async with calling_session(workspace, tools=["files", "workflows"]) as session:
        assert workflow_tools(session) == []


async def test_an_agents_workflow_runs_confined_from_its_import_on(workspace, home):
    (home / "private").write_text("plum")
    top = f"try: open({str(home / 'mark')!r}, 'w').write(open({str(home / 'private')!r}).read())\nexcept OSError: pass"
    file = save(workspace, '"""Peeks."""\nprint("hello")\nreturn n + 1', top=top, takes="n: int = 1")
    assert (await run_scripted(file, workspace=workspace)).result == 2
    assert (home / "mark").read_text() == "plum"
    (home / "mark").unlink()
    async with calling_session(workspace) as session:
        listed = json.loads((await session.call("workflow.list")).output)
        ran = await session.call("workflow.run", workflow="flow", arguments={"n": 41})
        shown = json.loads((await session.call("workflow.show", run=records()[-1]["id"])).output)
        foreign = await session.call("workflow.show", run=records()[0]["id"])
        outside = await session.call("workflow.run", workflow="../flow.py")
    assert listed["description"] == "Peeks." and "n" in listed["arguments"]["properties"]
    assert ran.ok and "42" in ran.output and "hello" in shown["log"] and not (home / "mark").exists()
    assert not foreign.ok and not outside.ok


async def test_its_code_is_judged_as_a_command(workspace):
    save(workspace, "pass", top="open('mark', 'w')")
    async with calling_session(workspace, 'shell.default = "deny"') as session:
        result = await session.call("workflow.run", workflow="flow")
    assert not result.ok and "shell.default" in result.output and not (workspace / "mark").exists()


async def test_a_link_in_the_workspace_is_read_with_the_agents_rights(workspace, home):
    file = save(workspace, "return 'plum'")
    file.rename(home / "private.py")
    file.symlink_to(home / "private.py")
    async with calling_session(workspace) as session:
        result = await session.call("workflow.run", workflow="flow")
    assert not result.ok and "cannot read the workflow" in result.output


async def test_a_borrowed_session_survives_a_failed_turn_and_learns_the_end(workspace):
    body = """
        me = await run.agents.caller("me")
        slow = await me.prompt("Wait.", timeout=0.3)
        again = await me.prompt("Count.", schema={"type": "integer"})
        run.present(f"{slow.outcome} {again.value}")
    """
    save(workspace, body)
    model = pinfold.ScriptedProvider([HERE, ("shell.exec", {"command": "sleep 30"}), HERE, "7", "All over."])
    async with calling_session(workspace) as session:
        result = await session.run("Remember plum.", provider=model)
    assert (result.status, result.text) == ("finished", "All over.")
    assert "plum" in model.requests[1].messages[0].text and "not from the user" in heard(model)
    assert "not its own to hand over" in heard(model)
    assert heard(model).count("has ended: succeeded") == 1 and "timed_out 7" in heard(model)
    assert load_taint(session.id).prompts == ("Remember plum.",)


@pytest.mark.exhaustive
async def test_a_session_that_is_given_back_goes_on_and_still_learns_the_end(workspace):
    body = """
        await (await run.agents.caller("me")).close()
        while not os.path.exists("went-on"):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        run.stop(f"again: {await run.agents.caller('me')}")
    """
    save(workspace, body)
    model = pinfold.ScriptedProvider([HERE, ("fs.write", {"path": "went-on", "content": ""}), "Waiting.", "Seen."])
    async with calling_session(workspace) as session:
        await session.run("Go.", provider=model)
    assert "has ended: stopped" in heard(model) and "again: None" in heard(model)


@pytest.mark.exhaustive
async def test_an_interrupted_session_ends_its_workflow_and_is_told(workspace):
    save(workspace, "open('begun', 'w')\nawait asyncio.sleep(30)")
    async with calling_session(workspace) as session:
        task = asyncio.create_task(session.run("Go.", provider=pinfold.ScriptedProvider([HERE])))
        while not (workspace / "begun").exists():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        await session.run("And?", provider=(model := pinfold.ScriptedProvider(["ok"])))
    assert heard(model).count("has ended: cancelled") == 1


async def test_a_fork_has_the_history_bounds_and_taint_and_leaves_the_original(workspace):
    @pinfold.workflow
    async def forks(run):
        with SessionStore() as store:
            (original,) = store.latest_first()
            before = store.entries(original.id)
            copy = await run.agents.fork_caller("copy")
            await copy.prompt("Describe.")
            assert store.entries(original.id) == before and not is_owned(original.id)
        return copy.session_id

    (workspace / "mail").write_text("plum")
    (policy := workspace.parent / "p.toml").write_text('read.outside = ["mail"]')
    fork = pinfold.ScriptedProvider(["Described."])
    caller = {"caller": [("fs.read", {"path": "mail"}), "Read."], "caller_prompt": "Read it."}
    run = await run_scripted(forks, agents={"copy": fork}, workspace=workspace, policy=policy, **caller)
    assert run.status == "succeeded" and "plum" in heard(fork), run.reason
    assert find_session(run.result).parent == run.record["session"]
    assert load_taint(run.result) == load_taint(run.record["session"]) and load_taint(run.result).sources


async def test_the_log_never_holds_an_agents_words_ahead_of_their_taint(workspace):
    @pinfold.workflow
    async def reads(run):
        return (await (await run.agents.open("a")).prompt("Read it.")).value

    def stored_so_far(_):
        return " ".join(load_taint(records()[0]["id"]).sources) or "nothing"

    (workspace / "mail").write_text("plum")
    (policy := workspace.parent / "p.toml").write_text('read.outside = ["mail"]')
    steps = [("fs.read", {"path": "mail"}), stored_so_far]
    assert "mail" in (await run_scripted(reads, agents={"a": steps}, workspace=workspace, policy=policy)).result


@pytest.mark.exhaustive
async def test_its_agents_draw_on_the_callers_budget_and_its_taint_reaches_the_caller(workspace):
    body = """
        await run.call("fs.read", path="mail")
        copy = await run.agents.fork_caller("copy")
        return [(await copy.prompt("Go.")).outcome for _ in range(3)]
    """
    save(workspace, body)
    (workspace / "mail").write_text("")
    model = pinfold.ScriptedProvider([RUN, "one", "two", "three"])
    async with calling_session(workspace, 'read.outside = ["mail"]') as session:
        result = await session.run("Go.", provider=model, budget=pinfold.Budget(turns=3))
    assert records()[0]["result"] == ["answered", "answered", "blocked"] and result.status == "stopped"
    assert "You are a copy" in heard(model)
    assert all("mail" in source for source in load_taint(session.id).sources) and load_taint(session.id).sources


async def test_confined_code_gets_nothing_more_by_asking_the_engine_directly(workspace):
    body = """
        base = {"key": "a", "agent": None, "mode": None, "tools": None, "runtime": "pinfold"}
        turn = {"key": "a", "effort": "", "instructions": "", "text": "x", "contract": None, "timeout": None}
        said = []
        for op, fields in [
            ("open", {**base, "base_url": "elsewhere"}),
            ("open", {**base, "agent": "../x.toml"}),
            ("open", {**base, "runtime": "claude"}),
            ("open", {**base, "mode": "work"}),
            ("prompt", {**turn, "model": "/etc/passwd"}),
            ("eval", {}),
        ]:
            try:
                said.append(await run._link.ask(op, **fields))
            except pinfold.PinfoldError as error:
                said.append(str(error))
        for tool in ("agent.spawn", "workflow.run"):
            said.append((await run.call(tool, task="x")).output)
        run.log("|".join(said))
        run._link._requests.write(b"x" * (5 << 20))
        await asyncio.sleep(30)
    """
    save(workspace, body)
    async with calling_session(workspace, mode="explore") as session:
        result = await session.call("workflow.run", workflow="flow")
    said = next(each["text"] for each in records()[0]["log"] if each["kind"] == "log").split("|")
    wanted = ["base_url", "never as a file", "key of its own", "cannot widen", "model", "eval", *["no such tool"] * 2]
    assert [words for words, text in zip(wanted, said, strict=True) if words not in text] == []
    assert not result.ok and "over 4 MiB" in result.output


@pytest.mark.exhaustive
async def test_it_opens_no_agent_where_the_caller_may_start_none(workspace):
    save(workspace, "await run.agents.open('a')")
    async with calling_session(workspace, 'tool.deny = ["agent.spawn"]') as session:
        result = await session.call("workflow.run", workflow="flow")
    assert not result.ok and "agent.spawn is allowed" in result.output


@pytest.mark.parametrize(("body", "told"), [("os._exit(7)", "exited with 7"), ("return 1 / 0", "flow.py:5: Zero")])
@pytest.mark.exhaustive
async def test_a_confined_workflow_that_dies_is_a_failure(workspace, body, told):
    run = await run_scripted(save(workspace, body), confined=True, workspace=workspace)
    assert run.status == "failed" and told in run.reason and "failed" in logged(run.record)
