"""A crew's script is killed with SIGKILL, and run again."""

import json
import signal
import subprocess
import sys
from collections import Counter

import pytest

from pinfold.agent.prompts import OUTCOME_UNKNOWN
from pinfold.base.messages import ToolMessage
from pinfold.store.sessions import SessionStore

# It kills itself just after its n-th commit to the store.
SCRIPT = """
import asyncio, contextlib, json, os, sys
import pinfold
from pinfold.store.database import Database

left, transaction = int(sys.argv[1]), Database.transaction

@contextlib.contextmanager
def fatal(self):
    global left
    outermost = not self._connection.in_transaction
    before = self._connection.total_changes
    with transaction(self):
        yield
    if outermost and self._connection.total_changes != before and (left := left - 1) == 0:
        os.kill(os.getpid(), 9)

Database.transaction = fatal

@pinfold.tool(outside=False)
def mark(name: str) -> None:
    with open("marks", "a") as file:
        print(name, file=file)

def work(name):
    return [("mark", {"name": name}), ("finish", {"result": name})]

async def main():
    create = ("task.create", {"label": "worker", "content": "made"})
    steps = [create, ("event.emit", {"name": "led"}), *work("lead"), *work("review")]
    lead = pinfold.Agent(
        "lead", tools=[mark, "task.create"], addresses=["worker"], emits=["led"],
        provider=pinfold.ScriptedProvider(steps),
    )
    workers = pinfold.Agent(
        "worker", count=2, tools=[mark], provider=lambda task: pinfold.ScriptedProvider(work(task.content))
    )
    async with pinfold.Crew("crash", [lead, workers], policy="../policy.toml") as crew:
        first = crew.add("lead", "lead")
        crew.when("event.name = led", "worker", "fired", times=None)
        crew.on_result("task.result = made")(lambda task: crew.add("worker", "hooked"))
        crew.when_all([first, "task.content = hooked"], "lead", "review")
        run = await crew.run()
        print(json.dumps([run.status, sorted((task.content, task.result) for task in crew.tasks())]))

asyncio.run(main())
"""
NAMES = ["fired", "hooked", "lead", "made", "review"]


def cut_off():
    """The marks whose calls a kill cut off, as their models were told."""
    with SessionStore() as store:
        histories = [store.entries(session.id) for session in store.latest_first()]
    return {
        call.arguments["name"]
        for history in histories
        for entry in history
        for call in getattr(entry, "calls", ())
        if ToolMessage(call.id, OUTCOME_UNKNOWN, True) in history
    }


def run_until_it_survives(workspace, commits):
    (workspace.parent / "policy.toml").write_text('tool.allow = ["mark"]')
    (script := workspace.parent / "script.py").write_text(SCRIPT)
    for kills, count in enumerate(commits):
        done = subprocess.run([sys.executable, script, str(count)], cwd=workspace, capture_output=True, text=True)
        if done.returncode != -signal.SIGKILL:
            assert done.returncode == 0, done.stderr
            assert json.loads(done.stdout) == ["finished", [[name, name] for name in NAMES]]
            marks = Counter((workspace / "marks").read_text().split())
            assert set(marks.values()) == {1} and set(NAMES) - marks.keys() <= cut_off()
            return kills
    pytest.fail("it never got through")


def test_no_task_is_lost_or_queued_twice_and_no_call_runs_twice(workspace, cli):
    assert run_until_it_survives(workspace, [10, 25, 0]) == 2
    assert cli("audit", "verify").returncode == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("commit", range(1, 75))
def test_a_kill_after_any_commit_is_survived(workspace, commit):
    run_until_it_survives(workspace, [commit, 0])
