"""Find rules that do nothing, rules that others override, and grants that are dangerously wide."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pinfold.analysis.dead_commands import dead_command
from pinfold.analysis.off_limits import OffLimits
from pinfold.analysis.problems import Problem
from pinfold.analysis.sources import Source, sources_of
from pinfold.analysis.wide_rules import wide_default, wide_grant
from pinfold.base.tool_names import GROUPS, OWN_TOOLS, covers
from pinfold.gate.governance import Governance
from pinfold_authority import builtin
from pinfold_authority.fields import suggest
from pinfold_authority.hosts import HostPattern
from pinfold_authority.inclusion.compare import Undecided, within_patterns
from pinfold_authority.paths import PathPattern, within
from pinfold_authority.places import Places
from pinfold_authority.policy import Rule
from pinfold_authority.verdicts import Verdict

_CLOSED_FAMILIES = tuple({name.partition(".")[0] + "." for name in OWN_TOOLS if "." in name})


class _Placed(NamedTuple):
    rule: Rule
    source: Source
    line: int

    @property
    def name(self) -> str:
        rule = self.rule
        return f'{rule.kind}.presets "{rule.preset}"' if rule.preset else f'{rule.kind}.{rule.verdict} "{rule.match}"'

    @property
    def cited(self) -> str:
        return f"{self.name} ({self.source.policy.name}:{self.line})"


def check(governance: Governance) -> list[Problem]:
    return sorted(dict.fromkeys(_Checker(governance).problems()), key=lambda each: (each.file, each.line))


class _Checker:
    def __init__(self, governance: Governance) -> None:
        self._facts, self._resolve = governance.authority.facts, governance.resolve
        self._sources = sources_of(governance.layers)
        self._rules = [_Placed(rule, source, line) for source in self._sources for rule, line in source.rules()]

    def problems(self) -> Iterator[Problem]:
        off_limits = OffLimits(self._facts, self._resolve)
        objections = (p.cited for p in self._rules if p.rule.kind == "shell" and p.rule.verdict is not Verdict.ALLOW)
        objection = next(objections, "")
        for placed in self._rules:
            try:
                idle = self._dead(placed) or self._overridden(placed)
            except Undecided as error:
                idle = Problem(
                    "undecided", f"whether other rules cover it is unknown: {error}", "simplify the patterns"
                )
            found = [idle] if idle else []
            grants = placed.rule.verdict is Verdict.ALLOW and not placed.source.is_ceiling
            if grants and not (idle and idle.severity == "warning"):
                found += wide_grant(placed.rule, self._facts, off_limits, objection)
            yield from (
                each._replace(file=placed.source.policy.name, line=placed.line, rule=placed.name) for each in found
            )
        for source in self._sources:
            for kind, verdict in source.policy.defaults:
                if verdict is Verdict.ALLOW:
                    line = source.line(kind, "default")
                    for each in [_GRANTS_NOTHING] if source.is_ceiling else wide_default(kind):
                        yield each._replace(file=source.policy.name, line=line, rule=f"{kind}.default")

    def _dead(self, placed: _Placed) -> Problem | None:
        """What makes a rule idle whatever the other rules say."""
        rule, facts = placed.rule, self._facts
        if rule.kind == "tool" and not any(covers([rule.match], name) for name in OWN_TOOLS):
            meant = GROUPS.get(rule.match) or [n for n in OWN_TOOLS if covers([rule.match], n.replace(".", "_"))]
            if meant:
                return Problem("unknown-tool", "rules name tools singly, and with dots", f"write {', '.join(meant)}")
            if rule.match.startswith(_CLOSED_FAMILIES):
                return Problem("unknown-tool", "no built-in tool has such a name", suggest(rule.match, OWN_TOOLS))
        if rule.verdict is Verdict.DENY:
            return None
        if placed.source.is_ceiling and rule.verdict is Verdict.ALLOW:
            kinds = (rule.kind, "read") if rule.kind == "write" else (rule.kind,)
            exempts = any(kind in kinds and each is not Verdict.ALLOW for kind, each in placed.source.policy.defaults)
            if not exempts:
                return _GRANTS_NOTHING
        if rule.kind == "shell":
            return dead_command(rule)
        if rule.kind == "tool" and rule.verdict is Verdict.ALLOW and rule.match in builtin.HOST_TOOLS:
            return Problem("dead-rule", "this tool always needs approval", "move it to tool.ask")
        if rule.kind in ("read", "write"):
            base = PathPattern.parse(rule.match, facts.workspace, facts.home).base
            if any(within(base, each) for each in (*facts.sealed, *(facts.frozen if rule.kind == "write" else ()))):
                return Problem("dead-rule", "no rule opens Pinfold's own files in this way", "remove it")
            if rule.verdict is Verdict.ALLOW and not within(base, "/proc") and (real := self._resolve(base)) != base:
                return Problem("linked-path", "an allow rule matches only with links followed", f"name {real} instead")
        return None

    def _overridden(self, placed: _Placed) -> Problem | None:
        rule, source = placed.rule, placed.source
        others = [each for each in self._rules if each is not placed and not each.rule.when]
        # A verdict on reading binds writing too.
        stricter = [
            each
            for each in others
            if each.rule.verdict.strictness > rule.verdict.strictness
            and (each.rule.kind == rule.kind or (each.rule.kind, rule.kind) == ("read", "write"))
        ]
        pooled = [e for e in stricter if e.source is source or not (source.is_ceiling or e.source.is_ceiling)]
        if by := self._covering(rule, pooled):
            return Problem(
                "shadowed-rule", f"it never decides: {by} is stricter", "remove it, or narrow the stricter rule"
            )
        if not source.is_ceiling and (by := self._capped(rule, stricter)):
            return Problem("capped-rule", f"a ceiling overrides it: {by}", "remove it, or have the ceiling changed")
        if rule.reason or rule.second_person or rule.preset:
            return None  # it says something of its own
        alike = [
            each
            for each in others
            if each.source is source
            and (each.rule.kind, each.rule.verdict) == (rule.kind, rule.verdict)
            and each.rule.after_taint >= rule.after_taint
            and (each.rule != rule or self._precedes(each, placed))
        ]
        if (by := self._covering(rule, alike)) and not self._is_singled_out(rule):
            return Problem("redundant-rule", f"{by} covers it already", "remove one of them")
        return None

    def _capped(self, rule: Rule, stricter: Sequence[_Placed]) -> str:
        if by := self._covering(rule, [each for each in stricter if each.source.is_ceiling]):
            return by
        for source in self._sources:
            default = dict(source.policy.defaults).get(rule.kind, Verdict.ALLOW)
            if source.is_ceiling and default.strictness > rule.verdict.strictness:
                kinds = ("read", "write") if rule.kind == "read" else (rule.kind,)
                if not any(each.kind in kinds and each.verdict is not Verdict.DENY for each in source.policy.rules):
                    return f"{rule.kind}.default ({source.policy.name}:{source.line(rule.kind, 'default')})"
        return ""

    def _covering(self, rule: Rule, others: Sequence[_Placed]) -> str:
        """Names what matches all that the rule does, if these others do."""

        def covered(by: Sequence[_Placed]) -> bool:
            rules = [each.rule._replace(kind=rule.kind) for each in by]
            return bool(by) and within_patterns(rule.kind, rule._replace(when=()), rules, self._facts) is None

        if not covered(others):
            return ""
        return next((each.cited for each in others if covered([each])), "a set of other rules")

    def _precedes(self, first: _Placed, second: _Placed) -> bool:
        return next(each for each in self._rules if each is first or each is second) is first

    def _is_singled_out(self, rule: Rule) -> bool:
        """A wider grant does not open what the built-in table singles out, so naming it is no repetition."""
        if rule.verdict is Verdict.DENY or rule.kind not in ("read", "write", "net"):
            return False
        if rule.kind == "net":
            return HostPattern.parse(rule.match, False).is_local
        places = Places(self._facts, ())
        base = PathPattern.parse(rule.match, self._facts.workspace, self._facts.home).base
        floors = (*places.singled_out["read"], *places.singled_out["write"], *places.git_globs)
        return any(pattern.covers(base) for pattern, _ in floors)


_GRANTS_NOTHING = Problem(
    "ceiling-grants-nothing",
    "in a ceiling, allow only exempts from that file's own stricter default, and there is none",
    "to grant it, move it to your own policy.toml or a --policy file",
)
