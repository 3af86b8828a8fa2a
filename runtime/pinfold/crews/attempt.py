"""One spell of an agent's work on a task: from its lease to its next state, in the task's own session."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pinfold.agent.brief import Brief
from pinfold.agent.caller import CALLER
from pinfold.agent.defaults import catch_up
from pinfold.agent.loop import check_prompt
from pinfold.agent.meter import Spent, Stopped
from pinfold.agent.outcome import Concluded, RunResult
from pinfold.base.calls import Answer, Approver, Ask
from pinfold.base.errors import ConfigError
from pinfold.base.messages import ModelMessage, ToolMessage, UserMessage
from pinfold.crews import templates
from pinfold.crews.board import Board
from pinfold.crews.board_tools import REPEATABLE, BoardTools
from pinfold.crews.members import Member
from pinfold.crews.origin import ORIGIN, Origin
from pinfold.crews.records import Task, merged
from pinfold.crews.spending import CrewMeter
from pinfold.crews.views import task_view
from pinfold.gate.gate import Gate
from pinfold.gate.taint import Taint
from pinfold.providers.protocol import Provider
from pinfold.providers.scripted import ScriptedProvider
from pinfold.session.entry_points import EntryPoint
from pinfold.session.session import Session
from pinfold.store.entries import Entry, Paused, Started
from pinfold.store.sessions import SessionStore
from pinfold.store.taint import load_taint

SPEC = "pinfold.task/v1"  # a template's `values`, and whether it is `literal`. A task with no spec is plain text.

_MEMBER = "You are {id}, one agent of a crew, and have one task. End it by calling finish with the result."
_INTERACTIVE = (
    "For this task a person can answer after all: to ask something, reply with the question and no tool call, "
    "and their reply will follow."
)
_ENDED = "its task has ended"


class Setup(NamedTuple):
    """What all of a crew's sessions share."""

    workspace: str
    policies: Sequence[Path]
    provider: Provider | None
    on_ask: Approver | None


class _TaskSession(Session):
    _warms_up = False

    def __init__(self, setup: Setup, board: Board, member: Member, task: Task, on_ask: Approver | None) -> None:
        self._given_charter = member.charter
        super().__init__(setup.workspace, setup.policies, on_ask=on_ask, entry=EntryPoint("crew"))
        self._id, self._given = task.session_id, list(member.own_tools)
        self._about = {"crew": board.name, "task": task.id, "member": member.id}
        self._board_tools = BoardTools(board, member, task).all()

    def _begin(self, gate: Gate) -> None:
        defined = {"agent_id": self._charter.agent} if self._charter.agent else {}
        gate.open(self._entry, (), False, mode=self.mode, **defined, **self._about)
        for tool in self._board_tools:  # not among `_given`, which children would get too
            gate.toolbox.supply(tool)


class _ToolOrigin(Origin):
    """A user's tool is handed what a model wrote, and hands back what it reads. No call of one is ever repeated."""

    def __init__(self, board: Board, task: Task, taint: Taint) -> None:
        super().__init__(board)
        self.cause, self.literal, self._session_id, self._session = task, False, task.session_id, taint

    @property
    def taint(self) -> tuple[str, ...]:
        caller = CALLER.get()
        child = load_taint(caller.session_id).sources if caller and caller.session_id != self._session_id else ()
        return merged(self._session.sources, child)

    def see(self, sources: Iterable[str]) -> None:
        self._session.inherit(sources)

    def key(self, *said: object) -> None:
        return None


