"""Crews through their public interface: routing, results, rights, limits and cancellation."""

import asyncio
from pathlib import Path

import pytest
from pydantic import BaseModel

import pinfold
from pinfold import Agent, Budget, ConfigError, ScriptedProvider
from pinfold.knowledge.collection import all_collections
from pinfold.settings.locations import config_dir
from pinfold.store.sessions import SessionStore, find_session
from support.children import define, run, seen, spawn
from support.crews import agent, crew, echo, finish, statuses
from support.governed import answering, is_running, records, unique_sleep


class Line(BaseModel):
    number: int


class Review(BaseModel):
    lines: list[Line]


def told(member, task="t-1"):
    return [each.text for each in seen(member.provider.made[task])]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_agents_with_one_label_work_side_by_side_and_others_get_none_of_it(workspace):
    both = asyncio.Barrier(2)

    @pinfold.tool
    async def meet() -> None:
        await asyncio.wait_for(both.wait(), 20)

    pool = agent("a", ("meet", {}), echo, labels=["x"], count=2, tools=[meet])
    async with crew(workspace, pool, agent("b"), policy='tool.allow = ["meet"]') as team:
        team.add("x", "same")
        team.add("x", "same")
        team.add("b", "for {{ agent }}, {{ task.id }}")
        assert (await team.run()).status == "finished"
        found = [(task.assignee, task.result) for task in team.tasks()]
    assert found == [("a-1", "[no output]"), ("a-2", "[no output]"), ("b", "for b, t-3")]
    with SessionStore() as store:
        assert {each.status for each in store.latest_first()} == {"finished"}
    assert {(each["crew"], each["task"], each["member"]) for each in records("session")} >= {("test", "t-3", "b")}


@pytest.mark.parametrize("contract", [Review, Review.model_json_schema()])
async def test_a_result_that_misses_goes_back_to_the_model(workspace, contract):
    good = {"lines": [{"number": 3}]}
    member = agent("a", finish({"lines": [{"number": "x"}]}), "All done.", finish(good), result=contract)
    async with crew(workspace, member) as team:
        team.add("a", "Review.")
        await team.run()
        assert team.results() == [good]
    last = member.provider.made["t-1"].requests[-1]
    assert "number" in told(member)[0] and "call finish" in last.messages[-1].text
    assert [(tool.name, "Line" in tool.parameters["$defs"]) for tool in last.tools] == [("finish", True)]


async def test_nothing_runs_after_finish(workspace):
    member = agent("a", [finish(), ("fs.write", {"path": "late", "content": ""})], tools=["files"])
    async with crew(workspace, member) as team:
        team.add("a", "Go.")
        assert (await team.run()).status == "finished"
    assert not (workspace / "late").exists()


async def test_commands_mode_and_ceiling_bind_one_agent_and_not_the_next(workspace):
    write = ("fs.write", {"path": "file", "content": "x"})
    held = [
        agent("commands", run("echo hi"), run("echo hi; touch file"), finish(), commands=["echo"]),
        agent("mode", write, finish(), tools=["files"], mode="explore"),
        agent("ceiling", write, finish(), tools=["files"], ceiling='write.deny = ["file"]'),
        agent("bare", write, finish()),
        agent(
            "defined", write, "{}", definition=define("reader", '[tools]\nadmitted = ["fs.read"]\n'), tools=["files"]
        ),
    ]
    async with crew(workspace, *held, agent("free", write, tools=["files"], budget=Budget(turns=1))) as team:
        for each in held:
            team.add(each.name, "Go.")
        assert (await team.run()).status == "finished"
        assert told(held[0])[0].strip() == "hi" and not (workspace / "file").exists()
        free = team.add("free", "Go.")
        assert (await team.run()).status == "failed"
        assert team.tasks(free)[0].errors == ("the budget for turns (1) is spent",)
    assert (workspace / "file").exists()


