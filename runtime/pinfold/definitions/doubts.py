"""What is valid in a definition, yet often not what its author meant."""

import posixpath
from collections.abc import Iterator, Sequence

from pinfold.base.tool_names import covers, is_own
from pinfold.definitions.compiled import CompiledAgent
from pinfold.definitions.manifest import ceilings_of, forbidden_tools, has_tool
from pinfold.settings import locations
from pinfold.trees.mounts import OWN_TREE, SHARED
from pinfold_authority.facts import Facts
from pinfold_authority.inclusion.judges import CeilingJudge, Probe
from pinfold_authority.paths import normalise, within
from pinfold_authority.policy import Policy
from pinfold_authority.verdicts import KINDS, Kind, Verdict


def doubts(agent: CompiledAgent, workspace: str) -> Iterator[str]:
    ceilings = ceilings_of(agent)
    for kind in KINDS:
        allows = any((rule.kind, rule.verdict) == (kind, Verdict.ALLOW) for each in ceilings for rule in each.rules)
        if allows and not any(kind in dict(each.defaults) for each in ceilings):
            yield f'{kind}.allow neither grants nor limits here; to allow nothing else, add default = "deny"'
    yield from _about_tools(agent)
    yield from _about_paths(agent, ceilings, Facts(workspace, str(locations.home())))


def _about_tools(agent: CompiledAgent) -> Iterator[str]:
    forbidden = forbidden_tools(agent)
    for name in (*(agent.tools or ()), *forbidden):
        if not (is_own(name) or name.startswith("mcp.") or "*" in name):
            yield f"{name} is not one of Pinfold's tools, so it must be a plug-in's or one of your own"
    if agent.knowledge and not has_tool(agent, "knowledge"):
        yield "it names collections, but lacks the tool that reads them; add knowledge to tools.admitted"
    if agent.context_files and covers(forbidden, "fs.read"):
        yield "its context files are read by fs.read, which it forbids; leave that tool out of tools.admitted instead"


def _about_paths(agent: CompiledAgent, ceilings: Sequence[Policy], facts: Facts) -> Iterator[str]:
    mounts = {f"{SHARED}/{name}": writable for name, _, writable in agent.shared}
    needs: list[tuple[Kind, str]] = [("write" if writable else "read", at) for at, writable in mounts.items()]
    for file in agent.context_files:
        path = normalise(facts.home + file[1:] if file.startswith("~/") else posixpath.join(facts.workspace, file))
        if within(path, SHARED) and not any(within(path, at) for at in mounts):
            yield f"the context file {file} is in no tree that it mounts; add one to [workspace.shared]"
        else:  # in its own tree, a file is there only if the agent can write it
            needs.append(("write" if within(path, OWN_TREE) else "read", path))
    for kind, path in needs:
        for ceiling in ceilings:
            decision = CeilingJudge(facts, ceiling)(Probe(kind, path))
            opens_part = any(each.verdict is not Verdict.DENY and within(each.match, path) for each in ceiling.rules)
            if decision.verdict is Verdict.DENY and decision.rule.endswith(".default") and not opens_part:
                yield f"{decision.rule} of {ceiling.name} keeps it from {path}; to {kind} there, add it to {kind}.allow"
                break
