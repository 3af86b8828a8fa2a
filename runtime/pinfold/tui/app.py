"""The terminal UI: a transcript, a prompt and a status line over one session."""

import asyncio
import os
import re
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.theme import Theme

from pinfold.base.errors import PinfoldError
from pinfold.base.messages import Event
from pinfold.base.text import one_line
from pinfold.tui import blocks
from pinfold.tui.asking import Asker
from pinfold.tui.commands import COMMANDS, show_help
from pinfold.tui.narration import Narrator
from pinfold.tui.pager import Transcript
from pinfold.tui.rows import BLUE, GREY, RED, YELLOW
from pinfold.tui.seat import Seat
from pinfold.tui.widgets import Prompt, Status

_THEME = Theme("pinfold", BLUE, warning=YELLOW, foreground="#dde1e6", background="#16191f", panel="#272c36")


class PinfoldApp(App[None]):
    TITLE = "pinfold"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    AUTO_FOCUS = "Prompt"
    CSS = """
    Transcript { height: 1fr; padding-left: 1; background: $background; }
    Pager { scrollbar-background: $background; scrollbar-color: $panel-lighten-2; }
    """
    BINDINGS: ClassVar = [
        Binding("escape", "interrupt"),
        Binding("ctrl+c", "interrupt(True)", priority=True),
        Binding("ctrl+o", "toggle_latest"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("f1", "help"),
        *(Binding(each.key, f"command('{name}')") for name, each in COMMANDS.items() if each.key),
    ]

    def __init__(self, seat: Seat, choose_session: bool = False) -> None:
        super().__init__()
        self.seat, self._choose_session = seat, choose_session
        self.transcript, self.prompt, self._status = Transcript(), Prompt(), Status()
        self._narrator = Narrator(self.transcript)
        self._work: asyncio.Task[None] | None = None  # a run or a command; there is one at a time
        self._conversing = False
        self._taint_told = 0
        self.animation_level = "none"
        self.register_theme(_THEME)
        self.theme = _THEME.name
        seat.ask_through(Asker(self))

    @property
    def busy(self) -> bool:
        return self._work is not None and not self._work.done()

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self.prompt, self._status)

    def on_mount(self) -> None:
        self.show_session()
        self.set_interval(0.2, self._show_status)
        if self._choose_session:
            self.action_command("resume")

    def say(self, text: str, style: str = GREY) -> None:
        self.transcript.add(blocks.note(one_line(text), style))

    def show_session(self) -> None:
        self.transcript.clear()
        self._taint_told = 0
        workspace = re.sub(rf"^{re.escape(os.path.expanduser('~'))}(?=/|$)", "~", self.seat.workspace)
        self.say(f"Session {self.seat.session.id} in {workspace}. F1 lists the keys.")
        self._narrator.replay(self.seat.history())
        self._show_status()

    def on_prompt_sent(self, message: Prompt.Sent) -> None:
        self.transcript.follow()
        typed = re.fullmatch(r"/([a-z]+)(?:[ ]+(.*))?\s*", message.text)
        name = typed[1] if typed else ""
        if name in ("quit", "exit"):
            self.exit()
        elif name == "help":
            self.action_help()
        elif name and name not in COMMANDS:
            self.say(f"There is no /{name}; /help lists the commands. To send it as a prompt, put a space first.", RED)
            self.prompt.give_back(message.text)
        else:
            words = (typed[2] or "").strip() if typed else message.text
            work = partial(COMMANDS[name].perform, self, words) if typed else partial(self.converse, words)
            if not self._start(work):
                self.prompt.give_back(message.text)

    async def converse(self, prompt: str | None) -> None:
        began = False

        def on_event(event: Event) -> None:
            nonlocal began
            if event.kind == "start":
                began = True
                if prompt is not None:
                    self.transcript.add(blocks.prompt(prompt))
            self._narrator(event)
            if event.kind == "result":
                self._show_status()

        self._conversing = True
        self._show_status()
        try:
            await self.seat.run(prompt, on_event)
        finally:
            self._conversing = False
            if prompt is not None and not began and self.is_running:
                self.prompt.give_back(prompt)

    async def stop_work(self) -> None:
        if self._work:
            self._cancel()
            await asyncio.wait([self._work])

    async def on_unmount(self) -> None:
        await self.stop_work()

    def action_command(self, name: str) -> None:
        self._start(partial(COMMANDS[name].perform, self, ""))

    def action_help(self) -> None:
        self.run_worker(show_help(self))

    def action_interrupt(self, clears: bool = False) -> None:
        if self._conversing:
            self._cancel()
        elif len(self.screen_stack) > 1:
            self.simulate_key("escape")
        elif clears and self.prompt.text:
            self.prompt.clear()
        elif clears:
            self.say("Ctrl+Q or /quit ends Pinfold.")
        else:
            self.prompt.focus()

    def action_toggle_latest(self) -> None:
        self.transcript.toggle_latest()

    def action_page(self, direction: int) -> None:
        for view in self.screen.query("Pager, OptionList"):
            view.scroll_relative(y=direction * max(view.size.height - 1, 1), animate=False)

    def _cancel(self) -> None:
        if self._work and not self._work.cancelling():  # a second one must not cut the cleaning up short
            self._work.cancel()

    def _start(self, work: Callable[[], Awaitable[None]]) -> bool:
        if self.busy:
            self.say("Still working; wait for the end, or interrupt with Esc.", YELLOW)
            return False
        self._work = asyncio.create_task(self._perform(work))
        return True

    async def _perform(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except (PinfoldError, OSError) as error:
            self.say(str(error), RED)
        except Exception as error:  # the session is on disk, and the user may have a prompt half written
            self.say(f"A fault in Pinfold: {error!r}", RED)
        finally:
            self._show_status()

    def _show_status(self) -> None:
        for source in self.seat.taint[self._taint_told :]:
            self.say(f"Tainted by {source}: calls that send or change things may now ask first.", YELLOW)
        self._taint_told = len(self.seat.taint)
        doing = "working, Esc stops" if self._conversing else ""
        if self._conversing and self._work and self._work.cancelling():
            doing = "stopping"
        self._status.show(self.seat, doing, len(self._narrator.children))


async def run_app(seat: Seat, resume: str | None) -> None:
    """`resume` is a session's id, or empty to choose one. What keeps the first session from opening is raised."""
    app = PinfoldApp(seat, choose_session=resume == "")
    try:
        await seat.open(resume)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
        await app.run_async()
    finally:
        await app.stop_work()
        await seat.close()
    if app.return_code:
        raise PinfoldError("the terminal UI failed; your session is stored, and `pinfold --resume` lists it")
