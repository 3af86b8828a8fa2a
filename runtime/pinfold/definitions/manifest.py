"""A compiled agent's rights, laid out for a reviewer."""

import tomllib
from typing import Any

from pinfold.base.tool_names import covers
from pinfold.definitions.compiled import CompiledAgent
from pinfold.definitions.roles import ROLES
from pinfold_authority.administration import lowest_budget
from pinfold_authority.policy import Policy, parse_policy
from pinfold_authority.verdicts import Verdict

FORMAT = "pinfold.manifest/v1"
_PLAIN = ("address", "id", "version", "name", "description", "role", "speciality", "owner", "provider", "model")


def ceilings_of(agent: CompiledAgent) -> list[Policy]:
    return [parse_policy(text, name, ceiling=True) for name, text in agent.ceilings]


def budget_of(agent: CompiledAgent) -> dict[str, float]:
    return lowest_budget(policy.demands for policy in ceilings_of(agent))


def forbidden_tools(agent: CompiledAgent) -> list[str]:
    rules = (rule for policy in ceilings_of(agent) for rule in policy.rules if rule.kind == "tool")
    return sorted({rule.match for rule in rules if rule.verdict is Verdict.DENY and not rule.when})


def has_tool(agent: CompiledAgent, name: str) -> bool:
    return (agent.tools is None or covers(agent.tools, name)) and not covers(forbidden_tools(agent), name)


def manifest(agent: CompiledAgent) -> dict[str, Any]:
    return {
        "format": FORMAT,
        **{key: getattr(agent, key) for key in _PLAIN},
        "extends": [*agent.bases],
        "lifetime": agent.lifetime,
        "spawn_depth": agent.spawn_depth,
        "starts": [*ROLES[agent.role].starts] if agent.spawn_depth else [],
        "tools": {"admitted": ["*"] if agent.tools is None else [*agent.tools], "forbidden": forbidden_tools(agent)},
        "budget": budget_of(agent),
        "ceilings": {name: tomllib.loads(text) for name, text in agent.ceilings},
        "context": {"files": [*agent.context_files], "max_bytes": agent.context_max_bytes},
        "shared": {name: {"tree": tree, "write": write} for name, tree, write in agent.shared},
        "knowledge": {name: "write" if write else "read" for name, write in agent.knowledge},
        "result_schema": agent.result_schema,
        "instructions": agent.instructions,
    }
