import signal
import subprocess
import sys
import time

import pytest

from pinfold.base.errors import ConfigError
from pinfold.crews.board import Board
from pinfold.crews.events import ChainLimits
from pinfold.crews.records import NewTask
from support.boards import ids, run

NEXT = [NewTask("Go on.", "next")]


@pytest.fixture
def board(workspace):
    with Board(workspace, "crew") as board:
        yield board


def queued(board):
    return len(board.find.tasks("next"))


@pytest.mark.parametrize(("options", "expected"), [({}, 1), ({"times": 3}, 3), ({"times": None}, 5)])
def test_a_condition_fires_once_or_n_times_or_always_over_all_runs(workspace, options, expected):
    for bells in (2, 0, 3):
        with Board(workspace, "crew") as board:
            board.emit("other")
            key = board.when("event.name = bell", NEXT, **options)
            for _ in range(bells):
                board.emit("bell")
            totals = queued(board), board.fired(key)
    assert totals == (expected, expected)


def test_a_task_query_fires_once_for_each_task_even_one_that_matched_earlier(board):
    board.add(NewTask("", "a"))
    board.when("a", NEXT, times=None)
    board.add(NewTask("", "a"))
    run(board, "a"), run(board, "a")
    causes = [(board.find.event(task.cause).task_id, task.depth) for task in board.find.tasks("next")]
    assert causes == [("t-1", 1), ("t-3", 1)]


def test_a_mixed_query_fires_when_the_task_of_an_older_event_changes(board):
    board.when("event.name = flag AND task.status = finished", NEXT, times=None)
    board.add(NewTask("", "a"))
    flag = board.emit("flag", task_id="t-1")
    assert queued(board) == 0
    run(board, "a")
    assert [task.cause for task in board.find.tasks("next")] == [flag.id]


def test_when_all_waits_for_every_query_to_match_and_for_every_match_to_finish(board):
    first = board.add(NewTask("", "a"))
    board.when_all([first, "b", "task.id IN (t-1, t-2)"], NEXT)
    run(board, "a")
    board.add(NewTask("", "b")), board.add(NewTask("", "b"))
    run(board, "b")
    with board.batch():
        run(board, "b")
        board.add(NewTask("", "b"))
    assert queued(board) == 0
    run(board, "b")
    assert board.find.event(board.find.tasks("next")[0].cause).task_id == "t-4"
    board.add(NewTask("", "b")), run(board, "b")
    assert queued(board) == 1


def test_a_failure_counts_only_for_a_condition_that_waits_for_any_end(board):
    task = board.add(NewTask("", "a"))
    finished, ended = board.when_all(["a"], NEXT), board.when_all(["a"], NEXT, ended=True)
    task = board.fail(task, "broke")
    assert (board.fired(finished), board.fired(ended)) == (0, 1)
    board.finish(board.requeue(task))
    assert (board.fired(finished), board.fired(ended)) == (1, 1)


def test_time_alone_can_fire_a_condition(board, monkeypatch):
    board.add(NewTask("", "a"))
    board.when("a AND task.created < -30m", NEXT)
    assert board.tick() and queued(board) == 0
    monkeypatch.setattr(time, "time", lambda later=time.time() + 1801: later)  # noqa: B008
    assert not board.tick() and queued(board) == 1


@pytest.mark.parametrize(("fan", "limits", "total"), [(1, ChainLimits(depth=5), 6), (2, ChainLimits(size=20), 21)])
def test_a_condition_that_sets_itself_off_is_stopped_and_stays_stopped(workspace, fan, limits, total):
    for _ in range(2):
        with Board(workspace, "crew", limits) as board:
            board.when("event.name != nothing AND event.name ~ ed AND event.name !~ fired", NEXT * fan, times=None)
            board.add(NEXT[0], key="first")
            assert queued(board) == total
            assert "began with t-1" in board.find.events("event.name = condition_stopped")[0].data["reason"]


def test_a_firing_is_undone_with_its_cause(board):
    board.when("event.name = bell", NEXT)
    with pytest.raises(KeyError), board.batch():
        board.emit("bell")
        assert queued(board) == 1
        raise KeyError
    assert queued(board) == 0
    board.emit("bell")
    assert queued(board) == 1


def test_a_condition_that_makes_no_sense_is_refused(board):
    board.when("a", NEXT, key="k")
    for declare, message in [
        (lambda: board.when("a", NEXT, times=0), "cannot fire 0 times"),
        (lambda: board.when("a LIMIT 1", NEXT), "mean nothing"),
        (lambda: board.when("b", NEXT, key="k"), "two conditions"),
        (lambda: board.when_all([], NEXT), "waits for no task"),
        (lambda: board.when_all(["event.name = x"], NEXT), "by event"),
    ]:
        with pytest.raises(ConfigError, match=message):
            declare()


KILLED = """
import os, sys
from pinfold.crews.board import Board
from pinfold.crews.records import NewTask

left = int(sys.argv[1])
def count(statement):
    global left
    if not (left := left - statement.startswith(("INSERT", "UPDATE", "COMMIT"))):
        os.kill(os.getpid(), 9)

with Board(".", "crew") as board:
    board._store._connection.set_trace_callback(count)
    board.when("a AND task.status = finished", [NewTask("", "b")] * 2, times=None)
    board.when_all(["a", "b"], [NewTask("", "c")])
    for n in range(4):
        board.add(NewTask("", "a"), key=str(n))
    while task := board.claim("ann", "abc"):
        board.finish(task)
"""


def test_a_crew_that_is_killed_again_and_again_neither_repeats_nor_loses_a_firing(workspace):
    codes = [
        subprocess.run([sys.executable, "-c", KILLED, str(writes)], cwd=workspace).returncode
        for writes in (20, 45, 63, 81, 10**6)
    ]
    assert codes == [-signal.SIGKILL] * 4 + [0]
    with Board(workspace, "crew") as board:
        assert "".join(task.label for task in board.find.tasks("task.status = finished")) == "aaaabbbbbbbbc"
        assert len(ids(board.find.tasks())) == 13 and board.find.events("event.name = task_requeued")
