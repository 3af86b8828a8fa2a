"""One running sandbox, and the runtime's side of the executor's protocol.

The executor sits beside untrusted commands, so its replies are bounded and checked like any other outside input.
"""

import asyncio
import contextlib
import errno
import marshal
import os
import select
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pinfold_sandbox import bubblewrap
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.launch import Command, Launched, Word, landlock_guards_sockets, memory_file
from pinfold_sandbox.places import EXECUTOR
from pinfold_sandbox.plan import Plan

Identity = tuple[int, int]  # device and inode
_MAX_REQUEST = 200_000
_PATIENCE = 60.0  # seconds that the executor may take over one request


class PathChangedError(SandboxError):
    """Something that the plan names was replaced while the sandbox started."""


class _Reply(NamedTuple):
    number: int
    fds: list[int]


class Process:
    """A command in the sandbox, with everything that it starts."""

    def __init__(self, sandbox: "Sandbox", number: int, background: bool) -> None:
        self._sandbox = sandbox
        self._number = number
        self.background = background
        self.exit_code: int | None = None  # 128 + N after signal N
        self.exited = asyncio.Event()
        self.all_gone = False
        self.timer: asyncio.Task[None] | None = None

    async def wait(self, seconds: float) -> bool:
        """Returns whether it exited in time. Time that runs out while it is frozen starts again after the thaw."""
        while not await self._exits_within(seconds):
            if not self._sandbox.frozen():
                return False
            while self._sandbox.frozen() and not await self._exits_within(0.1):
                pass
        return True

    async def _exits_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.exited.wait()
        return self.exited.is_set()

    async def signal(self, number: int, *, group: bool = True) -> None:
        await self._tell("signal", int(number), group)

    async def end(self) -> None:
        """Kill whatever is left of it, and wait until that has gone."""
        await self._tell("end")
        self.all_gone = True
        await self.exited.wait()

    async def stop(self, grace: float = 1.0) -> None:
        """Ask it to end, then make it."""
        try:
            await self.signal(signal.SIGTERM)
            await self._exits_within(grace)
        finally:
            await self.end()

    async def _tell(self, name: str, *arguments: object) -> None:
        if self.all_gone:
            return
        if self._sandbox.frozen():  # no one in there can hear, and thawing is not for us to do
            await self._sandbox.close()
        else:
            try:
                await self._sandbox.request(name, self._number, *arguments)
            except SandboxError:
                await self._sandbox.close()


