"""The tools that reach past the sandbox. Each is narrow, and those that act are always put to a person."""

import asyncio
import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, PrivateAttr, StrictInt

from pinfold.base.errors import ToolError
from pinfold.base.supplied import Traits
from pinfold.base.text import one_line
from pinfold.tools.arguments import Tool, Word
from pinfold.tools.call import Bench, Outcome, Preview
from pinfold.tools.commands import FLOODED, TIMED_OUT, with_note
from pinfold.tools.output import Capture
from pinfold_authority.authority import Authority
from pinfold_sandbox import kernel
from pinfold_sandbox.furnishings import account_name

if TYPE_CHECKING:
    import psutil

_MAX_LISTED = 200


def _is_ours(process: "psutil.Process") -> bool:
    """All three ids, so that a set-user-id program that this account started is not."""
    return set(process.uids()) == {os.geteuid()}


def _start_tick(pid: int) -> str:
    """With the boot's id, this tells a process from any other that has had its number."""
    with open(f"/proc/{pid}/stat", "rb") as stat, open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{stat.read().rpartition(b')')[2].split()[19].decode()} of boot {boot.read(8)}"


class ListProcesses(Tool):
    """List this account's processes on the host, outside the sandbox, largest first. Their arguments are not shown."""

    name = "process.list"
    effect = "none"

    named: str = Field("", description="Only those whose name holds this text.")

    async def run(self, bench: Bench) -> Outcome:
        return Outcome(True, await asyncio.to_thread(self._table))

    def _table(self) -> str:
        import psutil

        rows = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
                if _is_ours(process) and self.named in process.name() and (memory := process.memory_info().rss):
                    started = datetime.fromtimestamp(process.create_time()).strftime("%Y-%m-%d %H:%M")
                    cpu = sum(process.cpu_times()[:2])
                    rows.append(
                        (memory, f"{pid}\t{started}\t{cpu:.0f} s\t{memory >> 20} MiB\t{one_line(process.name())}")
                    )
        lines = [line for _, line in sorted(rows, reverse=True)[:_MAX_LISTED]]
        more = [f"[and {len(rows) - len(lines)} smaller ones]"] * (len(rows) > len(lines))
        return "\n".join(["pid\tstarted\tcpu\tmemory\tname", *lines, *more])


class KillProcess(Tool):
    """Send a signal to one of this account's processes on the host, outside the sandbox. The user is always asked.
    For a background command of your own, use shell.stop.
    """

    name = "process.kill"
    effect = "none"
    traits = Traits(changes=True)

    pid: StrictInt = Field(gt=1, lt=1 << 22)
    signal: Literal["TERM", "INT", "HUP", "KILL"] = "TERM"
    _identity: str = PrivateAttr("")
    _command: str = PrivateAttr("")

    def bind(self, authority: Authority) -> Self:
        self._identity, self._command = self._examine()
        return self

    def _examine(self) -> tuple[str, str]:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            identity, process = _start_tick(self.pid), psutil.Process(self.pid)
            if _is_ours(process) and self.pid != os.getpid() and (words := process.cmdline()):
                return identity, shlex.join(words)[:2000]
        raise ValueError(f"{self.pid} is not a running process of this account's, or it is Pinfold itself")

    def show(self, preview: Callable[[str], Preview]) -> str:
        return f"send SIG{self.signal} to process {self.pid} (started at tick {self._identity}):\n{self._command}"

    async def run(self, bench: Bench) -> Outcome:
        try:
            # The descriptor holds on to the process, so the one that is checked is the one that gets the signal.
            handle = kernel.pidfd_open(self.pid)
            try:
                if self._examine()[0] != self._identity:
                    raise ProcessLookupError
                kernel.pidfd_send_signal(handle, signal.Signals[f"SIG{self.signal}"])
            finally:
                os.close(handle)
        except (ProcessLookupError, ValueError):
            raise ToolError(f"process {self.pid} ended before the signal was sent") from None
        except OSError as error:
            raise ToolError(f"process {self.pid} could not be signalled: {error.strerror}") from None
        return Outcome(True, f"Sent SIG{self.signal} to process {self.pid}.")


class HostExec(Tool):
    """Run one of the administrator's named commands on the host, outside the sandbox. The user is always asked."""

    name = "host.exec"
    effect = "none"
    traits = Traits(changes=True)

    command: str
    values: dict[str, Word | StrictInt] = Field({}, description="The command's arguments, by name.")
    _argv: list[str] = PrivateAttr([])

    @classmethod
    def particulars(cls, authority: Authority) -> str | None:
        listed = (f"\n{each.name} ({each.usage}) {each.description}" for each in authority.host_commands)
        return "".join(listed) or None

    def bind(self, authority: Authority) -> Self:
        self._argv = self._look_up(authority)[0]
        return self

    def _look_up(self, authority: Authority) -> tuple[list[str], float]:
        listed = {each.name: each for each in authority.host_commands}
        if self.command not in listed:
            raise ValueError(f"the administrator lists no such command; there are: {', '.join(listed) or 'none'}")
        return listed[self.command].argv(self.values), listed[self.command].timeout

    def show(self, preview: Callable[[str], Preview]) -> str:
        return f"{shlex.join(self._argv)}\n# on the host, outside the sandbox, as {account_name()}"

    async def run(self, bench: Bench) -> Outcome:
        try:
            argv, seconds = self._look_up(bench.authority)
        except ValueError as error:
            raise ToolError(str(error)) from None
        if argv != self._argv:
            raise ToolError("the administrator changed this command after it was shown; make the call again")
        # Nothing that an agent can write has a say: not the folder, the PATH or any other variable.
        environment = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        environment |= {"HOME": bench.authority.facts.home, "USER": account_name(), "LOGNAME": account_name()}
        with contextlib.closing(Capture(bench.outputs, lambda: None)) as capture:
            try:
                process = await asyncio.create_subprocess_exec(
                    *argv,
                    cwd="/",
                    env=environment,
                    start_new_session=True,
                    stdin=subprocess.DEVNULL,
                    stdout=capture.writable,
                    stderr=capture.writable,
                )
            except OSError as error:
                raise ToolError(f"{argv[0]} could not be started: {error.strerror}") from None
            finally:
                os.close(capture.writable)
            code = await _finish(process, seconds)
            capture.read()
        note = FLOODED if capture.flooded else f"[timed out after {seconds:g} s]" if code is None else ""
        return Outcome(code == 0, with_note(capture.take(), note), TIMED_OUT if code is None else code)


async def _finish(process: asyncio.subprocess.Process, seconds: float) -> int | None:
    try:
        async with asyncio.timeout(seconds):
            code = await process.wait()
            return code if code >= 0 else 128 - code
    except TimeoutError:
        return None
    finally:
        # SIGTERM first, since sudo can pass that on to a command that this account may not signal.
        for number in (signal.SIGTERM, signal.SIGKILL):
            if process.returncode is None:
                with contextlib.suppress(OSError, TimeoutError):
                    os.killpg(process.pid, number)
                    await asyncio.wait_for(process.wait(), 2)


TOOLS: tuple[type[Tool], ...] = (ListProcesses, KillProcess, HostExec)
