"""The steps that install and uninstall the users' services and the witness."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pinfold.base.errors import ConfigError
from pinfold.install import dod, fleet, units
from pinfold.install.installation import Installation
from pinfold.install.steps import Remove, Step, Write, run, under
from pinfold.settings.locations import HOST_CONFIG, LOCAL_STATE

_UNITS = ("pinfold.slice", "pinfold@.socket", "pinfold@.service", *units.WITNESS)
_SYSUSERS = "/etc/sysusers.d/pinfold.conf"
_TMPFILES = "/etc/tmpfiles.d/pinfold.conf"
_PROFILES = "/etc/apparmor.d"
_PROFILE = f"{_PROFILES}/pinfold-bwrap"
_RESTRICTION = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"


def install(root: Path, installation: Installation, users: Mapping[str, int]) -> Iterator[Step]:
    """`users` are added to those who have a service already."""
    yield units.managed(_SYSUSERS, units.shipped("sysusers/pinfold.conf"))
    yield units.managed(_TMPFILES, units.shipped("tmpfiles/pinfold.conf"))
    for user, uid in users.items():
        # By number, since tmpfiles runs before a directory server can be asked.
        yield units.managed(_folder_file(user), f"d {LOCAL_STATE}/{uid} 0700 {uid} -\n")
    for name in ("policy.toml", "defaults.toml"):
        yield Write(f"{HOST_CONFIG}/{name}", units.shipped(f"config/{name}"), keep=True)
    yield from (units.unit(name, installation) for name in _UNITS)
    if units.present(root, units.FLEET):
        yield units.unit(units.FLEET, installation)
    yield run("systemd-sysusers", _SYSUSERS)
    yield run("systemd-tmpfiles", "--create", _TMPFILES, *map(_folder_file, users))
    if _needs_profile(root):
        yield units.managed(_PROFILE, units.shipped("apparmor/pinfold-bwrap"))
        yield run("apparmor_parser", "--replace", _PROFILE)
    wanted = [*units.WITNESS, *(name for user in users for name in units.of_user(user))]
    yield from map(units.enabling, wanted)
    yield run("systemctl", "daemon-reload")
    yield run("systemctl", "start", *wanted)


def remove_users(root: Path, users: Sequence[str]) -> Iterator[Step]:
    present = units.users(root)
    if unknown := [user for user in users if user not in present]:
        raise ConfigError(f"{unknown[0]} has no service; `pinfold service status` lists who has")
    names = [name for user in users for name in units.of_user(user)]
    if names and units.present(root, "pinfold@.service"):
        yield run("systemctl", "stop", *names)
    yield from (Remove(_folder_file(user)) for user in users)
    yield from (Remove(units.enabling(name).path) for name in names)
    yield run("systemctl", "daemon-reload")


def uninstall(root: Path) -> Iterator[Step]:
    """Configuration and data stay, and so do the accounts, lest a later one get a uid that still owns files."""
    yield from remove_users(root, units.users(root))
    yield from fleet.uninstall(root)
    yield from dod.uninstall(root)
    if running := [name for name in (*units.WITNESS, "pinfold.slice") if units.present(root, name)]:
        yield run("systemctl", "stop", *running)
    yield from (Remove(units.enabling(name).path) for name in units.WITNESS)
    yield from (Remove(f"{units.FOLDER}/{name}") for name in _UNITS)
    if under(root, _PROFILE).exists():
        yield run("apparmor_parser", "--replace", _PROFILE)  # removing one that is not loaded is an error
        yield run("apparmor_parser", "--remove", _PROFILE)
    yield from map(Remove, (_PROFILE, _SYSUSERS, _TMPFILES))
    yield run("systemctl", "daemon-reload")


def _folder_file(user: str) -> str:
    return f"/etc/tmpfiles.d/pinfold@{user}.conf"


def _needs_profile(root: Path) -> bool:
    """Not if bubblewrap has one already: where two profiles name one program, AppArmor attaches neither."""
    setting = under(root, _RESTRICTION)
    if not setting.exists() or setting.read_text().strip() != "1":
        return False
    others = (each for each in under(root, _PROFILES).glob("*") if each.is_file() and each != under(root, _PROFILE))
    lines = (line.split() for each in others for line in each.read_bytes().splitlines())
    return not any(words[-1:] == [b"{"] and b"/usr/bin/bwrap" in words and words[0][:1] != b"#" for words in lines)
