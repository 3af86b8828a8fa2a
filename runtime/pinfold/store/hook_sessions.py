"""Which sessions of other agents the audit log has been told of. Each of their calls comes in a new process."""

import json
from collections.abc import Callable
from contextlib import closing

from pinfold.store.database import Database


def introduce_once(session_id: str, workspace: str, introduce: Callable[[], object]) -> None:
    """Call `introduce` if the session is new, or has moved to another workspace."""
    values = session_id, json.dumps(workspace)
    with closing(Database()) as database, database.transaction():
        if not database.query("SELECT 1 FROM hook_sessions WHERE id = ? AND workspace = ?", *values):
            introduce()
            database.query("INSERT OR REPLACE INTO hook_sessions VALUES (?, ?)", *values)
