"""`pinfold policy import`."""

import json
import os
from pathlib import Path

import click

from pinfold.analysis.importing.settings import convert_file
from pinfold.cli import options
from pinfold.settings import locations


@click.command("import")
@options.workspace
@options.as_json
@click.option(
    "--from",
    "program",
    type=click.Choice(["claude-code", "sandbox-runtime"]),
    help="Whose settings FILE holds. By default its keys tell.",
)
@click.option("--strict", is_flag=True, help="Exit 1 if the result is wider than the source anywhere.")
@click.argument("file", type=click.Path(path_type=Path))
def command(workspace: Path, as_json: bool, program: str | None, strict: bool, file: Path) -> None:
    """Convert Claude Code's or sandbox-runtime's settings.

    Prints a grant file and applies nothing. Its closing comments list where it is wider or narrower than FILE, and
    what could not be carried over.
    """
    program, result = convert_file(file, program, os.path.realpath(workspace), str(locations.home()))
    text = result.text(f"{file} ({program})")
    if as_json:
        remarks = {"wider": result.wider, "narrower": result.narrower, "left_out": result.left_out}
        listed = {name: [each._asdict() for each in found] for name, found in remarks.items()}
        click.echo(json.dumps({"from": program, "policy": text, **listed}))
    else:
        click.echo(text.encode(), nl=False)
        for title, found in (("wider than the source", result.wider), ("not carried over", result.left_out)):
            for each in found:
                options.tell(f"{title}: {each.source}: {each.reason}")
    if strict and result.wider:
        raise SystemExit(1)
