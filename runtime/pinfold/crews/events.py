"""Write a crew's events, and bound the chains of causes that run through them."""

import json
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.crews.records import Event, Task
from pinfold.crews.storage import CrewStore, encode

TASK_EVENTS = (
    *("task_created", "task_assigned", "task_started", "task_waiting", "task_replied", "task_requeued"),
    *("task_finished", "task_failed", "task_cancelled"),
)
CONDITION_FIRED, CONDITION_STOPPED = "condition_fired", "condition_stopped"
HOOK_FAILED = "hook_failed"
BUILT_IN = (*TASK_EVENTS, CONDITION_FIRED, CONDITION_STOPPED, HOOK_FAILED)
_NAME_LENGTH = 200


class Runaway(PinfoldError):
    """A chain of causes has reached one of its bounds. Nothing was added to it."""


class ChainLimits(NamedTuple):
    depth: int = 100  # causes in a row
    size: int = 10_000  # all that follows from one first task or event, since branches multiply


def check_name(name: object, what: str, *, optional: bool = False) -> None:
    if not isinstance(name, str) or len(name) > _NAME_LENGTH or not (name or optional):
        raise ConfigError(f"{what} must be text of 1 to {_NAME_LENGTH} characters, not {repr(name)[:60]}")


class EventLog:
    """The board calls this inside its transactions."""

    def __init__(self, store: CrewStore, crew: int, name: str, limits: ChainLimits) -> None:
        self._store, self._crew, self._name, self._limits = store, crew, name, limits
        self._latest: float = store.query("SELECT max(created) FROM crew_events WHERE crew = ?", crew)[0][0] or 0
        self.unseen: deque[Event] = deque()  # by the conditions
        self.written = 0

    def extend_chain(self, cause: Task | Event, count: int = 1) -> None:
        size = self._store.counter(self._crew, "chain", cause.chain) + count
        if cause.depth >= self._limits.depth or size > self._limits.size:
            bound = f"{self._limits.size} tasks and events" if size > self._limits.size else f"depth {cause.depth}"
            raise Runaway(
                f"the chain that began with {cause.chain} has reached {bound}; "
                "look for a condition, hook or agent that sets itself off, or raise the crew's max_depth or max_chain"
            )
        self._store.set_counter(self._crew, "chain", cause.chain, size)

    def write(
        self,
        name: str,
        data: Any,
        *,
        task_id: str = "",
        agent_id: str = "",
        label: str = "",
        taint: Sequence[str] = (),
        depth: int = 0,
        chain: str = "",
        key: str | None = None,
    ) -> Event:
        stored = encode(data, f"the data of the event {name!r}")
        self._latest = created = max(self._latest, time.time())  # a clock that was set back must not reorder events
        number = self._store.query(
            "INSERT INTO crew_events (crew, key, name, agent_id, task_id, label, taint, data, created, depth, chain) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
            *(self._crew, None if key is None else json.dumps(key)),
            *map(json.dumps, (name, agent_id, task_id, label, list(taint))),
            *(stored, created, depth, chain),
        )[0][0]
        fields = (name, json.loads(stored), agent_id, task_id, label, tuple(taint), number, created, depth)
        self.unseen.append(event := Event(self._name, *fields, chain or f"e-{number}"))
        self.written += 1
        return event

    def find_key(self, key: str) -> int | None:
        rows = self._store.query(
            "SELECT number FROM crew_events WHERE crew = ? AND key = ?", self._crew, json.dumps(key)
        )
        return rows[0][0] if rows else None
