"""Options and steps of the commands that install units.

`pinfold jobs` loads this through `cli.fleet`, so `pinfold.install` is imported late.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.cli import options

if TYPE_CHECKING:
    from pinfold.install.installation import Installation
    from pinfold.install.steps import Step

_HOST = Path("/")

root = click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/",
    metavar="DIR",
    help="Work on the files of the system image in DIR, and run no command.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Print the steps, and change nothing.")


def require_rights(root: Path, dry_run: bool) -> None:
    if dry_run or root != _HOST:
        return
    if os.geteuid():
        raise ConfigError("only root can change the host's services; use sudo, or see the steps with --dry-run")
    if not os.path.isdir("/run/systemd/system"):
        raise ConfigError("systemd is not running here; for a system image, give its folder with --root")


def trusted_installation() -> "Installation":
    from pinfold.install import installation

    found = installation.this_one()
    installation.check(found)
    return found


def apply(plan: Iterable["Step"], root: Path, dry_run: bool) -> None:
    from pinfold.install import steps

    # Listed first, so that a refusal comes before any change.
    steps.carry_out(list(plan), root, lambda line: click.echo(one_line(line)), dry_run=dry_run)
    if dry_run:
        options.tell("this was a dry run, so nothing changed")
