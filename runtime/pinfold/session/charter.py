"""Who a session's agent is, and all that holds it to less than the policy files allow.

A charter is plain data, which is stored with a session and with a job. It names trees, and never their folders: the
right to mount one is checked whenever bounds are derived.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from pinfold.base.bounds import Bounds, MountedTree
from pinfold.base.errors import ConfigError
from pinfold.base.tool_names import common_tools
from pinfold.definitions.compiled import CompiledAgent
from pinfold.definitions.roles import ROLES
from pinfold.session.modes import MODES, Mode, checked_mode, mode_ceiling

SCHEMA = "pinfold.charter/v1"
DEFAULT_DEPTH = 2

StrPath = str | os.PathLike[str]
AgentRef = StrPath | CompiledAgent


# The fields are the stored keys: add to them, with a default, and never rename one.
class Charter(NamedTuple):
    mode: Mode = "work"
    ceilings: Mapping[str, str] = MappingProxyType({})  # all but the mode's
    frozen: Sequence[str] = ()
    tools: Sequence[str] | None = None
    depth: int = DEFAULT_DEPTH  # how many generations of children it may have
    trees: Sequence[Any] | None = None  # the agent's id, its owner and its shared trees
    tree_limits: Sequence[Sequence[Any]] | None = None  # what a session above it had mounted; None if there is none
    knowledge: Sequence[tuple[str, bool]] = ()
    address: str = ""
    agent: str = ""  # the definition's id
    lowered: str = ""  # the whole definition, for layers that are added later to narrow
    project: str = ""  # the workspace or repository that the definition came with, if any
    role: str = "lead"
    lifetime: str = "interactive"
    instructions: str = ""
    provider: str = ""
    model: str = ""
    result_schema: dict[str, Any] | None = None
    context_files: Sequence[str] = ()
    context_max_bytes: int = 0

    @property
    def read_only(self) -> bool:
        return self.mode != "work"

    def under(self, ceilings: Iterable[tuple[str, str]]) -> "Charter":
        """Add ceilings. One whose name is taken gets another, since none may replace one."""
        merged = dict(self.ceilings)
        for name, text in ceilings:
            while merged.setdefault(name, text) != text:
                name += "'"
        return self._replace(ceilings=merged)

    def in_mode(self, mode: str | None) -> "Charter":
        if mode is None:
            return self
        if MODES.index(wanted := checked_mode(mode)) > MODES.index(self.mode):
            raise ConfigError(f"the session is in {self.mode} mode, which cannot widen to {mode}; leave the mode out")
        return self._replace(mode=wanted)

    def as_agent(self, agent: CompiledAgent) -> "Charter":
        """For a charter that nothing else has held yet."""
        from pinfold.definitions.lowered import dumps

        return self.under(agent.ceilings)._replace(
            frozen=tuple(dict.fromkeys((*self.frozen, *agent.files))),
            tools=agent.tools if self.tools is None else common_tools(agent.tools, self.tools),
            depth=agent.spawn_depth,
            trees=(agent.id, agent.owner, agent.shared),
            knowledge=agent.knowledge,
            address=agent.address,
            agent=agent.id,
            lowered=dumps(agent).decode(),
            project=agent.project,
            role=agent.role,
            lifetime=agent.lifetime,
            instructions=agent.instructions,
            provider=agent.provider,
            model=agent.model,
            result_schema=agent.result_schema,
            context_files=agent.context_files,
            context_max_bytes=agent.context_max_bytes,
        )

    def narrowed_to(self, agent: CompiledAgent) -> "Charter":
        """Become another agent, with only those of its rights that this charter has too."""
        had, mounted = dict(self.knowledge), self.mounted()
        new = self.as_agent(agent)._replace(
            role=max(self.role, agent.role, key=[*ROLES].index),
            depth=min(self.depth, agent.spawn_depth),
            tree_limits=mounted,
            knowledge=tuple((name, writes and had[name]) for name, writes in agent.knowledge if name in had),
        )
        # Where a tree is gone, its path would otherwise come to mean the host's own.
        if lost := sorted({tree.at for tree in mounted} - {tree.at for tree in new.mounted()}):
            new = new.under([("the trees left out", f"read.deny = {json.dumps(lost, ensure_ascii=False)}\n")])
        return new

    def afresh(self, workspace: StrPath) -> "Charter":
        """Hold a stored charter to its agent's layers as they are now."""
        if not self.lowered:
            return self
        from pinfold.definitions.compiler import with_layers
        from pinfold.definitions.lowered import loads

        now = with_layers(loads(self.lowered.encode()), os.path.realpath(workspace))
        if now.address == self.address:
            return self
        return self.narrowed_to(now)

    def for_child(self, agent: CompiledAgent | None, mode: str | None) -> "Charter":
        """A child with no definition is its parent's agent on another task."""
        child = self.under(mode_ceiling(self.mode).items())._replace(depth=max(self.depth - 1, 0))
        if agent:
            return child.narrowed_to(agent).in_mode(mode)
        child = child._replace(role="worker", result_schema=None, lifetime="interactive", provider="", model="")
        return child.in_mode(mode)

    def mounted(self) -> tuple[MountedTree, ...]:
        if self.trees is None or (self.tree_limits is not None and not self.tree_limits):
            return ()
        from pinfold.trees.mounts import trees_for

        agent_id, owner, shared = self.trees
        trees = trees_for(agent_id, owner, tuple(map(tuple, shared)), project=self.project)
        # The place counts as well as the folder, since the ceilings' rules name a tree by where it is.
        limits = {(at, folder): writes for at, folder, writes in (self.tree_limits or trees)}
        return tuple(
            tree._replace(writable=tree.writable and limits[tree.at, tree.folder] and not self.read_only)
            for tree in trees
            if (tree.at, tree.folder) in limits
        )

    def bounds(self) -> Bounds:
        if self.project and self.knowledge:
            from pinfold.trees.lending import require_lent

            require_lent(self.project, (), self.knowledge)
        ceilings = self.under(mode_ceiling(self.mode).items()).ceilings
        return Bounds(ceilings, tuple(self.frozen), self.mounted(), self.address, self.read_only, self.encode())

    def encode(self) -> dict[str, Any] | None:
        """None if it says nothing."""
        return None if self == Charter() else {"schema": SCHEMA, **self._asdict(), "ceilings": dict(self.ceilings)}


