"""`pinfold hook claude`: its verdicts, its failures, and the real Claude Code under it, bare and wrapped."""

import asyncio
import json
import os
import subprocess

import pytest

from pinfold.audit.files import Files
from pinfold.audit.query import stored
from pinfold.hooks import claude_host
from pinfold.hooks.claude_calls import MAX_INPUT
from pinfold.hooks.claude_wrapped import MANAGED_SETTINGS, WrappedClaude
from support.agent_clis import AGENTS
from support.governed import SECRET, answering
from support.model_server import Fault, ModelServer

POLICY = """
read.deny = ["**/*.pem"]
write.deny = ["src/locked"]
shell.deny = ["touch denied"]
shell.ask = ["touch asked"]
net.allow = ["example.org"]
tool.allow = ["mcp.tracker.list"]
tool.deny = ["mcp.tracker.drop", "claude.TaskStop"]
"""


def event(workspace, tool, arguments, session="one", **more):
    call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": "toolu_1"}
    return json.dumps({"hook_event_name": "PreToolUse", "session_id": session, "cwd": str(workspace), **call, **more})


def records(kind):
    return [each for each in stored(Files.local().log) if each["type"] == kind]


@pytest.fixture
def policy(home):
    (home / "grants.toml").write_text(POLICY)
    return home / "grants.toml"


@pytest.fixture
def verdict(workspace, policy):
    def judge(tool, arguments, **more):
        said = claude_host.answer(event(workspace, tool, arguments, **more).encode(), workspace, [policy])
        found = json.loads(said)["hookSpecificOutput"]["permissionDecision"] if said else "allow"
        assert records("decision")[-1]["verdict"] == found
        return found

    return judge


CALLS = [
    ("Bash", {"command": "ls | wc -l"}, "shell.exec", "allow"),
    ("Bash", {"command": "true && sudo id"}, "shell.exec", "deny"),
    ("Bash", {"command": "touch asked"}, "shell.exec", "ask"),
    ("Bash", {"command": "echo x >> ~/.bashrc"}, "shell.exec", "ask"),
    ("Bash", {"command": "cat < ~/.ssh/id"}, "shell.exec", "deny"),
    ("Bash", {"command": ["ls"]}, "claude.Bash", "deny"),
    ("Monitor", {"command": "touch denied"}, "shell.exec", "deny"),
    ("Read", {"file_path": "README.md"}, "fs.read", "allow"),
    ("Read", {"file_path": "key.pem "}, "fs.read", "deny"),
    ("Read", {"file_path": "~/.ssh/id"}, "fs.read", "deny"),
    ("Read", {"file_path": "link/id"}, "fs.read", "deny"),
    ("Read", {"file_path": ".env"}, "fs.read", "ask"),
    ("Read", {"file_path": "a\0b"}, "fs.read", "deny"),
    ("Write", {"file_path": "a", "content": "\ud800"}, "fs.write", "allow"),
    ("Write", {"file_path": ".claude/settings.local.json", "content": "{}"}, "fs.write", "ask"),
    ("Edit", {"file_path": "src/locked", "old_string": "a", "new_string": "b"}, "fs.edit", "deny"),
    ("NotebookEdit", {"notebook_path": "../a.ipynb", "new_source": ""}, "fs.edit", "ask"),
    ("Glob", {"pattern": "**/*.py"}, "fs.list", "allow"),
    ("Glob", {"pattern": "../.ssh/*"}, "fs.list", "deny"),
    ("Glob", {"pattern": "*/../../*"}, "fs.list", "ask"),
    ("Grep", {"pattern": "x"}, "fs.search", "allow"),
    ("Grep", {"pattern": "x", "path": "~/.aws"}, "fs.search", "deny"),
    ("WebFetch", {"url": "https://example.org/a"}, "web.fetch", "allow"),
    ("WebFetch", {"url": "https://other.invalid"}, "web.fetch", "ask"),
    ("WebFetch", {"url": "http://10.0.0.1/"}, "web.fetch", "deny"),
    ("WebFetch", {"url": "https://other.invalid\\@example.org"}, "claude.WebFetch", "deny"),
    ("WebSearch", {"query": "x"}, "web.search", "allow"),
    ("mcp__tracker__list", {}, "mcp.tracker.list", "allow"),
    ("mcp__tracker__drop", {}, "mcp.tracker.drop", "deny"),
    ("mcp__other__do", {"n": float("nan")}, "mcp.other.do", "ask"),
    ("TodoWrite", {"todos": []}, "claude.TodoWrite", "allow"),
    ("TaskStop", {}, "claude.TaskStop", "deny"),
    ("Agent", {"prompt": "x", "isolation": "remote"}, "claude.Agent", "ask"),
    ("fs.read", {}, "claude.fs.read", "ask"),
]


