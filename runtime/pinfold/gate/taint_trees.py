"""Follow taint through file trees, from the session that writes a file to the one that reads it.

The gate cannot see what a command writes. So a tainted session first stores a baseline of each tree that it can write,
and whatever differs from that counts as its work. When it ends, or is found dead, the differences become marks.
"""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from pinfold.base.bounds import MountedTree
from pinfold.base.errors import ConfigError
from pinfold.settings.locations import state_dir
from pinfold.store.database import Database
from pinfold.store.taint import Baseline, TreeMarks, marked_folders
from pinfold_authority.paths import within

_MAX_ENTRIES = 50_000
_TICK = 0.02  # seconds; longer than the step of the clock that stamps files
_FOLDER = "folder "


def _stamps(folder: str) -> dict[str, str]:
    """Each path from the root, with what any change to it alters. No program can set a change time.

    A folder that cannot be looked into is given with a last slash, and always counts as changed.
    """
    found: dict[str, str] = {}
    pending = [""]
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(folder + path)
            is_folder = stat.S_ISDIR(status.st_mode)
            found[path] = f"{_FOLDER * is_folder}{status.st_ino} {status.st_size} {status.st_ctime_ns}"
            pending += (f"{path}/{name}" for name in (os.listdir(folder + path) if is_folder else ()))
        except FileNotFoundError:
            continue
        except OSError:
            found[f"{path}/"] = os.urandom(8).hex()
        if len(found) + len(pending) > _MAX_ENTRIES:
            return {"/": os.urandom(8).hex()}
    return found


def _changed(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [path for path, stamp in now.items() if before.get(path) != stamp]


def _written(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A folder that was there before holds no words of its own."""
    old = {path for path, stamp in before.items() if stamp.startswith(_FOLDER)} | {""}
    return [path for path in _changed(before, now) if not (path in old and now[path].startswith(_FOLDER))]


def _is_gone(path: str) -> bool:
    try:
        os.lstat(path.rstrip("/"))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _lock(name: str) -> int | None:
    """Take a baseline's lock, unless its session is alive."""
    descriptor = os.open(state_dir("taint") / name, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _settle(marks: TreeMarks, folder: str, baseline: Baseline, lock: int) -> None:
    try:
        marks.settle(baseline, _written(baseline.stamps, _stamps(folder)))
        with suppress(FileNotFoundError):
            os.unlink(state_dir("taint") / baseline.id)
    finally:
        os.close(lock)


class TreeTaint:
    def __init__(self) -> None:
        self._open: dict[str, tuple[Baseline, int]] = {}

    def begin_writing(self, trees: Sequence[MountedTree], source: str) -> None:
        """From now on, what changes in these trees is a tainted session's work."""
        for folder in (os.path.realpath(tree.folder) for tree in trees if tree.writable):
            if folder in self._open:
                continue
            baseline = Baseline(os.urandom(8).hex(), source, _stamps(folder))
            lock = _lock(baseline.id)
            assert lock is not None
            try:
                with closing(Database()) as database:
                    TreeMarks(database, folder).begin(baseline)
            except BaseException:
                os.close(lock)
                raise
            self._open[folder] = baseline, lock
            time.sleep(_TICK)  # or a file that was just written could be written again with the same stamp

    def end_writing(self) -> None:
        """For when the session's sandboxes have gone."""
        while self._open:
            folder, (baseline, lock) = self._open.popitem()
            with closing(Database()) as database:
                _settle(TreeMarks(database, folder), folder, baseline, lock)

    def marked(self, tree: MountedTree) -> Iterator[tuple[str, str]]:
        """Each path, as the sandbox has it, that a tainted session wrote, and what tainted that session."""
        with closing(Database()) as database:
            found = _marks(database, os.path.realpath(tree.folder))
        return ((tree.at + path, found[path]) for path in sorted(found, reverse=True))


def _marks(database: Database, folder: str) -> dict[str, str]:
    found: dict[str, str] = {}
    marks = TreeMarks(database, folder)
    # Baselines come first: one that is settled meanwhile is then among the marks.
    for baseline in marks.baselines():
        if (lock := _lock(baseline.id)) is not None:
            _settle(marks, folder, baseline, lock)
        else:  # changed folders count too, since a file may have come and gone while a command ran
            found |= dict.fromkeys(_changed(baseline.stamps, _stamps(folder)), baseline.source)
    stored = marks.marks()
    if gone := [path for path in stored if _is_gone(folder + path)]:
        with database.transaction():  # so that no one marks one of them anew in between
            marks.unmark(path for path in gone if _is_gone(folder + path))
    return found | {path: source for path, source in stored.items() if not _is_gone(folder + path)}


class Mark(NamedTuple):
    path: str  # on the host; a last slash stands for all beneath it
    source: str


def _bears_on(marked: str, places: Sequence[str]) -> bool:
    name = marked.rstrip("/")
    return any(within(name, place) or (name != marked and within(place, name)) for place in places)


def marks_at(places: Sequence[str]) -> list[Mark]:
    """The marks at or beneath these resolved paths of the host."""
    with closing(Database()) as database:
        found = ((folder, _marks(database, folder)) for folder in marked_folders(database))
        every = [Mark(folder + path, source) for folder, marks in found for path, source in marks.items()]
    return sorted(each for each in every if _bears_on(each.path, places))


def clear_marks(places: Sequence[str], record: Callable[[Mark], object]) -> list[Mark]:
    """At the user's word, and never an agent's. All go or none, and each only once `record` has returned for it."""
    marks_at(places)  # settles what dead sessions wrote
    cleared: list[Mark] = []
    with closing(Database()) as database, database.transaction():
        for folder in marked_folders(database):
            marks = TreeMarks(database, folder)
            if marks.baselines() and _bears_on(f"{folder}/", places):
                raise ConfigError(f"a tainted session can still write {folder}; let it end, then check and clear")
            cleared += (Mark(folder + p, by) for p, by in marks.marks().items() if _bears_on(folder + p, places))
            marks.unmark([path for path in marks.marks() if _bears_on(folder + path, places)])
        for mark in cleared:
            if not any(within(mark.path.rstrip("/"), place) for place in places):
                raise ConfigError(f"all of {mark.path} is marked as one; check the whole folder, and name that")
        for mark in cleared:
            record(mark)
    return sorted(cleared)
