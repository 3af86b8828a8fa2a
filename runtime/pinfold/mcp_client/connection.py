"""One run of a server, and the SDK's client for it."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from importlib.metadata import version
from typing import Any, TypeVar

from mcp import Client, MCPError
from mcp.types import CallToolResult, Implementation
from mcp.types.methods import validate_server_result

from pinfold.base.errors import ToolError
from pinfold.gate.mcp_gate import ServerGate
from pinfold.mcp_client.definitions import MAX_TOOLS
from pinfold.mcp_client.pipes import Pipes
from pinfold.mcp_client.tunnel import Tunnel

T = TypeVar("T")

_TICK = 0.1
_GOODBYE = 2  # seconds
_MAX_PAGES = 64

# Unless a program has set up logging, the SDK's tracebacks would put a server's raw text on the terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


def cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = error.message if isinstance(error, MCPError) else str(error) or type(error).__name__
    return " ".join(text.split())[:600]


class Connection:
    def __init__(self, gate: ServerGate) -> None:
        self._gate = gate
        self.fault: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # why it is of no more use
        self._wire = (Tunnel if gate.server.url else Pipes)(gate, self._fail)
        self._last = contextlib.AsyncExitStack()
        self._ready, self._ending = asyncio.Event(), asyncio.Event()
        self._page: object = None
        self._listing = asyncio.Lock()

    @property
    def expired(self) -> bool:
        """An HTTP server may forget an idle client, which then starts afresh."""
        return self._wire.expired

    async def open(self) -> None:
        await self._wire.open(self._last)
        self._last.push_async_callback(self._let_go, asyncio.create_task(self._hold()))

    async def greet(self) -> None:
        await self._patiently(self._ready.wait(), self._gate.server.start_timeout)

    async def close(self) -> None:
        self._fail("it was stopped")
        await self._last.aclose()

    async def list_tools(self) -> list[object]:
        """As the server sent them, sound or not."""
        async with self._listing:
            return await self._patiently(self._list(), self._gate.server.start_timeout)

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        return await self._patiently(self._client.call_tool(name, arguments), self._gate.server.timeout)

    def _fail(self, why: str) -> None:
        if not self.fault.done():
            self.fault.set_result(why)

    async def _hold(self) -> None:
        """The SDK's client must be entered and left by one task."""
        try:
            try:
                await self._converse("legacy")  # some servers end at any other first message than the handshake
            except* MCPError:
                if self._ready.is_set() or self.fault.done() or self._gate.has_notes():
                    raise
                await self._converse("auto")
        except Exception as error:
            self._fail(cause_of(error))

    async def _converse(self, mode: str) -> None:
        us = Implementation(name="pinfold", version=version("pinfold"))
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False, "middleware": [self._sift]}
        async with Client(self._wire.transport(), mode=mode, client_info=us, **options) as self._client:
            self._ready.set()
            await self._ending.wait()

    async def _let_go(self, holder: "asyncio.Task[None]") -> None:
        self._ending.set()
        try:
            await asyncio.wait([holder], timeout=_GOODBYE if self._ready.is_set() else 0)
        finally:
            while holder.cancel():  # again, if it then waits to say goodbye
                await asyncio.wait([holder], timeout=_TICK)

    async def _sift(self, message: Any, call_next: Any) -> Any:
        """The SDK refuses a whole listing for one broken tool, so it gets only those that it accepts."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(page := result.get("tools"), list):
            return result
        self._page = page

        def is_accepted(tool: object) -> bool:
            try:
                validate_server_result("tools/list", self._client.protocol_version, {**result, "tools": [tool]})
            except ValueError:
                return False
            return True

        return {**result, "tools": [*filter(is_accepted, page[:MAX_TOOLS])]}

    async def _list(self) -> list[object]:
        tools: list[object] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            cursor = (await self._client.list_tools(cursor=cursor)).next_cursor
            assert isinstance(self._page, list)
            tools += self._page
            if len(tools) > MAX_TOOLS:
                break
            if not cursor:
                return tools
        raise ToolError(f"it lists more than {MAX_TOOLS} tools, or {_MAX_PAGES} pages of them")

    async def _patiently(self, request: Coroutine[Any, Any, T], seconds: float) -> T:
        """Raises ToolError. The clock stops while a person is asked, or the server is frozen."""
        self._wire.expect_reply()
        task, waited = asyncio.create_task(request), 0.0
        try:
            while not (task.done() or self.fault.done()):
                either: list[asyncio.Future[Any]] = [task, self.fault]
                await asyncio.wait(either, timeout=_TICK, return_when=asyncio.FIRST_COMPLETED)
                waited += 0 if self._gate.kept_waiting else _TICK
                if waited > seconds and not task.done():
                    self._fail(f"it gave no answer within {seconds:g} s")
        finally:
            unanswered = task.cancel()
        if unanswered or task.cancelled():
            raise ToolError(self.fault.result() if self.fault.done() else "the request was cancelled")
        if error := task.exception():
            raise ToolError(self.fault.result() if self.fault.done() else cause_of(error))
        return task.result()
