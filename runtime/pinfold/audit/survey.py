"""One pass over the live log that verifies it, counts its verdicts, and notes a digest of each block that it checked.

A survey is never stored, so nothing on disk can make a log look verified. Run as a program, this prints one as JSON.
"""

import json
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import accumulate
from typing import BinaryIO, NamedTuple, Self, cast

from blake3 import blake3

from pinfold.audit import witness_place
from pinfold.audit.chain import MAX_LINE
from pinfold.audit.files import Files
from pinfold.audit.keys import SigningKey
from pinfold.audit.verify import Verified, check_log
from pinfold.base.errors import PinfoldError

VERDICTS = ("allow", "ask", "deny")
_BLOCK = 256 << 10


class Block(NamedTuple):
    """Whole lines of the log."""

    start: int
    end: int
    earliest: str
    latest: str
    digest: str


class Survey(NamedTuple):
    time: float
    state: list[list[int]]  # of the files, before they were read
    fault: str
    found: Verified
    witness: bool  # it was asked, and agrees
    blocks: list[Block]
    minutes: list[int]  # the start of each that has a decision, in order, in seconds since 1970
    before: dict[str, list[int]]  # by verdict, how many came before each of those minutes, and lastly in all

    @classmethod
    def parse(cls, text: bytes) -> Self:
        plain = cls(*json.loads(text))
        return plain._replace(found=Verified(*plain.found), blocks=[Block(*each) for each in plain.blocks])


def state_of(files: Files) -> list[list[int]]:
    """Inode, size and time of change, which only root can set back, for each of the files."""
    states = []
    for path in files:
        try:
            found = path.stat()
            states.append([found.st_ino, found.st_size, found.st_ctime_ns])
        except OSError:
            states.append([0, 0, 0])
    return states


class _Tally:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._counts = {verdict: Counter[str]() for verdict in VERDICTS}
        self._lines: list[bytes] = []
        self._times: list[bytes] = []
        self._start = self._end = 0

    def write(self, line: bytes) -> None:
        if not line:
            return
        at = line.find(b',"time":"') + 9
        self._lines.append(line)
        self._times.append(line[at : at + 27])
        self._end += len(line)
        if line.endswith(b'"decision","time":"', 0, at):
            try:  # parsed, since a call's arguments may have a field named verdict too
                record = json.loads(line.decode())
                self._counts[record["verdict"]][record["time"][:16]] += 1
            except (ValueError, KeyError, TypeError, RecursionError):
                pass
        if self._end - self._start >= _BLOCK:
            self.flush()

    def flush(self) -> None:
        if self._lines:
            times = (min(self._times).decode("latin-1"), max(self._times).decode("latin-1"))
            self.blocks.append(Block(self._start, self._end, *times, blake3(b"".join(self._lines)).hexdigest()))
        self._lines, self._times, self._start = [], [], self._end

    def totals(self) -> tuple[list[int], dict[str, list[int]]]:
        """Running totals, so that a chart of any period costs one search for each bar."""
        starts = {}
        for minute in {minute for counts in self._counts.values() for minute in counts}:
            with suppress(ValueError, TypeError):
                starts[minute] = int(datetime.fromisoformat(minute).replace(tzinfo=UTC).timestamp())
        order = sorted(starts, key=starts.__getitem__)
        before = {name: [0, *accumulate(counts[each] for each in order)] for name, counts in self._counts.items()}
        return [starts[each] for each in order], before


def take() -> Survey:
    files, tally = Files.local(), _Tally()
    started, state = time.time(), state_of(files)
    fault, found, witness = "", Verified(0), witness_place.installed()
    try:
        if not files.unused():
            key = SigningKey.load(files.key)
            found = check_log(files, key.public, key.mac_secret, cast(BinaryIO, tally))[0]
        if witness:
            from pinfold.audit.witnessed import verify_own

            verify_own(None)
    except (PinfoldError, OSError) as error:
        fault, found, witness, tally = str(error), Verified(0), False, _Tally()
        with suppress(OSError), files.log.open("rb") as log:  # a damaged log is still counted
            while line := log.readline(MAX_LINE):
                tally.write(line)
    tally.flush()
    return Survey(started, state, fault, found, witness, tally.blocks, *tally.totals())


if __name__ == "__main__":
    json.dump(take(), sys.stdout)
