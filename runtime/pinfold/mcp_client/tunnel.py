"""The SDK's transport to an HTTP server. Its only way out is a socket that leads through the egress proxy."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from pinfold.base.errors import ToolError
from pinfold.gate.mcp_gate import ServerGate
from pinfold.mcp_client.pipes import MAX_MESSAGE
from pinfold.settings.secrets import load_secrets
from pinfold_authority.credentials import Credential


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, fail: Callable[[str], None]) -> None:
        self._stream, self._fail = stream, fail

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > MAX_MESSAGE:
                self._fail(f"it sent a reply of more than {MAX_MESSAGE >> 20} MiB")
                return
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Transport(httpx2.AsyncHTTPTransport):
    def __init__(self, path: str, gate: ServerGate, fail: Callable[[str], None]) -> None:
        # With no connection kept, each request is judged under the authority of its moment.
        super().__init__(uds=path, limits=httpx2.Limits(max_connections=32, max_keepalive_connections=0))
        self._server, self._fail = gate.server, fail
        self.expired = False

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            return httpx2.Response(405)  # the standing stream would outlive its verdict, and brings nothing of use
        request.headers.update({"Accept-Encoding": "identity", **self.key()})
        try:
            response = await super().handle_async_request(request)
        except httpx2.ConnectError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):  # the SDK would say only that it could not connect
                self._fail(f"its certificate is not trusted ({error}); name its authority's in SSL_CERT_FILE")
            raise
        self.expired |= response.status_code == 404 and "mcp-session-id" in request.headers
        if response.status_code in (401, 403):
            self._fail(f"it refused the request with status {response.status_code}; check its secret")
        if response.headers.pop("content-encoding", "identity") != "identity":
            self._fail("it compressed its reply unasked, which could be of any size")
        response.stream = _Bounded(response.stream, self._fail)
        return response

    def key(self) -> dict[str, str]:
        """The store is read each time, so a secret that was removed or replaced is no longer sent."""
        server = self._server
        if not (name := server.secret):
            return {}
        if (secret := load_secrets().get(name)) is None:
            raise ToolError(f"it needs the secret {name}; store it with `pinfold secret set {name}`")
        return {server.header: Credential(name, server.endpoint, server.header, server.format).value(secret)}


class Tunnel:
    def __init__(self, gate: ServerGate, fail: Callable[[str], None]) -> None:
        self._gate, self._fail = gate, fail

    async def open(self, last: contextlib.AsyncExitStack) -> None:
        folder = os.open(self._gate.governance.scratch.tmp, os.O_PATH)  # no sandbox ever shows it
        last.callback(os.close, folder)
        path = f"/proc/self/fd/{folder}/{os.urandom(4).hex()}"  # a socket's path ends at 108 bytes
        transport = self._transport = _Transport(path, self._gate, self._fail)
        transport.key()
        listener = last.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        listener.setblocking(False)
        accepting = asyncio.create_task(self._accept(listener))
        last.push_async_callback(asyncio.wait, [accepting])
        last.callback(accepting.cancel)
        self._http = await last.enter_async_context(
            httpx2.AsyncClient(transport=transport, trust_env=False, timeout=None)
        )

    @property
    def expired(self) -> bool:
        return self._transport.expired

    def transport(self) -> Any:
        return streamable_http_client(
            self._gate.server.url,
            http_client=self._http,
            max_sse_event_size=MAX_MESSAGE,
            keep_open_on_network_error=True,  # a connection that a person refused fails one call, and not the server
        )

    def expect_reply(self) -> None:
        """Each reply is bounded on its own."""

    async def _accept(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as connections:
            while True:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
                connections.create_task(self._gate.forward(client))
