"""The definitions of MCP tools that the user has seen. A pin grants nothing: one that differs causes an ask."""

import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from pinfold.store.database import Database

Definition = dict[str, Any]


def pins_of(server: str, offered: Mapping[str, Definition]) -> dict[str, Definition]:
    """What a server offers when it is first seen is pinned as it stands."""
    with closing(Database()) as database:
        if not (pins := _load(database, server)):
            with database.transaction():
                if not _load(database, server):
                    _add(database, server, {**offered, "": {}})
                pins = _load(database, server)
    return {tool: definition for tool, definition in pins.items() if tool}


def pin(server: str, definitions: Mapping[str, Definition]) -> None:
    with closing(Database()) as database, database.transaction():
        _add(database, server, definitions)


def forget(server: str) -> None:
    with closing(Database()) as database:
        database.query("DELETE FROM mcp_pins WHERE server = ?", server)


def _add(database: Database, server: str, definitions: Mapping[str, Definition]) -> None:
    for tool, definition in definitions.items():
        database.query("INSERT OR REPLACE INTO mcp_pins VALUES (?, ?, ?)", server, tool, json.dumps(definition))


def _load(database: Database, server: str) -> dict[str, Definition]:
    rows = database.query("SELECT tool, definition FROM mcp_pins WHERE server = ?", server)
    try:
        return {tool: json.loads(definition) for tool, definition in rows}
    except ValueError as error:
        raise database.damaged(error) from None
