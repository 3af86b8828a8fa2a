"""Scroll through blocks. Only the rows in view are drawn, so the length of a session does not slow it."""

import time
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import ClassVar

from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from pinfold.tui.blocks import Block, Folded

_PAGE = 100  # blocks
_FRAME = 0.04  # seconds


class Pager(ScrollView, can_focus=True):
    DEFAULT_CSS = "Pager { overflow-x: hidden; overflow-y: scroll; scrollbar-size-vertical: 1; }"

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        super().__init__()
        self.blocks = list(blocks)
        self._first = 0  # blocks before this one are not laid out
        self._laid: list[tuple[Block, list[Strip]]] = []
        self._tops = [0]
        self._chosen: Block | None = None

    @property
    def rows_below(self) -> int:
        return max(0, self._tops[-1] - self.scroll_offset.y - self.size.height)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """So that a dialog has its height in its first frame."""
        return sum(len(block.rows(max(width - self.styles.scrollbar_size_vertical, 1))) for block in self.blocks)

    def on_resize(self) -> None:
        self.lay_out()

    def lay_out(self) -> None:
        if (width := self.scrollable_content_region.width) > 0:
            self._laid = [(block, block.rows(width)) for block in self.blocks[self._first :]]
            self._tops = [0, *accumulate(len(rows) for _, rows in self._laid)]
            self.virtual_size = Size(width, self._tops[-1])
            self.refresh()

    def render_line(self, y: int) -> Strip:
        width, look = self.size.width, self.rich_style
        if (found := self._at(y)) is None:
            return Strip.blank(width, look)
        block, rows, offset = found
        if block is self._chosen and not offset and self.has_focus:
            look += Style(reverse=True)
        return rows[offset].adjust_cell_length(width).apply_style(look)

    def _at(self, y: int) -> tuple[Block, list[Strip], int] | None:
        y += self.scroll_offset.y
        index = bisect_right(self._tops, y) - 1
        return (*self._laid[index], y - self._tops[index]) if 0 <= index < len(self._laid) else None


class Transcript(Pager):
    """Follows its end until the user scrolls away, and lays out earlier blocks when they scroll to the top."""

    BINDINGS: ClassVar = [
        Binding("up", "choose(-1)"),
        Binding("down", "choose(1)"),
        Binding("enter,space", "toggle_chosen"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._following = True
        self._due = False
        self._pause = _FRAME

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self.touch()

    def clear(self) -> None:
        self.blocks, self._first, self._chosen = [], 0, None
        self.follow()

    def follow(self) -> None:
        self._following = True
        self.touch()

    def touch(self) -> None:
        """Say that a block has changed. Changes are drawn together, however fast they come."""
        if not self._due:
            self._due = True
            self.set_timer(self._pause, self._draw)

    def _draw(self) -> None:
        self._due, began = False, time.monotonic()
        self.lay_out()
        self._pause = min(max(_FRAME, 3 * (time.monotonic() - began)), 1)  # leave most of the time to the keyboard

    def lay_out(self) -> None:
        following = self._following
        if following:
            first = max(len(self.blocks) - _PAGE - self.size.height, 0)
            for block in self.blocks[self._first : first]:
                block.forget()
            self._first = first
        super().lay_out()
        if following:
            self.scroll_end(animate=False, immediate=True, force=True)
        self._following = following

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = new_value >= self.max_scroll_y
        if new_value < 1 and self._first and not self._following:
            self.call_later(self._show_earlier)

    def _show_earlier(self) -> None:
        if self._first and self.scroll_y < 1:
            height, self._first = self._tops[-1], max(self._first - _PAGE, 0)
            self.lay_out()
            self.scroll_to(y=self._tops[-1] - height, animate=False, immediate=True, force=True)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (found := self._at(offset.y)) and isinstance(found[0], Folded) and not found[2]:
            self._toggle(found[0])

    def on_focus(self) -> None:
        self._chosen = next(reversed(self._folded()), None)
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def action_choose(self, step: int) -> None:
        folded = self._folded()
        at = folded.index(self._chosen) + step if isinstance(self._chosen, Folded) and self._chosen in folded else -1
        if 0 <= at < len(folded):
            self._chosen = folded[at]
            self._reveal(folded[at])
        else:
            self.scroll_relative(y=step * self.size.height // 2, animate=False)

    def action_toggle_chosen(self) -> None:
        if isinstance(self._chosen, Folded):
            self._toggle(self._chosen)

    def toggle_latest(self) -> None:
        if folded := self._folded():
            self._toggle(folded[-1])

    def _folded(self) -> list[Folded]:
        return [block for block, _ in self._laid if isinstance(block, Folded)]

    def _toggle(self, block: Folded) -> None:
        block.toggle()
        self._chosen, self._following = block, False
        self.lay_out()
        self._reveal(block)

    def _reveal(self, block: Block) -> None:
        for (each, rows), top in zip(self._laid, self._tops, strict=False):
            if each is block:
                region = Region(0, top, 1, min(len(rows), self.size.height))
                self.scroll_to_region(region, animate=False, immediate=True, force=True)
        self._following = not self.rows_below
        self.refresh()
