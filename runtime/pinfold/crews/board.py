"""A crew's durable board: its tasks, events, conditions and spending.

Each method is one transaction, synced once, that holds the change, its event and whatever conditions it fired.
Methods that take a `Task` raise `Stale` if its state has changed since it was read, as when it was cancelled.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Self

from pinfold.agent.meter import Spent
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.crews.conditions import Condition, Conditions
from pinfold.crews.erasing import erase_crew
from pinfold.crews.events import BUILT_IN, HOOK_FAILED, ChainLimits, EventLog, check_name
from pinfold.crews.finder import Finder
from pinfold.crews.query import Query, parse
from pinfold.crews.records import STATES, STATUS_OF, Event, NewTask, Status, Task, merged
from pinfold.crews.storage import CrewStore, workspace_key
from pinfold.crews.tasks import TaskTable, check_task, needs
from pinfold.store.ownership import owning
from pinfold.store.work import State

_ENDED: tuple[Status, ...] = ("finished", "failed", "cancelled")
_UNITS_IN_A_DOLLAR = 10**9


class Board:
    """Opens the workspace's crew of this name, or makes it, and owns it until closed. Use it from one thread.

    Tasks that an earlier owner left running go back to todo; their `attempts` show that they had begun.
    """

    def __init__(self, workspace: str | os.PathLike[str], name: str, limits: ChainLimits | None = None) -> None:
        check_name(name, "a crew's name")
        self.name = name
        self.on_events: Callable[[], None] = lambda: None  # called after each commit that wrote any
        self.on_cancelled: Callable[[Task], None] = lambda _: None
        self._nesting = 0
        with ExitStack() as held:
            self._store = store = held.enter_context(closing(CrewStore()))
            identity = (workspace_key(workspace), json.dumps(name))
            store.query("INSERT OR IGNORE INTO crews (workspace, name) VALUES (?, ?)", *identity)
            self._crew: int = store.query("SELECT number FROM crews WHERE workspace = ? AND name = ?", *identity)[0][0]
            try:
                held.enter_context(owning(f"crew-{self._crew}"))
            except PinfoldError:
                raise PinfoldError(f"the crew {name!r} is already running here; wait, or use another name") from None
            self.find = Finder(store, {self._crew: name})
            self._log = EventLog(store, self._crew, name, limits or ChainLimits())
            self._tasks = TaskTable(store, self._crew, self.find, self._log)
            self._conditions = Conditions(store, self._crew, self.find, self._log, self._tasks)
            held.callback(self._tasks.release_all)
            with self.batch():
                for task in self.find.tasks("task.status = in_progress"):
                    if not task.waiting:
                        self.requeue(task)
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Make several calls one transaction with one sync. Never await inside: it holds the store's write lock."""
        outermost, written = not self._nesting, self._log.written
        self._nesting += 1
        try:
            with self._store.step():
                yield
                self._conditions.settle(last=outermost)
        finally:
            self._nesting -= 1
            self._log.unseen.clear()
            if outermost:
                self._tasks.release_ended()
        if outermost and self._log.written != written:
            self.on_events()

    def add(self, task: NewTask, *, key: str | None = None, cause: Task | Event | None = None) -> Task:
        """Queue a task, or return the one that has this `key`.

        Give as `cause` the task whose agent adds it, or the event whose hook does. Raises `Runaway`.
        """
        check_task(task)
        with self.batch():
            if key is not None and (known := self.find.tasks_where("t.key = ?", json.dumps(key))):
                return known[0]
            if cause:
                self._log.extend_chain(cause)
            return self._tasks.insert(task, cause, key)

    def claim(self, agent_id: str, labels: Sequence[str]) -> Task | None:
        """Start the oldest task that is meant for this agent, or for one of `labels` ("" for tasks with none)."""
        check_name(agent_id, "an agent's id")
        item = self._tasks.work.oldest([needs(assignee=agent_id), *map(needs, labels)])
        if item is None:
            return None
        with self.batch():
            task = self.find.task(item.title)
            self._tasks.lease(task)
            self._tasks.update(task, assignee=agent_id, started=task.started or time.time())
            return self._tasks.record(task.id, "task_started", {})

    def finish(self, task: Task, result: Any = None, taint: Sequence[str] = ()) -> Task:
        """Also for a task that is todo or waiting, which the program settles itself."""
        with self.batch():
            task = self._end(task, "succeeded", taint)
            self._tasks.update(task, result=result)
            return self._tasks.record(task.id, "task_finished", {"result": result}, merged(task.result_taint, taint))

    def fail(self, task: Task, error: str, taint: Sequence[str] = ()) -> Task:
        with self.batch():
            task = self._end(task, "failed", taint)
            self._tasks.update(task, errors=[*task.errors, str(error)])
            return self._tasks.record(task.id, "task_failed", {"error": str(error)}, taint)

    def requeue(self, task: Task, error: str = "", taint: Sequence[str] = ()) -> Task:
        """Give back a task in progress, or try a failed or cancelled one again. It returns to whom it was meant for."""
        with self.batch():
            task = self._current(task, "be queued again", "in_progress", "failed", "cancelled")
            self._tasks.move(task, "queued")
            pooled = self._tasks.work.get(task.session_id).needs == needs(task.label)
            self._tasks.update(
                task,
                assignee="" if pooled else task.assignee,
                errors=[*task.errors, *filter(None, [str(error)])],
                result_taint=merged(task.result_taint, taint),
            )
            return self._tasks.record(task.id, "task_requeued", {"error": str(error)} if error else {}, taint)

    def assign(self, task: Task, assignee: str) -> Task:
        """Mean a task that is todo for one agent, or with "" for any that has its label."""
        check_name(assignee, "an assignee", optional=True)
        with self.batch():
            self._tasks.route(self._current(task, "be assigned", "todo"), assignee)
            return self._tasks.record(task.id, "task_assigned", {})

    def pause(self, task: Task, question: str, taint: Sequence[str] = ()) -> Task:
        """Wait for `reply`, across restarts too. The agent is free meanwhile."""
        with self.batch():
            task = self._current(task, "wait for a reply", "in_progress")
            self._tasks.move(task, "parked")
            self._tasks.update(task, question=question, result_taint=merged(task.result_taint, taint))
            return self._tasks.record(task.id, "task_waiting", {"question": question}, taint)

    def reply(self, task_id: str, text: str, taint: Sequence[str] = ()) -> Task:
        """Add to a waiting task's `replies`, and queue it for the agent that asked."""
        with self.batch():
            if not (task := self.find.task(task_id)).waiting:
                raise ConfigError(f"task {task.id} waits for no reply; its status is {task.status}")
            self._tasks.move(task, "queued")
            self._tasks.route(task, task.assignee)
            self._tasks.update(task, replies=[*task.replies, text], content_taint=merged(task.content_taint, taint))
            return self._tasks.record(task.id, "task_replied", {"reply": text}, taint)

    def cancel(self, query: str | Query, reason: str = "", taint: Sequence[str] = ()) -> list[Task]:
        """Cancel and return the matching tasks that have not ended. `on_cancelled` stops their agents."""
        cancelled = []
        with self.batch():
            for task in self.find.tasks(parse(query).with_status("todo", "in_progress")):
                self._tasks.move(task, "cancelled")
                cancelled.append(self._tasks.record(task.id, "task_cancelled", {"reason": reason}, taint))
        for task in cancelled:
            self.on_cancelled(task)
        return cancelled

    def spec(self, task: Task) -> Mapping[str, Any]:
        """`NewTask.spec`."""
        return dict(self._tasks.work.spec(task.session_id))

    def has(self, state: State) -> bool:
        """Whether any task is "queued", "running", "parked" (waiting for a reply), and so on. One index probe."""
        return self._tasks.work.any_in(state)

    def counts(self) -> dict[Status, int]:
        """Reads an index entry for every task, so it is for summaries."""
        counts = dict.fromkeys(STATES, 0)
        for state, count in self._tasks.work.counts().items():
            counts[STATUS_OF[state]] += count
        return counts

    def emit(
        self,
        name: str,
        data: Any = None,
        *,
        task_id: str = "",
        agent_id: str = "",
        taint: Sequence[str] = (),
        key: str | None = None,
        cause: Event | None = None,
    ) -> Event:
        """Write a custom event, or return the one that has this `key`. A hook gives its event as `cause`."""
        check_name(name, "an event's name")
        if name in BUILT_IN:
            raise ConfigError(f"only the board writes the event {name}; choose another name")
        with self.batch():
            if key is not None and (known := self._log.find_key(key)):
                return self.find.event(known)
            task = self.find.task(task_id) if task_id else None
            label, depth, chain = (task.label, task.depth, task.chain) if task else ("", 0, "")
            if cause:
                self._log.extend_chain(cause)
                depth, chain = cause.depth + 1, cause.chain
            return self._log.write(
                name,
                data,
                task_id=task_id,
                agent_id=agent_id,
                label=label,
                taint=merged(task.content_taint if task else (), taint),
                depth=depth,
                chain=chain,
                key=key,
            )

    def unread(self, follower: str, limit: int = 1000) -> list[Event]:
        """The events after the last that `follower` marked as read, in this run or an earlier one."""
        return self.find.events_after(self._store.counter(self._crew, "cursor", follower), limit)

    def mark_read(self, follower: str, event: Event) -> None:
        """In one `batch` with what a hook did to the board, that happens exactly once."""
        if event.id > self._store.counter(self._crew, "cursor", follower):
            self._store.set_counter(self._crew, "cursor", follower, event.id)

    def report_hook(self, hook: str, error: str, cause: Event, taint: Sequence[str] = ()) -> None:
        data = {"hook": hook, "cause": cause.id, "error": error}
        with self.batch():
            self._log.write(HOOK_FAILED, data, taint=taint, depth=cause.depth + 1, chain=cause.chain)

    def extend_chain(self, cause: Task | Event, count: int) -> None:
        """Count work that adds no task, as a retry does. Call it in one `batch` with that. Raises `Runaway`."""
        self._log.extend_chain(cause, count)

    def first_time(self, key: str) -> bool:
        """True once for each key. Call it in one `batch` with the act that it guards."""
        if self._store.counter(self._crew, "done", key):
            return False
        self._store.set_counter(self._crew, "done", key, 1)
        return True

    def when(
        self, query: str | Query, tasks: Sequence[NewTask], *, times: int | None = 1, key: str | None = None
    ) -> str:
        """Queue `tasks` for each task or event that matches, now or later, `times` times in all (None: always).

        Declare it on every run, outside any `batch`. Returns the key under which its firings are stored.
        """
        return self._declare(Condition((query,), tuple(tasks), times), key)

    def when_all(
        self,
        awaited: Sequence[str | Query | Task],
        tasks: Sequence[NewTask],
        *,
        ended: bool = False,
        key: str | None = None,
    ) -> str:
        """Like `when`, once: each query matches some task, and all have finished (with `ended`, or ended otherwise)."""
        parts = [awaited] if isinstance(awaited, str | Query | Task) else awaited
        queries = tuple(f"task.id = {each.id}" if isinstance(each, Task) else each for each in parts)
        return self._declare(Condition(queries, tuple(tasks), 1, _ENDED if ended else ("finished",)), key)

    def fired(self, key: str) -> int:
        return self._conditions.fired(key)

    def tick(self) -> bool:
        """Test the conditions that time alone can make true (`task.started < -30m`). True if any may still fire."""
        if self._conditions.follows_clock():
            with self.batch():
                self._conditions.sweep_timed()
        return self._conditions.follows_clock()

    def spent(self) -> Spent:
        """In all of the crew's runs."""
        store, crew = self._store, self._crew
        turns, tokens, seconds = store.query("SELECT turns, tokens, seconds FROM crews WHERE number = ?", crew)[0]
        calls, cost = (store.counter(crew, "spent", name) for name in ("tool_calls", "cost"))
        return Spent(turns, tokens, calls, seconds, cost / _UNITS_IN_A_DOLLAR)

    def save_spent(self, total: Spent, *, unpriced: bool = False) -> None:
        store, crew = self._store, self._crew
        counts = {"tool_calls": total.tool_calls, "cost": round(total.cost * _UNITS_IN_A_DOLLAR)}
        with self.batch():
            update = "UPDATE crews SET turns = ?, tokens = ?, seconds = ? WHERE number = ?"
            store.query(update, total.turns, total.tokens, total.seconds, crew)
            for name, count in (counts | ({"unpriced": 1} if unpriced else {})).items():
                store.set_counter(crew, "spent", name, count)

    def unpriced(self) -> bool:
        """Whether the cost leaves out a request whose price was not known."""
        return bool(self._store.counter(self._crew, "spent", "unpriced"))

    def erase(self) -> None:
        """Remove the crew with its tasks' sessions. All that is left to do is to close this."""
        erase_crew(self._store, self._crew)

    def _declare(self, condition: Condition, key: str | None) -> str:
        if self._nesting:
            raise ConfigError("a condition cannot be declared inside a batch, which might be undone; declare it after")
        key = self._conditions.key_for(condition, key)
        try:
            with self.batch():
                self._conditions.declare(key, condition)
        except BaseException:
            self._conditions.forget(key)
            raise
        return key

    def _current(self, task: Task, act: str, *statuses: Status) -> Task:
        if (task := self._tasks.current(task)).status not in statuses:
            raise ConfigError(f"task {task.id} cannot {act}: its status is {task.status}")
        return task

    def _end(self, task: Task, state: State, taint: Sequence[str]) -> Task:
        task = self._current(task, "end", "todo", "in_progress")
        if task.waiting:
            self._tasks.move(task, "queued")
        if task.waiting or task.status == "todo":
            self._tasks.move(task, "running")
        self._tasks.move(task, state)
        self._tasks.update(task, result_taint=merged(task.result_taint, taint))
        return task
