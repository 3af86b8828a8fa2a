"""Tasks and events as plain data."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pinfold.store.work import State

Status = Literal["todo", "in_progress", "finished", "failed", "cancelled"]

STATES: Mapping[Status, tuple[State, ...]] = {
    "todo": ("queued",),
    "in_progress": ("running", "parked"),
    "finished": ("succeeded",),
    "failed": ("failed", "timed_out", "lost"),
    "cancelled": ("cancelled",),
}
STATUS_OF: Mapping[State, Status] = {state: status for status, states in STATES.items() for state in states}


def _timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def merged(old: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*old, *new)))


class NewTask(NamedTuple):
    content: str
    label: str = ""
    assignee: str = ""  # the one agent that may take it; otherwise any that has the label
    spec: Mapping[str, Any] | None = None  # JSON that the board keeps for whoever runs the task, and never reads
    taint: tuple[str, ...] = ()  # the outside content that its writer had taken in


class Task(NamedTuple):
    """A task as it was when it was read."""

    crew: str
    id: str  # "t-1", "t-2", ... within the crew
    label: str
    assignee: str  # the agent that it is meant for, or that took it
    content: str
    result: Any
    errors: tuple[str, ...]
    question: str  # the last thing that it paused with
    replies: tuple[str, ...]
    content_taint: tuple[str, ...]  # of the content and the replies
    result_taint: tuple[str, ...]  # of the result, the errors and the question
    status: Status
    waiting: bool  # in progress, and paused for a reply
    created: float
    started: float | None
    finished: float | None  # when it finished, failed or was cancelled
    cause: int | None  # the id of the event that led to it
    depth: int  # how many causes lie behind it
    chain: str
    session_id: str  # unique among all crews; also the id of its item in `store.work`
    attempts: int
    epoch: int  # rises with each change of state

    @property
    def taint(self) -> tuple[str, ...]:
        return merged(self.content_taint, self.result_taint)

    def as_json(self) -> dict[str, Any]:
        """What `pinfold query --json` prints and a template sees."""
        names = ("crew", "id", "label", "status", "assignee", "content", "result")
        return {
            **{name: getattr(self, name) for name in names},
            "errors": list(self.errors),
            "question": self.question if self.waiting else None,
            **{name: _timestamp(getattr(self, name)) for name in ("created", "started", "finished")},
        }


class Event(NamedTuple):
    crew: str
    name: str
    data: Any
    agent_id: str
    task_id: str
    label: str
    taint: tuple[str, ...]
    id: int  # rises with each event, so it serves as a cursor
    created: float
    depth: int
    chain: str

    def as_json(self) -> dict[str, Any]:
        """What `pinfold query --json` prints and a template sees."""
        names = ("crew", "id", "name", "data", "agent_id", "task_id", "label")
        return {**{name: getattr(self, name) for name in names}, "created": _timestamp(self.created)}
