"""Compile a query's tree to SQL over `e` (crew_events), `t` (crew_tasks) and `w` (work). Every value is a parameter."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from pinfold.crews.query import LABEL, TIMES, Compare, Join, Match, Node, Not, Query
from pinfold.crews.records import STATES, STATUS_OF
from pinfold.crews.storage import fold, utf8

_COLUMNS = {"task.status": "w.state", "task.created": "w.created"}
_STATUS_RANK = " ".join(f"WHEN '{state}' THEN {list(STATES).index(status)}" for state, status in STATUS_OF.items())


class Sql(NamedTuple):
    text: str
    values: tuple[object, ...] = ()


def _column(field: str) -> str:
    return _COLUMNS.get(field) or f"{field[0]}.{field.partition('.')[2]}"


def among(column: str, values: Iterable[object]) -> Sql:
    values = tuple(values)
    return Sql(f"{column} IN ({', '.join('?' * len(values))})", values)


def joined(operator: str, parts: Iterable[Sql]) -> Sql:
    # SQLite's parser has a stack of 100 places, and holds least when the deepest part comes first.
    parts = sorted(parts, key=lambda part: len(part.text) - len(part.text.lstrip("(")), reverse=True)
    text = f" {operator} ".join(part.text for part in parts) or str(int(operator == "AND"))
    return Sql(f"({text})" if parts[1:] else text, tuple(value for part in parts for value in part.values))


def where(node: Node, over_events: bool) -> Sql:
    if isinstance(node, Join):
        return joined(node.operator, (where(part, over_events) for part in node.parts))
    if isinstance(node, Not):
        # Unlike SQL's NOT, this is true of a test on something missing, such as the task of an event that has none.
        inner = where(node.part, over_events)
        return Sql(f"({inner.text}) IS NOT 1", inner.values)
    if isinstance(node, Compare):
        return Sql(f"{_column(node.field)} {node.operator} ?", (node.seconds + node.relative * time.time(),))
    if node.field == LABEL:
        node = node._replace(field="event.label" if over_events else "task.label")
    return _match(node)


def _match(match: Match) -> Sql:
    field, how, values = match
    column = _column(field)
    if how == "filled":
        empty = "IS NOT NULL" if field in TIMES else "NOT IN ('null', '\"\"', '[]', '{}')"
        return Sql(f"{column} {empty}")
    if field == "task.status":
        statuses = [each for each in STATES if (each in values if how == "in" else fold(values[0]) in each)]
        return among(column, (state for status in statuses for state in STATES[status]))
    if how == "contains":
        return Sql(f"crew_contains({column}, ?)", (utf8(fold(values[0])),))
    if field == "task.errors":
        return Sql(f"crew_holds({column}, ?)", (json.dumps(values),))
    others = filter(None, map(_as_json, values)) if field in ("task.result", "event.data") else ()
    return among(column, (*map(json.dumps, values), *others))


def _as_json(text: str) -> str | None:
    """How the number, boolean, list or object that `text` spells is stored."""
    try:
        value = json.loads(text)
        return None if value is None or isinstance(value, str) else json.dumps(value)
    except (ValueError, RecursionError):
        return None


def order(query: Query, arrival: tuple[str, ...], grouped: bool = False) -> str:
    """Ties go by `arrival`, in the direction of the last field. `grouped` rows go by the event that sorts first."""
    keys, direction = [], "ASC"
    for field, descends in query.order:
        key, direction = _column(field), "DESC" if descends else "ASC"
        if field == "task.id":
            key = "t.number"
        elif field == "task.status":
            key = f"CASE {key} {_STATUS_RANK} END"
        elif field == "event.task_id":
            key = "nullif(CAST(substr(e.task_id, 4) AS INTEGER), 0)"
        elif field not in TIMES:
            key = f"crew_sort_key({key})"
        if grouped:
            key = f"{'max' if descends else 'min'}({key})"
        keys.append(f"{key} {direction}" + " NULLS LAST" * (key != "e.created"))  # which an index could not serve
    return ", ".join(dict.fromkeys([*keys, *(f"{column} {direction}" for column in arrival)]))
