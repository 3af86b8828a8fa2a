"""The run from which a tool was called, for the tools that start other runs."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from pinfold.agent.loans import Loans
from pinfold.agent.meter import Meter
from pinfold.base.messages import Event
from pinfold.providers.protocol import Provider


class Caller(NamedTuple):
    session_id: str
    provider: Provider
    meter: Meter
    emit: Callable[[Event], None]
    loans: Loans | None = None  # None while the session is itself on loan


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)
CALL_KEY: ContextVar[str] = ContextVar("call_key", default="")  # the same whenever a stored call is made again


def caller_in(session_id: str) -> Caller | None:
    caller = CALLER.get()
    return caller if caller and caller.session_id == session_id else None
