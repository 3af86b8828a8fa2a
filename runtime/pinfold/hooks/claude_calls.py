"""Read what Claude Code sends to a PreToolUse hook, as a call of our nearest tool, and word the reply."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pinfold.base.errors import PinfoldError
from pinfold.base.supplied import Traits
from pinfold.gate.foreign import ForeignCall, Ruling, Targets
from pinfold_authority.verdicts import Kind

EVENT = "PreToolUse"
MAX_INPUT = 16 << 20

_MAX_NAME = 200
# Our tool, what it does to the file, and our name for each argument.
_FILE_TOOLS: Mapping[str, tuple[str, Kind, Mapping[str, str]]] = {
    "Read": ("fs.read", "read", {"file_path": "path", "offset": "offset", "limit": "limit"}),
    "Write": ("fs.write", "write", {"file_path": "path", "content": "content"}),
    "Edit": ("fs.edit", "write", {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "all"}),
    "MultiEdit": ("fs.edit", "write", {"file_path": "path", "edits": "edits"}),
    "NotebookEdit": ("fs.edit", "write", {"notebook_path": "path", "new_source": "new"}),
}
# A subagent's calls, and those that a skill leads to, come to the hook themselves.
_INERT = (
    *("Agent", "Task", "Skill", "ToolSearch", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "StructuredOutput"),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskOutput", "TaskStop"),
)
_UNSEEN = Traits(outside=True, changes=True, sends=True)


class Report(NamedTuple):
    session: str
    cwd: str
    tool: str
    arguments: dict[str, Any]
    call: str

    def recorded(self) -> dict[str, str]:
        return {"by": "claude", "session": self.session, "tool": self.tool, "call": self.call}


def read_report(data: bytes) -> Report:
    if len(data) > MAX_INPUT:
        raise PinfoldError(f"the call is over {MAX_INPUT >> 20} MiB; make it in smaller parts")
    try:
        document = json.loads(data, parse_constant=str, parse_float=_finite)
    except (ValueError, RecursionError):
        document = None
    match document:
        case {
            "hook_event_name": "PreToolUse",
            "session_id": str(session),
            "cwd": str(cwd),
            "tool_name": str(tool),
            "tool_input": dict(arguments),
        } if cwd.startswith("/") and "\0" not in cwd and 0 < len(session) <= _MAX_NAME and 0 < len(tool) <= _MAX_NAME:
            return Report(session, cwd, tool, arguments, str(document.get("tool_use_id", ""))[:_MAX_NAME])
    raise PinfoldError(f"the input is not that of Claude Code's {EVENT} hook; see `pinfold hook claude --help`")


def _finite(text: str) -> float | str:
    return number if abs(number := float(text)) < float("inf") else text


def reply(ruling: Ruling) -> str:
    """An allow says nothing, since Claude Code would take the word as leave to skip its own prompts."""
    if ruling.verdict == "allow":
        return ""
    answer = {"hookEventName": EVENT, "permissionDecision": ruling.verdict, "permissionDecisionReason": ruling.reason}
    return json.dumps({"hookSpecificOutput": answer}) + "\n"


def as_call(report: Report, workspace: str, home: str) -> ForeignCall:
    """`home` is what `~` means to Claude Code."""
    try:
        return _as_call(report, workspace, home)
    except ValueError as error:
        return ForeignCall(_own_name(report.tool), report.arguments, fault=f"{report.tool}: {error}")


def _as_call(report: Report, workspace: str, home: str) -> ForeignCall:
    tool, given = report.tool, report.arguments

    def text(name: str, default: str = "") -> str:
        value = default if given.get(name) in (None, "") else given[name]
        if not isinstance(value, str) or not value:
            raise ValueError(f"{name} must be text")
        return value

    def places(kind: Kind, path: str, start: str = report.cwd) -> Targets:
        """Claude Code trims a path and drops its `..` before the kernel sees it, so both readings are judged."""
        readings = (home + each[1:] if each == "~" or each[:2] == "~/" else each for each in (path, path.strip()))
        whole = [os.path.join(start, each) for each in readings]
        return tuple((kind, each) for each in dict.fromkeys((*whole, *map(os.path.normpath, whole))))

    if tool in _FILE_TOOLS:
        name, kind, ours = _FILE_TOOLS[tool]
        arguments = {ours[key]: value for key, value in given.items() if key in ours}
        return ForeignCall(name, arguments, places(kind, text(next(iter(ours)))))
    if tool == "Bash" or (tool == "Monitor" and given.get("ws") is None):
        line = text("command")
        arguments = {"command": line, "background": tool == "Monitor" or bool(given.get("run_in_background"))}
        # Its shell stays where the last command left it, and redirections start from there.
        moved = f"cd {shlex.quote(report.cwd)} && {{\n{line}\n\n}}" if report.cwd != workspace else line
        return ForeignCall("shell.exec", arguments, (("shell", moved),))
    if tool == "Grep":
        arguments = {"pattern": text("pattern"), "path": text("path", report.cwd), "glob": given.get("glob")}
        return ForeignCall("fs.search", arguments, places("read", arguments["path"]))
    if tool == "Glob":
        folders, base = places("read", text("path", report.cwd)), _fixed_part(text("pattern"))
        reached = (each for _, folder in folders for each in places("read", base, folder))
        return ForeignCall("fs.list", {"path": text("path", report.cwd), "glob": text("pattern")}, (*folders, *reached))
    if tool == "WebFetch":
        return ForeignCall("web.fetch", {"url": text("url")}, _hosts(text("url")), Traits(outside=True))
    if tool == "WebSearch":
        return ForeignCall("web.search", {"query": text("query")}, (), Traits(outside=True, sends=True))
    if tool in _INERT and given.get("isolation") != "remote":
        return ForeignCall(_own_name(tool), given, inert=True)
    return ForeignCall(_own_name(tool), given, (), _UNSEEN)


def _own_name(tool: str) -> str:
    """Always under a prefix, so that no name can pass for one of our built-in tools."""
    name = f"mcp.{tool[5:].replace('__', '.', 1)}" if tool.startswith("mcp__") else f"claude.{tool}"
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)


def _fixed_part(pattern: str) -> str:
    """The folder in which all of a glob's matches lie."""
    wild = re.search(r"[*?\[{]", pattern)
    if not wild:
        return pattern
    if re.search(r"(?:^|[/{,])\.\.(?:$|[/},])|[{,][/~]", pattern[wild.start() :]):
        return "/"
    return pattern[: pattern.rfind("/", 0, wild.start()) + 1] or "."


def _hosts(url: str) -> Targets:
    from pinfold_authority.hosts import Endpoint

    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or re.search(r"[\x00-\x1f]", url) or re.search(r"[@\\%]", parts.netloc):
        raise ValueError("the URL must be http or https, with a plain host")
    # Claude Code turns http into https.
    hosts = (Endpoint.parse(f"{scheme}://{parts.netloc}").text for scheme in (parts.scheme, "https"))
    return tuple(("net", each) for each in dict.fromkeys(hosts))
