"""What one governed call costs, warm and cold, beside a bare spawn, a fresh bubblewrap and the peers."""

import asyncio
import contextlib
import os
import sys

import peers
from harness import (
    BUBBLEWRAP,
    Target,
    caller,
    fresh_bubblewrap,
    medians,
    print_table,
    print_targets,
    scratch_repository,
    spawner,
)

import pinfold

PLAIN, BASH, COLD = "governed `shell.exec`", "the same through bash", "cold `pinfold sandbox -- true`"
LIBRARIES = "import asyncio, ctypes, json, os, pathlib, cryptography.hazmat.primitives.asymmetric.ed25519; os._exit(0)"


def synced_record(log):
    log.write(bytes(700))
    os.fdatasync(log)


async def warm():
    with scratch_repository() as workspace, contextlib.ExitStack() as running:
        (workspace / "notes.txt").write_text("one line\n" * 100)
        log = running.enter_context(open(workspace.parent / "log", "wb", buffering=0))
        async with pinfold.Session(workspace) as session:
            works = {
                "bare spawn": spawner("/usr/bin/true"),
                "bare spawn through bash": spawner("bash", "-c", "/usr/bin/true 2>&1"),
                "bare record, synced to disk": lambda: synced_record(log),
                BUBBLEWRAP: fresh_bubblewrap(),
                PLAIN: caller(session, "shell.exec", command="/usr/bin/true"),
                BASH: caller(session, "shell.exec", command="/usr/bin/true 2>&1"),
                "governed `fs.read`": caller(session, "fs.read", path="notes.txt"),
            }
            for name in ("sandbox-runtime", "nono-py"):
                with peers.if_available(name):
                    works[f"{name}, as a running library"] = running.enter_context(peers.warm(name, workspace))
            seconds = await medians(works, 300)
    print_table(seconds, BUBBLEWRAP)
    return [
        Target("Warm `shell.exec` of `/usr/bin/true`", seconds[PLAIN] / seconds[BUBBLEWRAP], 0.6, "times bubblewrap"),
        Target("A line that needs bash", seconds[BASH] / seconds[BUBBLEWRAP], 0.8, "times bubblewrap"),
    ]


async def cold():
    with scratch_repository() as workspace, contextlib.chdir(workspace):
        works = {BUBBLEWRAP: fresh_bubblewrap(), COLD: spawner("pinfold", "sandbox", "--", "true")}
        works["the same with an option"] = spawner("pinfold", "sandbox", "--on-ask", "deny", "--", "true")
        works["bare Python"] = spawner(sys.executable, "-c", "")
        works["bare Python with the libraries alone"] = spawner(sys.executable, "-c", LIBRARIES)
        for name, words in peers.commands(workspace).items():
            works[f"cold {name}"] = spawner(*words, "true", **peers.variables(workspace))
        seconds = await medians(works, 30, warm_up=2)
    print_table(seconds, BUBBLEWRAP)
    return [Target("Cold `pinfold sandbox -- true`", seconds[COLD] / seconds[BUBBLEWRAP], 20, "times bubblewrap")]


if __name__ == "__main__":
    print_targets([*asyncio.run(warm()), *asyncio.run(cold())])
