"""The SDK's transport to a server in a sandbox. All that the server writes is bounded."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCNotification, jsonrpc_message_adapter

from pinfold.gate.mcp_gate import ServerGate

MAX_MESSAGE = 8 << 20
_ALLOWANCE, _REFILL = 32 << 20, 256 << 10  # bytes for each request of ours, and more for each second
_LINE_COST = 4096  # many short lines cost us more than their bytes say
_TAIL = 600
_CONFINED = "Its sandbox has only the paths, hosts and variables that it declares; see `pinfold mcp add --help`"

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]


class Pipes:
    expired = False

    def __init__(self, gate: ServerGate, fail: Callable[[str], None]) -> None:
        self._gate, self._fail = gate, fail
        self._left, self._counted_at = float(_ALLOWANCE), time.monotonic()
        self._said = b""
        self._has_spoken = False  # in the protocol; one that ends before that often lacks a file
        self._inbox: MemoryObjectSendStream[SessionMessage | Exception] | None = None

    async def open(self, last: contextlib.AsyncExitStack) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as theirs:
            ends: list[int] = []
            ours = []
            for mode in ("rb", "rb", "wb"):  # its output, errors and input, as the executor takes them
                reading, writing = os.pipe()
                mine, other = (reading, writing) if mode == "rb" else (writing, reading)
                theirs.callback(os.close, other)
                ends.append(other)
                ours.append(last.enter_context(open(mine, mode, buffering=0)))
            await self._gate.spawn(ends)
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, ours[2])
        last.callback(lambda: None if self._input.is_closing() else self._input.abort())
        output, errors = asyncio.StreamReader(MAX_MESSAGE), asyncio.StreamReader()
        for reader, file in ((output, ours[0]), (errors, ours[1])):
            protocol = asyncio.StreamReaderProtocol(reader)
            last.callback((await loop.connect_read_pipe(lambda made=protocol: made, file))[0].close)  # type: ignore[misc]
        self._complaints = asyncio.create_task(self._read_errors(errors))
        last.callback(self._complaints.cancel)
        last.callback(asyncio.create_task(self._read_messages(output)).cancel)

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Streams]:
        inbox, received = anyio.create_memory_object_stream[SessionMessage | Exception](0)
        sending, outbox = anyio.create_memory_object_stream[SessionMessage](0)
        self._inbox, writer = inbox, asyncio.create_task(self._write(outbox))
        with inbox, received, sending, outbox:
            try:
                yield received, sending
            finally:
                writer.cancel()

    def expect_reply(self) -> None:
        self._left = _ALLOWANCE

    async def _write(self, outbox: MemoryObjectReceiveStream[SessionMessage]) -> None:
        with contextlib.suppress(anyio.ClosedResourceError):
            async for each in outbox:
                if self._input.is_closing():
                    continue
                if self._input.get_write_buffer_size() > _ALLOWANCE:
                    return self._fail("it stopped reading its input")
                self._input.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        return None

    def _floods(self, cost: int) -> bool:
        now = time.monotonic()
        self._left = min(self._left + (now - self._counted_at) * _REFILL, _ALLOWANCE) - cost
        self._counted_at = now
        if self._left < 0:
            self._fail("it flooded Pinfold with output")
        return self._left < 0

    async def _read_errors(self, errors: asyncio.StreamReader) -> None:
        redacting = self._gate.redactor.stream()
        while (data := await errors.read(1 << 16)) and not self._floods(len(data)):
            self._said = (self._said + redacting.feed(data))[-_TAIL:]
        self._said += redacting.flush()

    async def _read_messages(self, output: asyncio.StreamReader) -> None:
        try:
            while line := await output.readline():
                if self._floods(len(line) + _LINE_COST):
                    return None
                await self._deliver(line)
        except ValueError:
            return self._fail(f"it sent a message of more than {MAX_MESSAGE >> 20} MiB")
        process = self._gate.process
        await asyncio.wait([self._complaints], timeout=1)
        code = process.exit_code if process and await process.wait(1) else None
        how = "it closed its output" if code is None else f"it ended with exit code {code}"
        said = " ".join(self._said.decode(errors="replace").split())
        why = f"{how}, having said: {said}" if said else how
        return self._fail(why if self._has_spoken else f"{why.rstrip('.')}. {_CONFINED}")

    async def _deliver(self, line: bytes) -> None:
        """Servers often print a banner there too. No notification is of use to us."""
        with contextlib.suppress(ValueError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            self._has_spoken = True
            if self._inbox and not isinstance(message, JSONRPCNotification):
                await self._inbox.send(SessionMessage(message))
