"""A session's background commands."""

from pinfold.base.errors import ToolError
from pinfold.tools.commands import FLOODED, with_note
from pinfold.tools.output import Capture
from pinfold_sandbox.sandbox import Process

MAX_RUNNING = 32
_MAX_REMEMBERED = 128


class Command:
    def __init__(self, name: str, line: str, process: Process, capture: Capture) -> None:
        self.name = name
        self.line = line
        self.process = process
        self.capture = capture
        self.end_told = False

    @property
    def running(self) -> bool:
        return not self.process.exited.is_set()

    def status(self) -> str:
        if self.running:
            return "running"
        self.end_told = True
        code = self.process.exit_code
        return "ended with its sandbox" if code is None else f"ended with exit code {code}"

    def news(self) -> str:
        self.capture.read()
        output = with_note(self.capture.take(), FLOODED if self.capture.flooded else "")
        return with_note(output, f"[{self.name}: {self.status()}]")


class Background:
    def __init__(self) -> None:
        self.commands: dict[str, Command] = {}
        self._count = 0

    def require_room(self) -> None:
        if sum(command.running for command in self.commands.values()) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} background commands are running; end one with shell.stop first")

    def add(self, line: str, process: Process, capture: Capture) -> Command:
        if len(self.commands) >= _MAX_REMEMBERED:
            self.commands.pop(next(name for name, old in self.commands.items() if not old.running)).capture.close()
        self._count += 1
        command = Command(f"bg{self._count}", line, process, capture)
        self.commands[command.name] = command
        return command

    def find(self, name: str) -> Command:
        if name not in self.commands:
            raise ToolError(f"there is no background command {name[:40]!r}; shell.list shows them")
        return self.commands[name]

    def endings(self) -> list[str]:
        """A line for each command that ended since anyone last looked."""
        ended = [each for each in self.commands.values() if not each.running and not each.end_told]
        return [f"Background command {each.name} {each.status()}." for each in ended]

    def close(self) -> None:
        for command in self.commands.values():
            command.capture.close()
