"""`pinfold runs`: list and show workflows' runs, and send the events that start some."""

import json
import os
from contextlib import closing
from pathlib import Path

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line, printable
from pinfold.cli import options
from pinfold.store.database import Database
from pinfold.store.workflows import Runs

_everywhere = click.option("--all", "everywhere", is_flag=True, help="Those of every workspace.")


@click.group("runs", invoke_without_command=True)
@options.workspace
@_everywhere
@options.as_json
@click.pass_context
def command(ctx: click.Context, workspace: Path, everywhere: bool, as_json: bool) -> None:
    """List the workspace's workflow runs, latest first. The start of an id is enough."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_runs, workspace=workspace, everywhere=everywhere, as_json=as_json)


@command.command("list")
@options.workspace
@_everywhere
@options.as_json
def list_runs(workspace: Path, everywhere: bool, as_json: bool) -> None:
    """The same as `pinfold runs`."""
    with closing(Database()) as database:
        runs = Runs(database)
        ids = runs.every() if everywhere else runs.of_workspace(os.path.realpath(workspace))
        listed = [runs.summary(each) for each in reversed(ids)]
    if as_json:
        click.echo(json.dumps(listed))
    elif listed:
        rows = [(r["id"], r["status"], options.local_time(r["created"]), r["name"], r["reason"][:80]) for r in listed]
        options.print_table([("ID", "STATUS", "STARTED", "WORKFLOW", "REASON"), *rows])
    else:
        click.echo("No runs yet. `pinfold run FILE` starts one.", err=True)


@command.command()
@options.as_json
@click.argument("run_id", metavar="ID")
def show(run_id: str, as_json: bool) -> None:
    """Print a run's stages, agents and result; with --json, its whole record."""
    with closing(Database()) as database:
        runs = Runs(database)
        record = runs.record(runs.find(run_id))
    if as_json:
        click.echo(json.dumps(record))
        return
    names = ("id", "name", "status", "reason", "file", "session", "job", "continues")
    rows = [(name, record[name]) for name in names if record[name]]
    rows.append(("arguments", json.dumps(record["arguments"], ensure_ascii=False)))
    rows += [("stage", f"{s['name']}: {'reused' if s['reused'] else s['status']}") for s in record["stages"]]
    rows += [("agent", f"{key}: {each['session']}") for key, each in record["agents"].items()]
    if record["result"] is not None:
        rows.append(("result", json.dumps(record["result"], ensure_ascii=False)))
    for name, text in rows:
        click.echo(f"{name:10} {one_line(text)}")
    if record["presented"]:
        click.echo()
        for line in printable(record["presented"]).splitlines():
            click.echo(f"  {line}")


@command.command()
@options.workspace
@options.policies
@click.option("--data", default="{}", metavar="JSON", help="An object's fields become the workflows' arguments.")
@click.option("--key", metavar="TEXT", help="Sending the event again with this key starts nothing more.")
@click.option("--outside", is_flag=True, help="The data is outside content, so the jobs start tainted.")
@click.option("--provider", metavar="NAME", help="As for `pinfold exec`.")
@click.option("--base-url", metavar="URL", help="As for `pinfold exec`.")
@click.option("--model", metavar="NAME", help="As for `pinfold exec`.")
@options.as_json
@click.argument("event")
@click.argument("files", nargs=-1, metavar="[FILE]...")
def emit(
    workspace: Path,
    policies: tuple[Path, ...],
    data: str,
    key: str | None,
    outside: bool,
    as_json: bool,
    event: str,
    files: tuple[str, ...],
    **model: str | None,
) -> None:
    """Queue a job for each FILE, or else each saved workflow, that declares EVENT, and print their ids."""
    from pinfold.workflows.places import named_workflows
    from pinfold.workflows.triggers import start_on_event

    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"--data is not JSON ({error}); correct it") from None
    ids = start_on_event(
        files or named_workflows(os.path.realpath(workspace)).values(),
        event,
        value,
        workspace=workspace,
        policies=policies,
        key=os.urandom(8).hex() if key is None else key,
        taint=[f"the data of the event {event}"] * outside,
        model=model,
    )
    if as_json or ids:
        click.echo(json.dumps(ids) if as_json else "\n".join(ids))
    if not ids:
        options.tell(f"no workflow declares the event {event}, so nothing was started")
