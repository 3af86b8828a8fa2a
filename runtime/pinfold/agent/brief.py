"""What sets one agent's runs apart from another's."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple


class Brief(NamedTuple):
    instructions: str = ""  # added to the system prompt
    # Each gives text that goes before the history, afresh for each request: context files, an index of knowledge.
    prefaces: Sequence[Callable[[], Awaitable[str]]] = ()
    # Turns a final answer into the run's text, or raises ValueError, which goes back to the model for another try.
    accept: Callable[[str], str] | None = None
