"""The prompt, and the status line beneath it."""

from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import TextArea

from pinfold.base.text import printable
from pinfold.providers.catalogue import dollars, price_key
from pinfold.tui.rows import BLUE, GREEN, GREY, YELLOW, row
from pinfold.tui.seat import Seat

_Parts = tuple[tuple[str, str], ...]


class Prompt(TextArea):
    DEFAULT_CSS = """
    Prompt, Prompt:focus { height: auto; max-height: 10; padding: 0 1; background: $background;
        border: round $panel-lighten-2; scrollbar-size-vertical: 1; }
    Prompt:focus { border: round $primary; }
    """

    class Sent(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self) -> None:
        super().__init__(placeholder="Say what the agent should do, or /help", highlight_cursor_line=False)
        self.cursor_blink = False
        self._sent = [""]  # the empty prompt, and then the latest first

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            self._send()
        elif event.key in ("ctrl+j", "shift+enter"):
            self.insert("\n")
        elif event.key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(1)
        elif event.key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(-1)
        else:
            return
        event.prevent_default()
        event.stop()

    def _send(self) -> None:
        if self.text.strip():
            self._sent = [*dict.fromkeys(("", self.text, *self._sent))]
            self.post_message(self.Sent(self.text))
            self.clear()

    def _recall(self, step: int) -> None:
        """Never over a draft."""
        if self.text in self._sent and 0 <= (place := self._sent.index(self.text) + step) < len(self._sent):
            self.text = self._sent[place]
            self.move_cursor(self.document.end)

    def on_paste(self, event: events.Paste) -> None:
        # What is pasted often comes from a file or a log, and the editor would draw it as it is.
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))

    def give_back(self, text: str) -> None:
        """Return a prompt that was not taken, ahead of whatever has been typed since."""
        self.insert(text, (0, 0))


class Status(Widget):
    DEFAULT_CSS = "Status { height: 1; background: $panel; padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._sides: tuple[_Parts, _Parts] = ((), ())

    def show(self, seat: Seat, doing: str, children: int) -> None:
        tokens, cost = seat.spent
        left: list[tuple[str, str]] = [(seat.session.mode, f"bold {GREEN}")]
        if seat.session.stage_id:
            left.append(("  staged", BLUE))
        if seat.taint:
            left.append(("  tainted", f"bold {YELLOW}"))
        left += [(f"  {name}", GREY) for name in (price_key(seat.provider), seat.agent) if name]
        right = [(f"  {doing}", YELLOW)] if doing else []
        if children:
            right.append((f"  {children} child{'ren' * (children > 1)}", BLUE))
        right.append((f"  {_short(tokens)} tokens" + (f"  {dollars(cost)}" if tokens and cost is not None else ""), ""))
        if (sides := (tuple(left), tuple(right))) != self._sides:
            self._sides = sides
            self.refresh()

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        right = row(max(width - 24, width // 2), *self._sides[1])  # mode, staging and taint always keep their room
        room = width - right.cell_length
        return Strip.join([row(room, *self._sides[0]).extend_cell_length(room), right]).apply_style(self.rich_style)


def _short(count: int) -> str:
    return f"{count / 1e6:.2f}M" if count >= 1e6 else f"{count / 1e3:.1f}k" if count >= 1e3 else str(count)
