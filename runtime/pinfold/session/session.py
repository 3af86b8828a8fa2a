"""A session: one workspace, one authority, one warm sandbox, and its share of the audit log."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pinfold.base.calls import Approver, Result
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.ids import new_id
from pinfold.base.messages import Event
from pinfold.base.supplied import SuppliedTool
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.toolbox import Toolbox
from pinfold.settings import locations

if TYPE_CHECKING:
    from pinfold.agent.brief import Brief
    from pinfold.agent.budget import Budget
    from pinfold.agent.meter import Meter, Supervisor
    from pinfold.agent.outcome import RunResult
    from pinfold.providers.protocol import Provider
    from pinfold.session.charter import AgentRef, Charter
    from pinfold.session.family import ParentGate
    from pinfold.session.modes import Mode

StrPath = str | os.PathLike[str]
ChildProvider = Callable[[str, str], "Provider | None"]


class _Gated:
    """What every session has. `pinfold sandbox` starts through this module, so all else is imported late."""

    def __init__(
        self, session_id: str, governance: Governance, entry: str, staged: bool, publish: Iterable[int]
    ) -> None:
        self._id, self._governance, self._entry = session_id, governance, entry
        self._staged, self._publish = staged, tuple(publish)
        self._stage_id: str | None = None
        self._open_gate: Gate | None = None

    @property
    def id(self) -> str:
        return self._id

    @property
    def stage_id(self) -> str | None:
        """What `pinfold changes` calls this session's writes. None if unstaged, or closed with nothing changed."""
        return self._stage_id

    @property
    def frozen(self) -> str | None:
        """Why the session is frozen, if it is. Its calls then wait."""
        return self._open_gate.defence.frozen() if self._open_gate else None

    @property
    def _gate(self) -> Gate:
        if self._open_gate is None:
            raise PinfoldError("the session is not open; use it as `async with pinfold.Session() as session`")
        return self._open_gate

    def _new_gate(self) -> Gate:
        raise NotImplementedError

    def _begin(self, gate: Gate) -> None:
        gate.open(self._entry, self._publish, self._staged)

    async def __aenter__(self) -> Self:
        if self._open_gate:
            raise PinfoldError("the session is already open")
        gate = self._new_gate()
        try:
            self._begin(gate)
        except BaseException:
            await gate.close()
            raise
        self._open_gate = gate
        self._stage_id = self._governance.stage.id if self._governance.stage else None
        return self

    async def __aexit__(self, *_: object) -> None:
        gate, self._open_gate = self._gate, None
        await gate.close()
        if not self._governance.staged_changes:
            self._stage_id = None

    async def call(self, tool: str, /, **arguments: object) -> Result:
        """Judge, record and run one tool call. A refusal or a failure is a result.

        Raises PinfoldError when the call cannot be confined or recorded. Cancelling it ends its processes.
        """
        return await self._gate.submit(tool, arguments)


