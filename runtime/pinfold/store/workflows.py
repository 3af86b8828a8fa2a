"""What is stored of workflows' runs: what was asked, their stages, their logs and how they ended."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.base.timestamps import timestamp
from pinfold.store.database import Database
from pinfold.store.work import Item, Lease, Stale, Work, is_held

SCHEMA = "pinfold.run/v1"


# The fields are the stored keys: add to them, with a default, and never rename one.
class RunSpec(NamedTuple):
    workspace: str
    file: str
    arguments: dict[str, Any]
    confined: bool
    session: str = ""  # the calling session
    here: bool = False
    event: dict[str, Any] | None = None  # its name and data
    job: str = ""
    continues: str = ""  # the run before it
    started_with: dict[str, Any] | None = None  # the command line's policy files, mode and model; never a key


class Runs:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.work, self.stages = Work(database, "workflow"), Work(database, "stage")

    def begin(self, run_id: str, line: str, title: str, spec: RunSpec, owed: str) -> Lease:
        """In one transaction, so that no crash leaves a run that is neither held nor lost."""
        with self.database.transaction():
            item = self.work.add(run_id, title, {"schema": SCHEMA, **spec._asdict()}, spec.job or spec.session)
            place = json.dumps([spec.workspace, spec.file])
            self.database.query("INSERT INTO workflow_runs VALUES (?, ?, ?, ?)", run_id, line, place, owed)
            return self.work.lease(item)

    def get(self, run_id: str) -> Item:
        """A run whose process died is found out here, by whoever looks first."""
        item = self.work.get(run_id)
        if item.state == "running" and not is_held(run_id):
            with suppress(Stale), self.database.transaction():
                reason = "its process died"
                self.work.move(item, "lost", reason)
                for stage in self.stages.children(run_id):
                    if stage.state == "running":
                        self.stages.move(stage, "lost", reason)
                self.write(run_id, "end", f"lost: {reason}", {"status": "lost"})
            item = self.work.get(run_id)
        return item

    def find(self, prefix: str) -> str:
        return self.database.find_id("workflow_runs", prefix, "run", "runs")

    def spec(self, run_id: str) -> RunSpec:
        stored = self.work.spec(run_id)
        if stored.pop("schema", None) != SCHEMA or stored.keys() - set(RunSpec._fields):
            raise ConfigError(f"run {run_id} was recorded by a newer Pinfold; upgrade, then try again")
        return RunSpec(**stored)

    def line_of(self, run_id: str) -> str:
        return str(self.database.query("SELECT line FROM workflow_runs WHERE id = ?", run_id)[0][0])

    def in_line(self, line: str) -> list[str]:
        """Oldest first, as are the other lists of ids."""
        return self._ids("line = ?", line)

    def of_file(self, workspace: str, file: str) -> list[str]:
        return self._ids("place = ?", json.dumps([workspace, file]))

    def of_workspace(self, workspace: str) -> list[str]:
        return self._ids("instr(place, ?) = 1", json.dumps([workspace, ""]).removesuffix('"]'))

    def every(self) -> list[str]:
        return self._ids("1")

    def owed_to(self, session_id: str) -> list[str]:
        return self._ids("owed = ?", session_id)

    def mark_told(self, run_id: str) -> None:
        self.database.query("UPDATE workflow_runs SET owed = '' WHERE id = ?", run_id)

    def write(self, run_id: str, kind: str, text: str, data: Mapping[str, Any]) -> None:
        self.database.query(
            "INSERT INTO workflow_log (run, time, kind, text, data) VALUES (?, ?, ?, ?, ?)",
            *(run_id, time.time(), kind, json.dumps(text), json.dumps(data)),
        )

    def log(self, run_id: str, after: int = 0) -> list[dict[str, Any]]:
        rows = self.database.query(
            "SELECT number, time, kind, text, data FROM workflow_log WHERE run = ? AND number > ? ORDER BY number",
            *(run_id, after),
        )
        return [
            {"cursor": number, "time": timestamp(at), "kind": kind, "text": json.loads(text), "data": json.loads(data)}
            for number, at, kind, text, data in rows
        ]

    def summary(self, run_id: str) -> dict[str, Any]:
        item, spec = self.get(run_id), self.spec(run_id)
        return {
            "id": item.id,
            "name": item.progress.get("name", item.title),
            "status": "stopped" if item.progress.get("stopped") else item.state,
            "reason": item.reason,
            "workspace": spec.workspace,
            "file": spec.file,
            **{name: getattr(spec, name) or None for name in ("session", "job", "continues")},
            "created": timestamp(item.created),
            "updated": timestamp(item.updated),
        }

    def record(self, run_id: str) -> dict[str, Any]:
        """All that is known of a run."""
        summary = self.summary(run_id)
        spec, progress, log = self.spec(run_id), self.work.get(run_id).progress, self.log(run_id)
        turns: list[dict[str, Any]] = []
        for entry in log:
            data = entry["data"]
            if entry["kind"] == "turn":
                turns.append(dict(data))
            elif entry["kind"] == "misfit":  # only the workflow can hold an answer against its types
                next(each for each in reversed(turns) if each["agent"] == data["agent"]).update(data)
        return {
            "schema": SCHEMA,
            **summary,
            **{name: getattr(spec, name) for name in ("arguments", "confined", "here", "event")},
            **{name: progress.get(name) for name in ("description", "result", "presented", "spent")},
            "stages": [_stage(each) for each in self.stages.children(run_id)],
            "agents": progress.get("agents", {}),
            "turns": turns,
            "log": log,
        }

    def _ids(self, condition: str, *values: object) -> list[str]:
        rows = self.database.query(f"SELECT id FROM workflow_runs WHERE {condition} ORDER BY rowid", *values)
        return [each for (each,) in rows]


def _stage(item: Item) -> dict[str, Any]:
    known = {"reused": item.progress.get("reused", False), "result": item.progress.get("result")}
    return {"name": item.title, "status": item.state, "reason": item.reason, **known}
