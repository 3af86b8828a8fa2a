"""Asks that are kept on disk: those that park a call, and those that a second person must answer."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from pinfold.audit import witness_client
from pinfold.base.calls import Parked
from pinfold.base.errors import PinfoldError
from pinfold.base.ids import new_id
from pinfold.base.redaction import Redactor
from pinfold.base.text import one_line, well_formed
from pinfold.base.timestamps import timestamp
from pinfold.gate.ledger import Approval
from pinfold.gate.notifying import notify
from pinfold.gate.questions import Question, Reply, said_no
from pinfold.gate.wording import describe
from pinfold.settings.config import load_config
from pinfold.store.database import Database
from pinfold.store.requests import Request, Requests
from pinfold.store.sessions import find_session
from pinfold_sandbox.furnishings import account_name

SCHEMA = "pinfold.request/v1"
_POLL = 0.5
_WAITING = Reply(None)


def draft(question: Question, session: str, workspace: str, call_id: str, redactor: Redactor) -> tuple[Any, float]:
    """The body of a new request, and when it expires."""
    now = time.time()
    expires = now + load_config().approvals.expire_seconds
    body = {
        "schema": SCHEMA,
        "id": new_id(),
        "user": account_name(),
        "session": session,
        "workspace": well_formed(workspace),
        "call": call_id,
        "tool": question.tool,
        "shown": well_formed(redactor.text(question.shown)),
        "reasons": [*_asked_by(session), *(redactor.text(describe(each)) for each in question.asks)],
        "groups": [question.group] if question.group else [],
        "fingerprint": question.fingerprint(session),
        "created": timestamp(now),
        "expires": timestamp(expires),
    }
    return body, expires


def _asked_by(session: str) -> list[str]:
    with suppress(PinfoldError):  # a session that has had no run is not stored
        if (stored := find_session(session)).parent:
            agent = (stored.charter or {}).get("agent")
            return [f"asked by the child {session}{f' ({agent})' if agent else ''} of session {stored.parent}"]
    return []


def answer_record(request: Request, approved: bool, person: str, reason: str, channel: str) -> dict[str, Any]:
    """The fields of the audit log's `approval` record."""
    return {
        **({"session": request.session} if request.session else {}),
        "approval": request.id,
        **{name: request.body[name] for name in ("call", "tool", "shown")},
        "person": person,
        "channel": channel,
        "scope": "once" if approved else "no",
        "asked": request.body["reasons"],
        "reason": reason,
        **({"witness_request": request.witness_id} if request.witness_id else {}),
    }


async def hear_witness(requests: Requests, request: Request, record: Callable[[dict[str, Any]], object]) -> bool | None:
    """Take in the witness's verified answer, if it has one. Raises PinfoldError when it cannot be asked."""
    answer = await asyncio.to_thread(witness_client.approval_answer, request.witness_id, request.body)
    if answer is None:
        return None
    if (request := requests.get(request.id)).state == "pending":
        if not request.person:
            record(answer_record(request, answer.approved, answer.person, answer.reason, "witness"))
        requests.move(request, "approved" if answer.approved else "denied", (answer.person, answer.reason))
    return answer.approved


def withdraw(requests: Requests, unwanted: Iterable[Request]) -> None:
    for request in unwanted:
        if requests.move(requests.get(request.id), "withdrawn"):
            tell_witness_of_withdrawal(request)


def tell_witness_of_withdrawal(request: Request) -> None:
    if request.witness_id:
        with suppress(PinfoldError):  # it expires there by itself, and no answer to it will be used
            witness_client.withdraw_approval(request.witness_id)


@contextmanager
def _requests() -> Iterator[Requests]:
    with closing(Database()) as database:
        yield Requests(database)


