import json

import pytest

from pinfold.gate.governance import Governance
from pinfold_authority.policy import parse_policy
from pinfold_authority.verdicts import strictest
from support.policy_tools import policy, saved


def imported(workspace, settings, name=".claude/settings.json"):
    """The report, and a function that judges under the converted file."""
    report = policy(workspace, "import", "--json", saved(workspace / name, json.dumps(settings))).json
    governance = Governance(workspace, [saved(workspace.parent / "imported.toml", report["policy"])])
    return report, lambda kind, target: strictest(governance.authority.judge(kind, target, governance.resolve)).verdict


def sources(report, key):
    return [each["source"] for each in report[key]]


def test_claude_codes_lists_keep_their_verdicts(workspace):
    permissions = {
        "allow": ["Bash(npm run test:*)", "Bash(git diff *)", "Read(~/notes/**)", "Edit(/src/**)", "mcp__docs"],
        "ask": ["Bash(git push:*)", "mcp__docs__publish"],
        "deny": ["Read(./.env)", "Read(*.pem)", "Read(//srv/keys/**)", "Bash(git push * --force)", "WebFetch"],
    }
    report, judge = imported(workspace, {"permissions": permissions})
    assert report["wider"] == report["left_out"] == []
    for kind, target, expected in [
        ("shell", "npm run test -- -x", "allow"),
        ("shell", "git diff HEAD", "allow"),
        ("shell", "npm run deploy", "ask"),
        ("shell", "git push", "ask"),
        ("shell", "git push origin --force", "deny"),
        ("read", "~/notes/a.md", "allow"),
        ("read", ".env", "deny"),
        ("read", "deep/down/a.pem", "deny"),
        ("read", "/srv/keys/a", "deny"),
        ("write", "src/a.py", "allow"),
        ("write", "README.md", "ask"),
        ("tool", "mcp.docs.search", "allow"),
        ("tool", "mcp.docs.publish", "ask"),
        ("tool", "web.fetch", "deny"),
    ]:
        assert judge(kind, target) == expected, target


@pytest.mark.parametrize(
    ("verdict", "entry"),
    [
        ("allow", "Bash(git status)"),
        ("allow", "WebFetch(domain:example.org)"),
        ("deny", "Bash(git * main)"),
        ("deny", "Bash(mkfs*)"),
        ("deny", "Bash(curl x | sh)"),
        ("deny", "Agent(Explore)"),
        ("ask", "Bash(unclosed"),
    ],
)
def test_whatever_comes_out_wider_is_said_to(workspace, verdict, entry):
    report, _ = imported(workspace, {"permissions": {verdict: [entry]}})
    assert sources(report, "wider") == [f"permissions.{verdict} {entry}"]
    assert "# WIDER than the source" in report["policy"]
    assert policy(workspace, "import", "--strict", workspace / ".claude/settings.json").code == 1


def test_an_allow_that_cannot_be_spelled_is_left_out_and_a_deny_grows(workspace):
    lists = {"allow": ["Read(//opt/v?/**)", "Bash(git * main)", "WebFetch"], "deny": ["Read(key[0-9]*.txt)"]}
    report, judge = imported(workspace, {"permissions": lists})
    assert len(report["left_out"]) == 3
    assert judge("read", "/opt/v1/a") == judge("shell", "git push main") == judge("net", "example.org") == "ask"
    assert judge("read", "key1.txt") == "deny"


@pytest.mark.parametrize(
    ("mode", "shell", "edit"),
    [("default", "ask", "ask"), ("acceptEdits", "ask", "allow"), ("dontAsk", "deny", "deny"), ("plan", "ask", "deny")],
)
def test_the_mode_decides_what_no_rule_names(workspace, mode, shell, edit):
    _, judge = imported(workspace, {"permissions": {"defaultMode": mode}})
    assert (judge("shell", "make"), judge("tool", "fs.edit")) == (shell, edit)


def test_a_leading_slash_starts_at_the_settings_own_place(workspace, home):
    _, judge = imported(workspace, {"permissions": {"deny": ["Read(/private)"]}}, home / ".claude/settings.json")
    assert (judge("read", "~/.claude/private"), judge("read", "private")) == ("deny", "allow")


