"""A session's browser, as the runtime sees it. The driver sits beside pages, so its replies are outside input."""

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import Iterable, Mapping
from importlib import resources

from pydantic import BaseModel, ValidationError

from pinfold.base.errors import ToolError
from pinfold.base.text import one_line
from pinfold.tools import commands
from pinfold.tools.call import Bench
from pinfold.tools.output import Capture
from pinfold_authority.authority import Authority
from pinfold_authority.verdicts import Verdict
from pinfold_sandbox.sandbox import Process
from pinfold_sandbox.system import CHROMIUMS, playwright_packages

_MAX_REPLY = 48 << 20
_GRACE = 45.0  # seconds beyond a call's own, for starting Chromium and for reading the page
_PROMPT = 15.0  # seconds for a request that involves no page
_RESTARTED = "the browser had ended, or its sandbox was rebuilt, so it was started again; of its state, cookies remain"

# Pinfold's own files need not be visible in the sandbox, so the two modules go in as text.
_LOADER = """
import sys, types
folders, settings, *sources = sys.argv[1:]
sys.path += folders.split("\\n")
for name, source in zip(sources[::2], sources[1::2]):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
module.main(settings)
"""


class Reply(BaseModel):
    error: str = ""
    text: str = ""
    digest: str = ""  # of the page as it was shown
    png: str = ""
    url: str = ""
    notes: list[str] = []
    cookies: list[dict[str, object]] = []
    endpoints: list[str] = []  # beyond the sandbox, to which it has connections


def _command(bench: Bench) -> list[str]:
    sandbox = bench.sandbox
    chromium = next((path for path in CHROMIUMS if os.access(path, os.X_OK)), None)
    settings = {
        "chromium": chromium or commands.system_program(sandbox, "chromium"),
        "proxy_port": sandbox.plan.proxy_port,
        "forwarded": [port for _, port in sandbox.plan.forwarded],
    }
    if not settings["chromium"]:
        raise ToolError("the chromium on PATH cannot be used in the sandbox; install the distribution's package")
    folders = dict.fromkeys(os.path.dirname(path) for path in playwright_packages())
    argv = [sandbox.python, "-I", "-S", "-B", "-c", _LOADER, "\n".join(folders), json.dumps(settings)]
    for name in ("browser_relay", "browser_driver"):
        argv += f"pinfold.tools.{name}", resources.files("pinfold.tools").joinpath(f"{name}.py").read_text("utf-8")
    return argv


def _lasting(endpoints: Iterable[str], authority: Authority) -> list[str]:
    """Those to which anything may be sent unasked, so that a connection may stay open between calls."""
    tainted, kept = authority.after_taint(), []
    for endpoint in endpoints:
        with contextlib.suppress(ValueError):
            if tainted.judge("net", endpoint, str)[0].verdict is Verdict.ALLOW:
                kept.append(endpoint)
    return kept


class _Running:
    def __init__(
        self, process: Process, errors: Capture, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.process, self._errors, self._reader, self._writer = process, errors, reader, writer
        self._tidying = asyncio.create_task(self._tidy())

    @classmethod
    async def start(cls, bench: Bench) -> "_Running":
        argv = _command(bench)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            reader, writer = await asyncio.open_connection(sock=ours, limit=_MAX_REPLY)
            undo.callback(writer.close)
            errors = Capture(bench.outputs, lambda: None)
            undo.callback(errors.close)
            stdio = [theirs.fileno(), errors.writable, theirs.fileno()]
            try:
                process = await bench.sandbox.spawn([argv], stdio, background=True)
            except OSError as error:
                raise ToolError(f"the browser could not be started: {error.strerror}") from None
            finally:
                os.close(errors.writable)
            undo.pop_all()
        return cls(process, errors, reader, writer)

    async def _tidy(self) -> None:
        try:
            await self.process.exited.wait()
        finally:
            self._writer.close()
            self._errors.read()
            self._errors.close()

    async def rest(self, keep: list[str]) -> bool:
        """Cut its other connections. Returns whether it answered: Chromium can outlast a driver that has died."""
        if self.process.exited.is_set():
            return False
        try:
            await self.exchange({"do": "rest", "keep": keep}, _PROMPT)
        except ToolError:
            return False
        return True

    async def exchange(self, request: Mapping[str, object], seconds: float) -> Reply:
        self._writer.write(json.dumps(request).encode() + b"\n")
        reading = asyncio.create_task(self._reader.readline())
        waiting = asyncio.create_task(self.process.wait(seconds))
        try:
            await asyncio.wait([reading, waiting], return_when=asyncio.FIRST_COMPLETED)
            if not reading.done() and not waiting.result():
                raise ToolError(f"the browser gave no answer in {seconds:g} s, and was ended")
            # By way of json, which unlike pydantic takes the halves of surrogate pairs that a page can hold.
            return Reply.model_validate(json.loads(await reading))
        except (OSError, ValueError, ValidationError, RecursionError):
            self._errors.read()
            said = one_line(self._errors.take().strip().rpartition("\n")[2][:600])
            raise ToolError(f"the browser ended: {said or 'it crashed, or met one of the limits in policy'}") from None
        finally:
            reading.cancel()
            waiting.cancel()


class Browser:
    """Outlives any one process: it remembers enough to open the same page again."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._running: _Running | None = None
        self._last = Reply()

    async def ask(self, bench: Bench, request: dict[str, object], seconds: float, *, may_stay: bool = True) -> Reply:
        """Without `may_stay`, a browser that this call has to start ends with it."""
        async with self._turn:
            last, notes, stays = self._last, [], False
            if "url" not in request and not last.url:
                raise ToolError("no page is open; use browser.open")
            try:
                # The keeper ends the background processes of an outdated sandbox, so one that answers may go on.
                if self._running and await self._running.rest(_lasting(last.endpoints, bench.authority)):
                    may_stay = True
                else:
                    if self._running:
                        await self._running.process.end()
                        notes.append(_RESTARTED + ", and the page was loaded afresh" * ("url" not in request))
                        request = {**request, "cookies": last.cookies}
                    if "url" not in request:
                        request = {**request, "reopen": last.url, "digest": last.digest}
                    self._running = await _Running.start(bench)
                reply = await self._running.exchange({**request, "seconds": seconds}, seconds + _GRACE)
                stays = may_stay and await self._running.rest(_lasting(reply.endpoints, bench.authority))
            finally:
                if self._running and not stays:  # also when the call is cancelled, which must leave no connection open
                    await self._running.process.end()
            self._last = reply.model_copy(update={"text": "", "png": "", "digest": reply.digest or last.digest})
            return reply.model_copy(update={"notes": [*notes, *reply.notes]})
