"""Verdicts on tools, by name and arguments. What a tool touches is judged apart."""

import re
from collections.abc import Mapping, Sequence

from pinfold_authority.builtin import BUILT_IN_TOOLS, HOST_TOOLS, WIRE_NAMES
from pinfold_authority.conditions import Condition, describe, satisfied
from pinfold_authority.paths import Glob, glob_matches
from pinfold_authority.policy import Policy
from pinfold_authority.tables import Ruling, Table, built_in, pool, stricter, strictest_ruling, tighten
from pinfold_authority.verdicts import Decision, Verdict

_Pattern = tuple[Glob, tuple[Condition, ...]]


def parse_tool_pattern(text: str) -> Glob:
    if not re.fullmatch(r"[A-Za-z0-9_.*/:-]+", text):
        raise ValueError("a tool rule takes one name, with * for any characters; write it as in fs.read or fs.*")
    own = re.fullmatch(r"(fs|shell|web|process|host|job)(?:_([a-z*]+))?", text, re.IGNORECASE)
    if own and (not own[2] or any(glob_matches(tuple(text.lower().split("*")), each) for each in WIRE_NAMES)):
        raise ValueError(f"tools are named with dots in a policy; write {own[1].lower()}.{own[2] or '*'}")
    if re.match(r"(fs|shell|web|process|host|job)\.", text, re.IGNORECASE) and not text.islower():
        raise ValueError(f"built-in tools have lower-case names; write {text.lower()}")
    return tuple(text.split("*"))


class ToolRules:
    def __init__(self, grants: Sequence[Policy], ceilings: Sequence[Policy]) -> None:
        self._grants, *self._ceilings = (_table(policies) for policies in (grants, *([each] for each in ceilings)))

    def judge(self, name: str, arguments: Mapping[str, object] | None = None) -> Decision:
        """Without arguments, a verdict that depends on them is an ask: the tool is neither ruled out nor cleared."""
        if not re.fullmatch(r"[^\s*]{1,256}", name):
            raise ValueError(f"{name[:80]!r} is not a tool's name; write it as in fs.read")
        fallback = _built_in(name)
        objections = [_ruling(ceiling, name, arguments, None) for ceiling in self._ceilings]
        if name in HOST_TOOLS:
            objections.append(fallback)
        return tighten(_ruling(self._grants, name, arguments, fallback) or fallback, objections).on("tool", name)


def _table(policies: Sequence[Policy]) -> Table[_Pattern]:
    table = pool(policies, "tool", lambda rule: (parse_tool_pattern(rule.match), rule.when))
    rules = tuple(
        ((glob, when), ruling._replace(rule=f"{ruling.rule} when {describe(when)}") if when else ruling)
        for (glob, when), ruling in table.rules
    )
    return table._replace(rules=rules)


def _ruling(
    table: Table[_Pattern], name: str, arguments: Mapping[str, object] | None, fallback: Ruling | None
) -> Ruling | None:
    named = [(when, ruling) for (glob, when), ruling in table.rules if glob_matches(glob, name)]
    if arguments is not None:
        met = (each for when, each in named if satisfied(when, arguments, broadly=each.verdict is not Verdict.ALLOW))
        return strictest_ruling(met) or table.default
    always = strictest_ruling(ruling for when, ruling in named if not when)
    otherwise = always or table.default or fallback
    usual = otherwise.verdict if otherwise else Verdict.ALLOW
    for _, ruling in named:
        if (stricter(always, ruling) if always else ruling).verdict is not usual:
            return ruling._replace(verdict=Verdict.ASK, reason="the verdict depends on the call's arguments")
    return otherwise


def _built_in(name: str) -> Ruling:
    if name in HOST_TOOLS:
        return built_in("tool", Verdict.ASK, name, "it acts outside the sandbox, so it always needs approval")
    for pattern in BUILT_IN_TOOLS:
        if glob_matches(tuple(pattern.split("*")), name):
            return built_in("tool", Verdict.ALLOW, pattern, "a built-in tool is judged by what it touches")
    return built_in("tool", Verdict.ASK, None, "Pinfold cannot see what an outside tool touches")