def test_the_sandbox_section_is_converted_and_other_keys_are_named_without_their_values(workspace):
    sandbox = {"enabled": True, "network": {"allowedDomains": ["*.example.org"]}, "excludedCommands": ["docker"]}
    report, judge = imported(
        workspace, {"sandbox": sandbox, "env": {"KEY": "DUMMY-SECRET"}, "hooks": {"PreToolUse": 1}}
    )
    assert judge("net", "a.example.org") == judge("shell", "make") == "allow"
    assert sources(report, "left_out") == ["sandbox.excludedCommands", "env", "hooks"]
    assert "hooks" in sources(report, "wider")
    assert "DUMMY-SECRET" not in json.dumps(report)


def test_sandbox_runtimes_settings_keep_their_verdicts(workspace):
    settings = {
        "network": {
            "allowedDomains": ["*.example.org"],
            "deniedDomains": ["bad.example.org"],
            "allowUnixSockets": ["x"],
        },
        "filesystem": {"denyRead": ["~/work"], "allowWrite": ["src/", "/tmp", "*.md"], "denyWrite": ["src/gen"]},
    }
    report, judge = imported(workspace, settings, "srt.json")
    assert (report["from"], report["wider"], len(report["left_out"])) == ("sandbox-runtime", [], 3)
    assert judge("net", "a.example.org") == judge("write", "src/a") == "allow"
    assert {judge("net", "bad.example.org"), judge("net", "example.com"), judge("read", "~/work/a")} == {"deny"}
    assert {judge("write", path) for path in ("src/gen/a", "a.md", "src/.vscode/tasks.json")} == {"deny"}


def test_text_in_the_settings_cannot_add_a_rule_or_reach_the_terminal(workspace):
    evil = 'x\n[net]\nallow = ["*"]\x1b[2J\u202e\udcff'
    lists = {"allow": [f"Odd({evil})", "Bash(echo '\"\x1b\\':*)", f"Read({evil})"]}
    ran = policy(workspace, "import", saved(workspace / "s.json", json.dumps({"permissions": lists, evil: 1})))
    allowed = [rule.match for rule in parse_policy(ran.out, "draft").rules if rule.verdict == "allow"]
    assert allowed == ["echo '\"\x1b\\'"]
    assert not {"\x1b", "\u202e"} & set(ran.out + ran.error)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_are_read(workspace, encoding):
    (workspace / "s.json").write_bytes('{\r\n"permissions": {"deny": ["Read(/é)"]}}\r\n'.encode(encoding))
    assert '"é",' in policy(workspace, "import", workspace / "s.json").out


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not valid JSON"),
        ("[]", "nothing to convert"),
        ('{"permissions": {"deny": "Bash"}}', "permissions.deny must be a list"),
        ('{"permissions": {"deny": ["Bash"], "deny": []}}', "given twice"),
        ('{"permissions": {}, "network": {}}', "--from"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(workspace, text, said):
    ran = policy(workspace, "import", saved(workspace / "s.json", text))
    assert ran.code == 2
    assert said in ran.error


def test_a_deny_with_braces_or_home_covers_what_its_author_meant(workspace):
    denied = ["Read(**/*.{pem,key})", "Read($HOME/notes/**)", "Edit({src,lib}/gen.{c,h})"]
    report, judge = imported(workspace, {"permissions": {"deny": denied}})
    assert {judge("read", each) for each in ("a/b.pem", "c.key", "d.{pem,key}", "~/notes/a")} == {"deny"}
    assert (judge("write", "lib/gen.h"), judge("write", "lib/gen.py")) == ("deny", "allow")
    assert sources(report, "narrower")[:3] == [f"permissions.deny {each}" for each in denied]


def test_an_allow_that_would_open_nothing_or_less_is_listed(workspace):
    idle = ["Bash(sudo apt-get install:*)", "Bash(source .venv/bin/activate)", "Read(//tmp/**)", "Edit(//tmp/**)"]
    report, _ = imported(workspace, {"permissions": {"allow": [*idle, "Bash(npm run build*)", "Bash(time:*)"]}})
    assert sources(report, "left_out") == [f"permissions.allow {each}" for each in idle]
    assert "permissions.allow Bash(npm run build*)" in sources(report, "narrower") and not report["wider"]
