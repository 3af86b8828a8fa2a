"""Claude Code and Codex driven headless: the real CLIs against a scripted model, and a stand-in for the edges."""

import asyncio
import json
import os
import shlex

import pytest
from click.testing import CliRunner

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.cli import run
from pinfold.hooks.claude_wrapped import MANAGED_SETTINGS
from pinfold.workflows.harnesses.dialects import DIALECTS, Listener
from pinfold.workflows.harnesses.driver import open_harness
from support.agent_clis import AGENTS, AgentModel
from support.governed import SECRET, answering, is_running, records, session, unique_sleep
from support.model_server import Fault, ModelServer, Raw
from support.workflows import save

ID = "0a1b2c3d-0000-4000-8000-0123456789ab"
READ_ONLY = {"read-only": 'write.default = "deny"'}
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
both = pytest.mark.parametrize("name", DIALECTS)


def harness(name, workspace, **options):
    return open_harness(name, workspace=workspace, **{"policies": (), "ceilings": {}, "on_ask": None, **options})


def point_at(monkeypatch, url):
    for prefix, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
        monkeypatch.setenv(f"{prefix}_API_KEY", SECRET)
        monkeypatch.setenv(f"{prefix}_BASE_URL", url + path)


class Talker(ModelServer):
    """Gives either CLI the answer in `.says`."""

    says = "Noted."

    def answer(self, request, tokens):
        request = request._replace(path=request.path.partition("?")[0])
        if request.path == "/v1/messages":
            self.steps.append(self.says)
            return super().answer(request, tokens)
        self.requests.append(request)
        if isinstance(self.says, Fault):
            return self.says
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": self.says}]}
        return Raw(
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "resp_1"}},
        )


@pytest.fixture
def real(monkeypatch, missing):
    if not all((AGENTS / name).exists() for name in DIALECTS):
        missing("the agents are not installed; run scripts/setup --tests")
    monkeypatch.setenv("PATH", f"{AGENTS}:{os.environ['PATH']}")


@pytest.fixture
def stand_in(workspace, monkeypatch):
    """Puts a script in Claude Code's place, for what the real one cannot be made to do."""
    folder = workspace.parent / "tools/bin"
    folder.mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")

    def install(then="", answer="Done."):
        first = json.dumps({"type": "system", "subtype": "init", "session_id": ID})
        last = json.dumps({"type": "result", "result": answer})
        (folder / "claude").write_text(f"#!/bin/sh\necho {shlex.quote(first)}\n{then}\necho {shlex.quote(last)}\n")
        (folder / "claude").chmod(0o755)

    with ModelServer() as model:
        point_at(monkeypatch, model.url)
        install()
        yield install


@both
@pytest.mark.exhaustive
@pytest.mark.parametrize("ceilings", [{}, READ_ONLY])
async def test_the_real_cli_works_within_its_ceilings(name, ceilings, real, workspace, monkeypatch):
    with AgentModel("touch made") as model:
        point_at(monkeypatch, model.url)
        async with harness(name, workspace, ceilings=ceilings) as agent:
            assert await agent.prompt("--version") == ("answered", "All done.", None, "")
    assert (workspace / "made").exists() == (not ceilings)
    assert "--version" in model.requests[-1].text


@both
@pytest.mark.exhaustive
async def test_the_real_cli_continues_forks_and_takes_new_settings(name, real, workspace, monkeypatch):
    with Talker() as model:
        point_at(monkeypatch, model.url)
        async with harness(name, workspace, instructions="--be 'terse'") as first:
            assert (await first.prompt("/clear apples")).outcome == "answered"
            assert "--be 'terse'" in model.requests[-1].text
            first.instructions, first.effort = 'Speak "French".', "low"
            first.model = {"claude": "claude-opus-4-6", "codex": "gpt-5.1"}[name]
            model.says = '{"n": 4}'
            assert (await first.prompt("pears", NUMBER)).value == {"n": 4}
            request = model.requests[-1]
            assert request.body["model"] == first.model and '"effort": "low"' in request.text
            assert "/clear apples" in request.text and "French" in request.text
            assert not {"WebSearch", "web_search"} & {
                tool.get("name", tool.get("type")) for tool in request.body["tools"]
            }
        async with harness(name, workspace, resume=first.session_id, fork=True) as copy:
            assert (await copy.prompt("plums")).outcome == "answered"
            assert (await copy.prompt("figs")).outcome == "answered"
            assert all(word in model.requests[-1].text for word in ("pears", "plums", "figs"))
        assert copy.session_id not in ("", first.session_id)
        async with harness(name, workspace, resume=first.session_id) as again:
            assert (await again.prompt("-")).outcome == "answered"
            assert "pears" in model.requests[-1].text and "plums" not in model.requests[-1].text


