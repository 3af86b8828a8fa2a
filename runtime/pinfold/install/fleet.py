"""The steps that make an account a worker of a fleet, and that take that away."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pinfold.base.errors import ConfigError
from pinfold.install import units
from pinfold.install.installation import Installation
from pinfold.install.steps import Remove, Step, run


def install(root: Path, installation: Installation, users: Iterable[str]) -> Iterator[Step]:
    if not units.present(root, "pinfold.slice"):
        raise ConfigError("the host has no Pinfold units yet; run `pinfold service install` first")
    names = [*map(units.of_worker, users)]
    yield units.unit(units.FLEET, installation)
    yield from map(units.enabling, names)
    yield run("systemctl", "daemon-reload")
    if names:  # not waited for, since a worker is ready only once Temporal answers
        yield run("systemctl", "start", "--no-block", *names)


def uninstall(root: Path, users: Sequence[str] = ()) -> Iterator[Step]:
    """Without `users`, every worker goes, and the unit with them."""
    present = units.workers(root)
    if unknown := [user for user in users if user not in present]:
        raise ConfigError(f"{unknown[0]} has no fleet worker; `pinfold service status` lists who has")
    names = [*map(units.of_worker, users or present)]
    if names and units.present(root, units.FLEET):
        yield run("systemctl", "stop", *names)
    yield from (Remove(units.enabling(name).path) for name in names)
    if not users:
        yield Remove(f"{units.FOLDER}/{units.FLEET}")
    if names or units.present(root, units.FLEET):
        yield run("systemctl", "daemon-reload")
