import re

import pytest

from pinfold.settings import starter
from support.policy_tools import policy, saved


def found(workspace, grants, ceiling=None):
    if ceiling:
        saved(workspace / ".pinfold/policy.toml", ceiling)
    ran = policy(workspace, "check", "--json", saved(workspace.parent / "grants.toml", grants))
    assert ran.code == any(each["severity"] == "warning" for each in ran.json["problems"])
    return [each["code"] for each in ran.json["problems"]]


@pytest.mark.parametrize(
    ("grants", "code"),
    [
        ('[read]\nallow = ["/srv/a/b"]\ndeny = ["/srv/*"]', "shadowed-rule"),
        ('write.allow = ["/srv/a"]\nread.deny = ["/srv"]', "shadowed-rule"),
        ('[shell]\nallow = ["git push origin"]\nask = ["git push"]', "shadowed-rule"),
        ('[net]\nallow = ["a.example.org"]\ndeny = ["*.example.org:80", "*.example.org:443"]', "shadowed-rule"),
        ('shell.allow = ["git", "git status"]', "redundant-rule"),
        ('read.deny = ["a", "a"]', "redundant-rule"),
        ('shell.allow = ["sudo ls"]', "dead-rule"),
        ('shell.allow = ["source .venv/bin/activate"]', "dead-rule"),
        ('tool.allow = ["host.exec"]', "dead-rule"),
        ('tool.deny = ["fs.remove"]', "unknown-tool"),
        ('tool.deny = ["plan.start"]', "unknown-tool"),
        ('tool.deny = ["browser_click"]', "unknown-tool"),
        ('tool.ask = ["agent_*"]', "unknown-tool"),
        ('tool.deny = ["files"]', "unknown-tool"),
        ('[shell]\nallow = ["python3"]\ndeny = ["curl"]', "interpreter-beside-denies"),
        ('[shell]\nallow = ["node -e"]\ndeny = ["curl"]', "interpreter-beside-denies"),
        ('write.allow = ["~"]', "wide-path"),
        ('read.default = "allow"', "wide-path"),
        ('net.allow = ["*.com"]', "wide-host"),
        ('net.allow = ["169.254.169.254"]', "wide-host"),
        ('tool.allow = ["mcp.*"]', "wide-tool"),
        ('read.allow = ["~/.aws/config"]', "opens-credentials"),
        ('write.allow = ["~/.bashrc"]', "runs-on-host"),
    ],
)
def test_each_kind_of_problem_has_its_code(workspace, grants, code):
    assert found(workspace, grants) == [code]


@pytest.mark.parametrize(
    "grants",
    [
        '[shell]\nallow = ["git", "python -m pytest"]\nask = ["git push"]\ndeny = ["git push --force"]',
        '[read]\nallow = ["/srv"]\ndeny = ["/srv/*.key"]',
        'read.allow = [".", ".env"]',
        '[net]\nallow = ["example.org"]\ndeny = ["example.org:80"]',
        'net.allow = ["*.example.org", { match = "a.example.org", after_taint = true }]',
        '[tool]\nallow = ["bank.pay"]\ndeny = [{ match = "bank.pay", when = { amount = { above = 5 } } }]',
    ],
)
def test_rules_that_only_overlap_are_no_problem(workspace, grants):
    assert found(workspace, grants) == []


def test_ceilings_cap_grants_and_grant_nothing(workspace):
    assert found(workspace, 'net.allow = ["example.org"]', 'net.deny = ["*.org"]') == ["capped-rule"]
    assert found(workspace, 'net.allow = ["example.org"]', 'net.default = "deny"') == ["capped-rule"]
    assert found(workspace, "", 'net.allow = ["example.org"]') == ["ceiling-grants-nothing"]


def test_an_allow_rule_through_a_link_is_reported(workspace, home):
    (home / "data").symlink_to("/srv/data")
    assert found(workspace, 'read.allow = ["~/data"]') == ["linked-path"]


def test_the_starter_policy_is_clean_even_with_its_suggestions_turned_on(workspace):
    for name in ("pyproject.toml", "package.json", "Cargo.toml", "go.mod", "pom.xml", "Gemfile", "Makefile"):
        (workspace / name).touch()
    text = starter.starter_policy(workspace, starter.detect(workspace))
    assert found(workspace, "", text) == []
    assert found(workspace, "", re.sub(r"(?m)^# (\w+ = )", r"\1", text)) == []


def test_a_problem_names_its_file_line_and_remedy_and_can_be_ignored(workspace):
    file = saved(workspace.parent / "grants.toml", '[shell]\ndeny = ["rm"]\nallow = [\n"ls",\n"rm \'\\u001b\'"]')
    out = policy(workspace, "check", "--policy", file).out
    assert out.startswith(f"{file}:5: warning [shadowed-rule] shell.allow \"rm '\\x1b'\"")
    assert f'shell.deny "rm" ({file}:2) is stricter\n  remove it' in out
    assert policy(workspace, "check", file, "--ignore", "shadowed-rule").code == 0
