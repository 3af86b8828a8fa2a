"""The inclusion decision against brute force over small alphabets: no missed widening and no false witness."""

import random
from itertools import product

import pytest

from pinfold_authority.authority import derive
from pinfold_authority.conditions import holds, parse_conditions
from pinfold_authority.inclusion.compare import Undecided, compare, compare_ceilings, regained, within_patterns
from pinfold_authority.inclusion.judges import Probe
from pinfold_authority.inclusion.one_rule import matcher
from pinfold_authority.inclusion.search import Search
from pinfold_authority.inclusion.texts import can_classify, text_classes
from pinfold_authority.paths import normalise
from pinfold_authority.policy import Policy, Rule
from pinfold_authority.verdicts import Verdict, strictest
from support.policies import FACTS


def sequences(items, longest):
    return [each for length in range(longest + 1) for each in product(items, repeat=length)]


def path_pattern(pick):
    names = pick.choices(["a", "b", "*", "a*", "*b", "*a*", "**", "**", ".git", "hooks", ".env"], k=pick.randint(1, 3))
    return pick.choice(["", "", "", "/o/", "/tmp/", "~/.ssh/", "/"]) + "/".join(names)


def host_pattern(pick):
    hosts = ["*", "a.b", "*.b", "*.a.b", "b", "10.0.0.0/8", "10.0.0.1", "8.0.0.0/6", "8.8.8.8", "[::1]", "127.0.0.1"]
    return pick.choice(hosts) + pick.choice(["", "", ":*", ":443", ":22"])


def tool_pattern(pick):
    return pick.choice(["", "", "fs.", "host."]) + "".join(pick.choices(["a", "b", "*", "exec"], k=pick.randint(1, 3)))


def shell_pattern(pick):
    return " ".join(
        [pick.choice(["p", "p", "p", "/bin/p", "q"]), *pick.choices(["a", "b", "-f"], k=pick.randint(0, 2))]
    )


ROOTS = ["/home/u/w", "/o", "/tmp", "/home/u/.ssh", ""]
PATHS = [
    "/".join((root, *names)) or "/"
    for root in ROOTS
    for names in sequences(["a", "b", "ab", "c", ".git", "hooks", ".env"], 3 if root == ROOTS[0] else 2)
]
HOSTS = """a.b c.b c.a.b a.a.b b c localhost 10.0.0.0 10.0.0.1 10.9.9.9 8.8.8.8 8.8.8.9 11.0.0.1 12.0.0.1 [::1]
    127.0.0.1 127.0.0.2 [2001:db8::1]"""
WORDS = ["a", "b", "c", "-f", "-g", '"$x"']
TARGETS = {
    "read": PATHS,
    "write": PATHS,
    "net": [f"{host}:{port}" for host in HOSTS.split() for port in (22, 80, 443, 9)],
    "tool": [a + "".join(b) for a in ("", "fs.", "host.") for b in sequences(["a", "b", "c", "exec"], 3)[1:]],
    "shell": [
        *(" ".join(("p", *words)) for words in sequences(WORDS, 3)),
        *(" ".join((first, *words)) for first in ("q", "/bin/p", "./p", "X=1 p") for words in sequences(WORDS, 2)),
        *("r", "$x", "cd a", "env p a", "p $x", "p -- a", "p -- -f", 'p a"$x"', 'p b"$x"', "p a; q"),
    ],
}
PATTERNS = {"read": path_pattern, "write": path_pattern, "net": host_pattern, "tool": tool_pattern}
PATTERNS["shell"] = shell_pattern
SEEDS = [range(12), pytest.param(range(12, 100), marks=pytest.mark.exhaustive)]
every_kind = pytest.mark.parametrize("kind", TARGETS)
few_and_many = pytest.mark.parametrize("seeds", SEEDS, ids=["few", "many"])


def sample(kind, seeds):
    """Paths are many and slow to judge, so only the long run tries them all."""
    return PATHS[::5] if TARGETS[kind] is PATHS and not seeds.start else TARGETS[kind]


def tables(kind):
    return ["read", "write"] if kind in ("read", "write") else [kind]


