"""The gate of one MCP server: its start, its sandbox, its connections, and the asks about changed tools."""

import contextlib
import os
import shlex
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import NamedTuple

from pinfold.base.calls import Answer, Approver, Ask
from pinfold.base.errors import PinfoldError, ToolError
from pinfold.base.ids import new_id
from pinfold.base.supplied import Traits
from pinfold.gate import wording
from pinfold.gate.approvals import Settled
from pinfold.gate.gate import Gate
from pinfold.gate.judgement import Judgement, judge
from pinfold.gate.mcp_governance import ServerGovernance, forbidding
from pinfold.gate.toolbox import Toolbox
from pinfold.settings.mcp_servers import Server
from pinfold.tools.call import Preview, Touch, asked_ahead
from pinfold.tools.program import Program
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.sandbox import Process, Sandbox
from pinfold_sandbox.survey import Blueprint, Survey

_START, _CHANGE = "mcp.start", "mcp.change"  # no tool has such a name, since a tool's has three parts


class _Request(NamedTuple):
    """Something other than a tool call that a person can be asked about."""

    name: str
    shown: str
    touched: Sequence[Touch] = ()

    def touches(self) -> Sequence[Touch]:
        return self.touched

    def show(self, preview: Callable[[str], Preview]) -> str:
        return self.shown


class _Started(NamedTuple):
    call_id: str
    judgement: Judgement
    blueprint: Blueprint
    at: float


def tell(gate: Gate, note: str) -> None:
    """Say something of a server to the session's user, and in its log."""
    gate.record("notice", notes=[note])
    gate._approvals.tell(gate._clean(note))


