"""One gate: the same call, sent through every entry point, gets the same verdict and the same record.

Each function below sends `touch made` one way, and returns what the sender was told.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import partial

import httpx
import pytest

import pinfold
from pinfold.audit.files import Files
from pinfold.audit.query import stored
from pinfold.definitions.artifact import write_artifact
from pinfold.definitions.compiler import compile_agent
from pinfold.jobs import operations
from pinfold.session.entry_points import PROFILES
from pinfold.settings import locations
from pinfold.store.channels import Pairings
from pinfold.store.database import Database
from support import children, crews, definitions, jobs, workflows
from support.console import service as service
from support.console import serving
from support.telegram import TOKEN, BotApi

LINE, REASON = "touch made", "nothing is made here"
POLICY = f'shell.deny = [{{ match = "{LINE}", reason = "{REASON}" }}]\n'
CALL = ("shell.exec", {"command": LINE})


def model(*ending):
    return pinfold.ScriptedProvider([CALL, *(ending or ["Done."])])


def command(workspace, *words, given=""):
    done = subprocess.run(words, cwd=workspace, input=given, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def library(workspace, _):
    async with pinfold.Session(workspace) as session:
        return (await session.call(CALL[0], **CALL[1])).output


async def exec_(workspace, _):
    return command(workspace, "pinfold", "exec", *workflows.script(workspace.parent, CALL, "Done."), "Go.")


async def artifact(workspace, _):
    built, definition = workspace.parent / "built", definitions.define(workspace.parent, "maker")
    write_artifact(built, compile_agent(definition, str(workspace)), ["cli"])
    return command(workspace, built, *workflows.script(workspace.parent, CALL, "Done."), "Go.")


async def sandbox(workspace, _):
    return command(workspace, "pinfold", "sandbox", "--", *LINE.split())


async def job(workspace, _):
    job_id = jobs.agent_job(workspace, [jobs.shell(LINE)])
    await jobs.work()
    return jobs.results(job_id)[0]


async def through_api(client, workspace):
    job_id = client.post("/v1/jobs", json={"workspace": str(workspace), "command": LINE.split()}).json()["id"]
    await jobs.work()
    return client.get(f"/v1/jobs/{job_id}").text + operations.logs(job_id)["text"]


async def service_api(workspace, request):
    return await through_api(request.getfixturevalue("service"), workspace)


async def console_api(workspace, _):
    with serving(workspace) as client:
        return await through_api(client, workspace)


async def child(workspace, _):
    own = model()
    async with pinfold.Session(workspace, child_provider=lambda *_: own) as parent:
        await parent.call("agent.spawn", task="Go.")
    return children.seen(own)[0].text


async def plan_step(workspace, _):
    own, step = model(), {"id": "a", "task": "Go.", "verify": ["true"], "scope": ["made"]}
    async with pinfold.Session(workspace, child_provider=lambda *_: own) as lead:
        created = await lead.call("plan.create", goal="Make it.", steps=[step])
        await lead.call("plan.run", id=re.search("[0-9a-f]{12}", created.output)[0])
    return children.seen(own)[0].text


async def crew(workspace, _):
    own = model(crews.finish())
    async with crews.crew(workspace, pinfold.Agent("maker", provider=own, tools=[CALL[0]])) as team:
        team.add("maker", "Go.")
        await team.run()
    return children.seen(own)[0].text


async def workflow(workspace, _):
    @pinfold.workflow
    async def make(run):
        return (await run.call(CALL[0], **CALL[1])).output

    return (await pinfold.run_scripted(make, workspace=workspace)).result


async def workflow_agent(workspace, _):
    @pinfold.workflow
    async def make(run):
        await (await run.agents.open("maker")).prompt("Go.")

    await pinfold.run_scripted(make, agents={"maker": (own := model())}, workspace=workspace)
    return children.seen(own)[0].text


async def tui(workspace, _):
    from pinfold.tui.app import PinfoldApp
    from pinfold.tui.seat import Launch, Seat

    chosen = {"provider": "scripted", "model": jobs.script(workspace, jobs.shell(LINE), "Done.")}
    app = PinfoldApp(seat := Seat(Launch(workspace, pinfold.Budget(), chosen, [])))

    def screen():
        return " ".join(" ".join(strip.text for strip in app.screen._compositor.render_strips()).split())

    await seat.open(None)
    try:
        async with app.run_test(size=(400, 24)) as pilot:
            await jobs.until(lambda: app.prompt.has_focus and not app.busy)
            await pilot.press("x", "enter")
            await jobs.until(lambda: "Done." in screen())
            return screen()
    finally:
        await seat.close()


def mcp_messages():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "shell_exec", "arguments": CALL[1]}},
    )
    return [{"jsonrpc": "2.0", **each} for each in messages]


async def mcp_stdio(workspace, _):
    process = await asyncio.create_subprocess_exec("pinfold", "mcp", "serve", cwd=workspace, stdin=-1, stdout=-1)
    process.stdin.write("".join(f"{json.dumps(each)}\n" for each in mcp_messages()).encode())
    replies = [await process.stdout.readline() for _ in range(2)]
    await process.communicate(b"")
    return replies[1].decode()


async def mcp_http(workspace, _):
    from pinfold.mcp_server.http import serve_http
    from pinfold.mcp_server.offers import GovernedTools
    from pinfold.mcp_server.seat import Seat

    listener = socket.create_server(("127.0.0.1", 0))
    host = f"127.0.0.1:{listener.getsockname()[1]}"
    new_seat = partial(Seat, partial(GovernedTools, {"workspace": workspace}, print), asks=False)
    headers = {"Authorization": "Bearer dummy", "Accept": "application/json, text/event-stream"}
    async with (
        running(serve_http(new_seat, listener, "dummy", [host])),
        httpx.AsyncClient(headers=headers, timeout=60, verify=False, trust_env=False) as client,
    ):
        for message in mcp_messages():
            reply = await client.post(f"http://{host}/mcp", json=message)
            client.headers.setdefault("Mcp-Session-Id", reply.headers.get("Mcp-Session-Id"))
    return reply.text


async def hook(workspace, _):
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(workspace), "tool_name": "Bash"}
    said = command(workspace, "pinfold", "hook", "claude", given=json.dumps({**event, "tool_input": CALL[1]}))
    if not said:  # Claude Code then runs the command itself
        command(workspace, *LINE.split())
    return said


async def telegram(workspace, _):
    from pinfold.channels.conversation import Terms
    from pinfold.channels.gateway import serve
    from pinfold.channels.telegram import Telegram

    with BotApi(0) as api, closing(Database()) as database:
        terms = Terms({"workspace": str(workspace)}, own := model(), {})
        async with aclosing(Telegram(TOKEN, api.url, chat_gap=0)) as channel, running(serve(channel, terms, print)):
            api.say(11, Pairings(database).new_code())
            api.say(11, "Go.")
            assert [await api.text(11) for _ in range(2)][1] == "Done."
    return children.seen(own)[0].text


async def fleet(workspace, request):
    from support.fleet import NO_SERVER, Origin, Pool, Temporal, find_temporal

    if not find_temporal():
        request.getfixturevalue("missing")(NO_SERVER)
    folder, policy = request.getfixturevalue("tmp_path"), (locations.config_dir() / "policy.toml").read_text()

    def run():
        with Temporal(folder) as server, Origin(folder) as origin, Pool(folder, server, origin) as pool:
            pool.configure(policy)
            host = pool.hosts[0].start()
            return host, pool.run(LINE, command=tuple(LINE.split()))

    host, shown = await asyncio.to_thread(run)
    if shown["patch"]:  # a fleet's job changes a checkout of its own, and sends back the difference
        (workspace / "made").touch()
    os.environ["PINFOLD_HOME"] = str(host.state)  # whose log has the record; the `home` fixture puts this back
    return json.dumps(shown)


# How the call is sent, the profile that it runs under, and the entry that the audit log gives its session.
WAYS = {
    library: ("library", "library"),
    exec_: ("cli", "cli"),
    artifact: ("cli", "cli"),
    sandbox: ("sandbox", "sandbox"),
    job: ("job", "job"),
    service_api: ("job", "job"),
    console_api: ("web", "job"),
    child: ("child", "child"),
    plan_step: ("child", "child"),
    crew: ("crew", "crew"),
    workflow: ("workflow", "workflow"),
    workflow_agent: ("child", "child"),
    tui: ("tui", "tui"),
    mcp_stdio: ("mcp", "mcp"),
    mcp_http: ("mcp", "mcp"),
    hook: ("hook", "hook"),
    telegram: ("telegram", "telegram"),
    fleet: ("fleet", "fleet"),
}
every_way = pytest.mark.parametrize(
    "way", [pytest.param(way, id=way.__name__, marks=[pytest.mark.exhaustive] * (way is fleet)) for way in WAYS]
)


async def send(way, workspace, request, policy):
    """What the sender was told, the call's one decision, and the outcomes that follow it."""
    locations.state_dir()
    (locations.config_dir() / "policy.toml").write_text(policy)
    told = await way(workspace, request)
    records = list(stored(Files.local().log))
    (decision,) = (e for e in records if e["type"] == "decision" and e["arguments"].get("command") == LINE)
    entries = {e["entry"] for e in records if e["type"] == "session" and e["session"] == decision["session"]}
    assert entries == {WAYS[way][1]}
    return told, decision, [e for e in records if e["type"] == "outcome" and e["call"] == decision["call"]]


@every_way
async def test_a_denied_call_gets_the_same_verdict_and_record_at_every_entry_point(way, workspace, request):
    told, decision, outcomes = await send(way, workspace, request, POLICY)
    expected = {"tool": "shell.exec", "verdict": "deny", "rule": f'shell.deny "{LINE}"', "reason": REASON}
    assert {name: decision[name] for name in expected} == expected
    assert REASON in told
    assert not (decision["runs"] or outcomes or (workspace / "made").exists())


@pytest.mark.exhaustive
@every_way
async def test_without_the_rule_the_same_call_takes_effect(way, workspace, request):
    _, decision, _ = await send(way, workspace, request, "")
    assert (decision["verdict"], (workspace / "made").exists()) == ("allow", True)


def test_every_entry_profile_is_in_the_table():
    assert {profile for profile, _ in WAYS.values()} == PROFILES.keys()
