"""Keeps track of the existing paths that match glob patterns, and of the workspace's `.git` entries."""

import errno
import os
import stat
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pinfold_authority.paths import within

if TYPE_CHECKING:
    from pinfold_sandbox.watcher import Watcher

# Changes made in one tick of a file system's clock share a timestamp, so a listing taken in that tick proves nothing.
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_100_000_000
# A folder renamed during a pass is in neither place for that pass, so passes repeat until one finds nothing new.
_MAX_PASSES = 8
# Others can change these without this kernel's knowledge, and stamp them by another clock.
_REMOTE = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "ceph", "lustre", "gpfs", "gfs", "ocfs", "afs", "vboxsf")
_REMOTE_TOO = ("beegfs", "orangefs", "pvfs", "panfs", "wekafs", "coda", "drvfs", "prl_fs", "fakeowner")


class Pattern(Protocol):
    def matches(self, path: str, /) -> bool: ...

    def may_match_beneath(self, folder: str, /) -> bool: ...

    def may_name(self, name: str, /) -> bool: ...

    def __hash__(self) -> int: ...


class _Stamp(NamedTuple):
    identity: tuple[int, ...]
    """Device, inode, mode, owner and group; or just the error number, if the path could not be examined."""
    times: tuple[int, ...] = ()


class _Folder:
    __slots__ = ("children", "dropped", "parent", "path", "patterns", "seen", "settled", "stamp", "watch", "whole")

    def __init__(self, path: str, parent: "_Folder | None", patterns: Sequence[Pattern], whole: bool) -> None:
        self.path = path
        self.parent = parent
        self.patterns = [pattern for pattern in patterns if pattern.may_match_beneath(path)]
        self.whole = whole  # Searched for repositories, and so walked even where no pattern can match.
        self.children: dict[str, _Folder] = {}
        self.watch: int | None = None
        self.stamp = _Stamp(())
        self.seen = 0  # When the stamp was first seen, by the monotonic clock.
        self.settled = False  # Whether any change since the listing must alter the stamp.
        self.dropped = False


class _Found(NamedTuple):
    matches: frozenset[str]
    repository: bool
    blind: bool


