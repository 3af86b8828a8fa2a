"""Make many calls of mixed kinds in one session, and fail if Pinfold or its executor grows.

Every call has arguments of its own, so a cache without a bound shows as growth. The first fifth of the calls fills the
caches that have one, and is not judged.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
from harness import scratch_repository

import pinfold

SAMPLES = 50
# How much each measure may rise. An allocator takes memory in steps, so that cannot be nothing.
ALLOWED = {
    "Pinfold's memory, KiB": 1024,
    "Pinfold's Python objects": 1000,
    "Pinfold's descriptors": 0,
    "Pinfold's threads": 2,  # asyncio's pool starts one when it finds none idle
    "Executor's memory, KiB": 128,
    "Executor's descriptors": 0,
    "Processes": 0,
}
SERVER = """
import http.server
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Type: text/plain\\r\\n\\r\\npage " + self.path.encode())
    def log_message(self, *_):
        pass
server = http.server.HTTPServer(("127.0.0.1", 0), Page)
print(server.server_port, flush=True)
server.serve_forever()
"""


class Calls:
    """Each method makes calls of one kind, and checks what they return."""

    def __init__(self, session, port):
        self._session, self._port = session, port
        self.count = 0

    async def _call(self, tool, expected, ok=True, **arguments):
        self.count += 1
        result = await self._session.call(tool, **arguments)
        assert result.ok == ok and expected in result.output, (tool, arguments, result)
        return result.output

    async def commands(self, n):
        await self._call("shell.exec", f"plain {n}", command=f"/bin/echo plain {n}")
        await self._call("shell.exec", f"bash {n}", ok=False, command=f"echo bash {n} >&2; exit 3")

    async def file_tools(self, n):
        path = f"folder-{n}/note-{n}.txt"
        await self._call("fs.write", "", path=path, content=f"first {n}\n")
        await self._call("fs.edit", "", path=path, old="first", new="second")
        await self._call("fs.read", f"second {n}", path=path)
        await self._call("fs.list", f"note-{n}", path=f"folder-{n}")
        await self._call("fs.delete", "", path=path)
        await self._call("fs.delete", "", path=f"folder-{n}")
        await self._call("fs.read", "", ok=False, path=path)

    async def searches(self, n):
        await self._call("fs.search", "needle", pattern=f"needle|{n}")

    async def refusals(self, n):
        await self._call("shell.exec", "sudo", ok=False, command=f"sudo true {n}")
        await self._call("fs.read", "*.pem", ok=False, path=f"key-{n}.pem")
        await self._call(f"no.tool{n}", "no such tool", ok=False)

    async def fetches(self, n):
        await self._call("web.fetch", f"page /{n}", url=f"http://127.0.0.1:{self._port}/{n}")

    async def connections(self, n):
        line = f"exec 3<>/dev/tcp/127.0.0.1/{self._port}; printf 'GET /{n} HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        await self._call("shell.exec", f"page /{n}", command=line)

    async def background_commands(self, n):
        started = await self._call("shell.exec", "Started", command=f"sleep 600.{n}", background=True)
        await self._call("shell.stop", "ended", id=started.split()[1])

    async def long_outputs(self, n):
        await self._call("shell.exec", str(n + 20_000), command=f"seq {n} {n + 20_000}")

    async def timeouts(self, n):
        await self._call("shell.exec", "timed out", ok=False, command=f"sleep 600.{n}", timeout=0.01)


WEIGHTS = {
    Calls.commands: 30,
    Calls.file_tools: 15,
    Calls.searches: 3,
    Calls.refusals: 20,
    Calls.fetches: 20,
    Calls.connections: 5,
    Calls.background_commands: 4,
    Calls.long_outputs: 1,
    Calls.timeouts: 1,
}


def status(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])


def memory(pid):
    return status(pid, "RssAnon") + status(pid, "RssShmem") + status(pid, "VmSwap")


def descriptors(pid):
    try:
        return len(os.listdir(f"/proc/{pid}/fd"))
    except PermissionError:  # the executor is not dumpable; Linux 6.2 gives the count, and others the table's size
        return os.stat(f"/proc/{pid}/fd").st_size or status(pid, "FDSize")


def sample():
    """The executor's pid, and a value for each of `ALLOWED`."""
    gc.collect()
    me, below = os.getpid(), psutil.Process().children(recursive=True)
    (executor,) = (each.pid for each in below if each.ppid() != me and each.parent().ppid() == me)
    own = memory(me), len(gc.get_objects()), descriptors(me), status(me, "Threads")
    return executor, (*own, memory(executor), descriptors(executor), len(below))


async def soak(workspace, port, total, seed):
    (workspace / "haystack.txt").write_text("hay\nneedle\n")
    policy = workspace.parent / "policy.toml"
    policy.write_text(f'net.allow = [{{ match = "127.0.0.1:{port}", after_taint = true }}]\nread.deny = ["**/*.pem"]')
    chance, kinds, samples = random.Random(seed), Counter(), []
    async with pinfold.Session(workspace, policy) as session:
        calls = Calls(session, port)
        for kind in WEIGHTS:  # so that no import comes late
            await kind(calls, calls.count)
            kinds[kind.__name__] = calls.count - kinds.total()
        while len(samples) < SAMPLES:
            (kind,) = chance.choices([*WEIGHTS], [*WEIGHTS.values()])
            await kind(calls, calls.count)
            kinds[kind.__name__] += calls.count - kinds.total()
            if calls.count * SAMPLES >= total * (len(samples) + 1):
                samples.append(sample())
    assert len({executor for executor, _ in samples}) == 1, "the sandbox was rebuilt, which would hide a leak in it"
    return kinds, dict(zip(ALLOWED, zip(*(values for _, values in samples), strict=True), strict=True))


def ends(series):
    """The medians of the tenth after the warm-up, and of the last tenth."""
    tenth = SAMPLES // 10
    return statistics.median(series[2 * tenth : 3 * tenth]), statistics.median(series[-tenth:])


@contextlib.contextmanager
def loopback_server():
    """In a process of its own, so that its memory is not counted."""
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print every sample")
    options, started = parser.parse_args(), time.monotonic()
    with scratch_repository() as workspace, loopback_server() as port:
        kinds, series = asyncio.run(soak(workspace, port, options.calls, options.seed))
        verified = subprocess.run(["pinfold", "audit", "verify"], capture_output=True).returncode == 0
    levels = {name: ends(values) for name, values in series.items()}
    grown = [name for name, (early, late) in levels.items() if late - early > ALLOWED[name]]
    if options.json:
        print(json.dumps({"calls": kinds, "samples": series, "grown": grown, "verified": verified}))
    else:
        mix = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in kinds.items())
        print(f"{kinds.total():,} calls in {time.monotonic() - started:.0f} s: {mix}\n")
        print("| Measure | After the warm-up | At the end | Allowed rise |\n|---|---|---|---|")
        for name, (early, late) in levels.items():
            print(f"| {name} | {early:,} | {late:,} | {ALLOWED[name]:,} |")
        print(f"\nGrown: {'; '.join(grown) or 'nothing'}. The audit log {'verifies' if verified else 'is damaged'}.")
    return bool(grown or not verified)


if __name__ == "__main__":
    sys.exit(main())
