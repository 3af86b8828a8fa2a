"""The memory of an idle sandbox, beside the peers', and of many at once.  python benchmarks/idle.py [SANDBOXES]"""

import asyncio
import contextlib
import resource
import subprocess
import sys
import time

import peers
import psutil
from harness import Target, caller, print_machine, print_targets, scratch_repository

import pinfold


def pss(processes):
    """In MiB. PSS shares each page out among the processes that map it."""
    return sum(each.memory_full_info().pss for each in processes) / 2**20


def peer_memory(words, workspace):
    """The peer's processes around a sleeping command, and the first of them, which is its host."""
    argv, variables = [*words, "sleep", "2"], peers.variables(workspace)
    with subprocess.Popen(argv, cwd=workspace, env=variables, stdin=subprocess.DEVNULL) as peer:
        host = psutil.Process(peer.pid)
        while peer.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                below = host.children(recursive=True)
                if others := any(each.name() == "sleep" for each in below) and below:
                    return pss(each for each in others if each.name() != "sleep"), pss([host])
            time.sleep(0.05)
    raise peers.Unavailable("its command never started")


async def opened(sessions, folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    session = await sessions.enter_async_context(pinfold.Session(folder))
    await caller(session, "shell.exec", command="/usr/bin/true")()
    return session


async def measure(count=500):
    me, rows = psutil.Process(), {}
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with scratch_repository() as workspace:
        for name, words in peers.commands(workspace).items():
            with peers.if_available(name):
                rows[name] = peer_memory(words, workspace)
        async with contextlib.AsyncExitStack() as sessions:
            everyone = [await opened(sessions, workspace)]
            alone, host = rows["Pinfold, one session"] = pss(me.children(recursive=True)), pss([me])
            descriptors, started = me.num_fds(), time.perf_counter()
            everyone += [await opened(sessions, workspace.parent / f"project{n}") for n in range(1, count)]
            seconds, descriptors = time.perf_counter() - started, me.num_fds() - descriptors
            rows[f"Pinfold, each of {count} sessions"] = pss(me.children(recursive=True)) / count, pss([me]) / count
            results = await asyncio.gather(*(each.call("shell.exec", command="/usr/bin/true") for each in everyone))
            together = min(len(me.children()), sum(each.ok for each in results))
        assert not me.children(), "a sandbox outlived its session"
    print_machine()
    print("| Idle, by PSS | Sandbox | Its host process |\n|---|---|---|")
    for name, (sandbox, host) in rows.items():
        print(f"| {name} | {sandbox:.1f} MiB | {host:.1f} MiB |")
    more = max(count - 1, 1)
    print(f"\nEach further session, in a repository of its own, took {seconds / more * 1000:.0f} ms to start", end=" ")
    print(f"and holds {descriptors / more:.0f} descriptors.\n")
    return [
        Target("Idle sandbox, PSS", alone, 6, "MiB"),
        Target("Sandboxes that answer at once", together, 500, "sandboxes", at_least=True),
    ]


if __name__ == "__main__":
    print_targets(asyncio.run(measure(*map(int, sys.argv[1:2]))))
