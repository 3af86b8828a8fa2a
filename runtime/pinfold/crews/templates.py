"""Fill `{{ ... }}` in roles and tasks. A template is parsed whole before any value is known, so none is expanded."""

import json
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import jmespath
from jmespath.parser import ParsedResult

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.crews.bounded_path import TooMuchWork, search
from pinfold.crews.finder import Finder
from pinfold.crews.query import Query, parse
from pinfold.crews.query_tokens import QueryError
from pinfold.crews.records import Event, Task

MAX_OUTPUT, MAX_ROWS, MAX_NESTING = 400_000, 10_000, 4
FUNCTIONS = tuple(f"find_{noun}{plural}" for noun in ("result", "task", "event") for plural in ("", "s"))

_HEAD = re.compile(r"\{\{\s*([^\W\d][\w-]*)(\s*\()?")
_BRACES = re.compile(r"""\{\{\s*(['"])\{\{\1\s*\}\}""")
_LITERAL = "{{ '{{' }}"


class TemplateError(ConfigError):
    def __init__(self, text: str, offset: int, problem: str) -> None:
        self.line, self.column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        super().__init__(f"template, line {self.line}, column {self.column}: {one_line(problem)}")


class Rendered(NamedTuple):
    text: str
    taint: tuple[str, ...]  # of all that was looked up; the session that is given the text must take it in


class _Hole(NamedTuple):
    start: int
    end: int
    name: str
    query: tuple[int, int] | None  # where it stands, if this is a call
    inner: tuple["_Hole", ...]
    path: ParsedResult | None


def literal_words(template: str) -> str:
    """What its author wrote out. A word that touches a hole is left out: half of an address is another address."""
    marked = "".join(piece if isinstance(piece, str) else "\0" for piece in _pieces(template))
    return " ".join(word for word in marked.split() if "\0" not in word)


def check(template: str, names: Collection[str]) -> list[Query]:
    """Raise the errors that need no board, and return the queries that have nothing to bind."""
    queries = []
    pending = [piece for piece in _pieces(template) if isinstance(piece, _Hole)]
    for hole in pending:
        pending += hole.inner
        if hole.query is None:
            _require_name(template, hole, names)
        elif not hole.inner:
            try:
                queries.append(parse(template[slice(*hole.query)]))
            except QueryError as error:
                raise TemplateError(template, hole.query[0] + error.column - 1, error.problem) from None
    return queries


def render(template: str, values: Mapping[str, Any], find: Finder, limit: int = MAX_OUTPUT) -> Rendered:
    """`values` holds JSON, in which a `Task` or an `Event` brings its taint. Raises `TemplateError`."""
    filler, texts, room, offset = _Filler(template, values, find), [], limit, 0
    for piece in _pieces(template):
        if isinstance(piece, _Hole):
            offset, piece = piece.start, _text(filler.value(piece), room)
        texts.append(piece)
        if (room := room - len(piece)) < 0:
            raise TemplateError(template, offset, f"the text passes {limit} characters; add a LIMIT, or pick fields")
    return Rendered("".join(texts), tuple(filler.taint))


def _text(value: Any, room: int) -> str:
    """Stops soon after `room` characters: a short path can describe an enormous value."""
    if isinstance(value, str):
        return value
    chunks = []
    for chunk in json.JSONEncoder(ensure_ascii=False, default=str).iterencode(value):
        chunks.append(chunk)
        if (room := room - len(chunk)) < 0:
            break
    return "".join(chunks)


def _require_name(template: str, hole: _Hole, names: Collection[str]) -> None:
    if hole.name not in names:
        close = get_close_matches(hole.name, list(names), 1)
        remedy = f"did you mean {close[0]}?" if close else f"give it a value, or write {_LITERAL} for plain braces"
        raise TemplateError(template, hole.start, f"unknown name {hole.name!r}; {remedy}")


def _pieces(text: str) -> list[str | _Hole]:
    pieces: list[str | _Hole] = []
    at = 0
    while (start := text.find("{{", at)) >= 0:
        pieces.append(text[at:start])
        if braces := _BRACES.match(text, start):
            pieces.append("{{")
            at = braces.end()
        elif text.startswith("{{{", start) and not _BRACES.match(text, start + 2):  # as in {{{ name }}: 1}
            pieces.append("{")
            at = start + 1
        else:
            pieces.append(hole := _hole(text, start, 0))
            at = hole.end
    return [*pieces, text[at:]]


