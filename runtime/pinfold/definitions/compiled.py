"""The frozen form of an agent. It holds no authority: each part of it can only narrow a session."""

from typing import Any, Literal, NamedTuple

Lifetime = Literal["one-shot", "interactive", "durable"]
LIFETIMES: tuple[Lifetime, ...] = ("one-shot", "interactive", "durable")  # shortest first


class CompiledAgent(NamedTuple):
    address: str  # of all that follows, but for `files` and `project`
    id: str
    version: str
    name: str
    description: str
    role: str
    speciality: str
    instructions: str
    provider: str  # empty leaves the choice to the run
    model: str
    tools: tuple[str, ...] | None  # names and patterns; None is all
    ceilings: tuple[tuple[str, str], ...]  # policy texts by name, with the forbidden tools and the budgets
    lifetime: Lifetime
    spawn_depth: int  # how many generations of children it may have
    result_schema: dict[str, Any] | None
    context_files: tuple[str, ...]
    context_max_bytes: int
    owner: str  # as a tree's name
    shared: tuple[tuple[str, str, bool], ...]  # each NAME under /shared, its tree, and whether it may be written
    knowledge: tuple[tuple[str, bool], ...]  # each collection, and whether it may be written
    files: tuple[str, ...]  # what it was compiled from, which its sessions cannot write
    bases: tuple[str, ...] = ()  # the ids of the definitions that it extends, whose layers bind it too
    project: str = ""  # the workspace or repository that it came with, where anyone may have chosen its id
