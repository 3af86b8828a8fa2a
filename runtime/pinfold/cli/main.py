"""Where the `pinfold` program starts."""

import os
import sys

from pinfold.cli.startup import importing


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:  # while modules load, before any command has taken charge of it
        sys.exit(130)


def _run() -> None:
    # With no option there is nothing for click to parse, and loading it takes longer than a sandbox takes to start.
    plain = sys.argv[1:3] == ["sandbox", "--"] and len(sys.argv) > 3
    with importing():
        from pathlib import Path

        from pinfold.base.errors import PinfoldError

        if plain:
            from pinfold.cli.attached import run_program
        else:
            from pinfold.cli.group import pinfold
    try:
        run_program(sys.argv[3:]) if plain else pinfold(prog_name="pinfold")
    except PinfoldError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | Path) else ""
        _fail(where + (error.strerror or str(error)), 1)


def _fail(problem: str, code: int) -> None:
    import click

    from pinfold.base.text import one_line

    click.echo(f"pinfold: {one_line(problem)}", err=True)
    sys.exit(code)


def __getattr__(name: str) -> object:
    """`pinfold`, the group of commands, is loaded on need."""
    if name != "pinfold":
        raise AttributeError(name)
    from pinfold.cli.group import pinfold

    return pinfold
