"""What a session's history is made of, and its stored form."""

from typing import Any, NamedTuple

from pinfold.base.messages import ModelMessage, ToolCall, ToolMessage, UserMessage


class Started(NamedTuple):
    """A call of the latest model message is about to run. With no result after it, its fate is unknown."""

    call_id: str


class Paused(NamedTuple):
    """A call that had started waits for an answer. It keeps its own record, and goes on when it is made again."""

    call_id: str


class Notice(NamedTuple):
    """Something that Pinfold itself told the model."""

    text: str


class Summary(NamedTuple):
    """From here on, the model gets `text` in place of the entries before position `keep_from`."""

    text: str
    keep_from: int


Entry = UserMessage | ModelMessage | ToolMessage | Started | Paused | Notice | Summary


# Both directions spell out each key, so that renaming a field in the code cannot change the format.
def encode(entry: Entry) -> tuple[str, dict[str, Any]]:
    match entry:
        case UserMessage():
            return "user", {"text": entry.text}
        case ModelMessage():
            calls = [{"id": c.id, "name": c.name, "arguments": c.arguments, "fault": c.fault} for c in entry.calls]
            return "model", {"text": entry.text, "calls": calls, "origin": entry.origin, "opaque": entry.opaque}
        case ToolMessage():
            return "result", {"call_id": entry.call_id, "text": entry.text, "is_error": entry.is_error}
        case Started():
            return "started", {"call_id": entry.call_id}
        case Paused():
            return "paused", {"call_id": entry.call_id}
        case Notice():
            return "notice", {"text": entry.text}
        case Summary():
            return "summary", {"text": entry.text, "keep_from": entry.keep_from}


def decode(kind: str, body: dict[str, Any]) -> Entry:
    match kind:
        case "user":
            return UserMessage(body["text"])
        case "model":
            calls = tuple(ToolCall(c["id"], c["name"], c["arguments"], c["fault"]) for c in body["calls"])
            return ModelMessage(body["text"], calls, body["origin"], body["opaque"])
        case "result":
            return ToolMessage(body["call_id"], body["text"], body["is_error"])
        case "started":
            return Started(body["call_id"])
        case "paused":
            return Paused(body["call_id"])
        case "notice":
            return Notice(body["text"])
        case "summary":
            return Summary(body["text"], body["keep_from"])
    raise ValueError(f"unknown kind of entry {kind!r}")
