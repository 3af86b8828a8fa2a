"""`pinfold query`: find the tasks, results and events of the workspace's crews."""

import json
import signal
from datetime import datetime
from pathlib import Path

import click

from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.crews.finder import reading
from pinfold.crews.query import parse
from pinfold.crews.records import Event, Task
from pinfold.crews.storage import as_text

_WITH_VALUE = ("-C", "--crew", "--find")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take `-30m`, and any query that starts with a dash, as words rather than as a run of short options."""
        flags: list[str] = []
        words: list[str] = []
        rest = iter(args)
        for each in rest:
            name = each.partition("=")[0]
            if each == "--":
                words += rest
            elif each in _WITH_VALUE:
                if (value := next(rest, None)) is None:
                    raise click.UsageError(f"Option '{each}' requires an argument.", ctx)
                flags += [each, value]
            elif each == "-h" or each.startswith(("-C/", "-C.")) or (name.startswith("--") and " " not in name):
                flags.append(each)
            else:
                words.append(each)
        return super().parse_args(ctx, [*flags, "--", *words])


def _short(value: object) -> str:
    text = "" if value in (None, {}) else as_text(value)
    return text[:50] + "..." * (len(text) > 50)


def _row(found: Task | Event) -> dict[str, str]:
    if isinstance(found, Event):
        time = datetime.fromtimestamp(found.created).strftime("%Y-%m-%d %H:%M:%S")
        first = {"CREW": found.crew, "TIME": time, "EVENT": found.name, "TASK": found.task_id, "LABEL": found.label}
        return {**first, "AGENT": found.agent_id, "DATA": _short(found.data)}
    outcome = found.errors[-1] if found.status == "failed" else found.question if found.waiting else found.result
    first = {"CREW": found.crew, "ID": found.id, "STATUS": found.status, "LABEL": found.label}
    return {**first, "ASSIGNEE": found.assignee, "CONTENT": _short(found.content), "OUTCOME": _short(outcome)}


@click.command("query", cls=_Command)
@options.workspace
@options.as_json
@click.option("--crew", metavar="NAME", help="Look in this crew only.")
@click.option(
    "--find",
    type=click.Choice(["tasks", "results", "events"]),
    help="What to list. The default is events if the query names an event field, otherwise tasks.",
)
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
def command(workspace: Path, as_json: bool, crew: str | None, find: str | None, words: tuple[str, ...]) -> None:
    """Find tasks, results and events of the workspace's crews.

    \b
    pinfold query review
    pinfold query 'task.status = failed AND task.finished > -30m'
    pinfold query 'event.data ~ timeout ORDER BY event.created DESC LIMIT 5'
    """
    query = parse(" ".join(words))
    find = find or ("events" if query.mentions("event") else "tasks")
    # Raised inside an SQL function, KeyboardInterrupt would come out as a fault of the store's.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with reading(workspace, crew) as finder:
        found = {"tasks": finder.tasks, "results": finder.results, "events": finder.events}[find](query)
    if as_json:
        click.echo(json.dumps(found if find == "results" else [each.as_json() for each in found]))
    elif not found:
        click.echo(f"No {find} match.", err=True)
    elif find == "results":
        click.echo("\n".join(one_line(as_text(result)) for result in found))
    else:
        rows = [_row(each) for each in found]
        options.print_table([list(rows[0]), *(list(row.values()) for row in rows)])
