"""Sort all names into classes by the globs that they match, running every glob at once as bits of one integer."""

from collections.abc import Container, Iterable, Mapping
from itertools import chain, count

from pinfold_authority.inclusion.search import Search, bits
from pinfold_authority.paths import Glob

DIGITS = "0123456789"


def fresh_character(texts: Iterable[str]) -> str:
    """A letter that none of the texts holds. It stands for all such characters."""
    used = set().union(*texts)
    letters = chain("xzqyjkwvXZQYJKWV", filter(str.isalpha, map(chr, count(65))))
    return next(each for each in letters if each not in used)


def name_classes(
    globs: Mapping[Glob, int], search: Search, *, avoid: Container[str] = (), numbers: bool = False
) -> list[tuple[str, int]]:
    """A shortest name for each sum of masks that a name can have, with that sum.

    No name is one of `avoid`. With `numbers`, names that are all digits get classes of their own.
    """
    excluded: list[str] = []
    while True:
        found = _classes(globs, excluded, search, numbers)
        # A clash is rare, so it is cheaper to run again than to carry every such name along.
        clashes = [name for name, _ in found if name in avoid or name in (".", "..")]
        if not clashes:
            return found
        excluded += clashes


def _classes(globs: Mapping[Glob, int], excluded: list[str], search: Search, numbers: bool) -> list[tuple[str, int]]:
    # A glob of n characters takes n + 1 bits: bit i says that its first i characters have matched.
    fresh = fresh_character(chain(excluded, *globs))
    expecting = {fresh: 0, **dict.fromkeys(DIGITS if numbers else "", 0)}
    start = stars = barred = 0
    masks: dict[int, int] = {}
    spans: dict[int, int] = {}
    at = 1
    for glob, mask in chain(globs.items(), (((name,), -1) for name in excluded)):
        first = at
        start |= at
        for index, piece in enumerate(glob):
            stars |= at if index else 0
            for character in piece:
                expecting[character] = expecting.get(character, 0) | at
                at <<= 1
        if mask < 0:
            barred |= at
        else:
            masks[at] = mask
            spans[mask] = spans.get(mask, 0) | (2 * at - first)
        at <<= 1
    ends = sum(masks)
    cost = len(expecting) * (1 + at.bit_length() // 4096)

    found: dict[tuple[int, bool], str] = {}
    seen: set[tuple[int, int, bool]] = set()
    queue = [("", start, 0, numbers)]
    for name, live, settled, numeric in queue:
        search.spend(cost)
        waiting = live & stars
        for character, positions in expecting.items():
            now, certain = (live & positions) << 1 | waiting, settled
            if done := now & ends & stars:  # these match whatever follows, so globs that add nothing can go
                for end in bits(done):
                    certain |= masks[end]
                now &= ~sum(span for mask, span in spans.items() if not mask & ~certain)
            state = (now, certain, numeric and character in DIGITS)
            if state in seen:
                continue
            seen.add(state)
            queue.append((name + character, *state))
            if not now & barred:
                for end in bits(now & ends):
                    certain |= masks[end]
                found.setdefault((certain, state[2]), name + character)
    return [(name, mask) for (mask, _), name in found.items()]
