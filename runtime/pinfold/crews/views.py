"""What a crew shows the program that runs it. Unlike the board's own records, these are public."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pinfold.crews import records

Standing = Literal["finished", "failed", "waiting", "stopped"]


@dataclass(frozen=True, kw_only=True)
class Task:
    """A crew's task, as it was when it was read."""

    id: str
    label: str
    status: records.Status
    assignee: str
    content: str  # as it was queued, with any template unfilled
    result: Any  # JSON
    errors: tuple[str, ...]
    question: str | None  # unless None, it waits for `Crew.reply`
    created: datetime
    started: datetime | None
    finished: datetime | None
    taint: tuple[str, ...]  # the outside content that its writers had taken in
    session_id: str


@dataclass(frozen=True, kw_only=True)
class CrewEvent:
    """Something that happened in a crew."""

    id: int
    name: str
    data: Any  # JSON
    agent_id: str
    task_id: str
    label: str
    created: datetime
    taint: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CrewResult:
    """How a crew stands when `run` returns. The figures cover all its runs."""

    status: Standing
    reason: str  # why it did not finish
    turns: int
    tokens: int
    tool_calls: int
    seconds: float
    cost: float | None = None  # in US dollars; None if a request had no known price


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def task_view(task: records.Task) -> Task:
    same = ("id", "label", "status", "assignee", "content", "result", "errors", "taint", "session_id")
    return Task(
        **{name: getattr(task, name) for name in same},
        question=task.question if task.waiting else None,
        created=_time(task.created),
        started=None if task.started is None else _time(task.started),
        finished=None if task.finished is None else _time(task.finished),
    )


def event_view(event: records.Event) -> CrewEvent:
    same = ("id", "name", "data", "agent_id", "task_id", "label", "taint")
    return CrewEvent(**{name: getattr(event, name) for name in same}, created=_time(event.created))
