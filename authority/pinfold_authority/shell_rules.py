"""Verdicts on shell lines: every simple command and every redirection in one."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from pinfold_authority.builtin import PRIVILEGE_COMMANDS
from pinfold_authority.policy import Policy
from pinfold_authority.shell.judge import Command, Match, ShellPattern, analyse, sure_operand
from pinfold_authority.tables import Ruling, built_in, pool, stricter, strictest_ruling, tighten
from pinfold_authority.verdicts import Decision, Kind, Verdict

_CONFINED = built_in("shell", Verdict.ALLOW, None, "no rule objects, and the sandbox confines it")
_HARMLESS = built_in("shell", Verdict.ALLOW, None, "it has no effect of its own")
_ALTERED = "no allow rule can match, since a variable, a function or a change of folder may alter what it runs"
_UNKNOWN_PATH = "the path is known only when the line runs, so the sandbox decides"

analysis_of = lru_cache(maxsize=8)(analyse)
"""`analyse`, remembering the last few lines: the gate judges a line and then asks for its words."""

_Rules = list[tuple[ShellPattern, Ruling]]


class _Layer:
    """The pooled grants or one ceiling, indexed by program."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        table = pool(policies, "shell", lambda rule: ShellPattern(rule.match))
        self._default = table.default
        self._allows: dict[str, _Rules] = {}
        self._objections: dict[str, _Rules] = {}
        for pattern, ruling in table.rules:
            index = self._allows if ruling.verdict is Verdict.ALLOW else self._objections
            index.setdefault(pattern.program, []).append((pattern, ruling))
        self._every_objection = [rule for rules in self._objections.values() for rule in rules]
        self._by_operand: dict[str, dict[str | None, _Rules]] = {}

    def _objections_to(self, command: Command) -> _Rules:
        """Those that could match, in their order. Most of a program's rules are about another subcommand."""
        program = command.program or ""
        rules = self._objections.get(program, [])
        if len(rules) < 2 or (operand := sure_operand(command)) is None:
            return rules
        if (index := self._by_operand.get(program)) is None:
            index = self._by_operand[program] = _by_first_operand(rules)
        return index.get(operand, index[None])

    def ruling(self, command: Command) -> Ruling | None:
        unreadable = command.unreadable or command.program is None
        program = command.program or ""
        certain: list[Ruling] = []
        possible: Ruling | None = None
        may_ask = False
        for pattern, ruling in self._every_objection if unreadable else self._objections_to(command):
            match = pattern.broadly(command)
            if match is Match.YES:
                certain.append(ruling)
            elif match is Match.MAYBE:
                possible = stricter(possible, _as_ask(ruling)) if possible else _as_ask(ruling)
                may_ask = may_ask or ruling.verdict is Verdict.ASK
        doubt = _in_doubt(possible, command) if possible else None
        if certain:
            return strictest_ruling((*certain, doubt))
        if unreadable:
            strict = self._default and self._default.verdict is not Verdict.ALLOW
            return doubt or (_in_doubt(self._default, command) if self._default and strict else None)
        allows = self._allows.get(program, ())
        for pattern, ruling in allows:
            if pattern.narrowly(command):
                return doubt or ruling
        default = self._default if command.needs_allow else None
        # A denying default is certain only if no unknown word could bring the command under a milder rule.
        denies = default is not None and default.verdict is Verdict.DENY
        if default and denies and (may_ask or any(pattern.could_allow(command) for pattern, _ in allows)):
            return strictest_ruling((_in_doubt(default, command), doubt))
        if default and command.altered and default.verdict is not Verdict.ALLOW:
            default = default._replace(reason=_ALTERED)
        return strictest_ruling((doubt, default))


def _by_first_operand(rules: _Rules) -> dict[str | None, _Rules]:
    """A rule that needs no operand stands under every one, and under None."""
    index: dict[str | None, _Rules] = {None: []}
    for rule in rules:
        if operands := rule[0].needs()[0]:
            index.setdefault(operands[0], [*index[None]]).append(rule)
        else:
            for each in index.values():
                each.append(rule)
    return index


def _as_ask(ruling: Ruling) -> Ruling:
    return ruling._replace(verdict=Verdict.ASK)


def _in_doubt(ruling: Ruling, command: Command) -> Ruling:
    cause = f" ({command.unreadable})" if command.unreadable else ""
    reason = f"it cannot be read in full before it runs{cause}, and this rule could apply; spell the command out"
    return ruling._replace(verdict=Verdict.ASK, reason=reason)


class ShellRules:
    def __init__(self, grants: Sequence[Policy], ceilings: Sequence[Policy]) -> None:
        self._grants = _Layer(grants)
        self._ceilings = [_Layer([ceiling]) for ceiling in ceilings]

    def judge(self, line: str, judge_path: Callable[[Kind, str], Decision]) -> tuple[Decision, ...]:
        analysis = analysis_of(line)
        decisions = [self._ruling(command).on("shell", command.text) for command in analysis.commands]
        for each in analysis.redirections:
            if each.path:
                decisions.append(judge_path(each.kind, each.path))
            else:
                decisions.append(built_in(each.kind, Verdict.ALLOW, None, _UNKNOWN_PATH).on("shell", each.text))
        return tuple(dict.fromkeys(decisions)) or (_HARMLESS.on("shell", line),)

    def _ruling(self, command: Command) -> Ruling:
        if command.program in PRIVILEGE_COMMANDS:
            return built_in("shell", Verdict.DENY, command.program, "no agent may act as another account")
        granted = self._grants.ruling(command) or (_CONFINED if command.needs_allow else _HARMLESS)
        return tighten(granted, [ceiling.ruling(command) for ceiling in self._ceilings])
