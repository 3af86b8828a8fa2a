"""Drop a log's oldest records. One rename does it, so a crash leaves the old log or the new."""

import json
import os
from collections.abc import Callable
from contextlib import closing
from typing import BinaryIO

from pinfold.audit import chain
from pinfold.audit.chain import Position
from pinfold.audit.files import Files, locked
from pinfold.audit.keys import SigningKey
from pinfold.audit.verify import verify_log
from pinfold.audit.window import Window, anchor
from pinfold.audit.writer import Writer, reported
from pinfold.base.folders import sync_folder


def prune(files: Files, before: str, who: dict[str, object], secure: Callable[[Position], object]) -> int:
    """Drop the leading records older than the stamp `before`, and return how many.

    `secure` is called with the log's end before anything goes, and raises if the records are still needed.
    """
    with reported(files), files.key.open("rb") as turn, locked(turn.fileno()):
        with closing(Writer(files, who)) as writer:
            writer.sign()
            end = writer.end
        key = SigningKey.load(files.key)
        with files.log.open("rb") as log:
            window = Window.of(log.fileno(), key.public)
            cut = _last_before(log, window, end, before)
            if cut == window.start:
                return 0
            verify_log(files=files)  # pruning must not wash a forgery away
            secure(end)
            draft = files.log.with_suffix(".new")
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as new:
                    new.write(anchor(cut, before, key))
                    # Signed records never change, so writers wait only for the few that follow them.
                    _copy(log.fileno(), new, cut.size - window.shift, end.size - window.shift)
                    with files.head.open("r+b") as head, locked(head.fileno()):
                        _copy(log.fileno(), new, end.size - window.shift, os.fstat(log.fileno()).st_size)
                        os.fsync(head.fileno())  # a head from before the cut would not verify
                        draft.rename(files.log)
                        sync_folder(files.log.parent)
            finally:
                draft.unlink(missing_ok=True)
    return cut.seq - window.start.seq


def _last_before(log: BinaryIO, window: Window, end: Position, before: str) -> Position:
    cut = window.start
    log.seek(len(window.line))
    for line, position in chain.follow(log, cut, end.size):
        if str(json.loads(line).get("time")) >= before:
            break
        cut = position
    return cut


def _copy(source: int, out: BinaryIO, start: int, stop: int) -> None:
    while start < stop and (data := os.pread(source, min(1 << 20, stop - start), start)):
        start += out.write(data)
    out.flush()
    os.fsync(out.fileno())