async def test_a_role_file_is_filled_and_no_agent_can_rewrite_it(workspace):
    (role := workspace / "role.md").write_text("Speak {{ tongue }}.")
    reader = agent("reader", role=role, values={"tongue": "Welsh"})
    writer = agent("writer", run("echo x > other; cat other | tee role.md"), finish(), tools=["shell"])
    async with crew(workspace, reader, writer) as team:
        team.add("reader", "Go.")
        team.add("writer", "Go.")
        await team.run()
    assert "Speak Welsh." in reader.provider.made["t-1"].requests[0].system
    assert (workspace / "other").exists() and role.read_text() == "Speak {{ tongue }}."


async def test_an_agent_reaches_only_the_labels_and_events_that_it_was_given(workspace):
    steps = [
        ("task.create", {"label": "root", "content": "Do it for me."}),
        ("task.get", {"id": "t-1"}),
        ("task.cancel", {"query": "root OR task.status = todo"}),
        ("event.emit", {"name": "launch"}),
        ("task.create", {"label": "helper", "content": "{{ find_result(root) }}"}),
        ("event.emit", {"name": "seen", "data": {"n": 1}}),
        ("task.list", {"query": "root OR helper"}),
    ]
    lead = agent("lead", *steps, finish(), tools=["tasks"], addresses=["helper"], emits=["seen"])
    async with crew(workspace, lead, agent("helper"), agent("root", "Which?", interactive=True)) as team:
        team.add("root", "private")
        team.add("lead", "Go.")
        await team.run()
        assert statuses(team) == ["in_progress", "finished", "finished"]
        assert team.results("helper") == ["{{ find_result(root) }}"]
        emitted = team.events("event.name IN (seen, launch)")
    assert [(each.name, each.data, each.agent_id) for each in emitted] == [("seen", {"n": 1}, "lead")]
    assert "private" not in "".join(told(lead, "t-2")) and '"t-3"' in told(lead, "t-2")[-1]
    denied = [each["tool"] for each in records("decision") if each["verdict"] == "deny"]
    assert denied == ["task.create", "event.emit"]


async def test_policy_gates_the_task_tools_and_asks_reach_the_approver(workspace):
    create = ("task.create", {"label": "b", "content": "x"})
    lead = agent("a", create, create, finish(), tools=["task.create"], addresses=["b"])
    approver = answering("no", "once")
    async with crew(workspace, lead, agent("b"), policy='tool.ask = ["task.create"]', on_ask=approver) as team:
        team.add("a", "Go.")
        await team.run()
        assert len(team.tasks("b")) == 1
    assert [ask.reasons[0] for ask in approver.asks] == ["asked by the agent a, for task t-1"] * 2


async def test_a_child_cannot_finish_its_parents_task_and_spends_the_crews_budget(workspace):
    model = ScriptedProvider([spawn("Help."), finish("the child's"), "gave up", finish("the parent's")])
    async with crew(workspace, Agent("a", tools=["agents"]), provider=model) as team:
        team.add("a", "Go.")
        assert (await team.run()).turns == 4
        assert team.results() == ["the parent's"]


async def test_an_interactive_agent_waits_for_a_reply_across_runs(workspace):
    def member():
        return agent("a", "Which colour?", echo, interactive=True)

    async with crew(workspace, member()) as team:
        team.add("a", "Paint.")
        assert (await team.run()).status == "waiting"
    async with crew(workspace, member()) as team:
        team.add("a", "Paint.")
        (task,) = team.tasks()
        assert task.question == "Which colour?"
        team.reply(task, "Green {{ x }}")
        assert (await team.run()).status == "finished"
        assert team.results() == ["Green {{ x }}"]
        with pytest.raises(ConfigError, match="waits for no reply"):
            team.reply(task, "Red")


