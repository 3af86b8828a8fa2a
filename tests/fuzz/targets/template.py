"""A template, rendered over a real store.

It raises only TemplateError, and what `check` refuses never renders. An inserted value is never expanded, in the
text or in a query. Escaped text renders as itself.
"""

from fuzz.bench import assert_one_line, may_refuse, text_of
from pinfold.crews import templates
from pinfold.crews.query_tokens import quote
from pinfold.crews.templates import MAX_OUTPUT, TemplateError, render

COVERS = ["crews/templates.py", "crews/query_tokens.py"]
SEEDS = [
    b"Hello {{ name }}, {{ '{{' }} {{{ name }}: 1} {{ find_result(plan) }}",
    b"{{ find_results(review)[*].status || 'none yet' }} {{ task.content }}",
    b'{{ find_tasks(task.id IN ({{ ids }}) AND task.content !~ "a\\"{{ name }}")[?label == \'odd\'].{a: id} }}',
    b"{{ find_task(re{{ data.part }}).result.n | sum(@) }} {{ find_events(event.name = task_failed LIMIT 1)[0:2] }}",
    b"{{ data | sort_by(rows, &n)[-1] | merge(@, `{\"a\": 1}`) | to_string(@) }} {{ ids | join(', ', @) }}",
    b"{{ data.rows | [max_by(@, &n), map(&ceil(n), @), [*].n | avg(@), contains(@, `1`), [?n > `1`], @[::2]] }}",
]
WORDS = [
    *rb"""{{ }} {{name}} { } ( ) [ ] [] [*] [? . * @ & | || && ! == < , : ' " ` \ find_task( find_events( ids data
    |[@,@] |[@,@][] |to_string(@) abs( floor( keys( length( max( min_by( not_null( reverse( sort( starts_with(
    to_number( type( values( `1e999` `null`""".split(),
    *(b" OR ", b"\n", b"\0", b"\xff"),
]
_CANARY = "the canary was expanded"


def check(data, bench):
    text, find = text_of(data), bench.find
    values = {
        "name": "{{ canary }}",
        "canary": _CANARY,
        "ids": ["t-1", "t-3"],
        "data": {"part": "view", "rows": [{"n": 2}, {"n": 0.5}]},
        "task": find.task("t-5"),
    }
    try:
        templates.check(text, values)
        sound = True
    except TemplateError as error:
        assert_one_line(str(error))
        sound = False
    with may_refuse(TemplateError):
        result = render(text, values, find).text
        assert sound, "check refused what renders"
        assert len(result) <= MAX_OUTPUT
        assert _CANARY not in result or "canary" in text, "an inserted value was expanded"
    assert render(text.replace("{{", "{{ '{{' }}"), {}, find).text == text, "escaped text changed"
    assert render("{{ v }}", {**values, "v": text}, find).text == text, "an inserted value changed"
    if len(text) < 9000:
        count = render("{{ find_tasks(task.label = {{ v }}) | length(@) }}", {"v": text}, find).text
        assert int(count) == len(find.tasks(f"task.label = {quote(text)}")), "a value became part of the query"
