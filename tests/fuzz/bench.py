"""What targets share: the laws that hold for all, and surroundings in which nothing leaves the process."""

import asyncio
import importlib
import pkgutil
import random
import selectors
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from unittest import mock

NAMES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("targets"))])]
SECRET = "stand-in-secret-4f9a1c77"  # no escape ends in its first letter, so escaping cannot complete it by chance


def load(name):
    return importlib.import_module(f"fuzz.targets.{name}")


def text_of(data):
    """As Python reads a command line: bytes that are not UTF-8 become lone surrogates."""
    return data.decode(errors="surrogateescape")


def assert_one_line(message):
    assert message.strip() and "\n" not in message and "\r" not in message, f"not one line: {message[:300]!r}"


@contextmanager
def may_refuse(*documented):
    """Leave the block at a documented error with one line of message. Any other error is a finding."""
    try:
        yield
    except documented as error:
        assert_one_line(str(error))


def pieces(data):
    """Cut `data` at places that depend on it alone, so that a finding repeats."""
    dice = random.Random(data)
    places = range(1, len(data))
    cuts = dice.sample(places, min(len(places), dice.choice((1, 4, 16, 64))))
    cuts = sorted({*cuts, *[at for at in places[:1000] if data[at - 1] == ord("\r") and dice.random() < 0.5]})
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


class _NeverWaits(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if not (ready := super().select(0)):
            assert timeout is not None, "it waits for ever"
            self.now += timeout
        return ready


class Bench(ExitStack):
    """One target's surroundings for a whole run. PINFOLD_HOME must name a scratch folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._lost = []

    def run(self, coroutine):
        """On a clock that jumps to the next timer, so that time-outs are reached at once."""
        self._lost.clear()
        result = self._loop.run_until_complete(coroutine)
        assert not self._lost, f"an error was lost in the event loop: {self._lost}"
        return result

    @cached_property
    def _loop(self):
        selector = _NeverWaits()
        loop = asyncio.SelectorEventLoop(selector)
        self.callback(loop.close)
        self.enter_context(mock.patch.object(loop, "time", lambda: selector.now))
        loop.set_exception_handler(lambda _, context: self._lost.append(context))
        return loop

    @cached_property
    def find(self):
        """Reads a small crew in a real store."""
        from pinfold.crews.board import Board
        from pinfold.crews.records import NewTask
        from support.boards import AWKWARD, run

        board = self.enter_context(Board(self.folder, "crew"))
        with board.batch():
            for label, result in (("review", {"status": "ok", "n": [1, 2.5]}), ("plan", "{{ canary }}"), ("odd", 3)):
                board.add(NewTask(AWKWARD if label == "odd" else f"do the {label}", label))
                run(board, label, result)
            board.fail(board.add(NewTask("break", "review")), "timeout")
            board.add(NewTask("{{ canary }}"))
        return board.find


def authority_of(grants, ceilings=()):
    from pinfold_authority.authority import derive
    from pinfold_authority.facts import Facts

    return derive(Facts("/home/dev/app", "/home/dev", system=("/usr",), sealed=("/home/dev/.state",)), grants, ceilings)


def verdict_of(authority, kind, target, only=None):
    """The strictest verdict, or that among decisions of the kind `only`, on a disk that has no links."""
    from posixpath import normpath

    found = {each.verdict for each in authority.judge(kind, target, normpath) if only in (None, each.kind)}
    return next((verdict for verdict in ("deny", "ask") if verdict in found), "allow")
