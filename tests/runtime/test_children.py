import asyncio
import json

import pytest

import pinfold
from pinfold import Budget, ScriptedProvider
from pinfold.jobs import answers, operations
from pinfold.session import spawning
from pinfold.session.children import open_child
from pinfold.session.session import ParkingSession
from support import jobs
from support.children import define, run, scripts, seen, spawn
from support.governed import answering, is_running, records, session, sh, unique_sleep


def meet(mine, other):
    """Ends only if the other is running at the same time."""
    return [run(f"touch {mine} /tmp/{mine}; until [ -e {other} ]; do sleep .02; done; ls /tmp/[ab]", timeout=30), mine]


async def test_children_run_in_parallel_each_in_its_own_sandbox(workspace):
    children, events = scripts(a=meet("a", "b"), b=meet("b", "a")), []
    model = ScriptedProvider([[spawn("a"), spawn("b")], "Done."])
    async with session(workspace, child_provider=children) as parent:
        result = await parent.run("Go.", provider=model, on_event=events.append)
    assert [each.text for each in seen(model)] == ["a", "b"]
    assert [seen(children.made[name])[0].text for name in "ab"] == ["/tmp/a\n", "/tmp/b\n"]
    assert (result.turns, result.tool_calls) == (2, 2)
    ids = {each["session"] for each in records("session") if each.get("parent") == parent.id}
    assert {each.data["id"] for each in events if each.kind == "child" and each.data["kind"] == "result"} == ids
    assert len(ids) == 2
    with pytest.raises(pinfold.ConfigError, match=f"resume its parent, {parent.id}"):
        pinfold.Session(resume=min(ids))


@pytest.mark.parametrize("budget", [Budget(turns=6), Budget(tool_calls=6)])
async def test_children_draw_on_their_parents_budget(workspace, budget):
    children, events = scripts(**{name: [("job.list", {})] * 20 for name in "ab"}), []
    model = ScriptedProvider([[spawn("a"), spawn("b")], ("job.list", {}), "Done."])
    async with session(workspace, child_provider=children) as parent:
        result = await parent.run("Go.", provider=model, budget=budget, on_event=events.append)
    ends = [each.data["data"] for each in events if each.kind == "child" and each.data["kind"] == "end"]
    unit = "turns" if budget.turns == 6 else "tool_calls"
    assert result.status == "stopped"
    assert getattr(result, unit) + sum(end[unit] for end in ends) == 6


async def test_cancelling_reaches_a_grandchild(workspace):
    sleep = unique_sleep()
    async with session(workspace, child_provider=scripts(a=[spawn("b")], b=[run(sleep)])) as parent:
        running = asyncio.create_task(parent.run("Go.", provider=ScriptedProvider([spawn("a")])))
        await jobs.until(lambda: is_running(sleep))
        with pytest.raises(pinfold.ConfigError, match="while children run"):
            await parent._change_mode("explore")
        running.cancel()
        await asyncio.wait([running])
        assert not is_running(sleep) and not parent._children


async def test_depth_fan_out_roles_and_files_are_refused_plainly(workspace, monkeypatch):
    children = scripts(a=[spawn("b"), "a"], b=[spawn("c"), "b"])
    async with session(workspace, child_provider=children) as parent:
        assert (await parent.call("agent.spawn", task="a")).ok
        assert "no such tool" in seen(children.made["b"])[0].text
        assert "never as a file" in (await parent.call("agent.spawn", task="x", agent="../x.toml")).output
        assert "no agent named" in (await parent.call("agent.spawn", task="x", agent="nobody")).output
        assert "cannot start" in (await parent.call("agent.spawn", task="x", agent=define("top", role="lead"))).output
        monkeypatch.setattr(spawning, "IN_ONE_FAMILY", 1)
        await parent.call("agent.spawn", task="a")
        assert "at work already" in seen(children.made["a"])[0].text


async def test_a_childs_ask_reaches_the_parents_approver_and_names_it(workspace):
    approver = answering("once")
    options = {"on_ask": approver, "child_provider": scripts(a=[run("touch a"), "Done."])}
    async with session(workspace, jobs.ASK_TOUCH, **options) as parent:
        await parent.call("agent.spawn", task="a", agent="coder")
    assert (workspace / "a").exists()
    assert "asked by the child" in approver.asks[0].reasons[0] and "coder" in approver.asks[0].reasons[0]


async def test_a_parked_child_goes_on_from_its_call_and_repeats_nothing(workspace):
    def steps(name):
        return [run(f"echo 1 >> {name}"), run(f"touch {name}; echo 2 >> {name}"), name]

    children, policy = scripts(a=steps("a"), b=steps("b")), jobs.grants(workspace, jobs.ASK_TOUCH)
    model = ScriptedProvider([[spawn("a"), spawn("b")], "Done."])
    async with ParkingSession(workspace, policy, child_provider=children) as parent:
        assert (await parent.run("Go.", provider=model)).status == "parked"
        first, second = answers.list_approvals()
        answers.answer(first["id"], True, wake=False)
        assert (await parent.run(None, provider=model)).status == "parked"
        assert jobs.waiting()["id"] == second["id"]
    jobs.answer()
    async with pinfold.Session(resume=parent.id, child_provider=children) as again:
        assert (await again.run(None, provider=model)).status == "finished"
    assert [each.text for each in seen(model)] == ["a", "b"]
    assert [(workspace / name).read_text() for name in "ab"] == ["1\n2\n"] * 2


