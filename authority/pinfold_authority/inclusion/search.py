"""What the searches for a witness share.

Each pattern carries a mask: one bit for each thing that its match tells the judge, such as "the old grants deny it".
Targets whose matches add up to one mask get one verdict, so a search need only visit one target for each mask.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from pinfold_authority.policy import Policy, Rule

Layer = Sequence[Policy]
"""The pooled grants, or one ceiling."""

FOCUS = 1
"""The bit of the patterns that could matter. A search may skip every target that none of them matches."""

MAX_STEPS = 3_000_000
TOO_MANY = "the patterns overlap in too many ways; use fewer that hold * or **, or change fewer at once"


class Undecided(ValueError):
    """No witness was found, and none was ruled out."""


class Marked(NamedTuple):
    rule: Rule
    mask: int


class Search:
    """The bits handed out so far, and the work that is left."""

    def __init__(self) -> None:
        self._bits: dict[Hashable, int] = {"focus": FOCUS}
        self._steps = MAX_STEPS

    def bit(self, *meaning: Hashable) -> int:
        return self._bits.setdefault(meaning, 1 << len(self._bits))

    def hurry(self) -> None:
        """The answer is known, and more work could only add to the list of witnesses."""
        self._steps = min(self._steps, MAX_STEPS // 20)

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise Undecided(TOO_MANY)

    def mark(self, layer: Hashable, rule: Rule) -> int:
        """A verdict also sets the bits of milder ones, since beside it they make no difference."""
        where = (layer, rule.kind, rule.when)
        if rule.when:  # it may not apply, so it hides nothing
            return self.bit(where, rule.verdict, rule.second_person, rule.after_taint)
        mask = sum(self.bit(where, level) for level in range(rule.verdict.strictness + 1))
        if rule.verdict == "allow":
            return mask | self.bit(where, "after taint", rule.after_taint)
        return mask | (self.bit(where, "group", rule.second_person) if rule.second_person else 0)


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask)
        mask ^= lowest


def essence(rule: Rule) -> Rule:
    """The rule without what only describes it."""
    return rule._replace(reason="", approval="", preset="")
