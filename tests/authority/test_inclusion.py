"""The inclusion decision, case by case."""

import pytest

from pinfold_authority.inclusion import search, settings
from pinfold_authority.inclusion.compare import Undecided, compare, compare_ceilings, regained, within_patterns
from pinfold_authority.policy import Policy, Rule, parse_policy
from pinfold_authority.verdicts import Verdict
from support.policies import FACTS, resolver

CREDENTIAL = '[[credential]]\nsecret = "s"\nhost = "a.org"\n'
HOST_COMMAND = '[[host_command]]\nname = "up"\nrun = ["/usr/bin/uptime"]\n'


def load(text, name="policy"):
    return parse_policy(text, name, of_host=True)


def diff(old, new, ceiling="", **options):
    return compare(FACTS, [load(old)], [load(ceiling)], [load(new)], [load(ceiling)], **options)


def targets(comparison):
    assert not comparison.undecided
    return [(each.kind, each.target) for each in comparison.wider]


@pytest.mark.parametrize(
    ("old", "new", "kind", "target"),
    [
        ("", 'write.allow = ["/opt/d"]', "read", "/opt/d"),
        ('read.deny = ["**/*.pem"]', 'read.deny = ["src/**/*.pem"]', "write", "/home/u/w/x.pem"),
        ('read.allow = ["/o/*/a"]', 'read.allow = ["/o/*/a", "/o/**/a"]', "read", "/o/a"),
        ('read.allow = ["~"]', 'read.allow = ["~", "~/.ssh/config"]', "read", "/home/u/.ssh/config"),
        ('read.allow = ["~"]', 'read.allow = ["~"]\nread.ask = ["~/.aws"]', "read", "/home/u/.aws"),
        ('write.allow = ["."]', 'write.allow = [".", "a/.git/hooks"]', "write", "/home/u/w/a/.git/hooks"),
        ('net.allow = ["a.org"]', 'net.allow = ["a.org:*"]', "net", "a.org:8080"),
        ('net.allow = ["*.a.org"]', 'net.allow = ["a.org"]', "net", "a.org:443"),
        ('net.allow = ["0.0.0.0/0"]', 'net.allow = ["10.0.0.0/8"]', "net", "10.0.0.0:443"),
        ('net.deny = ["8.0.0.0/8"]', 'net.deny = ["8.0.0.0/9"]', "net", "8.128.0.0:443"),
        ('tool.deny = ["a*"]', 'tool.deny = ["a", "ax*"]', "tool", "az"),
        ('shell.deny = ["git push"]', 'shell.deny = ["git push -f"]', "shell", "git push"),
        ('shell.deny = ["rm"]', 'shell.deny = ["rm"]\nshell.default = "allow"\nenv.pass = ["CI"]', "env", "CI"),
        ('shell.deny = ["nice"]', 'shell.default = "deny"\nshell.allow = ["ls"]', "shell", "nice cd"),
        ('shell.deny = ["sudo"]', "", "shell", "$x"),
        ('limits.memory = "1G"', 'limits.memory = "2G"', "limits", "memory"),
        ("limits.processes = 9", "", "limits", "processes"),
        ("limits.required = true", "", "limits", "required"),
        ("budget.turns = 5", "budget.tokens = 5", "budget", "turns"),
        ("witness.required = true", "", "witness", "required"),
        ('devices.allow = ["/dev/nvidia0"]', 'devices.allow = ["/dev/nvidia*"]', "devices", "/dev/nvidiax"),
        ('devices = {allow = ["/dev/a*"], deny = ["/dev/ab"]}', 'devices.allow = ["/dev/a*"]', "devices", "/dev/ab"),
        (CREDENTIAL + 'methods = ["GET"]', CREDENTIAL, "credential", "s for a.org:443"),
        (CREDENTIAL + 'paths = ["/a/b"]', CREDENTIAL + 'paths = ["/a"]', "credential", "s for a.org:443"),
        ('providers.models = ["a-1"]', 'providers.models = ["a-*"]', "providers", "a-x"),
        ('providers.hosts = ["a.org"]', 'providers.hosts = ["a.org", "b.org"]', "providers", "b.org:443"),
        ("", HOST_COMMAND, "host_command", "up"),
        ("", 'plugins.allow = ["acme"]', "plugins", "acme"),
        ("mcp.servers = []", "", "mcp", "x"),
        ('read.outside = ["mail"]', 'read.outside = ["mail/in"]', "read.outside", "/home/u/w/mail"),
        ('net.outside = ["*.org"]', "", "net.outside", "pypi.org:443"),
        ("taint.named_destinations = false", "taint.named_destinations = true", "taint", "named_destinations"),
    ],
)
def test_a_widening_comes_with_a_witness(old, new, kind, target):
    assert (kind, target) in targets(diff(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('read.allow = ["/o"]', 'read.allow = ["/o/**/*.csv", {match = "/o/a", reason = "why"}]'),
        ('read.allow = ["/o/a", "/o/*/**/a"]', 'read.allow = ["/o/**/a"]'),
        ("", 'write.allow = ["src", "**/*.py"]\nread.allow = ["/usr/lib", "~/.local/state/pinfold"]'),
        ('net.allow = ["8.0.0.0/9", "8.128.0.0/9"]', 'net.allow = ["8.0.0.0/8"]'),
        ('net.allow = ["A.org.:80", "a.org:443"]', 'net.allow = ["a.org"]'),
        ("", 'tool.allow = ["host.exec", "fs.*"]'),
        ('shell.deny = ["rm -rf"]', 'shell.deny = ["rm --force --recursive"]'),
        ('shell.deny = ["git push -f"]', 'shell.deny = ["git push"]'),
        ('shell.deny = ["git push"]', 'shell = {default = "deny", allow = ["git status"]}'),
        ('shell = {default = "ask", allow = ["git"]}', 'shell = {default = "ask", allow = ["/usr/bin/git log"]}'),
        ('shell.default = "ask"', 'shell = {default = "ask", allow = ["sudo", "timeout 5 ls"]}'),
        ('limits.memory = "2G"\nenv.pass = ["CI"]', 'limits = {memory = "1G", cpu = 1}'),
        (CREDENTIAL + 'paths = ["/a"]', CREDENTIAL + 'paths = ["/a/b"]\nmethods = ["GET"]'),
        (HOST_COMMAND, HOST_COMMAND + 'description = "load"\ntimeout = 5'),
        ('net.outside = ["pypi.org"]\nread.outside = ["a/*.eml"]', 'net.outside = ["*.org"]\nread.outside = ["a"]'),
    ],
)
def test_a_rewording_or_a_narrowing_is_not_wider(old, new):
    assert targets(diff(old, new)) == []


