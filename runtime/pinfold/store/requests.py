"""Stored requests for approval. An answer to one settles one exact ask, and grants nothing else."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pinfold.base.text import well_formed
from pinfold.store.database import Database

State = Literal["pending", "approved", "denied", "expired", "used", "withdrawn"]

MOVES: Mapping[State, tuple[State, ...]] = {
    "pending": ("approved", "denied", "expired", "withdrawn"),
    "approved": ("used", "withdrawn", "pending"),  # pending again while the witness cannot confirm its answer
    "denied": (),
    "expired": (),
    "used": (),
    "withdrawn": (),
}

_CLOCK_SLACK = 300  # seconds; a time server's corrections must expire nothing
_SELECT = (
    "SELECT id, session, fingerprint, state, expires, witness_id, notified, claimed, call, person, reason, body "
    "FROM requests"
)


class Request(NamedTuple):
    id: str
    session: str
    fingerprint: str  # of the call and all that was shown of it
    state: State
    expires: float
    witness_id: str  # set if a second person must answer
    notified: bool
    claimed: bool  # the witness has been asked to mark its answer as used
    call: str  # the key of the call's ticket
    person: str
    reason: str
    body: dict[str, Any]  # what approvers are shown, and what the witness signs

    @property
    def is_overdue(self) -> bool:
        """Also when the clock has been set back to before the request, which would make it last that much longer."""
        made = datetime.fromisoformat(self.body["created"]).timestamp()
        return not made - _CLOCK_SLACK < time.time() < self.expires


class Requests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, body: Mapping[str, Any], key: str, expires: float, witness_id: str = "") -> Request:
        self._database.query(
            "INSERT INTO requests (id, session, call, fingerprint, state, expires, witness_id, body) "
            "VALUES (?, ?, ?, ?, 'pending', ?, ?, ?)",
            *(body["id"], body["session"], json.dumps(key), body["fingerprint"], expires, witness_id, json.dumps(body)),
        )
        return self.get(body["id"])

    def get(self, request_id: str) -> Request:
        return self._select("id = ?", request_id)[0]

    def find(self, prefix: str) -> Request:
        """A request that the witness holds is also known by the witness's id."""
        held = self._select("witness_id = ?", well_formed(prefix)) if prefix else []
        return held[0] if held else self.get(self._database.find_id("requests", prefix, "request", "approvals"))

    def everything(self) -> list[Request]:
        return self._select("1")

    def pending(self) -> list[Request]:
        return self._select("state = 'pending'")

    def of_session(self, session_id: str) -> list[Request]:
        return self._select("session = ?", session_id)

    def open_in(self, session_id: str) -> list[Request]:
        return self._select("session = ? AND state IN ('pending', 'approved')", session_id)

    def move(self, request: Request, state: State, answer: tuple[str, str] | None = None) -> bool:
        """False if the request has changed since it was read, or cannot go there. `answer` is who, and why."""
        with self._database.transaction():
            if state not in MOVES[request.state] or self.get(request.id).state != request.state:
                return False
            self._database.query(
                "UPDATE requests SET state = ?, person = ?, reason = ? WHERE id = ?",
                *(state, *map(json.dumps, answer or (request.person, request.reason)), request.id),
            )
            return True

    def mark(self, request: Request, flag: Literal["notified", "claimed"]) -> None:
        self._database.query(f"UPDATE requests SET {flag} = 1 WHERE id = ?", request.id)

    def _select(self, condition: str, *values: object) -> list[Request]:
        rows: Sequence[Any] = self._database.query(f"{_SELECT} WHERE {condition} ORDER BY rowid", *values)
        try:
            return [Request._make((*row[:-4], *map(json.loads, row[-4:]))) for row in rows]
        except (ValueError, TypeError):
            raise self._database.damaged("a request for approval is unreadable") from None
