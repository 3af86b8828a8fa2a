"""A server's definitions of its tools: which are sound, what they are called, and what their arguments must be."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pinfold.definitions.contracts import check_schema, result_faults
from pinfold.store.mcp_pins import Definition

MAX_TOOLS = 256
_MAX_NAME = 64  # what the providers take
_MAX_DEFINITION = 64 << 10
_MAX_STEPS = 50_000
_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")


def local_name(server: str, tool: str) -> str:
    name = f"mcp.{server}.{tool}"
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[: _MAX_NAME - 9]}-{hashlib.sha256(tool.encode()).hexdigest()[:8]}"


def sort_out(server: str, listed: Iterable[object]) -> tuple[dict[str, Definition], list[str]]:
    """The sound definitions by the server's names for them, and a note on each of the others."""
    by_wire_name: dict[str, list[tuple[str, Definition]]] = {}
    faults: list[tuple[object, str]] = []
    for each in listed:
        name = each.get("name") if isinstance(each, dict) else None
        if not (isinstance(each, dict) and isinstance(name, str) and re.fullmatch("[A-Za-z0-9_.-]{1,128}", name)):
            faults.append((name, "its name is not 1 to 128 ASCII letters, digits, _, - and dots"))
            continue
        definition = {key: each[key] for key in _PINNED if each.get(key) is not None}
        text = json.dumps(definition)
        if fault := _fault(text) if len(text) <= _MAX_DEFINITION else f"it is larger than {_MAX_DEFINITION >> 10} KiB":
            faults.append((name, fault))
        else:
            by_wire_name.setdefault(local_name(server, name).replace(".", "_"), []).append((name, definition))
    sound = dict(each[0] for each in by_wire_name.values() if len(each) == 1)
    twins = dict.fromkeys(name for each in by_wire_name.values() if len(each) > 1 for name, _ in each)
    faults += ((name, "a model could not tell its name from another's") for name in twins)
    return sound, [f"The tool {name!r:.80} of the MCP server {server} is disabled: {why}." for name, why in faults]


@lru_cache(maxsize=1024)  # every call lists the tools again
def _fault(text: str) -> str:
    definition = json.loads(text)
    schema = definition.get("inputSchema")
    if not isinstance(definition.get("description", ""), str):
        return "its description is not text"
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return "its input schema is not that of an object"
    try:
        json.dumps(definition, ensure_ascii=False, allow_nan=False).encode()
        check_schema(_bounded(schema))
    except (ValueError, RecursionError) as error:
        return str(error).replace("the result schema", "its input schema")[:400]
    return ""


def _bounded(schema: dict[str, Any]) -> Any:
    """The schema is a stranger's program that runs in our process, so it gets no regular expressions and few steps."""
    steps = iter(range(_MAX_STEPS))

    class Counted(dict[str, Any]):
        def items(self) -> Any:
            if next(steps, None) is None:
                raise ValueError("the tool's schema takes too long to check; send less, or use another tool")
            return super().items()

    def copy(value: Any) -> Any:
        if not isinstance(value, dict):
            return [*map(copy, value)] if isinstance(value, list) else value
        dropped = ["pattern"] * isinstance(value.get("pattern"), str)
        if "patternProperties" in value:
            dropped += ["patternProperties", "additionalProperties", "unevaluatedProperties"]
        return Counted({key: copy(each) for key, each in value.items() if key not in dropped})

    return copy(schema)


def checked_arguments(definition: Definition, arguments: Mapping[str, object]) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        plain: dict[str, Any] = json.loads(json.dumps(dict(arguments), ensure_ascii=False, allow_nan=False).encode())
    except (TypeError, ValueError, RecursionError):
        raise ValueError("the arguments are not JSON values in valid Unicode") from None
    if faults := result_faults(_bounded(definition["inputSchema"]), plain):
        raise ValueError("; ".join(faults[:5]))
    return plain


def _text(definition: Definition | None) -> str:
    return "" if definition is None else json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False)


def digest(definition: Definition | None) -> str | None:
    return None if definition is None else hashlib.sha256(_text(definition).encode()).hexdigest()


def change(name: str, pinned: Definition | None, now: Definition) -> str:
    """A diff, which is empty only if they are the same."""
    sides = (f"{name}, as accepted" if pinned else "no such tool", f"{name}, as it is now")
    return "\n".join(difflib.unified_diff(_text(pinned).splitlines(), _text(now).splitlines(), *sides, lineterm=""))
