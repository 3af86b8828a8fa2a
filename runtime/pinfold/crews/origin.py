"""On whose behalf the program's code is acting: its own, a hook's, or that of a task whose tool it runs.

Python cannot say where a string came from. So whatever such code has been shown is taken to be in all that it writes.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar

from pinfold.crews.board import Board
from pinfold.crews.records import Event, Task, merged


class Origin:
    """The program's own. A script that is run again must find what it queued, so an act is known by what it says."""

    cause: Task | Event | None = None

    def __init__(self, board: Board) -> None:
        self.board = board
        self.literal = True  # it has been shown nothing that a model wrote
        self._taint: tuple[str, ...] = ()
        self._acts: Counter[str] = Counter()

    @property
    def taint(self) -> tuple[str, ...]:
        return self._taint

    def see(self, sources: Iterable[str]) -> None:
        self.literal, self._taint = False, merged(self._taint, tuple(sources))

    def key(self, *said: object) -> str | None:
        """Names an act, such that it has the same name after a restart."""
        digest = hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()[:32]
        self._acts[digest] += 1
        return f"main:{digest}:{self._acts[digest]}"

    def repeats(self, act: str) -> bool:
        """For acts that leave nothing to find by a key. Call it in one batch with the act."""
        return False


class HookOrigin(Origin):
    """A hook that was cut off is called again, perhaps with a later clock, so its acts are known by their order."""

    def __init__(self, board: Board, hook: str, event: Event) -> None:
        super().__init__(board)
        self.cause, self._prefix = event, f"hook:{board.name}:{hook}:{event.id}"
        self.see(event.taint)

    def key(self, *said: object) -> str:
        self._acts[act := str(said[0])] += 1
        return f"{self._prefix}:{act}:{self._acts[act]}"

    def repeats(self, act: str) -> bool:
        return not self.board.first_time(self.key(act))


ORIGIN: ContextVar[Origin | None] = ContextVar("origin", default=None)
