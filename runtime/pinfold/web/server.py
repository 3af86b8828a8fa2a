"""Where the console listens, and how its token reaches the user without passing through a command line or a log."""

import contextlib
import html
import ipaddress
import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import uvicorn

from pinfold.audit.files import replace_file
from pinfold.base.errors import ConfigError
from pinfold.settings.locations import state_dir
from pinfold.web.admission import HOST, LOOPBACK_NAMES
from pinfold.web.app import Console


def names_for(address: str, allowed: Sequence[str]) -> tuple[str, frozenset[str]]:
    """The name to put in the link, and all that Host may hold."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        raise ConfigError(f"--host {address[:80]!r} is not an IP address; give one such as 127.0.0.1") from None
    names = [each.lower() for each in allowed]
    for name in names:
        if not re.fullmatch(HOST, name):
            raise ConfigError(f"--allow-host {name[:80]!r} is not a host's name; give it with no scheme or port")
    if parsed.is_loopback:
        names.insert(0, f"[{parsed}]" if parsed.version == 6 else str(parsed))
    elif not names:
        raise ConfigError(
            f"{parsed} is not loopback, and the console has no TLS; use an SSH tunnel, "
            "or name with --allow-host the host by which it will be reached"
        )
    return names[0], LOOPBACK_NAMES | {*names}


def listen(address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise ConfigError(f"cannot listen on port {port} of {address}: {cause}; give another --port") from None
    # Connections inherit this. Without it an answer's body waits some 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def link_files(link: str) -> Iterator[tuple[Path, Path]]:
    """The link as text, and a page that leads to it. They lie in the state folder, which no sandbox can read."""
    text, page = (state_dir("web") / f"{os.getpid()}.{suffix}" for suffix in ("link", "html"))
    try:
        replace_file(text, f"{link}\n".encode())
        replace_file(page, f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}">'.encode())
        yield text, page
    finally:
        text.unlink(missing_ok=True)
        page.unlink(missing_ok=True)


def server_for(console: Console) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            console,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
    )
