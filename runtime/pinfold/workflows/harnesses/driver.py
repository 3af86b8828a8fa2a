"""Drive Claude Code or Codex. Each turn is one run of its CLI, and one call through the gate."""

import asyncio
import hashlib
import json
import os
import shlex
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pinfold.agent.loop import check_prompt
from pinfold.base.bounds import Bounds
from pinfold.base.calls import Approver, Result, Ticket
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.ids import new_id
from pinfold.base.text import one_line, well_formed
from pinfold.definitions.contracts import accept_json, check_schema, request_for
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.taint import Taint
from pinfold.session.charter import Charter
from pinfold.session.session import Session, StrPath
from pinfold.store.taint import add_taint, load_taint
from pinfold.workflows.agents import Outcome
from pinfold.workflows.harnesses.dialects import DIALECTS, Heard, Listener, Start, is_session_id
from pinfold.workflows.harnesses.hooked import ClaudeGate, ClaudeGovernance, TurnsGate
from pinfold_authority.policy import parse_policy
from pinfold_sandbox.places import OUTPUT

MAX_INSTRUCTIONS = 32 << 10  # bytes; Codex takes them on its command line
_FURTHER_TRIES = 2
_NOT_FOUND = 127


class HarnessTurn(NamedTuple):
    outcome: Outcome
    text: str = ""
    value: Any = None  # the answer as JSON, if a schema was given
    reason: str = ""  # why it was not answered


