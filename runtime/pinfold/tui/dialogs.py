"""The dialogs: one that takes a decision, and one that picks from a list."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Container, Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from pinfold.base.text import one_line
from pinfold.tui.blocks import Block
from pinfold.tui.pager import Pager

_T = TypeVar("_T")
QUIET = 0.7  # seconds without typing, before a key counts as an answer
_SCROLLING = ("up", "down", "pageup", "pagedown", "home", "end")


class Dialog(ModalScreen[None], Generic[_T]):
    BINDINGS: ClassVar = [Binding("escape", "answer")]
    DEFAULT_CSS = """
    Dialog { align: center middle; }
    Dialog > Vertical { width: 100%; max-width: 140; height: auto; max-height: 100%; padding: 0 1;
        border: round $primary; border-title-style: bold; background: $background; }
    Dialog Pager, Dialog OptionList { background: $background; }
    Dialog Input, Dialog Input:focus { height: 1; border: none; padding: 0 1; }
    """

    def __init__(self) -> None:
        super().__init__()
        self._answer: asyncio.Future[_T | None] = asyncio.get_running_loop().create_future()

    async def ask(self, app: App[Any]) -> _T | None:
        """None if it was closed. Cancelling this takes the dialog away."""
        try:
            app.push_screen(self)
            return await self._answer
        finally:
            self._answer.cancel()
            self._leave(app)

    def action_answer(self, answer: _T | None = None) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)

    def on_screen_resume(self) -> None:
        self._leave(self.app)  # it may have ended while another lay over it

    def _leave(self, app: App[Any]) -> None:
        if self._answer.done() and app.is_running and app.screen_stack[-1:] == [self]:
            app.pop_screen()


class Decision(Dialog[tuple[str, str]]):
    """Gives the key of a choice, and the reason if that choice asks for one.

    It can appear while the user is typing. So a choice takes its key after a pause, and then Enter; and any other
    key, which shows that they are still typing, takes the choice back and starts the pause again.
    """

    DEFAULT_CSS = """
    Decision { align: center bottom; }
    Decision > Vertical { border: round $warning; }
    Decision Pager { height: auto; max-height: 100%; }
    Decision #foot { dock: bottom; height: auto; }
    Decision Horizontal { height: auto; }
    Decision.narrow Horizontal { layout: vertical; }
    Decision .choice { width: auto; padding: 0 1; margin-right: 1; background: $panel; }
    Decision .choice.picked { background: $warning; color: $background; text-style: bold; }
    Decision.early .choice { color: $text-disabled; }
    Decision #more { height: 1; color: $warning; text-style: bold; }
    Decision #hint { height: 1; color: $text-muted; }
    Decision Input, Decision.explaining #hint { display: none; }
    Decision.explaining Input { display: block; }
    """
    AUTO_FOCUS = "Pager"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (70, "wide")]  # noqa: RUF012

    def __init__(self, title: str, body: Sequence[Block], choices: Mapping[str, str], explained: str = "") -> None:
        super().__init__()
        self._title, self._choices, self._explained = title, choices, explained
        self._pager = Pager(body)
        self._picked = ""
        self._typed = float("inf")  # when the last key came, or the dialog appeared
        self.waiting = 0  # further asks behind this one

    def compose(self) -> ComposeResult:
        with Vertical():
            yield self._pager
            with Container(id="foot"):
                yield Static(id="more")
                with Horizontal():
                    for key, label in self._choices.items():
                        yield Static(Text.assemble((key, "bold underline"), f" {label}"), name=key, classes="choice")
                yield Static(id="hint")
                yield Input(placeholder="Reason for the model (optional), then Enter")

    def on_mount(self) -> None:
        self.set_interval(0.1, self._show)
        self._show()

    def on_screen_resume(self) -> None:
        self._picked, self._typed = "", float("inf")
        self.call_after_refresh(self._start_pause)

    def _start_pause(self) -> None:
        self._typed = time.monotonic()

    def on_key(self, event: events.Key) -> None:
        if self.has_class("explaining") or event.key in (*_SCROLLING, "escape"):
            return
        event.stop()
        # The key's own time, since it may have waited in a queue while the screen was busy.
        quiet, self._typed = event.time - self._typed >= QUIET, max(event.time, self._typed)
        if event.key == "enter" and self._picked:
            self.action_answer((self._picked, ""))
        self._pick(event.key if quiet and event.key in self._choices else "")

    def on_click(self, event: events.Click) -> None:
        key = event.widget.name if event.widget else None
        if key and key in self._choices and event.time - self._typed >= QUIET:
            self._pick(key)
            if key != self._explained:
                self.action_answer((key, ""))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer((self._explained, event.value.strip()))

    def _pick(self, key: str) -> None:
        self._picked = key
        if key and key == self._explained:
            self.add_class("explaining")
            self.set_focus(self.query_one(Input))
        self._show()

    def _show(self) -> None:
        if not self.query("#hint"):  # it is being taken down
            return
        early = not self._picked and time.monotonic() - self._typed < QUIET
        self.set_class(early and bool(self._choices), "early")
        for choice in self.query(".choice"):
            choice.set_class(choice.name == self._picked, "picked")
        behind = f" ({self.waiting} more waiting)" if self.waiting else ""
        self.query_one(Vertical).border_title = Text(one_line(self._title) + behind)
        below, leaving = self._pager.rows_below, f"Esc {'refuses' if self._explained else 'closes'}."
        hint = f"Press a letter, then Enter. {leaving}" if self._choices else leaving
        if self._picked:
            hint = f"Enter confirms: {self._choices[self._picked]}."
        elif early and self._choices:
            hint = "Keys count once you have stopped typing."
        more = f"↓ {below:,} more rows: scroll with ↓, PgDn or End" if below else ""
        for name, text in (("#more", more), ("#hint", hint)):
            if (line := self.query_one(name, Static)).content != text:
                line.update(text, layout=False)


class Picker(Dialog[str]):
    """Gives the value of an item. With `free`, text that matches no item is given as it was typed."""

    BINDINGS: ClassVar = [Binding("up", "move(-1)"), Binding("down", "move(1)")]
    AUTO_FOCUS = "Input"
    DEFAULT_CSS = """
    Picker > Vertical { max-width: 100; }
    Picker OptionList { height: auto; max-height: 14; }
    Picker OptionList, Picker OptionList:focus { border: none; padding: 0; text-wrap: nowrap; text-overflow: ellipsis; }
    """

    def __init__(self, title: str, items: Mapping[str, str], free: bool = False) -> None:
        super().__init__()
        self._title, self._items, self._free = title, items, free
        self._list = OptionList()

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = self._title
            yield Input(placeholder="Type to filter" + ", or give another name" * self._free)
            yield self._list

    def on_mount(self) -> None:
        self._filter("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._filter(event.value.strip())

    def _filter(self, typed: str) -> None:
        items = {value: label for value, label in self._items.items() if typed.lower() in label.lower()}
        if self._free and typed:
            items.setdefault(typed, f"use {typed}")
        self._list.set_options(Option(Text(one_line(label)), value) for value, label in items.items())
        self._list.highlighted = [*items].index(typed) if typed in self._items and typed in items else 0

    def action_move(self, step: int) -> None:
        self._list.highlighted = (self._list.highlighted or 0) + step

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_answer(event.option_id)
