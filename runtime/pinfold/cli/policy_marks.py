"""`pinfold policy marks`."""

import json
import os
from contextlib import closing

import click

from pinfold.audit.log import AuditLog
from pinfold.base.errors import ConfigError
from pinfold.base.redaction import Redactor
from pinfold.base.text import one_line, well_formed
from pinfold.cli import options
from pinfold.gate.taint_trees import clear_marks, marks_at


@click.command("marks")
@options.as_json
@click.option("--clear", is_flag=True, help="Remove the marks, once you have read the files.")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
def command(as_json: bool, clear: bool, paths: tuple[str, ...]) -> None:
    """List what tainted sessions wrote in file trees. It taints whoever reads it.

    A PATH is a file or folder on the host, such as one that `pinfold trees path` prints.
    """
    if clear and not paths:
        raise click.UsageError("name the files or folders that you have checked")
    places = [*map(_place, paths)] or ["/"]
    if clear:
        with closing(AuditLog(Redactor([]))) as log:
            marks = clear_marks(places, lambda mark: log.append("unmark", mark._asdict(), sync=True))
    else:
        marks = marks_at(places)
    if as_json:
        click.echo(json.dumps([{"path": well_formed(each.path), "source": each.source} for each in marks]))
        return
    for each in marks:
        click.echo(one_line(f"{'cleared ' * clear}{each.path}  written after {each.source}"))
    if not marks:
        options.tell("nothing is marked" + " there" * bool(paths))


def _place(path: str) -> str:
    """An agent may have planted a link in the tree, which must not stand for the file that it leads to."""
    if not os.path.lexists(path):
        raise ConfigError(f"there is no {one_line(path)}; name a path on the host, as `pinfold policy marks` lists it")
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name) if os.path.islink(path) else os.path.realpath(path)
