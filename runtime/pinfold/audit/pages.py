"""Read the live log from its end, a page at a time. The time that a page takes does not grow with the log."""

import json
import math
import os
import re
import time
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from blake3 import blake3

from pinfold.audit.chain import MAX_LINE
from pinfold.audit.files import Files
from pinfold.audit.query import Filter, Record, call_of, matcher, stamp
from pinfold.audit.survey import Survey
from pinfold.base.errors import ConfigError

_CHUNK = 256 << 10
_SEARCH_SECONDS = 0.1  # after which a page is returned as it is, with a cursor
_PAGE_BYTES = 4 << 20
_OUTCOME_REACH = (16 << 10, 1 << 20)  # bytes after a decision


class Search(NamedTuple):
    filter: Filter = Filter()
    type: str | None = None  # without it, all but checkpoints and outcomes
    text: str = ""  # anywhere in the record, ignoring the case of ASCII letters


def _stored(text: str) -> bytes:
    return json.dumps(text)[1:-1].encode()


def _needles(search: Search) -> list[bytes]:
    """Bytes that every match holds, so that most lines need not be parsed."""
    wanted = search.filter
    starts = {"session": wanted.session, "verdict": wanted.verdict, "type": search.type}
    starts["tool"] = re.split(r"[*?\[]", wanted.tool or "")[0]
    needles = [b'"%s":"%s' % (name.encode(), _stored(start)) for name, start in starts.items() if start]
    return [*needles, _stored(wanted.approver)] if wanted.approver else needles


def _number(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text


def _parsed(line: bytes) -> Record | None:
    try:
        record = json.loads(line, parse_constant=str, parse_float=_number)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and line.endswith(b"\n") else None


class _Log:
    def __init__(self, descriptor: int, survey: Survey | None) -> None:
        self._descriptor = descriptor
        found = os.fstat(descriptor)
        self.inode, self.size = found.st_ino, found.st_size
        self._blocks = survey.blocks if survey and survey.state[0][0] == self.inode else []
        self._sound = bool(survey and not survey.fault)
        self._checked: dict[int, bytes] = {}

    def _place(self, offset: int) -> int | None:
        place = bisect_right(self._blocks, offset, key=lambda block: block.end)
        return place if place < len(self._blocks) else None

    def is_verified(self, offset: int, line: bytes) -> bool:
        """Whether these very bytes stood here when the log was verified."""
        if not self._sound or (place := self._place(offset)) is None:
            return False
        block = self._blocks[place]
        if place not in self._checked:
            data = os.pread(self._descriptor, block.end - block.start, block.start)
            self._checked[place] = data if blake3(data).hexdigest() == block.digest else b""
        return self._checked[place].startswith(line, offset - block.start)

    def chunks(self, end: int, since: str, until: str) -> Iterator[tuple[int, bytes]]:
        """Runs of whole lines with their offsets, from `end` back, past the blocks that lie outside the period."""
        reach = _CHUNK
        while end > 0:
            block = None if (place := self._place(end - 1)) is None else self._blocks[place]
            if block and (block.latest < since or block.earliest >= until):
                end = block.start
                continue
            start = max(0, end - reach)
            data = os.pread(self._descriptor, end - start, start)
            cut = data.find(b"\n", 0, -1) + 1 if start else 0
            if start and not cut and reach <= MAX_LINE:
                reach *= 4
                continue
            end, reach = start + cut, _CHUNK
            yield end, data[cut:]

    def row(self, offset: int, line: bytes, record: Record) -> dict[str, Any]:
        """`outcome` is None if the log has none, and absent if none was found nearby."""
        row: dict[str, Any] = {"record": record, "verified": self.is_verified(offset, line)}
        if record.get("type") != "decision" or not record.get("runs", True):
            return row
        start, needle = offset + len(line), b'"call":"%s"' % _stored(str(record.get("call")))
        for reach in _OUTCOME_REACH:
            data, end = os.pread(self._descriptor, reach, start), 0
            while (at := data.find(needle, end)) >= 0 and (end := data.find(b"\n", at) + 1):
                begin = data.rfind(b"\n", 0, at) + 1
                found = _parsed(data[begin:end])
                if found and found.get("type") == "outcome" and call_of(found) == call_of(record):
                    verified = row["verified"] and self.is_verified(start + begin, data[begin:end])
                    return row | {"outcome": found, "verified": verified}
            if len(data) < reach:
                return row | {"outcome": None}
        return row


def page(search: Search, survey: Survey | None, cursor: str = "", limit: int = 50) -> dict[str, Any]:
    """Latest first. A search that takes long ends early, so go on from `next` until that is None."""
    if cursor and not re.fullmatch("[0-9]{1,20}-[0-9]{1,18}", cursor):
        raise ConfigError("that is not a cursor; give the `next` of an earlier page")
    try:
        with Files.local().log.open("rb") as file:
            log = _Log(file.fileno(), survey)
            inode, end = map(int, cursor.split("-")) if cursor else (log.inode, log.size)
            if inode != log.inode or end > log.size:
                raise ConfigError("the log was pruned or replaced since that page; start again from the latest")
            rows, rest = _find(log, search, end, limit)
    except FileNotFoundError:
        return {"rows": [], "next": None}
    return {"rows": rows, "next": f"{log.inode}-{rest}" if rest else None}


def _find(log: _Log, search: Search, end: int, limit: int) -> tuple[list[dict[str, Any]], int]:
    matches, needles, text = matcher(search.filter), _needles(search), _stored(search.text).lower()

    def may_match(data: bytes) -> bool:
        return all(needle in data for needle in needles) and (not text or text in data.lower())

    def is_wanted(record: Record) -> bool:
        kind = record.get("type")
        return (kind == search.type if search.type else kind not in ("checkpoint", "outcome")) and matches(record)

    rows: list[dict[str, Any]] = []
    deadline, room = time.monotonic() + _SEARCH_SECONDS, _PAGE_BYTES
    for start, data in log.chunks(end, stamp(search.filter.since, ""), stamp(search.filter.until, "~")):
        stop = len(data) if may_match(data) else 0
        while stop:
            begin = data.rfind(b"\n", 0, stop - 1) + 1
            line, stop = data[begin:stop], begin
            if may_match(line) and (record := _parsed(line)) and is_wanted(record):
                rows.append(log.row(start + begin, line, record))
                room -= len(line)
                if len(rows) >= limit or room <= 0:
                    return rows, start + begin
        if time.monotonic() > deadline:
            return rows, start
    return rows, 0
