"""Check the shape of a policy's TOML values. Each fault knows where it is, so that the error can name the line."""

from collections.abc import Iterator, Sequence
from typing import Any

from pinfold_authority.toml_lines import Where
from pinfold_authority.verdicts import KINDS

MAX_STRING = 4096
TOP_LEVEL = (
    *KINDS,
    "env",
    "limits",
    "devices",
    "credential",
    "version",
    "providers",
    "budget",
    "witness",
    "host_command",
    "plugins",
    "mcp",
    "taint",
)

_OTHER_WORDS = {
    "network": "net",
    "bash": "shell",
    "commands": "shell",
    "block": "deny",
    "pattern": "match",
    "timeout": "time",
    "pids": "processes",
    "cores": "cpu",
    "cargo": "crates",
    "pip": "pypi",
}


class Fault(Exception):
    def __init__(self, where: Where, problem: str) -> None:
        self.where, self.problem = where, problem


def label(where: Where) -> str:
    return ".".join(part for part in where if isinstance(part, str))


def suggest(word: object, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    text = str(word)[:80].lower()
    close = get_close_matches(_OTHER_WORDS.get(text, text), known, n=1)
    return f'did you mean "{close[0]}"?' if close else f"use one of {', '.join(known)}"


def table_of(value: object, where: Where, known: Sequence[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Fault(where, f"{label(where)} must be a table; write [{label(where)}], then any of {', '.join(known)}")
    for key in value:
        if key not in known:
            place = f" in {label(where)}" if where else ""
            remedy = suggest(key, known)
            if len(where) == 1 and key in TOP_LEVEL:
                remedy = f"move it above the line [{where[0]}]"
            raise Fault((*where, key), f"unknown key {key[:80]!r}{place}; {remedy}")
    return value


def entries_of(table: dict[str, Any], where: Where) -> Iterator[tuple[Where, object]]:
    """The items of the list at `where`, whose last part is its key in `table`."""
    entries = table.get(str(where[-1]), [])
    if not isinstance(entries, list):
        raise Fault(where, f'{label(where)} must be a list; write {where[-1]} = ["..."]')
    return (((*where, index), entry) for index, entry in enumerate(entries))


def string_of(value: object, where: Where) -> str:
    if not isinstance(value, str):
        raise Fault(where, f"{label(where)} takes text, not {type(value).__name__}; put it in quotes")
    if len(value) > MAX_STRING:
        raise Fault(where, f"{label(where)} takes at most {MAX_STRING:,} characters an entry; shorten it")
    return value


def flag_of(value: object, where: Where) -> bool:
    if not isinstance(value, bool):
        raise Fault(where, f"{label(where)} takes true or false; write one of them with no quotes")
    return value
