"""A collection's full-text index. It holds nothing that the pages do not, so any doubt about it means a new one."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.knowledge.pages import KnowledgeError, Page

_FILE = ".index-1.db"
_MAX_WORDS = 32
_SCHEMA = """
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, slug TEXT UNIQUE, stamp TEXT, about TEXT, tainted INTEGER);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(slug, description, body, tokenize = 'porter unicode61');
"""
_LIST = "SELECT slug, about, tainted FROM files ORDER BY slug"
_SEARCH = """
SELECT files.slug, about, tainted, snippet(words, 2, '', '', '…', 24), bm25(words, 5, 3, 1) AS score
FROM words JOIN files ON files.id = words.rowid WHERE words MATCH ? ORDER BY score LIMIT ?
"""


class Entry(NamedTuple):
    slug: str
    description: str
    tainted: bool
    excerpt: str = ""
    score: float = 0  # the lower, the better the match


class Index:
    """Use it only under the collection's lock. `stamps` has a text for each page that changes when its file does."""

    def __init__(self, folder: Path, stamps: Mapping[str, str], load: Callable[[str], Page]) -> None:
        self._path, self._stamps, self._load = folder / _FILE, stamps, load

    def entries(self) -> list[Entry]:
        return [Entry(slug, about, bool(tainted)) for slug, about, tainted in self._query(_LIST)]

    def search(self, text: str, limit: int) -> list[Entry]:
        """Pages with any of the words, best first. Each word is quoted, so none acts as FTS syntax."""
        words = re.sub('["\0\ud800-\udfff]', " ", text).split()[:_MAX_WORDS]
        rows = self._query(_SEARCH, " OR ".join(f'"{word}"' for word in words), limit) if words else []
        return [
            Entry(slug, about, bool(tainted), " ".join(excerpt.split())[:300], score)
            for slug, about, tainted, excerpt, score in rows
        ]

    def _query(self, statement: str, *values: object) -> list[Any]:
        with contextlib.suppress(sqlite3.Error):
            return self._attempt(statement, values)
        for suffix in ("", "-journal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        try:
            return self._attempt(statement, values)
        except sqlite3.Error as error:
            raise KnowledgeError(
                f"cannot build the index {self._path}: {error}; it needs free disk space, and SQLite with FTS5"
            ) from None

    def _attempt(self, statement: str, values: tuple[object, ...]) -> list[Any]:
        with contextlib.closing(sqlite3.connect(self._path)) as database:
            database.executescript(_SCHEMA)
            with database:
                self._catch_up(database)
            return database.execute(statement, values).fetchall()

    def _catch_up(self, database: sqlite3.Connection) -> None:
        missing = dict(self._stamps)
        for number, slug, stamp in database.execute("SELECT id, slug, stamp FROM files").fetchall():
            if missing.get(slug) == stamp:
                del missing[slug]
            else:
                database.execute("DELETE FROM files WHERE id = ?", (number,))
                database.execute("DELETE FROM words WHERE rowid = ?", (number,))
        for slug, stamp in missing.items():
            page = self._load(slug)
            row = (slug, stamp, page.description, bool(page.taint))
            number = database.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
            database.execute(
                "INSERT INTO words (rowid, slug, description, body) VALUES (?, ?, ?, ?)",
                (number, slug, page.description, page.body),
            )
