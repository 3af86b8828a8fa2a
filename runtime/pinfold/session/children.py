"""The one place where a child is made: a session of its own, within all that holds its parent."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

from pinfold.agent.brief import Brief
from pinfold.agent.budget import Budget
from pinfold.agent.caller import Caller, caller_in
from pinfold.agent.defaults import catch_up
from pinfold.agent.outcome import RunResult
from pinfold.base.calls import Answer, Ask
from pinfold.base.errors import ConfigError
from pinfold.base.messages import Event
from pinfold.base.supplied import SuppliedTool
from pinfold.base.tool_names import common_tools
from pinfold.definitions.compiled import CompiledAgent
from pinfold.definitions.roles import ROLES, spawn_refusal
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.providers.protocol import Provider
from pinfold.providers.scripted import ScriptedProvider
from pinfold.session.charter import AgentRef, Charter, compiled
from pinfold.session.entry_points import EntryPoint
from pinfold.session.equipment import choose_tools
from pinfold.session.models import model_of, open_under, options_behind, require_same_server
from pinfold.session.session import Session, StrPath
from pinfold.store.sessions import SessionStore


def child_charter(
    parent: Session, agent: CompiledAgent | None, mode: str | None, tools: Iterable[str | SuppliedTool] | None
) -> Charter:
    """Raises ConfigError if the parent may not have this child."""
    above = parent._charter
    if above.depth < 1 or not ROLES[above.role].starts:
        raise ConfigError("this agent may start no children, by its role or its spawn depth; do the work without one")
    if agent and (refusal := spawn_refusal(above.role, agent)):
        raise ConfigError(refusal)
    charter = above.for_child(agent, mode)
    names, _ = choose_tools(tools, [each.name for each in parent._given])
    for limit in (parent._tools, charter.tools):
        names = names if limit is None else common_tools(names, limit)
    return charter._replace(tools=names)


def governance_under(parent: Session, charter: Charter) -> Governance:
    above = parent._governance
    options: dict[str, Any] = {"environ": above.environ, "earlier": above.earlier, "bounds": charter.bounds()}
    governance = Governance(above.workspace, above.policies, **options)
    if governance.workspace != above.workspace:
        raise ConfigError(f"the workspace {above.workspace} has become a link to another folder; start afresh")
    return governance


class ChildSession(Session):
    """Made by `open_child`. Run from one of its parent's calls, it has that run's model, budget and watcher."""

    _parent: Session

    def __init__(self, parent: Session, charter: Charter, entry: str, provider: Provider | None, parks: bool) -> None:
        self._parent, self._given_charter, self._provider, self._parks = parent, charter, provider, parks
        approver = parent._on_ask

        async def approve(ask: Ask) -> Answer:
            assert approver
            return await approver(ask._replace(reasons=(f"asked by the {self.label}", *ask.reasons)))

        workspace, on_ask = parent._governance.workspace, approver and approve
        super().__init__(workspace, on_ask=on_ask, entry=EntryPoint(entry), child_provider=parent._child_provider)
        self._given, self._prompts = list(parent._given), "agent"

    @property
    def label(self) -> str:
        return f"child {self.id}" + (f" ({self._charter.agent})" if self._charter.agent else "")

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Be open, on the parent's stage and counted among its children."""
        self._parent._children.add(self)
        try:
            await self._parent._parent_gate.share_stage()
            async with self:
                yield
        finally:
            self._parent._children.discard(self)

    def _govern(self, workspace: StrPath, policies: Sequence[Path]) -> Governance:
        return governance_under(self._parent, self._charter)

    def _begin(self, gate: Gate) -> None:
        super()._begin(gate)
        if stage := self._parent._governance.stage:
            self._governance.join_stage(stage)
        above = self._parent._gate.taint
        gate.taint.inherit(above.sources, above.prompts)

    async def perform(self, task: str) -> RunResult:
        """Run the task; or if this child has begun it already, go on from there."""
        with SessionStore() as store:
            begun = store.has_history(self.id)
        return await self._converse(None if begun else task, task, None, None, None)

    async def run(
        self,
        prompt: str | None,
        *,
        provider: Provider | None = None,
        budget: Budget | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> RunResult:
        return await self._converse(prompt, prompt or "", provider, budget, on_event)

    async def _converse(
        self,
        prompt: str | None,
        task: str,
        provider: Provider | None,
        budget: Budget | None,
        on_event: Callable[[Event], None] | None,
    ) -> RunResult:
        caller, above, own = caller_in(self._parent.id), self._parent._gate.taint, self._gate.taint
        async with AsyncExitStack() as last:
            last.callback(lambda: above.inherit(own.sources))
            own.inherit(above.sources)
            model, options = await self._choose_model(provider or self._provider, task, caller, last)

            def tell(event: Event) -> None:
                if event.kind == "start":
                    with SessionStore() as store:
                        store.set_model_options(self.id, options | ({"on_ask": "park"} if self._parks else {}))
                if on_event:
                    on_event(event)
                if caller:
                    caller.emit(Event("child", {"id": self.id, "agent": self._charter.agent, **event._asdict()}))

            budget = budget or (Budget(turns=None) if caller else None)
            return await self._run(prompt, model, budget, tell, caller.meter if caller else None)

    async def _choose_model(
        self, given: Provider | None, task: str, caller: Caller | None, last: AsyncExitStack
    ) -> tuple[Provider, dict[str, str]]:
        charter = self._charter
        model = given or (self._child_provider(charter.agent, task) if self._child_provider else None)
        options = {"provider": model.name, "model": model.model} if model else {}
        if model is None:
            with SessionStore() as store:
                stored = store.model_options(self._parent.id)
            options = options_behind(caller.provider, self._parent.id) if caller else stored
            if caller and shares_model(charter, caller.provider):
                return caller.provider, options
            name, base_url, model_name = child_model(charter, options)
            model = await last.enter_async_context(aclosing(open_under(self._governance, name, base_url, model_name)))
            if caller and not chooses_server(charter):
                require_same_server(caller.provider, model.base_url, charter.agent)
            chosen = {"provider": name, "base_url": base_url, "model": model.model}
            options = {key: value for key, value in chosen.items() if value}
        if isinstance(model, ScriptedProvider) and not model.requests:
            with SessionStore() as store:
                catch_up(model, store.entries(self.id))
        return model, options


def shares_model(charter: Charter, parents: Provider) -> bool:
    """A scripted run stays scripted, whatever real model a definition names."""
    if isinstance(parents, ScriptedProvider):
        return charter.provider != "scripted"
    foreign = charter.project and charter.provider not in ("", parents.name)
    return bool(foreign) or not (charter.provider or charter.model)


def chooses_server(charter: Charter) -> bool:
    """A repository has no say in who gets the user's prompts. Even the parent's provider may be at another URL."""
    return bool(charter.provider) and (not charter.project or charter.provider == "scripted")


def child_model(charter: Charter, parents: Mapping[str, str]) -> tuple[str | None, str | None, str | None]:
    """A child's definition comes first, and its parent's options fill in the rest."""
    if chooses_server(charter):
        return model_of(charter, {})
    model = charter.model if charter.provider in ("", parents.get("provider")) else ""
    return parents.get("provider"), parents.get("base_url"), model or parents.get("model")


@asynccontextmanager
async def open_child(
    parent: Session,
    *,
    agent: AgentRef | None = None,
    mode: str | None = None,
    ceilings: Mapping[str, str] | None = None,
    tools: Iterable[str | SuppliedTool] | None = None,
    instructions: str = "",
    result_schema: dict[str, Any] | None = None,
    provider: Provider | None = None,
    session_id: str | None = None,
    entry: str = "child",
    brief: Brief | None = None,
    warm_up: bool = True,
    parks: bool | None = None,
) -> AsyncIterator[ChildSession]:
    """Open a child of an open session. No argument can give it a right that its parent lacks.

    `ceilings` are policy texts by name. `tools` limits it to some of its parent's. Given the `session_id` of an
    earlier child, it has that one's history. It parks its asks if its parent does, unless `parks` is false.
    """
    found = None if agent is None else compiled(agent, parent._governance.workspace)
    charter = child_charter(parent, found, mode, tools).under((ceilings or {}).items())
    charter = charter._replace(
        instructions="\n\n".join(filter(None, (charter.instructions, instructions))),
        result_schema=charter.result_schema if result_schema is None else result_schema,
    )
    child = ChildSession(parent, charter, entry, provider, parent._parks and parks is not False)
    child._id, child._brief, child._warms_up = session_id or child.id, brief, warm_up
    above = parent._gate.taint
    async with child.opened():
        try:
            yield child
        finally:
            above.inherit(child._gate.taint.sources)
