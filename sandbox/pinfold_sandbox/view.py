"""Paths as a session sees them: the host's files, with the private folders and the stage laid over them."""

import os
from collections.abc import Callable, Collection, Mapping

from pinfold_authority.paths import within
from pinfold_sandbox.places import ancestors

_MAX_LINKS = 40  # the kernel's own limit


def _read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def kept_at(inside: str, outside: str) -> Callable[[str], str]:
    return lambda path: outside + path[len(inside) :]


class View:
    def __init__(self, overlaid: Mapping[str, Callable[[str], str]], hosted_tmp: Collection[str]) -> None:
        """`overlaid` maps folders to what finds their paths on the host. `hosted_tmp` are exceptions to /tmp."""
        self._overlaid = overlaid
        self._folders = tuple(overlaid)
        self._hosted_tmp = hosted_tmp
        # These are real folders in the sandbox, even where the host has a link of that name, such as /shared.
        self._above = frozenset(up for folder in overlaid for up in ancestors(folder))

    def on_host(self, path: str) -> str:
        if not path.startswith(self._folders):
            return path
        for folder, locate in self._overlaid.items():
            if within(path, folder) and not (folder == "/tmp" and "/".join(path.split("/", 3)[:3]) in self._hosted_tmp):
                return locate(path)
        return path

    def resolve(self, path: str, read_link: Callable[[str], str | None] = _read_link) -> str:
        """Follow links and `..` in an absolute path, keeping the parts that do not exist."""
        done = ""
        pending = path.split("/")[::-1]
        followed = 0
        while pending:
            name = pending.pop()
            if name == "..":
                done = done.rpartition("/")[0]
            elif name not in ("", "."):
                here = f"{done}/{name}"
                # The sandbox has a /proc and a /dev of its own; links in ours would lead to Pinfold's descriptors.
                own = here.startswith(("/proc/", "/dev/")) or here in self._above
                target = None if own or followed == _MAX_LINKS else read_link(self.on_host(here))
                if target is None:
                    done = here
                    continue
                followed += 1
                pending += target.split("/")[::-1]
                if target.startswith("/"):
                    done = ""
        return done or "/"
