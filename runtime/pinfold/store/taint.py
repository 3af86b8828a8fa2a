"""Stored taint: each session's sources and prompts, and the marks on tree files."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

from pinfold.store.database import Database

_MAX_PROMPTS = 64


class StoredTaint(NamedTuple):
    sources: tuple[str, ...]
    prompts: tuple[str, ...]
    lasting: bool  # the id is that of a stored session or a job


class Baseline(NamedTuple):
    id: str
    source: str
    stamps: Mapping[str, str]


def load_taint(session_id: str) -> StoredTaint:
    """A job's taint is under the job's id."""
    with closing(Database()) as database:
        return _load(database, session_id)


def job_sources(parent: str, job_id: str) -> tuple[str, ...]:
    """What a job has taken in, if this session made it."""
    with closing(Database()) as database:
        made = (job_id,) in database.query("SELECT id FROM work WHERE parent = ?", parent)
        return _load(database, job_id).sources if made else ()


def add_taint(session_id: str, sources: Iterable[str] = (), prompts: Iterable[str] = ()) -> None:
    with closing(Database()) as database, database.transaction():
        _add(database, session_id, "source", sources)
        _add(database, session_id, "prompt", prompts)
        # Only prompts are ever dropped, which can only cause more asks.
        database.query(
            "DELETE FROM taint WHERE number IN (SELECT number FROM taint WHERE session = ? AND kind = 'prompt' "
            "ORDER BY number DESC LIMIT -1 OFFSET ?)",
            session_id,
            _MAX_PROMPTS,
        )


def copy_taint(from_id: str, to_id: str) -> None:
    """Give a fork what its original took in. Call it before the fork's history is stored, outside any transaction."""
    sources, prompts, _ = load_taint(from_id)
    add_taint(to_id, sources, prompts)


def drop_stray_prompts(session_id: str) -> None:
    """For a run that failed before its session was stored, since nothing else would ever remove them."""
    with closing(Database()) as database:
        if not _is_lasting(database, session_id):
            database.query("DELETE FROM taint WHERE session = ? AND kind = 'prompt'", session_id)


def _is_lasting(database: Database, session_id: str) -> bool:
    return bool(
        database.query("SELECT 1 FROM sessions WHERE id = ? UNION SELECT 1 FROM work WHERE id = ?", *[session_id] * 2)
    )


def _load(database: Database, session_id: str) -> StoredTaint:
    rows = database.query("SELECT kind, text FROM taint WHERE session = ? ORDER BY number", session_id)
    try:
        sources, prompts = (tuple(json.loads(t) for k, t in rows if k == kind) for kind in ("source", "prompt"))
    except ValueError as error:
        raise database.damaged(error) from None
    return StoredTaint(sources, prompts, _is_lasting(database, session_id))


def _add(database: Database, session_id: str, kind: Literal["source", "prompt"], texts: Iterable[str]) -> None:
    for text in map(json.dumps, texts):
        if not database.query(
            "SELECT 1 FROM taint WHERE session = ? AND kind = ? AND text = ?", session_id, kind, text
        ):
            database.query("INSERT INTO taint (session, kind, text) VALUES (?, ?, ?)", session_id, kind, text)


def marked_folders(database: Database) -> list[str]:
    """Each tree that has a mark, or a tainted writer."""
    rows = database.query("SELECT folder FROM tree_marks UNION SELECT folder FROM tree_baselines")
    return sorted(json.loads(folder) for (folder,) in rows)


class TreeMarks:
    """The marks and baselines of one tree, by its resolved folder on the host."""

    def __init__(self, database: Database, folder: str) -> None:
        self._database, self._folder = database, json.dumps(folder)

    def marks(self) -> dict[str, str]:
        """Each marked path, with the source that tainted its writer."""
        rows = self._database.query("SELECT path, source FROM tree_marks WHERE folder = ?", self._folder)
        return {json.loads(path): json.loads(source) for path, source in rows}

    def unmark(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._database.query("DELETE FROM tree_marks WHERE folder = ? AND path = ?", self._folder, json.dumps(path))

    def baselines(self) -> Sequence[Baseline]:
        rows = self._database.query("SELECT id, source, stamps FROM tree_baselines WHERE folder = ?", self._folder)
        return [Baseline(name, json.loads(source), json.loads(stamps)) for name, source, stamps in rows]

    def begin(self, baseline: Baseline) -> None:
        name, source, stamps = baseline
        self._database.query(
            "INSERT INTO tree_baselines VALUES (?, ?, ?, ?)", name, self._folder, json.dumps(source), json.dumps(stamps)
        )

    def settle(self, baseline: Baseline, written: Iterable[str]) -> None:
        with self._database.transaction():
            for path in written:
                values = self._folder, json.dumps(path), json.dumps(baseline.source)
                self._database.query("INSERT OR REPLACE INTO tree_marks VALUES (?, ?, ?)", *values)
            self._database.query("DELETE FROM tree_baselines WHERE id = ?", baseline.id)
