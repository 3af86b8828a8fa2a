"""Open the SQLite file that all of a user's Pinfold processes share."""

import fcntl
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.filesystems import may_be_remote
from pinfold.base.text import well_formed
from pinfold.settings.locations import state_dir
from pinfold.store.migrations import MIGRATIONS

_BUSY_SECONDS = 30
_REMEDY = "check its permissions and the free disk space"


class StoreError(PinfoldError):
    """The store cannot be read or written."""


class UnknownId(ConfigError):
    """Nothing stored has this id."""


def open_lock(path: Path) -> BinaryIO:
    """One of the empty files by whose locks the store's users take turns."""
    try:
        return open(path, "ab")
    except OSError as error:
        raise StoreError(f"cannot use the store's lock {path}: {error.strerror}; {_REMEDY}") from None


class Database:
    """One connection, at the current schema. Every failure of SQLite's leaves it as a `StoreError`."""

    def __init__(self) -> None:
        self.path = state_dir() / "store.db"
        with self._explained():
            self._connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def query(self, statement: str, *values: object) -> Sequence[Any]:
        with self._explained():
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._connection.in_transaction:  # part of a larger one
            yield
            return
        # Taking the write lock at once makes writers queue; upgrading a read lock would fail without waiting.
        self.query("BEGIN IMMEDIATE")
        with self._explained(), self._connection:
            yield

    def find_id(self, table: str, prefix: str, noun: str, command: str) -> str:
        """The id that is `prefix`, or else the only one that starts so. `table` is never a user's text."""
        prefix = well_formed(prefix)
        rows = self.query(f"SELECT id FROM {table} WHERE instr(id, ?) = 1 ORDER BY id LIMIT 2", prefix)
        if not rows or not prefix:
            raise UnknownId(f"no {noun} has the id {prefix[:80]!r}; see `pinfold {command} list`")
        if len(rows) > 1 and rows[0][0] != prefix:
            raise ConfigError(
                f"several {noun}s start with {prefix!r} ({rows[0][0]}, {rows[1][0]}); type more of the id"
            )
        return str(rows[0][0])

    def damaged(self, cause: object) -> StoreError:
        return StoreError(
            f"the store {self.path} is damaged ({cause}); restore it from a backup, or move it aside to start afresh"
        )

    def _prepare(self) -> None:
        # SQLite does not wait for its lock when it changes journal mode, so openers take turns.
        with open_lock(self.path.with_suffix(".lock")) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            version = self.query("PRAGMA user_version")[0][0]
            if version > len(MIGRATIONS):
                raise StoreError(
                    f"the store {self.path} has format {version}, and this Pinfold reads up to {len(MIGRATIONS)}; "
                    "upgrade Pinfold"
                )
            # WAL rests on shared memory, which two hosts that mount one folder do not have.
            self.query(f"PRAGMA journal_mode = {'DELETE' if may_be_remote(self.path.parent) else 'WAL'}")
            self.query("PRAGMA synchronous = FULL")  # "this call started" has to outlast a power cut
            self.query("PRAGMA foreign_keys = ON")
            for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                with self.transaction():
                    for statement in statements:
                        self.query(statement)
                    self.query(f"PRAGMA user_version = {number}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self.damaged(error) from None
            remedy = "try again" if code == sqlite3.SQLITE_BUSY else _REMEDY
            raise StoreError(f"cannot use the store {self.path}: {error}; {remedy}") from None
