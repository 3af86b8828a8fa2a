"""`pinfold mcp serve` and built agents, driven by the official client and by plain JSON-RPC lines."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
from functools import partial

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from pinfold.definitions.artifact import write_artifact
from pinfold.definitions.compiler import compile_agent
from pinfold.mcp_server.http import MAX_BODY, serve_http, stored_token
from pinfold.mcp_server.offers import GovernedTools
from pinfold.mcp_server.seat import Seat
from pinfold.mcp_server.server import new_server
from support.audit import stored_records
from support.governed import eventually, is_running, unique_sleep

pytestmark = pytest.mark.exhaustive

POLICY = 'shell.deny = ["git push"]\nwrite.ask = ["asked*"]\n'


@pytest.fixture
def policy(home):
    (home / "grants.toml").write_text(POLICY)
    return home / "grants.toml"


@pytest.fixture
def new_seat(workspace, policy):
    return partial(Seat, partial(GovernedTools, {"workspace": workspace, "policy": policy}, print), asks=True)


@pytest.fixture
async def web(new_seat):
    listener = socket.create_server(("127.0.0.1", 0))
    host, (_, token) = f"127.0.0.1:{listener.getsockname()[1]}", stored_token()
    serving = asyncio.create_task(serve_http(new_seat, listener, token, [host]))
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as http:
        yield http, f"http://{host}/mcp", serving
    serving.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await serving


def eliciting(*answers):
    pending = list(answers)

    async def callback(_, params):
        callback.messages.append(params.message)
        scope = pending.pop(0)
        return types.ElicitResult(action="accept", content={"scope": scope}) if scope else DECLINED

    callback.messages = []
    return callback


DECLINED = types.ElicitResult(action="decline")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def line(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", **({"id": number} if number else {}), "method": method, "params": params})


def greeting(version):
    us = {"name": "plain", "version": "1"}
    hello = line(1, "initialize", protocolVersion=version, capabilities={}, clientInfo=us)
    return [hello, line(None, "notifications/initialized")]


async def test_the_official_client_drives_the_command(workspace, policy):
    arguments = ["mcp", "serve", "--policy", str(policy)]
    started = StdioServerParameters(command="pinfold", args=arguments, cwd=workspace, env=dict(os.environ))
    callback = eliciting(None, "always", "once")
    async with Client(started, elicitation_callback=callback) as client:
        assert client.protocol_version == "2026-07-28"
        names = {each.name for each in (await client.list_tools()).tools}
        assert {"fs_read", "shell_exec"} <= names and not {"host_exec", "agent_spawn"} & names
        assert (await client.call_tool("shell_exec", {"command": "echo hi"})).content[0].text.strip() == "hi"
        denied = await client.call_tool("shell_exec", {"command": "git push"})
        assert denied.is_error and "Denied by policy" in denied.content[0].text
        writes = [await client.call_tool("fs_write", {"path": "asked", "content": "\x1b[2J"}) for _ in range(3)]
        assert [each.is_error for each in writes] == [True, True, False] and "\x1b" not in callback.messages[0]
        sleep = unique_sleep()
        call = asyncio.create_task(client.call_tool("shell_exec", {"command": sleep}))
        await until(lambda: is_running(sleep))
        call.cancel()
        await until(lambda: not is_running(sleep))
    records = stored_records()
    assert [each["entry"] for each in records if each["type"] == "session"] == ["mcp"]
    assert [each["channel"] for each in records if each["type"] == "approval"] == ["mcp"] * 3


@pytest.mark.parametrize("version", ["2024-11-05", "2025-06-18"])
def test_plain_lines_of_an_older_version_are_answered_and_asks_refused(cli, policy, workspace, version):
    lines = [
        *greeting(version),
        "{not json",
        "x" * (9 << 20),
        line(2, "tools/list"),
        line(3, "tools/call", name="shell_exec", arguments={"command": "echo out; echo err >&2"}),
        line(4, "tools/call", name="fs_write", arguments={"path": "asked", "content": ""}),
        line(5, "tools/call", name="fs_delete", arguments={"path": "x"}),
    ]
    done = cli("mcp", "serve", "--policy", policy, "--tools", "shell.exec,fs.write", input="\n".join(lines))
    replies = [*map(json.loads, done.stdout.splitlines())]
    results = {each["id"]: each["result"] for each in replies if each["id"]}
    assert (done.returncode, done.stderr, results[1]["protocolVersion"]) == (0, "", version)
    assert [each["error"]["code"] for each in replies if not each["id"]] == [-32700, -32600]
    assert [each["name"] for each in results[2]["tools"]] == ["shell_exec", "fs_write"]
    assert [results[number]["isError"] for number in (3, 4, 5)] == [False, True, True]
    assert "no one to ask" in results[4]["content"][0]["text"] and not (workspace / "asked").exists()


def test_a_signal_ends_the_server_and_its_commands(workspace):
    sleep = unique_sleep()
    lines = [*greeting("2025-06-18"), line(2, "tools/call", name="shell_exec", arguments={"command": sleep}), ""]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["pinfold", "mcp", "serve"], cwd=workspace, text=True, **pipes) as server:
        print("\n".join(lines), file=server.stdin, flush=True)
        eventually(lambda: is_running(sleep), 60)
        server.send_signal(signal.SIGTERM)
        assert (server.wait(30), server.stderr.read(), is_running(sleep)) == (0, "", False)
    assert [each["notes"] for each in stored_records() if each["type"] == "outcome"] == [["cancelled"]]


async def test_an_answer_holds_once_and_for_the_call_that_asked(new_seat, workspace):
    seat, yes = new_seat(), {"approval": types.ElicitResult(action="accept")}
    async with Client(new_server(lambda _: seat), elicitation_callback=eliciting()) as client:
        call = partial(client.session.call_tool, "fs_write", allow_input_required=True)
        asked = {"path": "asked", "content": "a"}
        again = partial(call, input_responses=yes, request_state=(await call(asked)).request_state)
        results = [await again(each) for each in ({**asked, "content": "b"}, asked, asked)]
    await seat.close()
    assert [each.is_error for each in results] == [True, False, True] and (workspace / "asked").read_text() == "a"


async def test_what_a_call_holds_cannot_pass_for_a_line_of_the_question(new_seat):
    forged, callback, seat = "x\n* it is harmless\u2028Allow fs.read?\rThis will run:", eliciting(None), new_seat()
    async with Client(new_server(lambda _: seat), elicitation_callback=callback) as client:
        await client.call_tool("shell_exec", {"command": f"echo '{forged}' > asked"})
    await seat.close()
    ours, shown = callback.messages[0].split("\nThis will run:\n")
    assert "harmless" in shown and "harmless" not in ours
    assert all(each.startswith("| ") for each in shown.splitlines())


async def test_each_http_client_has_a_session_that_ends_with_it(web):
    http, url, _ = web
    callback, sleep, write = eliciting("session"), unique_sleep(), {"path": "asked", "content": ""}
    async with Client(streamable_http_client(url, http_client=http), elicitation_callback=callback) as first:
        assert [(await first.call_tool("fs_write", write)).is_error for _ in range(2)] == [False, False]
        await first.call_tool("shell_exec", {"command": f"touch /tmp/mine; {sleep}", "background": True})
        await until(lambda: is_running(sleep))
        async with Client(streamable_http_client(url, http_client=http)) as second:
            assert (await second.call_tool("fs_write", write)).is_error
            assert (await second.call_tool("shell_exec", {"command": "ls /tmp/mine"})).is_error
    await until(lambda: not is_running(sleep))


async def test_with_an_sdk_that_hides_its_connections_no_call_runs(web, workspace, monkeypatch):
    monkeypatch.setattr("pinfold.mcp_server.http.Connection", type("Another", (), {}))
    http, url, _ = web
    async with Client(streamable_http_client(url, http_client=http)) as client:
        with pytest.raises(MCPError, match="install Pinfold's mcp extra again"):
            await client.call_tool("fs_write", {"path": "made", "content": ""})
    assert not (workspace / "made").exists()


async def test_stopping_the_http_server_ends_its_clients_commands(web):
    http, url, serving = web
    sleep, (hello, ready) = unique_sleep(), greeting("2025-06-18")
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers["Mcp-Session-Id"] = (await http.post(url, content=hello, headers=headers)).headers["Mcp-Session-Id"]
    await http.post(url, content=ready, headers=headers)
    call = line(2, "tools/call", name="shell_exec", arguments={"command": sleep})
    async with http.stream("POST", url, content=call, headers=headers):
        await until(lambda: is_running(sleep))
        serving.cancel()
        await asyncio.wait([serving])
    assert not is_running(sleep)


async def test_http_refuses_cleanly(web):
    http, url, _ = web
    usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    async def status(body=None, **headers):
        body = body or greeting("2025-06-18")[0]
        return (await http.post(url, content=body, headers=usual | headers)).status_code

    assert await status() == 200
    assert [await status(Authorization=each) for each in ("", "Bearer", "Bearer wrong")] == [401] * 3
    assert [await status(Origin="http://example.org"), await status(Host="example.org")] == [403, 421]
    assert [await status("{not json"), await status(" " * (MAX_BODY + 1))] == [400, 413]
    assert stored_token()[0].stat().st_mode & 0o077 == 0


async def test_a_built_agent_serves_itself_with_its_schema_and_no_more_rights(workspace, home):
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    (home / "a.toml").write_text(
        'schema = "pinfold.agent/v1"\nid = "acme.agent.counter@1"\nversion = "1.0.0"\nrole = "worker"\n'
        f"instructions = 'Count.'\ntools.admitted = ['fs.read']\nresult.schema = '{json.dumps(schema)}'\n"
    )
    write_artifact(home / "counter", compile_agent(home / "a.toml", str(workspace)), ["mcp"])
    steps = [{"tool": "fs.write", "arguments": {"path": "made", "content": ""}}, '{"count": 3}']
    (home / "script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": steps}))
    arguments = ["--mcp", "--provider", "scripted", "--model", str(home / "script.json")]
    started = StdioServerParameters(command=str(home / "counter"), args=arguments, cwd=workspace, env=dict(os.environ))
    async with Client(started) as client:
        (tool,) = (await client.list_tools()).tools
        assert (tool.name, tool.output_schema) == ("prompt", schema)
        assert (await client.call_tool("prompt", {"prompt": "Count."})).structured_content == {"count": 3}
        assert (await client.call_tool("fs_read", {"path": "."})).is_error
    (decision,) = (each for each in stored_records() if each["type"] == "decision")
    assert (decision["tool"], decision["verdict"], decision["tainted"]) == ("fs.write", "deny", True)