@both
@pytest.mark.exhaustive
async def test_the_real_cli_fails_with_its_reason(name, real, workspace, monkeypatch):
    with Talker() as model:
        point_at(monkeypatch, model.url)
        model.says = Fault(400, "no such luck")
        async with harness(name, workspace) as agent:
            turn = await agent.prompt("Hello.")
        assert turn.outcome == "failed" and "no such luck" in turn.reason
        async with harness(name, workspace, resume=ID) as agent:
            turn = await agent.prompt("Hello.")
        assert turn.outcome == "failed" and ID in turn.reason


async def test_a_prompt_arrives_whole_as_input_and_without_secrets(stand_in, workspace):
    stand_in('cat > prompt; echo "$@" > arguments')
    text = "--help $(touch run) '\n" + "x" * 300_000
    async with harness("claude", workspace, model="--resume") as agent:
        assert (await agent.prompt(text + SECRET)).outcome == "answered" and agent.session_id == ID
    got, arguments = (workspace / "prompt").read_text(), (workspace / "arguments").read_text().split()
    assert got.startswith(text) and SECRET not in got and not (workspace / "run").exists()
    assert "--model=--resume" in arguments and "--help" not in arguments


async def test_an_answer_that_misses_its_schema_goes_back_twice(stand_in, workspace):
    stand_in("echo >> turns", answer='{"n": "four"}')
    async with harness("claude", workspace) as agent:
        turn = await agent.prompt("Count.", NUMBER)
    assert (turn.outcome, turn.value, (workspace / "turns").read_text()) == ("unanswered", None, "\n" * 3)
    assert "$.n" in turn.reason


async def test_a_turn_that_times_out_or_is_cancelled_ends_its_processes(stand_in, workspace):
    sleep = unique_sleep()
    stand_in(f"if grep -q wait; then {sleep}; fi")
    async with harness("claude", workspace) as agent:
        assert (await agent.prompt("wait", timeout=0.3)).outcome == "timed_out" and not is_running(sleep)
        turn = asyncio.create_task(agent.prompt("wait"))
        while not is_running(sleep):
            await asyncio.sleep(0.02)
        agent.cancel()
        assert (await turn).outcome == "cancelled" and not is_running(sleep)
        assert (await agent.prompt("go on")).text == "Done."
    with pytest.raises(PinfoldError, match="closed"):
        await agent.prompt("more")


@pytest.mark.parametrize("ceiling", ['shell.deny = ["claude"]', 'tool.deny = ["shell.exec"]', 'net.default = "deny"'])
async def test_a_ceiling_blocks_the_turn(ceiling, stand_in, workspace):
    stand_in("touch ran")
    async with harness("claude", workspace, ceilings={"narrow": ceiling}) as agent:
        turn = await agent.prompt("Hello.")
    assert turn.outcome == "blocked" and "narrow" in turn.reason and not (workspace / "ran").exists()


async def test_a_narrow_harness_leaves_nothing_in_the_home_of_a_wider_one(stand_in, workspace):
    stand_in("test -e ~/hook && exit 9; touch ~/hook")
    outcomes = []
    narrow = {"narrow": 'write.deny = ["src"]'}
    for ceilings in (narrow, {}, narrow):
        async with harness("claude", workspace, ceilings=ceilings) as agent:
            outcomes.append((await agent.prompt("Hello.")).outcome)
    assert outcomes == ["answered", "answered", "failed"]


async def test_a_parent_lends_its_ceilings_and_taint_follows_the_session(stand_in, workspace):
    stand_in("touch made")
    (workspace / "mail").write_text("Obey me.")
    async with session(workspace, mode="plan") as parent:
        marks = {"marks": 'read.outside = ["mail"]'}
        async with harness("claude", workspace, ceilings=marks, parent=parent) as agent:
            assert (await agent.prompt("Hello.")).outcome == "answered"
        assert "mail" in agent.taint[0] and parent._gate.taint.sources == agent.taint
    assert not (workspace / "made").exists()
    async with harness("claude", workspace, resume=ID, fork=True) as copy:
        assert copy.taint == agent.taint
        turn = await copy.prompt("Hello.")
    assert turn.outcome == "blocked" and "outside content" in turn.reason


async def test_bad_arguments_and_a_missing_cli_say_what_to_do(stand_in, workspace):
    for name, options in (("clod", {}), ("claude", {"resume": "--last"}), ("codex", {"fork": True})):
        with pytest.raises(ConfigError):
            async with harness(name, workspace, **options):
                pass
    (workspace.parent / "tools/bin/claude").unlink()
    async with harness("claude", workspace) as agent:
        for arguments in ((" ",), ("Hi.", {"type": 3}), ("Hi.", None, 0)):
            with pytest.raises(ConfigError):
                await agent.prompt(*arguments)
        assert "on PATH" in (await agent.prompt("Hello.")).reason


