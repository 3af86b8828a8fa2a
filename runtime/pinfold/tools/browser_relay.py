"""Chromium's SOCKS5 proxy. It runs inside the sandbox, and passes connections on to Pinfold's own proxy.

That proxy judges a connection when it opens, and a browser keeps its connections for minutes: what is typed later
would leave under an old verdict. So this cuts them when a call ends, and holds new ones until the next call.
It is no boundary. Whatever bypasses it still meets the proxy.
"""

import asyncio
import contextlib
import ipaddress
from collections.abc import Collection

_GREETING, _WELCOME = b"\x05\x01\x00", b"\x05\x00"
_OPEN, _FAILED = (b"\x05" + code + b"\x00\x01" + bytes(6) for code in (b"\x00", b"\x01"))
_ADDRESS_SIZES = {1: 4, 4: 16}

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def loopback_address(host: str) -> str | None:
    """The address that a host stands for, if that is on the sandbox's own loopback."""
    host = host.strip("[]").lower().removesuffix(".")
    if host in ("localhost", "0.0.0.0") or host.endswith(".localhost"):
        return "127.0.0.1"
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    return None


async def _message(reader: asyncio.StreamReader) -> bytes:
    """A request or a reply, which have one shape."""
    head = await reader.readexactly(5)
    return head + await reader.readexactly(_ADDRESS_SIZES.get(head[3], head[4] + 1) + 1)


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


class Relay:
    def __init__(self, proxy_port: int, forwarded: Collection[int]) -> None:
        """`forwarded` are the loopback ports that lead to the host."""
        self._proxy_port, self._forwarded = proxy_port, forwarded
        self._online = asyncio.Event()
        self._outward: dict[asyncio.Task[None], str] = {}
        self._held: set[asyncio.Task[None]] = set()
        self._kept: Collection[str] = ()
        self.port = 0
        self.dialling = 0  # connections that wait for a verdict, or for their host

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]

    @property
    def endpoints(self) -> list[str]:
        return sorted(set(self._outward.values()))

    def resume(self) -> None:
        self._online.set()

    def pause(self, keep: Collection[str]) -> None:
        """Cut every outward connection, except those to the endpoints in `keep`."""
        self._online.clear()
        self._kept = keep
        for task, endpoint in self._outward.items():
            if endpoint not in keep and task not in self._held:
                task.cancel()

    def drop_held(self) -> None:
        for task in self._held:
            task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        # Python 3.11 reports a handler that ends by being cancelled as a fault.
        with contextlib.suppress(OSError, EOFError, ValueError, asyncio.CancelledError), contextlib.ExitStack() as last:
            last.callback(self._outward.pop, task, None)
            last.callback(writer.close)
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(_WELCOME)
            request = await _message(reader)
            try:
                theirs, to_them = await self._dial(task, request, reader, last)
            except (OSError, EOFError):
                writer.write(_FAILED)
                return
            writer.write(_OPEN)
            await asyncio.gather(_pump(reader, to_them), _pump(theirs, writer))

    async def _dial(
        self, task: "asyncio.Task[None]", request: bytes, client: asyncio.StreamReader, last: contextlib.ExitStack
    ) -> Stream:
        async def connect(address: str, port: int) -> Stream:
            stream = await asyncio.open_connection(address, port)
            last.callback(stream[1].transport.abort)
            return stream

        host = request[5:-2].decode() if request[3] == 3 else str(ipaddress.ip_address(request[4:-2]))
        port, local = int.from_bytes(request[-2:]), loopback_address(host)
        if local and port in (self._proxy_port, self.port):
            raise ConnectionRefusedError
        if local and port not in self._forwarded:
            try:
                return await connect(local, port)
            except OSError:  # many development servers take localhost to mean this
                return await connect("::1", port)
        name = local or host.strip("[]")
        endpoint = self._outward[task] = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
        if endpoint not in self._kept:
            self._held.add(task)
            try:
                await self._online.wait()
            finally:
                self._held.discard(task)
        if client.at_eof():
            raise EOFError
        self.dialling += 1
        try:
            # Through the proxy even for a forwarded port, since only there does the verdict show.
            reader, writer = await connect("127.0.0.1", self._proxy_port)
            writer.write(_GREETING)
            await reader.readexactly(len(_WELCOME))
            writer.write(b"\x05\x01\x00\x03" + bytes([len(name.encode())]) + name.encode() + request[-2:])
            if (await _message(reader))[1]:
                raise ConnectionRefusedError
            return reader, writer
        finally:
            self.dialling -= 1