class Harness:
    """Made by `open_harness`. `model`, `instructions` and `effort` apply from the next turn on."""

    def __init__(self, runtime: str, gate: Gate, resume: str, fork: bool, parent: Taint | None) -> None:
        self.runtime = runtime
        self.model = self.instructions = self.effort = ""
        self._dialect, self._gate = DIALECTS[runtime], gate
        self._session_id, self._original = ("", resume) if fork else (resume, "")
        self._one_turn = asyncio.Lock()
        self._running: asyncio.Task[HarnessTurn] | None = None
        self._closed = False
        self._told = ""  # the instructions of its last completed turn
        self._parent = parent
        self._stored_taint: tuple[str, ...] = ()

    @property
    def session_id(self) -> str:
        """The CLI's own id, for `resume`. A new session or a fork has none until its first turn."""
        return self._session_id

    @property
    def taint(self) -> tuple[str, ...]:
        return self._gate.taint.sources

    def take_in(self, sources: Iterable[str]) -> None:
        """Say what outside content the next prompt may hold."""
        self._gate.taint.inherit(sources)

    def cancel(self) -> None:
        """End the turn that is running, whose outcome is then `cancelled`."""
        if self._running and not self._running.cancelling():
            self._running.cancel()

    async def prompt(
        self, text: str, schema: dict[str, Any] | None = None, timeout: float | None = None
    ) -> HarnessTurn:
        """Raises ConfigError for a bad argument or setting. Whatever happens after that is an outcome."""
        self._check(text, schema, timeout)
        async with self._one_turn:
            if self._closed:
                raise PinfoldError(f"this {self.runtime} harness is closed; prompt it inside its `async with`")
            limits = [each for each in (timeout, self._gate.budget_caps().get("seconds")) if each is not None]
            self._running = asyncio.create_task(self._converse(text, schema))
            try:
                async with asyncio.timeout(min(limits, default=None)):
                    return await self._running
            except TimeoutError:
                return HarnessTurn("timed_out", reason=f"{self.runtime} did not answer within {min(limits):g} s")
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                return HarnessTurn("cancelled", reason="the turn was cancelled")
            finally:
                self._running = None

    async def _close(self) -> None:
        self._closed = True
        self.cancel()
        async with self._one_turn:
            pass

    def _check(self, text: str, schema: dict[str, Any] | None, timeout: float | None) -> None:
        check_prompt(text)
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"the timeout is {timeout!r:.40}; give a number of seconds above zero")
        if self.effort and self.effort not in self._dialect.efforts:
            raise ConfigError(
                f"{self.runtime} has no effort {self.effort!r:.40}; choose from {', '.join(self._dialect.efforts)}"
            )
        if len(self.model) > 200 or not self.model.isprintable():
            raise ConfigError(f"{self.model!r:.80} is not a model's name; give one that {self.runtime} knows")
        if len(well_formed(self.instructions).encode()) > MAX_INSTRUCTIONS:
            raise ConfigError(f"the instructions are over {MAX_INSTRUCTIONS >> 10} KiB; move some into the prompt")
        try:
            if schema is not None:
                check_schema(schema)
        except ValueError as error:
            raise ConfigError(str(error)) from None

    async def _converse(self, text: str, schema: dict[str, Any] | None) -> HarnessTurn:
        """The CLIs' own schema options each take only some schemas, so the answer is asked for and checked here."""
        if schema is None:
            return await self._exchange(text)
        contract = request_for(schema)
        for _ in range(1 + _FURTHER_TRIES):
            if (turn := await self._exchange(text + contract)).outcome != "answered":
                return turn
            try:
                return turn._replace(value=json.loads(accept_json(schema, turn.text)))
            except ValueError as error:
                fault = str(error)
                text = f"That answer was not accepted: {fault}"
        return HarnessTurn("unanswered", turn.text, reason=f"no answer fitted the schema; the last: {fault}")

    async def _exchange(self, text: str) -> HarnessTurn:
        gate, dialect, listener = self._gate, self._dialect, Listener(self._dialect)
        url = gate.governance.environ.get(f"{dialect.provider.upper()}_BASE_URL", "").strip() or dialect.url
        if refusal := gate.governance.authority.provider_refusal(dialect.provider, url, self.model):
            return HarnessTurn("blocked", reason=refusal)

        instructions = self._clean(self.instructions)

        def hear(data: bytes) -> None:
            listener.feed(data)
            self._session_id = self._session_id or listener.heard.session_id
            self._pass_taint_on()  # as it goes, since this process may not live to see the turn's end

        try:
            text = self._clean(text)
            gate.record("prompt", prompt=text)
            line = self._command(text, instructions)
            try:
                self._pass_taint_on()
                # Asked ahead, since a CLI whose API host is closed retries for minutes.
                needs = {"net": self._api_hosts()}
                result = await gate.submit_logged(line, needs, hear, Ticket(os.urandom(8).hex(), lambda: None))
            finally:
                self._pass_taint_on()
        except (PinfoldError, OSError) as error:
            return HarnessTurn("failed", reason=self._clean(str(error)))
        listener.end_line()
        if listener.heard.complete:
            self._told = instructions
        return self._outcome(result, listener.heard)

    def _command(self, text: str, instructions: str) -> str:
        start = Start(
            session_id=self._session_id or self._original,
            fork=bool(self._original) and not self._session_id,
            model=self.model,
            effort=self.effort,
            instructions=instructions,
            instructions_file=self._hand_over("instructions", instructions),
            instructions_changed=instructions != self._told,
        )
        prompt_file = self._hand_over("prompt", self._dialect.input(text, start))
        return f"{shlex.join(self._dialect.argv(start))} < {prompt_file}"

    def _api_hosts(self) -> list[str]:
        profile = self._gate.governance.profile
        assert profile
        return [each.host for each in parse_policy(profile.policy, profile.name).credentials]

    def _pass_taint_on(self) -> None:
        """To the parent and from it, and to whoever continues or forks the CLI's session."""
        if self._parent:
            self.take_in(self._parent.sources)
            self._parent.inherit(self.taint)
        if self._session_id and self.taint != self._stored_taint:
            add_taint(f"{self.runtime}-{self._session_id}", self.taint)
            self._stored_taint = self.taint

    def _hand_over(self, name: str, text: str) -> str:
        """The sandbox sees this folder read-only, so nothing in there can have planted a link."""
        scratch = self._gate.governance.scratch
        scratch.create()
        Path(scratch.output, name).write_text(text, "utf-8")
        return f"{OUTPUT}/{name}"

    def _outcome(self, result: Result, heard: Heard) -> HarnessTurn:
        if not result.ran:
            return HarnessTurn("blocked", reason=result.output)
        text = self._clean(heard.text)
        if result.ok and heard.complete:
            if text.strip():
                return HarnessTurn("answered", text)
            return HarnessTurn("unanswered", reason=f"{self.runtime} ended its turn without an answer")
        if result.exit_code == _NOT_FOUND and not heard.session_id:
            return HarnessTurn(
                "failed", reason=f"{self.runtime} could not be started; install it so that it is on PATH"
            )
        cause = heard.error or heard.noise or f"it exited with {result.exit_code} before its turn was over"
        return HarnessTurn("failed", text, reason=one_line(self._clean(f"{cause[-2000:]} {result.output}".strip())))

    def _clean(self, text: str) -> str:
        return well_formed(self._gate.redactor.text(text))


