"""`pinfold service`."""

import json
import sys
from pathlib import Path

import click

from pinfold.base.text import one_line
from pinfold.cli import installing, options
from pinfold.install import accounts, dod, server, status, units

_users = click.option("--user", "users", multiple=True, metavar="NAME", help="This user. May be repeated.")


@click.group("service")
def command() -> None:
    """Set up a shared server: a service for each user, the audit witness, and DoD."""


@command.command()
@_users
@click.option("--group", "groups", multiple=True, metavar="NAME", help="Its present members. May be repeated.")
@installing.dry_run
@installing.root
def install(users: tuple[str, ...], groups: tuple[str, ...], dry_run: bool, root: Path) -> None:
    """Install and start the witness, and a service for each user named.

    Run it again to add users, or after an upgrade. It never changes a file in /etc/pinfold.
    """
    installing.require_rights(root, dry_run)
    chosen, found = accounts.named(users, groups), installing.trusted_installation()
    plan = list(server.install(root, found, chosen))
    if units.present(root, units.DOD[0]):
        plan += dod.install(root, found)
    installing.apply(plan, root, dry_run)
    if not chosen and not units.users(root):
        options.tell("no user has a service yet; add some with: pinfold service install --user NAME")


@command.command()
@_users
@installing.dry_run
@installing.root
def uninstall(users: tuple[str, ...], dry_run: bool, root: Path) -> None:
    """Stop and remove every unit, or only the services of the users named.

    Users' data, the witness's records, /etc/pinfold and the accounts stay.
    """
    installing.require_rights(root, dry_run)
    installing.apply(server.remove_users(root, users) if users else server.uninstall(root), root, dry_run)
    if not users and not dry_run:
        options.tell(
            "the ceiling in /etc/pinfold still binds; if it requires the witness, no agent runs until that is lifted"
        )


@command.command("status")
@options.as_json
@installing.root
def status_(as_json: bool, root: Path) -> None:
    """List the units and their states. Exits 1 if none is installed, or an enabled one is down."""
    found = status.read(root)
    if as_json:
        click.echo(json.dumps([each._asdict() for each in found]))
    else:
        width = max((len(each.unit) for each in found), default=0)
        for each in found:
            click.echo(one_line(f"{each.unit:{width}}  {'enabled ' if each.enabled else 'disabled'}  {each.state}"))
    if not found:
        options.tell("nothing is installed; as root, run: pinfold service install --user NAME")
    if down := [each.unit for each in found if not each.well]:
        options.tell(f"{down[0]} is down; see why with: journalctl -u {down[0]}")
    sys.exit(1 if down or not found else 0)


@command.group("dod")
def dod_() -> None:
    """Set up the kernel probes, the sentinel and the warden."""


@dod_.command("install")
@installing.dry_run
@installing.root
def dod_install(dry_run: bool, root: Path) -> None:
    """Lay down DoD's units, accounts, keys and configuration. Nothing starts."""
    installing.require_rights(root, dry_run)
    installing.apply(dod.install(root, installing.trusted_installation()), root, dry_run)
    if not dry_run and not units.enabled(root, units.DOD[0]):
        options.tell(f"name your canaries in {dod.CONFIG}/probes.toml, then run: pinfold service dod enable")


@dod_.command("enable")
@click.option("--enforce", is_flag=True, help="Freeze a session on critical evidence. Without it, DoD only observes.")
@installing.dry_run
@installing.root
def dod_enable(enforce: bool, dry_run: bool, root: Path) -> None:
    """Start DoD afresh, now and at each boot."""
    installing.require_rights(root, dry_run)
    installing.apply(dod.enable(root, enforce=enforce), root, dry_run)


@dod_.command("disable")
@installing.dry_run
@installing.root
def dod_disable(dry_run: bool, root: Path) -> None:
    """Stop DoD. Whatever the warden holds stays held."""
    installing.require_rights(root, dry_run)
    installing.apply(dod.disable(root), root, dry_run)


@dod_.command("uninstall")
@installing.dry_run
@installing.root
def dod_uninstall(dry_run: bool, root: Path) -> None:
    """Stop DoD and remove its units. Keys, findings and configuration stay."""
    installing.require_rights(root, dry_run)
    installing.apply(dod.uninstall(root), root, dry_run)
