"""Keep this process from importing what an agent has written.

`python script.py` puts the script's folder first on `sys.path`, and that is often the workspace. Pinfold and its
libraries import late, and look for optional modules, so a `shutil.py` or `trio.py` there would run unconfined. The
program's own imports are left alone: it may mean to load what an agent wrote.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any
from zipimport import zipimporter

from pinfold_authority.paths import within

_Find = Callable[[str, ModuleType | None], ModuleSpec | None]

_MACHINERY = (f"{__name__}.", "importlib.", "_frozen_importlib")
# Since when agents could write each folder. It outlasts their sessions, as their files do.
_open_since: dict[str, int] = {}
_old_folders: set[tuple[str, int]] = set()  # those directly within them, each with its inode
_installed: set[str] = set()
_passed_over: set[str] = set()


class Uncached(SourceFileLoader):
    """For a file whose `__pycache__` is open to agents."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def guard_imports(is_writable: Callable[[str], bool], installed: Sequence[str]) -> None:
    """`installed` holds Pinfold, Python and their libraries, which no agent can change."""
    _installed.update(installed)
    for folder in filter(None, map(_absolute, sys.path)):
        if folder in _open_since or _is_installed(os.path.realpath(folder)) or not is_writable(folder):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            _old_folders.update((each.path, _inode(each.path)) for each in entries if os.path.isdir(each))
        _open_since[folder] = time.time_ns()
        if _finder_for not in sys.path_hooks:
            sys.path_hooks.insert(0, _finder_for)
        for known in sys.path_importer_cache.copy():  # another thread may be importing
            if within(_absolute(known), folder):
                sys.path_importer_cache.pop(known, None)


def _absolute(entry: object) -> str:
    """Empty for an entry in which Python finds nothing, such as a relative one when the current folder is gone."""
    with suppress(OSError):
        return os.path.abspath(entry) if isinstance(entry, str) and "\0" not in entry else ""
    return ""


def _is_installed(path: str) -> bool:
    return any(within(path, each) for each in tuple(_installed))


def _finder_for(entry: str) -> Any:
    """What the other hooks make of it: an editable install, say, has an entry that only looks like a relative path."""
    path = _absolute(entry)
    since = min((when for folder, when in _open_since.copy().items() if within(path, folder)), default=None)
    if since is not None and not _is_installed(os.path.realpath(path)):
        for hook in [each for each in sys.path_hooks if each is not _finder_for]:
            with suppress(ImportError):
                finder: Any = hook(entry)
                if isinstance(finder, FileFinder | zipimporter):  # it keeps its class, by which pkgutil lists modules
                    vars(finder)["find_spec"] = partial(_find_warily, finder.find_spec, since)
                return finder
    raise ImportError("left to Python's own finders")


def _find_warily(find: _Find, since: int, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
    spec = find(fullname, target)
    if spec is None or not _is_installed(_importing_file()):
        return spec
    file = spec.origin
    if file and (_is_installed(file) or file == getattr(target, "__file__", None)):  # as a notebook reloads a module
        return spec
    folders = () if "." in fullname else spec.submodule_search_locations or ()
    if any(_is_new(each, since) for each in folders) or (file and _has_changed(file, since)):
        if file:
            _tell_of(file)
        return None
    if file and type(spec.loader) is SourceFileLoader and _has_changed(spec.cached or file, since):
        spec.loader = Uncached(fullname, file)
    return spec


def _is_new(folder: str, since: int) -> bool:
    """An old folder's time moves too, with each file that is added to it."""
    return _has_changed(folder, since) and (folder, _inode(folder)) not in _old_folders


def _inode(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_ino
    return -1


def _has_changed(path: str, since: int) -> bool:
    """A rename or a new link moves this time too, and no one can set it."""
    try:
        return max(os.lstat(path).st_ctime_ns, os.stat(path).st_ctime_ns) >= since
    except NotADirectoryError:  # it is in an archive
        return _has_changed(os.path.dirname(path), since)
    except OSError:
        return True


def _tell_of(file: str) -> None:
    """Or the user would see only "No module named". Logging and warnings would import more, in mid-import."""
    if file not in _passed_over:
        _passed_over.add(file)
        with suppress(AttributeError, OSError, ValueError):
            why = "an agent could have written it; if it is yours, import it in your own code first"
            sys.stderr.write(f"pinfold: libraries pass over {file!r}, since {why}\n")


def _importing_file() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and f"{frame.f_globals.get('__name__')}.".startswith(_MACHINERY):
        frame = frame.f_back
    file = _absolute(frame.f_globals.get("__file__") if frame else None)
    return file and os.path.realpath(file)
