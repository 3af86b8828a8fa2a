import pytest

from support.policy_tools import policy, saved

GRANTS = """
[shell]
deny = ["git push"]
[net]
allow = ["example.org", { match = "docs.example.org", after_taint = true }]
[tool]
allow = [{ match = "bank.pay", when = { amount = { at_most = 100 } } }]
"""
HEAD = "version = 1\n[[case]]\n"


def run(workspace, text, *more):
    grants = saved(workspace.parent / "grants.toml", GRANTS)
    return policy(workspace, "test", "--policy", grants, saved(workspace / "cases.toml", text), *more)


def test_cases_hold_with_taint_and_arguments(workspace):
    text = """version = 1
    case = [
        { shell = ["git push", "ls && git -C x push"], expect = "deny", rule = 'shell.deny "git push"' },
        { net = "example.org", expect = "allow" },
        { net = "example.org", expect = "ask", tainted = true },
        { net = "docs.example.org", expect = "allow", tainted = true },
        { tool = "bank.pay", arguments = { amount = 5 }, expect = "allow" },
        { tool = "bank.pay", arguments = { amount = 500 }, expect = "ask" },
        { tool = "bank.pay", arguments = { amount = 5 }, tainted = true, expect = "ask" },
        { tool = "bank.pay", arguments = { amount = 5 }, tainted = true, acts = false, expect = "allow" },
    ]"""
    assert run(workspace, text)[:2] == (0, "9 passed, 0 failed\n")


def test_a_wrong_verdict_or_rule_fails_with_its_line(workspace):
    text = (
        HEAD
        + 'name = "\\u001b[2J"\nshell = "git push"\nexpect = "allow"\n'
        + '[[case]]\nread = "a"\nexpect = "allow"\nrule = "x"'
    )
    ran = run(workspace, text)
    assert ran.code == 1
    assert "cases.toml:2: \\x1b[2J: shell git push: expected allow, got deny" in ran.out
    assert [(each["line"], each["passed"]) for each in run(workspace, text, "--json").json["cases"]] == [
        (2, False),
        (6, False),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", ":1: there are no cases"),
        ("version = 1\ncase = []", ":2: there are no cases"),
        ('[[case]]\nshell = "ls"\nexpect = "allow"', "version = 1"),
        (
            HEAD + 'shell = "ls"\nexpect = "allow"\ntaint = true',
            ":5: unknown key 'taint' in case; did you mean \"tainted\"",
        ),
        (HEAD + 'shell = "ls"', "must be a verdict"),
        (HEAD + 'shell = []\nexpect = "ask"', "would test nothing"),
        (HEAD + 'shell = "ls"\nread = "a"\nexpect = "ask"', "exactly one"),
        (HEAD + 'read = "a"\narguments = {}\nexpect = "ask"', "only for a tool"),
        (HEAD + 'net = "a b"\nexpect = "ask"', ":2: cannot judge"),
        ("version = ", "not valid TOML"),
    ],
)
def test_a_file_that_would_test_less_than_it_seems_to_is_refused(workspace, text, said):
    ran = run(workspace, text)
    assert ran.code == 2
    assert said in ran.error