def _hole(text: str, start: int, nesting: int) -> _Hole:
    if not (head := _HEAD.match(text, start)):
        raise TemplateError(text, start, f"expected a name or a call after {{{{; write {_LITERAL} for plain braces")
    if nesting > MAX_NESTING:
        raise TemplateError(text, start, f"calls nest at most {MAX_NESTING} deep; pass a value by name")
    at, query = head.end(), None
    inner: list[_Hole] = []
    if head[2]:
        if head[1] not in FUNCTIONS:
            raise TemplateError(text, head.start(1), f"unknown function {head[1]!r}; use {', '.join(FUNCTIONS)}")
        query = (at, _query_end(text, at, inner, nesting))
        at = query[1] + 1
    end = _path_end(text, at, start)
    try:
        path = jmespath.compile(f"value {text[at:end]}") if text[at:end].strip() else None
    except (ValueError, RecursionError):
        problem = f"`{text[at:end].strip()[:60]}` is not JMESPath; write, for example, .field or [*].field"
        raise TemplateError(text, at, problem) from None
    return _Hole(start, end + 2, head[1], query, tuple(inner), path)


def _query_end(text: str, start: int, inner: list[_Hole], nesting: int) -> int:
    at, depth, quote = start, 0, ""
    while at < len(text):
        if text.startswith("{{", at):
            inner.append(_hole(text, at, nesting + 1))
            at = inner[-1].end
            continue
        if quote and text[at] == "\\":
            at += not text.startswith("{{", at + 1)
        elif quote:
            quote = "" if text[at] == quote else quote
        elif text[at] in "\"'":
            quote = text[at]
        elif (depth := depth + (text[at] == "(") - (text[at] == ")")) < 0:
            return at
        at += 1
    raise TemplateError(text, start - 1, f"this call is never closed; add a {quote or ')'}")


def _path_end(text: str, at: int, start: int) -> int:
    depth, quote = 0, ""
    while at < len(text):
        if quote and text[at] == "\\":
            at += 1
        elif quote:
            quote = "" if text[at] == quote else quote
        elif text[at] in "\"'`":
            quote = text[at]
        elif depth <= 0 and text.startswith("}}", at):
            return at
        else:
            depth += (text[at] == "{") - (text[at] == "}")
        at += 1
    raise TemplateError(text, start, f"this {{{{ is never closed; add }}}}, or write {_LITERAL} for plain braces")


class _Filler:
    def __init__(self, text: str, values: Mapping[str, Any], find: Finder) -> None:
        self._text, self._values, self._find = text, values, find
        self.taint: dict[str, None] = {}

    def value(self, hole: _Hole) -> Any:
        if hole.query:
            value = self._call(hole, *hole.query)
        else:
            _require_name(self._text, hole, self._values)
            value = self._plain(self._values[hole.name])
        try:
            return search(hole.path, {"value": value}) if hole.path else value
        except TooMuchWork:
            problem = f"the JMESPath after {hole.name} takes too much work for the size of its value; simplify it"
            raise TemplateError(self._text, hole.start, problem) from None
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            # The library's own message quotes the value, which would pass it on without its taint.
            problem = f"the JMESPath after {hole.name} does not fit its value ({type(error).__name__})"
            raise TemplateError(self._text, hole.start, problem) from None

    def _call(self, hole: _Hole, start: int, end: int) -> Any:
        bound = {each.start - start: (each.end - start, self.value(each)) for each in hole.inner}
        try:
            query = parse(self._text[start:end], bound)
        except QueryError as error:
            raise TemplateError(self._text, start + error.column - 1, error.problem) from None
        many = hole.name.endswith("s")
        query = query.at_most(MAX_ROWS + 1 if many else 1)
        if "result" in hole.name:
            tasks = self._find.tasks(query.with_status("finished"))
            self.taint.update(dict.fromkeys(source for task in tasks for source in task.result_taint))
            found = [task.result for task in tasks]
        else:
            found = self._plain(self._find.tasks(query) if "task" in hole.name else self._find.events(query))
        if len(found) > MAX_ROWS:
            raise TemplateError(self._text, start, f"the query has more than {MAX_ROWS} matches; add a LIMIT")
        return found if many else next(iter(found), None)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Task | Event):
            self.taint.update(dict.fromkeys(value.taint))
            return value.as_json()
        if isinstance(value, Mapping):
            return {str(name): self._plain(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(each) for each in value]
        return value if isinstance(value, str | int | float | None) else str(value)
