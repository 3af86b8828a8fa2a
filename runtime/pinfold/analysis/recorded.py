"""What recorded calls touched, read back from the audit log. Older records say less, and any may be damaged."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pinfold.audit.files import Files
from pinfold.audit.query import Record, stamp, stored
from pinfold.base.errors import ConfigError
from pinfold.base.redaction import MASK
from pinfold.base.tool_names import GROUPS, OWN_TOOLS
from pinfold.gate.toolbox import with_defaults
from pinfold_authority.verdicts import KINDS, Kind

CONNECTION = "net.connect"
_BOUNDS = ("ceilings", "frozen", "trees", "profile")
_COMMAND_TOOLS = ("shell.exec", "job.submit")
# The note that the gate adds when a command's errors name a closed path or port.
_RAN_INTO = (
    r"(?:The sandbox refuses to|Nothing in the sandbox listens on that port, and the host's is closed:) "
    r'(read|write|net) (.+): .*? \((\w+\.(?:default|\w+ ".*")), .*\)\.(?: To .*)?'
)


class Choice(NamedTuple):
    sessions: Sequence[str] = ()  # ids, or their beginnings
    workspace: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class Touch(NamedTuple):
    kind: Kind
    target: str
    verdict: str = ""  # as recorded, where the record says
    rule: str = ""
    by_taint: bool = False


class Call(NamedTuple):
    record: Record
    workspace: str
    tainted: bool
    line: str | None  # the whole command line, if it ran one
    asked: tuple[Touch, ...]  # the paths and hosts in its arguments, as written there
    touched: tuple[Touch, ...] | None  # what the gate judged, with paths as they resolved then
    ran_into: tuple[Touch, ...]  # what the sandbox refused while it ran
    bounds: str = "{}"  # as JSON, what bound its session besides policy files

    def field(self, name: str) -> str:
        return str(self.record.get(name, ""))

    @property
    def arguments(self) -> dict[str, Any]:
        arguments = self.record.get("arguments")
        return arguments if isinstance(arguments, dict) else {}

    @property
    def tested_arguments(self) -> dict[str, Any]:
        """With the defaults of those left out, as rules see them."""
        defaults = self.record.get("defaults")
        if isinstance(defaults, dict):
            return {**defaults, **self.arguments}
        return self.arguments if "reported" in self.record else with_defaults(self.field("tool"), self.arguments)

    @property
    def declares(self) -> list[str] | None:
        """Which of `outside`, `changes` and `sends` the tool declared, if the record says."""
        return texts(found) if isinstance(found := self.record.get("declares"), list) else None

    @property
    def acts(self) -> bool | None:
        """Whether the tool sends or changes something, where that is known."""
        if self.declares is not None:
            return "changes" in self.declares or "sends" in self.declares
        return any(each.kind == "tool" and each.by_taint for each in self.touched or ()) or None

    @property
    def named(self) -> list[tuple[str, str]] | None:
        """The kinds and targets that the user's prompts named, if the record says."""
        found = self.record.get("named")
        pairs = map(texts, found) if isinstance(found, list) else None
        return None if pairs is None else [(each[0], each[1]) for each in pairs if len(each) == 2]

    @property
    def gap(self) -> str:
        """Why the record does not tell all that the call touched, if it does not."""
        tool = self.field("tool")
        if self.field("layer") in ("gate", "warden"):
            return f"policy did not decide it: {self.field('reason')}"
        if tool in _COMMAND_TOOLS and self.line is None:
            return "the record holds only a digest of its command"
        if any(MASK in text for text in (self.line or "", *(each.target for each in self.asked))):
            return "a secret was removed from its record"
        if self.touched is None and tool not in (*OWN_TOOLS, CONNECTION):
            return "the record does not say what it touched"
        return ""


