"""A grant file in the making, and every way in which it differs from its source."""

import re
from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

from pinfold.analysis import drafts
from pinfold.analysis.dead_commands import dead_command
from pinfold_authority.paths import normalise
from pinfold_authority.policy import Rule
from pinfold_authority.verdicts import Kind, Verdict

_HOME = r"^\$(?:HOME|\{HOME\})/"
_MAX_CHOICES = 64


class Remark(NamedTuple):
    source: str  # the key, and the entry if there is one
    reason: str


class ShapeError(Exception):
    """A setting has the wrong type, so what its author meant is unknown."""


class Conversion:
    def __init__(self, workspace: str, home: str) -> None:
        self.workspace, self.home = workspace, home
        self.rules: dict[Rule, list[str]] = {}
        self.defaults: dict[Kind, tuple[Verdict, str]] = {}
        self.wider: list[Remark] = []
        self.narrower: list[Remark] = []
        self.left_out: list[Remark] = []

    def add(self, kind: Kind, verdict: Verdict, match: str, source: str, *, wider: str = "", reason: str = "") -> None:
        rule = Rule(kind, verdict, match, reason)
        try:
            drafts.require_writable(rule)
        except ValueError as error:
            self.drop(source, str(error), restricts=verdict is not Verdict.ALLOW)
            return
        if (kind, verdict) == ("shell", Verdict.ALLOW) and (dead := dead_command(rule)):
            self.drop(source, dead.message)
            return
        self.rules.setdefault(rule, []).append(f"From {source}")
        if wider:
            self.rules[rule].append(f"WIDER: {wider}")
            self.wider.append(Remark(source, wider))

    def drop(self, source: str, reason: str, *, restricts: bool = False) -> None:
        """Losing a restriction widens the result, so it is listed twice."""
        self.left_out.append(Remark(source, reason))
        if restricts:
            self.wider.append(Remark(source, "whatever this restricted, the draft does not"))

    def add_path(self, kind: Kind, verdict: Verdict, folder: str, glob: str, source: str) -> None:
        """`glob` is in the style of .gitignore, and starts at the absolute `folder`."""
        if verdict is Verdict.ALLOW and normalise(f"{folder}/{glob.removesuffix('/**')}") == "/tmp" != self.workspace:
            self.drop(source, "each session has a private /tmp, which needs no rule")
            return
        self._add_glob(kind, verdict, folder, glob, source)
        # Taken to the letter, as the source may take them, these protect nothing that their author meant to.
        if verdict is not Verdict.ALLOW and ((meant := _without_braces(glob)) != [glob] or re.match(_HOME, glob)):
            self.narrower.append(Remark(source, "it also covers what {a,b} and $HOME would stand for in a shell"))
            for each in meant:
                in_home = re.match(_HOME, each)
                self._add_glob(kind, verdict, self.home if in_home else folder, re.sub(_HOME, "", each), source)

    def _add_glob(self, kind: Kind, verdict: Verdict, folder: str, glob: str, source: str) -> None:
        try:
            pattern = _respell(glob, verdict)
        except ValueError as error:
            self.drop(source, str(error))
            return
        if re.search(r"[?\[]", re.sub(r"\\.", "", glob)):
            self.narrower.append(Remark(source, "? and [...] became *, which covers more"))
        start = drafts.literal_pattern(folder, self.workspace, self.home)
        if start == "." and pattern and not pattern.startswith(("~", "!", " ")):
            self.add(kind, verdict, pattern, source)
        else:
            self.add(kind, verdict, f"{start.rstrip('/')}/{pattern}" if pattern else start, source)

    def text(self, origin: str) -> str:
        heading = [f"Converted from {origin}.", "Nothing applies it. Read it, then name it with --policy."]
        closing = {
            title: [f"{drafts.shortened(each.source)}: {each.reason}" for each in remarks]
            for title, remarks in (
                ("WIDER than the source:", self.wider),
                ("Narrower than the source:", self.narrower),
                ("Not carried over:", self.left_out),
            )
        }
        return drafts.render(heading, self.rules, self.defaults, closing)


def _without_braces(glob: str) -> list[str]:
    pieces = re.split(r"(?<!\\)\{([^{}]*,[^{}]*)\}", glob)
    choices = (piece.split(",") if index % 2 else [piece] for index, piece in enumerate(pieces))
    found = ["".join(each) for each in islice(product(*choices), _MAX_CHOICES + 1)]
    if len(found) > _MAX_CHOICES:
        raise ShapeError(f"the braces in {glob[:80]!r} give over {_MAX_CHOICES} patterns")
    return found


def _respell(glob: str, verdict: Verdict) -> str:
    def piece(found: re.Match[str]) -> str:
        if found["unknown"]:
            if verdict is Verdict.ALLOW:
                raise ValueError("Pinfold has no ? or [...] in paths, and * would allow more; list the names")
            return "*"
        if found["stars"]:
            return "*"
        character = found[0][-1]
        return "\\" + character if character in "\\*?[]{}$" else character

    # A run of wildcards must become one star, since ** within a name would be refused.
    shape = r"\\.|(?P<unknown>\**(?:(?:\?|\[[^\]]+\])\**)+)|(?P<stars>\*+)|[\\\[\]{}$]"
    names = [name if name == "**" else re.sub(shape, piece, name) for name in glob.split("/") if name not in ("", ".")]
    return "/".join(names[:-1] if names[-1:] == ["**"] else names)


def section(table: dict[str, Any], key: str, prefix: str) -> dict[str, Any]:
    value = table.get(key)
    if not isinstance(value, dict | None):
        raise ShapeError(f"{prefix}{key} must be an object")
    return value or {}


def strings(table: dict[str, Any], key: str, prefix: str) -> Iterator[tuple[str, str]]:
    """Each entry of a list, with the words that name it in a remark."""
    value = table.get(key)
    if not isinstance(value, list | None) or not all(isinstance(each, str) and each.strip() for each in value or ()):
        raise ShapeError(f"{prefix}{key} must be a list of strings, none of them empty")
    return ((each.strip(), f"{prefix}{key} {each.strip()}") for each in value or ())
