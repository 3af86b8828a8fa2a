"""Pick records from the live log, and join each call to its outcome."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.audit.chain import MAX_LINE
from pinfold.audit.files import Files

Record = dict[str, Any]


class Filter(NamedTuple):
    session: str | None = None  # a prefix
    tool: str | None = None  # a name or a glob
    verdict: str | None = None
    approver: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # not included


def matcher(wanted: Filter) -> Callable[[Record], bool]:
    since, until = stamp(wanted.since, ""), stamp(wanted.until, "~")
    return lambda record: (
        since <= str(record.get("time")) < until
        and str(record.get("session", "")).startswith(wanted.session or "")
        and (wanted.tool is None or ("tool" in record and fnmatchcase(str(record["tool"]), wanted.tool)))
        and wanted.verdict in (None, record.get("verdict"))
        and wanted.approver in (None, record.get("approver"), record.get("person"))
    )


def call_of(record: Record) -> tuple[str, ...]:
    """What a decision and its outcome have in common."""
    return str(record.get("uid")), str(record.get("session", "")), str(record.get("call"))


def select(wanted: Filter, records: Iterable[Record] | None = None) -> list[Record]:
    """Return matching records in order. Each decision gains `outcome`: that record, or None."""
    matches = matcher(wanted)
    chosen: list[Record] = []
    waiting: dict[tuple[str, ...], Record] = {}
    for record in stored(Files.local().log) if records is None else records:
        kind, call = record.get("type"), call_of(record)
        if kind == "outcome":
            if call in waiting:
                waiting.pop(call)["outcome"] = record
        elif kind != "checkpoint" and matches(record):
            chosen.append(record)
            if kind == "decision":
                record["outcome"] = None
                waiting[call] = record
    return chosen


def stamp(moment: datetime | None, otherwise: str) -> str:
    """Stored times have a fixed width, so they compare as text."""
    if moment is None:
        return otherwise
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def stored(path: Path) -> Iterator[Record]:
    """Read all that can be read, since a damaged log is the one that people most need to see."""
    if not path.exists():
        return
    with path.open("rb") as file:
        while line := file.readline(MAX_LINE):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(record, dict) and line.endswith(b"\n"):
                yield record
