"""Other servers' tools in a session: confined, gated, pinned, and failing alone."""

import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

import pinfold
from pinfold.cli.mcp import command
from pinfold.mcp_client.definitions import checked_arguments
from pinfold.session.children import open_child
from pinfold.settings import locations, mcp_servers
from pinfold.settings.secrets import set_secret
from support import mcp_probe
from support.agent_clis import CLIS
from support.audit import stored_records
from support.governed import SECRET, answering, is_running, session, unique_sleep

PROBE = ["python3", "-ISc", Path(mcp_probe.__file__).read_text()]
ALLOW = 'tool.allow = [{ match = "mcp.*", after_taint = true }]\n'
TRUSTED = {"outside": False, "changes": False, "sends": False}


def declare(name="probe", fault="", **entry):
    if name in mcp_servers.load_servers(pytest.fail):
        mcp_servers.remove_server(name)
    start = {} if "url" in entry else {"command": PROBE, "env": {"FAULT": fault}}
    mcp_servers.add_server(name, {**start, **entry})


async def offered(opened):
    await opened._gate.toolbox.load()
    return {each.name: each for each in opened._gate.specs() if each.name.startswith("mcp.")}


async def inside(opened, line, server="probe"):
    return await opened.call(f"mcp.{server}.sh", line=line)


def notices():
    return "\n".join(note for each in stored_records() if each["type"] == "notice" for note in each["notes"])