class Session(_Gated):
    """Governed tools for a workspace. Use it with `async with`.

    `policy` names one or more grant files. `on_ask` answers asks; without it they are refused. `tools` limits the
    session to those named. `agent` is a definition's name or file, and `mode` is explore, plan or work; both only
    take rights away. `resume` takes the id of a stored session, whose workspace, policy files, tools, agent and mode
    then apply; authority is derived from those files as they are now. `entry` labels the session in the audit log.
    With `staged`, writes to the workspace wait for `pinfold changes apply`. `publish` lists ports of the sandbox's
    loopback to offer on the host's. `child_provider` is given each child's agent id and task, and may return its model.
    """

    _one_call = False
    _parks = False
    _runs_workflows = True
    _warms_up = True  # if not, the first call starts the sandbox
    _brief: "Brief | None" = None  # added to what the charter says
    _supervisor: "Supervisor | None" = None
    _given_charter: "Charter | None" = None  # a job's or a child's
    _parent: "Session | None" = None

    def __init__(
        self,
        workspace: StrPath = ".",
        policy: StrPath | Iterable[StrPath] | None = None,
        *,
        on_ask: Approver | None = None,
        tools: Iterable[str | SuppliedTool] | None = None,
        resume: str | None = None,
        entry: str = "library",
        staged: bool = False,
        publish: Iterable[int] = (),
        agent: "AgentRef | None" = None,
        mode: "Mode | None" = None,
        child_provider: ChildProvider | None = None,
    ) -> None:
        from pinfold.base.tool_names import common_tools
        from pinfold.session.charter import decode_charter, draw_up
        from pinfold.session.entry_points import entry_ceiling, entry_point_of, profile_of
        from pinfold.session.equipment import choose_tools

        policies = [Path(each) for each in ([policy] if isinstance(policy, str | os.PathLike) else policy or ())]
        session_id, before = new_id(), self._given_charter
        names, self._given = choose_tools(tools)
        if resume is not None:
            from pinfold.store.sessions import find_session
            from pinfold.store.work import require_no_live_work
            from pinfold_sandbox.staging.stage import was_staged

            stored = find_session(resume)
            require_no_live_work(stored.id)
            if stored.parent:  # alone, it would escape its parent's budget and stage
                raise ConfigError(f"session {stored.id} is a child; resume its parent, {stored.parent}")
            session_id, workspace, policies = stored.id, stored.workspace, [*map(Path, stored.policy_files), *policies]
            staged = staged or was_staged(str(locations.state_path()), stored.id)
            before = decode_charter(stored.charter).afresh(workspace)
            if stored.tool_names is not None:
                names = common_tools(names, stored.tool_names)
        way_in = entry_point_of(entry)
        self._charter = draw_up(workspace, agent, mode, before).under(entry_ceiling(way_in).items())
        self._tools = names if self._charter.tools is None else common_tools(names, self._charter.tools)
        self._prompts, self._on_ask = profile_of(way_in).prompts, on_ask
        self._child_provider = child_provider
        self._supplied: list[SuppliedTool] = []  # all that it would have in work mode
        self._children: set[Session] = set()  # those that are open
        super().__init__(session_id, self._govern(workspace, policies), entry, staged, publish)

    def _govern(self, workspace: StrPath, policies: Sequence[Path]) -> Governance:
        return Governance(workspace, policies, bounds=self._charter.bounds())

    def _new_gate(self) -> "ParentGate":
        from pinfold.session.equipment import suppliers
        from pinfold.session.family import ParentGate

        toolbox = Toolbox(self._tools, suppliers(self))
        options = {"one_call": self._one_call, "parks": self._parks}
        self._parent_gate = ParentGate(self._governance, self._id, approver=self._on_ask, toolbox=toolbox, **options)
        return self._parent_gate

    def _begin(self, gate: Gate) -> None:
        about = {"agent_id": self._charter.agent, "parent": self._parent.id if self._parent else ""}
        known = {name: value for name, value in about.items() if value}
        gate.open(self._entry, self._publish, self._staged, mode=self._charter.mode, **known)

    @property
    def mode(self) -> "Mode":
        return self._charter.mode

    async def _change_mode(self, mode: str) -> None:
        """For an interface to call at its user's word, and never at a model's: unlike all else, this can widen."""
        from pinfold.session.equipment import fits_mode
        from pinfold.session.modes import checked_mode
        from pinfold.store.sessions import SessionStore

        gate, charter = self._gate, self._charter._replace(mode=checked_mode(mode))
        if self._given_charter is not None:
            raise ConfigError("a child or a job keeps the mode that it was given; start another")
        await gate.toolbox.load()
        if self._children:
            raise ConfigError("the mode cannot change while children run; wait for them, or interrupt the run")
        bounds = charter.bounds()
        gate.record("mode", sync=True, mode=charter.mode, before=self.mode)
        self._governance.rebind(bounds)
        self._charter = charter
        for tool in self._supplied:
            if fits_mode(tool, charter.read_only):
                gate.toolbox.supply(tool)
            else:
                gate.toolbox.withdraw(tool.name)
        await self._parent_gate.end_stale_sandboxes()
        with SessionStore() as store:
            store.set_charter(self._id, bounds.charter)

    async def run(
        self,
        prompt: str | None,
        *,
        provider: "Provider | None" = None,
        budget: "Budget | None" = None,
        on_event: "Callable[[Event], None] | None" = None,
    ) -> "RunResult":
        """Run an agent until it answers or its budget ends. With no prompt, a resumed session goes on.

        Without a provider it uses the stored session's, the definition's, or else the one that configuration or key
        variables name.
        """
        return await self._run(prompt, provider, budget, on_event)

    async def _run(
        self,
        prompt: str | None,
        provider: "Provider | None",
        budget: "Budget | None",
        on_event: "Callable[[Event], None] | None",
        draws_on: "Meter | None" = None,
    ) -> "RunResult":
        from pinfold.agent.loop import run_agent
        from pinfold.session.briefing import brief_for
        from pinfold.session.models import provider_for
        from pinfold.store.sessions import SessionStore

        gate = self._gate
        if prompt is not None and self._charter.lifetime == "one-shot":
            with SessionStore() as store:
                if store.has_history(self._id):
                    raise ConfigError(f"{self._charter.agent} is one-shot, and has had its prompt; start a new session")
        if on_event:
            gate.tell_through(lambda text: on_event(Event("warning", {"text": text})))
        gate.taint.keep()
        if isinstance(prompt, str) and self._prompts == "user":
            gate.taint.hear(prompt)
        elif isinstance(prompt, str) and self._prompts == "outside":
            gate.taint.take_in(f"a prompt that came through {self._entry}")
        if self._warms_up:
            await gate.warm_up()
        await gate.toolbox.load()
        brief = brief_for(self._charter, gate, self._brief)
        stored: dict[str, Any] = {"charter": self._charter.encode(), "parent": self._parent.id if self._parent else ""}
        async with provider_for(self._charter, self._id, provider, self._governance) as model:
            return await run_agent(
                gate, prompt, model, budget, on_event, self._supervisor, brief, draws_on=draws_on, **stored
            )


class ParkingSession(Session):
    """A session whose run ends at an ask, and goes on from that call when it is resumed."""

    _parks = True


class ProgramSession(_Gated):
    """The session of `pinfold sandbox`, which makes one call and so has no use for watching the workspace."""

    def __init__(
        self,
        workspace: StrPath,
        policy: Iterable[StrPath],
        profile: str | None,
        *,
        on_ask: Approver | None = None,
        staged: bool = False,
        publish: Iterable[int] = (),
    ) -> None:
        governance = Governance(workspace, [*map(Path, policy)], profile)
        super().__init__(new_id(), governance, "sandbox", staged, publish)
        self._on_ask = on_ask

    def _new_gate(self) -> Gate:
        return Gate(self._governance, self._id, approver=self._on_ask, toolbox=Toolbox(None), one_call=True)

    async def attach(
        self, argv: Sequence[str], read: Sequence[str], write: Sequence[str], tell: Callable[[str], object]
    ) -> Result:
        self._gate.tell_through(tell)
        return await self._gate.submit_program(argv, read, write)
