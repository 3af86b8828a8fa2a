"""Stored plans. A step's state, lease and evidence are in its item of work."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

from pinfold.base.errors import PinfoldError
from pinfold.base.ids import new_id
from pinfold.store.database import Database, UnknownId
from pinfold.store.ownership import is_owned, owning
from pinfold.store.work import Item, Work


class StoredPlan(NamedTuple):
    id: str
    created: float
    body: dict[str, Any]
    taint: list[str]


def is_running(plan_id: str) -> bool:
    return is_owned(f"plan-{plan_id}")


@contextmanager
def holding(plan_id: str) -> Iterator[None]:
    """Keep others from running, editing or removing the plan."""
    with ExitStack() as held:
        try:
            held.enter_context(owning(f"plan-{plan_id}"))
        except PinfoldError:
            raise PinfoldError(f"plan {plan_id} is running; wait for it, or use `pinfold plan cancel`") from None
        yield


class Plans:
    """One workspace's plans. No other's can be found through it."""

    def __init__(self, workspace: str) -> None:
        self._database, self._workspace = Database(), json.dumps(workspace)
        self.transaction = self._database.transaction

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def add(self, body: Mapping[str, Any], taint: Iterable[str]) -> str:
        plan_id = new_id()
        with self.transaction():
            self._database.query(
                "INSERT INTO plans (id, workspace, created, body, taint) VALUES (?, ?, ?, '{}', '[]')",
                *(plan_id, self._workspace, time.time()),
            )
            self.replace(plan_id, body, taint)
        return plan_id

    def replace(self, plan_id: str, body: Mapping[str, Any], taint: Iterable[str]) -> None:
        """Steps that are new are queued. The others keep their state."""
        with self.transaction():
            self._database.query("UPDATE plans SET body = ? WHERE id = ?", json.dumps(body), plan_id)
            self.add_taint(plan_id, taint)
            known = self.items(plan_id)
            for name in (step["id"] for step in body["steps"] if step["id"] not in known):
                self.work(plan_id).add(f"{plan_id}-{name}", name, {})

    def add_taint(self, plan_id: str, sources: Iterable[str]) -> None:
        with self.transaction():
            had = self.get(plan_id).taint
            if (merged := list(dict.fromkeys((*had, *sources)))) != had:
                self._database.query("UPDATE plans SET taint = ? WHERE id = ?", json.dumps(merged), plan_id)

    def get(self, prefix: str) -> StoredPlan:
        found = self._select("instr(id, ?) = 1", prefix) if prefix.isascii() and prefix else []
        if len(found) != 1:
            fault = "several plans start with" if found else "no plan of this workspace has the id"
            raise UnknownId(f"{fault} {prefix[:80]!r}; see `pinfold plan list`, or call plan.list")
        return found[0]

    def all(self) -> list[StoredPlan]:
        """Newest first."""
        return self._select("1")

    def work(self, plan_id: str) -> Work:
        return Work(self._database, f"step:{plan_id}")

    def items(self, plan_id: str) -> dict[str, Item]:
        """By the step's id."""
        return {item.title: item for item in self.work(plan_id).items()}

    def remove(self, plan_id: str) -> None:
        with holding(plan_id), self.transaction():
            self._database.query("DELETE FROM work WHERE kind = ?", f"step:{plan_id}")
            self._database.query("DELETE FROM plans WHERE id = ?", plan_id)

    def _select(self, condition: str, *values: object) -> list[StoredPlan]:
        rows = self._database.query(
            f"SELECT id, created, body, taint FROM plans WHERE workspace = ? AND {condition} ORDER BY number DESC",
            *(self._workspace, *values),
        )
        try:
            return [StoredPlan(row[0], row[1], json.loads(row[2]), json.loads(row[3])) for row in rows]
        except ValueError:
            raise self._database.damaged("a plan is unreadable") from None
