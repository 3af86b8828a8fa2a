"""`pinfold approvals`: answer what parked jobs and sessions ask."""

import json
import shutil

import click

from pinfold.base.calls import Ask
from pinfold.cli import options
from pinfold.cli.asking import describe
from pinfold.cli.fleet import fleet_options, reach
from pinfold.jobs import answers

_request_id = click.argument("request_id", metavar="ID")
_reason = click.option("--reason", default="", metavar="TEXT", help="For the audit log; a denial's goes to the model.")


@click.group("approvals")
def command() -> None:
    """Answer calls that wait for approval: your own, and those that need you as a second person."""


@command.command("list")
@click.option("--all", "everything", is_flag=True, help="Also your requests that no longer wait.")
@options.as_json
@fleet_options
def list_approvals(everything: bool, as_json: bool) -> None:
    """List the requests that wait."""
    requests = ((remote := reach()) or answers).list_approvals(everything, options.tell)
    if as_json:
        click.echo(json.dumps(requests))
    elif requests:
        rows = [
            (
                each["id"],
                each["state"],
                each["user"],
                ", ".join(each["groups"]) or "you",
                each["tool"][:40],
                each["shown"][:60] + "..." * (len(each["shown"]) > 60),
            )
            for each in requests
        ]
        options.print_table([("ID", "STATE", "FROM", "FOR", "TOOL", "CALL"), *rows])
    elif remote:
        click.echo("Nothing in the fleet waits for approval. Add --local for this machine.", err=True)
    else:
        click.echo("Nothing waits for approval.", err=True)


@command.command()
@options.as_json
@_request_id
@fleet_options
def show(request_id: str, as_json: bool) -> None:
    """Show exactly what would run, and why it needs approval."""
    request = (reach() or answers).show_approval(request_id)
    if as_json:
        click.echo(json.dumps(request))
        return
    rows = [(name, request[name]) for name in ("id", "state", "user", "session", "workspace", "person", "reason")]
    rows += [("host", request.get("host"))]
    rows += [("second person", ", ".join(request["groups"])), ("expires", options.local_time(request["expires"]))]
    options.print_table([row for row in rows if row[1]])
    ask = Ask(request["tool"], request["shown"], tuple(request["reasons"]), None)
    click.echo("\n".join(describe(ask, shutil.get_terminal_size().columns)))


@command.command()
@_reason
@_request_id
@fleet_options
def approve(request_id: str, reason: str) -> None:
    """Let the call run, once."""
    click.echo(f"Approved {(reach() or answers).answer(request_id, True, reason)['id']}.")


@command.command()
@_reason
@_request_id
@fleet_options
def deny(request_id: str, reason: str) -> None:
    """Refuse the call. An agent goes on without it."""
    click.echo(f"Denied {(reach() or answers).answer(request_id, False, reason)['id']}.")
