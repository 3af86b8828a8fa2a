"""Look at paths once, remember what was there, and notice cheaply when any of them comes to name something else."""

import os
import stat
import time
from collections.abc import Container
from typing import NamedTuple

# Time stamps can be as coarse as two seconds, so a recent one does not prove that nothing changed after it.
_COARSE_TICK_NS = 2_100_000_000
_FINE_TICK_NS = 50_000_000


class Entry(NamedTuple):
    identity: tuple[int, int]
    is_folder: bool
    link: str | None


def examine(path: str) -> Entry | None:
    try:
        found = os.lstat(path)
        link = os.readlink(path) if stat.S_ISLNK(found.st_mode) else None
    except (OSError, ValueError):
        return None
    return Entry((found.st_dev, found.st_ino), stat.S_ISDIR(found.st_mode), link)


def _is_settled(changed: int) -> bool:
    """Whether a folder's time stamp is old enough that it must change when an entry of the folder does."""
    return time.time_ns() - changed >= (_FINE_TICK_NS if changed % 1_000_000 else _COARSE_TICK_NS)


class Stamps:
    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Entry | None]] = {}
        self._missing: set[str] = set()
        self._folders: dict[str, tuple[int, int, int] | None] = {}

    def look(self, path: str) -> Entry | None:
        folder = path.rpartition("/")[0]
        if folder in self._missing:
            self._missing.add(path)
            return None  # it is enough to see the missing folder appear
        entries = self._entries.setdefault(folder, {})
        if path not in entries:
            entries[path] = examine(path)
            if entries[path] is None:
                self._missing.add(path)
        return entries[path]

    def read_link(self, path: str) -> str | None:
        return entry.link if (entry := self.look(path)) else None

    def paths(self) -> list[str]:
        return [path for entries in self._entries.values() for path in entries]

    def links(self) -> list[str]:
        return [path for entries in self._entries.values() for path, entry in entries.items() if entry and entry.link]

    def changed(self, quiet: Container[str] = ()) -> bool:
        """`quiet` holds folders that are known not to have changed since this last returned False."""
        for folder, entries in self._entries.items():
            if folder in quiet:
                continue
            try:
                found = os.stat(folder or "/")
            except OSError:
                now = None
            else:
                now = (found.st_dev, found.st_ino, found.st_ctime_ns)
                if now == self._folders.get(folder):
                    continue
            settled = now if now and _is_settled(now[2]) else None
            if any(examine(path) != entries[path] for path in entries):
                return True
            self._folders[folder] = settled
        return False
