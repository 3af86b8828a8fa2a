"""`pinfold policy diff`, and that `policy explain` confirms what it reports."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from pinfold.cli.policy import command


@pytest.fixture
def policy(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return lambda *words: CliRunner().invoke(command, words, catch_exceptions=False)


@pytest.fixture
def diff(policy):
    def run(old, new, *options):
        Path("old.toml").write_text(old)
        Path("new.toml").write_text(new)
        return policy("diff", *options, "old.toml", "new.toml")

    return run


def user_policy(text):
    path = Path(os.environ["PINFOLD_HOME"], "policy.toml")
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.write_text(text)
    return str(path)


def test_explain_confirms_every_witness(diff, policy):
    old = 'read.deny = ["**/*.pem"]\nshell.deny = ["git push"]\nnet.allow = ["a.org"]'
    new = """
        write.allow = ["/opt/my data"]
        shell.deny = ["git push -f"]
        net.allow = [{match = "a.org", after_taint = true}, "127.0.0.1:5432"]
        tool.allow = [{match = "pay", when = {amount = {at_most = 5}, "to?" = ["bob"]}}]
    """
    result = diff(old, new, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["undecided"]) == (1, [])
    assert {each["kind"] for each in report["wider"]} == {"read", "write", "shell", "net", "tool"}
    assert any("tainted" in each for each in report["wider"])
    for each in report["wider"]:
        words = [f"--argument={name}={json.dumps(value)}" for name, value in each.get("arguments", {}).items()]
        words += ["--tainted"] * each.get("tainted", False) + [each["kind"], each["target"]]
        old, new = (policy("explain", "--policy", f"{side}.toml", *words).stdout.split()[0] for side in ("old", "new"))
        assert (old, new) == (each["old"]["verdict"], each["new"]["verdict"])
        assert ["allow", "ask", "deny"].index(new) < ["allow", "ask", "deny"].index(old)


def test_a_narrower_file_exits_0_though_both_lie_in_the_workspace(diff):
    result = diff('write.ask = ["*.md"]\nwrite.default = "ask"', 'write.default = "deny"', "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, {"wider": [], "undecided": []})
    result = diff('write.allow = ["."]', 'write.allow = ["*"]')
    assert result.stdout == "new.toml allows nothing that old.toml does not\n"


def test_what_cannot_be_decided_exits_1(diff):
    result = diff(*(f'tool.allow = [{{match = "m", when = {{to = {{glob = "{g}"}}}}}}]' for g in ("*ä", "a*ä")))
    assert result.exit_code == 1
    assert result.stdout.startswith("undecided: tool: ")


def test_the_other_layers_apply_to_both_sides(diff, policy):
    file = user_policy('net.deny = ["a.org"]')
    assert diff("", 'net.allow = ["a.org"]').exit_code == 0
    assert "wider: net a.org:443" in policy("diff", file, "old.toml").stdout


def test_ceilings_are_compared_whatever_is_granted(diff):
    assert diff('net.ask = ["a.org"]', "").exit_code == 0
    assert diff('net.ask = ["a.org"]', "", "--ceiling").stdout.startswith("wider: net a.org:443\n  ask becomes allow\n")


def test_control_characters_never_reach_the_terminal(diff):
    result = diff("""shell.deny = ["echo '\\u001b[2J'"]""", 'shell.deny = ["rm"]')
    assert result.exit_code == 1
    assert "\x1b" not in result.stdout


def test_bad_input_gets_one_line_and_exits_2(cli, workspace):
    (workspace / ".pinfold").mkdir()
    (workspace / ".pinfold/policy.toml").write_text("")
    (workspace / "new.toml").write_text("")
    for words, hint in ((["gone.toml"], "gone.toml"), ([".pinfold/policy.toml"], "--ceiling")):
        result = cli("policy", "diff", *words, "new.toml")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert hint in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "wider"),
    [("false", "", 1), ("false", "true", 1), ("", "true", 1), ("", "false", 0), ("true", "", 0), ("true", "false", 0)],
)
def test_each_step_up_in_named_destinations_is_wider(diff, old, new, wider):
    assert diff(*(each and f"taint.named_destinations = {each}" for each in (old, new))).exit_code == wider


def test_explain_confirms_that_a_search_stays_open_after_taint(diff, policy):
    new = 'tool.allow = [{ match = "web.search", after_taint = true }]'
    assert "wider: --tainted tool web.search" in diff("", new).stdout
    for file, verdict in (("old.toml", "ask"), ("new.toml", "allow")):
        assert policy("explain", "--policy", file, "--tainted", "tool", "web.search").stdout.startswith(verdict)