def test_what_a_ceiling_holds_back_is_not_wider():
    new = 'net.allow = ["a.org"]\nenv.pass = ["CI"]\nshell.allow = ["curl"]\nshell.default = "ask"'
    assert len(targets(diff('shell.default = "ask"', new))) == 3
    assert not targets(diff('shell.default = "ask"', new, 'net.ask = ["*"]\nenv.pass = []\nshell.deny = ["curl"]'))


def test_the_note_says_what_got_looser():
    old = 'net.deny = ["a.org"]\ntool.ask = [{match = "pay", second_person = "ops"}]'
    notes = [each.note for each in diff(old, 'tool.ask = ["pay"]').wider]
    assert notes == ["deny becomes ask", "a second person from ops no longer has to approve"]


@pytest.mark.parametrize(
    ("kind", "match"), [("net", "a.org"), ("write", "/opt/d"), ("tool", "mail.send"), ("tool", "web.search")]
)
def test_a_rule_that_comes_to_outlast_taint_is_wider(kind, match):
    plain, lasting = f'{kind}.allow = ["{match}"]', f'{kind}.allow = [{{match = "{match}", after_taint = true}}]'
    assert {(each.kind, each.tainted) for each in diff(plain, lasting).wider} == {(kind, True)}
    assert not targets(diff(lasting, plain))