@pytest.mark.parametrize("limit", [{"turns": 3}, {"tokens": 1}, {"tool_calls": 3}])
async def test_a_limit_holds_over_agents_and_runs_until_it_is_raised(workspace, limit):
    async def run_with(budget):
        async with crew(workspace, agent("a", count=2), budget=budget) as team:
            for number in range(5):
                team.add("a", f"Task {number}")
            return await team.run(), statuses(team)

    first, after_first = await run_with(Budget(**limit))
    assert first.status == "stopped" and "the crew's budget" in first.reason and "todo" in after_first
    assert "failed" not in after_first and first.tool_calls <= 3
    again, after_again = await run_with(Budget(**limit))
    assert (again.status, again.tool_calls, after_again) == ("stopped", first.tool_calls, after_first)
    last, after_last = await run_with(None)
    assert (last.status, last.turns, after_last) == ("finished", 5, ["finished"] * 5)


async def test_cost_adds_up_over_runs_and_is_unknown_once_a_request_had_no_price(workspace):
    async def run_with(tasks, budget=None):
        async with crew(workspace, agent("a"), budget=budget) as team:
            for number in range(tasks):
                team.add("a", f"Task {number}")
            return await team.run()

    (config := config_dir() / "config.toml").parent.mkdir(parents=True, exist_ok=True)
    config.write_text(priced := "[prices.scripted]\ninput = 1e6\noutput = 1e6\n")  # a dollar a token
    first = await run_with(3, Budget(cost=1))
    assert (first.status, first.turns, first.cost) == ("stopped", 1, first.tokens)
    second = await run_with(3)
    assert (second.status, second.turns, second.cost) == ("finished", 3, second.tokens)
    config.unlink()
    assert (await run_with(4)).cost is None
    config.write_text(priced)
    assert (await run_with(5)).cost is None


async def test_the_time_limit_ends_running_tasks_and_is_not_refunded(workspace):
    @pinfold.tool
    async def hang() -> None:
        await asyncio.Event().wait()

    for _ in range(2):
        member = agent("a", ("hang", {}), finish(), tools=[hang])
        async with crew(workspace, member, budget=Budget(seconds=0.3), policy='tool.allow = ["hang"]') as team:
            team.add("a", "Go.")
            result = await team.run()
            assert (result.status, statuses(team)) == ("stopped", ["todo"]) and result.seconds >= 0.3
    assert not member.provider.made


@pytest.mark.parametrize("how", ["query", "run"])
async def test_cancelling_reaches_a_running_tasks_processes(workspace, how):
    sleep = unique_sleep()
    async with crew(workspace, agent("a", run(sleep), finish(), tools=["shell"]), agent("b")) as team:
        team.add("a", "First.")
        team.add("a", "Second.")
        running = asyncio.create_task(team.run())
        await until(lambda: is_running(sleep))
        if how == "query":
            team.add("b", "Other.")
            assert team.cancel("a") == ["t-1", "t-2"]
            assert (await running).status == "finished"
            assert statuses(team) == ["cancelled", "cancelled", "finished"]
        else:
            running.cancel()
            await asyncio.wait([running])
            assert running.cancelled() and statuses(team) == ["todo", "todo"]
        assert not is_running(sleep)


async def test_leaving_the_block_ends_a_run_in_the_background(workspace):
    sleep = unique_sleep()
    async with crew(workspace, agent("a", run(sleep), finish(), tools=["shell"])) as team:
        team.add("a", "Go.")
        running = asyncio.create_task(team.run())
        await until(lambda: is_running(sleep))
    assert not is_running(sleep)
    await asyncio.wait([running])
    assert running.cancelled()


async def test_a_failed_task_leaves_the_others_alone_and_can_be_retried(workspace):
    def outage(_):
        raise pinfold.ProviderError("the server is down")

    async with crew(workspace, Agent("a"), provider=ScriptedProvider([outage, "two", "one"])) as team:
        team.add("a", "First.")
        team.add("a", "{{ find_result(none) || '' }}")
        team.add("a", "Second.")
        assert (await team.run()).status == "failed"
        assert statuses(team) == ["failed", "failed", "finished"]
        assert team.retry("task.errors ~ down") == ["t-1"]
        await team.run()
        assert team.results() == ["one", "two"]


