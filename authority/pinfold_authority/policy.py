"""The policy format. A rule is enforced as documented, or refused here."""

import re
from typing import Any, NamedTuple

from pinfold_authority.administration import Demands, parse_demands
from pinfold_authority.builtin import is_provider_key
from pinfold_authority.conditions import Condition, parse_conditions
from pinfold_authority.credentials import Credential, parse_credentials
from pinfold_authority.devices import Devices, parse_devices
from pinfold_authority.fields import TOP_LEVEL, Fault, entries_of, flag_of, label, string_of, suggest, table_of
from pinfold_authority.host_commands import HostCommand, parse_host_commands
from pinfold_authority.limits import Limits, parse_limits
from pinfold_authority.paths import PathPattern
from pinfold_authority.presets import PACKAGE_PRESETS, PRESETS
from pinfold_authority.taint_settings import TaintSettings, parse_named
from pinfold_authority.toml_lines import Where, line_of
from pinfold_authority.verdicts import KINDS, Kind, Verdict

VERSION = 1
MAX_CHARACTERS = 1 << 20
MAX_RULES = 10_000

_VERDICTS = tuple(verdict.value for verdict in Verdict)
_MORE_KEYS = {"read": ("outside",), "net": ("presets", "outside")}


class PolicyError(ValueError):
    """A policy cannot be loaded. The message is one line: file, line, cause and remedy."""

    def __init__(self, file: str, line: int, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}")
        self.file, self.line, self.problem = file, line, problem


class Rule(NamedTuple):
    kind: Kind
    verdict: Verdict
    match: str
    reason: str = ""
    approval: str = ""
    preset: str = ""  # the preset that it comes from, if any
    second_person: str = ""  # the group from which someone else must approve
    after_taint: bool = False  # an allow rule that still holds once the session has taken in outside content
    when: tuple[Condition, ...] = ()  # tests on a tool's arguments, all of which must hold


class Policy(NamedTuple):
    """One file's rules. Whether they grant or only narrow depends on where the policy is used."""

    name: str
    rules: tuple[Rule, ...] = ()
    defaults: tuple[tuple[Kind, Verdict], ...] = ()
    env_pass: frozenset[str] | None = None  # None when the file is silent, which as a ceiling is no objection
    limits: Limits = Limits()
    devices: Devices = Devices()
    credentials: tuple[Credential, ...] = ()
    demands: Demands = Demands()
    host_commands: tuple[HostCommand, ...] = ()
    taint: TaintSettings = TaintSettings()


def parse_policy(text: str, name: str, *, ceiling: bool = False, of_host: bool = False) -> Policy:
    """Read a policy. `name` stands for it in errors and decisions.

    A ceiling may hold no credential, and only the administrator's files may list host commands.
    """
    from pinfold_authority.toml_text import load_toml  # a start with no policy file does without it

    if len(text) > MAX_CHARACTERS:
        raise PolicyError(name, 1, f"a policy may hold {MAX_CHARACTERS:,} characters; use fewer, wider patterns")
    text = text.removeprefix("\ufeff")
    try:
        return _policy(load_toml(text), name, ceiling, of_host)
    except Fault as fault:
        raise PolicyError(name, line_of(text, fault.where), fault.problem) from None
    except RecursionError:
        raise PolicyError(name, 1, "values are nested too deeply; a rule list holds strings and flat tables") from None
    except ValueError as error:
        raise _syntax_error(text, name, str(error)) from None


def _syntax_error(text: str, name: str, message: str) -> PolicyError:
    lines = text.rstrip().split("\n")
    found = re.search(r"\(at line (\d+)", message)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    if "has more than" in message:
        remedy = "shorten it"
    elif re.search("[\u2018\u2019\u201c\u201d\xa0]", lines[number - 1]):
        remedy = "replace typographic quotes and no-break spaces with plain ones"
    elif "\\" in lines[number - 1]:
        remedy = "put text that holds a backslash in 'single quotes'"
    elif "twice" in message or "overwrite" in message:
        remedy = "give each table and key once, and merge the lists"
    else:
        remedy = 'check quotes, commas and brackets, as in deny = ["a", "b"]'
    return PolicyError(name, number, f"not valid TOML: {message.partition(' (at ')[0][:200]}; {remedy}")


