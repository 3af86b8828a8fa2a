"""The sandbox's first process: it starts commands and opens files for the runtime.

Commands share its uid, yet cannot touch it: the kernel drops their signals to a PID 1 that has no handlers, and
refuses ptrace and /proc access to a process that is not dumpable. It imports little, because every session pays
for it in memory and start-up time.

A request is `(id, name, arguments)` in marshal format, from the trusted side, with descriptors attached. A reply
is the text `KIND ID NUMBER`, so that the runtime need parse nothing richer from here.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import marshal
import os
import select
import stat
import sys

MAX_REQUEST = 200_000
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
LANDLOCK_REFER, LANDLOCK_RESOLVE_UNIX = 1 << 13, 1 << 16
FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
POSIX_SPAWN_SETSIGDEF, POSIX_SPAWN_SETSIGMASK, POSIX_SPAWN_SETSID = 4, 8, 128

libc = ctypes.CDLL(None, use_errno=True)
environment: object = (ctypes.c_char_p * 1)()  # as the C library takes it
actions, attributes = (ctypes.c_uint64 * 64)(), (ctypes.c_uint64 * 128)()  # for posix_spawn; room for any C library's
masks: dict[bytes, tuple[int, int] | None] = {}
running: dict[int, int] = {}  # pid -> id of the request that started it
background: set[int] = set()  # pids of the supervisors among them
leaders: dict[int, int] = {}  # request id -> pid, until all of that command's processes are gone


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def send(kind: bytes, request: int, number: int, fds: "tuple[int, ...]" = ()) -> None:
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds))]
    channel.sendmsg([b"%s %d %d" % (kind, request, number)], rights if fds else [])
    for fd in fds:
        os.close(fd)


def identity(path: bytes) -> "tuple[int, int] | None":
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def shut_out_host_sockets() -> None:
    """A read-only mount does not stop connect(), so a host's socket in a visible folder needs Landlock."""
    handled = (LANDLOCK_REFER | LANDLOCK_RESOLVE_UNIX).to_bytes(8, sys.byteorder)
    ruleset = checked(libc.syscall(LANDLOCK_CREATE_RULESET, handled, ctypes.c_size_t(8), 0))
    root = os.open("/", FOLDER)
    # Any ruleset forbids moving files between folders unless it allows that back.
    rule = LANDLOCK_REFER.to_bytes(8, sys.byteorder) + root.to_bytes(4, sys.byteorder)
    checked(libc.syscall(LANDLOCK_ADD_RULE, ruleset, 1, rule, 0))
    checked(libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0))
    os.close(root)
    os.close(ruleset)


def do_configure(request: int, fds: list[int], landlock: bool, rlimits: list[tuple[int, int, int]]) -> None:
    """Check that bubblewrap mounted the very files that were judged, then take the commands' environment."""
    global environment
    variables, shown, hidden = marshal.loads(os.pread(fds[0], os.fstat(fds[0]).st_size, 0))
    masks.update((path, identity(path)) for path in hidden)
    if any(identity(path) != shown[path] for path in shown) or any(masks[path] == hidden[path] for path in hidden):
        raise OSError(errno.ESTALE, "a path changed")
    if landlock:
        shut_out_host_sockets()
    for resource, soft, hard in rlimits:
        checked(libc.setrlimit(resource, (ctypes.c_int64 * 2)(soft, hard)))
    environment = strings([b"%s=%s" % pair for pair in variables.items()])
    os.putenv(b"PATH", variables[b"PATH"])  # posix_spawnp searches our own
    send(b"done", request, 0, (os.open("/proc/self/mountinfo", os.O_RDONLY), os.open("/proc", os.O_RDONLY)))


def strings(words: list[bytes]) -> object:
    if any(b"\0" in word for word in words):
        raise OSError(errno.EINVAL, "a NUL")
    return (ctypes.c_char_p * (len(words) + 1))(*words, None)


