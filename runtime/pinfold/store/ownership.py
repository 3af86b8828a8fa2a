"""One live owner for each session. The kernel drops the lock when its process dies, however that happens."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pinfold.base.errors import PinfoldError
from pinfold.settings.locations import state_dir
from pinfold.store.database import open_lock

_TRIES = 10


def _lock_path(session_id: str) -> Path:
    return state_dir("owners") / f"{session_id}.lock"


@contextmanager
def owning(session_id: str) -> Iterator[None]:
    path = _lock_path(session_id)
    for _ in range(_TRIES):  # `is_owned` holds the lock for an instant, and a leaving owner removes the file
        with open_lock(path) as file:
            held = False
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.path.samestat(os.fstat(file.fileno()), path.stat())
            if held:
                try:
                    yield
                finally:
                    with suppress(OSError):  # the lock goes with the descriptor, even on a disk turned read-only
                        path.unlink()
                return
        time.sleep(0.005)
    raise PinfoldError(f"session {session_id} is already running; wait for that run to end, or stop it")


def is_owned(session_id: str) -> bool:
    try:
        with open(_lock_path(session_id), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