class Attempt:
    """Also the `Supervisor` of its run. Raises what keeps any run from starting, and leaves the task in progress."""

    earlier = Spent()

    def __init__(self, setup: Setup, board: Board, meter: CrewMeter, member: Member, task: Task) -> None:
        self._setup, self._board, self._meter, self.member, self.task = setup, board, meter, member, task
        self._scope: asyncio.Timeout | None = None
        self._interrupted = False

    def save(self, total: Spent) -> None:
        """The crew's meter does."""

    def before_step(self) -> None:
        if (now := self._board.find.task(self.task.id)).epoch != self.task.epoch:
            raise Concluded(_ENDED, now.session_id) if now.status == "finished" else Stopped(_ENDED)

    def is_current(self) -> bool:
        return self._board.find.task(self.task.id).epoch == self.task.epoch

    def interrupt(self) -> None:
        """End the run and its processes. Unlike a cancellation, this never cuts the closing of the session short."""
        if self._scope and not self._interrupted:
            self._scope.reschedule(0)
        self._interrupted = True

    async def run(self) -> None:
        if self._interrupted:
            return
        session = _TaskSession(self._setup, self._board, self.member, self.task, self._setup.on_ask and self._ask)
        async with session:
            taint = session._gate.taint
            ORIGIN.set(_ToolOrigin(self._board, self.task, taint))
            run = await self._converse(session)
            sources = taint.sources
        if run and self.is_current():
            self._conclude(run, sources)

    async def _ask(self, ask: Ask) -> Answer:
        assert self._setup.on_ask
        who = f"asked by the agent {self.member.id}, for task {self.task.id}"
        return await self._setup.on_ask(ask._replace(reasons=(who, *ask.reasons)))

    async def _converse(self, session: _TaskSession) -> RunResult | None:
        history = self._history()
        try:
            prompt = self._prepare(session, history)
        except ConfigError as error:  # of this task's text, so the others go on
            if self.is_current():
                self._board.fail(self.task, str(error), session._gate.taint.sources)
            return None
        provider = self._provider(history)
        try:
            async with asyncio.timeout(0 if self._interrupted else None) as scope:
                self._scope = scope
                return await session._run(prompt, provider, self.member.agent.budget, None, self._meter)
        except TimeoutError:
            if not scope.expired():
                raise
            return None
        finally:
            self._scope = None

    def _history(self) -> list[Entry]:
        if self.task.attempts == 1:
            return []
        with SessionStore() as store:
            history = store.entries(self.task.session_id)
            if marks := _to_complete(history):
                store.append(self.task.session_id, len(history), marks)
        return history

    def _prepare(self, session: _TaskSession, history: Sequence[Entry]) -> str | None:
        """Brief the session, and return what it has yet to be told: the task, or a reply."""
        task, member, find, taint = self.task, self.member, self._board.find, session._gate.taint
        taint.inherit(task.content_taint)
        given = {"agent": member.id, "task": task, "event": find.event(task.cause) if task.cause else None}

        def fill(template: str, values: dict[str, object]) -> str:
            text, sources = templates.render(template, {**member.values, **values, **given}, find)
            taint.inherit(sources)
            return text

        parts = (fill(member.role, {}), _MEMBER.format(id=member.id), _INTERACTIVE * member.agent.interactive)
        session._supervisor = self
        session._brief = Brief("\n\n".join(filter(None, parts)), (), None if member.agent.interactive else self._accept)
        if told := sum(isinstance(entry, UserMessage) for entry in history):
            return task.replies[told - 1] if told <= len(task.replies) else None
        spec, prompt = self._board.spec(task), task.content
        if spec and spec.get("schema") != SPEC:
            raise ConfigError("this task was stored by a newer Pinfold; upgrade, then retry it")
        if spec:
            prompt = fill(task.content, spec["values"])
        if spec and spec["literal"]:
            taint.hear(templates.literal_words(task.content))
        check_prompt(prompt)
        return prompt

    def _accept(self, answer: str) -> str:
        self._answer = self.member.contract.from_answer(answer)
        return answer

    def _provider(self, history: Sequence[Entry]) -> Provider | None:
        given = self.member.agent.provider
        if given is None or not callable(given):
            return given or self._setup.provider
        provider = given(task_view(self.task))
        if isinstance(provider, ScriptedProvider) and not provider.requests:
            catch_up(provider, history)
        return provider

    def _conclude(self, run: RunResult, taint: Sequence[str]) -> None:
        if run.status == "finished" and self.member.agent.interactive:
            self._board.pause(self.task, run.text, taint)
        elif run.status == "finished":
            self._board.finish(self.task, self._answer, taint)
        elif run.reason not in self._meter.refusals:
            self._board.fail(self.task, run.reason, taint)


def _to_complete(history: Sequence[Entry]) -> list[Paused]:
    """Marks that let the board's own calls be made again, where a crash left their outcome unknown."""
    marks: dict[str, type] = {}
    for entry in reversed(history):
        if isinstance(entry, Started | Paused | ToolMessage):
            marks.setdefault(entry.call_id, type(entry))
        elif isinstance(entry, ModelMessage):
            cut_off = (call for call in entry.calls if marks.get(call.id) is Started)
            return [Paused(call.id) for call in cut_off if call.name.replace(".", "_") in REPEATABLE]
    return []
