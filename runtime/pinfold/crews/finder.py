"""Run queries over the tasks and events of some crews. Reading needs no ownership."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from pinfold.base.errors import ConfigError
from pinfold.crews import query_sql
from pinfold.crews.query import LABEL, Query, parse
from pinfold.crews.query_sql import Sql, among, joined
from pinfold.crews.records import STATUS_OF, Event, Task
from pinfold.crews.storage import CrewStore, work_kind, workspace_key
from pinfold.store.database import UnknownId

_TASK = (
    "t.crew, t.id, t.label, t.assignee, t.content, t.result, t.errors, t.question, t.replies, t.content_taint, "
    "t.result_taint, w.state, w.created, t.started, t.finished, t.cause, t.depth, t.chain, w.id, w.attempts, w.epoch"
)
_EVENT = "e.crew, e.name, e.data, e.agent_id, e.task_id, e.label, e.taint, e.number, e.created, e.depth, e.chain"
_WORK = "JOIN work w ON w.number = t.number"
_TASK_OF_EVENT = "JOIN crew_tasks t INDEXED BY crew_tasks_by_id ON t.crew = e.crew AND t.id = e.task_id"
_PROBE = 2000  # rows that are counted in each index, to choose between them

# The indexed column by which each field can be found.
_TASK_INDEXES = {"task.id": "id", "task.label": "label", LABEL: "label", "task.assignee": "assignee"}
_EVENT_INDEXES = {
    **{f"event.{column}": column for column in ("task_id", "agent_id", "name", "label")},
    "task.id": "task_id",
    "task.label": "label",
    LABEL: "label",
}


class Finder:
    """Every method that takes a query takes its text or its tree, and lists oldest first unless it has ORDER BY."""

    def __init__(self, store: CrewStore, crews: Mapping[int, str]) -> None:
        self._store, self.crews = store, crews
        self._crews = f"crew IN ({', '.join(map(str, crews))})"

    def tasks(self, query: str | Query = "") -> list[Task]:
        """With event fields in the query, the tasks that have a matching event."""
        query = parse(query)
        if query.mentions("event"):
            source, test = self._events_source(query)
            order = query_sql.order(query, ("t.number",), grouped=True)
            source, rest = f"{source} CROSS {_TASK_OF_EVENT} CROSS {_WORK}", f"GROUP BY t.number ORDER BY {order}"
        else:
            source, test = self._tasks_source(query)
            rest = f"ORDER BY {query_sql.order(query, ('t.number',))}"
        return self._tasks(source, test, rest, query.limit)

    def results(self, query: str | Query = "") -> list[Any]:
        """Of the matching tasks that have finished."""
        return [task.result for task in self.tasks(parse(query).with_status("finished"))]

    def events(self, query: str | Query = "", *, only: int | None = None) -> list[Event]:
        """Task fields speak of each event's task, as it is now. With `only`, test just the event that has this id."""
        query = parse(query)
        if only is None:
            source, test = self._events_source(query)
        else:
            one = Sql(f"e.{self._crews} AND e.number = ?", (only,))
            source, test = "crew_events e NOT INDEXED", joined("AND", (one, query_sql.where(query.where, True)))
        if query.mentions("task"):
            source += f" LEFT {_TASK_OF_EVENT} LEFT {_WORK}"
        return self._events(source, test, query_sql.order(query, ("e.created", "e.number")), query.limit)

    def events_after(self, cursor: int, limit: int = 1000) -> list[Event]:
        """Follow events: start from 0, and go on from the id of the last one."""
        test = Sql(f"e.{self._crews} AND e.number > ?", (cursor,))
        return self._events("crew_events e INDEXED BY crew_events_by_crew", test, "e.number", limit)

    def task(self, task_id: str) -> Task:
        if tasks := self.tasks_where("t.id = ?", json.dumps(task_id)):
            return tasks[0]
        raise UnknownId(f"no task of this crew has the id {task_id[:80]!r}; ids look like t-1")

    def event(self, event_id: int) -> Event:
        if events := self.events(only=event_id):
            return events[0]
        raise UnknownId(f"no event of this crew has the id {event_id}")

    def tasks_where(self, condition: str, *values: object) -> list[Task]:
        """For the board's own look-ups. `condition` is SQL, and never a user's text."""
        return self._tasks(f"crew_tasks t {_WORK}", Sql(f"t.{self._crews} AND {condition}", values), "", None)

    def _tasks_source(self, query: Query) -> tuple[str, Sql]:
        ways = self._ways(query, "crew_tasks", "t", _TASK_INDEXES)
        kinds = among("w.kind", map(work_kind, self.crews))
        for match in query.required():
            if match.field == "task.status":
                states = joined("AND", (kinds, query_sql.where(match, False)))
                ways.append(("work w INDEXED BY work_by_state", states))
        source, test = self._narrowest(ways) or ("crew_tasks t", Sql(f"t.{self._crews}"))
        source += " CROSS JOIN crew_tasks t ON t.number = w.number" if source.startswith("work") else f" CROSS {_WORK}"
        return source, joined("AND", (test, query_sql.where(query.where, False)))

    def _events_source(self, query: Query) -> tuple[str, Sql]:
        ways = self._ways(query, "crew_events", "e", _EVENT_INDEXES)
        by_time = ("crew_events e INDEXED BY crew_events_by_created", Sql(f"e.{self._crews}"))
        source, test = self._narrowest(ways) or by_time
        return source, joined("AND", (test, query_sql.where(query.where, True)))

    def _ways(self, query: Query, table: str, alias: str, indexes: Mapping[str, str]) -> list[tuple[str, Sql]]:
        return [
            (
                f"{table} {alias} INDEXED BY {table}_by_{column}",
                among(f"{alias}.{self._crews} AND {alias}.{column}", map(json.dumps, match.values)),
            )
            for match in query.required()
            if (column := indexes.get(match.field)) and match.values
        ]

    def _narrowest(self, ways: Sequence[tuple[str, Sql]]) -> tuple[str, Sql] | None:
        """SQLite cannot tell a rare value from a common one, so look."""

        def size(way: tuple[str, Sql]) -> int:
            count = f"SELECT count(*) FROM (SELECT 1 FROM {way[0]} WHERE {way[1].text} LIMIT {_PROBE})"
            return int(self._store.query(count, *way[1].values)[0][0])

        for way in ways:
            if len(ways) == 1 or (way[0].endswith(("_by_id", "_by_task_id")) and len(way[1].values) == 1):
                return way
        return min(ways, key=size, default=None)

    def _tasks(self, source: str, test: Sql, rest: str, limit: int | None) -> list[Task]:
        tasks = []
        for row in self._rows(f"SELECT {_TASK} FROM {source} WHERE {test.text} {rest}", test, limit):
            values = self._decoded(row[1:11])
            for place in (5, 7, 8, 9):
                values[place] = tuple(values[place])
            tasks.append(Task._make((self.crews[row[0]], *values, STATUS_OF[row[11]], row[11] == "parked", *row[12:])))
        return tasks

    def _events(self, source: str, test: Sql, order: str, limit: int | None) -> list[Event]:
        events = []
        for row in self._rows(f"SELECT {_EVENT} FROM {source} WHERE {test.text} ORDER BY {order}", test, limit):
            *values, taint = self._decoded(row[1:7])
            events.append(
                Event._make((self.crews[row[0]], *values, tuple(taint), *row[7:10], row[10] or f"e-{row[7]}"))
            )
        return events

    def _rows(self, select: str, test: Sql, limit: int | None) -> Sequence[Any]:
        if not self.crews:
            return ()
        return self._store.query(f"{select} LIMIT ?", *test.values, -1 if limit is None else limit)

    def _decoded(self, columns: Sequence[str]) -> list[Any]:
        try:
            return list(json.loads(f"[{','.join(columns)}]"))
        except (ValueError, TypeError):
            raise self._store.damaged("a task or event of a crew is unreadable") from None


@contextmanager
def reading(workspace: str | os.PathLike[str], crew: str | None = None) -> Iterator[Finder]:
    """A finder over the workspace's crews, or over the one with this name, whether or not they are running."""
    key = workspace_key(workspace)
    with closing(CrewStore()) as store:
        rows = store.query("SELECT number, name FROM crews WHERE workspace = ? ORDER BY number", key)
        crews = {number: json.loads(name) for number, name in rows}
        if crew is not None and crew not in crews.values():
            known = ", ".join(list(crews.values())[-10:]) or "none"
            raise ConfigError(f"this workspace has no crew named {crew!r}; it has {known}")
        yield Finder(store, {number: name for number, name in crews.items() if crew in (None, name)})
