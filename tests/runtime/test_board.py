import sqlite3
from contextlib import closing

import pytest

from pinfold.agent.meter import Spent
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.crews.board import Board
from pinfold.crews.events import ChainLimits, Runaway
from pinfold.crews.records import NewTask
from pinfold.store.database import Database
from pinfold.store.work import Stale, Work, is_held
from support.boards import AWKWARD, ids, run


@pytest.fixture
def board(workspace):
    with Board(workspace, "crew") as board:
        yield board


def names(board, query=""):
    return [event.name for event in board.find.events(query)]


def test_a_task_goes_from_todo_to_finished_with_an_event_for_each_change(board):
    added = board.add(NewTask("Plan it.", "plan", spec={"schema": 1}, taint=("web",)))
    task = board.claim("ann", ["plan"])
    assert (added.status, task.status, task.assignee, task.attempts) == ("todo", "in_progress", "ann", 1)
    assert is_held(task.session_id) and board.has("running") and board.spec(task) == {"schema": 1}
    done = board.finish(task, {"steps": 2}, ["mail"])
    assert (done.status, done.result, done.taint) == ("finished", {"steps": 2}, ("web", "mail"))
    assert done.created <= done.started <= done.finished and not is_held(task.session_id)
    assert names(board) == ["task_created", "task_started", "task_finished"]
    assert board.counts() == {"todo": 0, "in_progress": 0, "finished": 1, "failed": 0, "cancelled": 0}


def test_an_agent_gets_the_oldest_task_of_its_labels_or_meant_for_it(board):
    for task in (
        NewTask("", "a", "bob"),
        NewTask("", "b"),
        NewTask("", "c"),
        NewTask("", "c", "ann"),
        NewTask("", "a"),
    ):
        board.add(task)
    assert ids(iter(lambda: board.claim("ann", ["a", "b"]), None)) == ["t-2", "t-4", "t-5"]
    board.assign(board.find.task("t-1"), "")
    assert board.claim("ann", ["a"]).id == "t-1"


def test_tasks_are_out_of_the_reach_of_job_workers_and_other_crews(board, workspace):
    board.add(NewTask("mine"))
    with closing(Database()) as database, Board(workspace, "other") as other:
        assert (Work(database, "job").items(), other.claim("ann", [""]), other.find.tasks()) == ([], None, [])


def test_a_crew_has_one_live_owner_and_is_found_again_by_name(workspace):
    (link := workspace.with_name("link")).symlink_to(workspace)
    with Board(workspace, "crew") as first:
        first.add(NewTask("one", "a"), key="one")
        first.emit("start", key="start")
        first.claim("ann", ["a"])
        first.save_spent(Spent(2, 30, 4, 1.5, 0.25))
        with pytest.raises(PinfoldError, match="'crew' is already running"):
            Board(link, "crew")
    with Board(link, "crew") as again:
        task = again.add(NewTask("one", "a"), key="one")
        again.emit("start", key="start")
        assert (task.id, task.status, task.assignee, task.attempts) == ("t-1", "todo", "", 1)
        assert names(again) == ["task_created", "start", "task_started", "task_requeued"]
        assert again.spent() == (2, 30, 4, 1.5, 0.25)


def test_a_waiting_task_outlives_a_restart_and_returns_to_the_agent_that_asked(workspace):
    with Board(workspace, "crew") as first:
        first.add(NewTask("Chat.", "chat"))
        task = first.pause(first.claim("ann", ["chat"]), "Which?")
        assert (task.status, task.waiting, is_held(task.session_id)) == ("in_progress", True, False)
    with Board(workspace, "crew") as again:
        assert again.claim("ann", ["chat"]) is None and again.find.task("t-1").question == "Which?"
        again.reply("t-1", "Blue.", ["mail"])
        with pytest.raises(ConfigError, match="waits for no reply"):
            again.reply("t-1", "Red.")
        assert again.claim("bob", ["chat"]) is None
        task = again.claim("ann", ["chat"])
        assert (task.replies, task.content_taint) == (("Blue.",), ("mail",))
        assert again.finish(again.pause(task, "More?"), "bye").status == "finished"


def test_cancelling_by_query_spares_what_has_ended_and_overtakes_the_agent(board):
    for label in "aaab":
        board.add(NewTask("", label))
    run(board, "a")
    running = board.claim("ann", ["a"])
    assert ids(board.cancel("a", "enough")) == ["t-2", "t-3"] and not is_held(running.session_id)
    with pytest.raises(Stale, match="now cancelled"):
        board.finish(running, 1)
    assert [task.status for task in board.find.tasks()] == ["finished", "cancelled", "cancelled", "todo"]


