"""Where workflows are kept. Nothing here runs one."""

import os
from contextlib import suppress

from pinfold.settings import locations
from pinfold_authority.paths import within

PROJECT_FOLDER = ".pinfold/workflows"


def named_workflows(workspace: str) -> dict[str, str]:
    """Each file by its name without `.py`. The user's own comes before the workspace's of the same name."""
    found: dict[str, str] = {}
    project = f"{workspace}/{PROJECT_FOLDER}"
    # Through a link, this would tell an agent the names in a folder that it may not read.
    for folder in (f"{locations.config_dir()}/workflows", *[project] * (os.path.realpath(project) == project)):
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if name.endswith(".py") and not name.startswith((".", "_")):
                    found.setdefault(name.removesuffix(".py"), f"{folder}/{name}")
    return found


def locate(given: str | os.PathLike[str], workspace: str) -> str:
    """The file that a user means by a path or a name."""
    path = os.path.abspath(given)
    if not os.path.lexists(path):
        return named_workflows(workspace).get(os.fspath(given), path)
    # A link in the workspace stays unresolved, since an agent may have made it.
    above = next((each for each in _ancestors(path) if os.path.realpath(each) == workspace), None)
    return os.path.join(workspace, os.path.relpath(path, above)) if above else path


def is_users_own(file: str, workspace: str) -> bool:
    """Whether Pinfold may read this file for a confined run. Any other is read in the sandbox, with its rights."""
    return not within(file, workspace) or os.path.dirname(file) == f"{locations.config_dir()}/workflows"


def _ancestors(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(2, len(parts))]