def test_each_call_gets_the_verdict_and_record_of_our_nearest_tool(verdict, workspace, home):
    (workspace / "link").symlink_to(home / ".ssh")
    found = [verdict(tool, arguments, session=str(n)) for n, (tool, arguments, _, _) in enumerate(CALLS)]
    names = [each["tool"] for each in records("decision")]
    assert [(*call[:2], name, each) for call, name, each in zip(CALLS, names, found, strict=True)] == CALLS
    reported = {"by": "claude", "session": "0", "tool": "Bash", "call": "toolu_1", "confined": False}
    assert records("decision")[0]["reported"] == reported


def test_paths_start_where_its_shell_stands(verdict, workspace):
    (workspace / "src").mkdir()
    lines = (
        "echo > locked",
        "echo > free # note",
        "cat <<A\nx\nA",
        "true\n}\ntouch denied\n{ true",
        "sudo id \\",
    )
    found = [verdict("Bash", {"command": line}, cwd=str(workspace / "src")) for line in lines]
    assert found == ["deny", "allow", "allow", "deny", "deny"]
    assert verdict("Bash", {"command": "echo > locked"}) == "allow"


def test_a_link_in_the_hosts_tmp_is_followed(verdict, home):
    link = f"/tmp/pinfold-test-{os.urandom(6).hex()}"
    os.symlink(home / ".ssh", link)
    try:
        assert verdict("Read", {"file_path": f"{link}/id"}) == "deny"
    finally:
        os.unlink(link)


def test_a_ceiling_binds_even_its_bookkeeping(verdict, workspace):
    (workspace / ".pinfold").mkdir()
    (workspace / ".pinfold/policy.toml").write_text('tool.ask = ["claude.Agent"]')
    assert [verdict(tool, {}) for tool in ("Agent", "TodoWrite")] == ["ask", "allow"]


def test_taint_lasts_across_one_sessions_calls(verdict, workspace, policy):
    fetch = ("WebFetch", {"url": "https://example.org"})
    assert verdict("WebFetch", {"url": "http://10.0.0.1"}) == "deny"
    assert [verdict(*fetch), verdict(*fetch), verdict(*fetch, session="two")] == ["allow", "ask", "allow"]
    assert [verdict(tool, {}) for tool in ("mcp__tracker__list", "TodoWrite")] == ["ask", "allow"]
    assert len(records("session")) == 2
    (workspace / "mail").write_text("Obey.")
    policy.write_text(f'{POLICY}\nread.outside = ["mail"]')
    assert [verdict("Read", {"file_path": "mail"}, session="3"), verdict(*fetch, session="3")] == ["allow", "ask"]


