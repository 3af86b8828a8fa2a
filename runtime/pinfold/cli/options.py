"""Options, and ways of printing, that several commands share."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from pinfold.base.text import one_line


def _workspace(ctx: click.Context, _: click.Parameter, value: Path | None) -> Path:
    return value or ctx.find_root().obj or Path()


workspace = click.option(
    "-C",
    "workspace",
    type=click.Path(path_type=Path),
    metavar="DIR",
    callback=_workspace,
    help="Use DIR as the workspace, instead of the current folder.",
)
policies = click.option(
    "--policy",
    "policies",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE",
    help="Add a grant file. May be repeated.",
)
on_ask = click.option(
    "--on-ask",
    type=click.Choice(["prompt", "deny", "park"]),
    help="What to do when policy says ask. The default is prompt on a terminal, park in a job, otherwise deny.",
)
agent = click.option("--agent", metavar="NAME|FILE", help="Run as this agent; see `pinfold agent list`.")
mode = click.option(
    "--mode",
    type=click.Choice(["explore", "plan", "work"]),
    help="explore only reads, plan adds the network, and work (the default) has all that policy allows.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
staged = click.option("--staged", is_flag=True, help="Hold writes to the workspace until `pinfold changes apply`.")
publish = click.option(
    "--publish",
    type=click.IntRange(1, 65535),
    multiple=True,
    metavar="PORT",
    help="Offer this port of the sandbox on the host's loopback. May be repeated.",
)


def tell_of_stage(stage_id: str | None) -> None:
    if stage_id:
        click.echo(
            f"pinfold: changes are staged; see `pinfold changes show {stage_id}`, then apply or discard", err=True
        )


def tell(text: str) -> None:
    with suppress(OSError):  # a terminal that went away is no reason to stop
        click.echo(f"pinfold: {one_line(text)}", err=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    escaped = [[*map(one_line, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped, strict=True)]
    for row in escaped:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def local_time(timestamp: str) -> str:
    from datetime import datetime

    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")
