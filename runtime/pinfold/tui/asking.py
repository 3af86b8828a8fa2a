"""Put asks to the user, one dialog at a time."""

import asyncio
from typing import Any

from textual.app import App

from pinfold.base.calls import Answer, Ask, Scope
from pinfold.base.text import one_line
from pinfold.tui import blocks
from pinfold.tui.dialogs import Decision
from pinfold.tui.rows import YELLOW

_SCOPES: dict[str, Scope] = {"y": "once", "s": "session", "a": "always", "n": "no"}
_LABELS = {"y": "yes, once", "s": "this session", "a": "always", "n": "no, with a reason"}
_DIFFS = ("fs.write", "fs.edit", "changes.apply")


class Asker:
    """An `Approver`."""

    def __init__(self, app: App[Any]) -> None:
        self._app = app
        self._turn = asyncio.Lock()
        self._dialogs: list[Decision] = []

    async def __call__(self, ask: Ask) -> Answer:
        self._dialogs.append(dialog := _dialog(ask))
        self._count()
        try:
            async with self._turn:
                key, reason = await dialog.ask(self._app) or ("n", "")
        finally:
            self._dialogs.remove(dialog)
            self._count()
        return Answer(_SCOPES[key], reason, channel="tui")

    def _count(self) -> None:
        for dialog in self._dialogs:
            dialog.waiting = len(self._dialogs) - 1


def _dialog(ask: Ask) -> Decision:
    body = [blocks.note(one_line(reason), YELLOW, "* ") for reason in ask.reasons]
    body += [blocks.note("This will run:", "bold", ""), blocks.quote(ask.shown, diff=ask.tool in _DIFFS)]
    if ask.always is not None:
        body += [blocks.note('"Always" would save this:', "bold", ""), blocks.quote(ask.always)]
    choices = {key: label for key, label in _LABELS.items() if key != "a" or ask.always is not None}
    return Decision(f"Allow {ask.tool}?", body, choices, explained="n")
