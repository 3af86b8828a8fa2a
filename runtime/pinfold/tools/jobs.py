"""The `job.*` tools."""

from collections.abc import Callable, Sequence

from pydantic import Field

from pinfold.tools.arguments import Tool, Word
from pinfold.tools.call import Bench, Outcome, Preview, Touch, asked_ahead
from pinfold.tools.shell import Paths


class Submit(Tool):
    """Queue a long bash command as a job that outlives this session, and return its id. It runs later under the same
    policy, in a sandbox of its own, with another /tmp.
    """

    name = "job.submit"
    effect = "none"

    command: Word = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, description="Seconds; no limit by default.")
    repeatable: bool = Field(False, description="It is safe to run again if it is cut off.")
    read: Paths = Field(description="As for shell_exec.")
    write: Paths = Field(description="As for shell_exec.")
    net: Paths = Field(description="As for shell_exec.")

    def touches(self) -> Sequence[Touch]:
        needs = asked_ahead(self.read, self.write, self.net)
        return (Touch("shell", self.command), *needs, Touch("tool", "shell.exec"))

    def show(self, preview: Callable[[str], Preview]) -> str:
        return f"{self.command}\n# as a job, which outlives this session"

    async def run(self, bench: Bench) -> Outcome:
        needs = {"read": self.read, "write": self.write, "net": self.net}
        return Outcome(True, bench.jobs().submit(self.command, needs, self.timeout, self.repeatable))


class List(Tool):
    """List the jobs that this session made, with their states."""

    name = "job.list"
    effect = "none"

    async def run(self, bench: Bench) -> Outcome:
        return Outcome(True, bench.jobs().listing())


class Show(Tool):
    """Return a job's state and the end of its output."""

    name = "job.show"
    effect = "none"

    id: str
    wait: float = Field(0, ge=0, le=3600, description="Seconds to wait for it to end first.")

    async def run(self, bench: Bench) -> Outcome:
        return Outcome(True, await bench.jobs().report(self.id, self.wait))


class Cancel(Tool):
    """End a job that this session made."""

    name = "job.cancel"
    effect = "none"

    id: str

    async def run(self, bench: Bench) -> Outcome:
        return Outcome(True, bench.jobs().cancel(self.id))


TOOLS: tuple[type[Tool], ...] = (Submit, List, Show, Cancel)
