"""Files of expected verdicts."""

from pathlib import Path
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.gate.governance import Governance
from pinfold.gate.toolbox import with_defaults
from pinfold.settings.toml_files import read_text
from pinfold_authority.fields import Fault, flag_of, string_of, suggest, table_of
from pinfold_authority.toml_lines import Where, line_of, lines_of
from pinfold_authority.toml_text import load_toml
from pinfold_authority.verdicts import KINDS, Decision, Kind, Verdict, strictest

VERSION = 1
_KEYS = ("name", *KINDS, "expect", "rule", "tainted", "arguments", "acts")
_VERDICTS = [each.value for each in Verdict]


class Case(NamedTuple):
    file: str
    line: int
    name: str
    kind: Kind
    target: str
    expect: str
    rule: str  # the rule that must decide, if that matters
    tainted: bool
    arguments: dict[str, Any] | None
    acts: bool | None  # whether the tool declares that it sends or changes anything


class Trial(NamedTuple):
    case: Case
    decision: Decision

    @property
    def passed(self) -> bool:
        return self.decision.verdict == self.case.expect and self.case.rule in ("", self.decision.rule)


def load_cases(file: Path) -> list[Case]:
    text = read_text(file)
    try:
        document = load_toml(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: not valid TOML: {error}; check quotes, commas and brackets") from None
    try:
        entries = table_of(document, (), ("version", "case")).get("case")
        if not entries or not isinstance(entries, list):
            raise Fault(("case",), 'there are no cases; add [[case]], then as in shell = "ls" and expect = "allow"')
        if type(document.get("version")) is not int or document["version"] != VERSION:
            raise Fault(("version",), f"missing or unknown version; start the file with version = {VERSION}")
        lines = lines_of(text)
        return [
            case
            for index, entry in enumerate(entries)
            for case in _cases(entry, ("case", index), str(file), lines.get(("case", index), 1))
        ]
    except Fault as fault:
        raise ConfigError(f"{file}:{line_of(text, fault.where)}: {fault.problem}") from None


def _cases(entry: object, where: Where, file: str, line: int) -> list[Case]:
    table = table_of(entry, where, _KEYS)
    kinds = [kind for kind in KINDS if kind in table]
    if len(kinds) != 1:
        raise Fault(where, f"a case has one kind of target; give exactly one of {', '.join(KINDS)}")
    kind, expect, arguments = kinds[0], table.get("expect", ""), table.get("arguments")
    if expect not in _VERDICTS:
        raise Fault((*where, "expect"), f"case.expect must be a verdict; {suggest(expect, _VERDICTS)}")
    if arguments is not None and (kind != "tool" or not isinstance(arguments, dict)):
        raise Fault((*where, "arguments"), 'arguments is a table, and only for a tool; write arguments = { to = "x" }')
    given = table[kind] if isinstance(table[kind], list) else [table[kind]]
    targets = [string_of(each, (*where, kind)) for each in given]
    if not targets or not all(target.strip() for target in targets):
        raise Fault((*where, kind), f"case.{kind} is empty, so it would test nothing; fill it in")
    name, rule = (string_of(table.get(key, ""), (*where, key)) for key in ("name", "rule"))
    tainted = flag_of(table.get("tainted", False), (*where, "tainted"))
    if "acts" in table and kind != "tool":
        raise Fault((*where, "acts"), "acts describes a tool; remove it")
    acts = flag_of(table["acts"], (*where, "acts")) if "acts" in table else None
    return [Case(file, line, name, kind, target, expect, rule, tainted, arguments, acts) for target in targets]


def try_cases(cases: list[Case], governance: Governance) -> list[Trial]:
    clean = governance.authority
    tainted = clean.after_taint() if any(case.tainted for case in cases) else clean
    trials = []
    for case in cases:
        authority = tainted if case.tainted else clean
        try:
            if case.arguments is None and case.acts is None:
                decision = strictest(authority.judge(case.kind, case.target, governance.resolve))
            else:
                decision = authority.judge_tool(
                    case.target, with_defaults(case.target, case.arguments or {}), acts=case.acts
                )
        except ValueError as error:
            raise ConfigError(f"{case.file}:{case.line}: cannot judge that {case.kind} target: {error}") from None
        trials.append(Trial(case, decision))
    return trials
