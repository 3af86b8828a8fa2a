"""Cut a query into tokens. A value that a template binds becomes part of one token, whatever it holds."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.crews.storage import as_text

Bound = Mapping[int, tuple[int, Any]]  # where a placeholder starts: where it ends, and its value

_SYMBOL = re.compile(r"!=|!~|<=|>=|[=~<>(),]")
_ENDS_WORD = "=~<>(),!\"'"
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", '"': '"', "'": "'"}


class QueryError(ConfigError):
    def __init__(self, text: str, offset: int, problem: str) -> None:
        self.column, self.problem = offset + 1, problem
        near = f"at `{one_line(text[offset : offset + 24])}`" if offset < len(text) else "at its end"
        super().__init__(f"query, column {self.column}, {near}: {problem}")


class Token(NamedTuple):
    kind: Literal["word", "text", "list", "symbol", "end"]  # only a word can be a keyword or a field
    text: str
    offset: int
    members: tuple[str, ...] = ()


def quote(value: str) -> str:
    """Write any text as one value of a query."""
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def tokens(text: str, bound: Bound) -> Iterator[Token]:
    at = 0
    while at < len(text):
        if text[at].isspace():
            at += 1
        elif symbol := _SYMBOL.match(text, at):
            yield Token("symbol", symbol[0], at)
            at = symbol.end()
        elif text[at] == "!":
            raise QueryError(text, at, "write !=, !~ or NOT")
        elif at in bound and isinstance(bound[at][1], list | tuple):
            yield Token("list", "", at, tuple(map(as_text, bound[at][1])))
            at = bound[at][0]
        else:
            token, at = (_quoted if text[at] in "\"'" else _word)(text, at, bound)
            yield token
    yield Token("end", "", at)


def _word(text: str, start: int, bound: Bound) -> tuple[Token, int]:
    at, value, plain = start, "", True
    while at < len(text) and not text[at].isspace() and text[at] not in _ENDS_WORD:
        if at in bound:
            at, value, plain = bound[at][0], value + as_text(bound[at][1]), False
        else:
            at, value = at + 1, value + text[at]
    return Token("word" if plain else "text", value, start), at


def _quoted(text: str, start: int, bound: Bound) -> tuple[Token, int]:
    at, value = start + 1, ""
    while at < len(text):
        if at in bound:
            at, value = bound[at][0], value + as_text(bound[at][1])
        elif text[at] == text[start]:
            return Token("text", value, start), at + 1
        elif text[at] == "\\" and text[at + 1 : at + 2] in _ESCAPES:
            at, value = at + 2, value + _ESCAPES[text[at + 1]]
        else:
            at, value = at + 1, value + text[at]
    raise QueryError(text, start, f"this quote is never closed; add a {text[start]}")
