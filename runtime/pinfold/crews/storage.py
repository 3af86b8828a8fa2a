"""The store as crews use it: with the SQL functions that queries call, and steps that can be undone alone."""

import json
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from pinfold.base.errors import ConfigError
from pinfold.store.database import Database

Counter = Literal["cursor", "chain", "condition", "spent", "done"]


def encode(value: object, what: str) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{what} is not JSON ({error}); use text, numbers, booleans, lists and dicts") from None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fold(text: str) -> str:
    """The form in which `~` compares: without case, and with one spelling for each accented letter."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def work_kind(crew: int) -> str:
    return f"task:{crew}"


def workspace_key(workspace: str | os.PathLike[str]) -> str:
    if not os.path.isdir(workspace):
        raise ConfigError(f"the workspace {os.fspath(workspace)} is not a folder; name one that exists")
    return json.dumps(os.path.realpath(workspace))


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(each := pending.pop(), str):
            yield each
        elif isinstance(each, dict):
            pending += [*each, *each.values()]
        elif isinstance(each, list):
            pending += each


def _contains(stored: str | None, folded: bytes) -> bool:
    if stored is None or stored in ("null", "[]", "{}"):
        return False
    if "\\" not in stored:  # nothing is escaped, so it need not be decoded
        return folded in (stored[1:-1] if stored[0] == '"' else stored).lower().encode()
    value = json.loads(stored)
    return any(folded in utf8(fold(text)) for text in (as_text(value), *_strings(value)))


def _holds(stored: str | None, members: str) -> bool:
    return stored is not None and not set(json.loads(stored)).isdisjoint(json.loads(members))


def _sort_key(stored: str | None) -> float | bytes | None:
    value = json.loads(stored or "null")
    if value in (None, "", [], {}):
        return None
    return float(value) if type(value) in (int, float) and abs(value) < 1e308 else utf8(as_text(value))


class CrewStore(Database):
    def __init__(self) -> None:
        super().__init__()
        # SQLite's own text and JSON functions stop at a NUL and know the case of ASCII only.
        self._connection.create_function("crew_contains", 2, _contains, deterministic=True)
        self._connection.create_function("crew_holds", 2, _holds, deterministic=True)
        self._connection.create_function("crew_sort_key", 1, _sort_key, deterministic=True)
        self.query("PRAGMA temp_store = MEMORY")

    @contextmanager
    def step(self) -> Iterator[None]:
        """A transaction, or a part of one that leaves nothing behind if it fails and the rest goes on."""
        with self.transaction():
            self.query("SAVEPOINT step")
            try:
                yield
            except BaseException:
                if self._connection.in_transaction:  # a full disk has undone all of it already
                    self.query("ROLLBACK TO step")
                raise
            finally:
                if self._connection.in_transaction:
                    self.query("RELEASE step")

    def counter(self, crew: int, kind: Counter, name: str) -> int:
        select = "SELECT value FROM crew_counters WHERE crew = ? AND kind = ? AND name = ?"
        rows = self.query(select, crew, kind, json.dumps(name))
        return int(rows[0][0]) if rows else 0

    def set_counter(self, crew: int, kind: Counter, name: str, value: int) -> None:
        self.query("INSERT OR REPLACE INTO crew_counters VALUES (?, ?, ?, ?)", crew, kind, json.dumps(name), value)