class StoredAsks:
    """One session's requests."""

    def __init__(self, session_id: str, workspace: str, redactor: Redactor, record: Callable[..., object]) -> None:
        self._session, self._workspace, self._redactor, self._record = session_id, workspace, redactor, record

    def any_open(self) -> bool:
        """Whether the session's latest request was not used or withdrawn, so that its call may still be waiting."""
        with _requests() as requests:
            return any(each.state not in ("used", "withdrawn") for each in requests.of_session(self._session)[-1:])

    def withdraw(self) -> None:
        with _requests() as requests:
            withdraw(requests, requests.open_in(self._session))

    def spend(self, request_ids: Iterable[str]) -> None:
        with _requests() as requests:
            if not all(requests.move(requests.get(each), "used") for each in request_ids):
                raise PinfoldError("the call's approval was withdrawn before it ran; make the call again")

    async def answer_so_far(self, question: Question) -> Reply | None:
        """For a session that no longer parks: the answer that came while it was parked, if one did."""
        with _requests() as requests:
            request = self._matching(requests, question)
            if request and (reply := await self._reply(requests, request)) is not _WAITING:
                return reply
            if request:
                withdraw(requests, [request])
            return None

    async def ask(self, question: Question, call_id: str, tell: Callable[[str], object] | None) -> Reply:
        """Find or make the request. If it has no answer, raise `Parked`; or with `tell`, say so and wait."""
        with _requests() as requests:
            request, told = self._matching(requests, question), False
            while True:
                if request is None:
                    body, expires = draft(question, self._session, self._workspace, call_id, self._redactor)
                    try:
                        witness_id = await _post(body, expires) if question.group else ""
                    except PinfoldError as error:
                        return Reply(None, f"the second person that it needs cannot be asked: {error}")
                    self._record("request", approval=body["id"], **_recorded(body))
                    request = requests.add(body, question.key, expires, witness_id)
                reply = await self._reply(requests, request)
                if reply is None:
                    request = None
                    continue
                if reply is not _WAITING:
                    return reply
                await self._notify(requests, requests.get(request.id))
                if tell is None:
                    raise Parked(request.id, request.witness_id or request.id)
                if not told:
                    who = one_line(question.group)
                    tell(f"Waiting for another member of {who} to run `pinfold approvals show {request.witness_id}`.")
                    told = True
                try:
                    await asyncio.sleep(_POLL)
                except asyncio.CancelledError:
                    withdraw(requests, [request])
                    raise

    def _matching(self, requests: Requests, question: Question) -> Request | None:
        """The request for exactly this question. Those about how the same call looked earlier are withdrawn."""
        fingerprint, found = question.fingerprint(self._session), None
        for each in requests.of_session(self._session):
            if each.fingerprint == fingerprint:
                found = each
            elif each.call == question.key and (each.state == "pending" or _group(each) == question.group):
                withdraw(requests, [each])
        return found

    async def _reply(self, requests: Requests, request: Request) -> Reply | None:
        """None if this request is of no more use, and the question must be put afresh."""
        request = requests.get(request.id)
        if request.witness_id and request.state in ("pending", "approved") and not request.is_overdue:
            if not await self._confirm(requests, request):
                return _WAITING
            request = requests.get(request.id)
        if request.is_overdue and request.state in ("pending", "approved"):
            requests.move(request, "expired" if request.state == "pending" else "withdrawn")
            request = requests.get(request.id)
        approval = Approval(request.id, request.person)
        match request.state:
            case "pending":
                return _WAITING
            case "approved":
                return Reply(approval, request=request.id)
            case "denied":
                return Reply(approval, said_no(request.person if request.witness_id else "the user", request.reason))
            case "expired":
                return Reply(None, "nobody answered before the request expired")
        return None

    async def _confirm(self, requests: Requests, request: Request) -> bool:
        """Only the witness's own word counts, never the copy in the store. False if it has none yet, or is down."""
        try:
            approved = await hear_witness(
                requests, request, lambda fields: self._record("approval", sync=True, **fields)
            )
            request = requests.get(request.id)
            if approved:
                # If we crash after the witness has marked it used, this shows that it was used for this very call.
                requests.mark(request, "claimed")
                approved = await asyncio.to_thread(witness_client.consume_approval, request.witness_id)
                approved = approved or bool(request.claimed)
        except PinfoldError:
            approved = None
        if approved is None:
            requests.move(requests.get(request.id), "pending")
        elif not approved:
            requests.move(request, "withdrawn")
        return approved is not None

    async def _notify(self, requests: Requests, request: Request) -> None:
        if not request.notified:
            if fault := await notify({**request.body, "id": request.witness_id or request.id}):
                self._record("notice", notes=[fault])
            requests.mark(request, "notified")


def _group(request: Request) -> str:
    return "".join(request.body["groups"])


def _recorded(body: dict[str, Any]) -> dict[str, Any]:
    return {name: body[name] for name in ("call", "tool", "shown", "reasons", "groups", "expires")}


async def _post(body: dict[str, Any], expires: float) -> str:
    return await asyncio.to_thread(witness_client.request_approval, body, body["groups"], expires)