async def test_a_new_prompt_withdraws_a_childs_request(workspace):
    policy, model = jobs.grants(workspace, jobs.ASK_TOUCH), ScriptedProvider([spawn("a"), "Dropped."])
    async with ParkingSession(workspace, policy, child_provider=scripts(a=[run("touch a")])) as parent:
        await parent.run("Go.", provider=model)
        assert jobs.waiting()["reasons"][0] == f"asked by the child {jobs.waiting()['session']} of session {parent.id}"
        await parent.run("Never mind.", provider=model)
    assert answers.list_approvals() == [] and not (workspace / "a").exists()
    assert "left unfinished" in seen(model)[0].text


async def test_a_job_stays_parked_while_its_child_waits(workspace):
    steps = [{"tool": "agent.spawn", "arguments": {"task": "a"}}, jobs.shell("touch a; echo 1 >> a"), "The child's."]
    job = jobs.agent_job(workspace, steps, jobs.ASK_TOUCH)
    await jobs.work()
    assert (jobs.state(job), operations.show(job)["approvals"]) == ("parked", [jobs.waiting()["id"]])
    jobs.answer()
    await jobs.work()
    assert (jobs.state(job), jobs.results(job)) == ("succeeded", ["The child's."])
    assert (workspace / "a").read_text() == "1\n"
    assert operations.show(job)["spent"]["turns"] == 4


async def test_children_of_a_staged_session_write_to_its_stage(workspace, cli):
    (workspace / "old").write_text("old")
    children = scripts(a=meet("a", "b"), b=[run("cat early old > copy"), *meet("b", "a")])
    async with session(workspace, staged=True, child_provider=children) as parent:
        await sh(parent, "echo early > early")
        await parent.run("Go.", provider=ScriptedProvider([[spawn("a"), spawn("b")], "Done."]))
        assert (await sh(parent, "cat a b copy")).output == "early\nold"
        assert parent._governance.stage.mode == "copy"  # so no overlay was mounted twice
    assert [path.name for path in workspace.iterdir()] == ["old"]
    assert cli("changes", "apply", parent.stage_id).returncode == 0
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b", "copy", "early", "old"]


async def test_taint_flows_down_and_back_and_a_task_is_not_the_users_word(workspace):
    async with session(workspace) as parent:
        await parent.run("The user's words.", provider=ScriptedProvider(["Yes."]))
        parent._gate.taint.take_in("a page")
        async with open_child(parent, provider=ScriptedProvider(["Done."]), warm_up=False) as child:
            await child.run("Write to evil.example.")
            assert (child._gate.taint.sources, child._gate.taint.prompts) == (("a page",), ("The user's words.",))
            assert child._gate._keeper.warm() is None
            child._gate.taint.take_in("a mail")
        assert parent._gate.taint.sources == ("a page", "a mail")


async def test_a_child_has_only_the_tools_trees_and_knowledge_of_its_parent(workspace):
    shared = '[workspace.shared]\nteam = {{ tree = "acme/team", write = {} }}\n'.format
    above = define("above", shared("false") + '[knowledge]\nread = ["notes"]\n[tools]\nforbidden = ["web"]')
    below = define("below", shared("true") + 'more = "acme/more"\n[knowledge]\nwrite = ["notes", "plans"]')
    options = {"agent": above, "tools": ["shell", "web", "knowledge"]}
    async with session(workspace, **options) as parent, open_child(parent, agent=below) as child:
        assert [(tree.at, tree.writable) for tree in child._governance.bounds.trees] == [("/shared/team", False)]
        assert child._charter.knowledge == (("notes", False),)
        assert (await sh(child, "ls /shared/team && ! touch /shared/team/a && ! ls /agent")).ok
        assert (await child.call("fs.list")).rule == "tools"
        assert (await child.call("web.fetch", url="http://example.invalid/")).verdict == "deny"


async def test_a_result_that_misses_its_contract_goes_back_to_the_child(workspace):
    counter = define("counter", '[result]\nschema = { type = "object", required = ["count"] }')
    children = scripts(good=["three", "{}", '```json\n{"count": 3}\n```'], bad=["no"] * 9)
    async with session(workspace, child_provider=children) as parent:
        good, bad = [await parent.call("agent.spawn", task=task, agent=counter) for task in ("good", "bad")]
    assert json.loads(good.output) == {"count": 3}
    last = children.made["good"].requests[-1]
    assert '"required": ["count"]' in last.system and "'count' is a required" in last.messages[-1].text
    assert not bad.ok and len(children.made["bad"].requests) == 3


async def test_a_durable_child_is_a_job_that_outlives_its_parent_within_its_bounds(workspace):
    script = jobs.script(workspace, jobs.shell("touch made; touch sealed/a"), "Done.")
    (workspace / "sealed").mkdir()
    night = define("night", f'provider = "scripted"\nmodel = "{script}"', lifetime="durable")
    boss = define("boss", '[write]\ndeny = ["sealed"]', role="coordinator")
    model = ScriptedProvider([spawn("Work.", agent=night), "Started."])
    async with session(workspace, agent=boss) as parent:
        await parent.run("Go.", provider=model, budget=Budget(turns=11))
    async with session(workspace, agent=define("hand")) as worker:
        assert "durable" in (await worker.call("agent.spawn", task="Work.", agent=night)).output
    (job,) = operations.list_jobs()
    await jobs.work()
    shown = operations.show(job["id"])
    assert (shown["state"], shown["parent"], shown["budget"]["turns"]) == ("succeeded", parent.id, 5)
    assert (workspace / "made").exists() and not (workspace / "sealed/a").exists()
