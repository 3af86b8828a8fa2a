"""What every kind of rule shares: a table of compiled rules, and how layers add up."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from pinfold_authority.policy import Policy, Rule
from pinfold_authority.verdicts import Decision, Kind, Verdict

P = TypeVar("P")

BUILT_IN = "built-in"
_EFFECT = {Verdict.ALLOW: "allows this", Verdict.ASK: "wants approval for this", Verdict.DENY: "forbids this"}


class Ruling(NamedTuple):
    """A decision that has no target yet."""

    verdict: Verdict
    rule: str
    layer: str
    reason: str
    approval: str = ""
    second_person: tuple[str, ...] = ()
    after_taint: bool = False

    def on(self, kind: Kind, target: str) -> Decision:
        verdict, rule, layer, reason, approval, second_person, after_taint = self
        return Decision(verdict, rule, layer, reason, kind, target, approval, second_person, after_taint)


class Table(NamedTuple, Generic[P]):
    """One kind of rule from the pooled grants, or from one ceiling."""

    rules: tuple[tuple[P, Ruling], ...]
    default: Ruling | None


def built_in(kind: Kind, verdict: Verdict, match: str | None, reason: str) -> Ruling:
    return Ruling(verdict, f"{kind}.default" if match is None else f'{kind}.{verdict} "{match}"', BUILT_IN, reason)


def pool(policies: Sequence[Policy], kind: Kind, compile_rule: Callable[[Rule], P]) -> Table[P]:
    rules = tuple(
        (compile_rule(rule), _ruling(rule, policy)) for policy in policies for rule in policy.rules if rule.kind == kind
    )
    default = strictest_ruling(
        Ruling(verdict, f"{kind}.default", policy.name, f"no {kind} rule matches, and the default is {verdict}")
        for policy in policies
        for table, verdict in policy.defaults
        if table == kind
    )
    return Table(rules, default)


def _ruling(rule: Rule, policy: Policy) -> Ruling:
    if rule.preset:
        reason = f"the {rule.preset} preset allows {rule.match}"
        return Ruling(
            rule.verdict, f'{rule.kind}.presets "{rule.preset}"', policy.name, reason, after_taint=rule.after_taint
        )
    reason = rule.reason or f"a {rule.kind} rule {_EFFECT[rule.verdict]}"
    groups = (rule.second_person,) if rule.second_person else ()
    return Ruling(
        rule.verdict,
        f'{rule.kind}.{rule.verdict} "{rule.match}"',
        policy.name,
        reason,
        rule.approval,
        groups,
        rule.after_taint,
    )


def strictest_ruling(rulings: Iterable[Ruling | None]) -> Ruling | None:
    """The first of the strictest, if there is any. Among allows, one that holds after taint speaks for all."""
    best = None
    for ruling in rulings:
        if ruling:
            best = stricter(best, ruling) if best else ruling
            if ruling.after_taint and best.verdict is Verdict.ALLOW:
                best = best._replace(after_taint=True)
    return best


def tighten(granted: Ruling, objections: Iterable[Ruling | None]) -> Ruling:
    """Apply ceilings and built-in floors. This is the only way in which either reaches a verdict."""
    for objection in objections:
        if objection:
            granted = stricter(granted, objection)
    return granted


R = TypeVar("R", Ruling, Decision)


def under_both(first: Decision, second: Decision) -> Decision:
    """What two authorities leave of one thing. It holds after taint only if both say so."""
    return stricter(first, second)._replace(after_taint=first.after_taint and second.after_taint)


def stricter(first: R, second: R) -> R:
    """Of two asks the first is named, but whoever either wants must approve."""
    if second.verdict.strictness > first.verdict.strictness:
        return second
    if second.second_person and first.verdict is Verdict.ASK:
        groups = tuple(sorted({*first.second_person, *second.second_person}))
        return (first if first.second_person else second)._replace(second_person=groups)
    return first
