"""A session's own cgroup (version 2): make it, set its limits, read its counters, remove it."""

import contextlib
import errno
import fcntl
import os
import re
import threading
import time
from collections.abc import Callable

from pinfold_authority.limits import Limits

# What bubblewrap and the executor need, in each sandbox, on top of the policy's figures.
OWN_MEMORY = 8 << 20
OWN_PROCESSES = 2
NAME = "pinfold-([0-9a-f]{12,16})-[0-9a-f]{8}"  # the first number is the session's id, which is longer in a crew
_PERIOD = 100_000  # microseconds; the kernel takes no quota below 1,000
_MAX_PIDS = 1 << 22  # the kernel refuses a larger pids.max


def read(path: str) -> str:
    with open(path, errors="surrogateescape") as file:
        return file.read()


def write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def settings(limits: Limits, controllers: set[str], sandboxes: int) -> dict[str, str]:
    """The text for each of the controllers' files."""
    files = {}
    if limits.memory is not None and "memory" in controllers:
        files["memory.max"] = str(limits.memory + sandboxes * OWN_MEMORY)
        files["memory.swap.max"] = "0"  # or a hog would fill the swap instead of ending
    if limits.processes is not None and "pids" in controllers:
        files["pids.max"] = str(min(limits.processes + sandboxes * OWN_PROCESSES, _MAX_PIDS))
    if limits.cpu is not None and "cpu" in controllers:
        files["cpu.max"] = f"{max(1000, round(limits.cpu * _PERIOD))} {_PERIOD}"
    return files


def _lock(path: str) -> int:
    """A session holds this lock on its cgroup for as long as it lives."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.stat("cgroup.procs", dir_fd=fd)  # it may have been swept away before the lock was ours
    except OSError:
        os.close(fd)
        raise
    return fd


def _sweep(parent: str) -> None:
    """Remove what this account's killed sessions left. The kernel refuses for a cgroup that holds a process."""
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            with contextlib.suppress(OSError):
                path = f"{parent}/{name}"
                if re.fullmatch(NAME, name) and os.stat(path).st_uid == os.geteuid():
                    fd = _lock(path)
                    try:
                        os.rmdir(path)
                    finally:
                        os.close(fd)


def _make(parent: str, session: str) -> tuple[str, int]:
    for _ in range(8):
        path = f"{parent}/pinfold-{session}-{os.urandom(4).hex()}"
        os.mkdir(path, 0o755)
        with contextlib.suppress(FileNotFoundError, BlockingIOError):  # another session's sweep came between
            return path, _lock(path)
    raise OSError(errno.EBUSY, "something keeps removing new cgroups")


class CgroupView:
    """What a session needs of its cgroup, whether it or the service made that."""

    def __init__(self, path: str, number: int, controllers: set[str]) -> None:
        self.path = path
        self.id = number  # the kernel's own
        self.controllers = controllers
        self._launchers: set[int] = set()
        self._turn = threading.RLock()  # each sandbox is placed from a thread of its own
        self._counts = {"memory": 0, "processes": 0}
        self._offered: set[int] = set()
        self._outer_counts = {"memory": 0, "processes": 0}

    def _members(self) -> set[int]:
        return set(map(int, read(f"{self.path}/cgroup.procs").split()))

    def note_launcher(self, pid: int) -> None:
        with self._turn:
            self._launchers = self._launchers & self._members() | {pid}

    def offer_commands_first(self) -> None:
        """Have the kernel kill any command before an executor, even when every command is the smaller.

        Raising a score needs no privilege, as lowering the executor's would, and children inherit it.
        """
        with self._turn, contextlib.suppress(OSError):
            members = self._members()
            for pid in members - self._offered - self._launchers:
                with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
                    fd = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)  # a reused pid cannot take this over
                    opened.callback(os.close, fd)
                    folder = f"/proc/self/fd/{fd}"
                    parent = int(read(f"{folder}/stat").rpartition(")")[2].split()[1])
                    if parent not in self._launchers and os.path.basename(self.path) in read(f"{folder}/cgroup"):
                        write(f"{folder}/oom_score_adj", "1000")
            self._offered = members

    def _counter(self, file: str, key: str) -> int:
        with contextlib.suppress(OSError):
            for line in read(f"{self.path}/{file}").splitlines():
                if line.startswith(f"{key} "):
                    return int(line.split()[1])
        return 0

    def frozen(self) -> bool:
        """True from the moment that a freeze is asked for, here or further up."""
        with contextlib.suppress(OSError):
            return read(f"{self.path}/cgroup.freeze") == "1\n" or bool(self._counter("cgroup.events", "frozen"))
        return False

    def cpu_time(self) -> float:
        """Seconds, which every cgroup counts with or without a controller."""
        return self._counter("cpu.stat", "usage_usec") / 1e6

    def take_hits(self) -> list[str]:
        """The limits at which the kernel has killed or refused something since the last call."""
        counts = dict(self._counts)
        # `oom_kill` alone also counts kills for want of memory further up, which are not this limit's doing.
        if "memory" in self.controllers and self._counter("memory.events", "oom"):
            counts["memory"] = self._counter("memory.events", "oom_kill")
        if "pids" in self.controllers:
            counts["processes"] = self._counter("pids.events", "max")
        before, self._counts = self._counts, counts
        return [name for name in counts if counts[name] > before[name]]

    def take_outer_hits(self) -> list[str]:
        """Like `take_hits`, whoever set the limit: this cgroup's, or one further up."""
        counts = {
            "memory": self._counter("memory.events", "oom_kill"),
            "processes": self._counter("pids.events", "max"),
        }
        before, self._outer_counts = self._outer_counts, counts
        return [name for name in counts if counts[name] > before[name]]


class Cgroup(CgroupView):
    def __init__(self, parent: str, controllers: set[str], limits: Limits, session: str) -> None:
        """`parent` must already give `controllers` to its children."""
        self.attach: Callable[[int], None] = lambda pid: write(f"{self.path}/cgroup.procs", str(pid))
        self.cleanup = contextlib.ExitStack()
        self._limits = limits
        _sweep(parent)
        path, lock = _make(parent, session)
        super().__init__(path, os.fstat(lock).st_ino, controllers)
        self._lock: int | None = lock
        try:
            self._apply(1)
        except OSError:
            self.close()
            raise

    def _apply(self, sandboxes: int) -> None:
        for name, text in settings(self._limits, self.controllers, sandboxes).items():
            if name != "memory.swap.max" or os.path.exists(f"{self.path}/{name}"):  # not every kernel counts swap
                write(f"{self.path}/{name}", text)

    def cap_processes(self, most: int) -> None:
        """Hold it to `most`, unless its own limit is lower. The pids controller must be there."""
        if self._limits.processes is None or self._limits.processes > most:
            self._limits = self._limits._replace(processes=most)
            self.controllers = self.controllers | {"pids"}
            self._apply(1)

    def place(self, pid: int) -> None:
        with self._turn:
            self.note_launcher(pid)
            self._apply(len(self._launchers))
            self.attach(pid)
            if pid not in self._members():
                raise OSError(errno.ESRCH, "the process did not arrive")

    def close(self) -> None:
        if self._lock is None:
            return
        for _ in range(100):  # processes leave a cgroup a moment after they end
            try:
                os.rmdir(self.path)
                break
            except OSError as error:
                if error.errno != errno.EBUSY:
                    break
            with contextlib.suppress(OSError):
                write(f"{self.path}/cgroup.kill", "1")
            time.sleep(0.005)
        os.close(self._lock)
        self._lock = None
        _sweep(os.path.dirname(self.path))
        self.cleanup.close()
