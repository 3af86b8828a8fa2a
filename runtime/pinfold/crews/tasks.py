"""Write a crew's tasks: each change of one, with its event. States and leases are those of `store.work`."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from pinfold.base.errors import ConfigError
from pinfold.crews.events import EventLog, check_name
from pinfold.crews.finder import Finder
from pinfold.crews.records import Event, NewTask, Task, merged
from pinfold.crews.storage import CrewStore, encode, work_kind
from pinfold.store.work import LIVE, Stale, State, Work


def needs(label: str = "", assignee: str = "") -> str:
    return json.dumps(["agent", assignee] if assignee else ["label", label])


def check_task(task: NewTask) -> None:
    if not isinstance(task.content, str):
        raise ConfigError(f"a task's content must be text, not {type(task.content).__name__}")
    check_name(task.label, "a label", optional=True)
    check_name(task.assignee, "an assignee", optional=True)
    encode(task.spec, "a task's spec")


class TaskTable:
    """The board calls this inside its transactions."""

    def __init__(self, store: CrewStore, crew: int, find: Finder, log: EventLog) -> None:
        self._store, self._crew, self._find, self._log = store, crew, find, log
        self.work = Work(store, work_kind(crew))
        self._leases: dict[str, Callable[[], None]] = {}
        self._moved: set[str] = set()

    def insert(self, new: NewTask, cause: Task | Event | None, key: str | None = None) -> Task:
        count = self._store.query("UPDATE crews SET tasks = tasks + 1 WHERE number = ? RETURNING tasks", self._crew)
        task_id = f"t-{count[0][0]}"
        item = self.work.add(secrets.token_hex(8), task_id, new.spec or {}, needs=needs(new.label, new.assignee))
        self._store.query(
            "INSERT INTO crew_tasks (number, crew, key, id, label, assignee, content, content_taint, cause, depth, "
            "chain) SELECT number, ?, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM work WHERE id = ?",
            *(self._crew, None if key is None else json.dumps(key)),
            *map(json.dumps, (task_id, new.label, new.assignee, new.content, list(new.taint))),
            cause.id if isinstance(cause, Event) else None,
            *((cause.depth + 1, cause.chain) if cause else (0, task_id)),
            item.id,
        )
        return self.record(task_id, "task_created", {})

    def current(self, task: Task) -> Task:
        """The task as it is now, provided that its state has not changed since it was read."""
        now = self._find.task(task.id)
        if (now.session_id, now.epoch) != (task.session_id, task.epoch):
            raise Stale(f"task {task.id} has changed meanwhile; its status is now {now.status}")
        return now

    def move(self, task: Task, *states: State) -> None:
        item = self.work.get(task.session_id)
        self._moved.add(item.id)
        for state in states:
            item = self.work.move(item, state)
        self.update(task, finished=None if item.state in LIVE else time.time())

    def lease(self, task: Task) -> None:
        self._release(task.session_id)  # still held if it was given back earlier in this transaction
        self._moved.add(task.session_id)
        self._leases[task.session_id] = self.work.lease(self.work.get(task.session_id)).release

    def route(self, task: Task, assignee: str) -> None:
        self.work.route(self.work.get(task.session_id), needs(task.label, assignee))
        self.update(task, assignee=assignee)

    def update(self, task: Task, **columns: Any) -> None:
        values = [
            value if name in ("started", "finished") else encode(value, f"the {name} of task {task.id}")
            for name, value in columns.items()
        ]
        self._store.query(
            f"UPDATE crew_tasks SET {', '.join(f'{name} = ?' for name in columns)} WHERE crew = ? AND id = ?",
            *(*values, self._crew, json.dumps(task.id)),
        )

    def record(self, task_id: str, name: str, data: Any, taint: Sequence[str] = ()) -> Task:
        task = self._find.task(task_id)
        self._log.write(
            name,
            data,
            task_id=task.id,
            agent_id=task.assignee,
            label=task.label,
            taint=merged(task.content_taint, taint),  # whoever wrote the content also chose the label
            depth=task.depth,
            chain=task.chain,
        )
        return task

    def release_ended(self) -> None:
        """Once a transaction is over, whichever way it went, give up the leases of what does not run."""
        while self._moved:
            item_id = self._moved.pop()
            if item_id in self._leases and not self._find.tasks_where("w.id = ? AND w.state = 'running'", item_id):
                self._release(item_id)

    def release_all(self) -> None:
        for item_id in list(self._leases):
            self._release(item_id)

    def _release(self, item_id: str) -> None:
        if release := self._leases.pop(item_id, None):
            release()
