"""The engine, with the workflow's code in this process."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

import pinfold
from pinfold.workflows.agents import Turn
from pinfold.workflows.testing import run_scripted
from support.workflows import heard, logged


class Verdict(BaseModel):
    score: int

    @field_validator("score")
    @classmethod
    def is_even(cls, score):
        assert score % 2 == 0, "must be even"
        return score


SLEEP = ("shell.exec", {"command": "sleep 30"})


async def test_arguments_are_typed_and_the_result_is_recorded(workspace):
    @pinfold.workflow
    async def add_up(run, first: int, rest: list[int] = []):  # noqa: B006
        """Add numbers.

        Args:
            first: Where to start.
        """
        run.present("It is done.")
        return Verdict(score=first + sum(rest))

    run = await run_scripted(add_up, {"first": "2", "rest": [4]}, workspace=workspace)
    assert (run.status, run.result, run.presented) == ("succeeded", {"score": 6}, "It is done.")
    assert (run.record["name"], run.record["description"]) == ("add-up", "Add numbers.")
    assert add_up.describe()["arguments"]["properties"]["first"] == {
        "type": "integer",
        "description": "Where to start.",
    }
    run = await run_scripted(add_up, {"first": "x", "other": 1}, workspace=workspace)
    assert run.status == "failed" and "first: Input should be a valid integer" in run.reason and "other" in run.reason


async def test_an_answer_is_held_against_the_schema_and_its_validators(workspace):
    @pinfold.workflow
    async def judge(run):
        agent = await run.agents.open("judge")
        typed = await agent.prompt("Score it.", schema=Verdict)
        return [typed.value.score, (await agent.prompt("List.", schema={"type": "array"})).value]

    model = pinfold.ScriptedProvider(["no idea", '{"score": 3}', '```json\n{"score": 4}\n```', "{}", "[1]"])
    run = await run_scripted(judge, agents={"judge": model}, workspace=workspace)
    assert run.result == [4, [1]]
    assert "must be even" in heard(model)
    assert [turn["outcome"] for turn in run.record["turns"][:3]] == ["unanswered", "unanswered", "answered"]


async def test_each_outcome_is_a_value_and_the_agent_outlives_it(workspace):
    @pinfold.workflow
    async def all_six(run):
        agent = await run.agents.open("a")
        turns = [await agent.prompt("1"), await agent.prompt("2", schema=int), await agent.prompt("3", timeout=0.3)]
        waiting = asyncio.create_task(agent.prompt("4"))
        while len(model.requests) < 6:
            await asyncio.sleep(0.01)
        await agent.cancel()
        turns += [await waiting, await (await run.agents.open("mute")).prompt("5"), await agent.prompt("6")]
        turns.append(await agent.prompt("7"))
        return [(turn.outcome, bool(turn)) for turn in turns]

    model = pinfold.ScriptedProvider(["yes", "a", "b", "c", SLEEP, SLEEP, "again"])
    run = await run_scripted(
        all_six, agents={"a": model, "mute": []}, workspace=workspace, budget=pinfold.Budget(turns=7)
    )
    outcomes = ["answered", "unanswered", "timed_out", "cancelled", "failed", "answered", "blocked"]
    assert run.result == [[each, each == "answered"] for each in outcomes], run.reason


async def test_instructions_change_and_compaction_replaces_the_history(workspace):
    @pinfold.workflow
    async def long(run):
        agent = await run.agents.open("a", instructions="Be terse.")
        empty = await agent.compact()
        await agent.prompt("First.")
        agent.instructions = "Be florid."
        folded = await (await run.agents.open("a")).compact()
        await agent.prompt("Second.")
        return [empty, folded]

    model = pinfold.ScriptedProvider(["a rambling answer", "the notes", "done"])
    assert (await run_scripted(long, agents={"a": model}, workspace=workspace)).result == [False, True]
    assert "Be terse." in model.requests[0].system
    assert "Be florid." in model.requests[-1].system and "terse" not in model.requests[-1].system
    assert "the notes" in heard(model) and "rambling" not in heard(model)


async def test_a_mode_and_a_list_of_tools_hold_an_agent_and_its_forks(workspace):
    @pinfold.workflow
    async def narrow(run):
        agent = await run.agents.open("a", mode="explore", tools=["shell"])
        await agent.prompt("Remember plum.")
        await (await agent.fork("b")).prompt("Write.")
        await run.agents.open("a", mode="work")

    fork = pinfold.ScriptedProvider([("shell.exec", {"command": "touch made"}), "done"])
    run = await run_scripted(narrow, agents={"a": ["ok"], "b": fork}, workspace=workspace)
    assert "plum" in heard(fork) and "Read-only" in heard(fork) and not (workspace / "made").exists()
    assert {tool.name.partition(".")[0] for tool in fork.requests[0].tools} == {"shell"}
    assert "a is open with other rights" in run.reason


async def test_stopping_passes_through_handlers_and_task_groups(workspace):
    @pinfold.workflow
    async def gives_up(run):
        async def part():
            try:
                (await (await run.agents.open("a")).prompt("Go.")).require()
            except Exception:
                run.log("swallowed")

        async with asyncio.TaskGroup() as group:
            group.create_task(part())

    run = await run_scripted(gives_up, agents={"a": []}, workspace=workspace)
    assert run.status == "stopped" and run.reason.startswith("a: failed: the script has 0 step")


async def test_a_continued_run_reuses_stages_with_their_types_and_agents_with_their_history(workspace):
    done = []

    @pinfold.workflow
    async def staged(run, topic: str):
        agent = await run.agents.open("a")

        async def count() -> Verdict:
            done.append(topic)
            return Verdict(score=2)

        verdict = await run.stage("count", count)
        turn = await run.stage("ask", lambda: agent.prompt("Say plum.", schema=Verdict), returns=Turn[Verdict])
        return verdict.score + turn.value.score + (await agent.prompt("More.", schema=int)).require()

    first = await run_scripted(staged, {"topic": "t"}, agents={"a": ['{"score": 4}']}, workspace=workspace)
    model = pinfold.ScriptedProvider(["10"])
    second = await run_scripted(staged, agents={"a": model}, continues=first.id, workspace=workspace)
    assert (first.status, second.result, done) == ("stopped", 16, ["t"])
    assert [stage["reused"] for stage in second.record["stages"]] == [True, True] and "plum" in heard(model)
    with pytest.raises(pinfold.ConfigError, match="other arguments"):
        await run_scripted(staged, {"topic": "u"}, continues=first.id, workspace=workspace)


async def test_a_stage_whose_result_cannot_be_stored_is_not_repeated_unasked(workspace):
    @pinfold.workflow
    async def deploy(run):
        await run.stage("up", lambda: run.call("shell.exec", command="echo up >> done"), repeatable=False)

    first = await run_scripted(deploy, workspace=workspace)
    second = await run_scripted(deploy, continues=first.id, workspace=workspace)
    assert (first.status, second.status, (workspace / "done").read_text()) == ("failed", "stopped", "up\n")


async def test_a_plain_function_can_be_a_stage(workspace):
    @pinfold.workflow
    async def lucky(run):
        return await run.stage("draw", lambda: os.urandom(8).hex())

    first = await run_scripted(lucky, workspace=workspace)
    assert len(first.result) == 16
    assert (await run_scripted(lucky, continues=first.id, workspace=workspace)).result == first.result


async def test_no_stage_outlives_its_run(workspace):
    tasks = []

    @pinfold.workflow
    async def hasty(run):
        tasks.append(asyncio.create_task(run.stage("slow", asyncio.Event().wait)))
        await asyncio.sleep(0.05)

    run = await run_scripted(hasty, workspace=workspace)
    await asyncio.wait(tasks, timeout=30)
    assert tasks[0].cancelled() and run.record["stages"][0]["status"] == "cancelled"


async def prompted(run, text, **options):
    return await (await run.agents.open("a", **options)).prompt(text)


@pytest.mark.parametrize(
    ("work", "told"),
    [
        (lambda run: run.stage("s", lambda: asyncio.sleep(0, Verdict(score=2))), "name its type with returns="),
        (lambda run: run.stage("s", asyncio.sleep(0)), "needs a function"),
        (lambda run: run.stage("s", lambda: run.stage("s", lambda: asyncio.sleep(0))), "a stage named s already"),
        (lambda run: run.stage("s", lambda: asyncio.sleep(0, "x"), returns=int), "return the type that it declares"),
        (lambda run: run.stage("s", lambda: asyncio.sleep(0), returns=asyncio.Lock), "a type that JSON can carry"),
        (lambda run: prompted(run, Path("task.md")), "path.read_text()"),
        (lambda run: prompted(run, "Go.", instructions=Path("role.md")), "path.read_text()"),
        (lambda run: run.agents.open(""), "key"),
        (lambda run: run.call("fs.read", path=object()), "only what JSON can carry"),
    ],
)
async def test_misuse_fails_the_run_with_its_line_and_a_remedy(workspace, work, told):
    @pinfold.workflow
    async def wrong(run):
        await work(run)

    run = await run_scripted(wrong, workspace=workspace)
    assert run.status == "failed" and run.reason.startswith("test_workflows.py:") and told in run.reason


async def test_without_a_session_the_caller_is_none_and_the_log_says_why(workspace):
    @pinfold.workflow
    async def asks(run):
        return [await run.agents.caller("a") is None, await run.agents.fork_caller("b") is None]

    alone = await run_scripted(asks, workspace=workspace)
    assert alone.result == [True, True] and logged(alone.record).count("no session started this run") == 2
    kept = await run_scripted(asks, caller=[], workspace=workspace)
    assert kept.result == [True, False] and "--here" in logged(kept.record)


async def test_the_time_budget_ends_the_run_and_secrets_stay_out_of_its_record(workspace, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "dummy-0123456789abcdef")

    @pinfold.workflow
    async def slow(run):
        run.log(os.environ["SOME_API_KEY"])
        await run.stage("wait", lambda: asyncio.sleep(30))

    run = await run_scripted(slow, workspace=workspace, budget=pinfold.Budget(seconds=0.3))
    assert (run.status, run.record["stages"][0]["status"]) == ("timed_out", "cancelled")
    assert "0123456789abcdef" not in str(run.record) and any(each["kind"] == "log" for each in run.record["log"])


def test_the_library_page_names_the_whole_interface():
    page = (Path(__file__).parents[2] / "docs/library.md").read_text()
    assert [name for name in pinfold.__all__ if not re.search(rf"`{name}\b", page)] == []
