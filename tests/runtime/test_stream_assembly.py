import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.base.messages import ToolMessage, Usage, UserMessage
from pinfold.providers import wire
from pinfold.providers.anthropic_wire import AnthropicAssembly, AnthropicWire
from pinfold.providers.endpoint import Endpoint
from pinfold.providers.event_stream import MAX_EVENT_BYTES, EventStream
from pinfold.providers.failures import Failure
from pinfold.providers.openai_wire import OpenAIAssembly, OpenAIWire


def piece(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def openai(*deltas, finish="stop", used=()):
    assembly = OpenAIAssembly()
    for choice in [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]:
        assembly.feed(json.dumps({"choices": [choice]}).encode())
    return assembly.reply(set(used))


def anthropic(*blocks, stop="tool_use"):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"usage": usage}}, {"type": "ping"}, {"type": "invented_later"}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 9}})
    assembly = AnthropicAssembly()
    for event in [*events, {"type": "message_stop"}]:
        assembly.feed(json.dumps(event).encode())
    return assembly.reply(set())


def replayed(kind, message):
    history = [UserMessage("hi"), message, *(ToolMessage(call.id, "ok") for call in message.calls)]
    prompt = wire.Prompt("m", "", list(wire.portable(history, message.origin)), [], 100_000)
    return kind(Endpoint("test", "", "", "m")).body(prompt)["messages"][1]


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 80)))
def test_events_are_the_same_however_the_bytes_are_cut(newline, cuts):
    raw = "\ufeff: hello\n\nevent: x\ndata: é\u2028\ndata: b\n\ndata:c\n\n\ndata: last".encode().replace(b"\n", newline)
    edges, stream = [0, *sorted(cuts), len(raw)], EventStream()
    events = [event for start, end in pairwise(edges) for event in stream.feed(raw[start:end])]
    assert events + stream.end() == ["é\u2028\n b".encode(), b"c", b"last"]


@pytest.mark.parametrize("raw", [b"data: ", b"{", b"data: x\ndata: "])
def test_an_event_has_a_limit(raw):
    with pytest.raises(Failure, match="an event of more than"):
        EventStream().feed(raw + b"x" * MAX_EVENT_BYTES)


A, B = '{"n":1}', '{"n":2}'
DIALECTS = {
    "interleaved": [
        piece("f", A[:3], index=0, id="a"),
        piece("f", B[:3], index=1, id="b"),
        piece(None, A[3:], index=0),
        piece(None, B[3:], index=1),
    ],
    "interleaved by id": [
        piece("f", A[:3], id="a"),
        piece("f", B[:3], id="b"),
        piece(None, A[3:], id="a"),
        piece(None, B[3:], id="b"),
    ],
    "no index": [piece("f", A[:3], id="a"), piece(None, A[3:]), piece("f", "", id="b"), piece(None, B)],
    "index 0 reused": [piece("f", A, index=0, id="a"), piece("f", "", index=0, id="b"), piece(None, B, index=0)],
    "empty ids": [piece("f", "", index=0, id=""), piece("", A, index=0, id=""), piece("f", B, index=1, id="")],
    "neither id nor index": [piece("f", A), piece("f", ""), piece(None, B)],
    "one id for all": [piece("f", A, index=0, id="a"), piece("f", B, index=1, id="a")],
    "one id and index for all": [piece("f", A, index=0, id="a"), piece("f", B, index=0, id="a")],
    "name repeated": [piece("f", A[:5], index=0, id="a"), piece("f", A[5:], index=0, id="a"), piece("f", B, index=1)],
    "a new id on each piece": [piece("f", A[:3], index=0, id="a"), piece(None, A[3:], index=0, id="z"), piece("f", B)],
    "objects": [piece("f", {"n": 1}, index=0), piece("f", {"n": 2}, index=1)],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_calls_are_assembled_in_every_dialect(dialect):
    reply = openai(*DIALECTS[dialect], used={"a"})
    assert [call[1:] for call in reply.message.calls] == [("f", {"n": 1}, ""), ("f", {"n": 2}, "")]
    assert len({call.id for call in reply.message.calls} - {"", "a"}) == 2
    assert reply.stop == "tools"


def test_a_name_on_every_piece_does_not_have_the_arguments_parsed_each_time(monkeypatch):
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text, **options: parsed.append(len(text)) or loads(text, **options))
    pieces = ['{"text": "', *["word "] * 2000, '"}']
    (call,) = openai(*(piece("f", each) for each in pieces)).message.calls
    assert call.arguments == {"text": "word " * 2000}
    assert sum(parsed) < 200 * len(pieces)


