"""The trees that exist, for a person who wants to look into one."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.settings import locations
from pinfold.trees import host, names
from pinfold.trees.mounts import AGENTS, NAMED, own_name
from pinfold.trees.sharing import host_file, load_sharing


class Tree(NamedTuple):
    name: str  # a tree's name, or an agent's id
    kind: str  # "agent", "project agent" (of this workspace), "other project's agent", "account" or "host"
    folder: str


def _folders(parent: Path) -> list[Path]:
    with contextlib.suppress(FileNotFoundError):
        return [parent / name for name in sorted(os.listdir(parent))]
    return []


def list_trees(workspace: str) -> list[Tree]:
    state, sharing = locations.state_path(), load_sharing(host_file())
    found = []
    for folder in _folders(state / AGENTS):
        agent = folder.name.rpartition("+")[0]
        kinds = {own_name(agent, ""): "agent", own_name(agent, workspace): "project agent"}
        found.append(Tree(agent, kinds.get(folder.name, "other project's agent"), str(folder)))
    for kind, parent in (("account", state / NAMED), *([("host", Path(sharing.folder))] if sharing.folder else [])):
        for folder in _folders(parent):
            if sharing.on_host(name := folder.name.replace("+", "/")) == (kind == "host"):
                found.append(Tree(name, kind, str(folder)))
    return found


def find_tree(name: str, workspace: str) -> Tree:
    """Of an agent's trees, the one for this workspace comes first."""
    trees = [tree for tree in list_trees(workspace) if tree.kind != "other project's agent"]
    found = [tree for tree in trees if tree.name == name]
    if not found:
        meant = dict.fromkeys(tree.name for tree in trees if f".{name}@" in tree.name or tree.name.endswith(f"/{name}"))
        advice = f"did you mean {' or '.join(meant)}?" if meant else "see `pinfold trees list`"
        raise PinfoldError(f"there is no tree of {name[:80]!r} yet; {advice}")
    return max(found, key=lambda tree: tree.kind == "project agent")


def create_tree(name: str) -> Tree:
    sharing = load_sharing(host_file())
    try:
        names.check_tree_name(name)
        if sharing.on_host(name):
            return Tree(name, "host", str(host.create(sharing, name)))
    except ValueError as error:
        raise ConfigError(str(error)) from None
    return Tree(name, "account", str(locations.state_dir(NAMED, names.folder_name(name))))
