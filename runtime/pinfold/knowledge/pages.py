"""A page of knowledge, and its file: Markdown beneath a head that is both YAML and, value by value, JSON."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from pinfold.base.errors import PinfoldError
from pinfold.base.text import well_formed

FORMAT = 1
MAX_BODY = 24 << 10  # bytes; a whole page fits in one tool result
MAX_DESCRIPTION = 200  # characters
SLUG = r"[a-z0-9][a-z0-9_-]{0,63}"
_MAX_SOURCES = 20


class KnowledgeError(PinfoldError):
    """A page cannot be read or stored."""


class Page(NamedTuple):
    slug: str
    description: str
    body: str
    taint: tuple[str, ...]  # the outside content that its writer had taken in
    revision: str  # of the whole file


def check_slug(slug: str) -> str:
    if not re.fullmatch(SLUG, slug):
        raise ValueError(f"{slug[:80]!r} is not a slug; use up to 64 lower-case letters, digits, - and _")
    return slug


def check_text(description: str, body: str) -> None:
    if not description.strip() or len(description) > MAX_DESCRIPTION or description.splitlines() != [description]:
        raise ValueError(f"a page needs a description of one line, with up to {MAX_DESCRIPTION} characters")
    if not body.strip():
        raise ValueError("the page has no text; give it some, or remove it")
    if len(well_formed(body).encode()) > MAX_BODY:
        raise ValueError(f"a page may have {MAX_BODY:,} bytes; split it into several")


def render(description: str, body: str, taint: Sequence[str]) -> bytes:
    head = {"format": FORMAT, "description": well_formed(description)}
    head["taint"] = [well_formed(source[:MAX_DESCRIPTION]) for source in taint[:_MAX_SOURCES]]
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in head.items())
    return f"---\n{''.join(lines)}---\n{well_formed(body)}".encode()


def parse(slug: str, content: bytes) -> Page:
    """A file with no head is one that the user put there. Raises ValueError for a head that cannot be read."""
    revision = hashlib.sha256(content).hexdigest()[:16]
    text = content.decode("utf-8-sig", "replace")
    if not text.startswith("---"):
        return Page(slug, text.strip().partition("\n")[0].strip("# \r")[:MAX_DESCRIPTION], text, (), revision)
    found = re.match(r"---\r?\n(.*?)\n---\r?\n", text, re.DOTALL)
    try:
        pairs = (line.partition(":") for line in (found[1].split("\n") if found else ()))
        head = {key: json.loads(value) for key, _, value in pairs}
    except (ValueError, RecursionError):
        head = {}
    if head.get("format", FORMAT) != FORMAT:
        raise ValueError(f"its format is not {FORMAT}; upgrade Pinfold")
    description, taint = head.get("description"), head.get("taint")
    if not (found and isinstance(description, str) and isinstance(taint, list)):
        raise ValueError("its head needs format, description and taint, each with a JSON value; correct the file")
    sources = tuple(well_formed(str(source)) for source in taint)
    return Page(slug, well_formed(description[:MAX_DESCRIPTION]), text[found.end() :], sources, revision)
