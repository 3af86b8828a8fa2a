"""Find the line of a key or value in valid TOML. tomllib keeps no positions."""

import re

Where = tuple[str | int, ...]

_TOKEN = (
    r'(?s)#[^\n]*|"""(?:\\.|[^\\])*?"{3,5}|'
    + r"'''.*?'{3,5}|'[^']*'|"
    + r'"(?:\\.|[^"\\])*"|[\[\]{}=,.\n]|[^\s\[\]{}=,.#]+'
)


def line_of(text: str, where: Where) -> int:
    """The line on which the item at `where` starts, or failing that its nearest parent."""
    lines = lines_of(text)
    return next((lines[where[:depth]] for depth in range(len(where), 0, -1) if where[:depth] in lines), 1)


def lines_of(text: str) -> dict[Where, int]:
    """The line of every item."""
    return _Scanner(text).scan()


def _unquoted(key: str) -> str:
    import tomllib

    return str(tomllib.loads(f"key = {key}")["key"])


class _Scanner:
    def __init__(self, text: str) -> None:
        self._lines: dict[Where, int] = {}
        self._tokens: list[tuple[str, int]] = []
        line = 1
        for token in re.findall(_TOKEN, text + "\n"):
            if token[0] != "#":
                self._tokens.append((token, line))
            line += token.count("\n")
        self._tokens.reverse()

    def scan(self) -> dict[Where, int]:
        table: Where = ()
        counts: dict[Where, int] = {}
        while self._tokens:
            if self._take("\n") or self._take("]"):
                continue
            if not self._take("["):
                self._value(self._key(table))
                continue
            repeated = self._take("[")
            table = self._key(())
            if repeated:
                counts[table] = counts.get(table, -1) + 1
                table = (*table, counts[table])
                self._note(table)
        return self._lines

    def _take(self, token: str) -> bool:
        found = self._tokens[-1][0] == token
        if found:
            self._tokens.pop()
        return found

    def _note(self, where: Where) -> None:
        self._lines.setdefault(where, self._tokens[-1][1])

    def _key(self, where: Where) -> Where:
        while True:
            token = self._tokens[-1][0]
            where = (*where, _unquoted(token) if token[0] in "\"'" else token)
            self._note(where)
            self._tokens.pop()
            if not self._take("."):
                self._take("=")
                return where

    def _value(self, where: Where) -> None:
        self._note(where)
        if self._take("["):
            index = 0
            while not self._take("]"):
                if not (self._take(",") or self._take("\n")):
                    self._value((*where, index))
                    index += 1
        elif self._take("{"):
            while not self._take("}"):
                if not (self._take(",") or self._take("\n")):
                    self._value(self._key(where))
        else:
            while self._tokens[-1][0] not in (",", "]", "}", "\n"):
                self._tokens.pop()
