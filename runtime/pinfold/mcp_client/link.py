"""A server for as long as its session lasts: started, started again when its authority changes, or disabled."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from mcp.types import CallToolResult

from pinfold.base.calls import Approver
from pinfold.base.errors import AuditError, PinfoldError, ToolError
from pinfold.gate.gate import Gate
from pinfold.gate.mcp_gate import ServerGate, tell
from pinfold.mcp_client.connection import Connection
from pinfold.mcp_client.definitions import sort_out
from pinfold.settings.mcp_servers import Server
from pinfold.store.mcp_pins import Definition
from pinfold_sandbox.errors import SandboxError

_LOOK = 0.25  # seconds between looks at whether an idle server has lost a right
_FAULTS = (ToolError, PinfoldError, SandboxError, OSError, ValueError)
_MAX_NOTES = 8


class Link:
    gate: ServerGate

    def __init__(self, above: Gate, server: Server, approver: Approver | None, *, staged: bool) -> None:
        self._above, self.server, self._approver, self._staged = above, server, approver, staged
        self.fault = ""  # once set, the server is disabled for the rest of the session
        self.definitions: dict[str, Definition] = {}
        self._connection: Connection | None = None
        self._told: set[str] = set()
        self._turn = asyncio.Lock()  # one call at a time, so that none meets a restart
        self._last = contextlib.AsyncExitStack()

    async def open(self) -> None:
        try:
            self.gate = ServerGate(self._above, self.server, self._approver)
            self._last.push_async_callback(self.gate.close)
            self._last.push_async_callback(self._stop, "its session ended")
            self.gate.begin(staged=self._staged)
            await self._start()
            async with self.gate.working(None, tainted=bool(self._above.taint.sources), notes=[]):
                await self._greet()
                await self.list_tools()
        except AuditError:
            raise
        except _FAULTS as error:
            await self._disable(str(error))
            await self.close()
        else:
            self._last.push_async_callback(self._end_watch, asyncio.create_task(self._watch()))

    async def close(self) -> None:
        self.fault = self.fault or "The session has ended."
        await self._last.aclose()

    @contextlib.asynccontextmanager
    async def in_use(self, call_id: str, *, tainted: bool, notes: list[str]) -> AsyncIterator[None]:
        """Raises ToolError if the server is not to be had."""
        async with self._turn:
            if tainted:
                self.gate.follow_taint()
            await self._inspect()
            if self.fault:
                raise ToolError(self.fault)
            fresh = self._connection is None
            try:
                if fresh:
                    await self._start()
                    notes.append("The server was started again, since its rights or a protected path changed.")
                async with self.gate.working(call_id, tainted=tainted, notes=notes):
                    if fresh:
                        await self._greet()
                        fresh = False
                    yield
            except ToolError:
                if self._connection and self._connection.fault.done():
                    await self._disable(self._connection.fault.result())
                    raise ToolError(self.fault) from None
                raise
            finally:
                if fresh:
                    await self._stop("its start was cut short")
                notes += self.gate.take_notes()

    async def list_tools(self) -> None:
        assert self._connection
        try:
            listed = await self._connection.list_tools()
        except ToolError:
            if not self._connection.expired:
                raise
            await self._stop("the server had forgotten its session")
            await self._start()
            await self._greet()
            listed = await self._connection.list_tools()
        self.definitions, faults = sort_out(self.server.name, listed)
        for note in faults:
            if note not in self._told and len(self._told) < _MAX_NOTES:
                self._told.add(note)
                tell(self._above, note)

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        assert self._connection
        return await self._connection.call(name, arguments)

    async def _start(self) -> None:
        await self.gate.admit()
        self._connection = Connection(self.gate)
        await self._connection.open()

    async def _greet(self) -> None:
        assert self._connection
        await self._connection.greet()

    async def _stop(self, why: str, *, ok: bool = True) -> None:
        connection, self._connection = self._connection, None
        try:
            if connection:
                await connection.close()
        finally:
            await self.gate.end(why, ok=ok)

    async def _disable(self, why: str) -> None:
        notes = self.gate.take_notes() if hasattr(self, "gate") else []
        self.fault = " ".join([f"The MCP server {self.server.name} is disabled: {why.rstrip('.')}.", *notes])
        try:
            if self._connection:
                await self._stop(why, ok=False)
        finally:
            tell(self._above, self.fault)

    async def _inspect(self) -> None:
        if self._connection and self._connection.fault.done():
            await self._disable(self._connection.fault.result())
        elif self._connection:
            current = False
            try:
                current = self.gate.is_current()
            finally:
                if not current:
                    await self._stop("its rights or a protected path changed")

    async def _watch(self) -> None:
        """Between calls a server goes on running, and must not do so with rights that its session has lost."""
        while not self.fault:
            await asyncio.sleep(_LOOK)
            async with self._turn:
                with contextlib.suppress(*_FAULTS):  # it has been stopped, and the next call will say why
                    self.gate.follow_taint()
                    await self._inspect()

    async def _end_watch(self, watch: "asyncio.Task[None]") -> None:
        watch.cancel()
        await asyncio.wait([watch])
