"""An account's sessions, stages, crews and findings, as JSON-ready data. Everything here blocks."""

import json
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pinfold.crews.finder import Finder
from pinfold.crews.storage import CrewStore
from pinfold.gate.changes import Changes
from pinfold.service import checkup
from pinfold.settings import dod_exports, locations
from pinfold.store.database import UnknownId
from pinfold.store.entries import encode
from pinfold.store.ownership import is_owned
from pinfold.store.sessions import SessionStore, StoredSession
from pinfold_sandbox.staging import compare, store

_MOST = 200  # of sessions, tasks, events and findings
_PATCH_BYTES = 1 << 20
_FINDING = ("id", "time", "last_time", "rule", "severity", "summary", "session", "count", "evidence", "responses")


def _session(session: StoredSession) -> dict[str, Any]:
    names = ("id", "status", "reason", "title", "workspace", "created", "updated")
    more = {"parent": session.parent or None, "model": session.model_options.get("model")}
    return {name: getattr(session, name) for name in names} | more


def sessions() -> list[dict[str, Any]]:
    """All that are running, and the latest of the rest."""
    with SessionStore() as stored:
        found = stored.latest_first()
    return [_session(each) for place, each in enumerate(found) if place < _MOST or each.status == "running"]


def session(prefix: str, offset: int) -> dict[str, Any]:
    with SessionStore() as stored:
        found = stored.find(prefix)
        entries = stored.entries(found.id)
    shown = [
        {"kind": kind, **{name: value for name, value in body.items() if name != "opaque"}}
        for kind, body in map(encode, entries[offset:])
    ]
    return {**_session(found), "entries": shown, "next": len(entries)}


def _stages() -> tuple[list[store.Stored], list[str]]:
    return store.pending(os.path.realpath(locations.state_path()))


def _stage(stored: store.Stored) -> dict[str, Any]:
    return {"id": stored.id, "session": stored.session, "workspace": stored.workspace, "updated": stored.used}


def stages() -> dict[str, Any]:
    """No stage is locked for this, so a page that asks again and again never gets in the way of an apply."""
    found, faults = _stages()
    return {"stages": [*map(_stage, found)], "faults": faults}


def stage(word: str, policies: Sequence[str]) -> dict[str, Any]:
    stored = next((each for each in _stages()[0] if word in (each.id, each.session)), None)
    if stored is None:
        raise UnknownId(f"there is no stage {word[:80]!r}; it may have been applied or discarded")
    with stored.explaining("read"):
        try:
            state = "in use" if not stored.try_lock() else "interrupted" if stored.is_half_applied else "pending"
            changes, patch = Changes(stored, [*map(Path, policies)]), bytearray()
            steps, conflicts = changes.assess(())
            for piece in changes.show((), binary=False):
                patch += piece
                if len(patch) > _PATCH_BYTES:
                    break
        finally:
            stored.unlock()
    paths = [{"path": each.path, "status": each.status} for each in compare.essential(steps)]
    shown = {"patch": os.fsdecode(bytes(patch[:_PATCH_BYTES])), "cut": len(patch) > _PATCH_BYTES}
    return {**_stage(stored), "state": state, "changes": paths, "conflicts": conflicts, **shown}


def _crews(database: CrewStore) -> list[dict[str, Any]]:
    rows = database.query("SELECT number, name, workspace, tasks, turns, tokens FROM crews ORDER BY number DESC")
    return [
        {"id": str(number), "name": json.loads(name), "workspace": json.loads(workspace)}
        | {"running": is_owned(f"crew-{number}"), "tasks": tasks, "turns": turns, "tokens": tokens}
        for number, name, workspace, tasks, turns, tokens in rows
    ]


def crews() -> list[dict[str, Any]]:
    with closing(CrewStore()) as database:
        return _crews(database)


def crew(crew_id: str) -> dict[str, Any]:
    """With its latest tasks and events, oldest first."""
    with closing(CrewStore()) as database:
        found = next((each for each in _crews(database) if each["id"] == crew_id), None)
        if found is None:
            raise UnknownId(f"no crew has the id {crew_id[:80]!r}; /v1/crews lists them")
        finder = Finder(database, {int(crew_id): found["name"]})
        tasks = finder.tasks(f"ORDER BY task.created DESC LIMIT {_MOST}")
        events = finder.events(f"ORDER BY event.created DESC LIMIT {_MOST}")
    return {
        "crew": found,
        "tasks": [each.as_json() for each in sorted(tasks, key=lambda task: task.created)],
        "events": [each.as_json() for each in sorted(events, key=lambda event: event.id)],
    }


def defence() -> dict[str, Any]:
    latest: dict[str, dict[str, Any]] = {}
    for finding in dod_exports.lines("findings"):  # a finding is written again whenever it changes
        latest.pop(name := str(finding.get("id")), None)
        latest[name] = {field: finding.get(field) for field in _FINDING}
        if len(latest) > _MOST:
            del latest[next(iter(latest))]
    health = dod_exports.document("health.json")
    return {
        "installed": os.path.exists(dod_exports.folder().parent),
        "check": checkup.check_dod()[0]._asdict(),
        "health": {name: health.get(name) for name in ("time", "mode", "baseline", "counters")} if health else None,
        "held": [each._asdict() for each in dod_exports.held()],
        "findings": [*reversed(latest.values())],
    }


def checks() -> list[dict[str, Any]]:
    found = [*checkup.check_service(), *checkup.check_state(), *checkup.check_witness(), *checkup.check_dod()]
    return [each._asdict() for each in found]
