"""`pinfold audit verify` from the command line, on a log of a gate's own records and then on one ten times as long."""

import asyncio
import contextlib
import itertools
import json
import statistics
import subprocess
import time

import psutil
from harness import Target, caller, print_machine, print_targets, scratch_repository

import pinfold
from pinfold.audit import chain
from pinfold.audit.files import Files
from pinfold.audit.writer import Writer

SIZES = (50_000, 500_000)


async def sample(workspace):
    """The decision and the outcome of a real call."""
    async with pinfold.Session(workspace) as session:
        await caller(session, "shell.exec", command="git status --short")()
    records = map(json.loads, Files.local().log.read_bytes().splitlines())
    return [
        (each["type"], {name: value for name, value in each.items() if name not in chain.OWN_FIELDS})
        for each in records
        if each["type"] in ("decision", "outcome")
    ]


def grow(records, size):
    with contextlib.closing(Writer(Files.prepared(), {"user": "dev", "uid": 1000})) as writer:
        while writer.end.seq < size:
            writer.write(itertools.islice(itertools.cycle(records), 1000), sync=False)
        return writer.end.seq


def verify():
    """Its seconds, start-up included, and its peak memory in MiB. rusage would count this process's, from the fork."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(["pinfold", "audit", "verify"], stdout=subprocess.DEVNULL) as command:
        process = psutil.Process(command.pid)
        while command.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    assert command.returncode == 0
    return time.perf_counter() - started, peak / 2**20


async def measure():
    print_machine()
    print("| Records | Log | `audit verify` | Records a second | Peak memory |\n|---|---|---|---|---|")
    peaks = []
    with scratch_repository() as workspace:
        records = await sample(workspace)
        for size in SIZES:
            count = grow(records, size)
            seconds, peak = map(statistics.median, zip(*(verify() for _ in range(3)), strict=True))
            peaks.append(peak)
            megabytes = Files.local().log.stat().st_size / 1e6
            print(f"| {count:,} | {megabytes:.0f} MB | {seconds:.2f} s | {count / seconds:,.0f} | {peak:.1f} MiB |")
    print()
    return [
        Target("`audit verify`", count / seconds, 100_000, "records a second", at_least=True),
        Target("Its memory for ten times the records", peaks[1] / peaks[0], 1.1, "times as much"),
    ]


if __name__ == "__main__":
    print_targets(asyncio.run(measure()))
