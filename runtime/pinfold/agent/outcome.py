"""How a run ended."""

from typing import Any, Literal, NamedTuple, Self

from pinfold.agent.meter import Stopped
from pinfold.base.messages import Usage

Status = Literal["finished", "stopped", "parked", "failed"]


class Concluded(Stopped):
    """A session has given its result through a tool. Its run is finished; any other run that hears this is stopped."""

    def __init__(self, reason: str, session_id: str) -> None:
        super().__init__(reason)
        self.session_id = session_id


class _Ending(NamedTuple):
    status: Status
    text: str  # the model's answer; unless the run finished, the last thing that it said
    reason: str  # why it did not finish
    session_id: str
    usage: Usage
    turns: int
    tool_calls: int


class RunResult(_Ending):
    """The end of one run. The counts are this run's own, not the whole session's.

    `cost` is in US dollars, with the run's children, and None if a price is unknown. It is no part of the tuple, whose
    length programs rely on.
    """

    cost: float | None = None

    def _replace(self, /, **changes: Any) -> Self:
        cost = changes.pop("cost", self.cost)
        result = super()._replace(**changes)
        result.cost = cost
        return result


def as_document(result: RunResult) -> dict[str, Any]:
    """The form that `--json` prints and the "end" event carries."""
    return {**result._asdict(), "usage": result.usage._asdict(), "cost": result.cost}
