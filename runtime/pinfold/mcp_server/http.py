"""Serve clients over streamable HTTP: each with the token, and each in a session of its own."""

import asyncio
import contextlib
import fcntl
import hmac
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from mcp import MCPError, types
from mcp.server.connection import Connection
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from pinfold.mcp_server.seat import Context, Seat
from pinfold.mcp_server.server import new_server
from pinfold.settings.locations import state_dir

PATH = "/mcp"
MAX_BODY = 4 << 20
MAX_CLIENTS = 32
_IDLE = 1800  # seconds


def stored_token() -> tuple[Path, str]:
    """Kept with Pinfold's state, which no sandbox shows and no other account can read."""
    path = state_dir() / "mcp-token"
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+", errors="replace") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if len(token := file.read().strip()) < 32:
            file.seek(0)
            file.truncate()
            print(token := secrets.token_urlsafe(32), file=file)
    return path, token


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if not hmac.compare_digest(given.encode(), token.encode()) or scheme.lower() != "bearer":
            why = "send the token as `Authorization: Bearer TOKEN`\n"
            await PlainTextResponse(why, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        elif scope["path"].rstrip("/") != PATH:
            await PlainTextResponse(f"the server is at {PATH}\n", 404)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guard


async def _with_sessions_only(ctx: Context, call_next: Any) -> Any:
    """Later versions have no sessions, so clients would share approvals. Told so, a client takes an earlier one."""
    if ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
        data = {"supported": [*HANDSHAKE_PROTOCOL_VERSIONS], "requested": ctx.protocol_version}
        raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, "over HTTP, start with `initialize`", data)
    return await call_next(ctx)


def _connection_of(context: Context) -> Connection:
    """Only a connection tells when its client has gone, and the SDK gives a handler no public way to it."""
    if not isinstance(connection := getattr(context.session, "_connection", None), Connection):
        why = f"Pinfold cannot keep clients apart with mcp {version('mcp')}; install Pinfold's mcp extra again"
        raise MCPError(types.INTERNAL_ERROR, why)
    return connection


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve_http(new_seat: Callable[[], Seat], listener: socket.socket, token: str, hosts: Sequence[str]) -> None:
    """Until cancelled. `hosts` are the values that a Host header may have."""

    def seat_of(context: Context) -> Seat:
        connection = _connection_of(context)
        if "seat" not in connection.state:
            connection.state["seat"] = seat = new_seat()
            ended = asyncio.Event()
            connection.exit_stack.callback(ended.set)
            keepers.add(keeper := asyncio.create_task(keep(seat, ended)))
            keeper.add_done_callback(keepers.discard)
        found: Seat = connection.state["seat"]
        return found

    async def keep(seat: Seat, ended: asyncio.Event) -> None:
        await ended.wait()
        await seat.close()

    # Connections inherit this. Without it a reply waits some 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    keepers: set[asyncio.Task[None]] = set()
    server = new_server(seat_of)
    server.middleware.append(_with_sessions_only)
    origins = [f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")]
    manager = StreamableHTTPSessionManager(
        server,
        security_settings=TransportSecuritySettings(allowed_hosts=[*hosts], allowed_origins=origins),
        session_idle_timeout=_IDLE,
        max_request_body_size=MAX_BODY,
        max_sessions=MAX_CLIENTS,
    )
    quiet: dict[str, Any] = {"log_config": None, "log_level": "critical", "server_header": False}
    app = _guarded(manager.handle_request, token)
    web = _Uvicorn(uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=1, **quiet))
    serving = None
    try:
        async with manager.run():
            serving = asyncio.create_task(web.serve([listener]))
            await asyncio.shield(serving)
    finally:
        web.should_exit = True
        await asyncio.gather(*keepers, *filter(None, [serving]))
