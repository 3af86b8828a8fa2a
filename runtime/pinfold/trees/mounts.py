"""Which trees an agent may mount, and where the host keeps them."""

import hashlib
import os
import re
from collections.abc import Sequence

from pinfold.base.bounds import MountedTree
from pinfold.base.errors import ConfigError
from pinfold.settings import locations
from pinfold.trees import host, names
from pinfold.trees.lending import require_lent
from pinfold.trees.sharing import Sharing, host_file, load_sharing, user_file

OWN_TREE = "/agent"
SHARED = "/shared"
AGENTS, NAMED = "trees/v1/agents", "trees/v1/named"  # in the state folder

Shared = Sequence[tuple[str, str, bool]]  # the name under /shared, the tree, and whether to write


class MountRefused(ConfigError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{SHARED}/{name[:80]} cannot be mounted: {reason}")
        self.name = name


def check_shared(owner: str, shared: Shared) -> None:
    """Raises MountRefused for the first mount that is not allowed. Writes nothing."""
    _checked(owner, shared)


def trees_for(agent_id: str, owner: str, shared: Shared, *, project: str = "") -> tuple[MountedTree, ...]:
    """The agent's own tree, then the shared ones.

    `project` is the workspace or repository that the definition came with, if any. Anyone can write any id or owner
    there, so such an agent's own tree belongs to that project alone, and it has the others only if they are lent.
    """
    of_host = _checked(owner, shared)
    require_lent(project, shared, ())
    trees = [MountedTree(OWN_TREE, str(locations.state_dir(AGENTS, own_name(agent_id, project))), True)]
    for name, tree, writable in shared:
        on_host = of_host.on_host(tree)
        folder = host.folder_of(of_host, tree) if on_host else locations.state_dir(NAMED, names.folder_name(tree))
        trees.append(MountedTree(f"{SHARED}/{name}", str(folder), writable))
    return tuple(tree._replace(folder=os.path.realpath(tree.folder)) for tree in trees)


def own_name(agent_id: str, project: str) -> str:
    key = hashlib.sha256(ascii((agent_id, project and os.path.realpath(project))).encode()).hexdigest()[:24]
    return f"{re.sub(r'[^A-Za-z0-9_.@-]', '_', agent_id)[:128]}+{key}"


def _checked(owner: str, shared: Shared) -> Sharing:
    """Returns the host's settings."""
    if not shared:
        return Sharing()
    of_host, of_user = load_sharing(host_file()), load_sharing(user_file())
    taken: set[str] = set()
    for name, tree, writable in shared:
        try:
            names.check_mount_name(name)
            names.check_tree_name(tree)
            if name in taken:
                raise ValueError("two trees have that name; rename one")
            taken.add(name)
            _check_one(owner, tree, writable, of_host, of_user)
        except ValueError as error:
            raise MountRefused(name, str(error)) from None
    return of_host


def _check_one(owner: str, tree: str, writable: bool, of_host: Sharing, of_user: Sharing) -> None:
    holder, on_host = names.owner_of(tree), of_host.on_host(tree)
    if not owner:
        raise ValueError(f"the tree {tree} belongs to {holder}, and the agent has no owner; give it one")
    names.check_owner(owner)
    shares = of_host.shares_of(tree) + ([] if on_host else of_user.shares_of(tree))
    rights = [share.writable for share in shares if names.covers_owner(share.owners, owner)]
    if owner != holder and not (any(rights) if writable else rights):
        how = "shared with {} only to read" if rights else "not shared with {}"
        raise ValueError(
            f"the tree {tree} belongs to {holder} and is {how.format(owner)}; to share it, add "
            f'{"write" if writable else "read"} = ["{owner}"] under [share."{tree}"] in '
            f"{host_file() if on_host else user_file()}"
        )
    if on_host:
        host.check_claim(owner)
        host.check_folder(of_host, tree, writable)
