"""The three kinds of agent that a workflow prompts: a child, the borrowed caller, and another harness."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, NamedTuple

from pinfold.agent.brief import Brief
from pinfold.agent.budget import Budget
from pinfold.agent.caller import CALLER, Caller
from pinfold.agent.conversation import Conversation
from pinfold.agent.history import History, missing_results
from pinfold.agent.loop import run_agent
from pinfold.agent.meter import Meter
from pinfold.agent.outcome import RunResult
from pinfold.base.errors import ConfigError
from pinfold.base.messages import Event, UserMessage
from pinfold.providers.protocol import Provider
from pinfold.session.briefing import brief_for
from pinfold.session.children import ChildSession, shares_model
from pinfold.session.session import Session
from pinfold.store.ownership import owning
from pinfold.store.sessions import SessionStore
from pinfold.store.taint import copy_taint
from pinfold.workflows.agents import Outcome
from pinfold.workflows.models import Models
from pinfold.workflows.requests import Open, Settings

if TYPE_CHECKING:
    from pinfold.workflows.harnesses.driver import Harness

Emit = Callable[[Event], None]

_NOT_THE_USER = "[Pinfold] What follows is from a workflow that this session started, and not from the user.\n\n"
_COPIED = "You are a copy of this session, made while this call was under way. Its result goes to the original."


class Means(NamedTuple):
    """What all the agents of a run draw on."""

    root: Session  # the calling session, or else one that stands for the run
    models: Models
    meter: Meter
    emit: Emit  # whoever watches the calling session


class Said(NamedTuple):
    outcome: Outcome
    text: str = ""
    reason: str = ""


class Member(ABC):
    def __init__(self, means: Means, opened_as: Open | None) -> None:
        self._means, self.opened_as = means, opened_as
        self.held = AsyncExitStack()

    @property
    @abstractmethod
    def session_id(self) -> str: ...

    @abstractmethod
    async def turn(self, text: str, settings: Settings, on_event: Emit) -> Said: ...

    @abstractmethod
    async def compact(self, settings: Settings) -> bool: ...


class _Native(Member):
    session: Session
    lead = ""  # goes before each prompt, where the history also holds a user's

    @property
    def session_id(self) -> str:
        return self.session.id

    def _prompt(self, text: str) -> str | None:
        """None goes on from the call that waits, if it was this very prompt that led to it."""
        with SessionStore() as store:
            history = History(store, self.session.id)
        last = next((each.text for each in reversed(history.entries) if isinstance(each, UserMessage)), None)
        return None if last == self.lead + text and history.unstarted() else self.lead + text

    async def _fold(self, model: Provider) -> bool:
        gate, meter = self.session._gate, Meter(Budget(turns=None), parent=self._means.meter)
        for secret in model.secrets:
            gate.redactor.add(secret)
        with SessionStore() as store:
            history = History(store, self.session.id)
            history.settle()
            gate.withdraw_requests()
            return await Conversation(gate, model, history, meter, lambda _: None, Brief()).compact_all()


class Child(_Native):
    session: ChildSession

    async def turn(self, text: str, settings: Settings, on_event: Emit) -> Said:
        root, models, meter, emit = self._means
        base, model = models.base(settings.key), self._model(settings)
        self.session._brief = Brief(settings.instructions)

        def tell(event: Event) -> None:
            # Now, and not at the turn's end: the log takes its words as they come, and outlives a crash.
            root._gate.taint.inherit(self.session._gate.taint.sources)
            on_event(event)

        # As a call of the root's own run would, the child then draws on this meter and reports to this watcher.
        outer = CALLER.set(Caller(root.id, base, meter, emit))
        try:
            given = None if model is base else model
            return _said(await self.session.run(self._prompt(text), provider=given, on_event=tell))
        finally:
            CALLER.reset(outer)

    async def compact(self, settings: Settings) -> bool:
        charter = self.session._charter
        if self._has_own_provider(settings.key):
            raise ConfigError(f"{charter.agent} has a provider of its own, so it is compacted only when it is full")
        with owning(self.session.id):
            return await self._fold(self._model(settings))

    def _model(self, settings: Settings) -> Provider:
        models, charter = self._means.models, self.session._charter
        base = models.base(settings.key)
        if not self._has_own_provider(settings.key):
            defined = charter.model if charter.provider in ("", base.name) else ""
            return models.variant(base, settings.model or defined, settings.effort)
        if settings.model or settings.effort:
            raise ConfigError(f"{charter.agent} has a provider of its own; leave out the model and the effort")
        return base

    def _has_own_provider(self, key: str) -> bool:
        charter, base = self.session._charter, self._means.models.base(key)
        return charter.provider not in ("", base.name) and not shares_model(charter, base)

    def copy_history(self, original: str) -> None:
        """Only once: a continued run goes on with the copy that it has."""
        child, gate = self.session, self.session._gate
        with owning(child.id), SessionStore() as store:
            if store.has_history(child.id) or not (entries := store.entries(original)):
                return
            copy_taint(original, child.id)
            gate.taint.recall()
            entries += (each._replace(text=_COPIED, is_error=False) for each in missing_results(entries))
            about = (gate.workspace, gate.policy_files, gate.tool_names, child._charter.encode(), child._parent.id)
            with store.database.transaction():
                store.begin_run(child.id, *about)
                store.append(child.id, 0, entries)
                store.end_run(child.id, "finished", "")
        gate.record("fork", original=original)


class Fork(Child):
    lead = _NOT_THE_USER


class Borrowed(_Native):
    """Its lender holds the session's lock throughout."""

    lead = _NOT_THE_USER

    def __init__(self, means: Means) -> None:
        super().__init__(means, None)
        self.session = means.root

    async def turn(self, text: str, settings: Settings, on_event: Emit) -> Said:
        session, gate = self.session, self.session._gate

        def tell(event: Event) -> None:
            on_event(event)
            self._means.emit(Event("child", {"id": session.id, "agent": session._charter.agent, **event._asdict()}))

        await gate.toolbox.load()
        # What its own final answer must look like is no rule for its answers to the workflow.
        own = (session._brief or Brief())._replace(accept=None)
        own = own._replace(instructions="\n\n".join(filter(None, (own.instructions, settings.instructions))))
        brief = brief_for(session._charter._replace(result_schema=None), gate, own)
        how = (self._model(settings), Budget(turns=None), tell, None, brief)
        return _said(await run_agent(gate, self._prompt(text), *how, draws_on=self._means.meter, lent=True))

    async def compact(self, settings: Settings) -> bool:
        return await self._fold(self._model(settings))

    def _model(self, settings: Settings) -> Provider:
        return self._means.models.variant(self._means.models.base(), settings.model, settings.effort)


class Foreign(Member):
    harness: "Harness"

    @property
    def session_id(self) -> str:
        return self.harness.session_id

    async def turn(self, text: str, settings: Settings, on_event: Emit) -> Said:
        harness, meter = self.harness, Meter(Budget(turns=None), parent=self._means.meter)
        harness.model, harness.effort, harness.instructions = settings.model, settings.effort, settings.instructions
        meter.check_price(None)
        try:
            meter.check_request()
        finally:
            meter.release()
        meter.count_turn()  # the CLI's own requests cannot be counted from here
        turn = await harness.prompt(text)
        return Said(turn.outcome, turn.text, turn.reason)

    async def compact(self, settings: Settings) -> bool:
        return False  # it compacts itself


def _said(run: RunResult) -> Said:
    outcome: Outcome = "failed"
    if run.status == "finished":
        if run.text.strip():
            return Said("answered", run.text)
        return Said("unanswered", "", "it ended its turn without an answer")
    if run.status != "failed":
        outcome = "timed_out" if run.reason.startswith("the budget for seconds") else "blocked"
    return Said(outcome, run.text, run.reason)
