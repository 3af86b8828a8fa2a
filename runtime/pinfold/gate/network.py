"""The gate's part in each connection: the verdict, the ask, the credential and the record."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pinfold.base.errors import PinfoldError, ToolError
from pinfold.base.redaction import Redactor, Stream
from pinfold.base.supplied import Traits
from pinfold.gate import wording
from pinfold.gate.approvals import Approvals, Settled
from pinfold.gate.credentials import Credentials
from pinfold.gate.defence import Defence
from pinfold.gate.judgement import Judgement
from pinfold.gate.ledger import Ledger
from pinfold.gate.taint import Taint, let_through
from pinfold.tools.call import Preview, Touch
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.egress.passage import Passage, Refused, Unreachable

if TYPE_CHECKING:
    from pinfold_sandbox.egress.fetch import Fetched
    from pinfold_sandbox.egress.proxy import Proxy

_MAX_NOTES = 8


class _Connection:
    """A connection, as something that a person can be asked about."""

    name = "net.connect"

    def __init__(self, target: str, for_a_call: bool) -> None:
        self._target = target
        self._for_a_call = for_a_call

    def touches(self) -> Sequence[Touch]:
        return (Touch("net", self._target),)

    def show(self, preview: Callable[[str], Preview]) -> str:
        return f"connect to {self._target}" + ", as often as the running call needs" * self._for_a_call


def _gist(decision: Decision) -> Decision:
    """An ask without its wording, which changes as more outside content comes in."""
    return decision._replace(reason="")


class Network:
    """The gatekeeper of one proxy: that of the session's sandboxes, or that of a single `web.fetch`."""

    def __init__(
        self,
        ledger: Ledger,
        approvals: Approvals,
        credentials: Credentials,
        defence: Defence,
        redactor: Redactor,
        taint: Taint,
    ) -> None:
        self._taint = taint
        self._swayed = False  # a call that was judged as tainted has run here
        self._commands = False
        self._ledger = ledger
        self._approvals = approvals
        self._credentials = credentials
        self._defence = defence
        self._redactor = redactor
        self._calls: list[str] = []
        # An answer lasts while calls run, or an installer would ask once for each package, and again at each retry.
        self._answers: dict[Decision, Settled] = {}
        self._asking: set[asyncio.Task[object]] = set()
        self._turn = asyncio.Lock()
        self._notes: dict[str, None] = {}

    @cached_property
    def _proxy(self) -> "Proxy":
        from pinfold_sandbox.egress.proxy import Proxy

        return Proxy(self, dict(os.environ), self._credentials.certificates)

    async def serve(self, client: socket.socket) -> None:
        self._commands = True
        await self._proxy.serve(client)

    async def forward(self, client: socket.socket, host: str, port: int) -> None:
        self._commands = True
        await self._proxy.forward(client, host, port)

    async def fetch(self, url: str, headers: Mapping[str, str], max_bytes: int) -> "Fetched":
        try:
            return await self._proxy.fetch(url, headers, max_bytes)
        except (Refused, Unreachable) as error:
            raise ToolError(str(error)) from None

    @contextlib.contextmanager
    def during(self, call_id: str, settled: Settled) -> Iterator[None]:
        """Tie connections to a running call, and honour what was approved with it."""
        if settled.judgement.tainted and not self._swayed:
            self._swayed = True
            self._answers.clear()
        self._calls.append(call_id)
        self._answers.update((_gist(each), settled) for each in settled.judgement.asks if each.kind == "net")
        try:
            yield
        finally:
            self._calls.remove(call_id)
            if not self._calls:
                self._answers.clear()

    async def withdraw_asks(self) -> None:
        """For when the commands that were waiting have gone."""
        if waiting := set() if self._calls else set(self._asking):
            for task in waiting:
                task.cancel()
            await asyncio.wait(waiting)

    def take_notes(self) -> list[str]:
        """Clients often hide why a connection failed, so the call's result says it too."""
        notes, self._notes = list(self._notes), {}
        return notes

    def redacting(self) -> Stream:
        return self._redactor.stream()

    async def admit(self, host: str, port: int, via: str, resolve: Callable[[], Awaitable[list[str]]]) -> Passage:
        try:
            return await self._admit(host, port, via, resolve)
        except (PinfoldError, Refused) as error:  # with no policy, secret or audit log, nothing passes either
            self._note(str(error))
            raise Refused(str(error)) from None

    async def _admit(self, host: str, port: int, via: str, resolve: Callable[[], Awaitable[list[str]]]) -> Passage:
        call_id, target = os.urandom(8).hex(), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        arguments, during = {"host": host, "port": port, "via": via}, list(self._calls)
        addresses: list[str] = []

        def judge() -> Judgement:
            setting = self._ledger.setting()
            try:
                by_name = setting.authority.judge("net", target, setting.view.resolve)
                found = [setting.authority.judge_address(host, port, address) for address in addresses]
            except ValueError as error:
                by_name, found = (Decision(Verdict.DENY, "arguments", "gate", str(error), "net", target[:300]),), []
            if isolated := self._defence.isolated():
                by_name = (Decision(Verdict.DENY, "isolation", "warden", isolated, "net", target[:300]),)
            # A name often has several addresses, and only some may be open. The others are never tried.
            best = min((each.verdict.strictness for each in found), default=0)
            kept = [pair for pair in zip(addresses, found, strict=False) if pair[1].verdict.strictness == best]
            addresses[:] = (address for address, _ in kept)
            judgement = Judgement(setting, setting.view.resolve, [*by_name, *(decision for _, decision in kept)])
            # A call was written before its own content came, so a clone's second connection is as good as its first.
            if self._calls and not self._swayed:
                return let_through(judgement, "the rule allows this, and the call began before any outside content")
            return self._taint.weigh(judgement, Traits(), {})

        # Looking a name up sends it out, so even that waits for the verdict.
        try:
            settled = await self._settle(target, call_id, judge)
            if settled.runs:
                addresses += await resolve()
                settled = await self._settle(target, call_id, judge, settled)
        except asyncio.CancelledError:
            with contextlib.suppress(PinfoldError):
                if (last := judge()).decision.verdict is Verdict.ASK:
                    self._note(wording.refused_connection(last.decision, "no answer came before the command ended"))
                self._ledger.not_run(call_id, _Connection.name, arguments, last.decisions, during=during)
            raise
        authority, decisions = settled.judgement.setting.authority, settled.judgement.decisions
        used = authority.credentials_for(host, port) if settled.runs else ()
        injections = self._credentials.injections(used)
        more = {"during": during, "addresses": addresses, "credentials": [each.secret for each in used]}
        named = {"named": settled.judgement.named} if settled.judgement.tainted else {}
        await self._ledger.intent(
            call_id,
            _Connection.name,
            arguments,
            decisions,
            settled.approvals,
            runs=settled.runs,
            tainted=settled.judgement.tainted,
            **more,
            **named,
        )
        if not settled.runs:
            raise Refused(wording.refused_connection(settled.judgement.decision, settled.refusal))
        if self._commands and authority.brings_outside_content(host, port, addresses):
            self._taint.take_in(f"a command's connection to {target}")
        started = time.monotonic()

        def done(sent: int, received: int, problem: str) -> None:
            problems = [problem if host in problem else f"{target}: {problem}"] if problem else []
            try:
                self._ledger.outcome(
                    call_id, _Connection.name, not problem, started, problems, sent=sent, received=received
                )
            except PinfoldError as error:
                problems.append(str(error))
            for each in problems:
                self._note(each)

        return Passage(tuple(addresses), injections, done)

    async def _settle(
        self, target: str, call_id: str, judge: Callable[[], Judgement], earlier: Settled | None = None
    ) -> Settled:
        judgement = judge()
        if judgement.decision.verdict is not Verdict.ASK:
            return Settled(judgement, earlier.approvals if earlier else ())
        if earlier and {*map(_gist, judgement.asks)} <= {*map(_gist, earlier.judgement.asks)}:
            return earlier._replace(judgement=judgement)
        task = asyncio.current_task()
        assert task
        self._asking.add(task)
        try:
            async with self._turn:
                judgement = judge()
                asks = [*map(_gist, judgement.asks)]
                if judgement.decision.verdict is Verdict.ASK and all(each in self._answers for each in asks):
                    answers = [self._answers[each] for each in asks]
                    return min(answers, key=lambda answer: answer.runs)._replace(judgement=judgement)
                settled = await self._approvals.settle(_Connection(target, bool(self._calls)), call_id, judge)
                if self._calls:
                    self._answers.update((_gist(each), settled) for each in settled.judgement.asks)
                return settled
        finally:
            self._asking.discard(task)

    def _note(self, note: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[note] = None
