"""The body of a model server's reply, read under both protocols.

It gives a reply or a Failure, which scrubs to one line. Chunking never changes what it decodes to. A reply's calls
have distinct ids, a faulty one has no arguments, and the reply can be stored and sent back in the next request.
"""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from fuzz.bench import SECRET, assert_one_line, pieces
from pinfold.base.messages import UserMessage
from pinfold.providers import failures, wire
from pinfold.providers.anthropic_wire import AnthropicWire
from pinfold.providers.connection import Connection
from pinfold.providers.endpoint import Endpoint
from pinfold.providers.openai_wire import OpenAIWire

COVERS = [f"providers/{name}.py" for name in ("event_stream", "openai_wire", "anthropic_wire", "wire", "failures")]


def _events(*documents, end="\n"):
    return "".join(f"data: {json.dumps(each)}{end}{end}" for each in documents).encode()


def _delta(finish=None, **delta):
    return {"model": "m", "choices": [{"delta": delta, "finish_reason": finish}]}


def _call(arguments, name=None, **rest):
    return _delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **rest}])


def _block(index, start, *deltas):
    opening = {"type": "content_block_start", "index": index, "content_block": start}
    return opening, *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)


_START = {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 3}}}
_END = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {}}, {"type": "message_stop"}
_THOUGHT = _delta(reasoning="hm", reasoning_details=[{"type": "reasoning.text", "text": "a", "index": 0}])
_USE = {"type": "tool_use", "id": "a", "name": "fs_read", "input": {"path": "a"}}
SEEDS = [
    b"\xef\xbb\xbf: ping\r\n" + _events(_delta(content="\ud83d"), _delta("stop", content="\ude00"), end="\r\n"),
    _events(_call('{"a":', "f", index=0, id="a"), _call("1}", index=0), _call("{}", "g", x=1)) + b"data: [DONE]\n\n",
    _events(_THOUGHT, _THOUGHT, _delta("length", refusal="no"), {"usage": {"prompt_tokens": 1}}, end="\r"),
    b'data: {"choices":\r\ndata: [{"delta": {"content": "caf\xc3\xa9"}, "finish_reason": "stop"}]}\r\n',
    b'{"choices": [{"message": {"content": [{"type": "text", "text": "a"}], "tool_calls": [{"id": "a", '
    b'"function": {"name": "f", "arguments": {"b": 1}}}]}}]}',
    _events(_START, *_block(0, _USE, {"type": "input_json_delta", "partial_json": "{}"}), *_END),
    _events(
        *_block(0, {"type": "thinking"}, {"type": "signature_delta", "signature": "s"}),
        *_block(1, {"type": "text", "text": "a"}, {"type": "text_delta", "text": "b"}),
        *_END,
    ),
    json.dumps({"content": [{"type": "redacted_thinking", "data": "x"}, _USE, _USE], "stop_reason": "end"}).encode(),
    _events({"type": "error", "error": {"type": "overloaded_error", "code": 429, "message": f"bad\n{SECRET}"}}),
]
WORDS = [
    *(b"data:", b"event: x\n", b"\n", b"\r", b"\r\n", b"\n\n", b"[DONE]", b"\xef\xbb\xbf", b"\xff", b"{", b"[", b","),
    *(b'"%s"' % word for word in b"error refusal max_tokens content_filter insufficient_quota role length".split()),
]
_ENDPOINT = Endpoint("fuzz", "openai", "unused:", "m")


class _Recorded(Connection):
    def __init__(self, chunks):
        super().__init__(_ENDPOINT, {})
        self._chunks = chunks

    async def aiter_raw(self):
        for chunk in self._chunks:
            yield chunk

    @asynccontextmanager
    async def _request(self, *_):
        yield self, SimpleNamespace(reschedule=lambda _: None)


async def _decoded(protocol, chunks):
    events = []
    try:
        return await _Recorded(chunks).post("", b"", protocol.assembly(), {"used"}, events.append), events
    except failures.Failure as failure:
        assert_one_line(said := failures.scrub(str(failure), SECRET))
        assert SECRET not in said, "an error shows the key"
        return None, (failure.kind, said)


async def _check(data):
    protocols = OpenAIWire(_ENDPOINT), AnthropicWire(_ENDPOINT)
    for protocol in protocols:
        reply, _ = whole = await _decoded(protocol, [data])
        assert await _decoded(protocol, pieces(data)) == whole, "chunking changed what it decodes to"
        if reply:
            calls = reply.message.calls
            assert len({"used", "", *(call.id for call in calls)}) == len(calls) + 2, "an id is empty or repeated"
            assert not any(call.fault and call.arguments for call in calls), "a faulty call has arguments"
            json.dumps(reply, allow_nan=False)
            reply.message.text.encode()
            for following in protocols:
                history = wire.portable([UserMessage("go"), reply.message], "" if following is protocol else "other")
                json.loads(wire.to_json(following.body(wire.Prompt("m", "", [*history], (), 8000))).encode())
    assert_one_line(failures.scrub(str(failures.from_response(400, {}, data)), SECRET))


def check(data, bench):
    bench.run(_check(data))
