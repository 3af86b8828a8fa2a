"""The decisions that callers use. Every witness has been judged on both sides, so none is false."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from pinfold_authority.administration import Demands
from pinfold_authority.devices import Devices
from pinfold_authority.facts import Facts, Resolve
from pinfold_authority.inclusion import probes, settings
from pinfold_authority.inclusion.changes import Changes, search_commands
from pinfold_authority.inclusion.judges import CeilingJudge, Judge, Probe, judge_of, loosening, places_of
from pinfold_authority.inclusion.one_rule import apart, beyond, matcher
from pinfold_authority.inclusion.search import TOO_MANY, Layer, Search, Undecided
from pinfold_authority.inclusion.settings import Side
from pinfold_authority.paths import PathPattern, escape, normalise
from pinfold_authority.policy import Policy, Rule
from pinfold_authority.tables import BUILT_IN
from pinfold_authority.taint_settings import TaintSettings
from pinfold_authority.verdicts import KINDS, Decision, Kind, Verdict

__all__ = ["Comparison", "Undecided", "Widening", "compare", "compare_ceilings", "regained", "within_patterns"]


class Widening(NamedTuple):
    kind: str  # a rule table, or another table such as `env`; then `old` and `new` are None
    target: str
    old: Decision | None
    new: Decision | None
    note: str = ""
    tainted: bool = False  # it shows only once a session has taken in outside content
    arguments: Mapping[str, object] | None = None  # those with which a tool shows it


class Comparison(NamedTuple):
    wider: tuple[Widening, ...]
    undecided: tuple[str, ...]


class _Findings:
    """One witness for each pair of rules."""

    def __init__(self, judges: Sequence[tuple[Judge, Judge]]) -> None:
        """`judges` holds the old and the new one, and then perhaps the same after taint."""
        self._judges = judges
        self.wider: dict[object, Widening] = {}
        self.undecided: dict[object, str] = {}

    def check(self, probe: Probe) -> bool:
        for tainted, (before, after) in enumerate(self._judges):
            old, new = before(probe), after(probe)
            if note := loosening(old, new):
                self._keep(probe, old, new, note + " after taint" * tainted, bool(tainted))
                return True
            if new.verdict is not Verdict.ALLOW:  # taint only turns an allow into an ask
                break
        return False

    def _keep(self, probe: Probe, old: Decision, new: Decision, note: str, tainted: bool) -> None:
        key = (probe.kind, *(each.layer != BUILT_IN and each.rule for each in (old, new)))
        if not probe.address:
            self.wider.setdefault(key, Widening(probe.kind, probe.target, old, new, note, tainted, probe.arguments))
        elif not any(each.kind == "net" for each in self.wider.values()):
            self.undecided.setdefault("address", f"net: if {probe.target} resolves to {probe.address}, {note}")

    @contextmanager
    def attempting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Undecided as error:
            if error.args[0] != TOO_MANY or not any(each.kind == what for each in self.wider.values()):
                self.undecided[what] = f"{what}: {error}"
        except ValueError as error:  # such as a path longer than the kernel takes
            self.undecided[what] = f"{what}: a possible witness cannot be judged: {error}"

    def add_settings(self, old: Side, new: Side) -> Comparison:
        for what, changes in settings.COMPARISONS.items():
            with self.attempting(what):
                for table, target, note in changes(old, new):
                    self.wider[table, target] = Widening(table, target, None, None, note)
        for name in settings.unknown_changes(old, new):
            self.undecided[name] = f"{name}: it changed, and cannot be compared"
        return Comparison(tuple(self.wider.values()), tuple(self.undecided.values()))


def compare(
    facts: Facts,
    old_grants: Sequence[Policy],
    old_ceilings: Sequence[Policy],
    new_grants: Sequence[Policy],
    new_ceilings: Sequence[Policy],
    resolve: Resolve = normalise,
) -> Comparison:
    """What the new layers allow and the old did not. Without `resolve`, no path is taken for a link."""
    old, new = Side.of(facts, old_grants, old_ceilings), Side.of(facts, new_grants, new_ceilings)
    resolve = cache(resolve)
    layers = [[side.grants, *([each] for each in side.ceilings)] for side in (old, new)]
    findings, unlinked = (_Findings(_judges(old, new, each)) for each in (resolve, normalise))

    def candidates(kind: Kind, search: Search) -> Iterator[Probe]:
        changes = Changes(kind, *layers)
        yield from _examples(kind, changes, facts)
        if kind in ("read", "write"):
            # What no grant names in /tmp is the sandbox's own, and so open.
            hosted = [side.authority.hosted_tmp for side in (old, new)]
            moved = [*map(escape, sorted(hosted[0] ^ hosted[1]))]
            if changes.loosened or changes.everywhere or moved:
                sides = [places_of(facts, tuple(sorted(each))) for each in hosted]
                marked = changes.marked(search, moved)
                yield from probes.on_paths(kind, marked, facts, search, sides, resolve, changes.denied(search))
        elif changes.loosened or changes.everywhere:
            yield from (probes.on_hosts if kind == "net" else probes.on_tools)(changes.marked(search), search)

    def check(probe: Probe) -> bool:
        if findings.check(probe):
            return True
        linked = probe.kind in ("read", "write") and resolve(probe.target) != probe.target
        if linked and unlinked.check(probe):
            doubt = f"{probe.kind}: {probe.target} would be wider if it did not lead through a link; name its real path"
            findings.undecided.setdefault("link", doubt)
        return False

    _search(findings, layers, candidates, check)
    return findings.add_settings(old, new)


def compare_ceilings(facts: Facts, old: Policy, new: Policy) -> Comparison:
    """What the new ceiling lets through and the old did not, under any grants."""
    layers: list[list[Layer]] = [[(), [old]], [(), [new]]]
    findings = _Findings([(CeilingJudge(facts, old), CeilingJudge(facts, new))])

    def candidates(kind: Kind, search: Search) -> Iterator[Probe]:
        changes = Changes(kind, *layers)
        yield from _examples(kind, changes, facts)
        if changes.loosened or changes.everywhere:
            yield from probes.under_ceilings(kind, changes.marked(search), facts, search, places_of(facts))

    _search(findings, layers, candidates, findings.check)
    unnamed = "_".join(("ANY_OTHER", *(name for name in old.env_pass or () if name.startswith("ANY_OTHER"))))
    generous = Policy(
        "any grant",
        env_pass=frozenset([unnamed]) if new.env_pass is None else new.env_pass,
        devices=Devices(allow=(PathPattern("/dev"),)),
        demands=Demands(plugins=("*",)),
        taint=TaintSettings(named_destinations=True),
    )
    return findings.add_settings(Side.of(facts, [generous], [old]), Side.of(facts, [generous], [new]))


def regained(rule: Rule, earlier: Sequence[Policy], facts: Facts) -> Widening | None:
    """A target of this allow or ask rule that one of the ceilings in `earlier` judges more strictly.

    Raises Undecided. A shell rule counts for the commands that start with its words, even if it asks.
    """
    groups = (rule.second_person,) if rule.second_person else ()
    label = f'{rule.kind}.{rule.verdict} "{rule.match}"'
    matches = matcher(rule._replace(verdict=Verdict.ALLOW) if rule.kind == "shell" else rule, facts)
    doubt = None
    for ceiling in earlier if rule.verdict is not Verdict.DENY else ():
        judge = CeilingJudge(facts, ceiling)
        try:
            for probe in beyond(rule, ceiling, facts):
                new = Decision(rule.verdict, label, "", rule.reason, rule.kind, probe.target, second_person=groups)
                if matches(probe) and (note := loosening(old := judge(probe), new)):
                    return Widening(rule.kind, probe.target, old, new, note, arguments=probe.arguments)
        except ValueError as error:
            doubt = Undecided(str(error))  # another ceiling may still give a witness
    if doubt:
        raise doubt
    return None


def within_patterns(kind: Kind, pattern: Rule, others: Sequence[Rule], facts: Facts) -> str | None:
    """A target that `pattern` matches and none of `others` does, or None if it lies within them. Raises Undecided.

    Each rule matches as its own verdict makes it: a bare host in a deny rule has every port, for one.
    """
    pattern, *rest = (each._replace(kind=kind) for each in (pattern, *others))
    matches, *taken = (matcher(each, facts) for each in (pattern, *rest))
    found = (probe for probe in apart(pattern, rest, facts) if matches(probe) and not any(m(probe) for m in taken))
    return next((probe.target for probe in found), None)


def _judges(old: Side, new: Side, resolve: Resolve) -> list[tuple[Judge, Judge]]:
    before, after = old.authority, new.authority
    pairs = ((before, after), (before.after_taint(), after.after_taint()))
    return [(judge_of(first, resolve), judge_of(second, resolve)) for first, second in pairs]


def _examples(kind: Kind, changes: Changes, facts: Facts) -> Iterable[Probe]:
    # Without its arguments, a tool whose rules test them gets no real verdict.
    return () if changes.tests_arguments else (probes.example(kind, rule, facts) for rule in changes.loosened)


def _search(
    findings: _Findings,
    layers: Sequence[Sequence[Layer]],
    candidates: Callable[[Kind, Search], Iterator[Probe]],
    check: Callable[[Probe], bool],
) -> None:
    for kind in KINDS:
        with findings.attempting(kind):
            if kind == "shell":
                search_commands(layers[0], layers[1], check)
                continue
            search = Search()
            for probe in candidates(kind, search):
                if check(probe) and not probe.address:
                    search.hurry()
