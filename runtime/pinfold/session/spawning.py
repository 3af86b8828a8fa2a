"""The `agent.spawn` tool."""

import asyncio
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from pinfold.base.calls import Parked
from pinfold.base.errors import ConfigError, ToolError
from pinfold.base.function_tools import FunctionTool
from pinfold.base.supplied import Traits
from pinfold.base.text import one_line
from pinfold.definitions.compiler import available
from pinfold.definitions.roles import ROLES
from pinfold.session.modes import Mode

if TYPE_CHECKING:
    from pinfold.definitions.compiled import CompiledAgent
    from pinfold.session.session import Session

AT_ONCE = 8  # children of one session; further ones wait their turn
IN_ONE_FAMILY = 32  # open sessions below the topmost; further ones are refused, since waiting could deadlock
_LISTED = 40

_DESCRIPTION = (
    "Hand a task to a child agent, and return its answer. It has your workspace and at most your rights, spends your "
    "budget, and sees nothing of this conversation. Several calls in one turn run in parallel. Agents:"
)


class _ChildParked(Parked):
    def __init__(self, reason: str) -> None:
        Exception.__init__(self, reason)
        self.request_id = ""  # it is the child's


class Spawn(FunctionTool[..., Any]):
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._places = asyncio.Semaphore(AT_ONCE)
        function: Callable[..., Any] = self._spawn
        super().__init__(function, "agent.spawn", Traits(), _DESCRIPTION + _choices(session))

    async def _spawn(
        self,
        task: Annotated[str, Field(min_length=1, description="All that the child needs to know.")],
        agent: Annotated[
            str | None,
            Field(description="One of the agents listed. Without it, the child is like you."),
        ] = None,
        mode: Annotated[Mode | None, Field(description="explore only reads; plan adds the network.")] = None,
        tools: Annotated[list[str] | None, Field(description="Limit it to these of your tools.")] = None,
    ) -> str:
        from pinfold.agent.loop import check_prompt

        try:
            check_prompt(task)
            found = self._find(agent) if agent else None
            names = None if tools is None else [await self._session._gate.toolbox.identify(n) or n for n in tools]
            if found and found.lifetime == "durable":
                from pinfold.session.durable import submit_child

                return submit_child(self._session, found, mode, names, task)
            async with self._places:
                return await self._run_child(task, found, mode, names)
        except ConfigError as error:
            raise ToolError(str(error)) from None

    def _find(self, name: str) -> "CompiledAgent":
        from pinfold.session.charter import compiled

        # A path would have this process read, for a model, a file that no read rule has judged.
        # So would the fault of a definition that does not compile, which may quote any file that it extends.
        workspace = self._session._governance.workspace
        for each in available(workspace):
            if name in (each.name, each.id):
                return compiled(Path(each.file), workspace)
        raise ToolError(f"there is no agent named {name[:80]!r}; give one that is listed by name, and never as a file")

    async def _run_child(
        self, task: str, agent: "CompiledAgent | None", mode: Mode | None, tools: list[str] | None
    ) -> str:
        from pinfold.agent.caller import CALL_KEY, caller_in
        from pinfold.session.children import open_child

        parent = top = self._session
        while top._parent:
            top = top._parent
        if _open_below(top) >= IN_ONE_FAMILY:
            raise ToolError(f"{IN_ONE_FAMILY} children are at work already; do this task yourself, or try later")
        # A call that was parked must find its child again. Only a run's calls are stored, so only they can park.
        stored = caller_in(parent.id) is not None
        call = json.dumps([parent.id, CALL_KEY.get() if stored else os.urandom(8).hex(), task])
        child_id = hashlib.sha256(call.encode()).hexdigest()[:12]
        async with open_child(parent, agent=agent, mode=mode, tools=tools, session_id=child_id, parks=stored) as child:
            run = await child.perform(task)
        if run.status == "parked":
            raise _ChildParked(f"{child.label}: {run.reason}")
        if run.status != "finished":
            said = f"\nIts last words: {run.text}" if run.text else ""
            raise ToolError(f"The {child.label} {run.status}: {run.reason}.{said}")
        return run.text


def _choices(session: "Session") -> str:
    """A project's descriptions are left out, since a tool's description speaks with Pinfold's voice."""
    starts = ROLES[session._charter.role].starts
    listed = [each for each in available(session._governance.workspace) if each.role in starts][:_LISTED]
    lines = (each.name[:64] + (f": {each.description[:200]}" if each.source != "project" else "") for each in listed)
    return "".join(f"\n- {one_line(line)}" for line in lines)


def _open_below(session: "Session") -> int:
    return sum(1 + _open_below(child) for child in session._children)
