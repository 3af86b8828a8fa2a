"""Parse a query into a tree. docs/queries.md gives the language."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from difflib import get_close_matches
from typing import Literal, NamedTuple, TypeVar

from pinfold.crews.query_tokens import Bound, QueryError, Token, tokens
from pinfold.crews.records import STATES, Status

MAX_LENGTH, MAX_DEPTH, MAX_TESTS, MAX_VALUES, MAX_ORDERS = 20_000, 20, 200, 5_000, 8

TIMES = ("task.created", "task.started", "task.finished", "event.created")
FIELDS = (
    *(f"task.{name}" for name in ("id", "label", "status", "assignee", "content", "result", "errors")),
    *(f"event.{name}" for name in ("name", "data", "agent_id", "task_id", "label")),
    *TIMES,
)
LABEL = "label"  # the field of a bare word: the event's label in a query over events, otherwise the task's

_KEYWORDS = ("AND", "OR", "NOT", "IN", "IS", "EMPTY", "ORDER", "BY", "ASC", "DESC", "LIMIT")
_COMPARISONS = ("<", "<=", ">", ">=")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_T = TypeVar("_T")


class Match(NamedTuple):
    field: str
    how: Literal["in", "contains", "filled"]
    values: tuple[str, ...] = ()


class Compare(NamedTuple):
    field: str
    operator: str
    seconds: float
    relative: bool  # to the moment at which the query runs


class Not(NamedTuple):
    part: "Node"


class Join(NamedTuple):
    operator: Literal["AND", "OR"]
    parts: tuple["Node", ...]


Node = Match | Compare | Not | Join


def _tests(node: Node) -> Iterator[Match | Compare]:
    if isinstance(node, Not):
        yield from _tests(node.part)
    elif isinstance(node, Join):
        for part in node.parts:
            yield from _tests(part)
    else:
        yield node


class Query(NamedTuple):
    where: Node
    order: tuple[tuple[str, bool], ...] = ()  # each field, and whether it descends
    limit: int | None = None

    def mentions(self, noun: Literal["task", "event"]) -> bool:
        fields = (*(test.field for test in _tests(self.where)), *(field for field, _ in self.order))
        return any(field.startswith(noun) for field in fields)

    def labels(self) -> set[str]:
        """Those that it names in full."""
        matches = (test for test in _tests(self.where) if isinstance(test, Match) and test.how == "in")
        return {value for match in matches if match.field.endswith(LABEL) for value in match.values}

    def follows_clock(self) -> bool:
        return any(isinstance(test, Compare) and test.relative for test in _tests(self.where))

    def narrowed(self, field: str, *values: str) -> "Query":
        return self._replace(where=Join("AND", (Match(field, "in", values), self.where)))

    def about(self, field: Literal["task.id", "event.task_id"], task_id: str) -> "Query":
        """Narrowed to one task, and without the other ids that it lists, which could be thousands."""
        return self._replace(where=_without_others(self.where, task_id)).narrowed(field, task_id)

    def with_status(self, *statuses: Status) -> "Query":
        return self.narrowed("task.status", *statuses)

    def at_most(self, limit: int) -> "Query":
        return self._replace(limit=limit if self.limit is None else min(limit, self.limit))

    def required(self) -> list[Match]:
        """Equalities that every match satisfies, by which an index can find it."""
        return _required(self.where)


def _without_others(node: Node, task_id: str) -> Node:
    if isinstance(node, Join):
        return node._replace(parts=tuple(_without_others(part, task_id) for part in node.parts))
    if isinstance(node, Match) and node.how == "in" and node.field in ("task.id", "event.task_id"):
        return node._replace(values=(task_id,) * (task_id in node.values))
    return node


def _required(node: Node) -> list[Match]:
    if not isinstance(node, Join):
        return [node] if isinstance(node, Match) and node.how == "in" else []
    each = [_required(part) for part in node.parts]
    if node.operator == "AND":
        return [match for matches in each for match in matches]
    by_field = [{match.field: match.values for match in matches} for matches in each]
    shared = [field for field in by_field[0] if all(field in part for part in by_field)]
    return [Match(field, "in", tuple(value for part in by_field for value in part[field])) for field in shared]


def parse(query: str | Query, bound: Bound | None = None) -> Query:
    """Raises `QueryError`. An empty query matches everything."""
    if isinstance(query, Query):
        return query
    if len(query) > MAX_LENGTH:
        raise QueryError(query, MAX_LENGTH, f"a query holds at most {MAX_LENGTH} characters; shorten it")
    return _Parser(query, bound or {}).query()


class _Parser:
    def __init__(self, text: str, bound: Bound) -> None:
        self._text, self._tokens = text, tokens(text, bound)
        self._next = next(self._tokens)
        self._tests = self._values = 0

    def query(self) -> Query:
        where = Join("AND", ()) if self._next.kind == "end" or self._sees("ORDER", "LIMIT") else self._any(0)
        order, limit, expected = [], None, "AND, OR, ORDER BY or LIMIT; put quotes around a value that has spaces"
        if self._takes("ORDER"):
            self._expect("BY")
            start, order, expected = self._next, self._separated(",", self._order), "ASC, DESC, a comma or LIMIT"
            if len(order) > MAX_ORDERS:
                raise self._error(f"order by at most {MAX_ORDERS} fields", start)
        if self._takes("LIMIT"):
            if not re.fullmatch("[0-9]{1,18}", self._next.text):
                raise self._error("expected a whole number, as in LIMIT 10")
            limit, expected = int(self._take().text), "nothing after the limit"
        if self._next.kind != "end":
            raise self._error("this ) closes nothing; remove it" if self._sees(")") else f"expected {expected}")
        return Query(where, tuple(order), limit)

    def _order(self) -> tuple[str, bool]:
        return self._field(self._take()), not self._takes("ASC") and self._takes("DESC")

    def _any(self, depth: int) -> Node:
        parts = self._separated("OR", lambda: self._all(depth))
        return Join("OR", tuple(parts)) if parts[1:] else parts[0]

    def _all(self, depth: int) -> Node:
        parts = self._separated("AND", lambda: self._term(depth))
        return Join("AND", tuple(parts)) if parts[1:] else parts[0]

    def _term(self, depth: int) -> Node:
        if self._sees("NOT", "(") and depth == MAX_DEPTH:
            raise self._error(f"parentheses and NOT nest at most {MAX_DEPTH} deep; flatten the query")
        if self._takes("NOT"):
            return Not(self._term(depth + 1))
        if self._takes("("):
            inner = self._any(depth + 1)
            self._expect(")")
            return inner
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise self._error(f"a query holds at most {MAX_TESTS} tests; use IN (...) for many values")
        first = self._value("a field or a label")
        if self._sees("=", "!=", "~", "!~", *_COMPARISONS, "IN", "IS") or (
            first.kind == "word" and first.text.lower().startswith(("task.", "event."))
        ):
            return self._test(self._field(first))
        return Match(LABEL, "in", (first.text,))

    def _test(self, field: str) -> Node:
        if self._takes("IS"):
            filled = self._takes("NOT")
            self._expect("EMPTY")
            return Match(field, "filled") if filled else Not(Match(field, "filled"))
        if field in TIMES:
            if not self._sees(*_COMPARISONS):
                raise self._error(f"{field} is a time; use <, <=, >, >= or IS EMPTY")
            return Compare(field, self._take().text, *self._time(self._value("a time")))
        negated = self._sees("!=", "!~", "NOT")
        if self._takes("~", "!~"):
            match = Match(field, "contains", (self._value("a value").text,))
        elif self._takes("=", "!="):
            match = Match(field, "in", self._checked(field, self._value("a value")))
        elif self._takes("NOT") or self._sees("IN"):
            match = Match(field, "in", self._list(field))
        else:
            raise self._error(f"expected =, !=, ~, !~, IN, NOT IN or IS after {field}")
        return Not(match) if negated else match

    def _list(self, field: str) -> tuple[str, ...]:
        def member() -> tuple[str, ...]:
            return self._checked(field, self._take() if self._next.kind == "list" else self._value("a value"))

        self._expect("IN")
        self._expect("(")
        members = [] if self._sees(")") else self._separated(",", member)
        self._expect(")")
        return tuple(value for values in members for value in values)

    def _checked(self, field: str, token: Token) -> tuple[str, ...]:
        values = token.members if token.kind == "list" else (token.text,)
        self._values += len(values)
        if self._values > MAX_VALUES:
            raise self._error(f"a query holds at most {MAX_VALUES} values; select by label instead", token)
        if field == "task.status" and not STATES.keys() >= set(values):
            raise self._error(f"not a status; use one of {', '.join(STATES)}", token)
        return values

    def _time(self, token: Token) -> tuple[float, bool]:
        if ago := re.fullmatch(r"-([0-9]{1,12}(?:\.[0-9]+)?)([smhdw])", token.text):
            return -float(ago[1]) * _UNITS[ago[2]], True
        try:
            return datetime.fromisoformat(token.text).timestamp(), False
        except (ValueError, OverflowError, OSError):
            raise self._error("not a time; write 2030-01-31, 2030-01-31T09:30 or -30m (s, m, h, d, w)", token) from None

    def _field(self, token: Token) -> str:
        name = token.text.lower()
        if token.kind != "word":
            raise self._error("expected a field, such as task.label", token)
        if name in FIELDS:
            return name
        close = [field for field in FIELDS if field.endswith(f".{name}")] or get_close_matches(name, FIELDS, 1)
        remedy = f"did you mean {' or '.join(close)}?" if close else f"use one of {', '.join(FIELDS)}"
        raise self._error(f"not a field; {remedy}", token)

    def _value(self, what: str) -> Token:
        if self._next.kind == "list":
            raise self._error("this is a list; put it inside IN (...)")
        if self._sees(*_KEYWORDS):
            raise self._error(f"expected {what}; put quotes around a keyword that is meant as one")
        if self._next.kind not in ("word", "text"):
            raise self._error(f"expected {what}")
        return self._take()

    def _separated(self, separator: str, read: Callable[[], _T]) -> list[_T]:
        parts = [read()]
        while self._takes(separator):
            parts.append(read())
        return parts

    def _sees(self, *texts: str) -> bool:
        return self._next.kind in ("word", "symbol") and self._next.text.isascii() and self._next.text.upper() in texts

    def _takes(self, *texts: str) -> bool:
        if seen := self._sees(*texts):
            self._take()
        return seen

    def _take(self) -> Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _expect(self, text: str) -> None:
        if not self._takes(text):
            raise self._error(f"expected {text}")

    def _error(self, problem: str, token: Token | None = None) -> QueryError:
        return QueryError(self._text, (token or self._next).offset, problem)
