"""The part of the history that the model sees. Nothing here does I/O."""

import json
from collections.abc import Iterable, Iterator, Sequence

from pinfold.base.messages import Message, ModelMessage, ToolMessage, UserMessage
from pinfold.base.text import well_formed
from pinfold.store.entries import Entry, Notice, Summary

BYTES_PER_TOKEN = 4
_SHORTEST_RESULT = 200
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def clip(text: str, limit: int) -> str:
    """Keep about `limit` characters, from both ends."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[len(text) - half :]}"


def tokens_in_text(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def tokens_in(messages: Iterable[Message]) -> int:
    """A rough count. The server's own figures correct it as they come."""
    total = 0
    for message in messages:
        total += 4 + tokens_in_text(message.text)
        if isinstance(message, ModelMessage):
            total += sum(8 + tokens_in_text(_as_json(call.arguments)) for call in message.calls)
    return total


def latest_summary(entries: Sequence[Entry]) -> Summary:
    return next((entry for entry in reversed(entries) if isinstance(entry, Summary)), Summary("", 0))


def exchanges(entries: Sequence[Entry], capacity: int) -> Iterator[tuple[int, list[Message]]]:
    """Split what no summary covers into units that are kept or dropped whole, each with its position.

    A unit is a user's message, or a model's with the results of all its calls, in the order of the calls.
    """
    for position in range(latest_summary(entries).keep_from, len(entries)):
        entry = entries[position]
        if isinstance(entry, UserMessage | Notice):
            yield position, [UserMessage(entry.text)]
        elif isinstance(entry, ModelMessage) and (entry.text.strip() or entry.calls):  # servers refuse an empty one
            yield position, [entry, *_results(entries, position, entry, capacity)]


def _results(entries: Sequence[Entry], position: int, message: ModelMessage, capacity: int) -> list[ToolMessage]:
    found: dict[str, ToolMessage] = {}
    for index in range(position + 1, len(entries)):
        entry = entries[index]
        if isinstance(entry, ModelMessage):
            break
        if isinstance(entry, ToolMessage):
            found[entry.call_id] = entry
    # One turn's results get a quarter of the window at most. What a short result leaves goes to the longer ones.
    room = capacity // 4 * BYTES_PER_TOKEN
    for done, result in enumerate(sorted(found.values(), key=lambda result: len(result.text))):
        text = clip(result.text, max(_SHORTEST_RESULT, room // (len(found) - done)))
        found[result.call_id] = result._replace(text=well_formed(text))
        room -= len(text)
    return [found[call.id] for call in message.calls]


def visible(entries: Sequence[Entry], preface: str, capacity: int) -> list[Message]:
    """The messages of the next request, for a context window of `capacity` tokens."""
    flat: list[Message] = [UserMessage(text) for text in (preface, latest_summary(entries).text) if text]
    flat += (message for _, unit in exchanges(entries, capacity) for message in unit)
    messages: list[Message] = []
    for message in flat:
        if isinstance(message, UserMessage):  # many chat templates refuse two of these in a row
            before = f"{messages.pop().text}\n\n" if messages and isinstance(messages[-1], UserMessage) else ""
            message = UserMessage(before + well_formed(message.text))
        messages.append(message)
    return messages
