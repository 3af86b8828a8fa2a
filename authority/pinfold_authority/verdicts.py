"""Verdicts, and the decisions that carry them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, NamedTuple

Kind = Literal["read", "write", "shell", "net", "tool"]
KINDS: tuple[Kind, ...] = ("read", "write", "shell", "net", "tool")


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"

    @property
    def strictness(self) -> int:
        return _STRICTNESS[self]


_STRICTNESS = {Verdict.ALLOW: 0, Verdict.ASK: 1, Verdict.DENY: 2}


class Decision(NamedTuple):
    """The verdict on one thing that a call touches, and why."""

    verdict: Verdict
    rule: str  # such as 'read.deny "**/*.pem"', 'shell.default' or 'read.ask ".env"'
    layer: str  # the name of the policy that holds the rule, or "built-in"
    reason: str
    kind: Kind
    target: str  # a resolved path, one simple command, host:port or a tool's name
    approval: str = ""  # the approval that wrote the rule, if one did
    second_person: tuple[str, ...] = ()  # for an ask, the groups that must each supply an approver
    after_taint: bool = False  # for an allow, a grant says that it holds after outside content too
    by_taint: bool = False  # for an ask, it would be an allow but for outside content


def strictest(decisions: Iterable[Decision]) -> Decision:
    """The first of the strictest decisions."""
    return max(decisions, key=lambda decision: decision.verdict.strictness)