def _policy(document: dict[str, Any], name: str, ceiling: bool, of_host: bool) -> Policy:
    version = document.get("version", VERSION)
    if type(version) is not int or version != VERSION:
        raise Fault(("version",), f"unknown policy version; write version = {VERSION} with no quotes, or upgrade")
    table_of(document, (), TOP_LEVEL)
    if ceiling and "credential" in document:
        raise Fault(("credential",), "a ceiling cannot grant a credential; move it to your own policy.toml")
    if not of_host and "host_command" in document:
        raise Fault(("host_command",), "only the administrator lists host commands; ask for it in /etc/pinfold")
    rules: list[Rule] = []
    defaults: list[tuple[Kind, Verdict]] = []
    for kind in KINDS:
        table = table_of(document.get(kind, {}), (kind,), (*_VERDICTS, "default", *_MORE_KEYS.get(kind, ())))
        if "default" in table:
            if table["default"] not in _VERDICTS:
                raise Fault(
                    (kind, "default"), f"{kind}.default is not a verdict; {suggest(table['default'], _VERDICTS)}"
                )
            defaults.append((kind, Verdict(table["default"])))
        for verdict in Verdict:
            for where, entry in entries_of(table, (kind, verdict.value)):
                if len(rules) == MAX_RULES:
                    raise Fault(where, f"a policy may hold {MAX_RULES:,} rules; use fewer, wider patterns")
                rules.append(_rule(kind, verdict, entry, where))
        for preset in dict.fromkeys(_preset(entry, where) for where, entry in entries_of(table, (kind, "presets"))):
            rules += preset_rules(preset)
    env = table_of(document.get("env", {}), ("env",), ("pass",))
    passed = frozenset(_variable(entry, where) for where, entry in entries_of(env, ("env", "pass")))
    return Policy(
        name,
        tuple(rules),
        tuple(defaults),
        passed if "pass" in env else None,
        parse_limits(document.get("limits", {})),
        parse_devices(document.get("devices", {})),
        parse_credentials(document.get("credential", [])),
        parse_demands(document),
        parse_host_commands(document),
        TaintSettings(_outside(document, "read"), _outside(document, "net"), parse_named(document)),
    )


def preset_rules(preset: str) -> list[Rule]:
    holds = preset in PACKAGE_PRESETS
    return [Rule("net", Verdict.ALLOW, f"{host}:443", preset=preset, after_taint=holds) for host in PRESETS[preset]]


def _outside(document: dict[str, Any], kind: Kind) -> tuple[str, ...]:
    patterns: list[str] = []
    for where, entry in entries_of(document.get(kind, {}), (kind, "outside")):
        if len(patterns) == MAX_RULES:
            raise Fault(where, f"{kind}.outside may hold {MAX_RULES:,} entries; use fewer, wider patterns")
        patterns.append(string_of(entry, where))
        try:
            check_rule(Rule(kind, Verdict.ASK, patterns[-1]))
        except ValueError as error:
            raise Fault(where, f"{kind}.outside {patterns[-1][:80]!r}: {error}") from None
    return tuple(patterns)


def _preset(entry: object, where: Where) -> str:
    name = string_of(entry, where)
    if name not in PRESETS:
        raise Fault(where, f"there is no preset named {name[:80]!r}; {suggest(name, list(PRESETS))}")
    return name


def _rule(kind: Kind, verdict: Verdict, entry: object, where: Where) -> Rule:
    if isinstance(entry, dict):
        table = dict(table_of(entry, where, ("match", "reason", "approval", "second_person", "after_taint", "when")))
        if "when" in table and kind != "tool":
            raise Fault(where, "`when` tests a tool's arguments, so it belongs in a [tool] rule; remove it")
        if "after_taint" in table and verdict is not Verdict.ALLOW:
            raise Fault(where, f"after_taint belongs to an allow rule; move this entry to {kind}.allow")
        when = parse_conditions(table.pop("when"), (*where, "when")) if "when" in table else ()
        after_taint = flag_of(table.pop("after_taint", False), (*where, "after_taint"))
        if "second_person" in table and verdict is not Verdict.ASK:
            raise Fault(where, f"second_person belongs to an ask rule; move this entry to {kind}.ask")
        if not re.fullmatch(r"[^\s:,]{1,256}", string_of(table.get("second_person", "-"), where)):
            raise Fault(where, "second_person takes one group's name; correct it")
        if "match" not in table:
            raise Fault(where, f'an entry of {label(where)} has no pattern; add match = "..."')
        texts: dict[str, Any] = {key: string_of(value, (*where, key)) for key, value in table.items()}
        rule = Rule(kind, verdict, after_taint=after_taint, when=when, **texts)
        where = (*where, "match")
    else:
        rule = Rule(kind, verdict, string_of(entry, where))
    try:
        check_rule(rule)
    except ValueError as error:
        raise Fault(where, f"{kind}.{verdict} {rule.match[:80]!r}: {error}") from None
    return rule


def check_rule(rule: Rule) -> None:
    """Raise ValueError unless the rule's pattern can be enforced as it is written."""
    if not rule.match.strip():
        raise ValueError("the pattern is empty; fill it in or remove it")
    if rule.kind == "shell":
        from pinfold_authority.shell.judge import ShellPattern

        ShellPattern(rule.match)
    elif rule.match != rule.match.strip():
        raise ValueError("the pattern starts or ends with white space; remove it")
    elif rule.kind == "net":
        from pinfold_authority.hosts import HostPattern

        HostPattern.parse(rule.match, rule.verdict is Verdict.ALLOW)
    elif rule.kind == "tool":
        from pinfold_authority.tool_rules import parse_tool_pattern

        parse_tool_pattern(rule.match)
    elif re.search(r"[\x00-\x1f]", rule.match):
        raise ValueError("the path holds a control character; use / between folders, and * for an odd character")
    else:
        PathPattern.parse(rule.match)


def _variable(entry: object, where: Where) -> str:
    name = string_of(entry, where)
    if not (name.isascii() and name.isidentifier()):
        # Shown only up to `=`, since what follows may be a secret.
        raise Fault(where, f"env.pass {name.partition('=')[0][:80]!r}: list whole names, with no wildcard or value")
    if is_provider_key(name):
        raise Fault(where, f"env.pass {name!r}: a model provider's key never enters the sandbox; remove it")
    return name