def launch(choices: list[list[bytes]], fds: list[int], terminal: bytes) -> int:
    """Start the first command line that can be started, in a session of its own and with every signal as usual.

    This calls the C library because the Pythons of conda and uv cannot ask os.posix_spawn for a session.
    """
    libc.posix_spawn_file_actions_init(actions)
    try:
        steps = [libc.posix_spawn_file_actions_adddup2(actions, fd, to) for to, fd in zip((1, 2, 0), fds, strict=False)]
        if terminal:  # a session leader takes the first terminal that it opens as its own
            steps.append(libc.posix_spawn_file_actions_addopen(actions, 3, terminal, os.O_RDWR, 0))
            steps.append(libc.posix_spawn_file_actions_addclose(actions, 3))
        pid, fault = ctypes.c_int(), max(steps, default=0)
        for argv in () if fault else choices:
            fault = libc.posix_spawnp(ctypes.byref(pid), argv[0], actions, attributes, strings(argv), environment)
            if not fault:
                return pid.value
        raise OSError(fault, "it did not start")
    finally:
        libc.posix_spawn_file_actions_destroy(actions)


def exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def supervise(choices: list[list[bytes]], fds: list[int]) -> None:
    """Adopt all that a background command starts, so that daemons stay its own, and last as long as they do."""
    code = 127
    try:
        os.close(channel.detach())
        os.setsid()
        checked(libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
        _signal.pthread_sigmask(_signal.SIG_BLOCK, {_signal.SIGTERM})
        leader = launch(choices, fds, b"")
        while True:
            pid, status = os.wait()
            if pid == leader:
                code = exit_code(status)
    finally:
        os._exit(code)


def do_spawn(request: int, fds: list[int], choices: list[list[bytes]], terminal: bytes, detach: bool) -> None:
    if detach:
        pid = os.fork()
        if not pid:
            supervise(choices, fds)
        background.add(pid)
    else:
        pid = launch(choices, fds, terminal)
    running[pid] = request
    leaders[request] = pid
    send(b"done", request, 0)


def reap() -> None:
    ended = []
    alone = False
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] in running:
                if child[0] in background:
                    background.remove(child[0])
                    leaders.pop(running[child[0]], None)
                ended.append((running.pop(child[0]), exit_code(child[1])))
    except ChildProcessError:
        alone = True
        leaders.clear()
    for request, code in ended:
        send(b"gone" if alone else b"exit", request, code)


def processes_of(leader: int) -> list[int]:
    """A command's live processes. Orphans that left its session count once no other command could own them."""
    table = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    fields = file.read().rpartition(b")")[2].split()
                table[int(name)] = (int(fields[1]), int(fields[3]), fields[0] == b"Z" and fields[17] == b"1")
            except (OSError, IndexError):
                continue
    others = running.keys() - {leader}
    found = []
    for pid, (_, _, zombie) in table.items():
        top = pid
        for _ in table:
            if table[top][0] not in table:
                break
            top = table[top][0]
        if not zombie and top not in others and (table[top][1] == leader or top == leader or others <= background):
            found.append(pid)
    return found


def kill(pid: int, signal: int) -> None:
    try:
        os.kill(pid, signal)
    except ProcessLookupError:
        return


def end(leader: int) -> None:
    for attempt in range(2000):
        victims = processes_of(leader)
        if not victims:
            break
        # Only kill(-1) is atomic: it is the answer to something that forks faster than it can be listed.
        for pid in [-1] if running.keys() <= {leader} or attempt > 100 else victims:
            kill(pid, _signal.SIGKILL)
        select.select([], [], [], 0.001)
    else:
        sys.exit("a command could not be ended")
    reap()


def do_end(request: int, fds: list[int], command: int) -> None:
    if command in leaders:
        end(leaders.pop(command))
    send(b"done", request, 0)


def do_end_all(request: int, fds: list[int]) -> None:
    kill(-1, _signal.SIGKILL)
    send(b"done", request, 0)


def do_signal(request: int, fds: list[int], command: int, signal: int, group: bool) -> None:
    leader = leaders.get(command)
    if leader in background:
        for pid in processes_of(leader):
            kill(pid, signal)
    elif leader in running:
        kill(-leader if group else leader, signal)
    send(b"done", request, 0)


def open_parent(path: bytes, create: bool) -> "tuple[int, bytes]":
    """Walk to the folder that holds `path`. The path was judged as resolved, so a link here is a swap."""
    *folders, name = path.split(b"/")[1:]
    if folders[:1] in ([b"proc"], [b"dev"]) and folders[:2] != [b"dev", b"shm"]:
        raise OSError(errno.ENODEV, "not a file")  # /proc/1 is open to us alone
    fd = os.open("/", FOLDER)
    for folder in folders:
        try:
            try:
                below = os.open(folder, FOLDER, dir_fd=fd)
            except FileNotFoundError:
                if not create:
                    raise
                os.mkdir(folder, dir_fd=fd)
                below = os.open(folder, FOLDER, dir_fd=fd)
        finally:
            os.close(fd)
        fd = below
    return fd, name or b"."