def test_a_raised_bound_gives_the_arguments_that_show_it():
    low, high = (f'tool.allow = [{{match = "pay", when = {{amount = {{at_most = {n}}}}}}}]' for n in (5, 50))
    (widening,) = diff(low, high).wider
    assert 5 < widening.arguments["amount"] <= 50
    assert not targets(diff(high, low))


def when(verdict, tests):
    return f'tool.{verdict} = [{{match = "m", when = {{{tests}}}}}]'


@pytest.mark.parametrize(
    ("verdict", "fewer", "more"),
    [
        ("allow", 'to.glob = "b*@a.org"', 'to.glob = "*@a.org"'),
        ("allow", 'to = "b@a.org"', 'to.glob = ["*@a.org", "*@b.org"]'),
        ("allow", 'url.glob = "https://a.org/*"', 'url.glob = "https://a.org/**"'),
        ("allow", '"payee.bank" = "x", n.at_most = 5', '"payee.bank" = ["x", "y"], n.at_most = 5'),
        ("deny", 'to.not_glob = "*@a.org"', 'to.not_glob = ["*@a.org", "*@b.org"]'),
    ],
)
def test_globs_and_fields_of_arguments_are_compared_exactly(verdict, fewer, more):
    assert set(targets(diff(when(verdict, fewer), when(verdict, more)))) == {("tool", "m")}
    assert not targets(diff(when(verdict, more), when(verdict, fewer)))


@pytest.mark.parametrize(
    ("more", "fewer"), [('to.glob = "*@ä.org"', 'to.glob = "b*@ä.org"'), ('"p.q" = 1', '"p.q" = 1, p = 2')]
)
def test_conditions_that_cannot_be_classified_are_undecided(more, fewer):
    assert "by eye" in diff(when("allow", more), when("allow", fewer)).undecided[0]


@pytest.mark.parametrize(
    ("default", "dropped", "witness"),
    [
        ("ask", "bash", "bash -c cd"),
        ("ask", "timeout", "timeout 1 cd"),
        ("deny", "env", "env cd"),
        ("ask", "eval", None),
        ("ask", "source .venv/bin/activate", None),
        ("ask", "chmod 777", None),
    ],
)
def test_dropping_an_ask_under_a_strict_default_is_decided(default, dropped, witness):
    new = f'shell.default = "{default}"\nshell.allow = ["chmod +x"]\n'
    assert targets(diff(f'{new}shell.ask = ["{dropped}"]', new)) == ([("shell", witness)] if witness else [])


@pytest.mark.parametrize("default", ["ask", "deny"])
@pytest.mark.parametrize("pattern", ["cd", "cd a", "eval", "eval ls", "source", "source f", ".", ". f"])
def test_allowing_a_builtin_opens_its_namesake_in_a_system_folder(default, pattern):
    old = f'shell.default = "{default}"\n'
    assert targets(diff(old, f'{old}shell.allow = ["{pattern}"]')) == [("shell", f"/usr/bin/{pattern}")]


def test_a_change_that_only_a_lookup_could_show_is_undecided():
    new = 'net.default = "deny"\nnet.allow = ["a.org"]'
    wider, undecided = diff(new + '\nnet.deny = ["8.8.8.8"]', new)
    assert (wider, undecided) == ((), ("net: if a.org:443 resolves to 8.8.8.8, deny becomes allow",))


def test_links_count_as_they_do_for_the_judge():
    resolve = resolver({"/home/u/w/l": "/home/u/w/real", "/data": "/srv/data"})
    assert ("read", "/home/u/w/real") in targets(diff('read.deny = ["l"]', 'read.deny = ["l*"]', resolve=resolve))
    wider, undecided = diff("", 'read.allow = ["/data"]', resolve=resolve)
    assert not wider
    assert "through a link" in undecided[0]


