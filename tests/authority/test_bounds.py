"""One authority bounded by others, on every way into it; and whether a new grant would answer an ask."""

import pytest

from pinfold_authority.policy import parse_policy
from pinfold_authority.toml_text import load_toml
from support.policies import authority, decide, resolver, verdict

WIDE = 'tool.allow = ["*"]\nnet.allow = ["*"]\nwrite.allow = ["/srv"]\nenv.pass = ["A", "B"]'


def test_every_bound_of_a_chain_holds_tainted_or_not():
    first, second, third = (authority(f'read.deny = ["{name}"]') for name in "abc")
    for chain in (first.narrow(second).narrow(third), first.narrow(second.narrow(third))):
        for each in (chain, chain.after_taint(), chain.narrow(parse_policy("", "empty"))):
            assert [verdict(each, "read", name) for name in "abcd"] == ["deny", "deny", "deny", "allow"]


def test_a_bound_judges_a_tools_arguments():
    bound = authority('tool.allow = [{ match = "pay", when = { amount = { at_most = 5 } } }]')
    both = authority(WIDE).narrow(bound)
    assert [both.judge_tool("pay", {"amount": amount}).verdict for amount in (5, 6)] == ["allow", "ask"]


def test_a_bound_judges_the_address_that_a_name_resolved_to():
    both = authority(WIDE).narrow(authority('net.allow = ["a.org:443"]\nnet.deny = ["9.9.9.9"]'))
    asked = [("a.org", 443, "8.8.8.8"), ("a.org", 443, "9.9.9.9"), ("a.org", 80, "8.8.8.8"), ("b.org", 443, "8.8.8.8")]
    assert [both.judge_address(*each).verdict for each in asked] == ["allow", "deny", "ask", "ask"]
    assert both.after_taint().judge_address(*asked[0]).verdict == "ask"


def test_a_bound_follows_links_and_keeps_a_decision_for_each_thing_touched():
    both = authority(WIDE).narrow(authority('read.deny = ["link"]\nshell.ask = ["rm"]'))
    links = resolver({"/home/u/w/link": "/home/u/w/real"})
    assert [(each.target, each.verdict) for each in both.judge("shell", "ls; rm a < real", links)] == [
        ("ls", "allow"),
        ("rm a", "ask"),
        ("/home/u/w/real", "deny"),
    ]
    assert both.judge("read", "real", links)[0].verdict == "deny"


def test_a_bound_passes_no_variable_of_its_own():
    assert authority(WIDE).narrow(authority('env.pass = ["B", "C"]')).passed_variables == {"B"}


def test_what_layers_mark_grant_and_demand_is_gathered_from_the_whole_chain():
    near = authority('read.outside = ["mail"]\nread.allow = ["/srv/a"]\nread.deny = ["x"]')
    far = authority(ceilings=['read.outside = ["~/Downloads"]\nwrite.allow = ["/srv/b"]\nbudget.turns = 3'])
    both = near.narrow(far)
    assert [each.text for each in both.outside_paths()] == ["/home/u/w/mail", "/home/u/Downloads"]
    assert [each.text for each in both.granted_patterns()] == ["/srv/a", "/srv/b"]
    assert [name for name, _ in both.demands] == ["grant0", "ceiling0"]


def would_allow(subject, grant, *asks, links=None):
    return subject.would_allow(parse_policy(grant, "new"), asks, resolver(links))


def test_a_grant_answers_asks_only_if_it_allows_them_all():
    subject = authority()
    first, second = decide(subject, "net", "a.org"), decide(subject, "read", "/srv/a")
    assert would_allow(subject, 'net.allow = ["a.org"]\nread.allow = ["/srv"]', first, second)
    assert not would_allow(subject, 'net.allow = ["a.org"]', first, second)
    assert verdict(subject, "net", "a.org") == "ask"


@pytest.mark.parametrize(
    "subject",
    [
        authority('net.ask = ["a.org"]'),
        authority(ceilings=['net.ask = ["a.org"]']),
        authority().narrow(authority()),
        authority('net.allow = ["a.org"]').after_taint(),
    ],
    ids=["an ask rule", "a ceiling", "a bound", "taint"],
)
def test_no_grant_answers_an_ask_that_something_else_upholds(subject):
    ask = decide(subject, "net", "a.org")
    assert ask.verdict == "ask" and not would_allow(subject, 'net.allow = ["a.org"]', ask)


def test_a_grant_answers_a_bounded_ask_that_the_bound_does_not_share():
    subject = authority().narrow(authority(WIDE)).after_taint()
    assert would_allow(subject, 'net.allow = ["a.org"]', decide(subject, "net", "a.org"))


def test_an_ask_may_have_gained_words_but_must_come_from_its_target():
    subject, grant = authority(), 'read.allow = ["/srv"]'
    ask = decide(subject, "read", "/srv/a")
    assert would_allow(subject, grant, ask._replace(reason=f"{ask.reason}, and more"))
    assert not would_allow(subject, grant, ask._replace(reason="another"))
    assert not would_allow(subject, grant, ask._replace(rule="another"))


def test_a_grant_for_a_command_need_not_answer_for_what_it_runs():
    subject = authority('shell.default = "ask"')
    ask = next(each for each in subject.judge("shell", "find . -exec rm x ;", resolver()) if "find" in each.target)
    assert would_allow(subject, 'shell.allow = ["find"]', ask)


@pytest.mark.parametrize("arguments", [("net", "/a", "/a"), ("read", "a", "/a"), ("write", "/a", "a")])
def test_a_resolved_path_is_judged_only_if_absolute_and_as_a_read_or_write(arguments):
    with pytest.raises(ValueError, match="two absolute paths"):
        authority().judge_path(*arguments, resolver())


@pytest.mark.parametrize(
    ("path", "kind", "target"),
    [
        ("/dev/udp/a.org/53", "net", "a.org:53"),
        ("/dev/tcp/2606:4700::1/80", "net", "[2606:4700::1]:80"),
        ("~/notes", "write", "/pinfold/home/notes"),
        ("notes", "write", "/home/u/w/notes"),
    ],
)
def test_a_redirection_is_judged_as_what_bash_opens(path, kind, target):
    last = authority().judge("shell", f"echo > {path}", resolver())[-1]
    assert (last.kind, last.target) == (kind, target)


def test_a_key_may_have_64_parts_and_no_more():
    assert list(load_toml(".".join("a" * 64) + " = 1")) == ["a"]
    with pytest.raises(ValueError, match=r"more than 64 parts \(at line 1\)"):
        load_toml(".".join("a" * 65) + " = 1")