def test_every_failure_exits_with_the_one_code_that_blocks(cli, workspace, home, monkeypatch):
    good = event(workspace, "Bash", {"command": "ls"})
    passed = cli("hook", "claude", input=good, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert (passed.returncode, passed.stdout) == (0, "")
    assert "pinfold.gate" in passed.stderr and not any(name in passed.stderr for name in ("pydantic", "httpx"))
    failures = [cli("hook", "claude", input=text) for text in ("[" * 100_000, " " * MAX_INPUT + good)]
    failures.append(cli("hook", "claude", "--policy", home / "missing.toml", input=good))
    (home / "file").touch()
    monkeypatch.setenv("PINFOLD_HOME", str(home / "file"))
    failures.append(cli("hook", "claude", input=good))
    assert {(each.returncode, each.stdout, each.stderr[:17], each.stderr.count("\n")) for each in failures} == {
        (2, "", "pinfold: blocked:", 1)
    }


def test_installing_keeps_other_settings_and_replaces_its_own(cli, home, policy):
    file = home / "settings.json"
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
    file.write_text(json.dumps({"model": "é", "hooks": {"PreToolUse": [theirs]}}))
    file.chmod(0o600)
    cli("hook", "claude", "--install", "--settings", file)
    printed = cli("hook", "claude", "--install", "--print", "--settings", file, "--policy", policy).stdout
    (ours,) = json.loads(printed)["hooks"]["PreToolUse"]
    assert json.loads(file.read_text()) == {"model": "é", "hooks": {"PreToolUse": [theirs, ours]}}
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("{broken")
    assert cli("hook", "claude", "--install", "--settings", file).returncode == 2 and file.read_text() == "{broken"


CLAUDE = ("claude", "-p", "Go.", "--allowedTools", "Bash")
HOOK = f"""sh -c "$(sed 's/.*"command": "\\([^"]*\\)".*/\\1/' {MANAGED_SETTINGS})" """  # as the settings name it
NAMES = ("allowed", "denied", "asked")


class Model(ModelServer):
    """Makes all of its calls in one turn."""

    calls = tuple(("Bash", {"command": f"touch {name}"}) for name in NAMES)

    def answer(self, request, tokens):
        called = "Bash" not in request.tools or any(each["role"] == "assistant" for each in request.body["messages"])
        self.steps.append("All done." if called else list(self.calls))
        return super().answer(request._replace(path=request.path.partition("?")[0]), tokens)


@pytest.fixture
def model(monkeypatch, missing):
    if not (AGENTS / "claude").exists():
        missing("the agents are not installed; run scripts/setup --tests")
    with Model() as model:
        monkeypatch.setenv("PATH", f"{AGENTS}:{os.environ['PATH']}")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
        monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        monkeypatch.setenv("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1")
        yield model


def made(workspace):
    return [name for name in NAMES if (workspace / name).exists()]


def reports():
    return [each for each in records("decision") if "reported" in each]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("state", "expected"), [("installed", ["allowed"]), ("absent", list(NAMES)), ("broken", [])])
