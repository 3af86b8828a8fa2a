"""What one client is served: a session's tools, or one tool that prompts an agent."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from mcp.types import CallToolResult, TextContent, Tool, ToolAnnotations

from pinfold.agent.budget import Budget
from pinfold.agent.loop import check_prompt
from pinfold.base.calls import Approver
from pinfold.base.text import well_formed
from pinfold.definitions.compiled import CompiledAgent
from pinfold.providers.protocol import Provider
from pinfold.session.entry_points import EntryPoint
from pinfold.session.models import model_of, open_under
from pinfold.session.session import Session

Tell = Callable[[str], object]


class Offer(Protocol):
    async def tools(self) -> list[Tool]: ...

    async def call(self, name: str, arguments: Mapping[str, Any]) -> CallToolResult: ...

    async def close(self) -> None: ...


def text_result(text: str, *, ok: bool) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=well_formed(text))], is_error=not ok)


def _staged(session: Session) -> str:
    return f"changes are staged; see `pinfold changes show {session.stage_id}`, then apply or discard"


class GovernedTools:
    def __init__(self, arguments: Mapping[str, Any], tell: Tell, approver: Approver | None) -> None:
        self._session, self._tell = Session(**arguments, on_ask=approver, entry=EntryPoint("mcp")), tell
        self._last = contextlib.AsyncExitStack()
        self._opening, self._open = asyncio.Lock(), False

    async def _opened(self) -> Session:
        async with self._opening:
            if not self._open:
                await self._last.enter_async_context(self._session)
                self._open = True
                self._session._gate.tell_through(self._tell)
        return self._session

    async def tools(self) -> list[Tool]:
        gate = (await self._opened())._gate
        await gate.toolbox.load()
        return [
            Tool(
                name=each.wire_name,
                description=each.description,
                input_schema=each.parameters,
                # Not for every tool that may run beside others, since clients take this hint to mean harmless.
                annotations=ToolAnnotations(read_only_hint=True) if each.read_only and each.name[:3] == "fs." else None,
            )
            for each in gate.specs()
        ]

    async def call(self, name: str, arguments: Mapping[str, Any]) -> CallToolResult:
        result = await (await self._opened()).call(name, **arguments)
        return text_result(result.output, ok=result.ok)

    async def close(self) -> None:
        await self._last.aclose()
        if self._session.stage_id:
            self._tell(_staged(self._session))


class PromptedAgent:
    """Each call is a session of its own, with a whole budget."""

    def __init__(
        self,
        agent: CompiledAgent,
        arguments: Mapping[str, Any],
        model_options: Mapping[str, Any],
        budget: Budget,
        tell: Tell,
        approver: Approver | None,
    ) -> None:
        self._agent, self._model_options, self._budget, self._tell = agent, model_options, budget, tell
        self._arguments: dict[str, Any] = {**arguments, "agent": agent, "on_ask": approver, "entry": EntryPoint("mcp")}
        schema = agent.result_schema
        # Before 2026, the protocol's structured results are objects.
        self._output_schema = schema if schema and schema.get("type") == "object" else None

    async def check(self) -> None:
        """Raises ConfigError for what would fail every call."""
        await self._provider_for(Session(**self._arguments)).aclose()

    def _provider_for(self, session: Session) -> Provider:
        return open_under(session._governance, *model_of(session._charter, self._model_options))

    async def tools(self) -> list[Tool]:
        agent = self._agent
        description = agent.description or f"Give the agent {agent.id} a task, and get its answer."
        if agent.result_schema is not None and not self._output_schema:
            description += f"\n\nIt answers with JSON that fits this schema: {json.dumps(agent.result_schema)}"
        prompt = {"type": "string", "description": "The whole task. The agent remembers nothing of earlier calls."}
        schema = {
            "type": "object",
            "properties": {"prompt": prompt},
            "required": ["prompt"],
            "additionalProperties": False,
        }
        return [Tool(name="prompt", description=description, input_schema=schema, output_schema=self._output_schema)]

    async def call(self, name: str, arguments: Mapping[str, Any]) -> CallToolResult:
        if name != "prompt" or arguments.keys() != {"prompt"} or not isinstance(arguments["prompt"], str):
            return text_result("Not run: the one tool here is `prompt`, which takes the text `prompt`.", ok=False)
        check_prompt(arguments["prompt"])
        session = Session(**self._arguments)
        provider = self._provider_for(session)
        async with contextlib.aclosing(provider), session:
            session._gate.tell_through(self._tell)
            end = await session.run(arguments["prompt"], provider=provider, budget=self._budget)
        finished = end.status == "finished"
        result = text_result(end.text if finished else f"The agent {end.status}: {end.reason}", ok=finished)
        if finished and self._output_schema:
            result.structured_content = json.loads(end.text)
        if session.stage_id:
            result.content.append(TextContent(text=f"[pinfold] {_staged(session)}"))
        return result

    async def close(self) -> None:
        """Nothing lasts from one call to the next."""