def test_a_search_that_runs_out_is_undecided(monkeypatch):
    old, new = 'read.allow = ["/o/*a*"]', 'read.allow = ["/o/*a*b*"]'
    assert not targets(diff(old, new))
    monkeypatch.setattr(search, "MAX_STEPS", 5)
    assert "too many ways" in diff(old, new).undecided[0]
    with pytest.raises(Undecided):
        within_patterns("read", load(new).rules[0], load(old).rules, FACTS)


def test_every_field_of_a_policy_is_compared(monkeypatch):
    blank = Policy("")
    assert {*blank._fields, *blank.demands._fields, *blank.taint._fields} == set(settings._COMPARED.split())
    monkeypatch.setattr(settings, "_COMPARED", settings._COMPARED.replace("budget", ""))
    assert diff("budget.turns = 2", "budget.turns = 1").undecided == ("budget: it changed, and cannot be compared",)


def test_a_thousand_rules_are_decided():
    spell = ["read **/*.e{}", "write src/d{}/**/*.py", "net *.h{}.org", "tool m{}.*", "shell git s{}"]
    rules = []
    for number in range(1000):
        kind, _, match = spell[number % 5].format(number).partition(" ")
        rules.append(Rule(kind, Verdict.DENY if number % 7 else Verdict.ASK, match))
    old, new = Policy("old", tuple(rules)), Policy("new", tuple(rules[5:]))
    found = targets(compare(FACTS, [old], [], [new], []))
    assert {kind for kind, _ in found} == {"read", "write", "net", "tool", "shell"}
    assert not targets(compare(FACTS, [new], [], [old._replace(rules=(*new.rules, *rules[1:3]))], []))


def test_ceilings_are_compared_under_any_grant():
    old = load('net.ask = ["a.org"]\nenv.pass = ["CI"]\ndevices.default = "deny"\nplugins.allow = []')
    assert {kind for kind, _ in targets(compare_ceilings(FACTS, old, load("")))} == {"net", "env", "devices", "plugins"}
    assert not targets(compare_ceilings(FACTS, load(""), old))


@pytest.mark.parametrize(
    ("ceiling", "rule", "target"),
    [
        ('read.deny = ["**/*.pem"]', 'write.allow = ["src"]', "/home/u/w/src/.pem"),
        ('read = {default = "deny", allow = ["src"]}', 'read.allow = ["src/*.py"]', None),
        ('read = {default = "deny", allow = ["src"]}', 'read.ask = ["s*"]', "/home/u/w/sx"),
        ('read.default = "deny"', 'read.allow = ["/usr/lib"]', None),
        ('net = {default = "deny", allow = ["*.a.org"]}', 'net.allow = ["b.a.org:22"]', "b.a.org:22"),
        ('net.deny = ["a.org"]', 'net.allow = ["127.0.0.1:5432"]', None),
        ('tool.deny = ["fs.write"]', 'tool.allow = ["fs.*"]', "fs.write"),
        ('shell.deny = ["git push"]', 'shell.allow = ["git"]', "git push"),
        ('shell.deny = ["git push"]', 'shell.allow = ["git status"]', None),
        ('shell.deny = ["git --all"]', 'shell.allow = ["git log"]', "git log --all"),
    ],
)
def test_regained_names_what_an_earlier_layer_removed(ceiling, rule, target):
    found = regained(load(rule).rules[0], [load(""), load(ceiling)], FACTS)
    assert (found and found.target) == target


def test_a_list_of_forbidden_words_is_compared_exactly():
    words = ["*drop*", "*delete*", "*alter*", "*grant*", "*insert*"]
    fewer, more = (when("deny", f"sql.glob = {each}") for each in (words[1:], words))
    assert targets(diff(more, fewer)) and not targets(diff(fewer, more))
