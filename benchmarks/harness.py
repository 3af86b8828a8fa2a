"""What the benchmarks share: a scratch account, interleaved timing, and the table."""

import contextlib
import functools
import inspect
import os
import platform
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BUBBLEWRAP = "fresh bubblewrap"


class Timed(float):
    """Seconds, returned by a work that keeps its own time, as one in another process must."""


class Target(NamedTuple):
    work: str
    value: float
    limit: float
    unit: str
    at_least: bool = False


@contextlib.contextmanager
def scratch_repository():
    """A git repository, with Pinfold's state beside it. /var/tmp is on a disk, where a sync has its real cost."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        workspace = Path(folder, "project")
        subprocess.run(["git", "init", "-q", workspace], check=True)
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        os.environ.clear()
        os.environ.update(kept, PINFOLD_HOME=f"{folder}/state")
        yield workspace


async def medians(works, rounds, warm_up=5):
    """Time each work once a round, in shuffled order, so that the machine's moods fall on all alike."""
    times = {name: [] for name in works}
    order = random.Random(0)
    for _ in range(warm_up + rounds):
        for name in order.sample(list(works), len(works)):
            started = time.perf_counter()
            if inspect.isawaitable(result := works[name]()):
                result = await result
            times[name].append(result if isinstance(result, Timed) else time.perf_counter() - started)
    return {name: statistics.median(each[warm_up:]) for name, each in times.items()}


def spawner(*argv, **variables):
    program = shutil.which(argv[0])

    def spawn():
        assert os.waitpid(os.posix_spawn(program, argv, {**os.environ, **variables}), 0)[1] == 0, argv

    return spawn


def fresh_bubblewrap():
    options = "--unshare-all --die-with-parent --new-session --ro-bind / / --proc /proc --dev /dev"
    return spawner("bwrap", *options.split(), "/usr/bin/true")


def caller(session, tool, **arguments):
    async def call():
        result = await session.call(tool, **arguments)
        assert result.ok, result.output
        return result

    return call


@functools.cache
def print_machine():
    print(f"Linux {platform.release()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")


def print_table(seconds, base):
    print_machine()
    print(f"| Work | Median | Ratio to {base} |\n|---|---|---|")
    for name, value in seconds.items():
        print(f"| {name} | {value * 1000:.{3 if value < 0.0001 else 2}f} ms | {value / seconds[base]:.2f} |")
    print()


def print_targets(targets):
    print("| Work | Measured | Target | |\n|---|---|---|---|")
    for work, value, limit, unit, at_least in targets:
        met = value >= limit if at_least else value <= limit
        measured = f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
        bound = f"{limit:,g} or {'more' if at_least else 'less'}"
        print(f"| {work} | {measured} {unit} | {bound} | {'met' if met else 'MISSED'} |")
    print()
