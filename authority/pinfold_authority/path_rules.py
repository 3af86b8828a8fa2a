"""Verdicts on reading and writing paths."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from pinfold_authority.facts import Facts, Resolve
from pinfold_authority.paths import PathPattern, lineage, normalise, within
from pinfold_authority.places import PathRule, Places, is_process_file
from pinfold_authority.policy import Policy, Rule
from pinfold_authority.tables import Ruling, Table, pool, strictest_ruling, tighten
from pinfold_authority.verdicts import Decision, Kind, Verdict


class _Rules:
    """Most rules are about somewhere else, which their bases show at a glance."""

    def __init__(self, rules: Sequence[PathRule]) -> None:
        self._rules = rules
        self._by_base: dict[str, list[int]] = {}
        for number, (pattern, _) in enumerate(rules):
            self._by_base.setdefault(pattern.base, []).append(number)
        # A literal deny or ask also covers where it leads.
        self._followed = list(
            dict.fromkeys(each.base for each, ruling in rules if not each.rest and ruling.verdict is not Verdict.ALLOW)
        )

    def near(self, above: set[str], resolve: Resolve | None) -> list[PathRule]:
        """In their order, those that may cover a path, given it and the folders above it."""
        bases = self._by_base.keys() & above
        if resolve:
            bases.update(compress(self._followed, map(above.__contains__, map(resolve, self._followed))))
        return [self._rules[number] for number in sorted(n for base in bases for n in self._by_base[base])]


class _Target(NamedTuple):
    written: str
    resolved: str
    resolve: Resolve | None  # None where a rule's link must not count
    above: set[str]  # both paths, and their folders

    def matching(self, rules: _Rules) -> Iterator[tuple[PathPattern, Ruling, list[str]]]:
        """Each rule that covers the target, with the places at which it does."""
        written, resolved, resolve, above = self
        for pattern, ruling in rules.near(above, resolve):
            places = [pattern.place(resolved)]
            if ruling.verdict is not Verdict.ALLOW:
                if written != resolved:
                    places.append(pattern.place(written))
                if resolve and not pattern.rest and within(resolved, linked := resolve(pattern.base)):
                    places.append(linked)
            if any(places):
                yield pattern, ruling, [place for place in places if place]


class PathRules:
    def __init__(self, facts: Facts, grants: Sequence[Policy], ceilings: Sequence[Policy]) -> None:
        self._grants = _tables(grants, facts)
        self._ceilings = [_tables([ceiling], facts) for ceiling in ceilings]
        # Grants alone decide what of /tmp is the host's: a ceiling that did could bring host files into view.
        self.places = Places(facts, (pattern.base for pattern, _ in _allows(self._grants["read"])))
        self._locked = {kind: _Rules(rules) for kind, rules in self.places.locked.items()}
        singled_out = self.places.singled_out
        self._singled_out = {
            "read": _Rules(singled_out["read"]),
            "write": _Rules(singled_out["write"] + self.places.git_globs),
        }
        self._grant_rules, *self._ceiling_rules = (
            {kind: _Rules(table.rules) for kind, table in layer.items()} for layer in (self._grants, *self._ceilings)
        )

    def patterns(self) -> tuple[PathPattern, ...]:
        tables = (table for layer in (self._grants, *self._ceilings) for table in layer.values())
        return tuple(dict.fromkeys((*self.places.patterns(), *(each for t in tables for each, _ in t.rules))))

    def granted(self) -> tuple[PathPattern, ...]:
        return tuple(pattern for layer in (self._grants, *self._ceilings) for pattern, _ in _allows(layer["read"]))

    def judge(self, kind: Kind, written: str, resolved: str, resolve: Resolve) -> Decision:
        if is_process_file(written):
            resolved = written
        written, resolved = normalise(written), normalise(resolved)
        above = {*lineage(resolved), *lineage(written)}
        # People link history files to /dev/null, and that must not close /dev/null.
        target = _Target(written, resolved, None if is_process_file(resolved) else resolve, above)
        ruling = self._ruling("read", target)
        if kind == "write":
            ruling = tighten(self._ruling("write", target), [ruling])
        return ruling.on(kind, resolved)

    def _ruling(self, kind: Kind, target: _Target) -> Ruling:
        for _, ruling, _ in target.matching(self._locked[kind]):
            return ruling
        region = self.places.region(target.resolved)
        defaults_apply = kind not in region.beyond_defaults

        grants = list(target.matching(self._grant_rules[kind]))
        granted = strictest_ruling(ruling for _, ruling, _ in grants)
        if granted is None and defaults_apply:
            granted = self._grants[kind].default

        floors = [
            ruling
            for _, ruling, places in target.matching(self._singled_out[kind])
            if not any(within(pattern.base, place) for pattern, _, _ in grants for place in places)
        ]
        ceilings = (
            strictest_ruling(ruling for _, ruling, _ in target.matching(rules[kind]))
            or (ceiling[kind].default if defaults_apply else None)
            for ceiling, rules in zip(self._ceilings, self._ceiling_rules, strict=True)
        )
        return tighten(granted or strictest_ruling(floors) or region.ruling(kind), (*floors, *ceilings))


def _allows(table: Table[PathPattern]) -> tuple[PathRule, ...]:
    return tuple(rule for rule in table.rules if rule[1].verdict is Verdict.ALLOW)


def _tables(policies: Sequence[Policy], facts: Facts) -> dict[Kind, Table[PathPattern]]:
    def anchor(rule: Rule) -> PathPattern:
        return PathPattern.parse(rule.match, facts.workspace, facts.home)

    read, write = pool(policies, "read", anchor), pool(policies, "write", anchor)
    # A write grant implies read, whether it is a rule or a default.
    implied = write.default if write.default and write.default.verdict is Verdict.ALLOW else None
    return {"read": Table(read.rules + _allows(write), read.default or implied), "write": write}
