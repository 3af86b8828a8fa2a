import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.crews.board import Board
from pinfold.crews.records import NewTask
from pinfold.crews.templates import TemplateError, check, render
from support.boards import AWKWARD, run

VALUES = {"name": "Ann", "ids": ["t-1", "t-3"], "none": [], "n": 1, "side": "left", "awkward": AWKWARD}


@pytest.fixture
def board(workspace):
    with Board(workspace, "crew") as board:
        yield board


@pytest.fixture
def find(board):
    with board.batch():
        for label, result, taint in [
            ("plan", "Use {{ name }}.", ()),
            ("wheel-left", {"status": "ok", "next": ["t-1"]}, ["web"]),
            ("wheel-right", {"status": "l\xf6se"}, ()),
        ]:
            board.add(NewTask("Do it.", label))
            run(board, label, result, taint)
        board.add(NewTask(AWKWARD, "later", taint=("mail",)))
        board.emit("lap", {"time": 61}, taint=["radio"])
    return board.find


@pytest.mark.parametrize(
    ("template", "text", "taint"),
    [
        ("Hi {{name}}, {{ ids[1] }} {{ ids }} }} {", 'Hi Ann, t-3 ["t-1", "t-3"] }} {', ()),
        ("{{ find_result(plan) }}", "Use {{ name }}.", ()),
        ("{{ find_results(task.label ~ wheel)[*].status }}", '["ok", "l\xf6se"]', ("web",)),
        ("{{ find_result(ORDER BY task.finished DESC).{s: status}}}", '{"s": "l\xf6se"}', ()),
        ("{{ find_result(later) }} {{ find_result(later) || '}}' }} {{ find_results(later) }}", "null }} []", ()),
        ("{{ find_task(later).status }} {{ find_tasks() | length(@) }}", "todo 4", ("mail", "web")),
        ("{{ find_event(event.name = lap).data.time }}", "61", ("radio",)),
        ("{{ find_events(plan)[-1].name }}", "task_finished", ()),
        ("{{ find_tasks(task.id IN ({{ ids }}))[*].label }}", '["plan", "wheel-right"]', ()),
        ("{{ find_tasks(task.id IN ({{ none }})) }}", "[]", ()),
        ("{{ find_task(wheel-{{ side }} LIMIT {{ n }}).id }}", "t-2", ("web",)),
        ("{{ find_task(task.content = {{ awkward }} AND task.content ~ '{{ awkward }}').id }}", "t-4", ("mail",)),
        ("{{ find_task(task.id IN ({{ find_result(wheel-left).next }})).label }}", "plan", ("web",)),
        ("{{ find_tasks(task.content ~ ') }}') }}", "[]", ()),
        ("{{ '{{' }} name }} {{{ name }}}", "{{ name }} {Ann}", ()),
    ],
)
def test_a_template_gives_its_text_and_the_taint_of_what_it_looked_up(find, template, text, taint):
    check(template, VALUES)
    assert render(template, VALUES, find) == (text, taint)


@pytest.mark.parametrize("value", ["x OR plan", "x' OR 'plan", 'x" OR "plan', "x) OR (plan", "NOT", "{{ name }}", "\\"])
def test_a_value_cannot_alter_a_query(find, value):
    for query in ("{{ v }}", "'{{ v }}'", 'task.label = "{{ v }}"', "task.label IN ({{ v }}, {{ list }})"):
        assert render(f"{{{{ find_tasks({query}) }}}}", {"v": value, "list": [value]}, find).text == "[]"


def test_a_value_brings_its_taint_only_where_it_is_used(find):
    values = {"tasks": [find.task("t-4")], "unused": find.task("t-2")}
    assert render("{{ tasks[0].id }}", values, find) == ("t-4", ("mail",))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n b {{ nam }}", "line 2, column 4: unknown name 'nam'; did you mean name"),
        ("{{ find_tasks({{ what }}) }}", "column 15: unknown name"),
        ("{{ open(x) }}", "unknown function"),
        ("{{ name", "never closed"),
        ("{{ find_task(a }}", "never closed"),
        ("{{ }}", "expected a name"),
        ("{{ name[ }}", "not JMESPath"),
        ("{{ find_task(task.lable = a) }}", "column 14: not a field"),
        ("{{ find_task(" * 50, "nest at most"),
    ],
)
def test_a_bad_template_is_an_error_before_anything_is_looked_up(template, message):
    for attempt in (lambda: check(template, VALUES), lambda: render(template, VALUES, None)):
        with pytest.raises(TemplateError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ find_task(task.id = {{ ids }}) }}", "inside IN"),
        ("{{ find_task({{ name }} = x) }}", "expected a field"),
        ("{{ n | length(@) }}", "does not fit"),
        ("{{ name }}" * 400, "passes 1000 characters"),
        ("{{ name" + " | [@, @]" * 60 + " }}", "passes 1000 characters"),
    ],
    ids=range(5),
)
def test_a_value_that_does_not_fit_is_an_error(find, template, message):
    with pytest.raises(TemplateError, match=message):
        render(template, VALUES, find, limit=1000)


@given(st.text("{}' a"))
def test_escaped_text_renders_as_itself(text):
    assert render(text.replace("{{", "{{ '{{' }}"), {}, None).text == text
