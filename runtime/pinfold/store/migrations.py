"""The store's schema: the files of `schema/`, in order. A released step never changes: add one at the end.

Step N takes `PRAGMA user_version` from N - 1 to N. Text from users, models and files is kept as ASCII JSON, which
unlike SQLite's TEXT can carry bytes that were not UTF-8.
"""

import sqlite3
from collections.abc import Iterator
from pathlib import Path


def _statements(step: Path) -> Iterator[str]:
    """`executescript` would commit, and a step must apply whole or not at all."""
    pending = ""
    for line in step.read_text("utf-8").splitlines(keepends=True):
        pending += line
        if sqlite3.complete_statement(pending):
            yield pending.strip()
            pending = ""


MIGRATIONS = tuple(tuple(_statements(step)) for step in sorted(Path(__file__).with_name("schema").glob("*.sql")))
