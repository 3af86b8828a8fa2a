"""Serve a confined workflow's requests through two pipes."""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from pinfold.base.calls import Result
from pinfold.base.cancelling import cancel_once, end_task
from pinfold.base.errors import AuditError, ConfigError, PinfoldError
from pinfold.workflows import requests as r
from pinfold.workflows.code_session import CodeSession
from pinfold.workflows.engine import Server
from pinfold.workflows.link import MAX_MESSAGE

_MAX_UNREAD = 64 << 20
_LONGEST_LINE = 8_000
_GRACE = 2.0  # seconds that it gets to exit once it has told of its end


class Pipes:
    """They are made and opened before any of the workflow's code runs, in a folder that it cannot change."""

    def __init__(self, code: CodeSession, server: Server, folder: str, last: ExitStack) -> None:
        self._code, self._server, self._loop = code, server, asyncio.get_running_loop()
        self._requests, self._replies = (_pipe(f"{folder}/{name}", last) for name in ("requests", "replies"))
        self._heard, self._unsent, self._line = bytearray(), bytearray(), b""
        self._asked: dict[int, asyncio.Task[Any]] = {}
        self._over: asyncio.Future[None] = self._loop.create_future()
        self.last = ""  # the latest line that it printed

    async def serve(self, process: "asyncio.Task[Result]") -> Result | None:
        self._loop.add_reader(self._requests, self._guarded, self._read)
        try:
            either: list[asyncio.Future[Any]] = [process, self._over]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            while self._guarded(self._read):  # what it wrote just before it exited
                pass
            if self._over.done():
                self._over.result()
                await asyncio.wait([process], timeout=_GRACE)
        finally:
            self._over.cancel()
            self._loop.remove_reader(self._requests)
            self._loop.remove_writer(self._replies)
            await end_task(process)
        self.output(b"\n" if self._line else b"")
        return None if process.cancelled() else process.result()

    def output(self, data: bytes) -> None:
        *lines, rest = (self._line + data).split(b"\n")
        self._line = rest[:_LONGEST_LINE]
        for line in lines:
            self.last = line[:_LONGEST_LINE].decode(errors="backslashreplace")
            self._guarded(partial(self._server.printed, self.last), always=True)

    def _guarded(self, step: Callable[[], object], always: bool = False) -> object:
        """A fault in a callback would otherwise be lost in the event loop, and the run would hang."""
        if self._over.done() and not always:
            return None
        try:
            self._code.pass_taint_up()
            return step()
        except Exception as error:
            if not self._over.done():
                self._over.set_exception(error)
            return None

    def _read(self) -> bool:
        try:
            data = os.read(self._requests, 1 << 16)
        except BlockingIOError:
            return False
        self._heard += data
        if b"\n" in data:
            *lines, self._heard = self._heard.split(b"\n")
            for line in lines:
                self._take(bytes(line))
        if len(self._heard) > MAX_MESSAGE:
            raise r.BadRequest(f"it is over {MAX_MESSAGE >> 20} MiB")
        return True

    def _take(self, line: bytes) -> None:
        if self._over.done():
            return
        try:
            request = r.read_request(line, self._code._gate.redactor.text)
        except r.BadRequest as error:
            if error.number is None:
                raise
            self._refuse(error.number, error)
            return
        if isinstance(request, r.Abandon):
            if task := self._asked.get(request.request):
                cancel_once(task)
        elif isinstance(request, r.Note):
            self._server.note(request)
            if self._server.ending:
                self._over.set_result(None)
        else:
            try:
                task = self._asked[request.id] = self._server.start(request, self._code)
            except PinfoldError as error:
                self._refuse(request.id, error)
            else:
                task.add_done_callback(partial(self._done, request.id))

    def _done(self, number: int, task: "asyncio.Task[Any]") -> None:
        self._asked.pop(number, None)
        if not task.cancelled():
            error = task.exception()
            self._guarded(lambda: self._refuse(number, error) if error else self._send(number, value=task.result()))

    def _refuse(self, number: int, error: BaseException) -> None:
        if isinstance(error, AuditError) or not isinstance(error, PinfoldError):
            raise error
        self._send(number, error=self._code._gate.redactor.text(str(error)), misuse=isinstance(error, ConfigError))

    def _send(self, number: int, **reply: object) -> None:
        self._unsent += json.dumps({"id": number, **reply}).encode() + b"\n"
        if len(self._unsent) > _MAX_UNREAD:
            raise PinfoldError("the workflow does not read the engine's replies")
        self._loop.add_writer(self._replies, self._write)

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._replies, self._unsent[: 1 << 16])]
        except BlockingIOError:
            return
        if not self._unsent:
            self._loop.remove_writer(self._replies)


def _pipe(path: str, last: ExitStack) -> int:
    os.mkfifo(path, 0o600)
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # both ends, so that neither side waits for the other to open
    last.callback(os.close, fd)
    return fd
