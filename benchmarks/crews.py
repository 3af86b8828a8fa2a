"""A crew of 100 agents works through 100 and then 1,000 tasks, of which one in fifty runs a command.

Sandboxes are counted apart from Pinfold's own records: Python's audit hook sees every start of bubblewrap.
"""

import argparse
import asyncio
import os
import sys
import time
from typing import NamedTuple

from harness import scratch_repository

import pinfold

EVERY = 50
MAX_RATIO = 12
launches = []


class Tally(NamedTuple):
    tasks: int
    finished: int
    agents: int  # that took a task
    commands: int
    sandboxes: int
    seconds: float
    cpu: float


def note_launch(event, arguments):
    if event in ("subprocess.Popen", "os.posix_spawn") and any("bwrap" in os.fsdecode(w) for w in arguments[1]):
        launches.append(arguments[1])


def script(task):
    def finish(messages):
        return "finish", {"result": messages[-1].text.strip()}

    command = [("shell.exec", {"command": "echo ran"})] if task.content.startswith("Run") else []
    return pinfold.ScriptedProvider([*command, finish])


async def measure(workspace, agents, tasks):
    launches.clear()
    started, cpu = time.perf_counter(), time.process_time()
    worker = pinfold.Agent("worker", "You are {{ agent }}.", count=agents, tools=["shell"], provider=script)
    async with pinfold.Crew(os.urandom(4).hex(), [worker], workspace=workspace) as crew:
        for number in range(tasks):
            crew.add("worker", f"{'Think about' if number % EVERY else 'Run'} item {number}.")
        await crew.run()
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        done = crew.tasks("task.status = finished")
    ran = sum(task.result.startswith("ran") for task in done)
    return Tally(tasks, len(done), len({task.assignee for task in done}), ran, len(launches), seconds, cpu)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=100)
    parser.add_argument("--tasks", type=int, default=1000, help="of the larger run")
    options = parser.parse_args()
    sys.addaudithook(note_launch)
    with scratch_repository() as workspace:
        await measure(workspace, 2, 2)  # imports and migrations belong to neither run
        # The small run is timed before and after the large one, so that a drift in the machine's load evens out.
        runs = [await measure(workspace, options.agents, options.tasks // share) for share in (10, 1, 10)]
    print(
        "| Tasks | Finished | Agents used | Commands | Sandboxes started | Seconds | CPU a task |\n" + "|---" * 7 + "|"
    )
    for run in runs:
        print("|", " | ".join(map(str, run[:5])), f"| {run.seconds:.2f} | {run.cpu / run.tasks * 1000:.1f} ms |")
    ratio = 2 * runs[1].seconds / (runs[0].seconds + runs[2].seconds)
    cpu = 2 * runs[1].cpu / (runs[0].cpu + runs[2].cpu)
    print(f"\nTen times the tasks took {ratio:.1f} times the time (at most {MAX_RATIO}), and {cpu:.1f} times the CPU.")
    return ratio > MAX_RATIO or any(run.finished != run.tasks or run.sandboxes != run.commands for run in runs)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
