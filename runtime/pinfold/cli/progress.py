"""Show a run on standard error: live on a terminal, and as one plain line for each call elsewhere."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TextIO

import click

from pinfold.base.calls import Answer, Approver, Ask
from pinfold.base.messages import Event
from pinfold.base.text import one_line, printable

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}
_MARGIN = "  "  # the model's text is set in, so that it does not pass for a line of Pinfold's
_ERASE_LINE = "\r\x1b[K"


def describe_call(tool: str, arguments: Mapping[str, Any], limit: int = 160) -> str:
    """One escaped line that names a call by its main argument."""
    main = [arguments[key] for key in ("command", "pattern", "path", "glob", "url", "task") if key in arguments]
    words = [value if isinstance(value, str) else json.dumps(value) for value in main or arguments.values()]
    line = one_line(" ".join([tool, *words])[: limit + 1])
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


class Progress:
    """An `on_event` function."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self.live and not os.environ.get("NO_COLOR")
        self._running: dict[str, str] = {}
        self._mid_line = False
        self._status_shown = False
        self._asks = 0
        self._held: list[Event] = []
        self.streamed = ""  # the model's text since the last call

    def __call__(self, event: Event) -> None:
        if self._asks:
            self._held.append(event)
            return
        data = event.data
        match event.kind:
            case "text":
                self._text(data["text"])
                return
            case "reasoning":
                if not self._status_shown and not self._mid_line:
                    self._status()
                return
            case "child":
                self._child(data)
            case "call":
                self.streamed = ""
                self._running[data["id"]] = describe_call(data["tool"], data["arguments"])
            case "result":
                self._result(data)
            case "retry" | "warning":
                if event.kind == "retry":
                    self.streamed = ""
                self.line(f"{self._styled(event.kind, fg='yellow')}: {one_line(data['text'])}")
            case "compacted":
                self.line(self._styled(f"compacted {data['messages']} earlier messages", dim=True))
            case "end":
                self._clear()
                return
        self._status()

    def line(self, text: str) -> None:
        """Print a line of Pinfold's own. The caller has escaped it."""
        self._clear()
        self._write(f"{text}\n")

    def pausing(self, approver: Approver) -> Approver:
        """Wrap `approver`, so that calls which end meanwhile do not print into its question."""

        async def approve(ask: Ask) -> Answer:
            self._clear()
            self._asks += 1
            try:
                return await approver(ask)
            finally:
                self._asks -= 1
                held, self._held = self._held, []
                for event in held:
                    self(event)

        return approve

    def _child(self, event: Mapping[str, Any]) -> None:
        """Show a child's calls and warnings, but not its text, which would mix with that of the others."""
        while event["kind"] == "child":
            event = event["data"]
        who, data = f"[{event['id']}] ", event["data"]
        match event["kind"]:
            case "call":
                self._running[who + data["id"]] = who + describe_call(data["tool"], data["arguments"])
            case "result":
                self._result({**data, "id": who + data["id"]})
            case "retry" | "warning":
                self.line(f"{self._styled(event['kind'], fg='yellow')}: {who}{one_line(data['text'])}")
            case "end":
                self._running = {key: call for key, call in self._running.items() if not key.startswith(who)}

    def _text(self, text: str) -> None:
        if not self.live or not text:
            return
        self.streamed += text
        if not self._mid_line:
            self._clear()
        for piece in printable(text).splitlines(keepends=True):
            self._write(piece if self._mid_line else _MARGIN + piece)
            self._mid_line = not piece.endswith("\n")

    def _result(self, result: Mapping[str, Any]) -> None:
        if not result["ran"]:
            ending = f"not run: {one_line((result['reason'] or result['output'])[:200])}"
        elif result["exit_code"]:
            ending = f"exit code {result['exit_code']}"
        else:
            last_line = result["output"].strip().removesuffix("\n</workflow-report>").rpartition("\n")[2]
            ending = "" if result["ok"] else f"failed: {one_line(last_line[:200])}"
        if result["ran"] and result["verdict"] == "ask":
            ending = f"approved, {ending}" if ending else "approved"
        verdict = self._styled(f"{result['verdict']:5}", fg=_COLOURS.get(result["verdict"]), bold=True)
        self.line(f"{verdict} {self._running.pop(result['id'])}{ending and self._styled(f'  ({ending})', dim=True)}")

    def _status(self) -> None:
        if not self.live:
            return
        self._clear()
        columns = 80
        with suppress(OSError):
            columns = os.get_terminal_size(self._stream.fileno()).columns or columns
        text = f"...   {', '.join(self._running.values()) or 'waiting for the model'}"
        # It has to stay on one row to be erased, and a character may take two columns.
        self._write(self._styled(text[: (columns - 1) // (1 if text.isascii() else 2)], dim=True))
        self._status_shown = True

    def _clear(self) -> None:
        self._write(_ERASE_LINE if self._status_shown else "\n" if self._mid_line else "")
        self._status_shown = self._mid_line = False

    def _styled(self, text: str, **style: Any) -> str:
        return click.style(text, **style) if self._colour else text

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a watcher that went away is no reason to fail the run
            self._stream.write(text)
            self._stream.flush()
