"""`trees.toml`, the host's and the user's: who may mount whose trees, and which trees belong to the whole host."""

import os
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.settings import locations
from pinfold.settings.config import suggestion
from pinfold.settings.policy_files import is_absent, require_root_alone
from pinfold.settings.toml_files import decode, read_bytes
from pinfold.trees import names
from pinfold_authority.paths import within

VERSION = 1
FILE = "trees.toml"


class Share(NamedTuple):
    trees: str
    owners: str
    writable: bool


class Loan(NamedTuple):
    project: str
    kind: str  # "trees" or "knowledge"
    pattern: str
    writable: bool


class Sharing(NamedTuple):
    shares: tuple[Share, ...] = ()
    folder: str = ""  # where the host keeps the trees of `groups`
    groups: tuple[str, ...] = ()
    loans: tuple[Loan, ...] = ()

    def on_host(self, tree: str) -> bool:
        return names.org_of(tree) in self.groups

    def shares_of(self, tree: str) -> list[Share]:
        return [share for share in self.shares if names.covers_tree(share.trees, tree)]


def host_file() -> Path:
    return locations.HOST_CONFIG / FILE


def user_file() -> Path:
    return locations.config_dir() / FILE


def load_sharing(path: Path) -> Sharing:
    if is_absent(path):
        return Sharing()
    if path.is_symlink():  # its folder is closed to agents, but a link could lead into a workspace
        raise ConfigError(f"{path} is a link, whose target an agent might change; put the file itself there")
    content, status = read_bytes(path)
    if of_host := path == host_file():
        require_root_alone(path, status)
    try:
        return _parse(tomllib.loads(decode(content, path)), of_host)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}; correct it") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _parse(data: dict[str, Any], of_host: bool) -> Sharing:
    if type(version := data.get("version", VERSION)) is not int or version != VERSION:
        raise ValueError(f"version must be {VERSION} (a higher one needs a newer Pinfold)")
    if "host" in data and not of_host:
        raise ValueError(f"[host] is for an administrator; move it to {host_file()}")
    if "project" in data and of_host:
        raise ValueError("[project] is each user's own decision; move it to the trees.toml beside their config.toml")
    _table(data, "the file", ("version", "share", "host", "project"))
    shares: list[Share] = []
    for trees, table in _table(data.get("share", {}), "share").items():
        names.check_tree_pattern(trees)
        where = f'share."{trees}"'
        for key in _table(table, where, ("read", "write")):
            listed = _listed(table[key], f"{where}.{key}", names.check_owner_pattern)
            shares += (Share(trees, owners, key == "write") for owners in listed)
    if "host" not in data:
        return Sharing(tuple(shares), loans=tuple(_loans(data.get("project", {}))))
    host = _table(data["host"], "host", ("folder", "groups"))
    folder = host.get("folder")
    # No policy opens these folders, so the only way to a tree is its mount.
    closed = [top for top in locations.HOST_STATE if not top.startswith("/run/")]
    if not isinstance(folder, str) or "\0" in folder or not any(within(os.path.normpath(folder), c) for c in closed):
        raise ValueError(f"host.folder must lie where no policy can open it; use {closed[0]}/trees")
    return Sharing(
        tuple(shares), os.path.normpath(folder), _listed(host.get("groups"), "host.groups", names.check_group)
    )


def _loans(projects: object) -> Iterator[Loan]:
    checks = {"trees": names.check_tree_pattern, "knowledge": names.check_collection}
    for written, kinds in _table(projects, "project").items():
        where = f'project."{written[:200]}"'
        folder = str(locations.home()) + written[1:] if written.partition("/")[0] == "~" else written
        if not folder.startswith("/") or "\0" in folder:
            raise ValueError(f"{where} must name a folder from / or ~")
        for kind, rights in _table(kinds, where, tuple(checks)).items():
            for key, listed in _table(rights, f"{where}.{kind}", ("read", "write")).items():
                for pattern in _listed(listed, f"{where}.{kind}.{key}", checks[kind]):
                    yield Loan(folder, kind, pattern, key == "write")


def _table(value: object, where: str, keys: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a table")
    for key in value:
        if keys and key not in keys:
            raise ValueError(f"unknown key {key[:80]!r} in {where}; {suggestion(key, keys)}")
    return value


def _listed(value: object, where: str, check: Callable[[str], None]) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError(f'{where} must be a list, such as ["acme"]')
    for each in value:
        check(each)
    return tuple(value)
