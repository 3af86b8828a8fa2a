"""Put asks to a person, record the answers, and remember those that last for the session."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, get_args

from pinfold.base.calls import Answer, Approver, Ask, Scope, Ticket
from pinfold.base.errors import ConfigError
from pinfold.base.redaction import Redactor
from pinfold.gate.governance import Governance
from pinfold.gate.judgement import Judgement
from pinfold.gate.ledger import Approval, Ledger
from pinfold.gate.questions import NO_ONE, Question, Reply, in_turn, said_no
from pinfold.gate.wording import describe
from pinfold.settings.secrets import StoreRedactor
from pinfold.tools.call import Preview, Touch
from pinfold_authority.builtin import HOST_TOOLS
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.furnishings import account_name

if TYPE_CHECKING:
    from pinfold.gate.stored_asks import StoredAsks

_MAX_ASKS = 3  # for one call whose circumstances keep changing
_CANNOT_PARK = (
    "a running command cannot be parked; to ask ahead, name the host in shell.exec's `net`, or with --net for a "
    "command job"
)


class Askable(Protocol):
    """A call, or a connection."""

    @property
    def name(self) -> str: ...

    def touches(self) -> Sequence[Touch]: ...

    def show(self, preview: Callable[[str], Preview]) -> str: ...


class Settled(NamedTuple):
    judgement: Judgement
    approvals: tuple[Approval, ...] = ()
    refusal: str = ""  # why an ask was not granted
    notes: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()  # the stored requests whose answers it uses up
    answered: tuple[
        Decision, ...
    ] = ()  # the asks that were put about this very call, and not settled by an earlier one

    @property
    def runs(self) -> bool:
        return self.judgement.decision.verdict is not Verdict.DENY and not self.refusal


def _key(call: Askable, decision: Decision, judgement: Judgement) -> tuple[str, ...]:
    """What "this session" covers. One command's meaning depends on the rest of its line, so that is all of it.

    An answer from before taint is an allow like any other, and lapses with it.
    """
    if decision.kind == "shell":
        return ("shell", *(touch.target for touch in call.touches() if touch.kind == "shell"))
    return (decision.kind, decision.target, *judgement.outward.get((decision.kind, decision.target), ()))


class Approvals:
    def __init__(
        self,
        governance: Governance,
        approver: Approver | None,
        ledger: Ledger,
        session_id: str = "",
        redactor: Redactor | None = None,
        parks: bool = False,
    ) -> None:
        """With `parks`, an ask about a call that has a ticket is stored, and `settle` raises `Parked`."""
        self._governance = governance
        self._approver = approver
        self._session_id, self._redactor = session_id, redactor
        self._record = ledger.record
        self._lasting: dict[tuple[str, ...], Approval] = {}
        self._turn = asyncio.Lock()
        self.parks = parks
        self.can_ask = parks or approver is not None
        self.tell: Callable[[str], object] = logging.getLogger("pinfold").warning

    @cached_property
    def stored(self) -> "StoredAsks":
        from pinfold.gate.stored_asks import StoredAsks

        redactor = self._redactor or StoreRedactor.from_environment(os.environ)
        return StoredAsks(self._session_id, self._governance.workspace, redactor, self._record)

    async def settle(
        self,
        call: Askable,
        call_id: str,
        judge: Callable[[], Judgement],
        ticket: Ticket | None = None,
        arguments: Mapping[str, object] | None = None,
    ) -> Settled:
        """Judge a call, asking where policy says so. Time passes while a person thinks, so it is then judged again."""
        judgement = judge()
        if judgement.decision.verdict is not Verdict.ASK:
            return Settled(judgement)
        async with self._turn:
            given: dict[str, Reply] = {}  # by the fingerprint of the question
            notes: list[str] = []
            answered: list[Decision] = []
            while (judgement := judge()).decision.verdict is not Verdict.DENY:
                lasting = {
                    each: None if each.second_person else self._lasting.get(_key(call, each, judgement))
                    for each in judgement.asks
                }
                asks = [each for each, approval in lasting.items() if not approval]
                if asks and not (self._approver or ticket):
                    return Settled(judgement, refusal=_CANNOT_PARK if self.parks else NO_ONE)
                shown = call.show(judgement.preview) if asks else ""
                key, paths = ticket.key if ticket else call_id, judgement.paths
                put = (
                    Question(key, call.name, arguments or {}, shown, paths, part, who) for who, part in in_turn(asks)
                )
                questions = {each.fingerprint(self._session_id): each for each in put}
                fingerprint = next((each for each in questions if each not in given), None)
                if fingerprint is None:
                    # An answer that saved a rule, or that lasts, leaves no question behind.
                    relied = [reply for each, reply in given.items() if each in questions or not reply.request]
                    approvals = (*(each.approval for each in relied), *lasting.values())
                    requests = tuple(each.request for each in relied if each.request)
                    distinct = tuple(dict.fromkeys(filter(None, approvals)))
                    return Settled(judgement, distinct, "", tuple(notes), requests, tuple(answered))
                if len(given) >= _MAX_ASKS * len(questions):
                    return Settled(judgement, refusal="what it would do kept changing while the user was asked")
                question = questions[fingerprint]
                reply = await self._reply(call, call_id, judgement, question, ticket is not None, notes)
                if reply.refusal:
                    return Settled(judgement, (reply.approval,) if reply.approval else (), reply.refusal)
                given[fingerprint] = reply
                answered += question.asks
            return Settled(judgement)

    async def _reply(
        self, call: Askable, call_id: str, judgement: Judgement, question: Question, durable: bool, notes: list[str]
    ) -> Reply:
        if durable and self.parks:
            return await self.stored.ask(question, call_id, None)
        if question.group and self._approver:
            return await self.stored.ask(question, call_id, self.tell)
        if durable and (reply := await self.stored.answer_so_far(question)):
            return reply
        if not self._approver:
            return Reply(None, NO_ONE)
        answer, approval = await self._ask(call, call_id, judgement, question.shown, question.asks, notes)
        return Reply(approval, said_no("the user", answer.reason) if answer.scope == "no" else "")

    async def _ask(
        self, call: Askable, call_id: str, judgement: Judgement, shown: str, asks: list[Decision], notes: list[str]
    ) -> tuple[Answer, Approval]:
        from pinfold.settings.remember import propose

        assert self._approver
        proposal = propose(judgement.setting.authority, self._governance.layers, asks, judgement.resolve)
        ask = Ask(call.name, shown, tuple(map(describe, asks)), proposal.preview if proposal else None)
        answer = await self._approver(ask)
        if not isinstance(answer, Answer) or answer.scope not in get_args(Scope):
            raise ConfigError(f"on_ask returned {answer!r}; return an Answer whose scope is one of {get_args(Scope)}")
        always_asked = call.name in HOST_TOOLS
        if (answer.scope == "always" and not proposal) or (answer.scope == "session" and always_asked):
            answer = answer._replace(scope="once")
        approval = Approval(os.urandom(8).hex(), answer.person or account_name())
        self._record(
            "approval",
            sync=True,
            approval=approval.id,
            call=call_id,
            tool=call.name,
            person=approval.person,
            channel=answer.channel,
            scope=answer.scope,
            shown=shown,
            asked=list(ask.reasons),
            reason=answer.reason,
            **({"adds": ask.always} if answer.scope == "always" else {}),
        )
        if answer.scope == "session":
            self._lasting.update((_key(call, each, judgement), approval) for each in asks)
        elif answer.scope == "always" and proposal:
            try:
                proposal.save(approval.id)
                # The new rule does not hold after taint, so in this session the answer itself has to.
                outward = (each for each in asks if (each.kind, each.target) in judgement.outward)
                self._lasting.update((_key(call, each, judgement), approval) for each in outward)
            except ConfigError as error:
                notes.append(f"Approved for this call only: {error}.")
        return answer, approval
