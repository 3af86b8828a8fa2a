"""Tools that are handed to a session and run in its process: a user's functions, plug-ins, and some of our own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pinfold_authority.verdicts import Kind


class Traits(NamedTuple):
    """What a tool declares, beyond the paths, hosts and commands that it names for policy to judge."""

    outside: bool = False  # its result holds content that the user did not write
    changes: bool = False  # it changes something beyond the workspace
    sends: bool = False  # it sends data out
    destinations: tuple[str, ...] = ()  # the arguments that say to whom it sends, or what it changes


class ToolContext(NamedTuple):
    """What a running tool knows of its session."""

    session_id: str
    call_id: str
    workspace: str
    taint: tuple[str, ...]  # the outside content that the session has taken in, each as a short description
    take_in: Callable[[str], None]  # say that the result holds outside content from this source


class SuppliedTool(ABC):
    name: str
    description: str
    traits: Traits = Traits()
    side_by_side: bool = False  # several of a turn's calls may run at once

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """A JSON Schema."""

    @abstractmethod
    def validate(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        """The arguments as the tool will act on them, defaults included, as JSON values. Raises ValueError."""

    def touches(self, arguments: Mapping[str, object]) -> Sequence[tuple[Kind, str]]:
        """What policy must judge besides the tool's name."""
        return ()

    @abstractmethod
    async def run(self, arguments: Mapping[str, object], context: ToolContext) -> str:
        """Given what `validate` returned. Raises ToolError for a failure that the caller should read."""
