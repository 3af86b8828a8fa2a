"""Turn records into the answer to "what did agents do then, and who approved it?"."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from pinfold.audit.fields import count, full_path, happened, items, moment, ran, received, session_of, table, text
from pinfold.audit.query import Filter, Record, select

_LATE = timedelta(minutes=5)
_CONTEXT = ("session", "plan", "approval", "outcome", "pruned")
_WRITES = {"fs.write": "written", "fs.edit": "edited", "fs.delete": "deleted", "browser.screenshot": "written"}
_READS = ("fs.read", "fs.list", "fs.search")


class Row(NamedTuple):
    time: datetime | None
    user: str
    session: str
    kind: str  # session, prompt, command, file, host, call, approval, refused, usage, finding or gap
    subject: str
    detail: str = ""
    approver: str = ""


class Report:
    def __init__(self, since: datetime | None, until: datetime | None) -> None:
        self._since, self._until = since, until
        self._workspaces: dict[tuple[str, str], str] = {}
        self._plans: dict[tuple[str, str], Record] = {}
        self._cgroups: dict[str, Record] = {}
        self._people: dict[tuple[str, str], str] = {}
        self._requests: dict[str, Record] = {}
        self._repeats: Counter[Row] = Counter()
        self._first: dict[Row, datetime | None] = {}
        self._rows: list[Row] = []

    def add_records(self, records: Iterable[Record]) -> None:
        for record in select(Filter(), filter(self._matters, records)):
            self._learn(record)
            for row in self._gaps(record):
                self._count(row)
            if self._within(happened(record)):
                for row in self._events(record):
                    self._count(row) if row.kind in ("host", "gap") else self._rows.append(row)

    def add_findings(self, findings: Iterable[Record], user: str | None) -> None:
        """Those of `user`, or with None all, including any that belong to no session."""
        for finding in {text(each.get("id")): each for each in findings}.values():
            first, last = moment(finding.get("time")), moment(finding.get("last_time"))
            cgroup = text(finding.get("cgroup"))
            plan = self._cgroups.get(cgroup, {})
            # The unit's name comes from the kernel, and a plan only from the account that wrote it.
            unit = re.search(r"/pinfold@([^/]+)\.service/", cgroup)
            owner = (
                re.sub(r"\\x([0-9a-f]{2})", lambda m: chr(int(m[1], 16)), unit[1]) if unit else text(plan.get("user"))
            )
            overlaps = self._within(first) or bool(first and last and self._since and first < self._since <= last)
            if overlaps and user in (None, owner):
                subject = f"{text(finding.get('severity'))} {text(finding.get('rule'))}"
                detail = f"{text(finding.get('summary'))} (finding {text(finding.get('id'))})"
                self._rows.append(Row(first, owner, text(plan.get("session")), "finding", subject, detail))

    def add_gap(self, user: str, subject: str, detail: str) -> None:
        self._rows.append(Row(None, user, "", "gap", subject, detail))

    def rows(self) -> list[Row]:
        counted = [
            row._replace(time=self._first[row], detail=row.detail + f" ({times} times)" * (times > 1))
            for row, times in self._repeats.items()
        ]
        return sorted([*self._rows, *counted], key=lambda row: (row.user, row.time.timestamp() if row.time else 0))

    def _count(self, row: Row) -> None:
        self._repeats[row._replace(time=None)] += 1
        self._first.setdefault(row._replace(time=None), row.time)

    def _within(self, time: datetime | None) -> bool:
        return bool(time and (not self._since or self._since <= time) and (not self._until or time < self._until))

    def _matters(self, record: Record) -> bool:
        kind = text(record.get("type"))
        return (
            kind in _CONTEXT
            or kind.startswith("witness.")
            or self._within(happened(record))
            or self._within(received(record))
        )

    def _learn(self, record: Record) -> None:
        kind, session = record.get("type"), session_of(record)
        if kind == "session":
            self._workspaces[session] = text(record.get("workspace"))
        elif kind == "plan":
            self._plans[session] = kept = {name: record.get(name) for name in ("stage", "cgroup", "user", "session")}
            if kept["cgroup"]:
                self._cgroups[text(kept["cgroup"])] = kept
        elif kind == "approval":
            self._people[session[0], text(record.get("approval"))] = text(record.get("person"))
        elif kind == "witness.request":
            self._requests[text(record.get("id"))] = record

    def _gaps(self, record: Record) -> Iterator[Row]:
        """What bears on the period even if it came later, as a rewrite does."""
        kind, time, arrived = record.get("type"), happened(record), received(record)
        gap = Row(time, text(record.get("user")), "", "gap", "")
        since_then = not self._since or time >= self._since
        if kind == "witness.alarm" and since_then:
            yield gap._replace(subject=f"alarm: {record.get('kind')}", detail=text(record.get("detail")))
        elif kind == "witness.acknowledged" and since_then:
            yield gap._replace(
                subject="alarms acknowledged", detail=text(record.get("reason")), approver=text(record.get("person"))
            )
        elif kind in ("pruned", "witness.pruned"):
            before = moment(record.get("before"))
            if not (before and self._since and before <= self._since):
                yield gap._replace(
                    subject="pruned", detail=f"records from before {text(record.get('before'))} are gone"
                )
        elif kind == "witness.log" and self._within(time):
            start = text([*items(record.get("held")), 0][0])
            detail = f"the witness follows {text(record.get('path'))}" + f" after record {start}" * (start != "0")
            yield gap._replace(subject="new log", detail=detail)
        elif arrived and abs(arrived - time) > _LATE and (self._within(time) or self._within(arrived)):
            detail = f"a record dated {time.astimezone().date()} reached the witness only on"
            detail += f" {arrived.astimezone():%Y-%m-%d at %H:%M}, and could be changed until then"
            yield gap._replace(session=text(record.get("session")), subject="late", detail=detail)

    def _events(self, record: Record) -> Iterator[Row]:
        kind = record.get("type")
        row = Row(happened(record), text(record.get("user")), text(record.get("session")), text(kind), "")
        if kind == "session":
            yield row._replace(subject=text(record.get("workspace")), detail=text(record.get("entry")))
        elif kind == "prompt":
            yield row._replace(subject=text(record.get("prompt")))
        elif kind == "usage":
            tokens, sent, got, turns = (
                count(record.get(n)) for n in ("tokens", "input_tokens", "output_tokens", "turns")
            )
            detail = f"{tokens} tokens ({sent} in, {got} out), turns: {turns}"
            yield row._replace(subject=f"{text(record.get('provider'))} {text(record.get('model'))}", detail=detail)
        elif kind == "approval":
            scope = text(record.get("scope"))
            said = "denied" if scope == "no" else f"approved ({scope})"
            yield _approval(row, record, record, f"{said} through {text(record.get('channel'))}, says the user's log")
        elif kind == "witness.answer":
            said = f"{'approved' if record.get('approved') else 'denied'}, says the witness"
            yield _approval(row, self._requests.get(text(record.get("id")), {}), record, said)
        elif kind in ("frozen", "thawed"):
            yield row._replace(kind="finding", subject=f"session {kind}", detail=text(record.get("reason")))
        elif kind in ("recovery", "unreadable"):
            yield row._replace(kind="gap", subject="lost record", detail="a record was torn by a crash, or damaged")
        elif kind == "decision":
            yield from self._call(record, row)

    def _call(self, record: Record, row: Row) -> Iterator[Row]:
        tool, arguments, session = text(record.get("tool")), table(record.get("arguments")), session_of(record)
        people = (self._people.get((session[0], text(each))) for each in items(record.get("approvals")))
        row = row._replace(approver=", ".join(dict.fromkeys(filter(None, (text(record.get("approver")), *people)))))
        named = next((arguments[name] for name in ("command", "path", "url") if name in arguments), arguments)
        what = f"{text(arguments.get('host'))}:{text(arguments.get('port'))}" if tool == "net.connect" else text(named)
        outcome, plan = table(record.get("outcome")), self._plans.get(session, {})
        if not ran(record) and record.get("parked"):
            yield row._replace(kind="approval", subject=f"{tool} {what}", detail="asked for, and parked", approver="")
            return
        if not ran(record):
            why = text(items(outcome.get("notes"))[:1] or record.get("reason") or record.get("rule"))
            yield row._replace(kind="refused", subject=f"{tool} {what}", detail=why, approver="")
            return
        result = "outcome unknown" if not outcome else "ok" if outcome.get("ok") else "failed"
        result += "" if outcome.get("exit_code") is None else f", exit {text(outcome['exit_code'])}"
        gap = row._replace(kind="gap", approver="")
        if not outcome:
            why = "was reported by another program" if record.get("reported") else "is running, or was cut off"
            yield gap._replace(subject="outcome unknown", detail=f"{tool} {what} {why}")
        workspace = self._workspaces.get(session, "")
        file, staged = row._replace(kind="file"), ", in a stage" if plan.get("stage") else ""
        if tool in _WRITES:
            yield file._replace(subject=full_path(workspace, what), detail=f"{_WRITES[tool]}{staged}: {result}")
        elif tool == "changes.apply":
            for change in items(arguments.get("paths")):
                status, _, path = text(change).partition(" ")
                path = full_path(text(arguments.get("workspace")), path)
                yield file._replace(subject=path, detail=f"{status}, applied from a stage: {result}")
        elif tool == "net.connect":
            yield row._replace(kind="host", subject=what, detail=result)
        elif tool in ("shell.exec", "host.exec"):
            yield row._replace(
                kind="command", subject=what if tool == "shell.exec" else f"{tool} {text(arguments)}", detail=result
            )
            for path in items(arguments.get("write")):
                yield file._replace(subject=full_path(workspace, text(path)), detail="opened for a command to write")
            if not staged or tool == "host.exec":
                yield gap._replace(subject="changed files unknown", detail="a command ran with no stage")
            if not plan.get("cgroup") or tool == "host.exec":
                yield gap._replace(
                    subject="not watched", detail="a command ran with no session cgroup for DoD to watch"
                )
        elif tool not in _READS or row.approver:
            yield row._replace(kind="call", subject=f"{tool} {what}", detail=result)


def _approval(row: Row, asked: Record, answer: Record, said: str) -> Row:
    subject = f"{text(asked.get('tool'))} {text(asked.get('shown'))}".strip() or "a request that was pruned"
    detail = f"{said}: {text(answer['reason'])}" if answer.get("reason") else said
    return row._replace(kind="approval", subject=subject, detail=detail, approver=text(answer.get("person")))
