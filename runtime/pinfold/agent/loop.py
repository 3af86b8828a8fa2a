"""The agent loop: ask the model, take its calls to the gate, and repeat until it answers."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from pinfold.agent import prompts
from pinfold.agent.brief import Brief
from pinfold.agent.budget import Budget, capped, check_budget
from pinfold.agent.caller import CALLER, Caller
from pinfold.agent.calls import run_calls
from pinfold.agent.conversation import Conversation
from pinfold.agent.defaults import configured_budget, provider_or_default
from pinfold.agent.gateway import Gateway
from pinfold.agent.history import History
from pinfold.agent.loans import Loans, tell_endings
from pinfold.agent.meter import Meter, Stopped, Supervisor
from pinfold.agent.outcome import Concluded, RunResult, Status, as_document
from pinfold.base.calls import Parked
from pinfold.base.errors import AuditError, ConfigError, PinfoldError, ProviderError
from pinfold.base.messages import Event, UserMessage
from pinfold.providers.protocol import Provider
from pinfold.store.entries import Notice
from pinfold.store.ownership import owning
from pinfold.store.sessions import SessionStore

MAX_PROMPT = 4 << 20  # characters
_CUTS_IN_A_ROW = 4
_FURTHER_TRIES = 2  # at an answer that is not accepted


async def run_agent(
    gate: Gateway,
    prompt: str | None,
    provider: Provider | None = None,
    budget: Budget | None = None,
    on_event: Callable[[Event], None] | None = None,
    supervisor: Supervisor | None = None,
    brief: Brief | None = None,
    *,
    charter: Mapping[str, Any] | None = None,
    parent: str = "",
    draws_on: Meter | None = None,
    lent: bool = False,
) -> RunResult:
    """Add `prompt` to the gate's session, or with None go on where it ended, and run until the model answers.

    What keeps a run from starting is raised. After that, a spent budget or a failure is a result. Cancellation is
    passed on once the session is fit to resume. `charter` and `parent` are stored with the session. A
    session that is `lent` has an owner already, who keeps its status.
    """
    budget = budget or configured_budget()
    check_budget(budget)
    budget = capped(budget, gate.budget_caps())
    if prompt is not None:
        check_prompt(prompt)
    with nullcontext() if lent else owning(gate.session_id), SessionStore() as store:
        history = History(store, gate.session_id)
        if prompt is None and not history.entries:
            raise ConfigError("this session has no conversation to continue; give a prompt")
        options = store.model_options(gate.session_id)
        async with provider_or_default(provider, options, gate.workspace, gate.policy_files) as model:
            for secret in model.secrets:
                gate.redactor.add(secret)
            gate.check_provider(model.name, model.base_url, model.model)
            if not lent:
                store.begin_run(gate.session_id, gate.workspace, gate.policy_files, gate.tool_names, charter, parent)
            keep = supervisor is not None or gate.keeps_calls()
            _settle(gate, history, keep and prompt is None)
            tell_endings(gate, history)
            meter, emit = Meter(budget, supervisor, draws_on), on_event or (lambda _: None)
            run = _Run(gate, model, history, meter, emit, brief or Brief())
            outer = CALLER.set(Caller(gate.session_id, model, meter, emit, None if lent else run.loans))
            status: Status = "failed"
            reason = "an unexpected error ended the run"
            try:
                await run.until_answer(prompt)
                status, reason = "finished", ""
            except Stopped as stop:
                done = isinstance(stop, Concluded) and stop.session_id == gate.session_id and not lent
                status, reason = ("finished", "") if done else ("stopped", str(stop))
            except Parked as parked:
                status, reason = "parked", str(parked)
            except PinfoldError as error:
                reason = gate.redactor.text(str(error))
            except (asyncio.CancelledError, KeyboardInterrupt):
                status, reason = "stopped", "interrupted"
                raise
            finally:
                CALLER.reset(outer)
                meter.release()
                _settle(gate, history, keep)
                if not lent:
                    store.end_run(gate.session_id, status, reason)
                result = run.end(status, reason)
            return result


def _settle(gate: Gateway, history: History, keep: bool) -> None:
    history.settle(keep_unstarted=keep)
    if not history.unstarted():
        gate.withdraw_requests()


def check_prompt(prompt: str) -> None:
    if not isinstance(prompt, str) or not prompt.strip():
        raise ConfigError("the prompt holds no text; say what the agent should do")
    if len(prompt) > MAX_PROMPT:
        raise ConfigError(f"the prompt is over {MAX_PROMPT:,} characters; put the material in a file, and name that")


class _Run:
    def __init__(
        self,
        gate: Gateway,
        provider: Provider,
        history: History,
        meter: Meter,
        emit: Callable[[Event], None],
        brief: Brief,
    ) -> None:
        self._gate, self._history, self._meter, self._emit = gate, history, meter, emit
        self._model = {"provider": provider.name, "model": provider.model}
        self._conversation = Conversation(gate, provider, history, self._meter, emit, brief)
        self._accept = brief.accept or str
        self._text = ""
        self.loans = Loans()

    async def until_answer(self, prompt: str | None) -> None:
        self._emit(Event("start", {"session_id": self._gate.session_id}))
        if prompt is not None:
            prompt = self._gate.redactor.text(prompt)
            self._gate.record("prompt", prompt=prompt)
            self._history.add(UserMessage(prompt))
        elif (answer := self._history.final_answer()) is not None and not self._misfit(answer):
            return
        try:
            async with asyncio.timeout(self._meter.seconds_left) as clock:
                await self._conversation.read_instructions()
                await self._turns()
        except TimeoutError:
            if not clock.expired():
                raise
            raise self._meter.out_of_time() from None
        finally:
            if self.loans.open:
                try:
                    await self.loans.end()
                finally:
                    self._history.reload()
                tell_endings(self._gate, self._history)

    def end(self, status: Status, reason: str) -> RunResult:
        meter = self._meter
        result = RunResult(
            status, self._text, reason, self._gate.session_id, meter.usage, meter.turns, meter.tool_calls
        )._replace(cost=meter.cost)
        with suppress(AuditError):  # the run's own reason matters more, and closing the log reports this fault
            counts = {"tokens": meter.tokens, "turns": meter.turns, "tool_calls": meter.tool_calls}
            split = {f"{name}_tokens": count for name, count in meter.usage._asdict().items()}
            self._gate.record("usage", status=status, **counts, **split, **self._model)
        meter.save()
        self._emit(Event("end", as_document(result)))
        return result

    def _misfit(self, answer: str) -> str:
        """Take the answer as the run's text, or else tell the model what is wrong with it, and return that."""
        self._text = answer
        try:
            self._text = self._accept(answer)
        except ValueError as error:
            self._history.add(Notice(prompts.MISFIT + str(error)))
            return str(error) or "it was refused"
        return ""

    async def _lend(self) -> None:
        await self.loans.lend()
        self._history.reload()
        _settle(self._gate, self._history, keep=False)
        tell_endings(self._gate, self._history)

    async def _turns(self) -> None:
        if waiting := self._history.unstarted():
            await run_calls(waiting, self._gate.specs(), self._gate, self._history, self._meter, self._emit)
        cuts = misses = 0
        while cuts < _CUTS_IN_A_ROW:
            await asyncio.sleep(0)  # a model and tools that never wait must not keep the clock and signals out
            if self.loans.open:
                await self._lend()
            reply = await self._conversation.next_reply()
            message, cut = reply.message, reply.stop == "length"
            self._meter.count_turn()
            self._meter.save()
            if reply.stop == "refusal":
                self._text = message.text
                raise ProviderError("the model declined to go on; reword the prompt, or use another model")
            # Stored together, so that a crash cannot leave half an answer looking like a whole one.
            notice = [Notice(prompts.CUT_CALLS if message.calls else prompts.CONTINUE)] if cut else []
            self._history.add(message, *notice)
            self._text = self._history.last_words() or self._text
            if not message.calls and not cut:
                if await self.loans.outlast():  # the last word comes after the news of their end
                    continue
                if not (fault := self._misfit(self._history.last_words())):
                    return
                if (misses := misses + 1) > _FURTHER_TRIES:
                    raise ProviderError(f"{misses} answers did not fit the result's schema; the last: {fault}")
            await run_calls(message.calls, self._conversation.tools, self._gate, self._history, self._meter, self._emit)
            cuts = cuts + 1 if cut else 0
        raise Stopped(f"{cuts} replies in a row hit the model's length limit; raise the provider's max_output_tokens")
