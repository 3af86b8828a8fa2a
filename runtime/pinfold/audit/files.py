"""The live log's three files, and the lock that all who use them share. The lock is taken on the head."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from pinfold.audit import checkpoints
from pinfold.audit.chain import MAX_LINE, ORIGIN, Position
from pinfold.audit.keys import PublicKey, SigningKey
from pinfold.base.errors import AuditError
from pinfold.base.folders import sync_folder
from pinfold.settings.locations import state_dir, state_path

LOCK_SECONDS = 30


class Files(NamedTuple):
    log: Path
    head: Path
    key: Path

    @classmethod
    def local(cls) -> Self:
        root = state_path()
        return cls(root / "audit/log.jsonl", root / "keys/audit.head", root / "keys/audit.key")

    @classmethod
    def prepared(cls) -> Self:
        """Like `local`, but start a log if there is none. Safe to race, and to kill at any point."""
        state_dir("audit")
        state_dir("keys")
        return cls.local().started()

    def started(self) -> Self:
        if _size(self.head):
            return self
        with open(os.open(self.head, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as head, locked(head.fileno()):
            if not _size(self.head) and not _size(self.log):
                if not self.key.exists():
                    SigningKey.create(self.key)
                os.close(os.open(self.log, os.O_WRONLY | os.O_CREAT, 0o600))
                for folder in (self.log.parent, self.key.parent, *self.log.parents[1:3]):
                    with suppress(PermissionError):  # a parent that we cannot list is not one that we just made
                        sync_folder(folder)
                head.write(checkpoints.dump_head(ORIGIN, SigningKey.load(self.key)))
                head.flush()
                os.fsync(head.fileno())
        return self

    def unused(self) -> bool:
        return not _size(self.log) and not _size(self.head)

    def read_head(self, descriptor: int, key: PublicKey) -> Position:
        try:
            return checkpoints.load_head(os.pread(descriptor, checkpoints.HEAD_SIZE, 0), key)
        except ValueError:
            raise self.broken("its signed head is missing, damaged or signed by another key") from None

    def broken(self, problem: str) -> AuditError:
        return AuditError(
            f"the audit log cannot be trusted: {problem}; restore it, "
            f"or start a new one by moving {self.log} and {self.head} elsewhere"
        )


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Whole or not at all, and on the disk on return. Callers take turns."""
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    sync_folder(path.parent)


@contextmanager
def locked(descriptor: int, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    # Polled, because a holder that was stopped or frozen would otherwise hang every session without a word.
    deadline, pause = time.monotonic() + LOCK_SECONDS, 0.0001
    try:
        while True:
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise AuditError(
                        f"the audit log stayed locked for {LOCK_SECONDS} s; resume or end the Pinfold that is stopped"
                    ) from None
                time.sleep(pause)
                pause = min(pause * 2, 0.002)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def whole_lines_end(descriptor: int, size: int) -> int:
    """Return the log's size without a last line that a crash tore."""
    for reach in (1, MAX_LINE):
        start = max(0, size - reach)
        found = os.pread(descriptor, size - start, start).rfind(b"\n")
        if found >= 0 or start == 0:
            return start + found + 1
    return size  # too long to be part of a record, so let the chain reject it
