"""OpenAI's Chat Completions protocol, and the liberties that compatible servers take with it. No I/O."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pinfold.base.messages import Event, Message, ModelMessage, Reply, ToolMessage, Usage, UserMessage
from pinfold.base.text import well_formed
from pinfold.providers import failures, wire
from pinfold.providers.endpoint import Endpoint
from pinfold.providers.failures import Failure
from pinfold.providers.wire import Json, Prompt

_REASONING = ("reasoning_content", "reasoning", "reasoning_text")
_KNOWN = frozenset(("role", "content", "refusal", "tool_calls", "function_call", "annotations", "audio", "index"))
_KNOWN_IN_CALL = frozenset(("index", "id", "type", "function"))


class OpenAIWire:
    path = "/chat/completions"
    models_path = "/models"
    usual_window = 128_000

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._asks_for_usage = True
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer.
        self._limit_field = "max_completion_tokens" if endpoint.official else "max_tokens"

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._endpoint.key}"} if self._endpoint.key else {}

    def body(self, prompt: Prompt) -> Json:
        settings = self._endpoint.settings
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        body: Json = {"model": prompt.model, "stream": True, "messages": [*system, *map(_message, prompt.messages)]}
        if prompt.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.wire_name,
                        "description": tool.description,
                        "parameters": tool.parameters,
                    },
                }
                for tool in prompt.tools
            ]
        if self._asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if settings.max_output_tokens:
            body[self._limit_field] = settings.max_output_tokens
        if settings.reasoning_effort:
            body["reasoning_effort"] = settings.reasoning_effort
        return body

    def assembly(self) -> "OpenAIAssembly":
        return OpenAIAssembly()

    def adapt(self, objection: str) -> bool:
        if self._asks_for_usage and "stream_options" in objection:
            self._asks_for_usage = False
            return True
        if self._limit_field == "max_tokens" and "max_completion_tokens" in objection:
            self._limit_field = "max_completion_tokens"
            return True
        return False


def _message(message: Message) -> Json:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text or "(no output)"}
    opaque = message.opaque or {}
    encoded: Json = {**opaque.get("message", {}), "role": "assistant", "content": message.text}
    if message.calls:
        encoded["content"] = message.text or None
        encoded["tool_calls"] = [
            {
                **opaque.get("calls", {}).get(str(position), {}),
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": wire.to_json(call.arguments)},
            }
            for position, call in enumerate(message.calls)
        ]
    return encoded


@dataclass
class _Call:
    id: str
    index: object
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    unknown: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        # Some servers have this asked after every piece, so most answers must come without reading all the pieces.
        if self.arguments[-1].rstrip()[-1:] not in ("}", ""):
            return False
        text = "".join(self.arguments)
        try:
            return not text.strip() or isinstance(json.loads(text), dict)
        except ValueError:
            return False


class OpenAIAssembly:
    def __init__(self) -> None:
        self.closed = False
        self._answered = False
        self._finish = ""
        self._refused = False
        self._model = ""
        self._usage = Usage()
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._reasoning: dict[str, list[str]] = {}
        self._unknown: Json = {}

    def feed(self, data: bytes) -> list[Event]:
        if data == b"[DONE]":
            self.closed = True
            return []
        return self._take(wire.from_json(data))

    def feed_whole(self, document: Json) -> list[Event]:
        self.closed = True
        return self._take(document)

    def _take(self, chunk: Json) -> list[Event]:
        if chunk.get("error") or chunk.get("object") == "error":
            raise failures.from_event(chunk)
        self._model = chunk.get("model") or self._model
        if usage := chunk.get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            self._usage = Usage(*map(wire.count, (usage.get("prompt_tokens"), usage.get("completion_tokens"), cached)))
        if not chunk.get("choices"):
            return []
        choice = chunk["choices"][0]
        self._answered = True
        self._finish = choice.get("finish_reason") or self._finish
        if choice.get("error") or self._finish in ("error", "insufficient_system_resource"):
            raise failures.from_event(choice.get("error") or "the reply was broken off")
        whole = "delta" not in choice
        delta = choice.get("message" if whole else "delta") or {}
        events = self._take_unknown(delta) if not _KNOWN.issuperset(delta) else []
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._refused = self._refused or bool(delta.get("refusal"))
        if text := wire.string(content) + wire.string(delta.get("refusal")):
            self._text.append(text)
            events.append(Event("text", {"text": text}))
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            self._take_call({**piece, "index": position} if whole else piece)
        return events

    def _take_unknown(self, delta: Json) -> list[Event]:
        thought = ""
        for name, value in delta.items():
            if name in _KNOWN or value is None:
                continue
            if name in _REASONING and isinstance(value, str):
                self._reasoning.setdefault(name, []).append(value)
                thought = value or thought  # some servers send the same words under two names
            elif name == "reasoning_details":
                for detail in value:
                    _merge_detail(self._unknown.setdefault(name, []), detail)
            elif value:
                self._unknown[name] = value
        return [Event("reasoning", {"text": thought})] if thought else []

    def _take_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        name, arguments = wire.string(function.get("name")), function.get("arguments")
        if arguments is not None and not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call_id, index = str(piece.get("id") or ""), piece.get("index")
        call = self._continued(call_id, index, name, arguments or "")
        if call is None:
            self._calls.append(call := _Call(call_id, index))
            wire.check_call_count(len(self._calls))
        call.id = call.id or call_id
        if name != call.name:  # it may be repeated whole, or come in pieces
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        call.unknown.update((key, value) for key, value in piece.items() if key not in _KNOWN_IN_CALL and value)

    def _continued(self, call_id: str, index: object, name: str, arguments: str) -> _Call | None:
        """Find the call that a piece belongs to: by id, then by index, then the latest. None begins a new one."""
        here = [call for call in reversed(self._calls) if index is None or call.index == index]
        call = next((call for call in here if call.id == call_id), None) if call_id else next(iter(here), None)
        if call is None and not name:  # without a name, nothing can begin
            same_id = [call for call in reversed(self._calls) if call_id and call.id == call_id]
            return next(iter(same_id or here), None)
        if call and name and call.name:
            # Where neither id nor index tells two calls apart, the second shows by starting afresh.
            if call.arguments:
                afresh = arguments.lstrip().startswith("{") or name != call.name or (index is None and not call_id)
                return None if afresh and call.is_whole() else call
            if index is None and not call_id and name != call.name:
                return None
        return call

    def reply(self, used_ids: set[str]) -> Reply:
        if not self._answered:
            raise Failure("garbled", "sent no answer in the OpenAI protocol")
        if not (self._finish or self.closed):
            raise Failure("transient", "ended its reply early")
        cut_off = self._finish == "length"
        calls = [
            wire.tool_call(call.id, call.name, wire.joined(call.arguments), used_ids, cut_off=cut_off)
            for call in self._calls
        ]
        stop: Literal["end", "tools", "length", "refusal"] = "length" if cut_off else "tools" if calls else "end"
        if self._refused or self._finish == "content_filter":
            stop, calls = "refusal", wire.withdrawn(calls)
        parts: dict[str, Any] = {
            "message": {**self._unknown, **{name: wire.joined(pieces) for name, pieces in self._reasoning.items()}},
            "calls": {str(position): call.unknown for position, call in enumerate(self._calls) if call.unknown},
        }
        opaque = {name: part for name, part in parts.items() if part} or None
        message = ModelMessage(well_formed(wire.joined(self._text)), tuple(calls), opaque=opaque)
        return Reply(message, stop, self._usage, wire.string(self._model))


def _merge_detail(details: list[Json], detail: Json) -> None:
    """OpenRouter streams a signed block in pieces, and wants it back whole."""
    last = details[-1] if details else {}
    words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
    if words and last.get("type") == detail["type"] and last.get("index") == detail.get("index"):
        whole = wire.string(last.get(words)) + wire.string(detail.get(words))
        last.update({name: value for name, value in detail.items() if value}, **{words: whole})
    else:
        details.append(detail)