def rule(pick, kind, verdicts=tuple(Verdict)):
    verdict = pick.choice(verdicts)
    group = "ops" if verdict is Verdict.ASK and pick.random() < 0.2 else ""
    lasting = verdict is Verdict.ALLOW and pick.random() < 0.3
    return Rule(kind, verdict, PATTERNS[kind](pick), second_person=group, after_taint=lasting)


def policy(pick, kind, name):
    rules = tuple(rule(pick, pick.choice(tables(kind))) for _ in range(pick.randint(0, 4)))
    return Policy(
        name, rules, tuple((each, pick.choice(list(Verdict))) for each in tables(kind) if pick.random() < 0.5)
    )


def edited(pick, kind, old):
    """Mostly a small edit, since two unrelated policies nearly always differ plainly."""
    other = policy(pick, kind, old.name)
    rules = tuple(each for each in old.rules if pick.random() < 0.8) + other.rules[: pick.randint(0, 2)]
    return old._replace(rules=rules, defaults=other.defaults if pick.random() < 0.2 else old.defaults)


def looser(old, new):
    same = old.verdict is new.verdict is Verdict.ASK
    return new.verdict.strictness < old.verdict.strictness or (same and {*old.second_person} - {*new.second_person})


def shows(old, new, kind, target, tainted):
    sides = (old.after_taint(), new.after_taint()) if tainted else (old, new)
    return looser(*(strictest(each.judge(kind, target, normalise)) for each in sides))


@every_kind
@few_and_many
def test_compare_misses_no_widening_and_gives_no_false_witness(kind, seeds):
    outcomes = []
    for seed in seeds:
        pick = random.Random(f"{kind}{seed}")
        before = [policy(pick, kind, "grant"), policy(pick, kind, "ceiling") if seed % 2 else Policy("ceiling")]
        after = [edited(pick, kind, before[0]), edited(pick, kind, before[1]) if seed % 4 == 1 else before[1]]
        old, new = derive(FACTS, before[:1], before[1:]), derive(FACTS, after[:1], after[1:])
        wider, undecided = compare(FACTS, before[:1], before[1:], after[:1], after[1:])
        for each in wider:
            assert shows(old, new, each.kind, each.target, each.tainted), (before, after, each)
        found = any(each.kind == kind for each in wider)
        if not found:
            taints = {False, *(rule.after_taint for rule in after[0].rules)}
            missed = [t for t in sample(kind, seeds) for tainted in taints if shows(old, new, kind, t, tainted)]
            assert not missed, (before, after, undecided)
        assert not undecided or kind == "shell" or "resolves to" in undecided[0]
        outcomes.append("wider" if found else "undecided" if undecided else "within")
    assert min(outcomes.count("wider"), outcomes.count("within")) >= len(seeds) // 8
    assert outcomes.count("undecided") <= len(seeds) // 12


def under(ceiling, kind, targets):
    """The ceiling's own verdict on each target, read off the real authority beneath a grant of everything."""
    authority = derive(FACTS, [Policy("open", defaults=tuple((k, Verdict.ALLOW) for k in TARGETS))], [ceiling])
    decisions = {target: authority.judge(kind, target, normalise)[0] for target in targets}
    return {target: each for target, each in decisions.items() if each.layer == ceiling.name}


@every_kind
@few_and_many
def test_regained_finds_every_target_that_a_ceiling_holds_back(kind, seeds):
    found = 0
    for seed in seeds:
        pick = random.Random(f"regained{kind}{seed}")
        ceiling = policy(pick, kind, "ceiling")
        held = under(ceiling, kind, sample(kind, seeds))
        for mine in (rule(pick, kind, (Verdict.ALLOW, Verdict.ASK)) for _ in range(4)):
            matches = matcher(mine._replace(verdict=Verdict.ALLOW) if kind == "shell" else mine, FACTS)
            if witness := regained(mine, [ceiling], FACTS):
                found += 1
                assert matches(Probe(kind, witness.target))
                real = derive(FACTS, [], [ceiling]).judge(kind, witness.target, normalise)[0]
                assert looser(real, witness.new), (mine, ceiling, witness)
            else:
                stricter = [t for t, each in held.items() if each.verdict.strictness > mine.verdict.strictness]
                assert not [t for t in stricter if matches(Probe(kind, t))], (mine, ceiling)
    assert len(seeds) // 2 < found < len(seeds) * 7 // 2


