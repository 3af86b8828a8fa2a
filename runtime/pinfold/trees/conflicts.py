"""Keep one session from replacing what another wrote to a tree: compare and write under the file's own lock."""

import asyncio
import fcntl
import hashlib
import os
import time
from collections.abc import Iterable

from pinfold.base.errors import ToolError
from pinfold_authority.paths import within

_WRITER_WAITS = 5.0  # seconds
_READER_WAITS = 0.1
_READ_AGAIN = "nothing was changed. Read it, then make your change to what it holds now"


def in_a_tree(path: str, trees: Iterable[tuple[str, bool]]) -> bool:
    return any(within(path, at) for at, _ in trees)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


async def _lock(fd: int, kind: int, seconds: float) -> bool:
    """Polls, since a command can hold the lock for as long as it likes. Closing `fd` releases it."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(fd, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.005)
        else:
            return True


async def wait_for_writers(fd: int) -> None:
    """A reader that gives up may see half of a write, which then shows as a conflict."""
    await _lock(fd, fcntl.LOCK_SH, _READER_WAITS)


async def claim(fd: int, seen: str | None, most: int) -> None:
    """Lock a file of up to `most` bytes. Raises ToolError unless it is as the session last saw it."""
    if not await _lock(fd, fcntl.LOCK_EX, _WRITER_WAITS):
        raise ToolError("another process keeps it locked; nothing was changed. Try again later")
    status = os.fstat(fd)
    if status.st_size > most:
        raise ToolError(f"in a tree, file tools replace files of up to {most >> 20} MiB; use shell.exec")
    if not status.st_nlink:
        raise ToolError(f"conflict: it was replaced or deleted just now; {_READ_AGAIN}")
    if seen is None and status.st_size:
        raise ToolError(f"conflict: others share this file, and this session has not read it; {_READ_AGAIN}")
    if seen is not None and seen != digest(os.pread(fd, status.st_size + 1, 0)):
        raise ToolError(f"conflict: it has changed since this session read it; {_READ_AGAIN}")
