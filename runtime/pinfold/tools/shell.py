"""The `shell.*` tools."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from pinfold.base.errors import ToolError
from pinfold.base.text import one_line
from pinfold.tools import commands
from pinfold.tools.arguments import Tool, Word
from pinfold.tools.call import Bench, Outcome, Preview, Touch, asked_ahead
from pinfold_authority.shell_rules import analysis_of

Paths = Annotated[list[Word], Field(default_factory=list, max_length=32)]


class Exec(Tool):
    """Run a bash command in the sandbox, from the workspace's root, with no standard input. Each call is a new
    shell, but /tmp and the home folder last. Processes that it leaves running are ended, unless background is true.
    """

    name = "shell.exec"
    effect = "write"

    command: Word
    timeout: float = Field(120, gt=0, le=86_400, description="Seconds; 120 by default.")
    background: bool = Field(False, description="Return at once with an id, and let it run, as for a server.")
    read: Paths = Field(description="Closed paths that it needs to read. The user is asked.")
    write: Paths = Field(description="Closed paths that it needs to write; end a new folder's name with /.")
    net: Paths = Field(description="Hosts that it needs to reach, as host or host:port. The user is asked.")

    def touches(self) -> Sequence[Touch]:
        return (Touch("shell", self.command), *asked_ahead(self.read, self.write, self.net))

    def show(self, preview: Callable[[str], Preview]) -> str:
        return self.command + "\n# left running in the background" * self.background

    async def run(self, bench: Bench) -> Outcome:
        bash = commands.system_program(bench.sandbox, "bash")
        if not bash:
            raise ToolError("bash is not installed on this machine, and commands are judged as bash reads them")
        # Plain words skip bash. If that fails to start, bash gives the usual message or runs the script.
        direct = analysis_of(self.command).argv
        choices = [*([direct] if direct else []), (bash, "-c", "--", self.command, "bash")]
        if not self.background:
            return await commands.run(bench.sandbox, choices, bench.outputs, self.timeout)
        bench.background.require_room()
        process, capture = await commands.start(bench.sandbox, choices, bench.outputs, background=True)
        name = bench.background.add(self.command, process, capture).name
        return Outcome(True, f"Started {name} in the background. Use shell.read for its output, shell.stop to end it.")


class ListBackground(Tool):
    """List the background commands, with their ids and whether they still run."""

    name = "shell.list"
    effect = "none"

    async def run(self, bench: Bench) -> Outcome:
        lines = [f"{c.name}  {c.status()}  {one_line(c.line[:200])}" for c in bench.background.commands.values()]
        return Outcome(True, "\n".join(lines) or "There are no background commands.")


class ReadBackground(Tool):
    """Return what a background command has printed since it was last read."""

    name = "shell.read"
    effect = "none"

    id: str
    wait: float = Field(0, ge=0, le=3600, description="Seconds to wait for it to end first.")

    async def run(self, bench: Bench) -> Outcome:
        command = bench.background.find(self.id)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.wait):
                await command.process.exited.wait()
        news = command.news()
        return Outcome(True, news, command.process.exit_code, news)


class StopBackground(Tool):
    """End a background command and all that it started, and return its last output."""

    name = "shell.stop"
    effect = "none"

    id: str

    async def run(self, bench: Bench) -> Outcome:
        command = bench.background.find(self.id)
        await command.process.stop()
        return Outcome(True, command.news())
