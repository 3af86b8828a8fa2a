"""`pinfold logs`: a workflow run's log."""

import json
import os
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.store.database import Database
from pinfold.store.workflows import Runs

_POLL = 0.1


@click.command("logs")
@options.workspace
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run has ended.")
@click.option("--cursor", type=click.IntRange(0, 2**63 - 1), default=0, metavar="N", help="Only entries after N.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document; with --follow, one entry a line.")
@click.argument("run_id", metavar="[RUN]", required=False)
def command(workspace: Path, follow: bool, cursor: int, as_json: bool, run_id: str | None) -> None:
    """Print the log of a workflow's run, by default the workspace's latest. Each line starts with its cursor."""
    with closing(Database()) as database, suppress(KeyboardInterrupt):
        runs = Runs(database)
        found = runs.of_workspace(os.path.realpath(workspace)) if run_id is None else [runs.find(run_id)]
        if not found:
            raise ConfigError("this workspace has no runs; name one from `pinfold runs --all`")
        while True:
            status = runs.summary(found[-1])["status"]  # first, so that an ended run's log is whole
            entries = runs.log(found[-1], cursor)
            cursor = entries[-1]["cursor"] if entries else cursor
            if as_json and not follow:
                click.echo(json.dumps({"id": found[-1], "status": status, "entries": entries, "cursor": cursor}))
                return
            for entry in entries:
                at = datetime.fromisoformat(entry["time"]).astimezone()
                line = f"{entry['cursor']:>5}  {at:%H:%M:%S}  {entry['kind']:7} {one_line(entry['text'])}"
                click.echo(json.dumps(entry) if as_json else line)
            if not follow or status != "running":
                return
            time.sleep(_POLL)