def recorded_calls(choice: Choice) -> list[Call]:
    """The chosen decisions of this account's log, in order. Choosing none is an error."""
    calls = list(_calls(stored(Files.local().log), choice))
    sessions = {call.field("session") for call in calls}
    for wanted in choice.sessions:
        found = sorted(each for each in sessions if each.startswith(wanted))
        if len(found) != 1 and wanted not in found:
            problem = "more than one session" if found else "no session with recorded calls"
            raise ConfigError(f"{wanted!r} names {problem}; see the ids with `pinfold audit show`")
    if not calls:
        place = f" in {choice.workspace}" * bool(choice.workspace)
        raise ConfigError(f"no recorded call{place} fits; run a session first, or change -C, --since or --until")
    return calls


def _calls(records: Iterable[Record], choice: Choice) -> Iterator[Call]:
    since, until = stamp(choice.since, ""), stamp(choice.until, "~")
    workspaces: dict[str, str] = {}
    tainted: set[str] = set()
    bounds: dict[str, str] = {}
    chosen: list[tuple[Record, bool, str]] = []
    notes: dict[str, object] = {}
    for record in records:
        kind, session = record.get("type"), str(record.get("session", ""))
        if not session.startswith(tuple(choice.sessions) or ""):
            continue
        if kind == "session":
            workspaces[session] = str(record.get("workspace", ""))
        elif kind == "policy":
            bounds[session] = json.dumps({name: record[name] for name in _BOUNDS if name in record})
        elif kind == "taint":
            tainted.add(session)
        elif kind == "outcome" and record.get("notes"):
            notes[str(record.get("call"))] = record["notes"]
        elif (
            kind == "decision"
            and since <= str(record.get("time")) < until
            and choice.workspace in (None, workspaces.get(session))
        ):
            chosen.append((record, bool(record.get("tainted", session in tainted)), bounds.get(session, "{}")))
    for record, was_tainted, bound_by in chosen:
        tool, arguments = str(record.get("tool")), record.get("arguments")
        arguments = arguments if isinstance(arguments, dict) else {}
        command = arguments.get("command") if tool in _COMMAND_TOOLS else None
        yield Call(
            record,
            workspaces.get(str(record.get("session", "")), ""),
            was_tainted,
            command if isinstance(command, str) else None,
            tuple(_asked(tool, arguments)),
            _touched(record.get("touched")),
            tuple(_ran_into(notes.get(str(record.get("call"))))),
            bound_by,
        )


def _asked(tool: str, arguments: dict[str, Any]) -> Iterator[Touch]:
    if tool in GROUPS["files"]:
        yield Touch("read" if tool in GROUPS["reading"] else "write", str(arguments.get("path") or "."))
    elif tool == "web.fetch":
        url = arguments.get("url")
        url = url.get("head") if isinstance(url, dict) else url  # a long one keeps its start, which has the host
        yield Touch("net", "/".join(re.split(r"[/?#]", str(url).strip())[:3]))
    elif tool == CONNECTION:
        yield Touch("net", endpoint(str(arguments.get("host")), arguments.get("port")))
    elif tool in _COMMAND_TOOLS:
        yield from (Touch("read", path) for path in texts(arguments.get("read")))
        yield from (Touch("write", path) for path in texts(arguments.get("write")))
        for host in texts(arguments.get("net")):
            ports = ("",) if ":" in host.rpartition("]")[2] else (":443", ":80")
            yield from (Touch("net", host + port) for port in ports)
        if tool != "shell.exec":
            yield Touch("tool", "shell.exec")


def _touched(listed: object) -> tuple[Touch, ...] | None:
    if not isinstance(listed, list):
        return None
    if not all(isinstance(e, dict) and e.get("kind") in KINDS and isinstance(e.get("target"), str) for e in listed):
        return None
    return tuple(
        Touch(each["kind"], each["target"], str(each.get("verdict", "")), by_taint="by_taint" in each)
        for each in listed
    )


def _ran_into(notes: object) -> Iterator[Touch]:
    for note in texts(notes):
        found = re.fullmatch(_RAN_INTO, note)
        # A note cuts a long name and escapes an odd one, and what is left would name another file.
        if found and not found[2].endswith("…") and "\\" not in found[2]:
            kind = next(each for each in KINDS if each == found[1])
            yield Touch(kind, found[2], "deny" if ".deny " in found[3] else "ask", found[3])


def texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def endpoint(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
