"""The roles, and who may start whom. No file can add to either."""

from types import MappingProxyType
from typing import NamedTuple

from pinfold.definitions.compiled import CompiledAgent

MAX_SPAWN_DEPTH = 8


class Role(NamedTuple):
    starts: tuple[str, ...]
    starts_durable: bool
    spawn_depth: int  # of a definition that states none


# Each role may do all that those after it may.
ROLES = MappingProxyType(
    {
        "lead": Role(("coordinator", "worker", "observer"), True, 3),
        "coordinator": Role(("worker", "observer"), True, 2),
        "worker": Role(("worker", "observer"), False, 1),
        "observer": Role((), False, 0),
    }
)


def spawn_refusal(parent_role: str, child: CompiledAgent) -> str | None:
    """Why an agent in this role may not start the child, if it may not. A session with no definition is a lead."""
    role = ROLES.get(parent_role)
    if role is None or not role.starts:
        return f"the role {parent_role} starts no agents; do the work yourself"
    if child.role not in role.starts:
        return f"a {parent_role} cannot start {child.name}, whose role is {child.role}; choose a " + " or ".join(
            role.starts
        )
    if child.lifetime == "durable" and not role.starts_durable:
        return f"a {parent_role} cannot start {child.name}, which is durable; choose an agent that ends with its task"
    return None
