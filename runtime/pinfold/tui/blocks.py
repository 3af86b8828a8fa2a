"""The things that a transcript or a dialog is made of. Each lays itself out as rows, and keeps them."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from textual.strip import Strip

from pinfold.tui import rows
from pinfold.tui.rows import BLUE, GREEN, GREY, RED, YELLOW

_GAP = Strip([])
_MARGIN = "  "  # the model's text is set in, so that it does not pass for a line of Pinfold's
_VERDICTS = {"allow": GREEN, "ask": YELLOW, "deny": RED}
_MAIN = ("command", "pattern", "path", "glob", "url", "task")


class Block:
    def __init__(self) -> None:
        self._rows: list[Strip] = []
        self._width = 0

    def rows(self, width: int) -> list[Strip]:
        if width != self._width:
            self._rows, self._width = self._lay_out(width), width
        return self._rows

    def changed(self) -> None:
        self._width = 0

    def forget(self) -> None:
        """Free the rows of a block that is far out of view."""
        self._rows, self._width = [], 0

    def _lay_out(self, width: int) -> list[Strip]:
        raise NotImplementedError


class Fixed(Block):
    def __init__(self, lay_out: Callable[[int], list[Strip]]) -> None:
        super().__init__()
        self._function = lay_out

    def _lay_out(self, width: int) -> list[Strip]:
        return self._function(width)


def note(text: str, style: str = GREY, margin: str = "· ") -> Block:
    return Fixed(lambda width: rows.prose(text, width, style, margin))


def prompt(text: str) -> Block:
    return Fixed(lambda width: [_GAP, *rows.prose(text, width, f"bold {BLUE}", "> ")])


def quote(text: str, diff: bool = False) -> Block:
    return Fixed(lambda width: rows.verbatim(text, width, diff=diff))


class Said(Block):
    """The model's text. While it streams, only its last paragraphs are laid out again."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self._finished: list[Block] = []
        self._rest = text

    def add(self, text: str) -> None:
        self._rest += text
        self.changed()

    def forget(self) -> None:
        super().forget()
        for part in self._finished:
            part.forget()

    def _lay_out(self, width: int) -> list[Strip]:
        finished, self._rest = rows.split_finished(self._rest)
        self._finished += map(_paragraph, finished)
        laid_out = [each for part in (*self._finished, _paragraph(self._rest)) for each in part.rows(width)]
        return [*laid_out, _GAP]


def _paragraph(text: str) -> Block:
    return Fixed(lambda width: [_GAP, *rows.markdown(text, width, _MARGIN)])


class Folded(Block):
    """One row, which opens to show more."""

    def __init__(self, depth: int = 0) -> None:
        super().__init__()
        self.open = False
        self._margin = "  " * depth

    def toggle(self) -> None:
        self.open = not self.open
        self.changed()

    def _head(self, width: int, *parts: tuple[str, str]) -> Strip:
        return rows.row(width, (f"{self._margin}{'▾' if self.open else '▸'} ", GREY), *parts)


class Aside(Folded):
    """Reasoning, or a child and what it says."""

    def __init__(self, title: str, depth: int = 0, state: str = "") -> None:
        super().__init__(depth)
        self._title, self._state, self._text = title, state, ""

    def add(self, text: str) -> None:
        self._text += text
        self.changed()

    def end(self, state: str) -> None:
        self._state = state
        self.changed()

    def _lay_out(self, width: int) -> list[Strip]:
        head = self._head(width, (self._title, BLUE if self._state else GREY), (f"  {self._state}", GREY))
        return [head, *(rows.verbatim(self._text, width, self._margin + _MARGIN) if self.open else ())]


class Call(Folded):
    def __init__(self, tool: str, arguments: Mapping[str, Any], depth: int = 0, who: str = "") -> None:
        super().__init__(depth)
        self._tool, self._arguments, self._who = tool, arguments, who
        self._word, self._colour = "…", GREY
        self._ending = self._output = self._why = ""

    def end(self, word: str, ending: str, output: str = "") -> None:
        self._word, self._colour = word, _VERDICTS.get(word, GREY)
        self._ending, self._output = ending, output
        self.changed()

    def result(self, result: Mapping[str, Any]) -> None:
        endings = ["approved"] if result["ran"] and result["verdict"] == "ask" else []
        if not result["ran"]:
            endings.append("not run")
            self._why = result["output"].partition("\n")[0][:400]
        elif not result["ok"]:
            endings.append(f"exit code {result['exit_code']}" if result["exit_code"] else "failed")
        self.end(result["verdict"], ", ".join(endings), result["output"])

    def _lay_out(self, width: int) -> list[Strip]:
        given, margin = self._arguments, self._margin + _MARGIN
        main = " ".join(map(_plain, [given[key] for key in _MAIN if key in given] or given.values()))
        # The ending has a place of its own, so that long arguments can neither push it out nor imitate it.
        ending = rows.row(width // 3, (self._ending and f" {self._ending} ", self._colour))
        room = width - ending.cell_length
        parts = (f"{self._word:5} ", f"bold {self._colour}"), (self._who, BLUE), (self._tool, "bold"), (f" {main}", "")
        head = Strip.join([self._head(room, *parts).extend_cell_length(room), ending])
        if not self.open:
            return [head, *(rows.prose(self._why, width, GREY, margin + " " * 6) if self._why else ())]
        listed = "\n".join(f"{name}: {_plain(value)}" for name, value in given.items())
        laid_out = [head, *rows.verbatim(listed or "no arguments", width, margin)]
        if self._output:
            laid_out += [rows.row(width, (f"{margin}output", GREY)), *rows.verbatim(self._output, width, margin)]
        return laid_out


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
