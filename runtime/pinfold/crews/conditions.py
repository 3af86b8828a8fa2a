"""Queue tasks when a query matches.

Conditions are the program's, and it declares them on every run; only their firings are stored. Each is tested against
the whole board once, when it is declared, and from then on against just what an event changed, in that event's
transaction.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.crews.events import CONDITION_FIRED, CONDITION_STOPPED, TASK_EVENTS, EventLog, Runaway
from pinfold.crews.finder import Finder
from pinfold.crews.query import LABEL, Query, parse
from pinfold.crews.records import Event, NewTask, Status, Task
from pinfold.crews.storage import CrewStore
from pinfold.crews.tasks import TaskTable, check_task

# What an event must have for a test of this field to concern it, the most telling first.
_ANCHORS = {
    **dict.fromkeys(("task.id", "event.task_id"), "task_id"),
    **dict.fromkeys(("task.label", "event.label", LABEL), "label"),
    "event.name": "name",
}
_EVERY = ("", "")


class Condition(NamedTuple):
    queries: Sequence[str | Query]
    tasks: Sequence[NewTask]
    times: int | None  # None for always
    awaited: tuple[Status, ...] = ()  # if any: wait until all tasks that the queries match have one of these


class _Watch(NamedTuple):
    key: str
    part: int
    query: Query
    condition: Condition


def _anchors(query: Query) -> set[tuple[str, str]]:
    required = {match.field: match.values for match in query.required()}
    if query.mentions("task"):  # a change of the task, under any name, can make an older event match
        required.pop("event.name", None)
    field = next((field for field in _ANCHORS if field in required), None)
    return {(_ANCHORS[field], value) for value in required[field]} if field else {_EVERY}


class Conditions:
    """The board calls this inside its transactions."""

    def __init__(self, store: CrewStore, crew: int, find: Finder, log: EventLog, tasks: TaskTable) -> None:
        self._store, self._crew, self._find, self._log, self._tasks = store, crew, find, log, tasks
        self._declared: dict[str, Condition] = {}
        self._watches: defaultdict[tuple[str, str], list[_Watch]] = defaultdict(list)
        self._timed: list[_Watch] = []
        self._stirred: dict[str, None] = {}  # conditions whose awaited tasks have changed
        # A table, so that it is undone with a transaction. A part that matches no task yet has a row with no task.
        store.query("CREATE TEMP TABLE awaited (key, part, task, done, PRIMARY KEY (key, part, task)) WITHOUT ROWID")
        store.query("CREATE INDEX temp.awaited_by_done ON awaited (key, done)")

    def key_for(self, condition: Condition, key: str | None) -> str:
        """Check the condition. Without a key it is known by what it says, and by how many equal ones came first."""
        if condition.times is not None and (type(condition.times) is not int or condition.times < 1):
            raise ConfigError(f"a condition cannot fire {condition.times!r} times; give 1 or more, or None for always")
        if not condition.queries:
            raise ConfigError("a condition waits for no task; name at least one")
        for task in condition.tasks:
            check_task(task)
        for query in map(parse, condition.queries):
            if query.order or query.limit is not None:
                raise ConfigError("ORDER BY and LIMIT mean nothing in a condition; say how many times it may fire")
            if condition.awaited and (query.mentions("event") or query.follows_clock()):
                raise ConfigError("the tasks to wait for cannot be chosen by event or age; use their labels or ids")
        if key in self._declared:
            raise ConfigError(f"two conditions have the key {key!r}; give each its own")
        if key is None:
            said = json.dumps([condition.queries, [task[:3] for task in condition.tasks], condition.awaited])
            key = hashlib.sha256(said.encode()).hexdigest()[:16]
            while key in self._declared:
                key += "+"
        return key

    def declare(self, key: str, condition: Condition) -> None:
        self._declared[key] = condition
        for part, query in enumerate(map(parse, condition.queries)):
            watch = _Watch(key, part, query, condition)
            for anchor in _anchors(query):
                self._watches[anchor].append(watch)
            if query.follows_clock():
                self._timed.append(watch)
            if condition.awaited:
                self._await(watch, self._find.tasks(query))
            else:
                self._sweep(watch)

    def forget(self, key: str) -> None:
        """For a declaration whose transaction failed."""
        self._declared.pop(key, None)
        self._stirred.pop(key, None)
        for watches in (*self._watches.values(), self._timed):
            watches[:] = [watch for watch in watches if watch.key != key]

    def fired(self, key: str) -> int:
        return self._store.counter(self._crew, "condition", key)

    def sweep_timed(self) -> None:
        for watch in self._timed:
            self._sweep(watch)

    def follows_clock(self) -> bool:
        return any(not self._spent(watch.key) for watch in self._timed)

    def settle(self, last: bool) -> None:
        """Test what has changed. "All finished" is judged `last`, since the transaction may yet add to the group."""
        while self._log.unseen or (last and self._stirred):
            if not self._log.unseen:
                del self._stirred[key := next(iter(self._stirred))]
                self._fire_if_all_done(key)
            elif (event := self._log.unseen.popleft()).name != CONDITION_STOPPED:
                for anchor in (("task_id", event.task_id), ("label", event.label), ("name", event.name), _EVERY):
                    for watch in self._watches.get(anchor, ()):
                        self._test(watch, event)

    def _test(self, watch: _Watch, event: Event) -> None:
        key, part, query, condition = watch
        task_changed, over_events = event.name in TASK_EVENTS, query.mentions("event")
        if not (task_changed or over_events) or self._spent(key):
            return
        if not over_events:
            tasks = self._find.tasks(query.about("task.id", event.task_id))
            if condition.awaited:
                forget = "DELETE FROM awaited WHERE key = ? AND part = ? AND task = ?"
                self._store.query(forget, json.dumps(key), part, event.task_id)
                self._await(watch, tasks)
            elif tasks:
                self._fire(key, event.task_id, event)
        elif task_changed and query.mentions("task"):
            self._fire_for(key, self._find.events(query.about("event.task_id", event.task_id)))
        else:
            self._fire_for(key, self._find.events(query, only=event.id))

    def _sweep(self, watch: _Watch) -> None:
        if self._spent(watch.key):
            return
        if watch.query.mentions("event"):
            self._fire_for(watch.key, self._find.events(watch.query))
            return
        for task in self._find.tasks(watch.query):
            if self._may_fire(watch.key, task.id):
                self._fire(watch.key, task.id, self._latest_event(task.id))

    def _await(self, watch: _Watch, tasks: Sequence[Task]) -> None:
        run, part = self._store.query, (json.dumps(watch.key), watch.part)
        run("DELETE FROM awaited WHERE key = ? AND part = ? AND task = ''", *part)
        for task in tasks:
            run("INSERT INTO awaited VALUES (?, ?, ?, ?)", *part, task.id, task.status in watch.condition.awaited)
        if not run("SELECT 1 FROM awaited WHERE key = ? AND part = ? LIMIT 1", *part):
            run("INSERT INTO awaited VALUES (?, ?, '', 0)", *part)
        self._stirred[watch.key] = None

    def _fire_if_all_done(self, key: str) -> None:
        waiting = "SELECT 1 FROM awaited INDEXED BY awaited_by_done WHERE key = ? AND done = 0 LIMIT 1"
        if self._may_fire(key, "all") and not self._store.query(waiting, json.dumps(key)):
            members = self._store.query("SELECT task FROM awaited WHERE key = ?", json.dumps(key))
            self._fire(key, "all", max((self._latest_event(task) for (task,) in members), key=lambda each: each.id))

    def _latest_event(self, task_id: str) -> Event:
        changes = parse("ORDER BY event.created DESC LIMIT 1").narrowed("event.name", *TASK_EVENTS)
        return self._find.events(changes.narrowed("event.task_id", task_id))[0]

    def _spent(self, key: str) -> bool:
        times = self._declared[key].times
        return times is not None and self.fired(key) >= times

    def _may_fire(self, key: str, subject: str) -> bool:
        done = "SELECT 1 FROM crew_firings WHERE crew = ? AND condition = ? AND subject = ?"
        return not self._spent(key) and not self._store.query(done, self._crew, json.dumps(key), subject)

    def _fire_for(self, key: str, events: Sequence[Event]) -> None:
        for event in events:
            if event.name != CONDITION_STOPPED:
                self._fire(key, f"e-{event.id}", event)

    def _fire(self, key: str, subject: str, cause: Event) -> None:
        if not self._may_fire(key, subject):
            return
        tasks = self._declared[key].tasks
        self._store.query("INSERT INTO crew_firings VALUES (?, ?, ?)", self._crew, json.dumps(key), subject)
        data: dict[str, object] = {"condition": key, "cause": cause.id}
        try:
            self._log.extend_chain(cause, len(tasks) or 1)
        except Runaway as runaway:
            name, data["reason"] = CONDITION_STOPPED, str(runaway)
        else:
            self._store.set_counter(self._crew, "condition", key, self.fired(key) + 1)
            name, data["tasks"] = CONDITION_FIRED, [self._tasks.insert(task, cause).id for task in tasks]
        self._log.write(name, data, depth=cause.depth + 1, chain=cause.chain)