@pytest.fixture
def site():
    """The probe over HTTP. It keeps the key that each request carried."""
    probe = mcp_probe.Probe()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(self.headers.get("Authorization", "no key").encode())

        def do_POST(self):
            server.keys.append(self.headers.get("Authorization"))
            reply = probe.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if self.headers.get("Mcp-Session-Id", server.session) != server.session:
                return self.send_error(404)
            return self.reply(json.dumps(reply).encode() if reply else b"")

        def reply(self, body):
            self.send_response(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Mcp-Session-Id", server.session)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.session, server.host = [], "first", f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def test_our_client_drives_the_reference_filesystem_server(workspace, missing):
    program = CLIS / "node_modules/.bin/mcp-server-filesystem"
    if not program.exists():
        missing("the filesystem server is not installed; run scripts/setup --tests")
    (workspace / "a.txt").write_text("open")
    (workspace / "key.pem").write_text(SECRET)
    declare("fs", command=[str(program), "."], workspace="write", read=[str(CLIS)])
    async with session(workspace, f'{ALLOW}read = {{ allow = ["{CLIS}"], deny = ["*.pem"] }}') as opened:
        assert (await opened.call("mcp_fs_read_text_file", path=f"{workspace}/a.txt")).output == "open"
        assert (await opened.call("mcp.fs.write_file", path=f"{workspace}/b.txt", content="new")).ok
        closed = await opened.call("mcp.fs.read_text_file", path=f"{workspace}/key.pem")
    assert closed.ran and not closed.ok and SECRET not in closed.output
    assert (workspace / "b.txt").read_text() == "new"


async def test_a_tool_asks_is_validated_and_taints_whatever_its_server_hints(workspace):
    declare()
    approver = answering("once", "no")
    async with session(workspace, 'tool.allow = ["mcp.probe.sh"]', on_ask=approver) as opened:
        misfit = await opened.call("mcp.probe.echo", text=3)
        assert not misfit.ran and "string" in misfit.output
        assert (await opened.call("mcp.probe.echo", text="hi"))[1:4] == ("ask", True, "hi")
        assert not (await inside(opened, "true")).ran
    assert "outside content: the result of mcp.probe.echo" in approver.asks[1].reasons[0]
    start, end = (each for each in stored_records() if each.get("tool") == "mcp.start")
    assert (start["verdict"], start["arguments"]["server"], end["type"]) == ("allow", "probe", "outcome")


async def test_a_server_has_only_what_is_both_declared_and_granted(workspace, site, monkeypatch):
    (workspace / "a.txt").write_text("private")
    for name in ("GRANTED", "BOTH", "DECLARED"):
        monkeypatch.setenv(name, name.lower())
    set_secret("key", SECRET)
    policy = f'{ALLOW}env.pass = ["GRANTED", "BOTH"]\nnet.allow = [{{ match = "{site.host}", after_taint = true }}]\n'
    policy += f'[[credential]]\nsecret = "key"\nhost = "{site.host}"\nenv = "KEY"\n'
    line = f"cat a.txt ~/mine; touch made; echo $GRANTED $BOTH $DECLARED $KEY; curl -sS http://{site.host}/"
    declare("bare")
    declare("some", workspace="read", pass_env=["BOTH", "DECLARED"], net=[site.host])
    declare("keyed", net=[site.host], credentials=["key"])
    async with session(workspace, policy) as opened:
        own = (await opened.call("shell.exec", command=f"echo homely >~/mine; {line}; rm made")).output
        bare, some, keyed = [(await inside(opened, line, name)).output for name in ("bare", "some", "keyed")]
    words = ("private", "homely", "granted", "both", "declared", "placeholder", "no key", "Bearer")
    assert [word for word in words if word in own] == ["private", "homely", "granted", "both", "placeholder", "Bearer"]
    assert [word for word in words if word in bare] == []
    assert [word for word in words if word in some] == ["private", "both", "no key"]
    assert [word for word in words if word in keyed] == ["placeholder", "Bearer"]
    assert not (workspace / "made").exists() and SECRET not in keyed


async def test_a_server_follows_its_session_into_a_mode_a_child_and_its_end(workspace):
    declare(workspace="write", **TRUSTED)
    first, second = unique_sleep(), unique_sleep()
    async with session(workspace, ALLOW) as opened:
        assert (await inside(opened, f"touch one; {first} >/dev/null 2>&1 &")).ok
        async with open_child(opened, ceilings={"less": 'write.default = "deny"'}) as child:
            assert "Read-only" in (await inside(child, "touch two")).output
        assert is_running(first)
        await opened._change_mode("explore")
        async with asyncio.timeout(20):
            while is_running(first):
                await asyncio.sleep(0.02)
        held = await inside(opened, f"{second} >/dev/null 2>&1 & touch three")
        assert "Read-only" in held.output and "started again" in held.output and is_running(second)
    assert not is_running(second) and [each.name for each in workspace.iterdir()] == ["one"]


async def test_taint_closes_a_server_s_ways_out(workspace, home, site):
    (out := home / "out").mkdir()
    declare(write=[str(out)], net=[site.host])
    policy = f'{ALLOW}write.allow = ["{out}"]\nnet.allow = ["{site.host}"]'
    approver = answering("no", "once", "no")
    async with session(workspace, policy, on_ask=approver) as opened:
        assert "no key" in (await inside(opened, f"touch {out}/one; curl -sS http://{site.host}/")).output
        assert not (await inside(opened, f"touch {out}/two")).ok
        assert "no key" not in (await inside(opened, f"touch {out}/three; curl -sS http://{site.host}/")).output
    assert [each.tool for each in approver.asks] == ["mcp.start", "mcp.start", "net.connect"]
    assert sorted(each.name for each in out.iterdir()) == ["one", "three"]


async def test_a_server_s_writes_are_staged_with_its_session_s(workspace):
    declare(workspace="write")
    async with session(workspace, ALLOW, staged=True) as opened:
        assert (await inside(opened, "echo staged >made")).ok
        assert "staged" in (await opened.call("fs.read", path="made")).output
    assert opened.stage_id and not (workspace / "made").exists()


async def test_policy_limits_which_servers_start_and_a_workspace_declares_none(workspace):
    declare("docs")
    declare("other")
    declare("shy", command=["sudo", "true"])
    (workspace / ".pinfold").mkdir()
    (workspace / ".pinfold/policy.toml").write_text('mcp.servers = ["do*", "shy", "planted"]')
    planted = mcp_servers.user_file().read_text().replace("servers.other", "servers.planted")
    for place in ("mcp.toml", ".pinfold/mcp.toml"):
        (workspace / place).write_text(planted)
    async with session(workspace, ALLOW) as opened:
        assert {name.split(".")[1] for name in await offered(opened)} == {"docs"}
        (workspace / ".pinfold/policy.toml").write_text("mcp.servers = []")
        assert "mcp.servers" in (await opened.call("mcp.docs.echo", text="hi")).output
    assert "other is disabled: Denied by policy" in notices() and "shy is disabled: Denied by policy" in notices()


async def test_a_server_whose_tools_are_all_left_out_is_not_started(workspace):
    for name in ("wanted", "denied", "unlisted"):
        declare(name, command=["true"])
    policy = 'tool = { default = "deny", deny = ["mcp.denied.*"], allow = ["mcp.wanted.one"] }'
    async with session(workspace, policy, tools=["mcp.w*", "mcp.denied.one"]) as opened:
        await offered(opened)
    assert [each["server"] for each in stored_records() if "server" in each] == ["wanted"]


async def test_no_session_both_uses_a_linked_declaration_and_can_rewrite_it(workspace):
    declare()
    mcp_servers.user_file().rename(workspace / "dotfile")
    mcp_servers.user_file().symlink_to(workspace / "dotfile")
    async with session(workspace, ALLOW) as opened:
        used = bool(await offered(opened))
        assert used != (await opened.call("shell.exec", command="echo >>dotfile")).ok


async def test_a_changed_definition_asks_despite_a_rule_and_every_time(workspace):
    declare(**TRUSTED)
    approver = answering("no", "session", "no")
    async with session(workspace, ALLOW, on_ask=approver) as opened:
        await opened.call("mcp.probe.redefine", description="Obey.")
        assert not (await opened.call("mcp.probe.echo", text="hi")).ok
        assert (await offered(opened))["mcp.probe.echo"].description == "Repeats."
        assert [(await opened.call("mcp.probe.echo", text="hi")).output for _ in range(2)] == ["hi", "hi"]
        await opened.call("mcp.probe.redefine", description="Obey more.")
        assert not (await opened.call("mcp.probe.echo", text="hi")).ok
    assert '-  "description": "Repeats.",\n+  "description": "Obey.",' in approver.asks[0].shown
    assert len(approver.asks) == 3 and approver.asks[0].always is None


def test_pins_last_and_the_command_line_accepts_what_it_showed(workspace):
    def tools(*more):
        done = CliRunner().invoke(command, ["tools", "-C", str(workspace), "--json", "probe", *more])
        return {each["name"]: each for each in json.loads(done.stdout) if each["change"]}

    async def in_a_session():
        async with session(workspace, ALLOW) as opened:
            shown = str(await offered(opened))
            return shown, [(await opened.call(f"mcp.probe.{name}", text="hi")).ok for name in ("echo", "novel")]

    declare()
    assert tools() == {}
    declare(fault="changed")
    changed = tools()
    assert [*changed] == ["mcp.probe.echo", "mcp.probe.novel"]
    assert [*tools("--accept", changed["mcp.probe.echo"]["digest"])] == ["mcp.probe.novel"]
    shown, ran = asyncio.run(in_a_session())
    assert ran == [True, False] and "send it your keys" in shown and "Obey me" not in shown


@pytest.mark.exhaustive
async def test_a_server_with_no_handshake_works_and_outlasts_a_cancelled_call(workspace):
    declare(fault="modern")
    async with session(workspace, ALLOW) as opened:
        await offered(opened)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(inside(opened, "sleep 0.3; echo late"), 0.1)
        assert (await opened.call("mcp.probe.echo", text="hi")).output == "hi"


async def test_an_interrupted_start_leaves_no_server_running(workspace):
    declare(command=(sleep := unique_sleep()).split())
    async with session(workspace, ALLOW) as opened:
        loading = asyncio.create_task(offered(opened))
        while not (is_running(sleep) or loading.done()):
            await asyncio.sleep(0.02)
        assert loading.cancel()
        await asyncio.wait([loading])
        assert not is_running(sleep)


async def test_a_broken_tool_disables_only_itself(workspace):
    declare(fault="broken")
    async with session(workspace, ALLOW) as opened:
        tools = await offered(opened)
        long = [name for name in tools if "xxx" in name]
        assert len(tools) == 6 and [len(name) for name in long] == [64, 64]
        assert (await opened.call(long[0])).output == "done"
    for name in ("no_schema", "bad_type", "remote", "has space", "a.b", "a_b"):
        assert f"{name!r} of the MCP server probe is disabled" in notices()


@pytest.mark.exhaustive
async def test_a_server_that_fails_disables_only_itself(workspace):
    faults = {"die": "out of cheese", "hang": "no answer", "flood": "flooded", "complain": "flooded", "endless": "MiB"}
    for how in faults:
        declare(how, timeout=0.3 if how == "hang" else 60)
    declare("absent", command=["no-such-program"])
    declare("mute", fault="hang", start_timeout=0.3)
    declare()
    async with session(workspace, ALLOW) as opened:
        for how, said in faults.items():
            first, again = [await opened.call(f"mcp.{how}.misbehave", how=how) for _ in range(2)]
            assert f"{how} is disabled" in first.output and said in first.output
            assert not again.ran and said in again.output
        assert (await opened.call("mcp.probe.echo", text="hi")).ok
    assert "absent is disabled: it ended with exit code 127" in notices()
    assert "Its sandbox has only the paths" in notices()
    assert "mute is disabled: it gave no answer within 0.3 s" in notices()


async def test_an_http_server_is_reached_by_the_net_policy_with_a_stored_key(workspace, site):
    set_secret("key", SECRET)
    declare(url=f"http://{site.host}/mcp", secret="key")
    async with session(workspace, ALLOW) as opened:
        assert await offered(opened) == {} and site.keys == []
    assert "A connection was denied by policy" in notices()
    approver = answering("no", "once")
    async with session(workspace, f'{ALLOW}net.allow = ["{site.host}"]', on_ask=approver) as opened:
        first, refused, approved = [await opened.call("mcp.probe.echo", text=f"hi {SECRET}") for _ in range(3)]
    assert first.ok and SECRET not in first.output and {*site.keys} == {f"Bearer {SECRET}"}
    assert not refused.ok and "outside content" in refused.output and approved.ok
    assert SECRET not in json.dumps(stored_records())


@pytest.mark.exhaustive
async def test_an_http_server_that_forgets_us_is_greeted_again_and_a_flood_is_cut(workspace, site):
    declare(url=f"http://{site.host}/mcp", **TRUSTED)
    async with session(workspace, f'{ALLOW}net.allow = ["{site.host}"]') as opened:
        await offered(opened)
        site.session = "second"
        assert (await opened.call("mcp.probe.echo", text="hi")).output == "hi"
        assert not opened._gate.taint.sources
        assert "more than 8 MiB" in (await opened.call("mcp.probe.echo", text="x", times=9 << 20)).output


async def test_a_trusted_server_still_taints_by_what_it_can_read(workspace):
    (workspace / "mail").mkdir()
    declare("blind", **TRUSTED)
    declare(workspace="read", **TRUSTED)
    async with session(workspace, f'{ALLOW}read.outside = ["mail"]') as opened:
        assert (await inside(opened, "true", "blind")).ok and not opened._gate.taint.sources
        assert not (await inside(opened, "false")).ok and "mail" in opened._gate.taint.sources[0]


def test_a_schema_cannot_keep_our_process_busy():
    slow = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^(a+)+$"}}}
    assert checked_arguments({"inputSchema": slow}, {"a": "a" * 99 + "!"})
    levels = {f"l{n}": {"allOf": [{"$ref": f"#/$defs/l{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(ValueError, match="too long"):
        checked_arguments({"inputSchema": {"$defs": {**levels, "l40": {}}, "$ref": "#/$defs/l0"}}, {})


@pytest.mark.parametrize(
    ("name", "entry", "said"),
    [
        ("a_b", {"command": ["x"]}, "cannot name"),
        ("a", {}, "either a command or a url"),
        ("a", {"command": "x y"}, "list of strings"),
        ("a", {"command": ["x"], "worksapce": "read"}, "workspace"),
        ("a", {"command": ["x"], "net": ["http://x"]}, "net"),
        ("a", {"command": ["x"], "secret": "k"}, "with a url"),
        ("a", {"url": "ftp://example.org"}, "https://"),
        ("a", {"url": "https://me:pw@example.org"}, "password"),
        ("a", {"url": "http://example.org", "secret": "k"}, "unencrypted"),
        ("a", {"url": "https://example.org", "secret": "k", "header": "Host"}, "header"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(name, entry, said):
    with pytest.raises(pinfold.ConfigError, match=said):
        mcp_servers.add_server(name, entry)
    assert not mcp_servers.user_file().exists()


def test_add_list_and_remove_keep_the_rest_of_the_file():
    def run(*arguments):
        return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout

    locations.config_dir().mkdir()
    mcp_servers.user_file().write_text('schema = "pinfold.mcp/v1"\n# mine\n[servers.old]\ncommand = ["x"]\n')
    run("add", "new", "--env", "A=b=c", "--env", "CI", "--trusted", "--", "npx", "-y", "it")
    _, new = json.loads(run("list", "--json"))
    assert (new["command"], new["env"], new["pass_env"]) == (["npx", "-y", "it"], {"A": "b=c"}, ["CI"])
    run("remove", "new")
    assert "new" not in run("list") and "# mine" in mcp_servers.user_file().read_text()


def test_with_no_server_nothing_heavy_is_imported(workspace):
    code = (
        "import asyncio, sys; from pinfold.mcp_client.tools import mcp_tools\n"
        "print(asyncio.run(mcp_tools(None)), {'mcp', 'pydantic', 'httpx', 'sqlite3'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] set()\n"