class TreeIndex:
    """An index of `roots`, of which the first is the workspace. It is up to date when made, and after `refresh`.

    Links are never followed, save for a root that is one. `repositories` holds the paths of the `.git` entries
    themselves. `blind` holds the folders in which a match or a repository could hide. Nothing has been made, removed
    or replaced in the `watched` folders between two refreshes after which `stirrings` was the same.
    """

    def __init__(self, roots: Sequence[str], patterns: Sequence[Pattern], *, watch: bool) -> None:
        self.matches: frozenset[str] = frozenset()
        self.repositories: frozenset[str] = frozenset()
        self.blind: frozenset[str] = frozenset()
        self.watched: set[str] = set()
        self.stirrings = 0
        self._paths = tuple(dict.fromkeys(roots))
        self._patterns = tuple(patterns)
        self._watching = watch
        self._watcher: Watcher | None = None
        self._lock = threading.Lock()
        self._users = 1
        self._stale = True
        self.refresh()

    def refresh(self) -> None:
        """Take in everything that happened before this call."""
        with self._lock:
            # Stays set if a pass is interrupted, since the events that it had read are then lost.
            stale, self._stale = self._stale, True
            if stale:
                self._rebuild()
            for _ in range(_MAX_PASSES):
                if not self._take_events() | self._compare_stamps():
                    break
            if self._changed:
                self._publish()
            self._stale = False

    def close(self) -> None:
        """Give up one use. The last frees the watches; a later `refresh` is still right, only slower."""
        with _shared_lock:
            self._users -= 1
            if self._users:
                return
            for key in [key for key, index in _shared.items() if index is self]:
                del _shared[key]
        with self._lock:
            self._watching, self._stale = False, True
            self._stop_watching()

    def _stop_watching(self) -> None:
        self.stirrings += 1
        self.watched.clear()
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _rebuild(self) -> None:
        self._stop_watching()
        if self._watching:
            from pinfold_sandbox.watcher import Watcher

            try:
                self._watcher = Watcher()
            except OSError:
                self._watcher = None  # Every folder is then compared by its stamp.
        self._mounts = self._relevant_mounts()
        self._remote = {device for _, device, kind in _mount_table() if kind.startswith(_REMOTE + _REMOTE_TOO)}
        self._watched: dict[int, list[_Folder]] = {}
        self._polled: dict[_Folder, None] = {}
        self._found: dict[_Folder, _Found] = {}
        self._changed = True
        self._roots = [_Folder(path, None, self._patterns, path == self._paths[0]) for path in self._paths]
        for root in self._roots:
            self._scan(root)

    def _relevant_mounts(self) -> list[tuple[str, int, str]]:
        roots = [os.path.realpath(path) for path in self._paths]
        return [mount for mount in _mount_table() if any(within(mount[0], root) for root in roots)]

    def _take_events(self) -> bool:
        if not self._watcher:
            return False
        waiting, mounted = self._watcher.pending()
        if mounted and self._relevant_mounts() != self._mounts:
            self._rebuild()
            return True
        if not waiting:
            return False
        self.stirrings += 1
        from pinfold_sandbox.watcher import EventsLost

        # For each folder to list again, the names in it that may now stand for another folder. "" is itself.
        touched: dict[_Folder, set[str]] = {}
        try:
            for watch, name, is_folder in self._watcher.events():
                for folder in self._watched.get(watch, ()):
                    if is_folder or name in ("", ".git") or any(p.may_name(name) for p in folder.patterns):
                        touched.setdefault(folder, set()).add(name)
        except EventsLost:
            self._rebuild()
            return True
        for folder in sorted(touched, key=lambda folder: len(folder.path)):
            if not folder.dropped:
                if "" in touched[folder]:
                    self._reset(folder)
                for name in touched[folder] & folder.children.keys():
                    self._drop(folder.children.pop(name))
                self._scan(folder)
        return bool(touched)

    def _compare_stamps(self) -> bool:
        changed = False
        # No event tells that a folder above a root was renamed.
        for root in self._roots:
            if root.watch is not None and self._stamp(root).identity != root.stamp.identity:
                self._scan(root)
                changed = True
        for folder in list(self._polled):
            if not folder.dropped:
                differs = self._stamp(folder) != folder.stamp
                if differs or not folder.settled:
                    changed |= self._scan(folder) or differs
        return changed

    def _stamp(self, folder: _Folder) -> _Stamp:
        follow = folder.parent is None
        try:
            status = os.stat(folder.path, follow_symlinks=follow)
            if status.st_dev in self._remote and stat.S_ISDIR(status.st_mode) and os.access(folder.path, os.R_OK):
                # NFS answers stat from a cache, and asks the server again on open.
                os.close(os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY))
                status = os.stat(folder.path, follow_symlinks=follow)
        except OSError as error:
            return _Stamp((error.errno or 0,))
        identity = (status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid)
        return _Stamp(identity, (status.st_ctime_ns, status.st_mtime_ns))

    def _scan(self, top: _Folder) -> bool:
        """List `top` again, and every folder beneath it that is new. Says whether there was any."""
        pending = self._list(top)
        grew = bool(pending)
        while pending:
            pending += self._list(pending.pop())
        return grew

    def _list(self, folder: _Folder) -> list[_Folder]:
        self._prepare(folder)
        path, prefix = folder.path, folder.path.rstrip("/") + "/"
        names: list[str] = []
        folders: set[str] = set()
        blind = False
        try:
            if folder.whole or folder.patterns:
                names, folders = _entries(path, folder.stamp)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            blind = True
            if isinstance(error, PermissionError):
                # An owner can give itself the right to list, and others can still open a name that they guess.
                blind &= folder.stamp.identity[3:4] == (os.geteuid(),) or os.access(path, os.X_OK)
            elif error.errno != errno.ENAMETOOLONG:
                self._reset(folder)  # The fault may pass without any event, so try again at each refresh.
                self._polled[folder], folder.settled = None, False
            if os.path.lexists(prefix + ".git"):
                names = [".git"]

        matches = {prefix + n for p in folder.patterns for n in filter(p.may_name, names) if p.matches(prefix + n)}
        if folder.parent is None and os.path.lexists(path):
            name = os.path.basename(path)
            matches.update(path for p in self._patterns if p.may_name(name) and p.matches(path))
        repository = folder.whole and ".git" in names
        self._record(folder, _Found(frozenset(matches), repository, blind) if matches or repository or blind else None)

        for name in folder.children.keys() - folders:
            self._drop(folder.children.pop(name))
        new = []
        for name in folders - folder.children.keys():
            child = _Folder(prefix + name, folder, folder.patterns, folder.whole and name != ".git")
            if (child.whole or child.patterns) and child.path != self._paths[0]:
                folder.children[name] = child
                new.append(child)
        return new

    def _prepare(self, folder: _Folder) -> None:
        """Stamp and watch a folder. This comes before listing it, so that no change falls between the two."""
        now, elapsed = time.time_ns(), time.monotonic_ns()
        stamp = self._stamp(folder)
        if stamp != folder.stamp:
            if folder.stamp.identity and stamp.identity != folder.stamp.identity:
                self._reset(folder)
            folder.stamp, folder.seen = stamp, elapsed
        local = stamp.identity[0] not in self._remote or not stamp.times
        # Beneath a folder that is not watched, a watch would not learn that its path had come to mean another folder.
        parent_watched = folder.parent is None or folder.parent.watch is not None
        if self._watcher and folder.watch is None and local and parent_watched:
            folder.watch = self._watcher.add(folder.path, follow=folder.parent is None)
            if folder.watch is not None:
                self._watched.setdefault(folder.watch, []).append(folder)
                self._polled.pop(folder, None)
                self.stirrings += 1
                self.watched.add(folder.path)
        if folder.watch is None:
            self._polled[folder] = None
            changed = stamp.times[0] if stamp.times else 0
            tick = _FINE_TICK_NS if changed % 1_000_000 else _COARSE_TICK_NS
            folder.settled = (local and now - changed > tick) or elapsed - folder.seen > _COARSE_TICK_NS

    def _record(self, folder: _Folder, found: _Found | None) -> None:
        if self._found.get(folder) != found:
            self._changed = True
            if found:
                self._found[folder] = found
            else:
                del self._found[folder]

    def _reset(self, folder: _Folder) -> None:
        """Forget what lies beneath a folder, and its watch."""
        while folder.children:
            self._drop(folder.children.popitem()[1])
        self._unwatch(folder)

    def _drop(self, top: _Folder) -> None:
        pending = [top]
        while pending:
            folder = pending.pop()
            pending += folder.children.values()
            folder.children, folder.dropped = {}, True
            self._unwatch(folder)
            self._polled.pop(folder, None)
            self._record(folder, None)

    def _unwatch(self, folder: _Folder) -> None:
        if self._watcher and folder.watch is not None:
            self.watched.discard(folder.path)
            self._watched[folder.watch].remove(folder)
            if not self._watched[folder.watch]:
                del self._watched[folder.watch]
                self._watcher.remove(folder.watch)
            folder.watch = None

    def _publish(self) -> None:
        matches = frozenset(path for found in self._found.values() for path in found.matches)
        repositories = frozenset(os.path.join(f.path, ".git") for f, found in self._found.items() if found.repository)
        blind = frozenset(folder.path for folder, found in self._found.items() if found.blind)
        # Callers tell a change by identity.
        self.matches = self.matches if matches == self.matches else matches
        self.repositories = self.repositories if repositories == self.repositories else repositories
        self.blind = self.blind if blind == self.blind else blind
        self._changed = False


