"""One client: its requests, each in a task of its own, and its asks, which go by elicitation."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from pinfold.base.calls import Answer, Approver, Ask
from pinfold.base.errors import PinfoldError
from pinfold.base.text import one_line, printable
from pinfold.mcp_server.offers import Offer, text_result

Context = ServerRequestContext[Any, Any]
MakeOffer = Callable[[Approver | None], Offer]

_ANSWER_TIME = 600  # seconds for a client to come back with an answer
_MAX_REQUESTS = 64
# "always" is not offered: a client's word lasts for its own session, and never changes a policy file.
_FORM: Any = {
    "type": "object",
    "properties": {
        "scope": {"type": "string", "title": "Allow", "enum": ["once", "session"], "default": "once"},
    },
}


class _Work:
    """Native tasks, since the SDK cancels a handler at every await, which would cut the gate's cleaning up short."""

    def __init__(self, job: Coroutine[Any, Any, Any], can_ask: bool, request: object) -> None:
        self.can_ask, self.request = can_ask, request
        self.questions: asyncio.Queue[tuple[Ask, asyncio.Future[Answer]] | None] = asyncio.Queue()
        token = _current.set(self)
        self.task = asyncio.create_task(job)
        _current.reset(token)
        self.task.add_done_callback(lambda _: self.questions.put_nowait(None))

    def cancel(self) -> None:
        if not self.task.cancelling():
            self.task.cancel()


_current: ContextVar[_Work | None] = ContextVar("mcp_work", default=None)


def _elicits(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    elicitation = capabilities.elicitation if capabilities else None
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


def _no(reason: str) -> Answer:
    return Answer("no", reason, channel="mcp")


def _answer(reply: object) -> Answer:
    if not isinstance(reply, types.ElicitResult) or reply.action != "accept":
        return _no("")
    scope = (reply.content or {}).get("scope", "once")
    if scope not in ("once", "session"):
        return _no("the answer was neither once nor session")
    return Answer("once" if scope == "once" else "session", channel="mcp")


def _message(ask: Ask) -> str:
    """What would run comes last and behind a margin, so that none of its lines can pass for Pinfold's."""
    reasons = (f"* {one_line(each)}" for each in ask.reasons)
    shown = (f"| {each}" for each in printable(ask.shown).removesuffix("\n").split("\n"))
    return "\n".join([f"Allow {one_line(ask.tool)}?", *reasons, "This will run:", *shown])


class Seat:
    def __init__(self, make_offer: MakeOffer, *, asks: bool) -> None:
        self._make_offer, self._asks = make_offer, asks
        self._offer: Offer | None = None
        self._running: list[_Work] = []
        self._waiting: dict[str, tuple[_Work, asyncio.Future[Answer], asyncio.TimerHandle]] = {}

    async def list_tools(self, context: Context) -> types.ListToolsResult:
        can_ask = context.protocol_version not in MODERN_PROTOCOL_VERSIONS  # there, only a call can ask
        try:
            work = self._begin(context, lambda offer: offer.tools(), None, can_ask)
            return types.ListToolsResult(tools=await self._attend(context, work))
        except PinfoldError as error:
            raise MCPError(types.INTERNAL_ERROR, one_line(str(error))) from None

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        request = (params.name, params.arguments or {})
        try:
            if params.request_state is None:
                work = self._begin(context, lambda offer: offer.call(*request), request, True)
            else:
                work = self._resume(params, request)
            result: types.CallToolResult | types.InputRequiredResult = await self._attend(context, work)
        except PinfoldError as error:
            return text_result(f"pinfold: {one_line(str(error))}", ok=False)
        return result

    async def close(self) -> None:
        async def end_all() -> None:
            for work in self._running:
                work.cancel()
            if self._running:
                await asyncio.wait([work.task for work in self._running])
            if self._offer:
                await self._offer.close()

        with anyio.CancelScope(shield=True):
            await asyncio.shield(end_all())

    def _begin(
        self, context: Context, job: Callable[[Offer], Coroutine[Any, Any, Any]], request: object, can_ask: bool
    ) -> _Work:
        if len(self._running) >= _MAX_REQUESTS:
            raise PinfoldError(f"{_MAX_REQUESTS} requests are running already; wait for one to end")
        elicits = self._asks and _elicits(context)
        self._offer = self._offer or self._make_offer(self._approve if elicits else None)
        work = _Work(job(self._offer), can_ask and elicits, request)
        self._running.append(work)
        work.task.add_done_callback(lambda _: self._running.remove(work))
        return work

    def _resume(self, params: types.CallToolRequestParams, request: object) -> _Work:
        """An answer holds once, and for the very call that asked."""
        state = params.request_state or ""
        if state not in self._waiting or self._waiting[state][0].request != request:
            raise PinfoldError("no such call waits for that answer; make the call afresh")
        work, answer, expiry = self._waiting.pop(state)
        expiry.cancel()
        if not answer.done():
            answer.set_result(_answer((params.input_responses or {}).get("approval")))
        return work

    def _expire(self, state: str) -> None:
        self._waiting.pop(state)[0].cancel()

    async def _attend(self, context: Context, work: _Work) -> Any:
        try:
            while question := await work.questions.get():
                ask, answer = question
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return self._put_off(work, ask, answer)
                await self._elicit(context, ask, answer)
        except BaseException:
            work.cancel()
            raise
        if work.task.cancelled():
            raise PinfoldError("the call was cancelled")
        return work.task.result()

    def _put_off(self, work: _Work, ask: Ask, answer: asyncio.Future[Answer]) -> types.InputRequiredResult:
        """From 2026 on a server sends no requests: the client repeats its own, with the answer."""
        state = secrets.token_urlsafe()
        self._waiting[state] = work, answer, asyncio.get_running_loop().call_later(_ANSWER_TIME, self._expire, state)
        form = types.ElicitRequestFormParams(message=_message(ask), requested_schema=_FORM)
        requests: Any = {"approval": types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=requests, request_state=state)

    async def _elicit(self, context: Context, ask: Ask, answer: asyncio.Future[Answer]) -> None:
        asking = asyncio.ensure_future(context.session.elicit_form(_message(ask), _FORM, context.request_id))
        either: list[asyncio.Future[Any]] = [asking, answer]  # the ask is withdrawn if its command ends
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
        with contextlib.suppress(asyncio.InvalidStateError):
            answer.set_result(_no("the client could not ask") if asking.exception() else _answer(asking.result()))

    async def _approve(self, ask: Ask) -> Answer:
        work = _current.get()
        if work not in self._running:  # a connection is served outside the task of the call that made it
            work = next((each for each in reversed(self._running) if each.can_ask), None)
        if not (work and work.can_ask):
            return _no("the client can be asked only during a call")
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        work.questions.put_nowait((ask, answer))
        either: list[asyncio.Future[Any]] = [answer, work.task]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            answer.cancel()
        return _no("the call ended first") if answer.cancelled() else answer.result()
