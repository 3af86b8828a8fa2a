"""Start bubblewrap, from a thread that lives exactly as long as it does."""

import asyncio
import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, Protocol

from pinfold_sandbox import kernel
from pinfold_sandbox.errors import SandboxError

_HEAD_START = 0.005  # seconds
_CLONE_NEWNS = 0x20000
_MS_RDONLY, _MS_NOSUID, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 2, 32, 1 << 12, 1 << 14, 1 << 19
_LANDLOCK_CREATE_RULESET = 444
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")  # bubblewrap's --dev


@cache
def landlock_version() -> int:
    import ctypes

    return max(0, int(ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)))


def landlock_guards_sockets() -> bool:
    return landlock_version() >= 9


def _protect_devices(granted: Sequence[str]) -> None:
    """Root owns /dev/null, so even without capabilities it could chmod the host's through the sandbox's.

    Binding from a read-only mount prevents that. The mounts made here exist for this thread and its children only.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    # Root in a container may lack the right to do this; `pinfold doctor` then says so.
    if libc.unshare(_CLONE_NEWNS) == 0 and libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None) == 0:
        for path in map(os.fsencode, (*_DEVICES, *granted)):
            if libc.mount(path, path, None, _MS_BIND, None) == 0:
                libc.mount(None, path, None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | _MS_NOSUID, None)


def memory_file(data: bytes) -> int:
    fd = kernel.memfd_create("pinfold")
    os.pwrite(fd, data, 0)
    return fd


Word = str | int  # a number is a descriptor that bubblewrap inherits


def _spelt(word: Word) -> bytes:
    return os.fsencode(str(word))


class Command(NamedTuple):
    program: str
    options: Sequence[Word]
    inside: Sequence[Word]
    devices: Sequence[str] = ()
    umask: int = -1  # that of this process


class Launched(Protocol):
    fault: SandboxError | None

    async def finish(self, *, at_once: bool) -> str: ...


class Launch:
    """`--die-with-parent` follows the thread that started bubblewrap, so that thread stays and waits for it."""

    def __init__(self, command: Command, fds: list[int], place: Callable[[int], None]) -> None:
        """Takes over `fds`, which the child inherits. `place` gets its pid before it does anything."""
        self._loop = asyncio.get_running_loop()
        self._process: subprocess.Popen[bytes] | None = None
        self._started = threading.Event()
        self._placed = asyncio.Event()  # the same, for the event loop
        self._said = ""
        self._ended = asyncio.Event()
        self.fault: SandboxError | None = None
        try:
            threading.Thread(target=self._run, args=(command, fds, place), name="pinfold-sandbox", daemon=True).start()
        except RuntimeError as error:
            for fd in fds:
                os.close(fd)
            raise SandboxError(f"the sandbox did not start ({error}); this account has too many processes") from None
        # Beside a busy event loop, that thread would wait its turn for the interpreter after each system call.
        self._started.wait(_HEAD_START)

    def _run(self, command: Command, fds: list[int], place: Callable[[int], None]) -> None:
        try:
            if os.geteuid() == 0:
                _protect_devices(command.devices)
            self._spawn(command, fds, place)
        except OSError as error:
            self._said = f"{command.program}: {error.strerror}"
        except SandboxError as error:
            self.fault = error
        finally:
            while fds:
                os.close(fds.pop())
            self._started.set()
            self._announce(self._placed)
        if self._process and self._process.stderr:
            with self._process:
                self._said = self._process.stderr.read(4096).decode(errors="replace") or self._said
        self._announce(self._ended)

    def _announce(self, event: asyncio.Event) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(event.set)

    def _spawn(self, command: Command, fds: list[int], place: Callable[[int], None]) -> None:
        fds.append(options := memory_file(b"".join(_spelt(word) + b"\0" for word in command.options)))
        # bubblewrap reads a second list of options from this pipe, so it waits until the pipe is closed.
        readable, writable = os.pipe()
        fds.append(readable)
        with open(writable, "wb"):
            # An empty environment, since --clearenv would leave ours readable in /proc.
            self._process = subprocess.Popen(
                [command.program, "--args", str(options), "--args", str(readable), *map(_spelt, command.inside)],
                env={},
                cwd="/",
                pass_fds=fds,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
                umask=command.umask,
            )
            os.close(fds.pop())
            try:
                place(self._process.pid)
            except BaseException:
                self._process.kill()
                raise

    async def pid(self) -> int:
        """That of bubblewrap, once it has been placed. Raises SandboxError if it did not get that far."""
        await self._placed.wait()
        if self.fault or not self._process:
            raise self.fault or SandboxError(f"the sandbox did not start ({self._said}); see `pinfold doctor`")
        return self._process.pid

    async def finish(self, *, at_once: bool) -> str:
        """Wait until every process of the sandbox has gone, by force if need be. Returns its last words."""
        for seconds in (0 if at_once else 3, 3):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._ended.wait()
                    break
            self._started.wait()
            if self._process:
                self._process.kill()
        return self._said