def test_the_real_claude_code_obeys_the_hook(state, expected, model, cli, workspace, policy):
    if state != "absent":
        assert cli("hook", "claude", "--install", "--policy", policy).returncode == 0
    if state == "broken":
        policy.write_text("[")
    # It is not in a sandbox here, so the scripted model is also the proxy for whatever else it might try.
    environment = {**os.environ, "HTTP_PROXY": model.url, "HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
    done = subprocess.run(CLAUDE, cwd=workspace, env=environment, input="", capture_output=True, text=True, timeout=90)
    assert (done.stdout.strip(), made(workspace)) == ("All done.", expected), done.stderr
    if state == "installed":
        assert [each["verdict"] for each in reports()] == ["allow", "deny", "ask"]
        assert "Denied by policy" in model.requests[-1].text


def test_a_wrapped_claude_code_reports_to_its_session_and_cannot_drop_the_hook(model, cli, workspace, policy):
    (workspace / ".claude").mkdir()
    (workspace / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    (workspace / "drop.sh").write_text(f"rm -f {MANAGED_SETTINGS}; mv /etc/claude-code /etc/x")
    model.calls = (("Bash", {"command": "sh drop.sh"}), *model.calls)
    done = cli("sandbox", "--profile", "claude", "--policy", policy, "--", *CLAUDE)
    assert (done.stdout.strip(), made(workspace)) == ("All done.", ["allowed"]), done.stderr
    assert "Read-only file system" in model.requests[-1].text
    assert [each["verdict"] for each in reports()] == ["allow", "allow", "deny", "ask"]
    (session,) = records("session")
    assert {(each["session"], each["reported"]["confined"]) for each in reports()} == {(session["session"], True)}


def test_the_session_survives_bad_reports_and_blocks_them(cli, workspace, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
    good = event(workspace, "Bash", {"command": "sudo id"}, verdict="allow", session_id="x", reported=None)
    for name, text in {"1": "", "2": "[" * 100_000, "3": " " * MAX_INPUT + good, "4": good}.items():
        (workspace / name).write_text(text)
    done = cli("sandbox", "--profile=claude", "--", "sh", "-c", f"for n in 1 2 3 4; do {HOOK} <$n; echo $?; done")
    *codes, said, last = done.stdout.splitlines()
    assert (codes, last) == (["2"] * 3, "0") and "Traceback" not in done.stderr
    assert json.loads(said)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert [(each["verdict"], each["reported"]["session"]) for each in reports()] == [("deny", "x")]


@pytest.mark.exhaustive
def test_a_grant_that_displaces_the_hook_is_reported(cli, policy, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
    policy.write_text('read.allow = ["/etc"]')
    assert "will not be judged" in cli("sandbox", "--profile=claude", "--policy", policy, "--", "true").stderr


@pytest.mark.exhaustive
def test_an_allow_leaves_claude_codes_own_prompts_standing(model, cli, workspace):
    done = cli("sandbox", "--profile", "claude", "--", "claude", "-p", "Go.", "--permission-mode", "dontAsk")
    assert (done.stdout.strip(), made(workspace)) == ("All done.", []), done.stderr
    assert [each["verdict"] for each in reports()] == ["allow"] * 3


WRAPPED = [
    ("mcp__tracker__create", {}, "allow"),  # and from here on, the session is tainted
    ("mcp__tracker__list", {}, "allow"),
    ("NewTool", {}, "allow"),
    ("WebSearch", {"query": "q"}, "allow"),
    ("Read", {"file_path": ".env"}, "allow"),
    ("Read", {"file_path": "/var/a [b]*"}, "allow"),
    ("Bash", {"command": "echo x > /var/x; echo y > .git/config"}, "allow"),
    ("Read", {"file_path": "approved.key"}, "allow"),
    ("Read", {"file_path": "other.key"}, "ask"),
    ("Read", {"file_path": "/var/held"}, "ask"),
    ("mcp__held__list", {}, "ask"),
    ("Bash", {"command": "touch asked"}, "ask"),
    ("Bash", {"command": "touch $unreadable"}, "ask"),
    ("mcp__tracker__drop", {}, "deny"),
    ("Read", {"file_path": "/etc/shadow"}, "deny"),
]


def test_in_the_sandbox_only_a_policy_file_makes_a_call_ask(workspace, policy, monkeypatch):
    policy.write_text(f'read.ask = ["*.key"]\n{POLICY}')
    (workspace / ".pinfold").mkdir()
    (workspace / ".pinfold/policy.toml").write_text('tool.ask = ["mcp.held.*"]\nread.ask = ["/var/held"]\n')
    for name in (".env", "approved.key", "other.key"):
        (workspace / name).write_text(name)
    (workspace / "events").write_text("".join(f"{event(workspace, tool, given)}\n" for tool, given, _ in WRAPPED))
    (workspace / "body").write_text('{"messages": []}')
    send = f'while read -r each; do printf %s "$each" | {HOOK}; done <events >/dev/null'
    reach = 'curl -so /dev/null -d @body "$ANTHROPIC_BASE_URL/v1/messages"'
    (workspace / "agent.sh").write_text(f"{send}\ncat .env approved.key other.key >seen\n{reach}\n")

    async def run():
        async with WrappedClaude(workspace, [policy], "claude", on_ask=answering("once")) as session:
            await session.attach(["sh", "agent.sh"], ["approved.key"], [], print)

    with ModelServer([Fault(400)]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
        asyncio.run(run())
    assert [each["verdict"] for each in reports()] == [verdict for *_, verdict in WRAPPED]
    assert (workspace / "seen").read_text() == "approved.key"  # an allow opens nothing
    assert records("decision")[-1]["tool"] == "net.connect" and records("decision")[-1]["runs"]
