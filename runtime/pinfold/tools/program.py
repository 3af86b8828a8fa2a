"""`shell.exec` without a model: a program on this process's input and output, or a job's, which writes to a log."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from pinfold.base.errors import ToolError
from pinfold.base.supplied import Traits
from pinfold.tools.call import Bench, Effect, Outcome, Preview, Touch, asked_ahead
from pinfold.tools.commands import system_program
from pinfold_sandbox.attach import run_attached

_TAIL = 8192
_DRAIN = 1  # seconds to read what is still in the pipe


class Program:
    name: ClassVar[str] = "shell.exec"
    effect: ClassVar[Effect] = "write"
    traits: ClassVar[Traits] = Traits()
    implied: ClassVar[Mapping[str, object]] = {"background": False}  # for rules that test shell.exec's arguments

    def __init__(self, argv: Sequence[str], needs: Mapping[str, Sequence[str]]) -> None:
        """`needs` holds what it asks for ahead, under "read", "write" and "net"."""
        self._argv = argv
        self._needs = {kind: list(needs.get(kind, ())) for kind in ("read", "write", "net")}
        self._line = shlex.join(argv)

    def arguments(self) -> dict[str, object]:
        return {"command": self._line, **{kind: targets for kind, targets in self._needs.items() if targets}}

    def touches(self) -> Sequence[Touch]:
        return (Touch("shell", self._judged()), *asked_ahead(**self._needs))

    def _judged(self) -> str:
        # Quoted, so that a program named like an assignment or a keyword is judged as the program that it is.
        program = "'" + self._argv[0].replace("'", "'\\''") + "'"
        return f"{program} {shlex.join(self._argv[1:])}"

    def _choices(self, bench: Bench) -> list[Sequence[str]]:
        # Where the program cannot be started, the shell says why and gives the usual exit code.
        return [self._argv, ["/bin/sh", "-c", 'exec "$@"', "pinfold", *self._argv]]

    def show(self, preview: Callable[[str], Preview]) -> str:
        return self._line

    async def run(self, bench: Bench) -> Outcome:
        try:
            code, errors, lost = await run_attached(bench.sandbox, self._choices(bench))
        except OSError as error:
            raise ToolError(f"the command could not be started: {error.strerror}") from None
        if code is None:
            raise ToolError(await bench.sandbox.cause_of_end())
        if lost:
            raise ToolError(f"the command ran, but its output could not be written: {lost}")
        return Outcome(code == 0, "", code, errors.decode(errors="replace"))


class LoggedProgram(Program):
    """`command` is a program with its arguments, or a bash line. `log` gets its output as it comes, redacted."""

    implied: ClassVar[Mapping[str, object]] = {}  # a job is in neither the foreground nor the background

    def __init__(
        self, command: Sequence[str] | str, needs: Mapping[str, Sequence[str]], log: Callable[[bytes], object]
    ) -> None:
        super().__init__(() if isinstance(command, str) else command, needs)
        self._line = command if isinstance(command, str) else self._line
        self._log = log
        self._tail = b""

    def _judged(self) -> str:
        return super()._judged() if self._argv else self._line

    def _choices(self, bench: Bench) -> list[Sequence[str]]:
        if self._argv:
            return super()._choices(bench)
        if bash := system_program(bench.sandbox, "bash"):
            return [(bash, "-c", "--", self._line, "bash")]
        raise ToolError("bash is not installed on this machine, and commands are judged as bash reads them")

    async def run(self, bench: Bench) -> Outcome:
        loop, closed, redacting = asyncio.get_running_loop(), asyncio.Event(), bench.outputs.redactor.stream()
        readable, writable = os.pipe()

        def read() -> None:
            if data := os.read(readable, 1 << 16):
                self._keep(redacting.feed(data))
            else:
                loop.remove_reader(readable)
                closed.set()

        async with contextlib.AsyncExitStack() as last:
            last.callback(os.close, readable)
            last.callback(lambda: self._keep(redacting.flush()))
            last.callback(loop.remove_reader, readable)
            loop.add_reader(readable, read)
            try:
                process = await bench.sandbox.spawn(self._choices(bench), [writable] * 2, background=False)
            except OSError as error:
                raise ToolError(f"the command could not be started: {error.strerror}") from None
            finally:
                os.close(writable)
            try:
                await process.exited.wait()
            except asyncio.CancelledError:
                await process.stop()  # SIGTERM first, so that it can tidy up
                raise
            finally:
                await process.end()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), _DRAIN)
        if process.exit_code is None:
            raise ToolError(await bench.sandbox.cause_of_end())
        return Outcome(process.exit_code == 0, "", process.exit_code, self._tail.decode(errors="replace"))

    def _keep(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL:]
        self._log(data)
