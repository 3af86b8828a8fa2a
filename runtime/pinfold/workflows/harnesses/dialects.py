"""How each CLI is started for one turn, and how the events that it prints are read. No I/O."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pinfold.base.toml_strings import toml_string

MAX_LINE = 16 << 20
_MAX_NOISE = 2000


class Start(NamedTuple):
    """Every value is joined to its option by `=`, so that none can be taken for an option itself."""

    session_id: str
    fork: bool
    model: str
    effort: str
    instructions: str
    instructions_file: str  # holds the same text
    instructions_changed: bool  # since the last turn that it completed


@dataclass
class Heard:
    """What one run of a CLI said. It comes from inside the sandbox, so none of it is trusted."""

    session_id: str = ""
    text: str = ""
    error: str = ""
    complete: bool = False
    noise: str = ""  # the end of whatever was not an event


def is_session_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value))


def _text(holder: object, key: str) -> str:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else ""


def _claude_argv(start: Start) -> list[str]:
    argv = ["claude", "--print", "--output-format=stream-json", "--verbose"]
    # The sandbox decides what these may touch. A search runs at the API, where it would bring outside content unseen.
    argv += ["--permission-mode=acceptEdits", "--permission-prompts=none", "--allowedTools=Bash,Read,Edit,Write"]
    argv += ["--disallowedTools=WebSearch,WebFetch"]
    argv += ["--system-prompt-snapshot=off"]  # or a resumed session would keep its first instructions
    options = {
        "resume": start.session_id,
        "model": start.model,
        "effort": start.effort,
        "append-system-prompt-file": start.instructions and start.instructions_file,
    }
    return [*argv, *(f"--{name}={value}" for name, value in options.items() if value), *["--fork-session"] * start.fork]


def _claude_event(event: Mapping[str, Any], heard: Heard) -> None:
    kind = event.get("type")
    if (kind, event.get("subtype")) == ("system", "init") and is_session_id(event.get("session_id")):
        heard.session_id = heard.session_id or event["session_id"]
    elif kind == "result" and event.get("is_error"):
        errors = event.get("errors")
        listed = "; ".join(map(str, errors)) if isinstance(errors, list) else ""
        heard.error, heard.complete = _text(event, "result") or listed or _text(event, "subtype"), False
    elif kind == "result":
        heard.text, heard.complete = _text(event, "result"), True


def _codex_argv(start: Start) -> list[str]:
    argv = ["codex", "exec", *(["fork" if start.fork else "resume"] if start.session_id else [])]
    argv += ["--json", "--skip-git-repo-check", *([f"--model={start.model}"] if start.model else [])]
    settings = {
        "web_search": "disabled",
        "model_reasoning_effort": start.effort,
        "developer_instructions": start.instructions,
    }
    argv += (f"--config={name}={toml_string(value)}" for name, value in settings.items() if value)
    return [*argv, "--", *filter(None, [start.session_id]), "-"]


def _codex_event(event: Mapping[str, Any], heard: Heard) -> None:
    kind = event.get("type")
    if kind == "thread.started" and is_session_id(event.get("thread_id")):
        heard.session_id = heard.session_id or event["thread_id"]
    elif kind == "item.completed" and _text(event.get("item"), "type") == "agent_message":
        heard.text = _text(event["item"], "text")
    elif kind == "turn.completed":
        heard.complete = True
    elif kind == "turn.failed":
        heard.error, heard.complete = _text(event.get("error"), "message"), False
    elif kind == "error":
        heard.error = _text(event, "message")


def _claude_input(text: str, start: Start) -> str:
    """It takes `/clear` and its kin for commands, even with --disable-slash-commands."""
    return f"Message:\n{text}" if re.match(r"[\s\ufeff]*/", text) else text


def _codex_input(text: str, start: Start) -> str:
    """A session keeps the developer instructions that it began with, whatever a later run is given."""
    if not (start.session_id and start.instructions_changed):
        return text
    return f"These instructions replace your earlier ones:\n{start.instructions or '(none)'}\n\nMessage:\n{text}"


class Dialect(NamedTuple):
    argv: Callable[[Start], list[str]]
    input: Callable[[str, Start], str]  # what goes to its standard input, given the prompt
    read: Callable[[Mapping[str, Any], Heard], None]
    provider: str
    url: str
    efforts: tuple[str, ...]


DIALECTS = {
    "claude": Dialect(
        _claude_argv,
        _claude_input,
        _claude_event,
        "anthropic",
        "https://api.anthropic.com",
        ("low", "medium", "high", "xhigh", "max"),
    ),
    "codex": Dialect(
        _codex_argv,
        _codex_input,
        _codex_event,
        "openai",
        "https://api.openai.com/v1",
        ("minimal", "low", "medium", "high", "xhigh"),
    ),
}


class Listener:
    """Takes a CLI's output in pieces, and keeps a bounded part of it."""

    def __init__(self, dialect: Dialect) -> None:
        self.heard = Heard()
        self._read = dialect.read
        self._pending = bytearray()

    def feed(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._pending += end
            self.end_line()
        if len(self._pending) < MAX_LINE:
            self._pending += rest

    def end_line(self) -> None:
        line, self._pending = self._pending.decode(errors="replace").strip(), bytearray()
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            event = None
        if isinstance(event, dict):
            self._read(event, self.heard)
        elif line:
            self.heard.noise = f"{self.heard.noise}\n{line}"[-_MAX_NOISE:].strip()
