"""Keep the guard's baseline on disk while commands may write, so that another session can look after a killed one.

A record is one byte, which says whether a review is owed, and then JSON. Its session holds a lock on it. It is not
synced: that would cost every call, and the page cache outlasts any process.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pinfold_sandbox.guard import Guard
from pinfold_sandbox.places import ancestors
from pinfold_sandbox.scratch import unwritable
from pinfold_sandbox.survey import Blueprint

_VERSION = 1
_OWED, _SETTLED = b"1", b"0"
_CUT_OFF = "An earlier session here ended before its last call was checked. What it, or anyone since, changed:"


class Unreviewed:
    """One session's record. `path` is a folder, a prefix that the workspace's sessions share, a dash and a name."""

    def __init__(self, path: str, workspace: str) -> None:
        self._path, self._workspace = path, workspace
        self._fd: int | None = None
        self._kept: tuple[object, ...] = ()
        self._owed = False

    def owe(self, guard: Guard, opened: Sequence[str], used: Sequence[Blueprint]) -> None:
        """`opened` are the paths that approvals let commands write, and `used` the sandboxes that they run in."""
        plans = list({id(each.plan): each.plan for each in used}.values())
        try:
            if (now := (guard.baseline, opened, plans)) != self._kept:
                mounts = [{mount.path: mount.kind == "read" for mount in plan.mounts} for plan in plans]
                inode = os.stat(self._workspace).st_ino
                self._replace({"v": _VERSION, "inode": inode, "opened": opened, "read_only": mounts, **guard.dump()})
                self._kept = now
            elif not self._owed and self._fd is not None:
                os.pwrite(self._fd, _OWED, 0)
        except OSError as error:
            raise unwritable(self._path, error) from None
        self._owed = True

    def settle(self) -> None:
        if self._owed and self._fd is not None:
            with contextlib.suppress(OSError):  # at worst, a review is done twice
                os.pwrite(self._fd, _SETTLED, 0)
        self._owed = False

    def close(self) -> None:
        """A review that is still owed falls to the next session."""
        if self._fd is not None:
            if not self._owed:
                with contextlib.suppress(OSError):
                    os.unlink(self._path)
            os.close(self._fd)
            self._fd, self._kept = None, ()

    def _replace(self, record: dict[str, Any]) -> None:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        draft = f"{self._path}.new"
        with open(draft, "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:
                file.write(_OWED + json.dumps(record).encode())
                file.flush()
                os.rename(draft, self._path)
                old, self._fd = self._fd, os.dup(file.fileno())
                if old is not None:
                    os.close(old)
                return
        self._replace(record)  # before it was locked, another session took the draft for a dead one's

    def take_over(
        self, new_guard: Callable[[], Guard], repositories: Sequence[str], granted: Callable[[str], bool]
    ) -> list[str]:
        """Do the reviews that the workspace's dead sessions owe. Returns what the caller should be told."""
        lines: list[str] = []
        for path, stored in self._abandoned():
            if stored.startswith(_OWED) and not path.endswith(".new"):
                lines += self._review(path, stored[1:], new_guard(), repositories, granted)
            os.unlink(path)
        return [_CUT_OFF, *lines] if lines else []

    def _abandoned(self) -> Iterator[tuple[str, bytes]]:
        folder, name = os.path.split(self._path)
        for each in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if each.partition("-")[0] == name.partition("-")[0]:
                with contextlib.ExitStack() as held:
                    try:
                        file = held.enter_context(open(f"{folder}/{each}", "rb"))
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except (FileNotFoundError, BlockingIOError):
                        continue
                    if os.fstat(file.fileno()).st_nlink:  # else a live session has just replaced it
                        yield file.name, file.read()

    def _review(
        self, path: str, stored: bytes, guard: Guard, repositories: Sequence[str], granted: Callable[[str], bool]
    ) -> list[str]:
        try:
            record = json.loads(stored)
            if record["v"] != _VERSION:
                raise ValueError("another format")
            if record["inode"] != os.stat(self._workspace).st_ino:
                return []  # another folder has taken the name
            guard.load(record)
            opened, sandboxes = set(record["opened"]), [dict(each) for each in record["read_only"]]
        except (ValueError, TypeError, KeyError):
            return [f"Unknown, since {path} could not be read. Look at git's hooks and config before you run git here."]
        # It can only take rights away, and may be the user's answer to the crash.
        ceiling = f"{self._workspace}/.pinfold/policy.toml"

        def permitted(control: str) -> bool:
            holders = (control, *ancestors(control))
            if control == ceiling or not opened.isdisjoint(holders) or granted(control):
                return True
            return all(next((mounts[each] for each in holders if each in mounts), False) for mounts in sandboxes)

        return guard.after(repositories, permitted)