def decode_charter(stored: Mapping[str, Any] | None) -> Charter:
    if stored is None:
        return Charter()
    if stored.get("schema") != SCHEMA or stored.keys() - {"schema", *Charter._fields}:
        raise ConfigError("this session's limits were stored by a newer Pinfold; upgrade, then try again")
    charter = Charter(**{name: value for name, value in stored.items() if name != "schema"})
    knowledge = tuple((name, writes) for name, writes in charter.knowledge)
    return charter._replace(mode=checked_mode(charter.mode), knowledge=knowledge)


def described(stored: Mapping[str, Any] | None) -> dict[str, str | None]:
    """What listings of sessions and jobs say of a stored charter."""
    stored = stored or {}
    return {
        "agent": stored.get("agent") or None,
        "agent_address": stored.get("address") or None,
        "mode": stored.get("mode", "work"),
    }


def compiled(agent: AgentRef, workspace: StrPath) -> CompiledAgent:
    if isinstance(agent, CompiledAgent):
        return agent
    if not isinstance(agent, str | os.PathLike) or not os.fspath(agent):
        raise ConfigError(f"{agent!r:.80} is not an agent; give a name from `pinfold agent list`, or a file")
    from pinfold.definitions.compiler import compile_agent

    return compile_agent(agent, os.path.realpath(workspace))


def draw_up(workspace: StrPath, agent: AgentRef | None, mode: str | None, before: Charter | None = None) -> Charter:
    """`before` is the charter that the session has had so far, which it keeps within."""
    charter = before or Charter()
    if agent is not None:
        found = compiled(agent, workspace)
        charter = charter.as_agent(found) if before is None else charter.narrowed_to(found)
    return charter.in_mode(mode)