async def test_what_keeps_every_task_from_starting_is_raised_and_loses_none(workspace):
    async with crew(workspace, agent("a", count=2), policy="") as team:
        (workspace.parent / "grants.toml").write_text("broken = true")
        for _ in range(3):
            team.add("a", "Go.")
        with pytest.raises(ConfigError, match="broken"):
            await team.run()
        assert statuses(team) == ["todo"] * 3


async def test_fresh_and_delete_remove_tasks_sessions_and_knowledge(workspace):
    note = ("knowledge", {"action": "write", "slug": "note", "description": "A note", "content": "Kept."})
    for fresh in (False, True):
        async with crew(workspace, agent("a", note, echo, tools=["knowledge"]), fresh=fresh) as team:
            assert not team.events() and not all_collections()
            team.add("a", "Go.")
            assert (await team.run()).turns == 2 and team.results()[0].startswith("Wrote")
            with pytest.raises(pinfold.PinfoldError, match="already running"):
                pinfold.Crew.delete("test", workspace)
    pinfold.Crew.delete("test", workspace)
    with SessionStore() as store:
        assert not store.latest_first() and not all_collections()


async def test_only_a_task_that_needs_a_sandbox_gets_one(workspace, monkeypatch):
    (workspace / "AGENTS.md").write_text("Be brief.")
    monkeypatch.setattr("pinfold_sandbox.keeper.Keeper.use", lambda *_: pytest.fail("a sandbox was wanted"))
    async with crew(workspace, agent("a")) as team:
        team.add("a", "Think.")
        assert (await team.run()).status == "finished"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"role": "{{ typo }}"}, "unknown name 'typo'"),
        ({"role": "role.md"}, r"write Path\("),
        ({"role": Path("/nowhere/role.md")}, "role.md"),
        ({"tools": ["fs.raed"]}, "no tool named"),
        ({"tools": ["tasks"]}, "may address no label"),
        ({"tools": ["events"]}, "may emit no event"),
        ({"addresses": ["nobody"]}, "no agent's label"),
        ({"emits": ["task_finished"]}, "only the crew itself"),
        ({"result": dict}, "pydantic model"),
        ({"result": {"type": "nothing"}}, "schema is wrong"),
        ({"ceiling": "shell.dney = []"}, "dney"),
        ({"count": 0}, "1 or more"),
        ({"mode": "wild"}, "not a mode"),
        ({"values": {"task": 1}}, "another name"),
        ({"provider": "openai"}, "open_provider"),
        ({"budget": 5}, r"Budget\(turns"),
        ({"tools": [len]}, "@pinfold.tool"),
    ],
)
def test_a_wrong_agent_is_refused_when_the_crew_is_made(workspace, options, message):
    with pytest.raises(ConfigError, match=f"^agent a.*{message}"):
        crew(workspace, Agent("a", **options))


async def test_a_wrong_task_is_refused_when_it_is_added(workspace):
    team = crew(workspace, agent("a"))
    with pytest.raises(pinfold.PinfoldError, match="not open"):
        team.add("a", "Go.")
    async with team:
        for arguments, options in [(("b", "Go."), {}), (("a", "{{ x }}"), {}), (("a", "Go."), {"assignee": "b"})]:
            with pytest.raises(ConfigError):
                team.add(*arguments, **options)
        assert not team.tasks()


async def test_a_finished_task_is_a_finished_run_even_on_its_last_turn(workspace):
    async with crew(workspace, agent("a", finish(), budget=Budget(turns=1))) as team:
        task = team.add("a", "Go.")
        assert (await team.run()).status == "finished"
    assert [each["status"] for each in records("usage")] == ["finished"]
    assert find_session(task.session_id).status == "finished"
