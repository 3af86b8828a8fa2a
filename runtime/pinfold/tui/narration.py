"""Turn a run's events, and a stored history, into the blocks of a transcript."""

from collections.abc import Iterable, Mapping
from typing import Any

from pinfold.base.messages import Event, ModelMessage, ToolMessage, UserMessage
from pinfold.store.entries import Entry, Notice, Started, Summary
from pinfold.tui import blocks
from pinfold.tui.blocks import Aside, Call, Said
from pinfold.tui.pager import Transcript
from pinfold.tui.rows import RED, YELLOW


class Narrator:
    """An `on_event` function."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._said: Said | None = None
        self._reasoning: Aside | None = None
        self._calls: dict[tuple[str, str], Call] = {}  # under way, by child and id
        self.children: dict[str, Aside] = {}  # those that are running

    def __call__(self, event: Event) -> None:
        data, add = event.data, self._transcript.add
        match event.kind:
            case "text" if data["text"]:
                if self._said is None:
                    add(said := Said())
                    self._said = said
                self._said.add(data["text"])
            case "reasoning":
                if self._reasoning is None:
                    add(reasoning := Aside("reasoning"))
                    self._reasoning = reasoning
                self._reasoning.add(data["text"])
            case "retry":
                for dropped in filter(None, (self._said, self._reasoning)):
                    self._transcript.blocks.remove(dropped)
                self._said = self._reasoning = None
            case "call":
                self._said = self._reasoning = None
            case "child":
                self._child(data, 1)
            case "compacted":
                add(blocks.note(f"{data['messages']} earlier messages were summarised to save room."))
            case "end":
                self._said = self._reasoning = None
                if data["status"] != "finished":
                    text = f"{data['status'].capitalize()}: {data['reason'].rstrip('.')}. /continue goes on."
                    add(blocks.note(text, RED if data["status"] == "failed" else YELLOW))
        self._anyones(event.kind, data, "", 0)
        self._transcript.touch()

    def _child(self, event: Mapping[str, Any], depth: int) -> None:
        who, kind, data = event["id"], event["kind"], event["data"]
        if kind == "child":
            self._child(data, depth + 1)
            return
        if who not in self.children:
            self.children[who] = Aside(f"child {who[:6]} {event['agent']}".rstrip(), depth, "running")
            self._transcript.add(self.children[who])
        if kind == "text":
            self.children[who].add(data["text"])
        elif kind == "end":
            self.children.pop(who).end(": ".join(filter(None, (data["status"], data["reason"]))))
        self._anyones(kind, data, who, depth)

    def _anyones(self, kind: str, data: Mapping[str, Any], who: str, depth: int) -> None:
        label = who and f"[{who[:6]}] "
        match kind:
            case "call":
                call = self._calls[who, data["id"]] = Call(data["tool"], data["arguments"], depth, label)
                self._transcript.add(call)
            case "result" if (who, data["id"]) in self._calls:
                self._calls.pop((who, data["id"])).result(data)
            case "retry" | "warning":
                self._transcript.add(blocks.note(label + data["text"], YELLOW))
            case "end":
                for key in [key for key in self._calls if key[0] == who]:
                    self._calls.pop(key).end("-", "cut off")

    def replay(self, history: Iterable[Entry]) -> None:
        """A history holds no verdicts, only whether each call was started. The audit log has them."""
        calls: dict[str, Call] = {}
        started: set[str] = set()
        add = self._transcript.add
        for entry in history:
            match entry:
                case UserMessage():
                    add(blocks.prompt(entry.text))
                case ModelMessage():
                    if entry.text.strip():
                        add(Said(entry.text))
                    calls = {each.id: Call(each.name.replace("_", ".", 1), each.arguments) for each in entry.calls}
                    started.clear()
                    for call in calls.values():
                        call.end("-", "waiting")
                        add(call)
                case Started():
                    started.add(entry.call_id)
                case ToolMessage() if entry.call_id in calls:
                    ran = entry.call_id in started or not entry.is_error
                    ending = "not run" if not ran else "failed" if entry.is_error else ""
                    calls[entry.call_id].end("ran" if ran else "-", ending, entry.text)
                case Notice():
                    add(notice := Aside("a notice to the model"))
                    notice.add(entry.text)
                case Summary():
                    add(blocks.note("Earlier messages were summarised to save room."))
