"""Call the program's functions for events. Each hook follows the events by a stored cursor, so none is lost."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pinfold.base.errors import ConfigError
from pinfold.base.redaction import Redactor
from pinfold.base.text import one_line
from pinfold.crews.board import Board
from pinfold.crews.events import HOOK_FAILED
from pinfold.crews.origin import ORIGIN, HookOrigin
from pinfold.crews.query import Join, Match, Node, Not, Query, parse
from pinfold.crews.records import Event, Status, Task
from pinfold.crews.storage import fold
from pinfold.crews.views import event_view, task_view

Kind = Literal["event", "result", "task"]

_STATUS_AFTER: Mapping[str, Status] = {
    **dict.fromkeys(("task_created", "task_replied", "task_requeued"), "todo"),
    **dict.fromkeys(("task_started", "task_waiting"), "in_progress"),
    "task_finished": "finished",
    "task_failed": "failed",
    "task_cancelled": "cancelled",
}
_PAGE = 200


def _status_then(node: Node) -> Node:
    """A hook may lag behind, so test the status that each event led to, and not the one that its task has by now."""
    if isinstance(node, Join):
        return node._replace(parts=tuple(map(_status_then, node.parts)))
    if isinstance(node, Not):
        return Not(_status_then(node.part))
    if isinstance(node, Match) and node.field == "task.status" and node.how != "filled":
        whole, values = node.how == "in", node.values
        names = (n for n, status in _STATUS_AFTER.items() if (status in values if whole else fold(values[0]) in status))
        return Match("event.name", "in", tuple(names))
    return node


def _task_then(task: Task, event: Event) -> Task:
    status, waiting = _STATUS_AFTER[event.name], event.name == "task_waiting"
    return task._replace(
        status=status,
        assignee=event.agent_id,
        waiting=waiting,
        question=event.data["question"] if waiting else "",
        result=task.result if status == "finished" else None,
        finished=None if status in ("todo", "in_progress") else event.created,
    )


class Hook:
    """`name` is what its cursor is stored under."""

    def __init__(self, kind: Kind, query: str, function: Callable[[Any], object], name: str) -> None:
        self._kind, self._function, self.name = kind, function, name
        self._query = _query_for(kind, parse(query))
        self._names = next((each.values for each in self._query.required() if each.field == "event.name"), None)
        self._cursor: int | None = None

    def rewind(self) -> None:
        self._cursor = None

    async def follow(self, board: Board, redactor: Redactor) -> None:
        """Until it has dealt with every event."""
        find = board.find
        while events := (
            board.unread(self.name, _PAGE) if self._cursor is None else find.events_after(self._cursor, _PAGE)
        ):
            for event in events:
                if (self._names is None or event.name in self._names) and find.events(self._query, only=event.id):
                    await self._call(board, redactor, event)
                    await asyncio.sleep(0)
                self._cursor = event.id
            if len(events) == _PAGE:  # so that a resume need not pass over all of them again
                board.mark_read(self.name, events[-1])

    async def _call(self, board: Board, redactor: Redactor, event: Event) -> None:
        origin, fault = HookOrigin(board, self.name, event), ""
        subject: object = event_view(event)
        if self._kind != "event":
            task = board.find.task(event.task_id)
            origin.see(task.taint)
            subject = task_view(_task_then(task, event))
        token = ORIGIN.set(origin)
        try:
            if inspect.isawaitable(outcome := self._function(subject)):
                await outcome
        except (Exception, asyncio.CancelledError) as error:
            if (
                isinstance(error, asyncio.CancelledError)
                and (current := asyncio.current_task())
                and current.cancelling()
            ):
                raise
            fault = one_line(redactor.text(f"{type(error).__name__}: {error}"))[:1000]
            logging.getLogger("pinfold.crews").error("the hook %s failed on event %d: %s", self.name, event.id, fault)
            logging.getLogger("pinfold.crews").debug("its traceback", exc_info=True)
        finally:
            ORIGIN.reset(token)
        with board.batch():
            if fault and event.name != HOOK_FAILED:  # or a hook that always fails would feed itself
                board.report_hook(self.name, fault, event, origin.taint)
            board.mark_read(self.name, event)


def _query_for(kind: Kind, query: Query) -> Query:
    if query.order or query.limit is not None:
        raise ConfigError("ORDER BY and LIMIT mean nothing in a hook's query; leave them out")
    if kind == "event":
        return query
    changes = ("task_finished",) if kind == "result" else tuple(_STATUS_AFTER)
    return Query(_status_then(query.where)).narrowed("event.name", *changes)
