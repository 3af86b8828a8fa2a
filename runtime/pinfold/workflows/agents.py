"""Agents, as a workflow's code sees them. This may be running in a sandbox.

Answers are held against their schema here, since a schema's patterns and a type's validators are the workflow's code.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar, cast, overload

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.definitions.contracts import check_schema, result_faults, strict_json, unfenced
from pinfold.workflows.link import Link, Stop

T = TypeVar("T")
Outcome = Literal["answered", "unanswered", "blocked", "timed_out", "failed", "cancelled"]

_TRIES = 3
_AGAIN = "That answer was not accepted, so answer again: "


@dataclass(frozen=True)
class Turn(Generic[T]):
    """How one prompt ended. It is true if it was answered."""

    agent: str
    outcome: Outcome
    text: str  # the answer; unless there is one, the last thing that the agent said
    value: T | None = None  # the answer as the schema's type; without a schema, its text
    reason: str = ""  # why there is no answer

    def __bool__(self) -> bool:
        return self.outcome == "answered"

    def require(self) -> T:
        """The value. Without an answer, this stops the run and gives the reason."""
        if not self:
            raise Stop(f"{self.agent}: {self.outcome}: {self.reason}")
        return cast(T, self.value)


class WorkflowAgent:
    """One conversation. Assign to `model`, `effort` or `instructions` to change them from the next prompt on."""

    def __init__(self, agents: "Agents", key: str, session_id: str, model: str, effort: str, instructions: str) -> None:
        self._agents, self._link = agents, agents._link
        self._turn = asyncio.Lock()
        self.key, self.session_id = key, session_id
        self.model, self.effort, self.instructions = model, effort, instructions

    @overload
    async def prompt(self, text: str, *, schema: None = None, timeout: float | None = None) -> Turn[str]: ...

    @overload
    async def prompt(self, text: str, *, schema: type[T], timeout: float | None = None) -> Turn[T]: ...

    @overload
    async def prompt(self, text: str, *, schema: Mapping[str, Any], timeout: float | None = None) -> Turn[Any]: ...

    async def prompt(self, text: str, *, schema: Any = None, timeout: float | None = None) -> Turn[Any]:
        """Run the agent until it answers. `schema` is a type or a JSON Schema, and `timeout` is in seconds.

        Prompts to one agent take turns. After a `blocked` one, the same prompt goes on from the call that waited.
        """
        described, read = _contract(schema)
        text = _words(text, "a prompt")
        async with self._turn:
            began, left = time.monotonic(), timeout
            for _ in range(_TRIES):
                reply = await self._link.ask("prompt", text=text, contract=described, timeout=left, **self._settings())
                self.session_id = reply["session"]
                turn: Turn[Any] = Turn(self.key, reply["outcome"], reply["text"], None, reply["reason"])
                if not turn:
                    return turn
                try:
                    return replace(turn, value=read(turn.text))
                except (ValueError, RecursionError) as error:
                    fault = str(error)[:2000]
                self._link.tell("misfit", key=self.key, reason=fault)
                text, left = _AGAIN + fault, timeout and max(timeout - (time.monotonic() - began), 0)
            return replace(turn, outcome="unanswered", reason=f"{_TRIES} answers did not fit the schema: {fault}")

    async def compact(self) -> bool:
        """Replace what the model sees of the conversation by a summary. Returns whether there was anything to fold."""
        async with self._turn:
            return bool(await self._link.ask("compact", **self._settings()))

    async def cancel(self) -> None:
        """End the prompt that is under way, whose outcome is then `cancelled`. The agent can be prompted again."""
        await self._link.ask("cancel", key=self.key)

    async def fork(self, key: str) -> "WorkflowAgent":
        """Another agent, which starts from a copy of this one's conversation."""
        async with self._turn:
            session_id = await self._link.ask("fork", key=key, original=self.key)
        return self._agents._known(key, session_id, self.model, self.effort, self.instructions)

    async def close(self) -> None:
        """End its sandbox; or if it is the calling session, give that back."""
        async with self._turn:
            await self._link.ask("close", key=self.key)
        self._agents._open.pop(self.key, None)

    def _settings(self) -> dict[str, str]:
        instructions = _words(self.instructions or "", "instructions")
        return {"key": self.key, "model": self.model or "", "effort": self.effort or "", "instructions": instructions}


class Agents:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._open: dict[str, WorkflowAgent] = {}

    async def open(
        self,
        key: str,
        *,
        instructions: str = "",
        model: str = "",
        effort: str = "",
        agent: str | os.PathLike[str] | None = None,
        mode: Literal["explore", "plan", "work"] | None = None,
        tools: Iterable[str] | None = None,
        runtime: Literal["pinfold", "claude", "codex"] = "pinfold",
    ) -> WorkflowAgent:
        """The agent of this key: a new one, or the one that this run, or one that it continues, opened before.

        `agent` names a definition. It, `mode` and `tools` only take rights away.
        """
        names = None if tools is None else [tools] if isinstance(tools, str) else list(tools)
        session_id = await self._link.ask("open", key=key, agent=agent, mode=mode, tools=names, runtime=runtime)
        return self._known(key, session_id, model, effort, instructions)

    async def caller(self, key: str) -> WorkflowAgent | None:
        """Borrow the calling session until it is closed or the run ends. If there is none to have, the log says why."""
        session_id = await self._link.ask("borrow", key=key)
        return None if session_id is None else self._known(key, session_id)

    async def fork_caller(self, key: str) -> WorkflowAgent | None:
        """An agent that starts from a copy of the calling session. If there is none, the log says so."""
        session_id = await self._link.ask("fork", key=key, original=None)
        return None if session_id is None else self._known(key, session_id)

    def _known(
        self, key: str, session: str, model: str = "", effort: str = "", instructions: str = ""
    ) -> WorkflowAgent:
        agent = self._open.setdefault(key, WorkflowAgent(self, key, session, "", "", ""))
        agent.model, agent.effort = model or agent.model, effort or agent.effort
        agent.instructions = instructions or agent.instructions
        return agent


def _words(text: str, what: str) -> str:
    """The link would send a path as its name."""
    if isinstance(text, os.PathLike):
        raise ConfigError(f"{what} must be text, and not a path; pass path.read_text()")
    return text


def _contract(schema: Any) -> tuple[dict[str, Any] | None, Callable[[str], Any]]:
    """The JSON Schema, and what reads an answer or raises ValueError."""
    if schema is None:
        return None, str
    if isinstance(schema, Mapping):
        return _from_json_schema(dict(schema))
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter: TypeAdapter[Any] = TypeAdapter(schema)
        described = adapter.json_schema()
    except PydanticUserError:
        raise ConfigError(
            f"{schema!r:.80} cannot be a schema; give a JSON Schema, or a type that JSON can carry"
        ) from None

    def read(answer: str) -> Any:
        try:
            return adapter.validate_json(unfenced(answer))
        except ValidationError as error:
            raise ValueError(faults_in(error)) from None

    return described, read


def _from_json_schema(schema: dict[str, Any]) -> tuple[dict[str, Any], Callable[[str], Any]]:
    try:
        check_schema(schema)
    except ValueError as error:
        raise ConfigError(str(error)) from None

    def read(answer: str) -> Any:
        value = strict_json(unfenced(answer))
        if faults := result_faults(schema, value):
            raise ValueError("; ".join(faults))
        return value

    return schema, read


def faults_in(error: Any) -> str:
    """A pydantic ValidationError, on one line."""
    faults = (f"{'.'.join(map(str, each['loc']))[:80] or '$'}: {each['msg']}" for each in error.errors()[:10])
    return one_line("; ".join(faults))