def test_empty_arguments_mean_none_unless_the_reply_was_cut_off():
    assert openai(piece("f", "", id="a")).message.calls == (("a", "f", {}, ""),)
    assert "cut off" in openai(piece("f", "", id="a"), finish="length").message.calls[0].fault
    assert "cut off" in anthropic([{"type": "tool_use", "name": "f"}], stop="max_tokens").message.calls[0].fault


@pytest.mark.parametrize(
    "text", ['{"path": "/ho', "[1]", "null", A + B, '{"n": NaN}', '{"n": 1e999}', '{"n":' * 70 + "1" + "}" * 70]
)
def test_unusable_arguments_are_never_repaired_and_replay_as_valid_json(text):
    block = [{"type": "tool_use", "id": "a", "name": "f"}, {"type": "input_json_delta", "partial_json": text}]
    first, second = openai(piece("f", text, id="a")).message, anthropic(block).message
    assert first.calls[0].fault and second.calls[0].fault
    assert replayed(OpenAIWire, first)["tool_calls"][0]["function"]["arguments"] == "{}"
    assert replayed(AnthropicWire, second)["content"][0]["input"] == {}


def test_calls_in_a_refused_reply_do_not_run():
    block = [{"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}}]
    for reply in (openai(piece("f", A), finish="content_filter"), anthropic(block, stop="refusal")):
        assert reply.stop == "refusal" and reply.message.calls[0].fault


def test_a_reply_has_a_limit_on_calls():
    with pytest.raises(Failure, match="tool calls"):
        openai(*(piece("f", A, index=index) for index in range(wire.MAX_CALLS + 1)))


def test_a_character_split_between_deltas_is_mended():
    assert openai({"content": "\ud83d"}, {"content": "\ude00 \ud800"}).message.text == "😀 \\ud800"


def test_opaque_fields_return_to_their_origin():
    signature = {"google": {"thought_signature": "SIGNED"}}
    reply = openai(
        {"reasoning_content": "Hm", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Hm"}]},
        {"reasoning_content": "m.", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "m."}]},
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "S"}]},
        piece("f", A, id="functions.f:0", extra_content=signature),
    )
    sent = replayed(OpenAIWire, reply.message._replace(opaque=json.loads(json.dumps(reply.message.opaque))))
    assert sent["reasoning_content"] == "Hmm."
    assert sent["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "S"}]
    assert (sent["tool_calls"][0]["id"], sent["tool_calls"][0]["extra_content"]) == ("functions.f:0", signature)


def test_signed_reasoning_returns_in_its_place():
    thinking = [
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Hmm."},
        {"type": "signature_delta", "signature": "S"},
    ]
    rest = [
        {"type": "text", "text": "One."},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}},
        {"type": "redacted_thinking", "data": "D"},
        {"type": "text", "text": "Two."},
    ]
    reply = anthropic(thinking, *([block] for block in rest))
    sent = replayed(AnthropicWire, reply.message)["content"]
    assert sent == [{"type": "thinking", "thinking": "Hmm.", "signature": "S"}, *rest]
    assert (reply.message.text, reply.usage) == ("One.Two.", Usage(123, 9, 100))
