"""One path for each class of paths that the rules and the built-in table treat alike.

The patterns' literal bases form a tree, which is walked whole. Off that tree, a path is known by a mask: the bits of
the patterns that cover it, and a bit for each unfinished remainder of a pattern. Each mask is visited once.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from pinfold_authority.builtin import DESCRIPTOR_FOLDERS
from pinfold_authority.inclusion.names import name_classes
from pinfold_authority.inclusion.search import FOCUS, Search, bits
from pinfold_authority.paths import Glob, PathPattern, glob_matches, lineage

_Rest = tuple[Glob, ...]
_ANY_OTHER = "\x01"  # a name that no rule can spell


def example(pattern: PathPattern) -> str:
    """A plain path that the pattern matches."""
    return "/".join((pattern.base.rstrip("/"), *("x".join(glob) for glob in pattern.rest if glob))) or "/"


class PathClasses:
    def __init__(
        self,
        patterns: Iterable[tuple[PathPattern, int]],
        search: Search,
        context: Callable[[str], Hashable],
        *,
        landmarks: Iterable[str] = (),
        hopeless: int = 0,
        repeating: int = 0,
    ) -> None:
        """Only paths that a pattern with the FOCUS bit covers are listed, and none with a bit of `hopeless`.

        `context` says what else the verdict depends on. It may change only at `landmarks`, at bases, and where a
        pattern with a bit of `repeating` matches.
        """
        self._search, self._context, self._hopeless, self._repeating = search, context, hopeless, repeating
        self._remainders: dict[int, tuple[_Rest, int]] = {}
        self._leading_to: dict[int, int] = {}  # for each pattern's mask, the bits of its remainders
        self._unfinished = 0  # the bits of all remainders
        self._promising = FOCUS  # and of those that may lead to it
        self._steps: dict[int, tuple[int, dict[Glob, int]]] = {}
        self._classes: dict[Hashable, list[tuple[str, int]]] = {}
        merged: dict[PathPattern, int] = {}
        for pattern, mask in patterns:
            merged[pattern] = merged.get(pattern, 0) | mask
        self._starts: dict[str, int] = {}
        for pattern, mask in merged.items():
            self._starts[pattern.base] = self._starts.get(pattern.base, 0) | self._enter(pattern.rest, mask)
        self._above_focus = {up for each, mask in merged.items() if mask & FOCUS for up in lineage(each.base)}
        self._children: dict[str, dict[str, None]] = {}
        for path in dict.fromkeys(up for each in (*self._starts, *landmarks) for up in lineage(each)):
            if path != "/":
                folder, _, name = path.rpartition("/")
                self._children.setdefault(folder or "/", {})[name] = None

    def __iter__(self) -> Iterator[str]:
        listed: set[Hashable] = set()
        expanded: set[Hashable] = set()
        queue = deque([("/", self._starts.get("/", 0), True)])
        while queue:
            path, mask, on_tree = queue.popleft()
            if mask & self._hopeless or not (mask & self._promising or path in self._above_focus):
                continue
            self._search.spend(4)
            if mask & FOCUS and (key := (mask & ~self._unfinished, self._context(path))) not in listed:
                listed.add(key)
                yield path
            prefix = path.rstrip("/") + "/"
            children = self._children.get(path, {}) if on_tree else {}
            kept, globs = self._step(mask)
            self._search.spend(len(children) * len(globs) // 4)
            for name in children:
                reached = kept | self._starts.get(prefix + name, 0)
                for glob, gained in globs.items():
                    reached |= gained if glob_matches(glob, name) else 0
                queue.append((prefix + name, self._tidy(reached), True))
            numbers = path in DESCRIPTOR_FOLDERS
            place = (mask, numbers, self._context(prefix + _ANY_OTHER))
            if mask & self._promising and place not in expanded:
                expanded.add(place)
                for name, gained in self._names(globs, children, numbers):
                    queue.append((prefix + name, self._tidy(kept | gained), False))

    def _enter(self, rest: _Rest, mask: int) -> int:
        """The bits of a pattern that has `rest` left to match."""
        if not rest:
            return mask
        bit = self._search.bit("remainder", rest, mask)
        self._remainders[bit] = (rest, mask)
        self._leading_to[mask] = self._leading_to.get(mask, 0) | bit
        self._unfinished |= bit
        self._promising |= bit if mask & FOCUS else 0
        return bit if rest[0] else bit | self._enter(rest[1:], mask)

    def _step(self, mask: int) -> tuple[int, dict[Glob, int]]:
        """The bits that every name beneath keeps, and those that it gains by matching each glob."""
        live = mask & self._unfinished
        if live not in self._steps:
            kept = 0
            globs: dict[Glob, int] = {}
            self._search.spend(live.bit_count())
            for bit in bits(live):
                rest, result = self._remainders[bit]
                if rest[0]:
                    globs[rest[0]] = globs.get(rest[0], 0) | self._enter(rest[1:], result)
                else:
                    kept |= self._enter(rest, result)
            self._steps[live] = kept, globs
        kept, globs = self._steps[live]
        return kept | mask & ~live, globs

    def _tidy(self, mask: int) -> int:
        """Forget the remainders that could add nothing, or classes would multiply for no reason."""
        self._search.spend(len(self._leading_to) // 4)
        for result, remainders in self._leading_to.items():
            if result & mask == result and not result & self._repeating:
                mask &= ~remainders
        return mask

    def _names(self, globs: dict[Glob, int], children: dict[str, None], numbers: bool) -> Sequence[tuple[str, int]]:
        key = (tuple(globs.items()), numbers)
        if key not in self._classes:
            self._classes[key] = name_classes(globs, self._search, numbers=numbers)
        if any(name in children for name, _ in self._classes[key]):
            return name_classes(globs, self._search, avoid=children, numbers=numbers)
        return self._classes[key]
