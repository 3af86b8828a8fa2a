"""Write a grant file whose rules and comments hold text that nobody has vetted."""

from collections.abc import Iterable, Mapping, Sequence

from pinfold.base.text import one_line
from pinfold_authority.conditions import Condition
from pinfold_authority.fields import MAX_STRING
from pinfold_authority.paths import escape, within
from pinfold_authority.policy import VERSION, Rule, check_rule
from pinfold_authority.verdicts import KINDS, Kind, Verdict

_MAX_COMMENT = 400


def require_writable(rule: Rule) -> None:
    """Raise ValueError unless a policy file can hold the rule and would load with it."""
    if len(rule.match) > MAX_STRING:
        raise ValueError(f"a pattern may have {MAX_STRING:,} characters at most")
    if any("\ud800" <= character <= "\udfff" for character in rule.match):
        raise ValueError("it is not valid UTF-8, which a policy file must be")
    check_rule(rule)


def literal_pattern(path: str, workspace: str, home: str) -> str:
    """The pattern for exactly this absolute path, spelled so that it also serves in another checkout or account."""
    if within(path, workspace):
        name = escape(path[len(workspace) + 1 :])
        return "./" + name if name.startswith(("~", "!", " ")) else name or "."
    return "~" + escape(path[len(home) :]) if home != "/" and within(path, home) else escape(path)


def _string(text: str) -> str:
    """A TOML string in which nothing can end the string or act on a terminal."""
    spelled = ("\\" + each if each in '"\\' else each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
    return f'"{"".join(spelled)}"'


def render(
    heading: Sequence[str],
    rules: Mapping[Rule, Sequence[str]],
    defaults: Mapping[Kind, tuple[Verdict, str]],
    closing: Mapping[str, Iterable[str]],
) -> str:
    """Each rule and default comes with its comments. `closing` holds titled lists, which become comments too."""
    lines = [*map(_comment, heading), f"version = {VERSION}"]
    for kind in KINDS:
        table: list[str] = []
        if kind in defaults:
            verdict, why = defaults[kind]
            table += [_comment(why), f'default = "{verdict}"']
        for verdict in reversed(Verdict):
            if chosen := [rule for rule in rules if (rule.kind, rule.verdict) == (kind, verdict)]:
                entries = (line for rule in chosen for line in (*map(_comment, rules[rule]), _entry(rule)))
                table += [f"{verdict} = [", *(f"    {line}" for line in entries), "]"]
        if table:
            lines += ["", f"[{kind}]", *table]
    for title, items in closing.items():
        if listed := [_comment(f"- {item}") for item in items]:
            lines += ["", _comment(title), *listed]
    return "\n".join(lines) + "\n"


def shortened(text: str, limit: int = 120) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def _comment(text: str) -> str:
    return f"# {one_line(shortened(text, _MAX_COMMENT))}".rstrip()


def _entry(rule: Rule) -> str:
    more = f", reason = {_string(one_line(shortened(rule.reason, _MAX_COMMENT)))}" * bool(rule.reason)
    more += f", when = {_tests(rule.when)}" if rule.when else ""
    more += ", after_taint = true" * rule.after_taint
    return f"{{ match = {_string(rule.match)}{more} }}," if more else f"{_string(rule.match)},"


def _tests(conditions: Sequence[Condition]) -> str:
    return "{ " + ", ".join(f"{_string(name)}.{test} = {_value(value)}" for name, test, value in conditions) + " }"


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    return _string(value) if isinstance(value, str) else str(value).lower()
