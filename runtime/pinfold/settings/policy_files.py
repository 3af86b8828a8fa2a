"""Find and read the policy files that apply to a workspace."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.settings import locations
from pinfold.settings.toml_files import decode, read_bytes
from pinfold_authority.policy import Policy, PolicyError, parse_policy

WORKSPACE_POLICY = Path(".pinfold/policy.toml")

_Stamp = tuple[int, ...]


class Layers(NamedTuple):
    """The policies on disk at one moment. Each is named after its file's absolute path."""

    grants: tuple[Policy, ...]
    ceilings: tuple[Policy, ...]
    files: tuple[str, ...]  # the grant files in use
    digests: Mapping[str, str]  # a layer's name to the SHA-256 of its file
    user_file: Path  # the user's grant file, which may not exist
    stamps: tuple[tuple[Path, _Stamp], ...]
    texts: Mapping[str, str]  # a layer's name to what its file holds

    def stale(self) -> bool:
        """Has any of the files changed, appeared or gone?"""
        return any(_stamp(path) != stamp for path, stamp in self.stamps)


def load_layers(workspace: Path, extra: Sequence[Path]) -> Layers:
    """Read the host's, the user's and the workspace's files, and the grant files in `extra`, which must exist."""
    host, user_file = locations.HOST_CONFIG, locations.config_dir() / "policy.toml"
    named = [Path(os.path.realpath(path.parent), path.name) for path in map(Path, extra)]
    grant_files = list(dict.fromkeys([host / "defaults.toml", user_file, *named]))
    ceiling_files = [host / "policy.toml", Path(os.path.realpath(workspace), WORKSPACE_POLICY)]
    # Stamped before they are read, so that a change in between makes the result stale.
    stamps = tuple((path, _stamp(path)) for path in (*grant_files, *ceiling_files))
    digests: dict[str, str] = {}

    texts: dict[str, str] = {}

    def load(path: Path, ceiling: bool = False) -> Policy:
        policy, digests[str(path)], texts[str(path)] = last_good.load(path, ceiling)
        return policy

    grants = tuple(load(path) for path in grant_files if path in named or not is_absent(path))
    ceilings = tuple(load(path, ceiling=True) for path in ceiling_files if not is_absent(path))
    files = tuple(grant.name for grant in grants)
    return Layers(grants, ceilings, files, MappingProxyType(digests), user_file, stamps, MappingProxyType(texts))


def _read(path: Path, ceiling: bool) -> tuple[Policy, str, str]:
    content, status = read_bytes(path)
    if path.parent == locations.HOST_CONFIG:
        require_root_alone(path, status)
    text = decode(content, path)
    return parse_file(text, path, ceiling=ceiling), hashlib.sha256(content).hexdigest(), text


class _LastGood:
    """For the service, where one typing mistake must not stop every job. Elsewhere a bad file is an error.

    It stands in only for a file that has loaded in this process. One that is removed is simply gone.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Path, bool], tuple[Policy, str, str]] = {}
        self.on_fault: Callable[[str], object] | None = None  # setting this turns it on
        self.faults: dict[Path, str] = {}

    def load(self, path: Path, ceiling: bool) -> tuple[Policy, str, str]:
        if self.on_fault is None:
            return _read(path, ceiling)
        try:
            self._known[path, ceiling] = _read(path, ceiling)
            self.faults.pop(path, None)
        except ConfigError as error:
            if (path, ceiling) not in self._known or is_absent(path):
                raise
            if self.faults.get(path) != str(error):
                self.faults[path] = str(error)
                self.on_fault(f"{error}; the last good version stays in force")
        return self._known[path, ceiling]


last_good = _LastGood()


def parse_file(text: str, path: Path, *, ceiling: bool = False) -> Policy:
    try:
        return parse_policy(text, str(path), ceiling=ceiling, of_host=path.parent == locations.HOST_CONFIG)
    except PolicyError as error:
        raise ConfigError(str(error)) from None


def is_absent(path: Path) -> bool:
    """True only when nothing is there. A broken link or a closed folder may hide rules, so those must fail loudly."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return os.path.exists(path.parent) or not os.path.islink(path.parent)
    except OSError:
        return False
    return False


def require_root_alone(file: Path, file_status: os.stat_result) -> None:
    for path, status in ((file.parent, file.parent.stat()), (file, file_status)):
        if status.st_uid != 0 or status.st_mode & 0o022:
            raise ConfigError(
                f"{path} binds every account, so only root may be able to change it; "
                f"as root, run: chown root {path} && chmod go-w {path}"
            )


def _stamp(path: Path) -> _Stamp:
    is_link = False
    try:
        if is_link := stat.S_ISLNK((status := os.lstat(path)).st_mode):
            status = os.stat(path)
    except OSError as error:
        return (error.errno or 0, is_link)
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
