"""What the authority core needs to know about the host."""

from collections.abc import Callable
from typing import NamedTuple

Resolve = Callable[[str], str]
"""Follows every link and `..` in an absolute path, as the kernel would. Parts that do not exist are kept."""


class Facts(NamedTuple):
    """Every path here is absolute and literal: `*` and `[` in one are ordinary characters."""

    workspace: str  # resolved
    home: str  # the host's home, resolved
    private_home: str = "/pinfold/home"  # what `~` means to a command
    system: tuple[str, ...] = ()  # system folders, toolchains and Pinfold's own files in the sandbox: readable
    git_folders: tuple[str, ...] = ()  # of a linked worktree that points back here: writable
    git_controls: tuple[str, ...] = ()  # effective git config files and hook folders: writing asks
    sealed: tuple[str, ...] = ()  # Pinfold's state and keys: nothing opens them
    frozen: tuple[str, ...] = ()  # Pinfold's installation, configuration and grant files: nothing makes them writable
    hosted: tuple[str, ...] = ()  # further paths beneath /tmp that are the host's
    trees: tuple[tuple[str, bool], ...] = ()  # where each file tree is mounted, and whether it may be written
