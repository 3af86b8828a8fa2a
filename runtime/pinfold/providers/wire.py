"""What the two protocols share: the shape of a wire format, and the care that text and calls need. No I/O."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from pinfold.base.calls import ToolSpec
from pinfold.base.messages import Event, Message, ModelMessage, Reply, ToolCall, ToolMessage
from pinfold.base.text import well_formed
from pinfold.providers import call_ids
from pinfold.providers.failures import Failure

Json = dict[str, Any]

MAX_CALLS = 256
MAX_DEPTH = 64


class Prompt(NamedTuple):
    model: str
    system: str
    messages: Sequence[Message]  # from `portable`
    tools: Sequence[ToolSpec]
    context_window: int


class Assembly(Protocol):
    """Builds one reply. A document of the wrong shape raises whatever Python raises for it."""

    closed: bool  # the server has said that nothing more follows

    def feed(self, data: bytes) -> list[Event]: ...

    def feed_whole(self, document: Json) -> list[Event]: ...

    def reply(self, used_ids: set[str]) -> Reply: ...


class Wire(Protocol):
    path: str
    models_path: str
    usual_window: int

    def headers(self) -> dict[str, str]: ...

    def body(self, prompt: Prompt) -> Json: ...

    def assembly(self) -> Assembly: ...

    def adapt(self, objection: str) -> bool:
        """Change later requests to meet a server's objection to an optional field. Say whether anything changed."""
        ...


_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def to_json(value: object) -> str:
    """Write JSON that encodes as UTF-8. Servers refuse a lone surrogate even when it is escaped, so it is spelt out."""
    text = _compact(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        return re.sub("[\ud800-\udfff]", lambda found: "\\" + well_formed(found[0]), text)
    return text


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def from_json(data: bytes) -> Any:
    return _decode(data.decode(errors="replace"))


def joined(pieces: list[str]) -> str:
    """Join deltas, mending a surrogate pair that was split between two."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def string(value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError("expected a string")
    return value or ""


def count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 2**40 else 0


def too_deep(value: object) -> bool:
    """Deep nesting would overflow the stack of whatever stores or replays the value."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not nested:
            return False
        level = [inner for item in nested for inner in item]
    return True


def check_call_count(calls: int) -> None:
    if calls > MAX_CALLS:
        raise Failure("refused", f"sent more than {MAX_CALLS} tool calls in one reply")


def tool_call(wanted_id: str, name: str, text: str, used_ids: set[str], *, cut_off: bool) -> ToolCall:
    """Make a call from its arguments' text, which is never repaired: a guess at the rest is not what was proposed."""
    call = ToolCall(call_ids.claim(wanted_id, used_ids), well_formed(name[:256]), {})
    if not text.strip() and not cut_off:
        return call
    try:
        arguments = _decode(text)
    except (ValueError, RecursionError) as error:
        if cut_off:
            return call._replace(fault="the arguments were cut off by the limit on output; send less in one call")
        return call._replace(fault=f"the arguments are not valid JSON ({error})")
    if not isinstance(arguments, dict):
        return call._replace(fault="the arguments are not a JSON object")
    if too_deep(arguments):
        return call._replace(fault=f"the arguments are nested more than {MAX_DEPTH} deep")
    return call._replace(arguments=arguments)


def withdrawn(calls: Sequence[ToolCall]) -> list[ToolCall]:
    return [call._replace(arguments={}, fault="the model's server withdrew this reply") for call in calls]


def portable(messages: Sequence[Message], origin: str) -> Iterator[Message]:
    """Restate a history so that `origin` takes it, whoever wrote it."""
    used: set[str] = set()
    renamed: dict[str, list[str]] = {}
    for message in messages:
        if isinstance(message, ModelMessage):
            own = message.origin == origin
            renamed, calls = {}, []
            for call in message.calls:
                # A server takes its own ids back, and some hide a signature in them.
                call_id = call_ids.claim(call.id, used, portable=not own)
                renamed.setdefault(call.id, []).append(call_id)
                name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
                calls.append(ToolCall(call_id, name, call.arguments))
            yield ModelMessage(message.text, tuple(calls), message.origin, message.opaque if own else None)
        elif isinstance(message, ToolMessage) and renamed.get(message.call_id):
            yield message._replace(call_id=renamed[message.call_id].pop(0))
        else:
            yield message
