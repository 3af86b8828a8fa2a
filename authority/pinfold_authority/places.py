"""The built-in table for paths, laid out on one host."""

from collections.abc import Iterable
from typing import NamedTuple

from pinfold_authority import builtin
from pinfold_authority.facts import Facts
from pinfold_authority.paths import PathPattern, lineage, normalise, within
from pinfold_authority.tables import Ruling, built_in
from pinfold_authority.verdicts import Kind, Verdict

PathRule = tuple[PathPattern, Ruling]

_GIT = "git runs what its configuration and hooks name, outside the sandbox"
_FROZEN = "Pinfold's installation, configuration and grants, and the code that runs its agents, stay read-only"


class Region(NamedTuple):
    """What holds in a folder where no rule matches."""

    label: str | None
    reason: str
    allowed: tuple[Kind, ...] = ()
    beyond_defaults: tuple[Kind, ...] = ()

    def ruling(self, kind: Kind) -> Ruling:
        if kind in self.allowed:
            return built_in(kind, Verdict.ALLOW, self.label, self.reason)
        return built_in(kind, Verdict.ASK, None, HOST.reason)


_BOTH: tuple[Kind, ...] = ("read", "write")
HOST = Region(None, "it is outside the workspace, and no rule grants it")
WORKSPACE = Region("the workspace", "it is in the workspace", _BOTH)
GIT_FOLDER = Region("the git folder", "it is in this worktree's git folder", _BOTH)
TREE = Region("file trees", "it is in one of the agent's file trees", _BOTH)
SYSTEM = Region("system folders", "it is part of the system or of a toolchain", ("read",), ("read",))
PRIVATE = Region("the sandbox's own files", "it belongs to the sandbox, not to the host", _BOTH, _BOTH)


def is_process_file(path: str) -> bool:
    """Is this a device, descriptor or /proc file that each process sees for itself?"""
    return path in builtin.DEVICES or path in builtin.PROC_FILES or _is_descriptor(path)


def _is_descriptor(path: str) -> bool:
    """Not what lies beneath a descriptor, which could be any folder."""
    folder, _, name = path.rpartition("/")
    return path in builtin.DESCRIPTOR_FOLDERS or (folder in builtin.DESCRIPTOR_FOLDERS and name.isdigit())


class Places:
    def __init__(self, facts: Facts, granted: Iterable[str]) -> None:
        """`granted` holds the bases of the grants' allow rules."""
        self._facts = facts
        named = (*facts.system, *facts.git_folders, *facts.git_controls, *facts.sealed, *facts.frozen, *facts.hosted)
        self.hosted_tmp = frozenset(
            "/tmp/" + path.split("/")[2]
            for path in map(normalise, (facts.workspace, facts.home, *named, *granted))
            if path.startswith("/tmp/")
        )
        self._regions = self._lay_out()

        # A write is judged as a read too, so the write lists hold only what is theirs alone.
        self.locked = {
            "read": _literals("read", Verdict.DENY, facts.sealed, "nothing opens Pinfold's state and keys"),
            "write": _literals("write", Verdict.DENY, facts.frozen, _FROZEN),
        }
        read_only = (at for at, writable in facts.trees if not writable)
        self.locked["write"] += _literals("write", Verdict.DENY, read_only, "this tree is mounted only to be read")
        controls = [f"{folder}/{name}" for folder in facts.git_folders for name in builtin.GIT_CONTROLS]
        start_up = builtin.START_UP_FILES if within(facts.home, facts.workspace) else ()
        self.singled_out = {
            "read": [
                *self._rules("read", Verdict.DENY, builtin.CREDENTIAL_STORES, "it gives access to credentials"),
                *self._rules("read", Verdict.ASK, builtin.SECRET_FILES, "such a file usually holds secrets"),
            ],
            "write": [
                *self._rules("write", Verdict.ASK, [".pinfold"], "it holds the workspace's policy"),
                *self._rules("write", Verdict.ASK, start_up, "the host runs what it names, outside the sandbox"),
                *_literals("write", Verdict.ASK, (*facts.git_controls, *controls), _GIT),
            ],
        }
        twins = [f"{folder}/{name}" for folder in builtin.GIT_SUBFOLDERS for name in builtin.GIT_CONTROLS]
        self.git_globs = self._rules(
            "write", Verdict.ASK, [f"**/.git/{name}" for name in (*builtin.GIT_CONTROLS, *twins)], _GIT
        )
        for folder in facts.git_folders:
            self.git_globs += self._rules("write", Verdict.ASK, twins, _GIT, folder)

    def region(self, path: str) -> Region:
        """The region of the nearest folder that has one."""
        if _is_descriptor(path):
            return PRIVATE
        return next((self._regions[place] for place in lineage(path) if place in self._regions), HOST)

    def patterns(self) -> list[PathPattern]:
        rules = (rule for table in (self.locked, self.singled_out) for rules in table.values() for rule in rules)
        return [*map(PathPattern.literal, self._regions), *(pattern for pattern, _ in rules)]

    def _lay_out(self) -> dict[str, Region]:
        facts = self._facts
        workspace = normalise(facts.workspace)
        layout = (  # where two name one folder, the later wins
            (HOST, (facts.home, *self.hosted_tmp)),
            (SYSTEM, facts.system),
            (PRIVATE, (facts.private_home, *builtin.PRIVATE_FOLDERS, *sorted(builtin.DEVICES))),
            (SYSTEM, sorted(builtin.PROC_FILES)),
            (GIT_FOLDER, facts.git_folders),
            (WORKSPACE, (workspace,)),
            (TREE, [at for at, _ in facts.trees]),
        )
        regions = {}
        for region, paths in layout:
            for path in map(normalise, paths):
                if region is HOST and within(path, workspace):
                    regions[path] = WORKSPACE
                elif region is SYSTEM and within(path, workspace) and not within(path, "/proc"):
                    regions[path] = WORKSPACE._replace(beyond_defaults=("read",))  # a toolchain such as .venv
                else:
                    regions[path] = region
        regions["/proc"] = HOST
        return regions

    def _rules(
        self, kind: Kind, verdict: Verdict, texts: Iterable[str], reason: str, folder: str | None = None
    ) -> list[PathRule]:
        anchors = (folder or self._facts.workspace, self._facts.home)
        return [(PathPattern.parse(text, *anchors), built_in(kind, verdict, text, reason)) for text in texts]


def _literals(kind: Kind, verdict: Verdict, paths: Iterable[str], reason: str) -> list[PathRule]:
    return [(PathPattern.literal(path), built_in(kind, verdict, path, reason)) for path in paths]
