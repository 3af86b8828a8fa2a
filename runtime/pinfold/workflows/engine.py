"""Serve one run's requests. Code in this process and code in a sandbox get the same, through the same checks."""

import asyncio
from typing import Any, Protocol, assert_never

from pinfold.agent.loans import Loan
from pinfold.agent.meter import Stopped
from pinfold.base.calls import Parked
from pinfold.base.cancelling import end_task
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.session.session import Session
from pinfold.workflows import requests as r
from pinfold.workflows.cast import Cast
from pinfold.workflows.journal import Journal
from pinfold.workflows.link import encode
from pinfold.workflows.members import Means

MAX_PENDING = 256


class Server(Protocol):
    ending: r.End | None

    def note(self, request: r.Note) -> None: ...

    def start(self, request: r.Question, acting: Session) -> "asyncio.Task[Any]":
        """`acting` is the session whose rights the workflow's own code has."""

    def printed(self, line: str) -> None: ...


class Engine:
    def __init__(self, means: Means, journal: Journal, loan: Loan | None) -> None:
        self._means, self._journal = means, journal
        self._cast = Cast(means, journal, loan)
        self._pending: set[asyncio.Task[Any]] = set()
        self._closed = False
        self.ending: r.End | None = None
        self.presented: str | None = None

    def printed(self, line: str) -> None:
        self._journal.say("output", line)

    def note(self, request: r.Note) -> None:
        if self.ending or self._closed:
            return
        match request:
            case r.Say(op="log"):
                self._journal.say("log", request.text)
            case r.Say():
                self.presented = request.text
            case r.End():
                self.ending = request
            case r.DropStage():
                self._journal.drop_stage(request.name, request.cut, request.reason)
            case r.Misfit() if request.key in self._cast.prompted:
                text, about = f"{request.key}: unanswered: {request.reason}", {"reason": request.reason}
                self._journal.write("misfit", text, agent=request.key, outcome="unanswered", **about)

    def start(self, request: r.Question, acting: Session) -> "asyncio.Task[Any]":
        if self.ending or self._closed:
            raise PinfoldError("the run has ended; wait for your tasks before the workflow returns")
        if len(self._pending) >= MAX_PENDING:
            raise ConfigError(f"{MAX_PENDING} requests are under way already; do fewer things at once")
        task = asyncio.create_task(self._answer(request, acting))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        return task

    async def close(self) -> None:
        self._closed = True
        try:
            await asyncio.gather(*map(end_task, list(self._pending)))
        finally:
            await self._cast.close_all()

    async def _answer(self, request: r.Question, acting: Session) -> Any:
        journal, cast = self._journal, self._cast
        match request:
            case r.Declare():
                return self._declare(request)
            case r.BeginStage():
                return journal.begin_stage(request.name, request.repeatable)
            case r.FinishStage():
                return journal.finish_stage(request.name, request.result)
            case r.CallTool():
                return await self._call(request, acting)
            case r.Open():
                return await cast.open(request)
            case r.Fork():
                return await cast.fork(request.key, request.original)
            case r.Manage(op="borrow"):
                return await cast.borrow(request.key)
            case r.Manage(op="cancel"):
                return cast.cancel(request.key)
            case r.Manage():
                return await cast.close(request.key)
            case r.Compact():
                return await cast.compact(request)
            case r.Prompt():
                return await cast.prompt(request)
        assert_never(request)

    def _declare(self, request: r.Declare) -> dict[str, Any]:
        journal, spec = self._journal, self._journal.spec
        if "name" in journal.progress:
            raise ConfigError("the workflow has been declared already")
        journal.save(name=request.name, description=request.description)
        sequel = f", continuing {spec.continues}" if spec.continues else ""
        journal.write("start", f"run {journal.id} of {request.name}{sequel}")
        return {"id": journal.id, "workspace": spec.workspace, "arguments": spec.arguments, "event": spec.event}

    async def _call(self, request: r.CallTool, acting: Session) -> dict[str, Any]:
        meter = self._means.meter
        try:
            meter.check_call()
            meter.count_call()
            result = await acting._gate.submit(request.tool, request.arguments)
        except (Stopped, Parked) as halt:
            raise PinfoldError(str(halt)) from None
        self._journal.say("call", f"{result.verdict} {result.tool}{'' if result.ok else ' (not ok)'}")
        return result._asdict()


class DirectLink:
    """For a workflow in this process. Its requests take the same form as those through a pipe."""

    def __init__(self, server: Server, session: Session) -> None:
        self._server, self._session = server, session
        self._redact = session._gate.redactor.text  # a task that outlives the run finds the session closed

    def tell(self, op: str, /, **fields: object) -> None:
        request = r.read_request(encode(op, fields), self._redact)
        assert isinstance(request, r.Note)
        self._server.note(request)

    async def ask(self, op: str, /, **fields: object) -> Any:
        request = r.read_request(encode(op, fields), self._redact)
        assert isinstance(request, r.Question)
        return await self._server.start(request, self._session)
