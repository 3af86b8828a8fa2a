"""What no longer goes unasked once a session has taken in outside content."""

from collections.abc import Iterable

from pinfold_authority.builtin import BUILT_IN_TOOLS, SENDING_TOOLS
from pinfold_authority.paths import glob_matches, within
from pinfold_authority.places import Places
from pinfold_authority.verdicts import Decision, Verdict

OWN_TREE = "/agent"


def is_beyond(path: str, places: Places, trees: Iterable[tuple[str, bool]]) -> bool:
    """Is this resolved path outside the workspace, the sandbox's own folders and the agent's own tree?"""
    for at, _ in trees:
        if within(path, at):
            return at != OWN_TREE
    return "write" not in places.region(path).allowed


def may_act(tool: str) -> bool:
    """For when a tool's declarations are not at hand. Most built-in ones are judged by what they touch."""
    return tool in SENDING_TOOLS or not any(glob_matches(tuple(pattern.split("*")), tool) for pattern in BUILT_IN_TOOLS)


def held_back(decision: Decision) -> Decision:
    """What becomes of a decision on something that sends data out, or changes things beyond the workspace."""
    if decision.verdict is not Verdict.ALLOW or decision.after_taint:
        return decision
    reason = "the rule allows this only until the session takes in outside content"
    return decision._replace(verdict=Verdict.ASK, reason=reason, by_taint=True)