def require_file(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise OSError({stat.S_IFDIR: errno.EISDIR, stat.S_IFLNK: errno.ELOOP}.get(stat.S_IFMT(mode), errno.ENODEV), "")


def do_open(request: int, fds: list[int], path: bytes, flags: int) -> None:
    parent, name = open_parent(path, bool(flags & os.O_CREAT))
    fds.append(parent)
    try:
        require_file(os.lstat(name, dir_fd=parent).st_mode)  # merely opening a FIFO or a device has effects
    except FileNotFoundError:
        if not flags & os.O_CREAT:
            raise
    fds.append(os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, 0o666, dir_fd=parent))
    require_file(os.fstat(fds[-1]).st_mode)
    send(b"done", request, 0, (fds.pop(),))


def do_remove(request: int, fds: list[int], path: bytes) -> None:
    parent, name = open_parent(path, False)
    fds.append(parent)
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        os.rmdir(name, dir_fd=parent)
    send(b"done", request, 0)


def do_terminal(request: int, fds: list[int]) -> None:
    master, slave = os.openpty()
    send(b"done", request, int(os.ttyname(slave).rpartition("/")[2]), (master, slave))


def do_socket(request: int, fds: list[int], family: int) -> None:
    send(b"done", request, 0, (_socket.socket(family, _socket.SOCK_STREAM).detach(),))


REQUESTS = {
    "configure": do_configure,
    "spawn": do_spawn,
    "signal": do_signal,
    "end": do_end,
    "end_all": do_end_all,
    "socket": do_socket,
    "open": do_open,
    "remove": do_remove,
    "terminal": do_terminal,
}


def serve_request() -> None:
    data, extras, _, _ = channel.recvmsg(MAX_REQUEST, _socket.CMSG_SPACE(12), _socket.MSG_CMSG_CLOEXEC)
    if not data:
        os._exit(0)  # the kernel ends every other process here with us
    fds = [fd for _, _, rights in extras for fd in memoryview(rights).cast("i")]
    request, name, arguments = marshal.loads(data)
    try:
        REQUESTS[name](request, fds, *arguments)  # type: ignore[operator]
    except OSError as error:
        send(b"fail", request, error.errno or errno.EIO)
    except ValueError:
        send(b"fail", request, errno.EINVAL)
    finally:
        for fd in fds:
            os.close(fd)


def mounts_changed() -> None:
    """When the host replaces a file, the kernel drops the mount that covered it."""
    if any(identity(path) != masks[path] for path in masks):
        kill(-1, _signal.SIGKILL)
        sys.exit("a file that policy hides was replaced on the host, so running commands were ended")
    for pid in list(background):
        end(pid)


def main() -> None:
    checked(libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)  # the input of commands that are given none
    os.set_inheritable(channel.fileno(), False)
    os.closerange(3, channel.fileno())
    os.closerange(channel.fileno() + 1, 1 << 16)
    for signal in (_signal.SIGINT, _signal.SIGCHLD):
        _signal.signal(signal, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, {_signal.SIGCHLD})
    mask = (1 << (_signal.SIGCHLD - 1)).to_bytes(8, sys.byteorder).ljust(128, b"\0")
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setsigmask(attributes, bytes(128))
    libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * 128)
    if libc.posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID):
        sys.exit("this C library cannot start a command in a session of its own")
    children = checked(libc.signalfd(-1, mask, os.O_CLOEXEC))
    mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
    poller = select.poll()
    poller.register(mounts, select.POLLPRI)
    poller.register(children, select.POLLIN)
    poller.register(channel.fileno(), select.POLLIN)
    while True:
        for fd, _ in poller.poll():
            if fd == mounts:
                mounts_changed()
            elif fd == children:
                os.read(children, 4096)
                reap()
            else:
                serve_request()


if __name__ == "__main__":
    channel = _socket.socket(fileno=int(sys.argv[1]))
    main()
