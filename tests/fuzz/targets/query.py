"""A query, which is also run on a real store.

Parsing raises only QueryError, and running raises nothing. The SQL holds none of the user's text: every word of it
is in a fixed list. A query and its negation share out the events between them. Any text, quoted, is one value.
"""

import re

from fuzz.bench import may_refuse, text_of
from pinfold.crews import query_sql
from pinfold.crews.query import FIELDS, Match, Not, Query, parse
from pinfold.crews.query_tokens import QueryError, quote

COVERS = ["crews/query*.py"]
SEEDS = [
    b"",
    b'review OR "code review" OR NOT (plan AND odd)',
    b"task.status = failed AND task.finished > -30m ORDER BY task.status, task.id DESC LIMIT 5",
    b"task.id IN (t-1, 't-2') AND task.label NOT IN () OR task.result = 3 OR task.errors = timeout",
    b"event.name != alarm AND event.created >= 2030-01-31T09:30Z ORDER BY event.task_id, event.data ASC",
    b"task.content ~ 'caf\xc3\xa9\\0\\'; --' AND task.status !~ ed AND task.started IS NOT EMPTY",
    b"event.data IS EMPTY OR event.data = '[1]'",
    b"(" * 19 + b"a OR NOT b" + b") AND c OR d" * 19,
]
WORDS = [
    *(b" %s " % word for word in b"AND OR NOT IN IS EMPTY ORDER BY DESC LIMIT = != ~ !~ < >=".split()),
    *(field.encode() for field in FIELDS),
    *rb"""( ) , ' " \ ! -1.5w 0001-01-01 9999-12-31T23:59 finished""".split(),
    *(b" OR a", b"NOT (a AND ", b"\0", b"\xff", b"\n"),
]
_SQL = re.compile(
    r"(?:[ (),?<>=01]|AND|OR|NOT|IN|IS|NULL|crew_contains|crew_holds|'null', '\"\"', '\[\]', '\{\}'|w\.state|[etw]\.(?:"
    + "|".join(field.partition(".")[2] for field in FIELDS)
    + "))*+"
)


def check(data, bench):
    text = text_of(data)
    with may_refuse(QueryError):
        query = parse(text)
        sql = query_sql.where(query.where, query.mentions("event"))
        assert _SQL.fullmatch(sql.text) and sql.text.count("?") == len(sql.values), f"foreign text in {sql.text!r}"
        bench.find.tasks(query)
        found = bench.find.events(query._replace(limit=None)) + bench.find.events(Query(Not(query.where)))
        assert sorted(each.id for each in found) == [each.id for each in bench.find.events()], "NOT is no complement"
    if len(text) < 9000:
        assert parse(f"task.content = {quote(text)}").where == Match("task.content", "in", (text,))
