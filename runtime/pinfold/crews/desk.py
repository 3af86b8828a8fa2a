"""What a program can do to its crew's board, from its own code, a hook or a tool."""

import asyncio
import functools
import logging
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from pinfold.agent.loop import check_prompt
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.crews import records, templates
from pinfold.crews.attempt import SPEC
from pinfold.crews.board import Board
from pinfold.crews.members import GIVEN_NAMES, Member, as_json, checked_values, listed
from pinfold.crews.origin import ORIGIN, Origin
from pinfold.crews.query import Query, parse
from pinfold.crews.views import CrewEvent, Task, event_view, task_view

P = ParamSpec("P")
R = TypeVar("R")
Values = Mapping[str, Any] | None

_LOG = logging.getLogger("pinfold.crews")


def _on_loop(method: Callable[Concatenate["Desk", P], R]) -> Callable[Concatenate["Desk", P], R]:
    """The board belongs to one thread, and a plain function that is a tool runs in another."""

    @functools.wraps(method)
    def call(desk: "Desk", /, *args: P.args, **kwargs: P.kwargs) -> R:
        async def there() -> R:
            return method(desk, *args, **kwargs)

        if desk._home is None or desk._home[0] == threading.get_ident():
            return method(desk, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(there(), desk._home[1]).result()

    return call


class Desk:
    _members: Mapping[str, Member]
    _labels: Sequence[str]
    _main: Origin | None = None
    _home: tuple[int, asyncio.AbstractEventLoop] | None = None

    @property
    def _board(self) -> Board:
        if self._main is None:
            raise PinfoldError("the crew is not open; use it as `async with pinfold.Crew(...) as crew`")
        return self._main.board

    @property
    def _origin(self) -> Origin:
        return ORIGIN.get() or self._main or Origin(self._board)

    @property
    def _cause(self) -> records.Task | records.Event | None:
        return self._origin.cause if self._origin.board is self._board else None

    @_on_loop
    def add(
        self, label: str, content: str, *, values: Values = None, assignee: str = "", key: str | None = None
    ) -> Task:
        """Queue a task for any agent that has `label`, or for `assignee` alone, and return it as it was queued.

        `content` is a template, filled when the task starts; pass whatever you did not write yourself in `values`.
        The same call in a later run of the script returns the same task. Give a `key` if its text would differ.
        """
        new, origin = self._new_task(label, content, values, assignee), self._origin
        said = (label, content, assignee, (new.spec or {}).get("values") or None)
        task = self._board.add(new, key=origin.key("add", *said) if key is None else f"key:{key}", cause=self._cause)
        # As it was queued. What became of it in an earlier run is for `tasks`, which notes what the program has read.
        queued = task._replace(content=content, assignee=assignee, status="todo", result=None, errors=(), waiting=False)
        return task_view(queued._replace(started=None, finished=None, result_taint=()))

    @_on_loop
    def when(
        self,
        query: str,
        label: str,
        content: str,
        *,
        values: Values = None,
        assignee: str = "",
        times: int | None = 1,
        key: str | None = None,
    ) -> None:
        """Queue a task for each task or event that matches: once, `times` times, or with None always.

        A task matches its label or id as soon as it is queued. To wait for its end, use `when_all`.
        """
        if isinstance(query, Task):
            raise ConfigError("when takes a query; to wait for a task, write when_all([task], ...)")
        new = self._new_task(label, content, values, assignee)
        self._board.when(self._condition(query), [new], times=times, key=key)

    @_on_loop
    def when_all(
        self,
        awaited: Iterable[str | Task],
        label: str,
        content: str,
        *,
        values: Values = None,
        assignee: str = "",
        ended: bool = False,
        key: str | None = None,
    ) -> None:
        """Queue a task once all these tasks, and all that match these queries, have finished.

        With `ended`, a task that failed or was cancelled counts too.
        """
        queries = [self._condition(each) for each in listed(awaited)]
        self._board.when_all(queries, [self._new_task(label, content, values, assignee)], ended=ended, key=key)

    @_on_loop
    def emit(self, name: str, data: object = None, *, key: str | None = None) -> None:
        """Emit an event. As with `add`, the same call in a later run of the script does nothing more."""
        origin, cause, data = self._origin, self._cause, as_json(data, f"the data of the event {name!r}")
        key = origin.key("emit", name, data) if key is None else f"key:{key}"
        if isinstance(cause, records.Task):
            self._board.emit(name, data, task_id=cause.id, agent_id=cause.assignee, taint=origin.taint, key=key)
        else:
            self._board.emit(name, data, taint=origin.taint, key=key, cause=cause)

    @_on_loop
    def reply(self, task: str | Task, text: str) -> None:
        """Answer the question of a task, given as itself or by its id. Its agent then goes on."""
        check_prompt(text)
        with self._origin.board.batch():
            if not self._origin.repeats("reply"):
                self._board.reply(task.id if isinstance(task, Task) else str(task), text, self._origin.taint)

    @_on_loop
    def cancel(self, query: str | Task, reason: str = "") -> list[str]:
        """Cancel the matching tasks that have not ended, end their processes, and return their ids."""
        with self._origin.board.batch():
            if self._origin.repeats("cancel"):
                return []
            return [task.id for task in self._board.cancel(self._query(query), str(reason), self._origin.taint)]

    @_on_loop
    def retry(self, query: str | Task) -> list[str]:
        """Queue the matching tasks that failed or were cancelled, and return their ids. Their conversations go on."""
        with self._origin.board.batch():
            if self._origin.repeats("retry"):
                return []
            tasks = self._board.find.tasks(self._query(query).with_status("failed", "cancelled"))
            if tasks and self._cause:
                self._board.extend_chain(self._cause, len(tasks))
            return [self._board.requeue(task).id for task in tasks]

    @_on_loop
    def tasks(self, query: str | Task = "") -> list[Task]:
        tasks = self._board.find.tasks(self._query(query))
        self._shown(tasks)
        return list(map(task_view, tasks))

    @_on_loop
    def results(self, query: str | Task = "") -> list[Any]:
        """Of the matching tasks that have finished, as JSON."""
        tasks = self._board.find.tasks(self._query(query).with_status("finished"))
        self._shown(tasks)
        return [task.result for task in tasks]

    @_on_loop
    def events(self, query: str | Task = "") -> list[CrewEvent]:
        events = self._board.find.events(self._query(query))
        self._shown(events)
        return list(map(event_view, events))

    def _query_text(self, query: object) -> str:
        if isinstance(query, Task):
            return f"task.id = {query.id}"
        if not isinstance(query, str):
            raise ConfigError(f"{query!r:.60} is neither a query nor a task; write, say, 'task.status = failed'")
        return f"task.id = {query}" if re.fullmatch("t-[0-9]+", query) and query not in self._labels else query

    def _query(self, query: str | Task) -> Query:
        return parse(self._query_text(query))

    def _condition(self, query: str | Task) -> str:
        if self._cause:
            raise ConfigError("a resumed crew would lose a condition from a hook or a tool; declare it before `run`")
        self._warn_of_labels(self._query(query))
        return self._query_text(query)

    def _warn_of_labels(self, *queries: Query) -> None:
        """It is no error, since the tasks of an earlier run may have them."""
        for label in sorted({label for query in queries for label in query.labels()} - {"", *self._labels}):
            _LOG.warning("a query names the label %r, which no agent of the crew has", label)

    def _shown(self, found: list[records.Task] | list[records.Event]) -> None:
        """Even if nothing was found, so that a script's first run and its later ones read its text alike."""
        self._origin.see(source for each in found for source in each.taint)

    def _new_task(self, label: str, content: str, values: Values, assignee: str) -> records.NewTask:
        origin = self._origin
        takers = [each for each in self._members.values() if label in each.labels and assignee in ("", each.id)]
        if not takers:
            who = f"no agent named {assignee!r:.60}" if assignee else "no agent"
            raise ConfigError(
                f"{who} has the label {label!r:.60}; the crew's labels are {', '.join(self._labels):.300}"
            )
        check_prompt(content)
        if values is None and not origin.literal:  # a model's words may have been formatted into it
            if "{{" in content:
                note = "a task for %s is taken as plain text; if you wrote it as a template, pass values={}"
                _LOG.warning(note, label)
            return records.NewTask(content, label, assignee, None, origin.taint)
        given = checked_values(values or {})
        for names in {frozenset(each.values) for each in takers}:
            self._warn_of_labels(*templates.check(content, (*given, *names, *GIVEN_NAMES)))
        spec = {"schema": SPEC, "values": given, "literal": origin.literal}
        return records.NewTask(content, label, assignee, spec, origin.taint)
