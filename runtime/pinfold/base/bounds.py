"""What holds one session to less than the policy files allow, and the file trees that it has."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class MountedTree(NamedTuple):
    at: str  # in the sandbox: /agent, or /shared/NAME
    folder: str  # on the host
    writable: bool


class Bounds(NamedTuple):
    ceilings: Mapping[str, str] = MappingProxyType({})  # policy texts by name: a definition's, a mode's, a parent's
    frozen: tuple[str, ...] = ()  # the files of the definition in use
    trees: tuple[MountedTree, ...] = ()
    agent: str = ""  # the definition's address
    read_only: bool = False  # its private home then ends with it
    charter: Mapping[str, Any] | None = None  # what these were derived from, to store with the session or a job
