"""Tests on a tool's arguments.

A test has three outcomes: true, false, and None for an argument that cannot be compared. Deny and ask rules take
None for a match and allow rules do not, so doubt never widens anything.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import ge, gt, le, lt
from typing import Any, NamedTuple

from pinfold_authority.fields import Fault, string_of, suggest
from pinfold_authority.paths import glob_matches
from pinfold_authority.toml_lines import Where

BOUNDS: dict[str, Callable[[Any, Any], bool]] = {"at_least": ge, "at_most": le, "above": gt, "below": lt}
TESTS = ("is", "one_of", "none_of", "glob", "not_glob", *BOUNDS)
_OPPOSITE = {"none_of": "one_of", "not_glob": "glob"}
_SEPARATOR = r"([^A-Za-z0-9_.+-])"


class Condition(NamedTuple):
    """`is` holds a bool, a bound a number, and the rest a tuple, all of strings or all of numbers.

    Booleans have a test to themselves since Python takes True for 1, which would make two conditions equal.
    """

    argument: str  # dots lead into objects; a last `?` means that it may be left out
    test: str
    value: object


def parse_conditions(value: object, where: Where) -> tuple[Condition, ...]:
    if not isinstance(value, dict) or not value:
        raise Fault(where, "`when` takes a table of arguments; write it as in when = { amount = { at_most = 100 } }")
    found: list[Condition] = []
    for argument, tests in value.items():
        at = (*where, argument)
        if len(argument) > 256 or not re.fullmatch(r"[\w-]+(\.[\w-]+)*\??", argument):
            raise Fault(at, f'{argument[:80]!r} is not an argument\'s name; write it as in to, "payee.bank" or "cc?"')
        if not isinstance(tests, dict):
            tests = {"one_of" if isinstance(tests, list) else "is": tests}
        if not tests:
            raise Fault(at, f"nothing is tested of {argument}; use one of {', '.join(TESTS)}")
        found += (_condition(argument, test, operand, at) for test, operand in tests.items())
    return tuple(found)


def _condition(argument: str, test: str, operand: object, where: Where) -> Condition:
    if test not in TESTS:
        inner = f'for a field of an object, put the whole name in quotes, as in "{argument}.field"'
        raise Fault(where, f"unknown test {test[:80]!r} of {argument}; {suggest(test, TESTS)} ({inner})")
    if test in BOUNDS:
        if not _is_number(operand):
            raise Fault(where, f"{argument}: {test} takes a finite number; write it with no quotes")
        return Condition(argument, test, operand)
    if test == "is":
        if isinstance(operand, bool):
            return Condition(argument, test, operand)
        test, operand = "one_of", [operand]
    items = operand if isinstance(operand, list) else [operand]
    if not items:
        raise Fault(where, f"{argument}: the list is empty; fill it in or remove the rule")
    if "glob" in test or isinstance(items[0], str):
        for item in items:
            if "**" in string_of(item, where).removesuffix("**") and "glob" in test:
                raise Fault(where, f"{argument}: ** may only end a pattern; use * elsewhere")
    elif not all(map(_is_number, items)):
        raise Fault(where, f"{argument}: compare with true, false, or either texts or finite numbers; quote a date")
    return Condition(argument, test, tuple(items))


def describe(conditions: Iterable[Condition]) -> str:
    """As in `amount at_most 100 and to one_of ["a", "b"]`."""
    from json import dumps

    def one(argument: str, test: str, value: object) -> str:
        if isinstance(value, tuple) and len(value) == 1:
            test, value = {"one_of": "is", "none_of": "is not"}.get(test, test), value[0]
        return f"{argument} {test} {dumps(value, ensure_ascii=False)}"

    return " and ".join(one(*each) for each in conditions)


def satisfied(conditions: Iterable[Condition], arguments: Mapping[str, object], *, broadly: bool) -> bool:
    """Broadly, as for deny and ask, each test may hold of some value. Otherwise each must hold of every value."""
    for condition in conditions:
        name = condition.argument
        values = _values(arguments, name.removesuffix("?").split("."), optional=name.endswith("?"))
        outcomes = (holds(condition, value) for value in values)
        if not (any(each is not False for each in outcomes) if broadly else all(outcomes)):
            return False
    return True


def _values(arguments: object, path: Sequence[str], optional: bool) -> list[object]:
    """What stands at the path, with lists taken apart at each step."""
    values = [arguments]
    for key in path:
        found = (
            value.get(key) if isinstance(value, Mapping) else None if value is None else NotImplemented
            for value in values
        )
        values = [item for each in found for item in ((each or [None]) if isinstance(each, list | tuple) else [each])]
    return [value for value in values if value is not None or not optional]


def holds(condition: Condition, value: object) -> bool | None:
    """The outcome for one value."""
    test = _OPPOSITE.get(condition.test, condition.test)
    outcome = _compare(test, condition.value, value)
    return outcome if outcome is None or test == condition.test else not outcome


def _compare(test: str, operand: Any, value: object) -> bool | None:
    if test == "is":
        return value is operand if isinstance(value, bool) else None
    if test in BOUNDS:
        return BOUNDS[test](value, operand) if _is_number(value) else None
    if not isinstance(operand[0], str):
        return value in operand if _is_number(value) else None
    if not isinstance(value, str):
        return None
    if test == "one_of":
        return True if value in operand else None if folded(value) in map(folded, operand) else False
    if re.search(r"(?:^|/)\.\.(?:/|$)", value):  # as a path or a URL, it could lead anywhere
        return None
    if any(_fits(pattern, value) for pattern in operand):
        return True
    loosely = (
        glob_matches(tuple(each.split("*")), value) or glob_matches(tuple(folded(each).split("*")), folded(value))
        for each in operand
    )
    return None if any(loosely) else False


def _fits(pattern: str, text: str) -> bool:
    """`*` stays within a word, or `*@example.org` would allow `eve@elsewhere.net,bob@example.org`."""
    open_ended = pattern.endswith("**")
    wanted = re.split(_SEPARATOR.replace("^", "^*"), pattern)
    found = re.split(_SEPARATOR, text, maxsplit=len(wanted))
    if len(found) < len(wanted) or (len(found) > len(wanted) and not open_ended):
        return False
    return all(glob_matches(tuple(each.split("*")), part) for each, part in zip(wanted, found, strict=False))


def is_in_word(character: str) -> bool:
    """Can a `*` cover it?"""
    return not re.match(_SEPARATOR, character)


def folded(text: str) -> str:
    """Whether these differences matter is known only to the tool."""
    from unicodedata import normalize

    return normalize("NFKC", text).casefold().strip()


def _is_number(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int) and not isinstance(value, bool)