def _entries(path: str, stamp: _Stamp) -> tuple[list[str], set[str]]:
    """All the names in a folder, and those of its folders."""
    if not stamp.times:
        raise OSError(stamp.identity[0], os.strerror(stamp.identity[0]))
    mode = stamp.identity[2]
    if not stat.S_ISDIR(mode):
        raise NotADirectoryError
    if mode & 0o111 != 0o111 and not os.access(path, os.X_OK):
        raise PermissionError  # Its names could be read, but nothing beneath them.
    with os.scandir(path) as listing:
        entries = list(listing)
    return [entry.name for entry in entries], {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}


def _mount_table() -> list[tuple[str, int, str]]:
    """(mount point, device, file system type) of every mount."""
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            rows = [line.rstrip(b"\n").split(b" ") for line in file]
    except OSError:
        return []
    return [
        (
            # Blanks and backslashes come as octal escapes.
            os.fsdecode(row[4].decode("unicode_escape").encode("latin-1") if b"\\" in row[4] else row[4]),
            os.makedev(*map(int, row[2].split(b":"))),
            os.fsdecode(row[row.index(b"-") + 1]),
        )
        for row in rows
    ]


_shared: dict[tuple[tuple[str, ...], frozenset[Pattern], bool], TreeIndex] = {}
_shared_lock = threading.Lock()


def shared_index(roots: Sequence[str], patterns: Sequence[Pattern], watch: bool) -> TreeIndex:
    """The process's one index for these arguments, up to date. Each call is paired with one `close`."""
    key = (tuple(roots), frozenset(patterns), watch)
    with _shared_lock:
        index = _shared.get(key)
        if index is None:
            index = _shared[key] = TreeIndex(roots, patterns, watch=watch)
            return index
        index._users += 1
    index.refresh()
    return index
