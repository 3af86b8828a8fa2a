"""Durable work of any kind: one table of states, and leases.

A lease is a kernel lock and an epoch. The lock says whether its holder lives, so no clock is consulted and a reboot
frees it. Every change of state raises the epoch, so a holder that has been overtaken can write nothing more.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, Literal, NamedTuple

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.store.database import Database
from pinfold.store.ownership import is_owned, owning

State = Literal["queued", "running", "parked", "succeeded", "failed", "cancelled", "timed_out", "lost"]

MOVES: Mapping[State, tuple[State, ...]] = {
    "queued": ("running", "cancelled"),
    "running": ("queued", "parked", "succeeded", "failed", "cancelled", "timed_out", "lost"),
    "parked": ("queued", "cancelled"),
    "succeeded": (),
    "failed": ("queued",),
    "cancelled": ("queued",),
    "timed_out": ("queued",),
    "lost": ("queued",),
}
LIVE: tuple[State, ...] = ("queued", "running", "parked")

_SELECT = "SELECT id, kind, parent, needs, state, epoch, attempts, created, updated, title, reason, progress FROM work"


class Stale(PinfoldError):
    """The item has changed state since it was read."""


class Item(NamedTuple):
    id: str
    kind: str
    parent: str
    needs: str
    state: State
    epoch: int
    attempts: int
    created: float
    updated: float
    title: str
    reason: str
    progress: dict[str, Any]  # what its kind must remember from one attempt to the next


class Lease(NamedTuple):
    item: Item
    release: Callable[[], None]  # for after the item has been moved on; any sooner makes it an orphan


def _lock(item_id: str) -> str:
    return f"work-{item_id}"


def is_held(item_id: str) -> bool:
    return is_owned(_lock(item_id))


class Work:
    """The items of one kind."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database, self._kind = database, kind

    def add(self, item_id: str, title: str, spec: Mapping[str, Any], parent: str = "", needs: str = "") -> Item:
        with self._database.transaction():
            self._database.query(
                "INSERT INTO work (id, kind, parent, needs, title, created, updated) VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(item_id, self._kind, parent, needs, json.dumps(title), *[time.time()] * 2),
            )
            self._database.query("INSERT INTO work_specs VALUES (?, ?)", item_id, json.dumps(spec))
            return self.get(item_id)

    def get(self, item_id: str) -> Item:
        if items := self._select("id = ?", item_id):
            return items[0]
        raise ConfigError(f"no {self._kind} has the id {item_id!r}")

    def spec(self, item_id: str) -> Any:
        try:
            return json.loads(self._database.query("SELECT spec FROM work_specs WHERE id = ?", item_id)[0][0])
        except (ValueError, IndexError):
            raise self._database.damaged(f"{self._kind} {item_id} is unreadable") from None

    def items(self, state: State | None = None) -> list[Item]:
        """Oldest first."""
        return self._select("state = ?", state) if state else self._select("1")

    def children(self, parent: str) -> list[Item]:
        return self._select("parent = ?", parent)

    def counts(self) -> dict[State, int]:
        rows = self._database.query("SELECT state, count(*) FROM work WHERE kind = ? GROUP BY state", self._kind)
        return dict.fromkeys(MOVES, 0) | dict(rows)

    def needs(self) -> list[str]:
        """What the queued items need of a worker; "" stands for those that need nothing."""
        rows = self._database.query("SELECT DISTINCT needs FROM work WHERE kind = ? AND state = 'queued'", self._kind)
        return [needs for (needs,) in rows]

    def claim(self, met: Sequence[str]) -> Lease | None:
        """Lease the oldest item that is due, and whose needs are among `met`."""
        with ExitStack() as held:
            with self._database.transaction():
                due = self._database.query(
                    # A clock that was set back must not keep an item waiting until it has caught up.
                    "SELECT id FROM work WHERE kind = ? AND state = 'queued' AND abs(? - updated) >= delay "
                    f"AND needs IN ({', '.join('?' * len(met))}) ORDER BY number LIMIT 64",
                    *(self._kind, time.time(), *met),
                )
                item_id = next((each for (each,) in due if not is_held(each)), None)
                if item_id is None:
                    return None
                held.enter_context(owning(_lock(item_id)))
                item = self.move(self.get(item_id), "running")
            return Lease(item, held.pop_all().close)

    def oldest(self, met: Sequence[str]) -> Item | None:
        """The first queued item whose needs are among `met`, whatever its delay. One index probe for each need."""
        first = "SELECT min(number) FROM work WHERE kind = ? AND state = 'queued' AND needs = ?"
        numbers = [self._database.query(first, self._kind, needs)[0][0] for needs in met]
        number = min(filter(None, numbers), default=None)
        return None if number is None else self._select("number = ?", number)[0]

    def lease(self, item: Item) -> Lease:
        """Lease this queued item."""
        with ExitStack() as held:
            held.enter_context(owning(_lock(item.id)))
            return Lease(self.move(item, "running"), held.pop_all().close)

    def route(self, item: Item, needs: str) -> None:
        """Change what a worker must have to take the item."""
        with self._database.transaction():
            self.require_current(item)
            self._database.query("UPDATE work SET needs = ? WHERE id = ?", needs, item.id)

    def any_in(self, state: State) -> bool:
        return bool(self._database.query("SELECT 1 FROM work WHERE kind = ? AND state = ? LIMIT 1", self._kind, state))

    def orphans(self) -> list[Item]:
        """Running items whose holder is gone. One that ended as it was looked at is `Stale` to `move`."""
        return [item for item in self.items("running") if not is_held(item.id)]

    def move(
        self, item: Item, state: State, reason: str = "", *, progress: Mapping[str, Any] | None = None, delay: float = 0
    ) -> Item:
        if state not in MOVES[item.state]:
            raise ConfigError(f"{self._kind} {item.id} is in the state {item.state}, which cannot lead to {state}")
        with self._database.transaction():
            if progress is not None:
                self.save(item, progress)
            self.require_current(item)
            self._database.query(
                "UPDATE work SET state = ?, epoch = epoch + 1, attempts = attempts + ?, reason = ?, delay = ?, "
                "updated = ? WHERE id = ?",
                *(state, state == "running", json.dumps(reason), delay, time.time(), item.id),
            )
            return self.get(item.id)

    def save(self, item: Item, progress: Mapping[str, Any]) -> None:
        with self._database.transaction():
            self.require_current(item)
            self._database.query("UPDATE work SET progress = ? WHERE id = ?", json.dumps(progress), item.id)

    def require_current(self, item: Item) -> None:
        if not self._database.query("SELECT 1 FROM work WHERE id = ? AND epoch = ?", item.id, item.epoch):
            raise Stale(f"{self._kind} {item.id} has changed meanwhile; its state is now {self.get(item.id).state}")

    def _select(self, condition: str, *values: object) -> list[Item]:
        rows = self._database.query(f"{_SELECT} WHERE kind = ? AND {condition} ORDER BY number", self._kind, *values)
        try:
            return [Item._make((*row[:-3], *map(json.loads, row[-3:]))) for row in rows]
        except (ValueError, TypeError):
            raise self._database.damaged(f"a {self._kind} is unreadable") from None


def require_no_live_work(session_id: str) -> None:
    """An item's session has the item's id. Resumed by hand, it would escape the item's lease and limits."""
    with closing(Database()) as database:
        for kind, state in database.query("SELECT kind, state FROM work WHERE id = ?", session_id):
            if state in LIVE and kind.startswith("task:"):
                raise ConfigError(f"session {session_id} belongs to a crew's task that is {state}; run the crew again")
            if state in LIVE:
                raise ConfigError(
                    f"session {session_id} belongs to a {kind} that is {state}; "
                    f"let `pinfold jobs work` go on with it, or cancel the {kind} first"
                )
