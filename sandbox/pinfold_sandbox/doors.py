"""The only sockets that cross a sandbox's network namespace.

The executor makes a socket in there and hands it out; the runtime then listens or connects with it. So nothing
relays inside the sandbox, and a connection is known by the socket that it arrived on, not by a password.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.sandbox import Sandbox

MAX_CONNECTIONS = 128  # more wait in the kernel's queue

Serve = Callable[[socket.socket], Coroutine[Any, Any, None]]


class Egress(Protocol):
    async def serve(self, client: socket.socket) -> None: ...

    async def forward(self, client: socket.socket, host: str, port: int) -> None: ...


class Doors:
    """Listening sockets, and the tasks that serve their connections."""

    def __init__(self, tell: Callable[[str], object] = lambda _: None) -> None:
        """`tell` hears of each connection that a fault in its server ended."""
        self._tell = tell
        self._loop = asyncio.get_running_loop()
        self._listeners: dict[socket.socket, Serve] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def listen(self, listener: socket.socket, address: tuple[str, int], serve: Serve) -> None:
        """Takes over `listener`, also when this raises OSError."""
        self._listeners[listener] = serve
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setblocking(False)
        listener.bind(address)
        listener.listen(1024)
        self._resume()

    def _resume(self) -> None:
        for listener in self._listeners:
            self._loop.add_reader(listener, self._accept, listener)

    def _pause(self) -> None:
        for listener in self._listeners:
            self._loop.remove_reader(listener)

    def _accept(self, listener: socket.socket) -> None:
        while len(self._tasks) < MAX_CONNECTIONS:
            try:
                client, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # out of descriptors
                self._loop.call_later(0.1, self._resume)
                break
            client.setblocking(False)
            task = self._loop.create_task(self._listeners[listener](client))
            self._tasks.add(task)
            task.add_done_callback(lambda done, client=client: self._finished(done, client))  # type: ignore[misc]
        self._pause()

    def _finished(self, task: "asyncio.Task[None]", client: socket.socket) -> None:
        client.close()
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._tell(f"A fault in Pinfold's proxy ended a connection ({error!r:.200}); try again, and report it.")
        self._resume()

    async def drain(self, seconds: float) -> None:
        """Give the connections of a command that has ended time to finish."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def close(self) -> None:
        self._pause()
        while self._listeners:
            self._listeners.popitem()[0].close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def open_doors(sandbox: Sandbox, egress: Egress) -> Doors:
    """Listen before any command runs, so that no first request can come too early."""

    def forwarder(host: str, port: int) -> Serve:
        return lambda client: egress.forward(client, host, port)

    doors = Doors(lambda text: sandbox.notices.append(text))
    serving: dict[tuple[str, int], Serve] = {address: forwarder(*address) for address in sandbox.plan.forwarded}
    serving["127.0.0.1", sandbox.plan.proxy_port] = egress.serve
    try:
        for address, serve in serving.items():
            try:
                # Ports below 1024 work too: we own the sandbox's user namespace, so we hold that capability in it.
                doors.listen(await sandbox.new_socket(_family(address[0])), address, serve)
            except OSError as error:
                raise SandboxError(
                    f"cannot open {address[0]} port {address[1]} in the sandbox: {error.strerror}; remove that grant"
                ) from None
    except BaseException:
        await doors.close()
        raise
    return doors


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


async def connect_inside(sandbox: Sandbox, port: int) -> socket.socket | None:
    """Reach a server on the sandbox's own loopback."""
    for address in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError, SandboxError), contextlib.ExitStack() as undo:
            inside = undo.enter_context(await sandbox.new_socket(_family(address)))
            inside.setblocking(False)
            await asyncio.get_running_loop().sock_connect(inside, (address, port))
            undo.pop_all()
            return inside
    return None
