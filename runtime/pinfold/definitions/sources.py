"""One file of a definition as it was read, able to point at its own lines."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.definitions.errors import Code, DefinitionError
from pinfold.settings import locations
from pinfold.settings.policy_files import require_root_alone
from pinfold.settings.toml_files import decode, read_bytes
from pinfold_authority.policy import PolicyError, parse_policy
from pinfold_authority.toml_lines import Where, line_of
from pinfold_authority.toml_text import load_toml

SCHEMA = "pinfold.agent/v1"
_MAX_NESTING = 40


class Source(NamedTuple):
    file: str
    text: str  # empty for the run's layer
    document: dict[str, Any]

    def error(self, where: Where, code: Code, problem: str) -> DefinitionError:
        return DefinitionError(self.file, line_of(self.text, where) if self.text else 0, code, problem)


def read_file(path: Path) -> str:
    try:
        content, status = read_bytes(path)
        if path.is_relative_to(locations.HOST_CONFIG):
            require_root_alone(path, status)
            for folder in path.parents:
                if folder.parent.is_relative_to(locations.HOST_CONFIG):
                    require_root_alone(folder, folder.stat())
        return decode(content, path)
    except (ConfigError, ValueError) as error:  # the latter for a NUL in the path
        found = re.match(rf"{re.escape(str(path))}:(\d+): (.*)", str(error))
        line, problem = (int(found[1]), found[2]) if found else (0, str(error))
        raise DefinitionError(str(path), line, Code.UNREADABLE, problem) from None


def read_source(path: Path) -> Source:
    text = read_file(path)
    try:
        source = Source(str(path), text, load_toml(text))
    except (ValueError, RecursionError):
        line, problem = 1, "not valid TOML; check quotes, commas and brackets"
        try:
            parse_policy(text, "")  # for its advice on mistakes in TOML
        except PolicyError as error:
            line, problem = error.line, error.problem
        raise DefinitionError(str(path), line, Code.SYNTAX, problem) from None
    if is_too_deep(source.document):
        raise DefinitionError(str(path), 1, Code.SYNTAX, f"values nest over {_MAX_NESTING} deep; flatten them")
    if (found := source.document.get("schema")) != SCHEMA:
        problem = "the file names no schema" if found is None else f"the schema {str(found)[:80]!r} is unknown"
        remedy = f'start it with schema = "{SCHEMA}"' + ("" if found is None else ", or upgrade Pinfold")
        raise source.error(("schema",), Code.SCHEMA_VERSION, f"{problem}; {remedy}")
    return source


def run_source(layer: Mapping[str, object]) -> Source:
    try:
        return Source("<run>", "", json.loads(json.dumps(dict(layer), default=dict)))
    except (TypeError, ValueError, RecursionError):
        raise DefinitionError("<run>", 0, Code.BAD_VALUE, "a layer holds only text, numbers, lists and dicts") from None


def is_too_deep(value: object, room: int = _MAX_NESTING) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room < 0 or any(is_too_deep(each, room - 1) for each in inner)
