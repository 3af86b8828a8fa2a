"""A session's one linear history. It only grows, and each entry is on disk before anything relies on it."""

from pinfold.agent import prompts
from pinfold.base.messages import ModelMessage, ToolCall, ToolMessage
from pinfold.store.entries import Entry, Notice, Paused, Started, Summary
from pinfold.store.sessions import SessionStore

_AFTER_AN_ANSWER = (prompts.MISFIT, prompts.WORKFLOW_RUN)


class History:
    def __init__(self, store: SessionStore, session_id: str) -> None:
        self._store = store
        self._session_id = session_id
        self.database = store.database
        self.entries = store.entries(session_id)

    def reload(self) -> None:
        """For when the session has been lent out."""
        self.entries = self._store.entries(self._session_id)

    def add(self, *entries: Entry) -> None:
        self._store.append(self._session_id, len(self.entries), entries)
        self.entries += entries

    def settle(self, keep_unstarted: bool = False) -> None:
        """Give a result to each call that an ended run left without one. No call is ever run a second time."""
        if results := missing_results(self.entries, keep_unstarted):
            self.add(*results)

    def unstarted(self) -> list[ToolCall]:
        return [call for call, mark in _open_calls(self.entries) if mark is not Started]

    def latest_turn(self) -> int:
        """The position of the latest model message."""
        places = reversed(range(len(self.entries)))
        return next(place for place in places if isinstance(self.entries[place], ModelMessage))

    def final_answer(self) -> str | None:
        """The model's last message, if nothing waits for a reply."""
        last = next((entry for entry in reversed(self.entries) if not isinstance(entry, Summary)), None)
        return self.last_words() if isinstance(last, ModelMessage) and not last.calls else None

    def last_words(self) -> str:
        """The text of the latest model message, joined to the pieces before it that the length limit cut off."""
        pieces: list[str] = []
        for entry in reversed(self.entries):
            if isinstance(entry, ModelMessage) and not (pieces and entry.calls):
                pieces.append(entry.text)
            elif pieces and (not isinstance(entry, Notice | Summary) or entry.text.startswith(_AFTER_AN_ANSWER)):
                break
        return "".join(reversed(pieces))


def missing_results(entries: list[Entry], keep_unstarted: bool = False) -> list[ToolMessage]:
    texts: dict[type | None, str] = {
        Started: prompts.OUTCOME_UNKNOWN,
        Paused: prompts.LEFT_UNFINISHED,
        None: prompts.NEVER_STARTED,
    }
    return [
        ToolMessage(call.id, texts[mark], True)
        for call, mark in _open_calls(entries)
        if mark is Started or not keep_unstarted
    ]


def _open_calls(entries: list[Entry]) -> list[tuple[ToolCall, type | None]]:
    """The calls that have no result, each with the kind of its latest mark: Started, Paused or none."""
    # Only the latest model message can have open calls. Looking no further also copes with servers that reuse ids.
    marks: dict[str, type] = {}
    answered = set()
    for entry in reversed(entries):
        if isinstance(entry, Started | Paused):
            marks.setdefault(entry.call_id, type(entry))
        elif isinstance(entry, ToolMessage):
            answered.add(entry.call_id)
        elif isinstance(entry, ModelMessage):
            return [(call, marks.get(call.id)) for call in entry.calls if call.id not in answered]
    return []
