"""A built agent is reproducible, runs where Pinfold is, and cannot be widened or changed."""

import json
import shutil
import subprocess
import sys

import pytest

from pinfold.base.errors import ConfigError
from pinfold.cli.artifact import run
from pinfold.definitions.artifact import read_artifact, render, write_artifact
from pinfold.definitions.compiler import compile_agent
from pinfold.settings import locations
from support.definitions import define, layer

TEXT = """tools = { admitted = ["files"], forbidden = ["fs.delete"] }
write = { allow = ["docs.txt", "built"], default = "deny" }
budget.tool_calls = 5
instructions = "\\n'''\\n$(touch ran) é"
"""


@pytest.fixture
def built(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    write_artifact(workspace / "built", compile_agent(define(workspace, "a", TEXT), str(workspace)), ["cli"])
    return workspace / "built"


def manifest_of(path, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(path, ["--manifest"])
    return json.loads(capsys.readouterr().out)


def test_a_build_elsewhere_gives_the_same_bytes(built, cli, tmp_path):
    shutil.copy(built.with_name("a.toml"), tmp_path / "other.toml")
    done = cli("agent", "build", "other.toml", "-o", "out", cwd=tmp_path)
    assert done.stdout.strip() == read_artifact(built).agent.address
    assert (tmp_path / "out").read_bytes() == built.read_bytes()


@pytest.mark.parametrize("finder", ["pinfold", "python3", None])
def test_it_finds_pinfold_or_says_so(built, tmp_path, finder):
    (built.parent / "pinfold").mkdir()
    (built.parent / "pinfold/__init__.py").write_text("raise SystemExit('planted')")
    programs = {"python3": "exit 1"}
    if finder:
        programs[finder] = f'exec "{sys.executable if finder == "python3" else shutil.which("pinfold")}" "$@"'
    elif shutil.which("/opt/pinfold/bin/pinfold"):
        pytest.skip("Pinfold is installed for the whole machine")
    for name, line in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": tmp_path, "HOME": tmp_path}
    done = subprocess.run([built, "--manifest"], env=environment, capture_output=True, text=True)
    if finder:
        assert json.loads(done.stdout)["tools"]["forbidden"] == ["fs.delete"], done.stderr
    else:
        assert done.returncode == 2 and "needs Pinfold" in done.stderr


def test_any_changed_byte_is_refused(built):
    whole = built.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 3))
    for changed in (*flipped, whole + b"\n", whole[:-1], whole * 2, b""):
        built.write_bytes(changed)
        with pytest.raises(ConfigError, match=r"was changed|upgrade"):
            read_artifact(built)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--max-tool-calls", "6", "go"], "budget of 5"),
        (["--tools", "shell.exec", "go"], "lacks"),
        (["--tools", "files", "go"], "fs.delete"),
        (["--tools", "*", "go"], "lacks"),
        (["--mcp"], "without the mcp interface"),
    ],
)
def test_an_option_beyond_the_definition_is_an_error(built, arguments, said):
    with pytest.raises(ConfigError, match=said):
        run(built, ["--provider", "scripted", *arguments])


def test_a_grant_file_does_not_widen_it_and_it_cannot_write_itself(built, workspace, tmp_path):
    (tmp_path / "wide.toml").write_text('write.allow = ["**"]\ntool.allow = ["*"]')
    before = built.read_bytes()
    calls = [{"tool": "fs.write", "arguments": {"path": p, "content": "x"}} for p in ("docs.txt", "code.py", "built")]
    calls.append({"tool": "shell.exec", "arguments": {"command": "touch docs.txt ran"}})
    (tmp_path / "script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": [calls, ["done"]]}))
    options = ["--provider", "scripted", "--model", tmp_path / "script.json", "--policy", tmp_path / "wide.toml"]
    (workspace / "docs.txt").touch()
    done = subprocess.run([built, *options, "go"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.stdout == "done\n", done.stderr
    assert (workspace / "docs.txt").read_text() == "x" and built.read_bytes() == before
    assert not (workspace / "code.py").exists() and not (workspace / "ran").exists()


def test_the_running_machines_layers_apply(built, capsys):
    before = manifest_of(built, capsys)
    layer(locations.config_dir(), "a", 'tools.admitted = ["fs.read", "shell"]\nbudget.tool_calls = 9')
    after = manifest_of(built, capsys)
    assert before["address"] == before["built"] == after["built"] != after["address"]
    assert (after["tools"]["admitted"], after["budget"]) == (["fs.read"], {"tool_calls": 5})


def test_a_build_records_its_interfaces_and_spares_its_sources(built, workspace, capsys):
    agent = compile_agent(workspace / "a.toml", str(workspace))
    write_artifact(built, agent, ["mcp", "cli"])
    assert manifest_of(built, capsys)["interfaces"] == ["cli", "mcp"]
    with pytest.raises(ConfigError, match="cli and mcp"):
        render(agent, ["web"])
    with pytest.raises(ConfigError, match="own files"):
        write_artifact(workspace / "a.toml", agent, ["cli"])


def test_a_policy_option_opens_nothing_on_which_it_is_silent_but_the_users_own_file_does(workspace, home, cli):
    write_artifact(workspace / "built", compile_agent(define(workspace, "a"), str(workspace)), ["cli"])
    (outside := home / "outside").mkdir()
    (grant := home / "grant.toml").write_text(f'write = {{ allow = ["{outside}"], deny = ["kept"] }}')
    paths = (str(outside / "a"), "kept", "made")
    calls = [{"tool": "fs.write", "arguments": {"path": path, "content": "x"}} for path in paths]
    (home / "script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": [calls, ["done"]]}))
    words = ("agent", "run-artifact", "--", "built", "--provider", "scripted", "--model", home / "script.json", "go")
    assert "grant nothing" in cli(*words, "--policy", grant).stderr
    assert [(workspace / path).exists() for path in paths] == [False, False, True]
    grant.rename(locations.config_dir() / "policy.toml")
    assert cli(*words).returncode == 0 and (outside / "a").exists()


def test_an_agent_with_no_network_publishes_no_port(workspace):
    write_artifact(workspace / "built", compile_agent("explorer", str(workspace)), ["cli"])
    with pytest.raises(ConfigError, match="closes the network"):
        run(workspace / "built", ["-C", str(workspace), "--provider", "scripted", "--publish", "8123", "go"])