class Sandbox:
    def __init__(
        self,
        plan: Plan,
        python: str,
        seccomp: bytes,
        launch: Callable[[Command, list[int]], Launched],
        frozen: Callable[[], bool],
    ) -> None:
        """Start bubblewrap. Call `configure` next."""
        self.plan = plan
        self.python = python
        self.frozen = frozen
        self.digest = plan.digest()
        self.alive = True
        self._loop = asyncio.get_running_loop()
        self._last_id = 0
        self._waiting: dict[int, asyncio.Future[_Reply | None]] = {}
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._processes: dict[int, Process] = {}
        self._mount_table: int | None = None
        self._upsets = select.poll()  # a change of mounts, or the executor's end
        self._disturbed = False
        self.had_background = False
        self.notices: list[str] = []  # why commands were ended
        self.proc = -1  # a descriptor of its /proc
        program = bubblewrap.find(bubblewrap.writable_places(plan))
        fds: list[int] = []

        def descriptor(data: bytes) -> int:
            fds.append(memory_file(data))
            return fds[-1]

        words = bubblewrap.arguments(plan, seccomp, descriptor, as_root=os.geteuid() == 0)
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        fds.append(theirs.detach())
        devices = [mount.source for mount in plan.mounts if mount.kind == "device"]
        inside: list[Word] = [python, "-I", "-S", "-B", EXECUTOR, fds[-1]]
        self._launch = launch(Command(program, words, inside, devices), fds)
        self._loop.add_reader(self._channel, self._receive)
        self._upsets.register(self._channel, select.POLLHUP)  # the event loop may not have run since

    async def configure(
        self, shown: Mapping[str, Identity], hidden: Mapping[str, Identity], rlimits: list[tuple[int, int, int]]
    ) -> None:
        """Have the executor confirm that the host's files `shown` are mounted, and that those `hidden` are not."""
        variables = {os.fsencode(name): os.fsencode(value) for name, value in self.plan.environment}
        paths = [{os.fsencode(path): tuple(group[path]) for path in group} for group in (shown, hidden)]
        fd = memory_file(marshal.dumps((variables, *paths)))
        try:
            reply = await self.request("configure", landlock_guards_sockets(), rlimits, fds=[fd], expect=2)
        except BaseException as error:
            said = await self.close()
            if isinstance(error, OSError) and error.errno == errno.ESTALE:
                raise PathChangedError("files kept changing while the sandbox started; try again") from None
            if isinstance(error, OSError | SandboxError):
                raise self._launch.fault or SandboxError(bubblewrap.diagnose(said or str(error))) from None
            raise
        finally:
            os.close(fd)
        self._mount_table, self.proc = reply.fds
        self._upsets.register(self._mount_table, select.POLLPRI)

    def intact(self) -> bool:
        """Whether it still runs with exactly the mounts that it started with."""
        self._disturbed = self._disturbed or bool(self._upsets.poll(0))
        return self.alive and not self._disturbed

    @property
    def background(self) -> list[Process]:
        return [process for process in self._processes.values() if process.background]

    async def spawn(
        self, choices: Sequence[Sequence[str]], stdio: Sequence[int], *, terminal: str = "", background: bool = False
    ) -> Process:
        """Start the first of `choices` that can be started, in the workspace. Raises OSError if none can.

        `stdio` holds its standard output, its standard error and, if it has one, its standard input.
        """
        number = self._last_id + 1
        process = self._processes[number] = Process(self, number, background)
        self.had_background |= background
        encoded = [[os.fsencode(word) for word in argv] for argv in choices]
        try:
            await self.request("spawn", encoded, os.fsencode(terminal), background, fds=stdio)
        except asyncio.CancelledError:
            await process.end()
            raise
        except BaseException:
            self._processes.pop(number, None)
            raise
        if self.plan.limits.time:
            process.timer = asyncio.create_task(self._enforce_time(process, self.plan.limits.time))
        return process

    async def _enforce_time(self, process: Process, seconds: float) -> None:
        if not await process.wait(seconds):
            self.notices.append(f"A command was ended at the time limit (limits.time = {seconds:g} s).")
            await process.stop()

    async def stop_commands(self) -> None:
        """End every command, and leave the sandbox ready for more."""
        await self.request("end_all")

    def take_notices(self) -> list[str]:
        notices, self.notices = list(dict.fromkeys(self.notices)), []
        return notices

    async def new_socket(self, family: int) -> socket.socket:
        """A new TCP socket in the sandbox's network namespace."""
        return socket.socket(fileno=(await self.request("socket", int(family), expect=1)).fds[0])

    async def open(self, path: str, flags: int) -> int:
        """Open a regular file with the sandbox's rights, following no link. O_CREAT makes its folders too."""
        return (await self.request("open", os.fsencode(path), flags, expect=1)).fds[0]

    async def remove(self, path: str) -> None:
        """Remove a file, a link or an empty folder, following no link."""
        await self.request("remove", os.fsencode(path))

    async def terminal(self) -> tuple[int, int, str]:
        """A new pseudo-terminal of the sandbox's own: both ends, and its name there."""
        number, (master, slave) = await self.request("terminal", expect=2)
        return master, slave, f"/dev/pts/{number}"

    async def request(self, name: str, *arguments: Any, fds: Sequence[int] = (), expect: int = 0) -> _Reply:
        """Send one request, and return its reply, which must carry `expect` descriptors."""
        number = self._last_id = self._last_id + 1
        data = marshal.dumps((number, name, arguments))
        if len(data) > _MAX_REQUEST:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
        future: asyncio.Future[_Reply | None] = self._loop.create_future()
        self._waiting[number] = future
        self._time(number, False)
        try:
            await self._send(data, fds)
            reply = await future if self.alive else None
        finally:
            self._timers.pop(number).cancel()
            del self._waiting[number]
        if reply and reply.number < 0:
            raise OSError(-reply.number, os.strerror(-reply.number))
        if reply and len(reply.fds) == expect:
            return reply
        for fd in reply.fds if reply else ():
            os.close(fd)
        raise SandboxError(await self.cause_of_end())

    def _time(self, request: int, was_frozen: bool) -> None:
        def run_out() -> None:
            if (frozen := self.frozen()) or was_frozen:
                self._time(request, frozen)
            else:
                self._hang_up()

        self._timers[request] = self._loop.call_later(_PATIENCE, run_out)

    async def _send(self, data: bytes, fds: Sequence[int]) -> None:
        while self.alive:
            try:
                socket.send_fds(self._channel, [data], fds) if fds else self._channel.send(data)
            except BlockingIOError:
                await asyncio.sleep(0.001)
            except OSError:
                self._hang_up()
            else:
                return

    def _receive(self) -> None:
        while self.alive:
            fds: list[int] = []
            try:
                data, extras, _, _ = self._channel.recvmsg(64, socket.CMSG_SPACE(8), socket.MSG_CMSG_CLOEXEC)
                fds = [fd for _, _, rights in extras for fd in memoryview(rights).cast("i")]
                kind, request, number = data.split()
                if self._dispatch(kind, int(request), int(number), fds):
                    fds = []
            except BlockingIOError:
                return
            except (OSError, ValueError):
                self._hang_up()
            finally:
                for fd in fds:
                    os.close(fd)

    def _dispatch(self, kind: bytes, request: int, number: int, fds: list[int]) -> bool:
        """Returns whether someone took the descriptors."""
        if kind not in (b"done", b"fail", b"exit", b"gone") or not 0 <= number < 1 << 20:
            raise ValueError("not a reply")
        if kind in (b"exit", b"gone"):
            if process := self._processes.pop(request, None):
                process.exit_code, process.all_gone = number, kind == b"gone"
                process.exited.set()
        elif (future := self._waiting.get(request)) and not future.done():
            future.set_result(_Reply(number, fds) if kind == b"done" else _Reply(-(number or errno.EIO), []))
            return kind == b"done"
        return False

    def _hang_up(self) -> None:
        """The executor exits when the channel closes, and the kernel then ends all else in the sandbox."""
        if not self.alive:
            return
        self.alive = False
        self._loop.remove_reader(self._channel)
        self._upsets.unregister(self._channel)
        self._channel.close()
        if self._mount_table is not None:
            self._upsets.unregister(self._mount_table)
            os.close(self._mount_table)
        for future in self._waiting.values():
            if not future.done():
                future.set_result(None)
        for process in self._processes.values():
            process.exited.set()
        self._processes.clear()

    async def close(self) -> str:
        """End everything in it, and return whatever bubblewrap or the executor last said."""
        self._hang_up()
        return await self._launch.finish(at_once=self.frozen())

    async def cause_of_end(self) -> str:
        said = (await self.close()).strip().rpartition("\n")[2]
        cause = said or "its first process was killed or stopped answering; the next call starts a new one"
        return f"the sandbox ended: {cause}"