class ServerGate(Gate):
    """To the audit log, a server is a child of its session. Its start is one long call."""

    def __init__(self, above: Gate, server: Server, approver: Approver | None) -> None:
        async def approve(ask: Ask) -> Answer:
            assert approver
            self._asking += 1
            try:
                async with above._approvals._turn:  # a person gets one question at a time
                    return await approver(ask._replace(reasons=(f"for the MCP server {server.name}", *ask.reasons)))
            finally:
                self._asking -= 1

        governance, toolbox = ServerGovernance(above.governance, server), Toolbox(())
        super().__init__(governance, new_id(), approver=approver and approve, toolbox=toolbox, one_call=False)
        self._above, self.server, self.follow_taint = above, server, governance.follow_taint
        self._asking = self.calls = 0
        self._started: _Started | None = None
        self._sandbox: Sandbox | None = None
        self.process: Process | None = None
        self.tell_through(lambda text: above._approvals.tell(text))

    def begin(self, *, staged: bool) -> None:
        about = {"parent": self._above.session_id, "server": self.server.name}
        self.record("session", sync=False, entry="mcp-server", workspace=self.workspace, **about)
        self.follow_taint()
        if staged and (stage := self._above.governance.stage):
            self.governance.join_stage(stage)

    @property
    def kept_waiting(self) -> bool:
        """Time that passes so is no fault of the server's."""
        return bool(self._asking or self.defence.frozen())

    def has_notes(self) -> bool:
        """Has a connection been refused, or failed?"""
        return bool(self._network._notes)

    def take_notes(self) -> list[str]:
        return self._network.take_notes()

    async def admit(self) -> None:
        """Judge and record the start. Raises ToolError if it may not."""
        server = self.server
        line = shlex.join(server.command)
        arguments = {"server": server.name, **({"url": server.url} if server.url else {"command": line})}
        request = _Request(_START, server.url or line, [Touch("shell", line)] if line else ())
        call_id = os.urandom(8).hex()
        settled = await self._clear(request, call_id, arguments, lambda: self._judge_start(self._survey()))
        blueprint = self._survey().blueprint(settled.judgement.needs.openings)
        self._started = _Started(call_id, settled.judgement, blueprint, time.monotonic())

    async def spawn(self, stdio: Sequence[int]) -> None:
        assert self._started
        argv, survey = self.server.command, self._survey()
        try:
            async with self._keeper.use(survey, self._started.judgement.needs, []) as sandbox:
                self._ledger.plan(sandbox.plan, self._keeper.limiter(sandbox.plan.limits))
                self.defence.watch()
                # Where the program cannot be started, the shell says why.
                choices = [argv, ["/bin/sh", "-c", 'exec "$@"', "pinfold", *argv]]
                self._sandbox, self.process = sandbox, await sandbox.spawn(choices, stdio, background=True)
        except OSError as error:
            raise ToolError(f"its command could not be started: {error.strerror}") from None

    async def end(self, why: str, *, ok: bool) -> None:
        started, process = self._started, self.process
        self._started = self.process = self._sandbox = None
        try:
            if process:
                await process.stop()
        finally:
            if started:
                code = process.exit_code if process else None
                self._ledger.outcome(started.call_id, _START, ok, started.at, [why], exit_code=code)

    def is_current(self) -> bool:
        """Would the server be started now just as it was?"""
        if not (started := self._started):
            return False
        survey = self._survey()
        now = self._judge_start(survey)
        if now.decision.verdict is Verdict.DENY or _asked(now) != _asked(started.judgement):
            return False
        sandbox = self._sandbox
        return not sandbox or (sandbox.intact() and survey.blueprint(now.needs.openings) == started.blueprint)

    @contextlib.asynccontextmanager
    async def working(self, call_id: str | None, *, tainted: bool, notes: list[str]) -> AsyncIterator[None]:
        """Around a request to the server: tie its connections to the call, and afterwards review what it wrote."""
        assert self._started
        started, survey = self._started, self._survey()
        await self._above.defence.clear()
        await self.defence.clear()
        self.taint.inherit((), self._above.taint.prompts)
        judgement = started.judgement._replace(tainted=tainted)
        async with contextlib.AsyncExitStack() as last:
            self.calls += 1
            last.callback(self._call_ended)
            if self._sandbox:
                await last.enter_async_context(self._keeper.use(survey, judgement.needs, notes))
                if call_id:  # a failure's text reaches the model too
                    last.callback(self._pass_on_taint, judgement, survey)
            with self._network.during(call_id or started.call_id, Settled(judgement)):
                yield

    def _pass_on_taint(self, judgement: Judgement, survey: Survey) -> None:
        """However far it is trusted, a server taints as a command would, by what it reaches and can read."""
        self.taint.notice(Program(self.server.command, {}), judgement, survey)
        self._above.taint.inherit(self.taint.sources)

    def _call_ended(self) -> None:
        self.calls -= 1

    async def forward(self, client: socket.socket) -> None:
        """Take one connection to an HTTP server through the egress proxy. Between calls, no one is asked about it."""
        with client, contextlib.suppress(PinfoldError):
            verdict = self.governance.authority.judge("net", self.server.endpoint, str)[0].verdict
            if self.calls or verdict is Verdict.ALLOW:
                # Not as a command's, which would taint: what its results bring is for its declaration to say.
                await self._network._proxy.forward(client, *self.server.address)

    async def approve_change(self, tool: str, change: str, digests: Mapping[str, object]) -> None:
        """No rule and no earlier answer settles this. Raises ToolError unless a person agrees."""
        call_id = os.urandom(8).hex()
        reason = "its definition is not the one that was accepted"
        decision = Decision(Verdict.ASK, "pinned definitions", "gate", reason, "tool", tool)

        def judge_now() -> Judgement:
            setting = self._ledger.setting()
            return Judgement(setting, setting.view.resolve, [decision], outward={("tool", tool): (call_id,)})

        await self._clear(_Request(_CHANGE, change), call_id, {"tool": tool, **digests}, judge_now)
        self._ledger.outcome(call_id, _CHANGE, True, time.monotonic(), [])

    async def _clear(
        self, request: _Request, call_id: str, arguments: Mapping[str, object], judge_now: Callable[[], Judgement]
    ) -> Settled:
        await self.defence.clear()
        settled = await self._approvals.settle(request, call_id, judge_now, None, arguments)
        decisions = settled.judgement.decisions
        await self._ledger.intent(call_id, request.name, arguments, decisions, settled.approvals, runs=settled.runs)
        if not settled.runs:
            raise ToolError(wording.refusal(settled.judgement.decision, settled.refusal))
        return settled

    def _judge_start(self, survey: Survey) -> Judgement:
        server, authority = self.server, survey.setting.authority
        declared = Decision(Verdict.ALLOW, "declared servers", "gate", f"{server.file} declares it", "tool", _START)
        standing = forbidding(authority, server.name) or declared
        file, above = os.path.realpath(server.file), self._above.governance
        if above.authority.judge("write", file, above.resolve)[0].verdict is Verdict.ALLOW:
            reason = f"its declaration leads to {file}, which an agent could rewrite"
            standing = declared._replace(verdict=Verdict.DENY, reason=reason)
        if server.url:
            return Judgement(survey.setting, survey.resolve, [standing])

        def asks(touch: Touch) -> bool:
            return authority.judge(touch.kind, touch.target, survey.resolve)[0].verdict is Verdict.ASK

        try:
            # A declared path that the session may not have stays closed, and the server starts without it.
            wanted = [*filter(asks, asked_ahead(server.read, server.write, ()))]
            needs = {kind: [each.target for each in wanted if each.kind == kind] for kind in ("read", "write")}
            judgement = judge(Program(server.command, needs), survey)
        except ValueError as error:
            raise ToolError(str(error)) from None
        # Shell rules judge the command, but a session needs no shell.exec of its own to have a server.
        decisions = [standing, *(each for each in judgement.decisions if each.kind != "tool")]
        judgement = judgement._replace(decisions=decisions, needs=judgement.needs._replace(creates=()))
        return self.taint.weigh(judgement, Traits(), {})


def _asked(judgement: Judgement) -> set[tuple[str, str]]:
    return {(each.kind, each.target) for each in judgement.asks}
