"""Read `SKILL.md` as the Agent Skills specification has it: YAML front matter, then Markdown. No I/O."""

import re
from typing import NamedTuple

MAX_FRONT_MATTER = 8192
_MAX_NAME, _MAX_DESCRIPTION = 64, 1024


class Parsed(NamedTuple):
    description: str
    body: str


def is_name(text: str) -> bool:
    return len(text) <= _MAX_NAME and bool(re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text))


def parse(text: str, folder_name: str) -> Parsed:
    """Raises ValueError, which never quotes the file. Other fields, `allowed-tools` among them, are not looked at."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    found = re.match(r"---[ \t]*\n(.*?)^---[ \t]*$", text[: MAX_FRONT_MATTER + 16], re.DOTALL | re.MULTILINE)
    if not found:
        raise ValueError(f"it must start with up to {MAX_FRONT_MATTER:,} characters of YAML between two lines of ---")
    fields = _fields(found[1])
    if fields.get("name") != folder_name:
        raise ValueError("its name must be that of its folder")
    description = fields.get("description")
    if not isinstance(description, str) or not 0 < len(description.strip()) <= _MAX_DESCRIPTION:
        raise ValueError(f"it needs a description, of up to {_MAX_DESCRIPTION:,} characters")
    return Parsed(" ".join(description.split()), text[found.end() :].strip("\n"))


def _fields(front_matter: str) -> dict[object, object]:
    import yaml

    try:
        # A few lines of aliases can stand for gigabytes.
        aliased = any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(front_matter, yaml.SafeLoader))
        fields = None if aliased else yaml.safe_load(front_matter)
    except Exception as error:  # its constructors let ValueError, KeyError and others through
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 2}" if mark else ""
        raise ValueError(f"its front matter is not plain YAML{where}; put a value with a colon in quotes") from None
    if not isinstance(fields, dict):
        raise ValueError("its front matter must be keys with their values, and use no aliases")
    return fields