@pytest.mark.parametrize("kind", ["write", "net", "tool", "shell"])
@few_and_many
def test_ceilings_that_compare_as_no_wider_let_nothing_more_through(kind, seeds):
    for seed in seeds[::3]:
        pick = random.Random(f"ceilings{kind}{seed}")
        old = policy(pick, kind, "ceiling")
        new = edited(pick, kind, old)
        if not compare_ceilings(FACTS, old, new).wider:
            grant = policy(pick, kind, "grant")
            sides = derive(FACTS, [grant], [old]), derive(FACTS, [grant], [new])
            assert not [each for each in sample(kind, seeds) if shows(*sides, kind, each, False)], (old, new, grant)


@pytest.mark.parametrize("kind", ["read", "net", "tool", "shell"])
@few_and_many
def test_within_patterns_agrees_with_brute_force(kind, seeds):
    for seed in seeds:
        pick = random.Random(f"within{kind}{seed}")
        rules = [rule(pick, kind) for _ in range(pick.randint(2, 7))]
        mine, *others = (matcher(each, FACTS) for each in rules)
        try:
            witness = within_patterns(kind, rules[0], rules[1:], FACTS)
        except Undecided:
            assert kind == "shell"
            witness = None
        probes = [Probe(kind, each) for each in ([witness] if witness else TARGETS[kind])]
        apart = [each for each in probes if mine(each) and not any(other(each) for other in others)]
        assert bool(apart) == bool(witness), rules


@few_and_many
def test_conditions_on_arguments_are_compared_exactly(seeds):
    tests = [{"at_most": 1}, {"above": 1}, {"below": 3}, {"is": 2}, ["a"], ["a", "b"], {"none_of": ["b"]}, True]
    values = [None, 0, 1, 1.5, 2, 3, "a", "A", "b", "c", True, False, [0, 3], [1, 2], ["a", "b"], ["a", "c"], {}]

    def conditional(pick):
        when = {name: pick.choice(tests) for name in pick.sample(["m", "n", "n?"], pick.randint(1, 2))}
        return Rule("tool", pick.choice(list(Verdict)), pick.choice(["t", "*"]), when=parse_conditions(when, ()))

    for seed in seeds:
        pick = random.Random(seed)
        before = Policy("grant", tuple(conditional(pick) for _ in range(3)), (("tool", pick.choice(list(Verdict))),))
        after = before._replace(rules=(*before.rules[pick.randint(0, 1) :], conditional(pick)))
        old, new = derive(FACTS, [before], []), derive(FACTS, [after], [])
        wider, undecided = compare(FACTS, [before], [], [after], [])
        assert not undecided
        calls = [(each.target, each.arguments) for each in wider]
        calls = calls or [("t", {"m": m, "n": n}) for m, n in product(values, repeat=2)]
        shown = {bool(looser(old.judge_tool(*each), new.judge_tool(*each))) for each in calls}
        assert shown == {bool(wider)} or any(each.tainted for each in wider), (before, after)


@few_and_many
def test_text_classes_reach_every_outcome_of_globs(seeds):
    letters = [*"aAx@ ./\n*", "\N{COMBINING ACUTE ACCENT}", "\N{FULLWIDTH LATIN SMALL LETTER A}", "\N{ACCOUNT OF}"]
    texts = ["".join(each) for each in sequences(letters, 4 if seeds.start else 3)]
    for seed in seeds:
        pick = random.Random(seed)
        conditions = []
        while len(conditions) < 3:
            text = "".join(pick.choices(["a", "A", "*", "*", "@", " ", ".", "/"], k=pick.randint(1, 3)))
            text = text.replace("**", "*").replace("**", "*").strip() or "a"
            test = pick.choice(["glob", "glob", "not_glob", "one_of"])
            text = text.rstrip("*") + "**" if pick.random() < 0.2 else text
            made = parse_conditions({"n": {test: [text, *pick.sample(["*a*", "*@*", "A*"], pick.randint(0, 2))]}}, ())
            conditions += made if can_classify(made) else ()
        reached, every = (
            {tuple(holds(each, value) for each in conditions) for value in values}
            for values in (text_classes(conditions, Search()), texts)
        )
        assert every <= reached, conditions
