"""Time queries over a crew with a million events, and how the board's cost grows with the number of tasks."""

import argparse
import asyncio
import json
import sys
import time
from contextlib import closing

from harness import medians, print_table, scratch_repository

from pinfold.crews.board import Board
from pinfold.crews.finder import reading
from pinfold.crews.records import NewTask
from pinfold.store.database import Database

SCAN = "event.data ~ needle"
INDEXED = (
    "event.name = alarm",
    "event.task_id = t-500",
    "event.agent_id = agent-7 ORDER BY event.created DESC LIMIT 100",
    "event.name = reading AND event.label = rare",
    "event.name IN (reading, alarm) ORDER BY event.created DESC LIMIT 100",
    "event.created > -30m",
    "event.name = reading AND event.created > -1d LIMIT 100",
    "event.name = alarm AND task.status = todo AND event.data ~ needle",
)


def fill(workspace, count):
    """One event every ten seconds up to now, written straight to the table: one in 5,000 is an alarm."""
    labels = ["rare", *(f"label-{n % 20}" for n in range(1, 5000))]
    with Board(workspace, "large") as board, board.batch():
        for label in labels:
            board.add(NewTask("Watch.", label))
    start = time.time() - 10 * count
    with closing(Database()) as database, database.transaction():
        database.query("PRAGMA cache_size = -400000")
        database.query("DELETE FROM crew_events")
        for n in range(count):
            name, data = ("alarm", {"found": "needle"}) if n % 5000 == 1 else ("reading", {"value": n})
            database.query(
                "INSERT INTO crew_events (crew, name, agent_id, task_id, label, data, created, depth, chain, taint) "
                "VALUES (1, ?, ?, ?, ?, ?, ?, 0, '', '[]')",
                *map(json.dumps, (name, f"agent-{n % 100}", f"t-{n % 5000 + 1}", labels[n % 5000], data)),
                start + 10 * n,
            )


def see_through(workspace, name, count):
    """Queue, claim and finish `count` tasks in ten pools, each change synced, under conditions of each kind."""
    with Board(workspace, name) as board:
        tasks = [board.add(NewTask("Work.", f"pool-{n % 10}"), key=str(n)) for n in range(count)]
        board.when_all(tasks, [NewTask("Review.", "review")])
        board.when("task.status = failed", [NewTask("Repair.", "repair")], times=None)
        for task in tasks[::10]:
            board.when(f"task.id = {task.id} AND task.status = finished", [NewTask("Check.", "check")])
        for pool in range(10):
            while task := board.claim("agent", [f"pool-{pool}"]):
                board.finish(task, {"status": "ok"})
        assert board.counts()["todo"] == count // 10 + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--tasks", type=int, default=200, help="and ten times as many")
    options = parser.parse_args()
    with scratch_repository() as workspace:
        names = map(str, range(10**6))
        sizes = {f"{count} tasks": count for count in (options.tasks, 10 * options.tasks)}
        works = {
            title: lambda count=count: see_through(workspace, next(names), count) for title, count in sizes.items()
        }
        growth = asyncio.run(medians(works, 3, warm_up=0))
        print_table(growth, next(iter(sizes)))
    with scratch_repository() as workspace:
        fill(workspace, options.events)
        with reading(workspace) as find:
            works = {
                f"`{query}` ({len(find.events(query))} found)": lambda query=query: find.events(query)
                for query in INDEXED
            }
            indexed = asyncio.run(medians(works, 15, warm_up=1))
            scan = asyncio.run(medians({f"`{SCAN}`, a scan": lambda: find.events(SCAN)}, 1, warm_up=0))
        print_table(indexed | scan, next(iter(indexed)))
    few, many = growth.values()
    return max(indexed.values()) > 0.05 or many > 12 * few


if __name__ == "__main__":
    sys.exit(main())
