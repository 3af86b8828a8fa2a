"""Fetch a job's revision. Git runs as any command does: judged, recorded, confined, and behind the egress proxy."""

import glob
import hashlib
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pinfold.base.calls import Result
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.ids import new_id
from pinfold.fleet.orders import check_source
from pinfold.session.entry_points import EntryPoint
from pinfold.session.session import Session
from pinfold.settings import locations
from pinfold.settings.fleet import Fleet
from pinfold_authority.paths import within
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.scratch import Scratch, remove_tree

_SECONDS = 3600
_READ_BY_THE_WORKER = (".pinfold", ".agents/skills")
_REPOSITORY = "repository"
_INIT = ("init", "-q", "--template=", _REPOSITORY)


def checkouts(fleet: Fleet) -> Path:
    """Not in the state folder, which no sandbox may see."""
    data = os.environ.get("XDG_DATA_HOME", "")
    usual = Path(data if os.path.isabs(data) else locations.home() / ".local/share", "pinfold-checkouts")
    return Path(os.path.realpath(fleet.checkouts or usual))


def workspace_in(folder: Path) -> Path:
    """One level down, or the guard would set aside the repository's `.pinfold/`, as planted by a command."""
    return folder / _REPOSITORY


class _Fetching(Session):
    _one_call = True

    def __init__(self, folder: Path, fleet: Fleet, session_id: str) -> None:
        super().__init__(folder, fleet.policies, tools=["shell.exec"], entry=EntryPoint("fleet"))
        self._id = session_id


async def check_out(repository: str, revision: str, folder: Path, fleet: Fleet, session_id: str) -> str:
    """Returns the commit's id."""
    check_source(repository, revision)
    scheme = urlsplit(repository).scheme
    source = _granted_path(repository, fleet.local_repositories) if scheme == "file" else repository
    only = ("-c", "protocol.allow=never", "-c", f"protocol.{scheme}.allow=always", "-c", "gc.auto=0")
    steps = (
        _INIT,
        ("-C", _REPOSITORY, *only, "fetch", "-q", "--no-auto-gc", "--no-recurse-submodules", "--", source, revision),
        ("-C", _REPOSITORY, "checkout", "-q", "--detach", "FETCH_HEAD"),
        ("-C", _REPOSITORY, "rev-parse", "HEAD"),
    )
    result = await _git(steps, folder, fleet, session_id)
    if result.ok and (commit := re.search(r"(?m)^[0-9a-f]{40,64}$", result.output)):
        _refuse_links_out(workspace_in(folder))
        return commit[0]
    raise PinfoldError(f"cannot check out {revision} of {repository}: {_said(result)}")


async def try_host(fleet: Fleet) -> None:
    """Take a checkout's first step, which owes nothing to any job. Raises PinfoldError if no job could start here."""
    folder = checkouts(fleet) / f"trial-{hashlib.sha256(bytes(locations.state_path())).hexdigest()[:12]}"
    try:
        remove_checkout(folder)  # a worker that was killed may have left it
        try:
            result = await _git([_INIT], folder, fleet, new_id())
        finally:
            remove_checkout(folder)
    except (OSError, SandboxError) as error:
        raise PinfoldError(f"no job can start on this host: {error}; see `pinfold doctor`") from None
    if not result.ok:
        raise PinfoldError(f"no job can start on this host, since git does not run in its sandbox: {_said(result)}")


def remove_checkout(folder: Path) -> None:
    """With the private homes of its sandboxes. MCP servers have their own, under a longer name."""
    homes = (Scratch(str(locations.state_path()), str(each)).home for each in (folder, workspace_in(folder)))
    for path in (*(each for home in homes for each in glob.glob(f"{glob.escape(home)}*")), str(folder)):
        if os.path.lexists(path):
            remove_tree(path)


async def _git(steps: Sequence[Sequence[str]], folder: Path, fleet: Fleet, session_id: str) -> Result:
    folder.mkdir(0o700, parents=True)
    async with _Fetching(folder, fleet, session_id) as session:
        line = " && ".join(shlex.join(("git", *step)) for step in steps)
        return await session.call("shell.exec", command=line, timeout=_SECONDS)


def _said(result: Result) -> str:
    return " ".join(result.output.replace("[pinfold] ", "").split())[-1000:]


def _refuse_links_out(workspace: Path) -> None:
    """The worker reads these folders unconfined, and what it finds wrong in them goes to Temporal."""
    waiting, seen = [f"{workspace}/{name}" for name in _READ_BY_THE_WORKER], set[str]()
    while waiting:
        if not within(real := os.path.realpath(path := waiting.pop()), str(workspace)):
            name = os.path.relpath(path, workspace)
            raise ConfigError(f"the repository's {name[:200]} is a link that leads out of it; commit a file instead")
        if real not in seen and os.path.isdir(real):
            seen.add(real)
            waiting += (f"{real}/{name}" for name in os.listdir(real))


def _granted_path(url: str, granted: Sequence[str]) -> str:
    path = unquote(urlsplit(url).path)
    if "\0" not in path and any(within(path := os.path.realpath(path), os.path.realpath(top)) for top in granted):
        return path
    raise ConfigError(f"{url} is on the worker's own disk; its administrator can list it in local_repositories")
