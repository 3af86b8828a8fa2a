"""`pinfold web`: the console."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import click

from pinfold.base.errors import ConfigError
from pinfold.base.extras import require_extra
from pinfold.base.text import one_line
from pinfold.cli import options


@click.command("web")
@options.workspace
@options.policies
@click.option("--port", type=click.IntRange(0, 65535), help="Listen on this port. The default is any free one.")
@click.option("--host", "address", metavar="ADDRESS", help="Listen on this address instead of 127.0.0.1.")
@click.option("--socket", "path", metavar="PATH", help="Listen on a Unix socket instead of a port.")
@click.option("--allow-host", "allowed", multiple=True, metavar="NAME", help="Also answer to this name, as of a proxy.")
@click.option("--open", "opens", is_flag=True, help="Open the console in your browser.")
def command(
    workspace: Path,
    policies: tuple[Path, ...],
    port: int | None,
    address: str | None,
    path: str | None,
    allowed: tuple[str, ...],
    opens: bool,
) -> None:
    """Serve the console: sessions, approvals, jobs, changes, crews, the audit trail and DoD.

    It shows all of this account's work. The workspace and --policy are those in which rules are tried.
    """
    if path is not None and (port is not None or address or opens):
        raise ConfigError("--socket replaces the port, so it goes with none of --port, --host and --open")
    require_extra("web")
    import secrets
    import threading
    import webbrowser

    from pinfold.service.listener import listening
    from pinfold.web import server
    from pinfold.web.admission import Admission
    from pinfold.web.api import ConsoleApi
    from pinfold.web.app import Console

    name, names = server.names_for(address := address or "127.0.0.1", allowed)
    admission = Admission(secrets.token_urlsafe(32), names)
    api = ConsoleApi(os.path.realpath(workspace), [*map(os.path.abspath, policies)])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # uvicorn raises its signal again once it has ended
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: sys.exit(0))
    with (
        contextlib.closing(api.trail),
        server.listen(address, port or 0) if path is None else listening(path) as listener,
    ):
        origin = f"http://{name}:{listener.getsockname()[1]}" if path is None else "http://localhost"
        link = f"{origin}/#token={admission.token}"
        with server.link_files(link) as (text, page):
            options.tell(f"the console listens at {origin if path is None else one_line(path)}; Ctrl-C ends it")
            if sys.stdout.isatty():
                click.echo(link)
            else:  # this may be a log
                options.tell("its link, with the token, is in this file:")
                click.echo(text)
            if opens:  # by way of a file, since other accounts can read the browser's command line
                threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
            server.server_for(Console(api, admission)).run([listener])
