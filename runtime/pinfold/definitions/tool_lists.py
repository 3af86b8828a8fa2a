"""The `[tools]` table, with its groups spelled out."""

from collections.abc import Iterable

from pinfold.base.tool_names import GROUPS, OWN_TOOLS, covers, is_own
from pinfold.definitions.errors import Code
from pinfold.definitions.shape import strings_of
from pinfold.definitions.sources import Source
from pinfold_authority.fields import suggest
from pinfold_authority.policy import Policy
from pinfold_authority.toml_lines import Where
from pinfold_authority.tool_rules import parse_tool_pattern
from pinfold_authority.verdicts import Verdict


def listed_tools(source: Source, key: str) -> dict[str, Where]:
    """Each name or pattern in `tools.KEY`, with the entry that brought it."""
    tools: dict[str, Where] = {}
    for where, entry in strings_of(source.document.get("tools", {}), ("tools", key)):
        try:
            names = _spelled_out(entry)
        except ValueError as error:
            raise source.error(where, Code.UNKNOWN_TOOL, f"tools.{key} {entry[:80]!r}: {error}") from None
        for name in names:
            tools.setdefault(name, where)
    return tools


def _spelled_out(entry: str) -> Iterable[str]:
    if entry in GROUPS:
        return GROUPS[entry]
    if entry in OWN_TOOLS:
        return (entry,)
    from difflib import get_close_matches

    parse_tool_pattern(entry)
    if entry.startswith("mcp."):  # a server's tools are known only once it runs
        return (entry,)
    if is_own(entry) and (matched := [name for name in OWN_TOOLS if covers([entry], name)]):
        return matched
    # Any other name may be a tool of the user's, but a slip in `forbidden` must not pass for one.
    known = (*GROUPS, *OWN_TOOLS)
    slip = "*" not in entry and get_close_matches(entry.lower(), known, 1, 0.85)
    if slip or is_own(entry):
        raise ValueError(f"there is no such tool or group; {suggest(entry, known)}")
    return (entry,)


def denies(policy: Policy, name: str) -> bool:
    """Whether this ceiling refuses the tool, or all that a pattern matches, whatever the arguments."""
    rules = [rule for rule in policy.rules if rule.kind == "tool"]
    if covers((rule.match for rule in rules if rule.verdict is Verdict.DENY and not rule.when), name):
        return True
    if ("tool", Verdict.DENY) not in policy.defaults:
        return False
    opened = [rule.match for rule in rules if rule.verdict is not Verdict.DENY]
    # Two patterns may overlap where neither holds the other.
    return not covers(opened, name) and not any("*" in name and ("*" in x or covers([name], x)) for x in opened)
