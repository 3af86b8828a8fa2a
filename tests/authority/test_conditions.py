"""Rules that test a tool's arguments, and the lists of plug-ins and MCP servers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold_authority.administration import plugin_refusal
from pinfold_authority.policy import PolicyError, parse_policy
from support.policies import authority, decide, verdict


def rule(kind, when, default=None):
    return f'[tool]\n{kind} = [{{ match = "pay", when = {{ {when} }} }}]\n' + (f'default = "{default}"' * bool(default))


def outcome(when, arguments):
    allows = authority(rule("allow", when, "deny")).judge_tool("pay", arguments).verdict == "allow"
    denies, asks = (
        authority(rule(v, when, "allow")).judge_tool("pay", arguments).verdict == v for v in ("deny", "ask")
    )
    assert denies == asks
    return {(True, True): "yes", (False, False): "no", (False, True): "doubt", (True, False): "excused"}[allows, denies]


@pytest.mark.parametrize(
    ("test", "yes", "no", "doubt"),
    [
        ("{ at_most = 100 }", [100, 99.5, -1], [100.01, 10**400], ["5", True, float("nan"), float("-inf"), {}]),
        ("{ above = 1, below = 3 }", [2, [2, 2.5]], [1, 3], [[2, 3], [[2]]]),
        ("{ at_least = 1 }", [1], [0], [True]),
        ("1", [1, 1.0], [2], [True, "1"]),
        ("true", [True], [False], [1, "true"]),
        (
            '["ann", "bob"]',
            ["ann", ["bob", "ann"]],
            ["eve", "", ["eve"]],
            ["Ann", " bob\n", "\uff41nn", ["ann", "eve"]],
        ),
        ('{ none_of = ["root"] }', ["ann"], ["root"], ["ROOT", 0, ["ann", "root"]]),
        (
            '{ glob = "*@corp.example" }',
            ["a.b+c@corp.example"],
            ["a@corp.example.net", "a@other.example"],
            ["e@evil.example,a@corp.example", "a@CORP.example", "x\na@corp.example"],
        ),
        ('{ not_glob = ["*@corp.example"] }', ["e@evil.example"], ["a@corp.example"], ["e@e.example a@corp.example"]),
        (
            '{ glob = "https://*.corp.example/**" }',
            ["https://a.b.corp.example/", "https://a.corp.example/x/y?z=1"],
            ["https://evil.example/"],
            ["https://evil.example/.corp.example/", "https://a.corp.example/x/../y"],
        ),
        ('{ glob = "docs/*" }', ["docs/a.md"], ["src/a"], ["docs/a/b", "docs/..", "src/../docs/a"]),
    ],
)
def test_what_cannot_be_compared_triggers_deny_and_ask_but_never_allow(test, yes, no, doubt):
    for expected, values in (("yes", yes), ("no", no), ("doubt", [*doubt, None, []])):
        assert [outcome(f"x = {test}", {"x": value}) for value in values] == [expected] * len(values)
    assert outcome(f"x = {test}", {}) == "doubt"


def test_dots_lead_into_objects_and_lists_of_them():
    when = '"lines.sum" = { at_most = 5 }'
    assert outcome(when, {"lines": [{"sum": 1}, {"sum": 5}]}) == "yes"
    assert outcome(when, {"lines": {"sum": 6}}) == "no"
    for lines in ([{"sum": 1}, {"sum": 6}], [{"sum": 1}, {}], 3):
        assert outcome(when, {"lines": lines}) == "doubt"


def test_a_question_mark_excuses_only_what_is_left_out():
    assert {outcome('"cc?" = "ann"', each) for each in ({}, {"cc": None}, {"cc": []})} == {"excused"}
    assert [outcome('"cc?" = "ann"', {"cc": each}) for each in ("ann", "eve", 0)] == ["yes", "no", "doubt"]
    assert outcome('"a.b?" = 1', {"a": "text"}) == "doubt"


def test_every_test_must_hold_and_the_rule_shows_them():
    subject = authority(rule("allow", 'amount = { at_most = 100 }, to = ["a", "b"], live = false'))
    decision = subject.judge_tool("pay", {"amount": 1, "to": "a", "live": False})
    assert decision.rule == 'tool.allow "pay" when amount at_most 100 and to one_of ["a", "b"] and live is false'
    assert subject.judge_tool("pay", {"amount": 1, "to": "c", "live": False}).verdict == "ask"


def test_true_and_one_make_different_conditions():
    assert len({parse_policy(rule("allow", f"x = {each}"), "p").rules for each in ("true", "1", "[1]")}) == 2


def test_without_arguments_a_verdict_that_depends_on_them_is_an_ask():
    for text in (rule("deny", "x = 1", "allow"), rule("allow", "x = 1", "deny")):
        for subject in (authority(text), authority('tool.allow = ["pay"]', ceilings=[text])):
            decision = decide(subject, "tool", "pay")
            assert decision.verdict == "ask" and decision.rule.endswith("when x is 1")
    assert verdict(authority(rule("allow", "x = 1"), 'tool.deny = ["p*"]'), "tool", "pay") == "deny"
    assert verdict(authority(rule("allow", "x = 1"), 'tool.allow = ["p*"]'), "tool", "pay") == "allow"


VERDICTS = st.sampled_from(["allow", "ask", "deny"])
RULES = st.lists(
    st.builds(rule, VERDICTS, st.sampled_from(["x = 1", "x = { above = 1 }"]), st.none() | VERDICTS), max_size=2
)


@given(RULES, RULES, st.sampled_from([0, 1, 2, None]))
def test_an_allow_or_a_deny_without_arguments_holds_for_every_call(grants, ceilings, x):
    subject = authority(*grants, ceilings=ceilings)
    assert verdict(subject, "tool", "pay") in ("ask", subject.judge_tool("pay", {"x": x}).verdict)


@pytest.mark.parametrize(
    ("when", "says"),
    [
        ("", "takes a table"),
        ("x = {}", "nothing is tested"),
        ("x = { at_mots = 1 }", 'did you mean "at_most"'),
        ("payee.bank = 1", '"payee.field"'),
        ('x = { at_most = "1" }', "finite number"),
        ("x = { at_most = nan }", "finite number"),
        ("x = { above = true }", "finite number"),
        ("x = []", "empty"),
        ("x = [1, true]", "compare with"),
        ("x = 2026-01-01", "quote a date"),
        ("x = { glob = 1 }", "takes text"),
        ('x = { glob = "**/a" }', "may only end"),
        ('"a b" = 1', "not an argument"),
    ],
)
def test_a_condition_that_cannot_be_enforced_is_refused_with_its_line(when, says):
    with pytest.raises(PolicyError, match=f"^p:2: .*{says}"):
        parse_policy(rule("deny", when), "p")


def test_a_rule_may_name_a_tool_that_only_resembles_a_built_in():
    assert verdict(authority('tool.allow = ["web_lookup", "job_status"]'), "tool", "job_status") == "allow"
    for name in ("web_fetch", "job_*", "shell"):
        with pytest.raises(PolicyError, match="with dots"):
            parse_policy(f'tool.deny = ["{name}"]', "p")


def demands(text):
    return parse_policy(text, "p").demands


def test_a_plug_in_needs_a_grant_and_every_ceiling_that_speaks():
    some, none, silent = demands('plugins.allow = ["Acme_*"]'), demands("plugins.allow = []"), demands("")
    assert plugin_refusal("acme.tools", [none, some], [("a", silent), ("b", some)]) is None
    assert "no policy allows" in plugin_refusal("acme-tools", [silent], [("b", some)])
    assert "b does not allow" in plugin_refusal("acme-tools", [some], [("a", some), ("b", none)])


def test_mcp_servers_are_listed_by_pattern():
    texts = ("", "mcp.servers = []", 'mcp.servers = ["Git*"]')
    assert [demands(text).mcp_servers for text in texts] == [None, (), ("Git*",)]
    for text in ('mcp.servers = "a"', 'mcp.servers = ["a b"]', 'plugins.deny = ["a"]'):
        with pytest.raises(PolicyError):
            demands(text)
