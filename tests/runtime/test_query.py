import json
import operator
import time
import unicodedata
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.crews.board import Board
from pinfold.crews.query import FIELDS, MAX_DEPTH, MAX_TESTS, MAX_VALUES, TIMES, parse
from pinfold.crews.query_tokens import QueryError, quote
from pinfold.crews.records import STATES, NewTask
from support.boards import AWKWARD, ids, run

START = 1_700_000_000


@pytest.fixture
def board(workspace):
    with Board(workspace, "crew") as board:
        yield board


@pytest.fixture
def filled(board, monkeypatch):
    clock = iter(range(START, START + 10**6))
    with monkeypatch.context() as patch, board.batch():
        patch.setattr(time, "time", lambda: next(clock))
        for label, content in [("a", "Z\xe9bra"), ("b", AWKWARD), ("a", "x y"), ("", ""), ("AND", "x"), ("b", "a")]:
            board.add(NewTask(content, label))
        run(board, "a", {"status": "X"})
        run(board, "b", 10)
        board.fail(board.claim("bob", ["a"]), "x")
        board.claim("ann", [""])
        board.cancel("'AND'")
        board.emit("a", "x y", agent_id="ann")
        board.emit("note", [AWKWARD], task_id="t-6")
    return board


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("", "123456"),
        ("a or b and task.status = todo", "136"),
        ("not a AND NOT (b)", "45"),
        ("task.id IN (t-2,t-9)", "2"),
        ("task.id IN ()", ""),
        ("task.result = 10", "2"),
        ("""task.result ~ '"status": "x"'""", "1"),
        ("task.content ~ Z\xc9B", "1"),
        ("task.content ~ %", "2"),
        ("task.created>-30m", ""),
        ("task.finished > 2023-11-14", "1235"),
        ("ORDER BY task.id DESC LIMIT 2", "65"),
        ("ORDER BY task.status, task.id DESC", "642135"),
        ("ORDER BY task.content", "162534"),
        ("ORDER BY task.finished DESC", "532164"),
        ("event.name IN (task_started, note) ORDER BY event.created DESC", "64321"),
        ("LIMIT 0", ""),
    ],
)
def test_a_query_finds_its_tasks_in_order(filled, query, numbers):
    assert ids(filled.find.tasks(query)) == [f"t-{number}" for number in numbers]


def test_results_are_those_of_finished_tasks_and_a_limit_counts_only_them(filled):
    assert filled.find.results("ORDER BY task.id DESC LIMIT 2") == [10, {"status": "X"}]


def test_every_field_can_order_tasks_and_events(filled):
    for field in FIELDS:
        assert len(filled.find.tasks(f"ORDER BY {field} DESC")) == 6
        assert sorted(filled.find.events(f"ORDER BY {field}"), key=lambda each: each.id) == filled.find.events()