@asynccontextmanager
async def open_harness(
    runtime: Literal["claude", "codex"],
    *,
    workspace: StrPath,
    policies: Iterable[StrPath],
    ceilings: Mapping[str, str],
    on_ask: Approver | None,
    model: str = "",
    instructions: str = "",
    resume: str = "",
    fork: bool = False,
    parent: Session | None = None,
) -> AsyncIterator[Harness]:
    """`ceilings` are policy texts by name. `resume` continues a session of the CLI's, or with `fork` a copy of it.

    An open `parent` adds its own ceilings, shares its stage, and exchanges taint with the harness.
    """
    if runtime not in DIALECTS:
        raise ConfigError(f"there is no harness {runtime!r:.80}; choose {' or '.join(DIALECTS)}")
    if (resume or fork) and not is_session_id(resume):
        raise ConfigError(f"{resume!r:.80} is not the id of a {runtime} session; give a harness's session_id")
    governance = _govern(runtime, workspace, policies, ceilings, parent)
    gate: Gate
    if isinstance(governance, ClaudeGovernance):
        gate = ClaudeGate(governance, new_id(), approver=on_ask)
    else:
        gate = TurnsGate(governance, new_id(), approver=on_ask)
    harness = Harness(runtime, gate, resume, fork, parent._gate.taint if parent else None)
    harness.model, harness.instructions = model, instructions
    try:
        gate.open("harness", (), False, harness=runtime, **({"parent": parent.id} if parent else {}))
        if resume:
            harness.take_in(load_taint(f"{runtime}-{resume}").sources)
        if parent:
            await parent._parent_gate.share_stage()
            if stage := parent._governance.stage:
                governance.join_stage(stage)
        yield harness
    finally:
        try:
            await harness._close()
        finally:
            await gate.close()


def _govern(
    runtime: str,
    workspace: StrPath,
    policies: Iterable[StrPath],
    ceilings: Mapping[str, str],
    parent: Session | None,
) -> Governance:
    above = parent._governance if parent else None
    if parent and not parent._gate.toolbox.admits("shell.exec"):
        raise ConfigError(f"{runtime} runs commands, and this session has no shell.exec; use one of Pinfold's agents")
    texts = Charter(ceilings=above.bounds.ceilings if above else {}).under(ceilings.items()).ceilings
    bounds = Bounds(texts, above.bounds.frozen if above else ())
    more: dict[str, Any] = {"environ": above.environ, "earlier": above.earlier} if above else {}
    kind = ClaudeGovernance if runtime == "claude" else Governance
    governance = kind(workspace, [*map(Path, policies)], runtime, bounds=bounds, **more)
    # A CLI runs the hooks that its home names. In a shared home, a narrow harness could leave one for a wider one.
    rights = json.dumps([sorted(set(texts.values())), [*map(str, governance.policies)]])
    governance.scratch.home += f"-{hashlib.sha256(rights.encode()).hexdigest()[:12]}"
    governance.rebind(bounds)
    return governance
