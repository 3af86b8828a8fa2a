"""Path patterns: names, `*` within a name, and `**` for any number of folders. Nothing else."""

from collections.abc import Iterator
from typing import NamedTuple

Glob = tuple[str, ...]
"""One name, as the literal pieces between its stars. A single piece is a literal name."""

MAX_PATH = 4096  # the kernel's PATH_MAX

_FOLDERS: Glob = ()  # `**`
_SPECIAL = "\\*?[]{}$"
_SPECIAL_AT_START = "!~"
_UNSUPPORTED = {
    "?": "use * for any characters",
    **dict.fromkeys("[]{}", "list each choice as a pattern of its own"),
    "$": "variables are not expanded, so use ~ for the home folder",
}


def anchored(path: str, workspace: str, home: str) -> str:
    """Make a call's target absolute. One that no file could have is a ValueError."""
    if not path or "\0" in path:
        raise ValueError('a path cannot be empty or hold a NUL; use "." for the workspace')
    if len(path) > MAX_PATH:
        raise ValueError(f"a path may have {MAX_PATH:,} characters at most")
    try:
        path.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError("the path holds half of a surrogate pair, which no file name can") from None
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    elif not path.startswith("/"):
        path = f"{workspace}/{path}"
    return "/" + "/".join(name for name in path.split("/") if name not in ("", "."))


def normalise(path: str) -> str:
    """Drop `.`, `..` and doubled slashes from an absolute path, without looking at the disk."""
    if "/." not in path and "//" not in path and not path.endswith("/"):
        return path
    kept: list[str] = []
    for name in path.split("/"):
        if name == "..":
            del kept[-1:]
        elif name not in ("", "."):
            kept.append(name)
    return "/" + "/".join(kept)


def within(path: str, folder: str) -> bool:
    """Is `path` at or beneath `folder`? Both are absolute and normal, but `folder` may end in a slash."""
    return path.startswith(folder) and (len(path) == len(folder) or path[len(folder)] == "/" or folder.endswith("/"))


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it, up to the root."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def escape(path: str) -> str:
    """The pattern that means exactly this absolute path."""
    return "".join("\\" + character if character in _SPECIAL else character for character in path)


def glob_matches(glob: Glob, name: str) -> bool:
    """Take each piece at its leftmost place. That is never a wrong choice, so nothing backtracks."""
    if len(glob) == 1:
        return name == glob[0]
    if not (name.endswith(glob[-1]) and name.startswith(glob[0])):
        return False
    start, end = len(glob[0]), len(name) - len(glob[-1])
    for piece in glob[1:-1]:
        start = name.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return start <= end


class PathPattern(NamedTuple):
    """An absolute pattern. Build one with `parse` or `literal`."""

    base: str  # the longest literal leading path
    rest: tuple[Glob, ...] = ()  # what follows it; never ends in `**`

    @classmethod
    def literal(cls, path: str) -> "PathPattern":
        return cls(normalise(path))

    @classmethod
    def parse(cls, text: str, workspace: str = "/", home: str = "/") -> "PathPattern":
        """Read a pattern as a policy spells it. Raises ValueError for syntax that is not supported."""
        base, names = _anchor(text, workspace, home)
        rest: list[Glob] = []
        leading = True
        for name in names:
            if name in ("", "."):
                continue
            if name == "..":
                if not leading:
                    raise ValueError(".. may only start a pattern, since a link could change its meaning; remove it")
                base += "/.."
                continue
            leading = False
            glob = _parse_name(name)
            if len(glob) == 1 and not rest:
                base += "/" + glob[0]
            elif glob or rest[-1:] != [_FOLDERS]:
                rest.append(glob)
        if rest[-1:] == [_FOLDERS]:  # a folder covers all beneath it anyway
            rest.pop()
        return cls(normalise(base), tuple(rest))

    @property
    def text(self) -> str:
        names = ("*".join(map(escape, glob)) if glob else "**" for glob in self.rest)
        return "/".join((escape(self.base).rstrip("/"), *names)) or "/"

    @property
    def is_literal(self) -> bool:
        return not self.rest

    def matches(self, path: str) -> bool:
        """Does the path itself match?"""
        return self.may_name(path.rpartition("/")[2]) and self.place(path) == path

    def covers(self, path: str) -> bool:
        """Does the path, or a folder above it, match?"""
        return self.place(path) is not None

    def place(self, path: str) -> str | None:
        """The deepest match among the path and the folders above it."""
        if not within(path, self.base):
            return None
        if not self.rest:
            return self.base
        names = self._names_beneath_base(path)
        if not any(map(self.may_name, names)):
            return None
        states, depth = self._skip_folders({0}), 0
        for count, name in enumerate(names, 1):
            states = self._advance(states, name)
            if len(self.rest) in states:
                depth = count
        return "/".join((self.base.rstrip("/"), *names[:depth])) if depth else None

    def may_match_beneath(self, folder: str) -> bool:
        """Could a path strictly beneath the folder match?"""
        if not within(folder, self.base):
            return within(self.base, folder)
        if not self.rest or self.rest[0] == _FOLDERS:
            return bool(self.rest)
        states = {0}
        for name in self._names_beneath_base(folder):
            states = self._advance(states, name)
        return any(state < len(self.rest) for state in states)

    def may_name(self, name: str) -> bool:
        """Could a matching path end in this name?"""
        rest = self.rest
        return glob_matches(rest[-1], name) if rest else name == self.base.rpartition("/")[2]

    def _names_beneath_base(self, path: str) -> list[str]:
        return [name for name in path[len(self.base) :].split("/") if name]

    # A state counts the parts of `rest` that have matched. Carrying every live state at once bounds the work by
    # names times parts, however many `**` there are.
    def _advance(self, states: set[int], name: str) -> set[int]:
        reached = set()
        for state in states:
            if state == len(self.rest):
                continue
            if self.rest[state] == _FOLDERS:
                reached.add(state)
            elif glob_matches(self.rest[state], name):
                reached.add(state + 1)
        return self._skip_folders(reached)

    def _skip_folders(self, states: set[int]) -> set[int]:
        return states | {state + 1 for state in states if self.rest[state : state + 1] == (_FOLDERS,)}


def _anchor(text: str, workspace: str, home: str) -> tuple[str, list[str]]:
    if not text or "\0" in text:
        raise ValueError('a path cannot be empty or hold a NUL; write "." for the workspace')
    names = text.split("/")
    if names[0] == "~":
        return home, names[1:]
    if text[0] == "~":
        raise ValueError("~user is not supported; write the absolute path, or ./~ for a name that starts with ~")
    if text[0] == "!":
        raise ValueError("! does not negate a pattern; list what you mean, or write ./! for a name that starts with !")
    return ("/" if text[0] == "/" else workspace), names


def _parse_name(name: str) -> Glob:
    if name == "**":
        return _FOLDERS
    pieces = [""]
    characters = iter(name)
    for character in characters:
        if character == "*":
            if len(pieces) > 1 and not pieces[-1]:
                raise ValueError("** must stand alone between slashes; write it as in **/*.pem")
            pieces.append("")
            continue
        if character in _UNSUPPORTED:
            raise ValueError(
                f"{character} is not supported in a path; {_UNSUPPORTED[character]}, "
                f"or write \\{character} in a 'single-quoted' string for the character itself"
            )
        if character == "\\":
            character = next(characters, "/")
            if character not in _SPECIAL + _SPECIAL_AT_START:
                raise ValueError(
                    f"\\ may only stand before one of {_SPECIAL}{_SPECIAL_AT_START}; use / between folders"
                )
        pieces[-1] += character
    return tuple(pieces)
