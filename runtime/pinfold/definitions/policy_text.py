"""Write a definition's policy tables as a policy's text: the same text however they were spaced or ordered."""

import json
import re
from collections.abc import Mapping

from pinfold.base.toml_strings import toml_string
from pinfold_authority.toml_lines import Where


def policy_lines(tables: Mapping[str, object]) -> list[tuple[str, Where]]:
    """Each line with the item that it holds, so that the policy parser's errors can be traced back."""
    lines: list[tuple[str, Where]] = []
    for name, table in sorted(tables.items(), key=lambda item: (isinstance(item[1], dict), item[0])):
        if not isinstance(table, dict):
            lines.append((f"{_key(name)} = {_value(table)}", (name,)))
            continue
        lines.append((f"[{_key(name)}]", (name,)))
        for key, value in sorted(table.items()):
            if isinstance(value, list) and value:
                lines.append((f"{_key(key)} = [", (name, key)))
                lines += ((f"  {_value(each)},", (name, key, index)) for index, each in enumerate(value))
                lines.append(("]", (name, key)))
            else:
                lines.append((f"{_key(key)} = {_value(value)}", (name, key)))
    return lines


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(each)}" for key, each in sorted(value.items())) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str):
        return toml_string(value)
    return json.dumps(value) if isinstance(value, bool) else str(value)
