"""A project's definition gains no tree or collection by naming it. The user lends each, in their own `trees.toml`."""

import json
import os
from collections.abc import Sequence

from pinfold.base.errors import ConfigError
from pinfold.trees import names
from pinfold.trees.sharing import load_sharing, user_file


def require_lent(project: str, shared: Sequence[tuple[str, str, bool]], knowledge: Sequence[tuple[str, bool]]) -> None:
    """Raises ConfigError, with the lines that would lend what is lacking."""
    wanted = [*(("trees", *mount[1:]) for mount in shared), *(("knowledge", *right) for right in knowledge)]
    if not project or not wanted:
        return
    project = os.path.realpath(project)
    loans = [each for each in load_sharing(user_file()).loans if os.path.realpath(each.project) == project]
    lacking: dict[str, list[str]] = {}
    for kind, name, writable in wanted:
        enough = (each.pattern for each in loans if each.kind == kind and each.writable >= writable)
        if not any(names.covers_tree(pattern, name) for pattern in enough):
            lacking.setdefault(f"{kind}.{'write' if writable else 'read'}", []).append(name)
    if lacking:
        lines = " and ".join(f"{key} = {json.dumps(listed)}" for key, listed in lacking.items())
        raise ConfigError(
            "the agent's definition came with a project, so it has only the trees and collections that you lend; "
            f"if you trust it, add {lines} under [project.{json.dumps(project, ensure_ascii=False)}] in {user_file()}"
        )
