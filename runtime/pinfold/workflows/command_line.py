"""A workflow's arguments as options. The schema may be a confined workflow's, so any part of it may be anything."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line


def _fields(about: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: _table(field) for name, field in _table(about["arguments"].get("properties")).items()}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_arguments(about: Mapping[str, Any], words: Sequence[str]) -> dict[str, Any]:
    """Text is taken as it is, and all else as JSON. A list's option is repeated. The workflow checks the types."""
    fields = _fields(about)
    names = {_option(name): name for name in fields}
    negations = {f"--no-{option[2:]}": name for option, name in names.items() if fields[name].get("type") == "boolean"}
    arguments: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        option, equals, text = word.partition("=")
        if word in negations and word not in names:
            arguments[negations[word]] = False
            continue
        if (name := names.get(_option(option[2:])) if option.startswith("--") else None) is None:
            known = f"it takes {', '.join(names)}" if names else "it takes none"
            raise ConfigError(f"{option[:80]} is no option of {about['name']}; {known}")
        field = fields[name]
        given = text if equals else "true" if field.get("type") == "boolean" else next(rest, None)
        if given is None:
            raise ConfigError(f"{option} needs a value")
        if field.get("type") == "array":
            arguments.setdefault(name, []).append(_value(_table(field.get("items")), given))
        else:
            arguments[name] = _value(field, given)
    return arguments


def _value(field: Mapping[str, Any], text: str) -> Any:
    choices = field.get("anyOf")
    if any(_table(each).get("type") == "string" for each in (choices if isinstance(choices, list) else [field])):
        return text
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def help_for(about: Mapping[str, Any]) -> str:
    required = about["arguments"].get("required")
    lines = [f"{about['name']}: {about['description']}".removesuffix(": "), ""]
    for name, field in _fields(about).items():
        option, kind = _option(name), field.get("type", "json")
        usage = f"{option} / --no-{option[2:]}" if kind == "boolean" else f"{option} {str(kind).upper()}"
        notes = [
            "required" if isinstance(required, list) and name in required else "",
            "repeat it for each item" if kind == "array" else "",
            f"one of {json.dumps(field['enum'])}" if "enum" in field else "",
            f"default {json.dumps(field['default'])}" if "default" in field else "",
        ]
        said = "; ".join(filter(None, notes))
        text = f"{field.get('description', '')} {said and f'[{said}]'}".strip()
        lines.append(f"  {usage:28} {text}".rstrip())
    return "\n".join(map(one_line, lines)).rstrip()