def test_errors_add_up_over_attempts(board):
    board.add(NewTask(""))
    board.requeue(board.claim("ann", [""]), "busy")
    again = board.requeue(board.fail(board.claim("ann", [""]), "broke"))
    assert (again.status, again.errors, again.finished) == ("todo", ("busy", "broke"), None)


@pytest.mark.parametrize("result", [float("nan"), {1, 2}, b"bytes"])
def test_a_result_that_is_not_json_changes_nothing(board, result):
    board.add(NewTask(""))
    task = board.claim("ann", [""])
    with board.batch(), pytest.raises(ConfigError, match="result of task t-1 is not JSON"):
        board.finish(task, result)
    assert is_held(task.session_id) and board.finish(task, 1).result == 1


def test_a_failed_batch_leaves_no_task_event_or_lease(board):
    woken = []
    board.on_events = lambda: woken.append(True)
    task = board.add(NewTask(""))
    with pytest.raises(KeyError), board.batch():
        board.claim("ann", [""])
        board.add(NewTask(""))
        raise KeyError
    assert (names(board), is_held(task.session_id), woken) == (["task_created"], False, [True])


def test_any_text_round_trips_and_is_found(workspace):
    with Board(workspace, AWKWARD) as board:
        board.add(NewTask(AWKWARD, AWKWARD), key=AWKWARD)
        board.requeue(board.claim(AWKWARD, [AWKWARD]), AWKWARD)
        task = board.finish(board.claim(AWKWARD, [AWKWARD]), {"k": [AWKWARD]})
        assert (task.crew, task.content, task.label, task.assignee, *task.errors, *task.result["k"]) == (AWKWARD,) * 6
        assert board.find.event(board.emit(AWKWARD, AWKWARD).id)[1:3] == (AWKWARD, AWKWARD)
        for field in ("content", "label", "assignee", "errors", "result"):
            for part in ("CAFE\u0301", "\0 \udcff", "\ud800", "\U0001f600", "'\\\"\\\\ %_"):
                assert ids(board.find.tasks(f'task.{field} ~ "{part}"')) == ["t-1"]
            assert board.find.tasks(f"task.{field} ~ u00e9") == []


def test_a_follower_resumes_after_the_last_event_that_it_dealt_with(workspace):
    with Board(workspace, "crew") as first:
        one, _ = first.emit("one"), first.emit("two")
        first.mark_read("hooks", one)
    with Board(workspace, "crew") as again:
        assert [[event.name for event in again.unread(each)] for each in ("hooks", "new")] == [["two"], ["one", "two"]]


def test_a_built_in_event_cannot_be_forged(board):
    with pytest.raises(ConfigError, match="only the board writes"):
        board.emit("task_finished")


def test_tasks_and_events_that_beget_their_like_are_stopped(workspace):
    with Board(workspace, "crew", ChainLimits(depth=3)) as board:
        task, event = board.add(NewTask("")), board.emit("ping")
        for _ in range(3):
            task, event = board.add(NewTask(""), cause=task), board.emit("ping", cause=event)
        with pytest.raises(Runaway, match="began with t-1 has reached depth 3"):
            board.add(NewTask(""), cause=task)
        with pytest.raises(Runaway):
            board.emit("ping", cause=event)


def test_the_work_for_one_task_does_not_grow_with_the_board(board):
    """Counted in SQLite's instructions, which no other load on the machine changes."""
    connection: sqlite3.Connection = board._store._connection
    board.add(NewTask("", "never"))
    board.when_all(["a", "never"], [NewTask("")])
    board.when("task.status = finished AND task.result ~ no", [NewTask("")], times=None)
    board.when("event.name = task_failed AND task.content ~ x", [NewTask("")], times=None)

    def cost(backlog):
        with board.batch():
            for label in "ab" * backlog:
                board.add(NewTask("", label))
        steps = []
        connection.set_progress_handler(lambda: steps.append(0), 1)
        board.add(NewTask("", "c"), key=str(backlog))
        run(board, "a"), run(board, "c"), board.find.tasks("task.status = in_progress"), board.has("parked")
        connection.set_progress_handler(None, 1)
        return len(steps)

    assert cost(5) * 1.1 > cost(100)
