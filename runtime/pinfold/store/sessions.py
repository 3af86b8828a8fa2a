"""Stored sessions. They say where authority is derived from and what narrows it, and never hold any."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from pinfold.base.messages import UserMessage
from pinfold.store.database import Database
from pinfold.store.entries import Entry, decode, encode
from pinfold.store.ownership import is_owned

_TITLE_LENGTH = 200
_SELECT = (
    "SELECT id, status, created, updated, workspace, policy_files, tool_names, model_options, title, reason, "
    "charter, parent FROM sessions"
)


class StoredSession(NamedTuple):
    id: str
    status: str  # "running", "finished", "stopped", "parked", "failed", or "crashed" when its process died in a run
    reason: str
    title: str  # the start of the first prompt
    workspace: str
    policy_files: tuple[str, ...]
    tool_names: tuple[str, ...] | None
    model_options: dict[str, str]  # how the command line chose the model, and "on_ask" if it parks; never a key
    created: float
    updated: float
    charter: dict[str, Any] | None = None  # its agent, mode and ceilings
    parent: str = ""  # the session whose child it is


class SessionStore:
    """Use as a context manager. Only a session's owner (see `ownership`) may write to it."""

    def __init__(self) -> None:
        self._database = Database()

    @property
    def database(self) -> Database:
        return self._database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def begin_run(
        self,
        session_id: str,
        workspace: str,
        policy_files: Sequence[str],
        tool_names: Sequence[str] | None,
        charter: Mapping[str, Any] | None = None,
        parent: str = "",
    ) -> None:
        """Mark the session as running, and add it if it is new."""
        self._database.query(
            "INSERT INTO sessions (id, parent, workspace, policy_files, tool_names, charter, created, updated) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET status = 'running', reason = '\"\"', "
            "policy_files = excluded.policy_files, tool_names = excluded.tool_names, charter = excluded.charter, "
            "updated = excluded.updated",
            session_id,
            parent,
            *map(json.dumps, (workspace, policy_files, tool_names, charter)),
            *[time.time()] * 2,
        )

    def end_run(self, session_id: str, status: str, reason: str) -> None:
        self._database.query(
            "UPDATE sessions SET status = ?, reason = ?, updated = ? WHERE id = ?",
            status,
            json.dumps(reason),
            time.time(),
            session_id,
        )

    def set_charter(self, session_id: str, charter: Mapping[str, Any] | None) -> None:
        self._database.query("UPDATE sessions SET charter = ? WHERE id = ?", json.dumps(charter), session_id)

    def has_history(self, session_id: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM entries WHERE session = ? LIMIT 1", session_id))

    def entries_with(self, session_id: str, model: str) -> list[Entry]:
        """The session's history, and after it those of the children that used this model too."""
        children = descendants(self._database, session_id)
        sharing = [each for each in children if self.model_options(each).get("model") == model]
        return [entry for each in (session_id, *sharing) for entry in self.entries(each)]

    def model_options(self, session_id: str) -> dict[str, str]:
        rows = self._database.query(f"{_SELECT} WHERE id = ?", session_id)
        return self._session(rows[0]).model_options if rows else {}

    def set_model_options(self, session_id: str, options: Mapping[str, str]) -> None:
        self._database.query("UPDATE sessions SET model_options = ? WHERE id = ?", json.dumps(options), session_id)

    def append(self, session_id: str, position: int, entries: Sequence[Entry]) -> None:
        """Store all of `entries` from `position` on, or none of them."""
        now, query = time.time(), self._database.query
        with self._database.transaction():
            for place, entry in enumerate(entries, position):
                kind, body = encode(entry)
                query("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", session_id, place, now, kind, json.dumps(body))
                if place == 0 and isinstance(entry, UserMessage):
                    title = json.dumps(entry.text.strip()[:_TITLE_LENGTH])
                    query("UPDATE sessions SET title = ? WHERE id = ?", title, session_id)
            query("UPDATE sessions SET updated = ? WHERE id = ?", now, session_id)

    def entries(self, session_id: str) -> list[Entry]:
        rows = self._database.query("SELECT kind, body FROM entries WHERE session = ? ORDER BY position", session_id)
        try:
            return [decode(kind, json.loads(body)) for kind, body in rows]
        except (ValueError, KeyError, TypeError):
            raise self._database.damaged(f"the history of session {session_id} is unreadable") from None

    def latest_first(self) -> list[StoredSession]:
        return [self._session(row) for row in self._database.query(f"{_SELECT} ORDER BY updated DESC")]

    def find(self, prefix: str) -> StoredSession:
        """Return the session with this id, or else the only one whose id starts so."""
        session_id = self._database.find_id("sessions", prefix, "session", "session")
        return self._session(self._database.query(f"{_SELECT} WHERE id = ?", session_id)[0])

    def _session(self, row: Sequence[Any]) -> StoredSession:
        session_id, status, created, updated = row[:4]
        if status == "running" and not is_owned(session_id):
            status = "crashed"
        try:
            workspace, policies, tools, options, title, reason, charter = map(json.loads, row[4:-1])
            policies, tools = tuple(policies), None if tools is None else tuple(tools)
        except (ValueError, TypeError):
            raise self._database.damaged(f"session {session_id} is unreadable") from None
        return StoredSession(
            session_id, status, reason, title, workspace, policies, tools, options, created, updated, charter, row[-1]
        )


def descendants(database: Database, session_id: str) -> list[str]:
    rows = database.query(
        "WITH RECURSIVE below (id) AS (SELECT id FROM sessions WHERE parent = ? "
        "UNION SELECT sessions.id FROM sessions JOIN below ON sessions.parent = below.id) SELECT id FROM below",
        session_id,
    )
    return [each for (each,) in rows]


def find_session(prefix: str) -> StoredSession:
    with SessionStore() as store:
        return store.find(prefix)
