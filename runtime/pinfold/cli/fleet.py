"""`pinfold fleet`, and the options by which `jobs`, `approvals` and `changes` turn to a fleet."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pinfold.base.errors import ConfigError
from pinfold.base.extras import require_extra
from pinfold.cli import installing, options
from pinfold.fleet import enrolment
from pinfold.settings import fleet as settings
from pinfold.settings.fleet import Fleet

if TYPE_CHECKING:
    from pinfold.fleet.remote import Remote

_OPTIONS = (
    click.option("--temporal", metavar="HOST:PORT", help="Use the fleet on this Temporal server."),
    click.option("--namespace", metavar="NAME", help="The fleet's Temporal namespace (default: default)."),
    click.option("--queue", metavar="NAME", help="The task queue of a pool of hosts (default: pinfold)."),
    click.option("--local", is_flag=True, help="Use this machine, although fleet.toml names a server."),
)
_for_host = click.option("--host", "for_host", is_flag=True, help="Change /etc/pinfold/fleet.toml, not your own.")


def fleet_options(function: Callable[..., None]) -> Callable[..., None]:
    """The command then finds its fleet with `chosen` or `reach`."""

    @functools.wraps(function)
    def noting(**flags: Any) -> None:
        names = ("temporal", "namespace", "queue", "local")
        click.get_current_context().meta[__name__] = {name: flags.pop(name) for name in names}
        function(**flags)

    decorated: Callable[..., None] = noting
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def is_named() -> bool:
    """Whether the command line itself names a fleet."""
    flags = click.get_current_context().meta[__name__]
    return any(flags[name] is not None for name in ("temporal", "namespace", "queue"))


def chosen() -> Fleet | None:
    """None means this machine."""
    flags = dict(click.get_current_context().meta[__name__])
    if flags.pop("local"):
        if is_named():
            raise click.UsageError("--local goes with none of --temporal, --namespace and --queue")
        return None
    if not (fleet := settings.load_fleet(**flags)).temporal:
        if is_named():
            raise ConfigError(f"no Temporal server is named; add --temporal, or set it in {settings.user_file()}")
        return None
    require_extra("fleet")
    return fleet


def reach() -> "Remote | None":
    if not (fleet := chosen()):
        return None
    from pinfold.fleet.remote import remote

    return click.get_current_context().with_resource(remote(fleet))


def _file(for_host: bool) -> Path:
    return settings.host_file() if for_host else settings.user_file()


@click.group("fleet")
def command() -> None:
    """Set up a fleet on Temporal. Its jobs are run with `pinfold jobs` and `pinfold approvals`."""


@command.command()
def key() -> None:
    """Print this account's public key, for others to enrol. It is the audit key."""
    from pinfold.audit.files import Files
    from pinfold.audit.keys import SigningKey

    click.echo(str(SigningKey.load(Files.prepared().key).public))


@command.command()
@click.option("--role", "roles", type=click.Choice(settings.ROLES), multiple=True, required=True, help="May repeat.")
@_for_host
@click.argument("name")
@click.argument("public_key", metavar="KEY")
def enroll(name: str, public_key: str, roles: tuple[str, ...], for_host: bool) -> None:
    """Trust a key to submit jobs here, to approve their calls, or to work and return results."""
    held = enrolment.enroll(_file(for_host), name, public_key, roles)
    click.echo(f"Enrolled {name}: {', '.join(held) or 'no role'}.")
    if withheld := sorted({*roles} - {*held}):
        options.tell(f"{_file(not for_host)} lists that key without {' and '.join(withheld)}; add it there too")


@command.command()
@_for_host
@click.argument("name")
def revoke(name: str, for_host: bool) -> None:
    """Stop trusting a key here. A worker ends that key's running jobs within a second or so."""
    enrolment.revoke(_file(for_host), name)
    click.echo(f"Revoked {name}.")


@command.command()
@options.as_json
def keys(as_json: bool) -> None:
    """List the enrolled keys."""
    members = settings.load_fleet().keys.values()
    if as_json:
        click.echo(json.dumps([each._asdict() for each in members]))
    elif members:
        rows = [(each.name, "revoked" if each.revoked else ", ".join(each.roles), each.key) for each in members]
        options.print_table([("NAME", "ROLES", "KEY"), *rows])
    else:
        click.echo("No keys. `pinfold fleet enroll` adds one.", err=True)


@command.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def work(ctx: click.Context, words: tuple[str, ...]) -> None:
    """Run `pinfold jobs work` on the configured fleet, and fail if there is none. The systemd unit runs this."""
    from pinfold.cli import jobs

    insisting = ["--namespace", settings.load_fleet().namespace]  # with a fleet's option, it never works locally
    with jobs.work.make_context("work", [*insisting, *words], ctx.parent) as inner:
        jobs.work.invoke(inner)


@command.command()
@click.option("--user", "users", multiple=True, required=True, metavar="NAME", help="This account. May be repeated.")
@installing.dry_run
@installing.root
def install(users: tuple[str, ...], dry_run: bool, root: Path) -> None:
    """Install and start a worker under systemd."""
    from pinfold.install import accounts, fleet

    require_extra("fleet")
    installing.require_rights(root, dry_run)
    plan = fleet.install(root, installing.trusted_installation(), accounts.named(users, ()))
    installing.apply(plan, root, dry_run)


@command.command()
@click.option("--user", "users", multiple=True, metavar="NAME", help="Only this account's. May be repeated.")
@installing.dry_run
@installing.root
def uninstall(users: tuple[str, ...], dry_run: bool, root: Path) -> None:
    """Drain and remove the workers. Their state stays."""
    from pinfold.install import fleet

    installing.require_rights(root, dry_run)
    installing.apply(fleet.uninstall(root, users), root, dry_run)