@pytest.mark.parametrize(
    ("query", "column", "message"),
    [
        ("task.lable = a", 1, "did you mean task.label"),
        ("a AND status = todo", 7, "did you mean task.status"),
        ("task.status = done", 15, "use one of todo"),
        ("task.label", 11, "expected =, !="),
        ("task.label =", 13, "expected a value"),
        ("task.label < a", 12, "expected =, !="),
        ("task.content ~ two words", 20, "put quotes"),
        ("task.content ~ 'open", 16, "never closed"),
        ("task.created > soon", 16, "not a time"),
        ("task.created = -1h", 14, "is a time"),
        ("(a OR b", 8, "expected \\)"),
        ("a)", 2, "closes nothing"),
        ("a ! b", 3, "write !="),
        ("a LIMIT -1", 9, "whole number"),
        ("(" * 5000, MAX_DEPTH + 1, "nest at most"),
        ("a OR " * 300, 5 * MAX_TESTS + 1, "at most 200 tests"),
        ("a" * 30_000, 20_001, "characters"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_an_error_points_at_its_column(query, column, message):
    with pytest.raises(QueryError, match=f"column {column},.*{message}"):
        parse(query)


def test_the_largest_queries_that_parse_also_run(filled):
    deep = "task.errors != x"
    for _ in range(MAX_DEPTH):
        deep = f"task.id IS EMPTY OR event.data !~ q AND ({deep})"
    wide = f"event.data IN ({'1,' * (MAX_VALUES - 1)}2)"
    for query in (deep, "NOT " * MAX_DEPTH + "a", " OR ".join(["NOT a"] * MAX_TESTS), f"NOT {wide}"):
        assert filled.find.tasks(query) and filled.find.events(query)


@given(st.lists(st.sampled_from([*FIELDS, *"()=~,'\"\\\0 a1", "NOT", "IN", "IS", "AND", "ORDER BY", "LIMIT", "-1h"])))
def test_any_text_parses_or_gets_a_one_line_error(words):
    try:
        assert parse(" ".join(words)).where is not None
    except QueryError as error:
        assert str(error).isprintable()


# The reference evaluator: each strategy gives a query's text, and a function of a task and an event.


def value_of(field, task, event):
    noun, name = field.split(".")
    return getattr(task if noun == "task" else event, name, None)


def texts(value):
    if isinstance(value, str) or value in (None, (), {}):
        return [value] * isinstance(value, str)
    inner = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
    return [json.dumps(value, ensure_ascii=False), *(text for each in inner for text in texts(each))]


def equals(value, wanted):
    return wanted in (value if isinstance(value, tuple) else texts(value)[:1])


def contains(value, wanted):
    return any(unicodedata.normalize("NFC", wanted).casefold() in text.casefold() for text in texts(value))


COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
WORDS = st.sampled_from(
    ["a", "b", "x", "X Y", "x y", "ann", "t-1", "t-6", "10", "note", "e\u0301", "\0", AWKWARD, "AND"]
)


@st.composite
def leaves(draw):
    field, negated = draw(st.sampled_from([*FIELDS, "", ""])), draw(st.booleans())
    words = draw(st.lists(st.sampled_from(list(STATES)) if field == "task.status" else WORDS, min_size=1, max_size=3))
    if not field:
        return quote(words[0]), lambda task, event: (event or task).label == words[0]
    forms = [(f"IS {'NOT ' * negated}EMPTY", lambda value: value in (None, "", (), {}))]
    if field in TIMES:
        sign, moment = draw(st.sampled_from(list(COMPARE))), START + draw(st.integers(0, 60))
        when = datetime.fromtimestamp(moment, UTC).isoformat()
        forms += [(f"{sign} {when}", lambda value: (value is not None and COMPARE[sign](value, moment)) != negated)] * 2
    else:
        forms += [
            (f"{'!' * negated}= {quote(words[0])}", lambda value: equals(value, words[0])),
            (f"{'!' * negated}~ {quote(words[0])}", lambda value: contains(value, words[0])),
            (f"{'NOT ' * negated}IN ({','.join(map(quote, words))})", lambda v: any(equals(v, w) for w in words)),
        ]
    text, holds = draw(st.sampled_from(forms))
    return f"{field} {text}", lambda task, event: holds(value_of(field, task, event)) != negated


def branches(inner):
    def join(word, combine):
        return st.lists(inner, min_size=2, max_size=3).map(
            lambda parts: (f"({word.join(p[0] for p in parts)})", lambda *row: combine(p[1](*row) for p in parts))
        )

    return join(" AND ", all) | join(" OR ", any) | inner.map(lambda p: (f"NOT {p[0]}", lambda *row: not p[1](*row)))


@pytest.mark.parametrize("examples", [150, pytest.param(3000, marks=pytest.mark.exhaustive)])
def test_the_compiled_query_agrees_with_a_reference_evaluator(filled, examples):
    tasks, events = {task.id: task for task in filled.find.tasks()}, filled.find.events()

    @settings(max_examples=examples)
    @given(st.recursive(leaves(), branches, max_leaves=5))
    def agrees(case):
        text, holds = case
        matched = [event for event in events if holds(tasks.get(event.task_id), event)]
        assert filled.find.events(text) == matched
        owners = {event.task_id for event in matched}
        expected = [each for each in tasks.values() if (each.id in owners if "event." in text else holds(each, None))]
        assert filled.find.tasks(text) == expected

    agrees()


@pytest.mark.exhaustive
def test_the_command_lists_what_the_crews_of_this_workspace_hold(filled, cli, workspace):
    with Board(workspace, "second") as second, Board(workspace.parent, "elsewhere") as elsewhere:
        second.add(NewTask("\x1b[2J", "b")), elsewhere.add(NewTask("", "b"))
    tasks = json.loads(cli("query", "b AND task.created < -0s", "--json").stdout)
    assert [(task["crew"], task["id"]) for task in tasks] == [("crew", "t-2"), ("crew", "t-6"), ("second", "t-1")]
    assert (tasks[0]["content"], tasks[0]["result"], tasks[0]["status"]) == (AWKWARD, 10, "finished")
    assert [each["data"] for each in json.loads(cli("query", "--json", "event.name = a").stdout)] == ["x y"]
    assert cli("query", "--find", "results", "--crew=crew", "-h OR b").stdout == "10\n"
    assert "\\x1b[2J" in cli("query", "task.created", ">", "-30m").stdout


@pytest.mark.exhaustive
def test_the_command_prints_an_empty_list_or_one_line_of_error(cli):
    assert cli("query", "--json", "-30m").stdout == "[]\n"
    failed = cli("query", "--json", "task.label =")
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (2, "", 1) and "column 13" in failed.stderr
