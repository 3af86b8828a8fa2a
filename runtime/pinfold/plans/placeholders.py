"""Only what exists can be mounted writable, so the missing parts of a scope are made empty for a step's commands.

Those that stay untouched are removed before the check, or `test -e` would pass for a file that no one wrote.
"""

import os
from collections.abc import Iterable, Mapping

from pinfold.base.errors import PinfoldError
from pinfold.session.session import Session


def _on_host(child: Session, path: str) -> str:
    governance = child._governance
    return governance.setting().view.on_host(os.path.normpath(f"{governance.workspace}/{path}"))


def _stamp(child: Session, path: str) -> list[int] | None:
    try:
        found = os.lstat(_on_host(child, path))
    except OSError:
        return None
    return [found.st_ino, found.st_mtime_ns, found.st_size]


def missing(child: Session, scope: Iterable[str]) -> list[str]:
    return [path for path in scope if _stamp(child, path) is None]


async def make(child: Session, paths: list[str]) -> dict[str, list[int] | None]:
    """The gate makes what a command says it will write, if policy allows. `cd` needs no rule of its own."""
    result = await child.call("shell.exec", command="cd .", write=[f"./{path}" for path in paths])
    if not result.ran:
        raise PinfoldError(f"its scope could not be made: {result.output}")
    return {path: _stamp(child, path) for path in paths}


async def remove_untouched(child: Session, made: Mapping[str, list[int] | None]) -> None:
    """None stands for one whose making was cut off, which goes if it is empty."""
    untouched = [path for path, stamp in made.items() if (now := _stamp(child, path)) and stamp in (None, now)]
    for path in sorted(untouched, reverse=True):  # a folder after what it holds
        if _is_empty(_on_host(child, path)):
            result = await child.call("fs.delete", path=f"./{path}".rstrip("/"))
            if not result.ok:
                raise PinfoldError(f"{path} was made for it, is still empty, and could not be removed: {result.output}")


def _is_empty(path: str) -> bool:
    return not os.path.islink(path) and not (os.listdir(path) if os.path.isdir(path) else os.path.getsize(path))
