"""The targets on which one rule might reach past a ceiling, or past other patterns."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile

from pinfold_authority.builtin import PRIVILEGE_COMMANDS
from pinfold_authority.conditions import satisfied
from pinfold_authority.facts import Facts
from pinfold_authority.inclusion import commands, probes
from pinfold_authority.inclusion.judges import Probe, endpoint_of, places_of
from pinfold_authority.inclusion.search import FOCUS, Marked, Search, Undecided
from pinfold_authority.paths import glob_matches
from pinfold_authority.policy import Policy, Rule
from pinfold_authority.shell.judge import Match, ShellPattern, analyse
from pinfold_authority.verdicts import Kind, Verdict

_MAX_LINES = 2000


def matcher(rule: Rule, facts: Facts) -> Callable[[Probe], bool]:
    broadly = rule.verdict is not Verdict.ALLOW
    if rule.kind == "net":
        host = probes.host_pattern(rule)
        return lambda probe: host.matches(endpoint_of(probe))
    if rule.kind == "tool":
        glob = tuple(rule.match.split("*"))
        return lambda probe: (
            glob_matches(glob, probe.target) and satisfied(rule.when, probe.arguments or {}, broadly=broadly)
        )
    if rule.kind == "shell":
        shell = ShellPattern(rule.match)

        def matches(probe: Probe) -> bool:
            command = analyse(probe.target).commands[0]
            return shell.broadly(command) is Match.YES if broadly else shell.narrowly(command)

        return matches
    path = probes.path_pattern(rule, facts)
    return lambda probe: path.covers(probe.target)


def beyond(rule: Rule, ceiling: Policy, facts: Facts) -> Iterator[Probe]:
    """If the ceiling is stricter than the rule anywhere, it is on one of these. Undecided may follow the last."""
    kind = rule.kind
    rules = [each for each in ceiling.rules if probes.bears_on(each, kind) and _may_meet(rule, each, facts)]
    objections = [each for each in rules if _is_stricter(each, rule)]
    closed = {
        table
        for table, verdict in ceiling.defaults
        if verdict.strictness > rule.verdict.strictness and table in (kind, "read" if kind == "write" else kind)
    }
    if not objections and (not closed or any(_opens(each, rule, closed, facts) for each in rules)):
        return
    if kind == "shell":
        yield from _beyond_commands(rule, commands.Table([ceiling]))
        return
    if not any(each.when for each in (rule, *rules)):
        yield probes.example(kind, rule, facts)
    search = Search()
    marked = [Marked(each, search.mark("ceiling", each)) for each in (rules if closed else objections)]
    places = places_of(facts) if closed and kind in ("read", "write") else None
    yield from _unresolved(probes.under_ceilings(kind, [*marked, Marked(rule, FOCUS)], facts, search, places))


def _is_stricter(other: Rule, rule: Rule) -> bool:
    return other.verdict.strictness > rule.verdict.strictness or other.second_person not in ("", rule.second_person)


# These two settle the usual cases at a glance, which keeps compiling a definition quick. Each may be unsure.
def _may_meet(rule: Rule, other: Rule, facts: Facts) -> bool:
    if rule.kind in ("read", "write"):
        mine, theirs = probes.path_pattern(rule, facts), probes.path_pattern(other, facts)
        return theirs.covers(mine.base) or theirs.may_match_beneath(mine.base)
    if rule.kind == "tool":
        one, two = rule.match.split("*"), other.match.split("*")
        if len(one) == 1 or len(two) == 1:
            return glob_matches(tuple(two), rule.match) or glob_matches(tuple(one), other.match)
        return one[0].startswith(two[0]) or two[0].startswith(one[0])
    if rule.kind == "net":
        first, second = ((probes.host_pattern(each).name or "").removeprefix("*") for each in (rule, other))
        return first.endswith(second) or second.endswith(first)
    return True


def _opens(other: Rule, rule: Rule, closed: set[Kind], facts: Facts) -> bool:
    """Does the ceiling's rule match all that this one does, so that none of the closed defaults applies?"""
    implied = other.kind == "write" and other.verdict is Verdict.ALLOW
    if not (implied or closed == {other.kind}) or not set(other.when) <= set(rule.when):
        return False
    if (other.verdict, other.match) == (rule.verdict, rule.match):
        return True
    if rule.kind in ("read", "write"):
        return probes.path_pattern(other, facts).covers(probes.path_pattern(rule, facts).base)
    if rule.kind == "net":
        mine, theirs = probes.host_pattern(rule), probes.host_pattern(other)
        ports = not theirs.ports or bool(mine.ports and {*mine.ports} <= {*theirs.ports})
        return ports and bool(mine.name and theirs.name and glob_matches(tuple(theirs.name.split("*")), mine.name))
    # Only a star can match a star, so whatever stands in for it matches too.
    return rule.kind == "tool" and not other.when and glob_matches(tuple(other.match.split("*")), rule.match)


def _beyond_commands(rule: Rule, table: commands.Table) -> Iterator[Probe]:
    mine, level = commands.as_allowed(rule), rule.verdict.strictness
    others = list(table.of(mine.program))
    strict = [each for each in others if each.level > level or each.group not in ("", rule.second_person)]
    settled = all(each.misses(mine) for each in strict) and (
        table.default <= level or table.opened(mine) or commands.needs_no_rule(mine)
    )
    if not settled and mine.program not in PRIVILEGE_COMMANDS:
        yield from _lines(mine, others)


def apart(pattern: Rule, others: Sequence[Rule], facts: Facts) -> Iterator[Probe]:
    """If the pattern matches anything that the others do not, one of these is such."""
    if any(pattern[:3] == each[:3] and set(each.when) <= set(pattern.when) for each in others):
        return
    if pattern.kind == "shell":
        mine = commands.shape_of(pattern)
        shapes = [each for each in map(commands.shape_of, others) if each.program == mine.program]
        if not any(each.takes_in(mine) if each.level else not mine.level and each.starts(mine) for each in shapes):
            yield from _lines(mine, shapes)
        return
    if not any(each.when for each in (pattern, *others)):
        yield probes.example(pattern.kind, pattern, facts)
    search = Search()
    marked = [Marked(each, search.bit("other", each.when, each.when and each.verdict)) for each in others]
    yield from _unresolved(probes.under_ceilings(pattern.kind, [*marked, Marked(pattern, FOCUS)], facts, search, None))


def _unresolved(found: Iterator[Probe]) -> Iterator[Probe]:
    """Any name might resolve to any address, so counting that would make every name overlap every range."""
    return takewhile(lambda probe: not probe.address, found)


def _lines(mine: commands.Shape, others: Sequence[commands.Shape]) -> Iterator[Probe]:
    yield from (Probe("shell", line) for line in islice(commands.lines(mine, others), _MAX_LINES))
    raise Undecided(f'no command shows "{" ".join(mine.words)}" to reach further, but none is ruled out')
