"""One set of a tool's arguments for each way in which the conditions on them can turn out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, product
from typing import Any

from pinfold_authority.conditions import Condition, satisfied
from pinfold_authority.inclusion.names import fresh_character
from pinfold_authority.inclusion.search import Search
from pinfold_authority.inclusion.texts import can_classify, text_classes


def is_complete(conditions: Iterable[Condition]) -> bool:
    """Does `argument_classes` reach every outcome? If not, it tries only likely values."""
    by_name = _by_name(conditions)
    tested_whole_and_by_field = any(name.startswith(f"{other}.") for name in by_name for other in by_name)
    return not tested_whole_and_by_field and all(can_classify(each) for each in by_name.values() if _has_glob(each))


def argument_classes(conditions: Iterable[Condition], search: Search) -> Iterator[dict[str, Any]]:
    by_name = _by_name(conditions)
    # Likely texts come first, so that a plain witness is found even where the globs are too many to classify.
    for all_texts in (False, True) if any(map(_has_glob, by_name.values())) else (False,):
        for values in product(*(_values(name, tests, all_texts, search) for name, tests in by_name.items())):
            search.spend(20)
            yield _nested(zip(by_name, values, strict=True))


def _by_name(conditions: Iterable[Condition]) -> dict[str, list[Condition]]:
    by_name: dict[str, list[Condition]] = {}
    for condition in dict.fromkeys(conditions):
        by_name.setdefault(condition.argument.removesuffix("?"), []).append(condition)
    return by_name


def _has_glob(conditions: Iterable[Condition]) -> bool:
    return any("glob" in each.test for each in conditions)


def _nested(pairs: Iterable[tuple[str, object]]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in pairs:
        *outer, last = name.split(".")
        level = arguments
        for key in outer:
            level[key] = dict(level[key]) if isinstance(level.get(key), dict) else {}
            level = level[key]
        if value is not None:
            level[last] = value
    return arguments


def _values(name: str, conditions: Sequence[Condition], all_texts: bool, search: Search) -> list[object]:
    def outcome(value: object) -> int:
        """Two bits for each test, set so that a list's outcome is the sum of its items'."""
        search.spend(4 * len(conditions))
        given = _nested([(name, value)])
        return sum(
            (satisfied([each], given, broadly=True) + 2 * (not satisfied([each], given, broadly=False))) << 2 * index
            for index, each in enumerate(conditions)
        )

    single: dict[int, object] = {}
    texts = text_classes(conditions, search) if all_texts and _has_glob(conditions) else ()
    for value in chain(_scalars(conditions), texts):
        single.setdefault(outcome(value), value)
    lists = {mask: [value] for mask, value in single.items()}
    for mask, value in single.items():
        search.spend(len(lists))
        for other, items in list(lists.items()):
            lists.setdefault(mask | other, [*items, value])
    return [single.get(mask, items) for mask, items in lists.items()]


def _scalars(conditions: Sequence[Condition]) -> Iterator[object]:
    """A value of each class, but for globs. For those, the likely texts, which make the plainest witnesses."""
    named: list[Any] = [
        item for each in conditions for item in (each.value if isinstance(each.value, tuple) else [each.value])
    ]
    texts = [each for each in named if isinstance(each, str)]
    numbers = sorted({each for each in named if not isinstance(each, str | bool)})
    yield from numbers
    yield from (edge for each in numbers for edge in (math.floor(each) + 1, math.ceil(each) - 1))
    yield from (math.nextafter(low, high) for low, high in pairwise(numbers) if max(-low, high) < 1e300)
    fresh = fresh_character(text + text.swapcase() for text in texts)
    padding = " " * (1 + max((len(text) - len(text.rstrip()) for text in texts), default=0))
    for text in texts:
        yield from (text, text.replace("**", f"{fresh}/{fresh}").replace("*", fresh))
        yield from (text.replace("*", filler) for filler in (fresh, "", f"{fresh}/{fresh}"))
        yield text + padding  # the same to a tool that trims it
    yield from (fresh, True, False, None, {})
