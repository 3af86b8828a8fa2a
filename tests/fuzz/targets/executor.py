"""The executor's replies, one a line, to four waiting requests. Each `+` at a line's end is a descriptor sent with it.

No sandbox starts: the target holds the executor's end of the socket pair. Each request ends, with a result, an
OSError or a SandboxError. It succeeds only after a `done` with its number. No descriptor that was sent stays open.
"""

import asyncio
import os
import socket
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

from fuzz.bench import assert_one_line
from pinfold_sandbox import bubblewrap
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.sandbox import Sandbox

COVERS = ["pinfold_sandbox/sandbox.py"]
SEEDS = [
    b"done 1 0\ndone 2 0+\ndone 3 7++\ndone 4 0\nexit 1 3",
    b"fail 1 2\nfail 2 0+\ngone 1 137\ndone 9 0++",
    b"done 2 0+\ndone 2 0+\ndone 3 0+++\ndone 4 0+",
    b"done 1 0\nexit 1 -1+",
]
WORDS = [b"done", b"fail", b"exit", b"gone", b"+", b"\n", b" ", b"1", b"2", b"3", b"4", b"1048575", b"1_0", b"\0"]
_PLAN = SimpleNamespace(digest=str, mounts=(), limits=SimpleNamespace(time=None))


class _Launch:
    def __call__(self, command, fds):
        self.channel = socket.socket(fileno=fds[-1])
        self.channel.setblocking(False)
        return self

    async def finish(self, at_once):
        return ""


async def _spawn(sandbox):
    process = await sandbox.spawn([["true"]], [])
    await process.wait(1)
    assert process.exit_code is None or process.exit_code >= 0
    return ()


async def _open(sandbox):
    return [await sandbox.open("/a", os.O_RDONLY)]


async def _terminal(sandbox):
    return (await sandbox.terminal())[:2]


async def _converse(lines, token):
    launch = _Launch()
    with mock.patch.multiple(bubblewrap, find=str, writable_places=str, arguments=lambda *_, **__: []):
        sandbox = Sandbox(_PLAN, "python", b"", launch, lambda: False)
    with launch.channel:
        requests = (_spawn(sandbox), _open(sandbox), _terminal(sandbox), sandbox.remove("/a"))
        outcomes = asyncio.gather(*requests, return_exceptions=True)
        await asyncio.sleep(0)
        for line in lines:
            message = line.rstrip(b"+")
            with suppress(OSError):  # it has hung up
                socket.send_fds(launch.channel, [message], [token] * min(4, len(line) - len(message)))
            if len(line) % 2:  # so that some replies come singly and some together
                await asyncio.sleep(0.001)
        await outcomes
        await sandbox.close()
    return outcomes.result()


def _is_done(line, number):
    with suppress(ValueError, IndexError):
        return line.split()[0] == b"done" and int(line.split()[1]) == number
    return False


def check(data, bench):
    lines = data.split(b"\n")[:40]
    watch, token = os.pipe2(os.O_NONBLOCK)
    with open(watch, "rb", buffering=0) as pipe:
        with open(token, "wb"):
            outcomes = bench.run(_converse(lines, token))
        for number, outcome in enumerate(outcomes, 1):
            if isinstance(outcome, OSError | SandboxError):
                assert_one_line(str(outcome))
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                assert any(_is_done(line, number) for line in lines), f"request {number} succeeded unanswered"
                for fd in outcome or ():
                    os.close(fd)
        assert pipe.read() == b"", "a descriptor from the executor was left open"
