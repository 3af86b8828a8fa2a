"""The gate. Nothing else reaches a tool."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pinfold.base.calls import Approver, Parked, Result, Ticket, ToolSpec
from pinfold.base.errors import ConfigError, PinfoldError, ToolError
from pinfold.base.supplied import ToolContext
from pinfold.base.text import well_formed
from pinfold.gate import wording
from pinfold.gate.approvals import Approvals, Settled
from pinfold.gate.credentials import Credentials
from pinfold.gate.defence import Defence
from pinfold.gate.governance import Governance
from pinfold.gate.imports import guard_imports
from pinfold.gate.judgement import Glance, Judgement, grounds, judge
from pinfold.gate.ledger import Ledger, digest
from pinfold.gate.network import Network
from pinfold.gate.publishing import Publisher
from pinfold.gate.taint import Taint
from pinfold.gate.toolbox import Toolbox, with_defaults
from pinfold.settings import locations
from pinfold.settings.secrets import StoreRedactor
from pinfold.tools.background import Background
from pinfold.tools.call import Bench, Call, Jobs, Outcome
from pinfold.tools.commands import with_note
from pinfold.tools.output import Outputs
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.keeper import Keeper, Needs
from pinfold_sandbox.survey import Opening, Survey

_HOW_A_MODEL_ASKS = 'To ask the user for access, call shell.exec again with {kind}=["{path}"].'
_HOW_A_USER_ASKS = "To be asked for access, add `--{kind} {path}`; or grant it in a policy file."


@contextlib.contextmanager
def _sandbox_errors() -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise PinfoldError(str(error)) from None


class Gate:
    def __init__(
        self,
        governance: Governance,
        session_id: str,
        *,
        approver: Approver | None,
        toolbox: Toolbox,
        one_call: bool,
        parks: bool = False,
    ) -> None:
        self.session_id = session_id
        self.workspace = governance.workspace
        self.policy_files = tuple(map(str, governance.policies))
        self.toolbox, self.tool_names = toolbox, toolbox.names
        self.redactor = StoreRedactor.from_environment({**os.environ, **governance.environ})
        self.governance = self._governance = governance
        self._credentials = Credentials(governance, self.redactor)
        self._ledger = Ledger(governance, session_id, self.redactor)
        self.record = self._ledger.record
        self.taint = Taint(governance, self._ledger, session_id, self.redactor)
        self._one_call = one_call
        self._approvals = Approvals(governance, approver, self._ledger, session_id, self.redactor, parks)
        self.defence = Defence(self._ledger, lambda: self._keeper.limiters())
        self._network = self._new_network()
        self._keeper: Keeper = Keeper(governance.scratch, self._network, session_id, watch=not one_call)
        self._publisher = Publisher(self._ledger, self._keeper.warm)
        self._outputs = Outputs(governance.scratch.output, self.redactor)
        self._background = Background()
        self._seen: dict[str, str] = {}
        self._dependants = contextlib.AsyncExitStack()
        self.before_closing = self._dependants.push_async_callback  # for what must end while the gate still works
        self._starts_early = False
        self._early_start: asyncio.Task[None] | None = None

    def open(self, entry: str, publish: Iterable[int], staged: bool, **about: object) -> None:
        """`about` goes into the session's first record."""
        guard_imports(self._governance.may_change, self._governance.installed)
        self._starts_early = entry == "sandbox" and self._one_call and not (publish or staged)
        if self._starts_early:
            self._ledger.hold("session", entry=entry, workspace=self.workspace, **about)
        else:
            self.record("session", sync=False, entry=entry, workspace=self.workspace, **about)
        if not self._one_call:
            self.taint.recall()
        self._publisher.open(publish)
        if staged:
            with _sandbox_errors():
                self._governance.begin_staging(self.session_id)

    async def close(self) -> None:
        try:
            await self._dependants.aclose()
        finally:
            await self._close()

    async def _close(self) -> None:
        async with contextlib.AsyncExitStack() as last:
            last.callback(self._ledger.close)
            last.callback(self.taint.close)
            last.enter_context(_sandbox_errors())
            last.callback(self._governance.end_staging)
            last.callback(self._background.close)
            if self._early_start:
                self._early_start.cancel()
                await asyncio.wait([self._early_start])
            await self.defence.close()
            await self._publisher.close()
            if notes := await self._keeper.close():
                self.record("notice", notes=notes)

    def specs(self) -> Sequence[ToolSpec]:
        """The tools worth offering to a model."""
        return self.toolbox.worth_offering(self._governance.authority)

    def tell_through(self, tell: Callable[[str], object]) -> None:
        """Where to say why a call is kept waiting."""
        self.defence.tell = self._approvals.tell = tell

    def budget_caps(self) -> Mapping[str, float]:
        return self._governance.authority.budget

    def check_provider(self, name: str, base_url: str, model: str) -> None:
        from pinfold.gate.plugins import provider_plugin_refusal

        if refusal := self._governance.authority.provider_refusal(name, base_url, model):
            raise ConfigError(refusal)
        if refusal := provider_plugin_refusal(self._governance, name):
            raise ConfigError(f"the provider {name} is refused: {refusal}")

    def keeps_calls(self) -> bool:
        return self._approvals.parks or self._approvals.stored.any_open()

    def withdraw_requests(self) -> None:
        self._approvals.stored.withdraw()

    async def submit(
        self, tool: str, arguments: Mapping[str, object], /, *, fault: str = "", ticket: Ticket | None = None
    ) -> Result:
        """`fault` says why a model's arguments could not be read. Such a call is recorded, and never run."""
        name = await self.toolbox.identify(tool)
        if name is None or not self.toolbox.admits(name):
            reason = f"there is no such tool in this session; there are: {', '.join(self.toolbox.offered()) or 'none'}"
            return self._reject(name or tool[:200], arguments, "tools", reason)
        try:
            if fault:
                raise ValueError(fault)
            call = self.toolbox.call(name, arguments, lambda: self._governance.authority)
        except ValueError as error:
            return self._reject(name, arguments, "arguments", str(error))
        return await self._pass(call, _HOW_A_MODEL_ASKS, ticket)

    async def submit_program(self, argv: Sequence[str], read: Sequence[str], write: Sequence[str]) -> Result:
        """Run a program on this process's own input and output. The result's output holds only Pinfold's notes."""
        if self._starts_early and not (read or write or self._early_start):
            self._early_start = asyncio.create_task(self._start_early())
            await asyncio.sleep(0)
        from pinfold.tools.program import Program

        return await self._pass(Program(argv, {"read": read, "write": write}), _HOW_A_USER_ASKS)

    async def _start_early(self) -> None:
        """Have an empty sandbox start on another core, while this one opens the log and judges the call."""
        # The call meets any such fault again, once it is on record. A refused call has no need to.
        with contextlib.suppress(PinfoldError, SandboxError, OSError):
            locations.state_dir()
            self._governance.reserve_config_folders()
            survey = self._keeper.survey(self._governance.setting())
            async with self._keeper.use(survey, Needs(changes_files=False), []):
                pass

    async def submit_logged(
        self,
        command: Sequence[str] | str,
        needs: Mapping[str, Sequence[str]],
        log: Callable[[bytes], object],
        ticket: Ticket,
    ) -> Result:
        """Run a job's command. The result's output holds only Pinfold's notes."""
        from pinfold.tools.program import LoggedProgram

        self.taint.keep()
        return await self._pass(LoggedProgram(command, needs, log), _HOW_A_USER_ASKS, ticket)

    async def read_instructions(self) -> str | None:
        path, resolve = f"{self.workspace}/AGENTS.md", self._governance.resolve
        authority, arguments = self._governance.authority, {"path": "AGENTS.md"}
        by_tool = authority.judge_tool("fs.read", with_defaults("fs.read", arguments))
        decisions = (*authority.judge("read", path, resolve), by_tool)
        if not os.path.isfile(path) or any(each.verdict is not Verdict.ALLOW for each in decisions):
            return None
        from pinfold.tools import catalogue

        result = await self._pass(catalogue.validate("fs.read", arguments), "")
        return result.output if result.ok else None

    async def submit_call(self, call: Call) -> Result:
        """For the other parts of the gate, which make calls that no model is offered."""
        return await self._pass(call, "")

    async def warm_up(self) -> None:
        """Start the sandbox now, so that a host that cannot confine is found out before a model is paid."""
        with _sandbox_errors():
            async with self._keeper.use(self._survey(), Needs(changes_files=False), []):
                pass

    def _new_network(self) -> Network:
        return Network(self._ledger, self._approvals, self._credentials, self.defence, self.redactor, self.taint)

    def _survey(self) -> Survey:
        setting = self._ledger.setting()
        self._governance.reserve_config_folders()
        return self._keeper.survey(setting)

    def _look_for(self, call: Call) -> Survey | Glance:
        # What a background command printed is explained, and weighed for taint, by what its sandbox shows.
        if call.effect != "none" or call.name.startswith("shell."):
            return self._survey()
        setting = self._ledger.setting()
        self._governance.scratch.create()  # for a long result
        return Glance(setting, setting.view.resolve)

    def _plan_for(self, survey: Survey | Glance, openings: frozenset[Opening]) -> str:
        """The digest of the call's plan, if it has one. Either way, a session that has been stopped gets no further."""
        limiter = self._keeper.limiter(survey.setting.authority.limits, self.workspace)
        return "" if isinstance(survey, Glance) else self._ledger.plan(survey.blueprint(openings).plan, limiter)

    def _reject(self, tool: str, arguments: Mapping[str, object], rule: str, reason: str) -> Result:
        call_id = os.urandom(8).hex()
        decision = Decision(Verdict.DENY, rule, "gate", reason, "tool", tool)
        self._ledger.not_run(call_id, tool, arguments, [decision])
        output = self._clean(f"Not run: {tool}: {reason.rstrip('.')}.")
        return Result(tool, "deny", False, output, None, rule, "gate", reason, False, call_id)

    async def _pass(self, call: Call, how_to_ask: str, ticket: Ticket | None = None) -> Result:
        call_id, arguments = os.urandom(8).hex(), call.arguments()
        surveys: list[Survey | Glance] = []

        def judge_now() -> Judgement:
            surveys.append(self._look_for(call))
            try:
                return self.taint.weigh(judge(call, surveys[-1]), call.traits, arguments)
            except ValueError as error:
                raise ToolError(str(error)) from None

        await self.defence.clear()
        with _sandbox_errors():
            try:
                settled = await self._approvals.settle(call, call_id, judge_now, ticket, arguments)
            except Parked as parked:
                held = self.taint.weigh(judge(call, surveys[-1]), call.traits, arguments)
                more = {"parked": parked.request_id, **grounds(call, held)}
                self._ledger.not_run(call_id, call.name, arguments, held.decisions, **more)
                raise
            except ToolError as error:
                return self._reject(call.name, arguments, "arguments", str(error))
            survey, judgement, runs = surveys[-1], settled.judgement, settled.runs
            plan = self._plan_for(survey, judgement.needs.openings if runs else frozenset())
            await self._ledger.intent(
                call_id,
                call.name,
                arguments,
                judgement.decisions,
                settled.approvals,
                runs=runs,
                tainted=judgement.tainted,
                plan=plan,
                **grounds(call, judgement),
            )
            if runs:
                self.defence.watch()
                outcome = await self._run(call, call_id, settled, survey, plan, how_to_ask, ticket)
            else:
                outcome = Outcome(False, self._clean(wording.refusal(judgement.decision, settled.refusal)))
        verdict, rule, layer, reason, *_ = judgement.decision
        ok, output, code, _ = outcome
        return Result(call.name, verdict.value, ok, output, code, rule, layer, reason, runs, call_id)

    async def _run(
        self,
        call: Call,
        call_id: str,
        settled: Settled,
        survey: Survey | Glance,
        plan: str,
        how_to_ask: str,
        ticket: Ticket | None,
    ) -> Outcome:
        needs, notes = settled.judgement.needs, list(settled.notes)
        # A call that acts from out here has a proxy to itself, so that no command shares in its approvals.
        network = self._new_network() if call.effect == "none" else self._network

        def jobs() -> Jobs:
            from pinfold.gate.own_jobs import OwnJobs

            return OwnJobs(self._governance, self.session_id, self.redactor, settled, self._approvals.can_ask)

        async def attempt(bench: Bench) -> Outcome:
            await self.defence.clear()  # it may have been frozen while a person thought
            self.taint.notice(call, settled.judgement, survey)
            # As late as can be: a crash before this line loses neither the call nor its approval.
            if ticket:
                ticket.starting()
            if settled.requests:
                self._approvals.stored.spend(settled.requests)
            try:
                return await call.run(bench)
            except ToolError as error:
                return Outcome(False, str(error))

        paths = settled.judgement.paths
        context = ToolContext(self.session_id, call_id, self.workspace, self.taint.sources, self.taint.take_in)
        kit = (self._outputs, self._background, network.fetch, jobs, context, self._seen)
        bench = Bench(survey.setting.authority, paths, *kit, None)
        outcome = Outcome(False, "")
        started = time.monotonic()
        try:
            if call.effect == "none" or isinstance(survey, Glance):
                with network.during(call_id, settled):
                    outcome = await attempt(bench)
            else:
                if self._early_start:
                    await self._early_start
                async with self._keeper.use(survey, needs, notes) as sandbox:
                    if sandbox.digest != plan:  # a file was made for it, or the host changed meanwhile
                        plan = self._ledger.plan(sandbox.plan, self._keeper.limiter(sandbox.plan.limits))
                    with network.during(call_id, settled):
                        outcome = await attempt(bench._replace(lent=sandbox))
                        await self._keeper.drain(sandbox)
                    if not sandbox.background:
                        await network.withdraw_asks()
            self.taint.notice(call, settled.judgement, survey)
            notes += self._keeper.limits_hit(outcome.exit_code, outcome.complaints)
            if isinstance(survey, Survey):
                notes += wording.closed_paths(outcome.complaints, survey, needs.openings, how_to_ask)
            notes += self._network.take_notes() + self._background.endings()
            output = with_note(outcome.output, "\n".join(f"[pinfold] {note}" for note in notes))
            outcome = outcome._replace(output=self._clean(output))
        except BaseException as error:
            notes.append("cancelled" if isinstance(error, asyncio.CancelledError) else str(error))
            outcome = outcome._replace(ok=False)
            raise
        finally:
            more = {"exit_code": outcome.exit_code, "output_sha256": digest(outcome.output), "plan": plan}
            self._ledger.outcome(call_id, call.name, outcome.ok, started, notes, **more)
        return outcome

    def _clean(self, text: str) -> str:
        return well_formed(self.redactor.text(text))