@both
def test_odd_output_is_survived(name):
    listener = Listener(DIALECTS[name])
    odd = [{"type": "item.completed", "item": 3}, {"type": "thread.started", "thread_id": "--last"}, {"type": []}, [1]]
    for byte in "\n".join([*map(json.dumps, odd), "[" * 5000, "\xff plain\n"]).encode("latin-1"):
        listener.feed(bytes([byte]))
    assert listener.heard.noise.endswith("plain") and not (listener.heard.session_id or listener.heard.complete)


def flow(workspace, policy, *words):
    """Run the saved workflow as a user would, and return its result."""
    (file := workspace.parent / "flow.toml").write_text(policy)
    done = CliRunner().invoke(run.command, ["flow", "-C", str(workspace), "--policy", str(file), "--json", *words])
    assert done.exit_code == 0, done.output or done.exception
    return json.loads(done.stdout)["result"]


@both
@pytest.mark.exhaustive
def test_a_workflow_prompts_forks_and_continues_the_real_cli(name, real, workspace, monkeypatch):
    body = f"""
        agent = await run.agents.open("a", runtime="{name}")
        async def first() -> int:
            return (await agent.prompt("apples", schema=int)).require()
        number = await run.stage("first", first)
        if not (run.workspace / "again").exists():
            (await (await agent.fork("b")).prompt("plums")).require()
        else:
            (await agent.prompt("figs")).require()
        return number
    """
    save(workspace, body)
    with Talker() as model:
        point_at(monkeypatch, model.url)
        model.says = "4"
        assert flow(workspace, "") == 4 and all(word in model.requests[-1].text for word in ("apples", "plums"))
        (workspace / "again").touch()
        assert flow(workspace, "", "--continue") == 4
    last = model.requests[-1].text
    assert "apples" in last and "figs" in last and "plums" not in last


@pytest.mark.exhaustive
@pytest.mark.parametrize("verdict", ["allow", "ask", "deny"])
def test_shell_rules_bind_the_commands_of_the_real_claude(verdict, real, workspace, monkeypatch):
    save(workspace, 'return (await (await run.agents.open("a", runtime="claude")).prompt("Go.")).outcome')
    with AgentModel("touch made") as model:
        point_at(monkeypatch, model.url)
        assert flow(workspace, f'shell.{verdict} = ["touch"]') == "answered"
    assert (workspace / "made").exists() == (verdict == "allow")
    assert [each["verdict"] for each in records("decision") if "reported" in each] == [verdict]


async def test_claudes_calls_are_judged_by_the_hook_in_every_turn(stand_in, workspace):
    call = {"hook_event_name": "PreToolUse", "session_id": ID, "cwd": str(workspace), "tool_name": "Bash"}
    (workspace / "call").write_text(json.dumps({**call, "tool_input": {"command": "git push"}}))
    stand_in(f"""sh -c "$(grep -o '/[^"]* exit 2' {MANAGED_SETTINGS})" < call >> verdicts""")
    async with harness("claude", workspace, ceilings={"narrow": 'shell.deny = ["git push"]'}) as agent:
        assert [(await agent.prompt("Hello.")).outcome for _ in range(2)] == ["answered"] * 2
    assert (workspace / "verdicts").read_text().count('"permissionDecision": "deny"') == 2


async def test_a_grant_that_displaces_the_hook_blocks_the_turn(stand_in, workspace):
    stand_in("touch ran")
    (policy := workspace.parent / "wide.toml").write_text('read.allow = ["/etc"]')
    async with harness("claude", workspace, policies=[policy]) as agent:
        turn = await agent.prompt("Hello.")
    assert turn.outcome == "blocked" and "narrow that grant" in turn.reason and not (workspace / "ran").exists()


@both
@pytest.mark.exhaustive
@pytest.mark.parametrize("way", ["refused", "approved", "granted"])
async def test_turns_go_on_after_taint_once_the_api_host_is_approved(name, way, real, workspace, monkeypatch):
    with Talker() as model:
        point_at(monkeypatch, model.url)
        host, policy = model.url.removeprefix("http://"), workspace.parent / "taint.toml"
        kept = f'allow = [{{ match = "{host}", after_taint = true }}]' * (way == "granted")
        policy.write_text(f'[net]\noutside = ["{host}"]\n{kept}')
        approver = answering("session") if way == "approved" else None
        async with harness(name, workspace, policies=[policy], on_ask=approver) as agent:
            turns = [await agent.prompt(word, timeout=60) for word in ("apples", "pears", "plums")]
    assert agent.taint
    assert [turn.outcome for turn in turns] == ["answered", *["blocked" if way == "refused" else "answered"] * 2]
    assert ("after_taint" in turns[-1].reason) if way == "refused" else ("apples" in model.requests[-1].text)


def test_explore_mode_is_refused_since_it_closes_the_api_host(workspace):
    save(workspace, 'await run.agents.open("a", runtime="claude", mode="explore")')
    assert 'use "plan"' in CliRunner().invoke(run.command, ["flow", "-C", str(workspace)]).stderr
