"""All that the loop knows of the gate. The loop has no other way to act."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from pinfold.base.calls import Result, Ticket, ToolSpec


class Redacts(Protocol):
    def add(self, secret: str, /) -> None: ...

    def text(self, text: str, /) -> str: ...


class Taints(Protocol):
    def inherit(self, sources: Iterable[str], /) -> None: ...


class Gateway(Protocol):
    @property
    def session_id(self) -> str: ...

    @property
    def workspace(self) -> str: ...

    @property
    def policy_files(self) -> tuple[str, ...]: ...

    @property
    def tool_names(self) -> tuple[str, ...] | None: ...

    @property
    def redactor(self) -> Redacts: ...

    @property
    def taint(self) -> Taints: ...

    def specs(self) -> Sequence[ToolSpec]: ...

    def budget_caps(self) -> Mapping[str, float]:
        """The most that the ceilings let a run spend."""

    def check_provider(self, name: str, base_url: str, model: str) -> None:
        """Raises ConfigError if a ceiling rules this model out."""

    def keeps_calls(self) -> bool:
        """Whether calls that a run left unstarted wait for the next run, as they do where asks are parked."""

    def withdraw_requests(self) -> None:
        """Say that no call waits for an answer any more."""

    async def submit(
        self, tool: str, arguments: Mapping[str, object], /, *, fault: str = "", ticket: Ticket | None = None
    ) -> Result:
        """Judge, record and run one call. A refusal is a result; cancelling ends the call. May raise `Parked`."""

    async def read_instructions(self) -> str | None:
        """The repository's AGENTS.md, if policy lets it be read without asking."""

    def record(self, type: str, /, **fields: Any) -> object:
        """Write to the audit log."""
