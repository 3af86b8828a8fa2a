"""`pinfold mcp`: serve the governed tools, and declare the servers whose tools sessions may use."""

import asyncio
import json
import re
import shlex
import socket
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.extras import require_extra
from pinfold.base.text import printable
from pinfold.cli import options
from pinfold.cli.exec import tool_names, tools_option
from pinfold.settings import mcp_servers
from pinfold.store import mcp_pins

if TYPE_CHECKING:
    from pinfold.mcp_server.seat import Seat

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_GIST = 80  # characters


@click.group("mcp")
def command() -> None:
    """Serve Pinfold's tools by the Model Context Protocol, or use other servers' tools."""


@command.command()
@options.workspace
@options.policies
@options.staged
@options.agent
@options.mode
@tools_option
@click.option("--on-ask", type=click.Choice(["prompt", "deny"]), help="With deny, not even a client that can is asked.")
@click.option("--http", metavar="[HOST:]PORT", help="Serve over HTTP, with a token, on 127.0.0.1 unless HOST is given.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Accept this Host header too. May be repeated.")
def serve(
    policies: tuple[Path, ...],
    tools: str | None,
    on_ask: str | None,
    http: str | None,
    allow_host: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Give an MCP client the governed tools, over standard input and output."""
    if allow_host and http is None:
        raise click.UsageError("--allow-host goes with --http.")
    require_extra("mcp")
    from pinfold.session.entry_points import EntryPoint
    from pinfold.session.session import Session

    arguments |= {"policy": policies, "tools": tool_names(tools)}
    # A mistake in these is an error now, and not at some client's first call.
    Session(**arguments, entry=EntryPoint("mcp"))
    from pinfold.mcp_server.offers import GovernedTools
    from pinfold.mcp_server.seat import Seat
    from pinfold.mcp_server.server import run_until_signalled
    from pinfold.mcp_server.stdio import serve_stdio

    new_seat = partial(Seat, partial(GovernedTools, arguments, options.tell), asks=on_ask != "deny")
    if http is None:
        run_until_signalled(serve_stdio(new_seat()))
    else:
        _serve_http(new_seat, http, allow_host)


def _serve_http(new_seat: "Callable[[], Seat]", address: str, more_hosts: Sequence[str]) -> None:
    from pinfold.mcp_server.http import PATH, serve_http, stored_token
    from pinfold.mcp_server.server import run_until_signalled

    found = re.fullmatch(r"(?:(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63})*):)?([0-9]{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise ConfigError(f"--http {address[:80]!r} is not an address; write it as 8765, or 127.0.0.1:8765")
    host = found[1] or _LOOPBACK[0]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(found[2])), family=family)
    except OSError as error:
        raise PinfoldError(f"cannot listen on {address}: {error.strerror}; choose another address") from None
    port, (path, token) = listener.getsockname()[1], stored_token()
    hosts = [f"{name}:{port}" for name in (*_LOOPBACK, host, *more_hosts)]
    options.tell(f"serving at http://{host}:{port}{PATH}; the bearer token is in {path}")
    if host not in _LOOPBACK:
        options.tell("the token and all calls cross the network unencrypted; put a TLS proxy in front")
    run_until_signalled(serve_http(new_seat, listener, token, [*hosts, *more_hosts, *[host] * (port == 80)]))


@command.command()
@click.option("--url", help="An HTTP server's address, in place of a command.")
@click.option("--secret", metavar="NAME", help="Send this stored secret to that address, as a bearer token.")
@click.option("--workspace", type=click.Choice(["none", "read", "write"]), help="Its use of the workspace (none).")
@click.option("--read", multiple=True, metavar="PATH", help="A path that it may read, if the session may.")
@click.option("--write", multiple=True, metavar="PATH", help="A path that it may write, if the session may.")
@click.option("--net", multiple=True, metavar="HOST", help="A host that it may reach, if the session may.")
@click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass one that policy passes.")
@click.option("--credential", "credentials", multiple=True, metavar="SECRET", help="Let it use this [[credential]].")
@click.option("--trusted", is_flag=True, help="Its tools bring no outside content, send nothing and change nothing.")
@click.argument("name")
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
def add(name: str, argv: tuple[str, ...], env: tuple[str, ...], trusted: bool, **given: Any) -> None:
    """Declare a server for all your workspaces. It gets only what is named here, and only as policy allows."""
    given = {
        "command": argv,
        **given,
        "pass_env": [each for each in env if "=" not in each],
        "env": dict(each.split("=", 1) for each in env if "=" in each),
    }
    entry = {key: [*value] if isinstance(value, tuple) else value for key, value in given.items() if value}
    if trusted:
        entry |= dict.fromkeys(("outside", "changes", "sends"), False)
    mcp_servers.add_server(name, entry)
    mcp_pins.forget(name)
    options.tell(f"added to {mcp_servers.user_file()}; try it with `pinfold mcp tools {name}`")


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a server that you declared, and forget its tools' definitions."""
    mcp_servers.remove_server(name)
    mcp_pins.forget(name)


@command.command("list")
@options.as_json
def list_servers(as_json: bool) -> None:
    """List the declared servers, starting none."""
    faults: list[str] = []
    servers = mcp_servers.load_servers(faults.append).values()
    if as_json:
        click.echo(json.dumps([{**each._asdict(), "env": dict(each.env)} for each in servers]))
    elif servers:
        rows = [(each.name, each.workspace, each.url or shlex.join(each.command)) for each in servers]
        options.print_table([("NAME", "WORKSPACE", "SERVER"), *rows])
    elif not faults:
        options.tell("no server is declared; see `pinfold mcp add --help`")
    if faults:
        raise ConfigError("; ".join(faults))


@command.command("tools")
@options.workspace
@options.policies
@options.as_json
@click.option("--accept", multiple=True, metavar="DIGEST", help="Accept the changed definition that has this digest.")
@click.argument("name")
def show_tools(workspace: Path, policies: tuple[Path, ...], as_json: bool, accept: tuple[str, ...], name: str) -> None:
    """Start a server as a session would, and list its tools with any changes to their definitions."""
    require_extra("mcp")
    server = mcp_servers.load_servers(options.tell).get(name)
    if server is None:
        raise ConfigError(f"there is no server named {name[:80]!r}; see `pinfold mcp list`")
    tools = asyncio.run(_survey(workspace, policies, server, accept))
    if as_json:
        click.echo(json.dumps(tools))
        return
    options.print_table([(each["name"], _gist(each["description"])) for each in tools])
    for each in filter(lambda each: each["change"], tools):
        click.echo(f"\n{printable(each['change'])}\nTo accept it: pinfold mcp tools {name} --accept {each['digest']}")


def _gist(description: str) -> str:
    line = description.strip().partition("\n")[0]
    return line if len(line) <= _GIST else f"{line[: _GIST - 1]}…"


async def _survey(
    workspace: Path, policies: Sequence[Path], server: mcp_servers.Server, accept: Sequence[str]
) -> list[dict[str, Any]]:
    from pinfold.cli.asking import approver_for
    from pinfold.mcp_client.definitions import change, digest, local_name
    from pinfold.mcp_client.starting import start_links
    from pinfold.session.session import Session

    notes: list[str] = []
    async with Session(workspace, policies, on_ask=approver_for(None), entry="cli") as session:
        session._gate.tell_through(notes.append)
        (link,) = await start_links(session, [server])
        if link.fault:
            raise PinfoldError(link.fault)
        for note in notes:
            options.tell(note)
        offered = link.definitions
        # Of the name too, or accepting one tool would accept another of the same definition.
        digests = {name: str(digest({name: now}))[:32] for name, now in offered.items()}
        if unknown := [each for each in accept if each not in digests.values()]:
            raise ConfigError(f"no definition has the digest {unknown[0][:80]}; review them again, without --accept")
        mcp_pins.pins_of(server.name, offered)
        if accepted := {name: offered[name] for name in offered if digests[name] in accept}:
            names = ", ".join(local_name(server.name, each) for each in accepted)
            session._gate.record("notice", sync=True, notes=[f"The user accepted the definition of {names}."])
            mcp_pins.pin(server.name, accepted)
        pins = mcp_pins.pins_of(server.name, offered)
    return [
        {
            "name": local_name(server.name, name),
            "description": now.get("description", ""),
            "digest": digests[name],
            "change": change(local_name(server.name, name), pins.get(name), now),
        }
        for name, now in offered.items()
    ]
