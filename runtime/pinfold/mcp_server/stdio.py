"""Serve one client on standard input and output."""

import asyncio
import concurrent.futures
import contextlib
import json
import os
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from mcp.server.stdio import stdio_server

from pinfold.mcp_server.seat import Seat
from pinfold.mcp_server.server import new_server

MAX_MESSAGE = 8 << 20
_LAST_REPLIES = 10  # seconds, for a client that writes its requests and then closes its end


def _in_daemon(function: Callable[..., Any], *arguments: object) -> "asyncio.Future[Any]":
    """Unlike an executor's thread, one that waits for a silent client does not keep the process from ending."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except OSError:
            future.set_result(b"")  # the client has gone

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


class _Lines:
    """Takes descriptors 0 and 1 for itself, so that nothing else in this process can read or write the protocol."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        os.dup2(2, 1)
        self._unanswered: set[str] = set()
        self._writing = asyncio.Lock()

    async def __aiter__(self) -> AsyncIterator[str]:
        pending, too_long = bytearray(), False
        while data := await _in_daemon(os.read, self._input, 1 << 20) or (b"\n" if pending else b""):
            *ends, rest = data.split(b"\n")
            for end in ends:
                pending += end
                if too_long or len(pending) > MAX_MESSAGE:
                    await self._refuse(-32600, f"a message may have {MAX_MESSAGE >> 20} MiB at most")
                elif (line := pending.decode(errors="replace")).strip() and await self._note(line):
                    yield line
                pending, too_long = bytearray(), False
            pending += rest
            if len(pending) > MAX_MESSAGE:
                pending, too_long = bytearray(), True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES):
                while self._unanswered:
                    await asyncio.sleep(0.02)

    async def _note(self, line: str) -> bool:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            await self._refuse(-32700, "that line is not JSON")
            return False
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                self._unanswered.discard(str(number))
            case {"method": str(), "id": int() | str() as number}:
                self._unanswered.add(str(number))
        return True

    async def _refuse(self, code: int, why: str) -> None:
        await self.write(json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": why}}) + "\n")

    async def write(self, line: str) -> None:
        async with self._writing:
            await _in_daemon(self._write_all, line.encode())
        if "method" not in (message := json.loads(line)):
            self._unanswered.discard(str(message.get("id")))

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._output, rest) :]

    async def flush(self) -> None:
        """Nothing is buffered."""


async def serve_stdio(seat: Seat) -> None:
    server = new_server(lambda _: seat)
    lines: Any = _Lines()
    try:
        async with stdio_server(lines, lines) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await seat.close()
