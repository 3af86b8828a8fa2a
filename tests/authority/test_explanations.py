"""A decision says which rule made it and why, in doubtful cases too."""

import pytest

from pinfold_authority.conditions import describe, parse_conditions, satisfied
from pinfold_authority.policy import PolicyError
from support.policies import authority, decide, verdict

DOUBT = "it cannot be read in full before it runs"
STRICT = 'shell = { default = "deny", allow = ["ls"], ask = ["git push"] }'


@pytest.mark.parametrize(
    ("policy", "line", "want", "rule", "words"),
    [
        ("", "ls", "allow", "shell.default", "the sandbox confines it"),
        ("", "cd a", "allow", "shell.default", "no effect of its own"),
        ("", "", "allow", "shell.default", "no effect of its own"),
        ("", "> $x", "allow", "write.default", "known only when the line runs"),
        ("", "su", "deny", 'shell.deny "su"', "another account"),
        ('shell.deny = ["git push"]', "git $x", "ask", 'shell.deny "git push"', f"{DOUBT}, and this rule"),
        ('shell.deny = ["git push"]', "eval $x", "ask", 'shell.deny "git push"', f"{DOUBT} ("),
        ('shell.deny = ["git push", "git tag"]', "git $x", "ask", 'shell.deny "git push"', DOUBT),
        (STRICT, "rm a", "deny", "shell.default", "no shell rule matches, and the default is deny"),
        (STRICT, "git $x", "ask", "shell.default", DOUBT),
        (STRICT, "$x", "ask", 'shell.ask "git push"', DOUBT),
        ('shell.default = "ask"', "$x", "ask", "shell.default", DOUBT),
        (STRICT, "PATH=. ls", "deny", "shell.default", "no allow rule can match"),
        (STRICT, "ls", "allow", 'shell.allow "ls"', "allows this"),
    ],
)
def test_a_command_is_explained(policy, line, want, rule, words):
    decision = decide(authority(policy), "shell", line)
    assert (decision.verdict, decision.rule, decision.kind) == (want, rule, "shell") and words in decision.reason
    assert decision.layer == ("grant0" if policy else "built-in") and decision.target in line


def test_an_allow_rule_does_not_hide_a_deny_that_an_unknown_word_could_meet():
    subject = authority('shell = { allow = ["git"], deny = ["git push"] }')
    assert [verdict(subject, "shell", line) for line in ("git log", "git $x")] == ["allow", "ask"]


def test_a_preset_and_taint_are_explained():
    subject = authority('net.presets = ["github"]')
    before, after = (decide(each, "net", "github.com") for each in (subject, subject.after_taint()))
    assert before[1:4] == ('net.presets "github"', "grant0", "the github preset allows github.com:443")
    assert after.rule == before.rule and "outside content" in after.reason


def test_an_exemption_from_taint_holds_where_every_authority_grants_it():
    exempt = 'net.allow = [{ match = "a.org", after_taint = true }]'
    assert verdict(authority(exempt).narrow(authority(exempt)).after_taint(), "net", "a.org") == "allow"


def test_of_several_asks_the_first_that_wants_a_second_person_is_named():
    ceilings = [f'net.ask = [{{ match = "a.org", second_person = "{group}" }}]' for group in "ab"]
    assert decide(authority(ceilings=ceilings), "net", "a.org").layer == "ceiling0"


def test_a_refused_provider_is_told_which_layer_refuses():
    subject = authority(ceilings=['providers.models = ["big"]'])
    assert "ceiling0" in subject.provider_refusal("p", "https://a.test/v1", "small")


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("host.exec", 'tool.ask "host.exec"', "outside the sandbox"),
        ("fs.read", 'tool.allow "fs.*"', "judged by what it touches"),
        ("mail.send", "tool.default", "an outside tool"),
    ],
)
def test_a_tool_is_explained(name, rule, words):
    decision = decide(authority(), "tool", name)
    assert (decision.rule, decision.kind, decision.target) == (rule, "tool", name) and words in decision.reason


@pytest.mark.parametrize(
    ("pattern", "remedy"),
    [
        ("a b", "takes one name"),
        ("FS_read", r"write fs\.read$"),
        ("fs", r"write fs\.\*$"),
        ("FS.Read", r"write fs\.read$"),
    ],
)
def test_a_tool_rule_that_would_match_nothing_is_refused_with_its_right_spelling(pattern, remedy):
    with pytest.raises(PolicyError, match=remedy):
        authority(f'tool.deny = ["{pattern}"]')


@pytest.mark.parametrize(
    ("kind", "words"), [("tool", "is not a tool's name"), ("disk", "use one of read, write, shell")]
)
def test_a_malformed_question_is_refused_with_the_reason(kind, words):
    with pytest.raises(ValueError, match=words):
        decide(authority(), kind, "a b")


def test_a_rule_with_no_condition_shows_none():
    assert decide(authority('tool.deny = ["pay"]'), "tool", "pay").rule == 'tool.deny "pay"'


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("budget.turns = 0", "above 0"),
        (f'tool.deny = [{{ match = "pay", when.{"a" * 257} = 1 }}]', "not an argument's name"),
    ],
)
def test_a_setting_just_out_of_range_is_refused(policy, words):
    with pytest.raises(PolicyError, match=words):
        authority(policy)


def test_a_ceiling_judges_a_tools_arguments():
    subject = authority('tool.allow = ["pay"]', ceilings=['tool.deny = [{ match = "pay", when = { to = "x" } }]'])
    assert [subject.judge_tool("pay", {"to": name}).verdict for name in "xy"] == ["deny", "allow"]
    assert "depends on the call's arguments" in decide(subject, "tool", "pay").reason


def test_a_condition_that_could_not_change_the_verdict_is_not_blamed_for_it():
    subject = authority('tool.ask = [{ match = "pay", when = { to = "x" } }]')
    assert decide(subject, "tool", "pay").layer == "built-in"


def test_conditions_are_described_as_they_were_written():
    conditions = parse_conditions({"a": {"none_of": ["é"]}, "b": {"glob": "x*"}}, ())
    assert describe(conditions) == 'a is not "é" and b glob "x*"'


@pytest.mark.parametrize(
    ("when", "arguments", "narrowly", "broadly"),
    [
        ({"a.b?": "x"}, {}, True, False),
        ({"a": "x*"}, {"a": "xy"}, False, False),
        ({"a": {"glob": "x*"}}, {"a": "XY"}, False, True),
        ({"a": {"glob": "e*"}}, {"a": "e\u0301"}, False, True),  # Folded, the accent would join the letter.
        ({"a" * 256: 1}, {"a" * 256: 1}, True, True),
    ],
)
def test_conditions_at_their_edges(when, arguments, narrowly, broadly):
    conditions = parse_conditions(when, ())
    assert [satisfied(conditions, arguments, broadly=each) for each in (False, True)] == [narrowly, broadly]
