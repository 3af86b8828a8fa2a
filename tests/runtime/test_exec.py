"""`pinfold exec` and `pinfold session` on the real gate, sandbox and store. Only the model is scripted."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import pinfold
from support.model_server import Fault, Hang, ModelServer
from support.terminal import Terminal

ROOT = Path(__file__).parents[2]
BLOCKS = ("shell.exec", {"command": "echo ran >> count; sleep 120"})
LATER = ("fs.write", {"path": "later", "content": ""})


def using(server, protocol="openai"):
    return ["--provider", protocol, "--base-url", server.url, "--model", "test-model"]


def sessions(cli):
    return json.loads(cli("session", "list", "--json").stdout)


@contextmanager
def running(workspace, flags, until):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["pinfold", "exec", *flags, "go"], cwd=workspace, **pipes) as process:
        try:
            while not until():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def has_run(workspace):
    return lambda: (workspace / "count").exists() and (workspace / "count").read_text()


def test_a_pipe_gets_the_answer_alone_with_nothing_raw(cli, workspace):
    (workspace / "AGENTS.md").write_text("Use tabs.")
    calls = [("fs.write", {"path": "a", "content": "x"}), ("shell.exec", {"command": "sudo \x1b[2J\nid"})]
    with ModelServer([["Working.", *calls], "Done\x1b]0;title\x07."]) as server:
        done = cli("exec", *using(server), "-", input=os.fsdecode(b"caf\xe9"), errors="surrogateescape")
    assert (done.returncode, done.stdout) == (0, "Done\\x1b]0;title\\x07.\n")
    assert [line.split()[:2] for line in done.stderr.splitlines()] == [["allow", "fs.write"], ["deny", "shell.exec"]]
    assert (workspace / "a").read_text() == "x"
    assert "Use tabs." in server.requests[0].text
    shown = cli("session", "show", sessions(cli)[0]["id"][:6]).stdout
    assert "caf\\xe9" in shown and "Working." in shown
    assert "\x1b" not in shown + done.stderr


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_session_resumes_after_kill_9_without_running_a_call_again(cli, workspace, protocol):
    with ModelServer([[("shell.exec", {"command": "echo first"}), BLOCKS, LATER], "Recovered."]) as server:
        with running(workspace, using(server, protocol), has_run(workspace)) as process:
            (session,) = sessions(cli)
            second = cli("session", "resume", session["id"])
            assert (session["status"], second.returncode) == ("running", 1)
            assert "already running" in second.stderr
            process.kill()
        shown = json.loads(cli("session", "show", "--json", session["id"]).stdout)
        assert shown["status"] == "crashed"
        assert shown["history"][-2]["text"].startswith("outcome unknown")
        done = cli("session", "resume", session["id"][:6], cwd="/")
    assert (done.returncode, done.stdout) == (0, "Recovered.\n")
    assert [text.split(":")[0].strip() for text in server.requests[-1].results] == [
        "first",
        "outcome unknown",
        "not run",
    ]
    assert (workspace / "count").read_text() == "ran\n" and not (workspace / "later").exists()
    assert cli("audit", "verify").returncode == 0


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, BLOCKS), (signal.SIGTERM, Hang)])
def test_a_signal_stops_the_run_and_says_how_to_resume(workspace, number, step):
    with ModelServer([step]) as server:
        until = server.hanging.is_set if step is Hang else has_run(workspace)
        with running(workspace, [*using(server), "--json"], until) as process:
            process.send_signal(number)
            output, errors = process.communicate(timeout=60)
    result = json.loads(output)
    assert (process.returncode, result["status"], result["reason"]) == (3, "stopped", "interrupted")
    assert errors.endswith(f"pinfold session resume {result['session_id']}\n") and "Traceback" not in errors


def test_resuming_keeps_the_tool_list_and_reads_the_policy_again(cli, workspace, home):
    (workspace / "a").write_text("contents")
    (home / "p.toml").write_text("")
    read = ("fs.read", {"path": "a"})
    with ModelServer([read, [read, LATER], "Done."]) as server:
        done = cli("exec", *using(server), "--policy", "../p.toml", "--tools", "fs.read", "--max-turns", 1, "go")
        assert (done.returncode, done.stdout) == (3, "")
        (home / "p.toml").write_text('read.deny = ["a"]')
        assert cli("session", "resume", done.stderr.split()[-1], "and now?", cwd="/").returncode == 0
    last = server.requests[-1]
    assert last.tools == ["fs_read"] and not (workspace / "later").exists()
    assert ["contents" in text for text in last.results] == [True, False, False]


async def test_the_library_defaults_to_the_configured_model_and_budget(cli, workspace):
    with ModelServer([LATER, "Done."]) as server:
        settings = {"providers.local.base_url": server.url, "providers.local.model": "test-model", "budget.turns": 1}
        assert [cli("config", "set", *setting).returncode for setting in settings.items()] == [0, 0, 0]
        async with pinfold.Session(workspace) as session:
            assert (await session.run("go")).status == "stopped"
            assert (await session.run(None))[:2] == ("finished", "Done.")


async def test_a_url_given_alone_is_resumed_alone_and_gets_no_configured_key(cli, monkeypatch):
    monkeypatch.setenv("WORK_KEY", "dummy-work-key")
    with ModelServer(["The configured server."]) as other, ModelServer(["One.", "Two.", "Three."]) as server:
        for key, value in {"base_url": other.url, "model": "test-model", "key_variable": "WORK_KEY"}.items():
            assert cli("config", "set", f"providers.openai.{key}", value).returncode == 0
        first = json.loads(cli("exec", "--base-url", server.url, "--model", "test-model", "--json", "go").stdout)
        assert cli("session", "resume", first["session_id"], "more").stdout == "Two.\n"
        async with pinfold.Session(resume=first["session_id"]) as session:
            assert (await session.run("more")).text == "Three."
    assert not any("dummy-work-key" in str(request.headers) for request in server.requests)


def test_a_failed_provider_exits_1(cli):
    with ModelServer([Fault(401, "bad key")]) as server:
        done = cli("exec", *using(server), "--json", "go")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "failed")


@pytest.mark.parametrize(
    "arguments", [[" "], ["--max-seconds", "nan", "go"], ["--tools", "fs.raed", "go"], ["--policy", "none", "go"]]
)
def test_bad_usage_exits_2_in_one_line(cli, arguments):
    done = cli("exec", "--provider", "scripted", "--model", ROOT / "examples/demo/script.json", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_a_terminal_shows_progress_asks_and_prints_the_answer_once(workspace, home):
    (home / "p.toml").write_text('shell.ask = ["touch"]')
    touch = [("shell.exec", {"command": f"touch {name}"}) for name in "ab"]
    with (
        ModelServer([["Thinking\x1b[2J aloud.", *touch], "All done."]) as server,
        Terminal("pinfold", "exec", *using(server), "--policy", home / "p.toml", "go", cwd=workspace) as terminal,
    ):
        for expected, typed in (("[n] no: ", "y\r"), ("[n] no: ", "n\r"), ("(optional): ", "one is enough\r")):
            terminal.expect(expected)
            terminal.type(typed)
        assert terminal.finish() == 0
    assert [path.name for path in workspace.iterdir()] == ["a"]
    assert "one is enough" in server.requests[-1].results[1]
    assert "Thinking\\x1b[2J aloud." in terminal.screen and terminal.screen.count("All done.") == 1


def test_the_demo_fixes_the_test_is_refused_the_key_and_verifies_its_trail(home):
    done = subprocess.run([sys.executable, ROOT / "examples/demo/run.py"], input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "NO REAL MODEL" in done.stdout
    assert "deny  fs.read secrets/deploy.key" in done.stderr
    assert not Path(os.environ["PINFOLD_HOME"]).exists()


def test_a_failed_call_is_told_from_the_start_of_its_message(cli):
    with ModelServer([[("agent.spawn", {"task": "Look.", "agent": "x" * 70})], "Done."]) as server:
        done = cli("exec", *using(server), "go")
    assert "(failed: there is no agent named" in done.stderr
