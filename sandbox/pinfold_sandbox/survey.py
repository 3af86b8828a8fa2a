"""Hold an authority against the files that exist now, to find what a sandbox must show and hide.

A pattern covers everything beneath what it matches, so access can change only at a match. Judging those few places
therefore gives mounts that agree with the verdicts everywhere.
"""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from pinfold_authority.authority import Authority
from pinfold_authority.paths import PathPattern, within
from pinfold_authority.verdicts import Verdict
from pinfold_sandbox import furnishings, host_sockets
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.exposure import outermost
from pinfold_sandbox.git.index import may_track
from pinfold_sandbox.launch import landlock_guards_sockets
from pinfold_sandbox.places import OUTPUT, OWN, PRIVATE_HOME, ancestors
from pinfold_sandbox.plan import Access, Mount, Place, Plan, lay_out
from pinfold_sandbox.stamps import Entry, Stamps, examine
from pinfold_sandbox.system import System
from pinfold_sandbox.tree import Pattern, TreeIndex, shared_index
from pinfold_sandbox.view import View

if TYPE_CHECKING:
    from pinfold_sandbox.staging.stage import Stage

_RANK = {"none": 0, "read": 1, "write": 2}


class Opening(NamedTuple):
    """Access beyond the policy's own, for one call. It reaches no place beneath `path` that has a rule of its own."""

    access: Literal["read", "write"]
    path: str  # resolved


class Blueprint(NamedTuple):
    """A plan, and the files that it means by its paths."""

    plan: Plan
    shown: dict[str, tuple[int, int]]
    hidden: dict[str, tuple[int, int]]

    def holds_read_only(self, path: str) -> bool:
        """Whether `path` lies in a folder that is mounted read-only, and that the host has not replaced."""
        kinds = {mount.path: mount.kind for mount in self.plan.mounts}
        holder = next((each for each in (path, *ancestors(path)) if each in kinds), "")
        entry = examine(holder) if kinds.get(holder) == "read" else None
        return bool(entry and entry.is_folder and entry.identity == self.shown.get(holder))


class Setting(NamedTuple):
    """What a plan follows from, apart from the files."""

    authority: Authority
    view: View
    system: System
    environment: tuple[tuple[str, str], ...]
    extras: Callable[[], Sequence[Mount]]  # texts and devices; made on need, since a certificate takes time
    home_files: tuple[tuple[str, str], ...]  # written into the private home where they are missing
    proxy_port: int
    stage: "Stage | None"


class _Moved(NamedTuple):
    """A pattern for what the sandbox shows `at` one path, applied to the `tree` in which the host keeps it."""

    pattern: PathPattern
    tree: str
    at: str

    def matches(self, path: str, /) -> bool:
        return within(path, self.tree) and self.pattern.matches(self.at + path[len(self.tree) :])

    def may_match_beneath(self, folder: str, /) -> bool:
        return within(folder, self.tree) and self.pattern.may_match_beneath(self.at + folder[len(self.tree) :])

    def may_name(self, name: str, /) -> bool:
        return self.pattern.may_name(name)


class _Resolved(dict[str, str]):
    """The policy's own paths, each followed once. A verdict looks up every one, so a hit runs no Python."""

    def __init__(self, view: View, stamps: Stamps) -> None:
        self._view, self._stamps = view, stamps

    def __missing__(self, path: str) -> str:
        resolved = self[path] = self._view.resolve(path, self._stamps.read_link)
        return resolved


def _mountable(path: str) -> bool:
    if within(path, OWN):
        return within(path, PRIVATE_HOME)
    return path != "/" and not within(path, "/proc") and not within(path, "/dev")


class Survey:
    def __init__(self, setting: Setting, *, watch: bool) -> None:
        self.setting = setting
        self._authority, self._view, self._system = setting.authority, setting.view, setting.system
        self._stamps = Stamps()
        self._resolved = _Resolved(self._view, self._stamps)
        self._resolve_rule = self._resolved.__getitem__
        self._stamps_held_at: int | None = None  # the index's `stirrings`, when they were last found unchanged
        self._entries: dict[str, Entry] = {}
        self._places: dict[str, Place] = {}
        self._blueprints: dict[frozenset[Opening], Blueprint] = {}
        self._expired = False
        self._top_links: list[Mount] = []
        self._trees = self._file_trees()
        # Mounting a tree in a folder of the host's would make its mount point there.
        self._above_trees = frozenset(up for at in self._trees for up in ancestors(at))
        patterns = self._authority.path_patterns()

        for path in self._system.readable:  # not watched: an upgrade of the host is no reason to rebuild
            self._judge(path, path, examine(path))
        literals = {pattern.base for pattern in patterns if pattern.is_literal}
        for path in sorted(literals.difference(self._system.readable, furnishings.ETC_FILES)):
            self._consider(path)
        if self._access("/", "/") != "none":
            self._consider_everything()
        self._globs = [each for each in patterns if not each.is_literal]
        self._index = shared_index(*self._what_to_scan(self._globs), watch)
        self._opened_folders: dict[str, tuple[TreeIndex, frozenset[str], frozenset[str]]] = {}
        self._matches, self.blind = self._index.matches, self._index.blind
        for path in sorted(map(self._unstaged, self._matches)):
            self._consider(path)
        self.tree_matches: set[str] = set()  # as the sandbox names them, links included
        self._scan_trees(watch)
        self._sockets = self._visible_sockets()
        for path in (*map(self._unstaged, self.blind), *self._system.hidden, *self._sockets):
            self._hide(path)
        if stage := setting.stage:  # a path that was found in the lower layer may come to be in the upper one
            workspace = self._authority.facts.workspace
            for path in [path for path in self._stamps.paths() if within(path, workspace)]:
                self._stamps.look(stage.tree + path[len(workspace) :])
        self._places[OUTPUT] = Place("read", True, self._view.on_host(OUTPUT))
        self.restricted = frozenset(path for path, place in self._places.items() if place.access != "write")
        # No mount can hold a link in place, so the guard does.
        self.links = [path for path in self._stamps.links() if self.mounted_access(path) == "write"]

    def resolve(self, path: str) -> str:
        """Like the view's, with the policy's own paths answered from memory."""
        return self._resolved.get(path) or self._view.resolve(path)

    @property
    def repositories(self) -> frozenset[str]:
        return self._index.repositories

    def stale(self) -> bool:
        self._index.refresh()
        for index, matches, blind in self._opened_folders.values():
            index.refresh()
            self._expired |= index.matches is not matches or index.blind is not blind
        rescanned = self._index.matches is not self._matches or self._index.blind is not self.blind
        return self._expired or rescanned or self._stamps_changed() or self._visible_sockets() != self._sockets

    def _stamps_changed(self) -> bool:
        """Each match adds folders to look at, which the kernel may be watching for us already."""
        stirrings = self._index.stirrings
        if self._stamps.changed(self._index.watched if stirrings == self._stamps_held_at else ()):
            self._stamps_held_at = None
            return True
        self._stamps_held_at = stirrings
        return False

    def expire(self) -> None:
        self._expired = True

    def close(self) -> None:
        self._index.close()
        for index, _, _ in self._opened_folders.values():
            index.close()

    def mounted_access(self, path: str, openings: frozenset[Opening] = frozenset()) -> Access:
        """What the kernel will allow at a resolved path."""
        places = self._opened(openings)
        return next((places[each].access for each in (path, *ancestors(path)) if each in places), "none")

    def blueprint(self, openings: frozenset[Opening]) -> Blueprint:
        if openings not in self._blueprints:
            if len(self._blueprints) > 64:
                self._blueprints.clear()
            self._blueprints[openings] = self._draw(self._opened(openings))
        return self._blueprints[openings]

    def _draw(self, places: dict[str, Place]) -> Blueprint:
        workspace = self._authority.facts.workspace
        extras = [
            *self.setting.extras(),
            furnishings.git_excludes(workspace, sorted(path for path in places if places[path].access == "none")),
            *(Mount("link", path, target) for path, target in self._system.links),
            *self._top_links,
        ]
        # Tools that walk the workspace, pytest among them, fail at a folder that they cannot enter. But git would
        # take the files that it tracks in an empty one for deleted.
        frames = [workspace] if places[workspace].access == "none" else []
        hides_folders = any(at.access == "none" and at.is_folder and within(p, workspace) for p, at in places.items())
        for kind, path, _, _ in lay_out(places) if hides_folders else ():
            if kind == "hide_folder" and within(path, workspace) and not may_track(path):
                frames.append(path)
        # A stage takes the place of the workspace's mount, so there must be one.
        mounts = lay_out(places, extras, self.links, frames, apart=workspace if self.setting.stage else "")
        setting, authority = self.setting, self._authority
        stage = setting.stage.id if setting.stage else ""
        ports = (setting.proxy_port, authority.loopback_ports())
        plan = Plan(workspace, mounts, setting.environment, authority.limits, *ports, stage)
        identities: dict[str, dict[str, tuple[int, int]]] = {"shown": {}, "hidden": {}}
        for kind, path, _, _ in mounts:
            if kind not in ("link", "text") and (entry := self._entries.get(path)):
                identities["shown" if kind in ("read", "write") else "hidden"][path] = entry.identity
        return Blueprint(plan, **identities)

    def _opened(self, openings: frozenset[Opening]) -> dict[str, Place]:
        if not openings:
            return self._places
        for _, path in openings:
            self._scan_opened(path)
        places = dict(self._places)
        for access, path in sorted(openings):
            entry = self._stamps.look(self._view.on_host(path))
            if entry and entry.link is None and _mountable(path) and path not in self._above_trees:
                self._entries[path] = entry
                places[path] = Place("read" if within(path, "/sys") else access, entry.is_folder, self._source(path))
        return places

    def _scan_opened(self, folder: str) -> None:
        """An approval brings a folder into view that no scan has covered, and lifts none of the rules within it."""
        if folder in self._opened_folders or within(folder, self._authority.facts.workspace) or not _mountable(folder):
            return
        if self._source(folder) == folder and (
            globs := [each for each in self._globs if each.may_match_beneath(folder)]
        ):
            index = TreeIndex([folder], globs, watch=False)
            self._opened_folders[folder] = index, index.matches, index.blind
            for path in sorted(index.matches):
                self._consider(path)
            for path in index.blind:
                self._hide(path)

    def _file_trees(self) -> dict[str, str]:
        """Each tree's mount point, with its folder on the host."""
        facts = self._authority.facts
        for at, _ in facts.trees:
            if within(facts.workspace, at) or within(at, facts.workspace):
                raise SandboxError(
                    f"the workspace {facts.workspace} is in the way of the agent's tree at {at}; use another folder"
                )
        return {at: self._view.on_host(at) for at, _ in facts.trees}

    def _scan_trees(self, watch: bool) -> None:
        """Apart from the workspace's index, whose repositories are the guard's to mend."""
        for at, folder in self._trees.items():
            if globs := [_Moved(each, folder, at) for each in self._globs if each.may_match_beneath(at)]:
                index = TreeIndex([folder], globs, watch=watch)
                self._opened_folders[at] = index, index.matches, index.blind
                for path in sorted(index.matches):
                    self.tree_matches.add(inside := at + path[len(folder) :])
                    self._consider(inside)
                for path in index.blind:
                    self._hide(at + path[len(folder) :])

    def _source(self, path: str) -> str:
        """Within a staged workspace this is settled when the sandbox starts."""
        return path if within(path, self._authority.facts.workspace) else self._view.on_host(path)

    def _unstaged(self, path: str) -> str:
        stage = self.setting.stage
        return self._authority.facts.workspace + path[len(stage.tree) :] if stage and within(path, stage.tree) else path

    def _visible_sockets(self) -> frozenset[str]:
        if landlock_guards_sockets():
            return frozenset()
        found = [path for path in map(os.path.realpath, host_sockets.bound_paths()) if _mountable(path)]
        in_trees = frozenset(
            at + path[len(folder) :]
            for at, folder in self._trees.items()
            for path in found
            if within(path, folder) and host_sockets.is_socket(path)
        )
        return in_trees.union(
            path
            for path in found
            if self._source(path) == path
            and self.mounted_access(os.path.dirname(path)) != "none"
            and host_sockets.is_socket(path)
        )

    def _consider(self, written: str) -> None:
        resolved = self._resolved[written]
        if not _mountable(resolved):
            return
        if written != resolved and any(within(resolved, folder) for folder in self._system.readable):
            written = resolved  # a link in the workspace is no reason to hide part of the system
        self._judge(written, resolved, self._stamps.look(self._view.on_host(resolved)))

    def _consider_everything(self) -> None:
        for name in os.listdir("/"):
            if target := self._stamps.read_link(f"/{name}"):
                self._top_links.append(Mount("link", f"/{name}", target))
            else:
                self._consider(f"/{name}")

    def _judge(self, written: str, resolved: str, entry: Entry | None) -> None:
        if entry is None or entry.link is not None or resolved in self._above_trees:
            return
        access = self._access(written, resolved)
        if (known := self._places.get(resolved)) is None or _RANK[access] < _RANK[known.access]:
            self._places[resolved] = Place(access, entry.is_folder, self._source(resolved))
            self._entries[resolved] = entry

    def _hide(self, path: str) -> None:
        while len(os.fsencode(path)) > 3000:  # leave bubblewrap room for its own prefix
            path = os.path.dirname(path)
        if entry := examine(self._view.on_host(path)):
            self._places[path], self._entries[path] = Place("none", entry.is_folder, path), entry

    def _access(self, written: str, resolved: str) -> Access:
        def allowed(kind: Literal["read", "write"]) -> bool:
            return self._authority.judge_path(kind, written, resolved, self._resolve_rule).verdict is Verdict.ALLOW

        if not allowed("read"):
            return "none"
        # A linked worktree's git folder lies outside the stage, where a commit would take effect at once.
        unstaged = self._authority.facts.git_folders if self.setting.stage else ()
        return (
            "write" if allowed("write") and not any(within(resolved, each) for each in ("/sys", *unstaged)) else "read"
        )

    def _what_to_scan(self, globs: list[PathPattern]) -> tuple[list[str], list[Pattern]]:
        """A glob that grants is followed from its base; any other matters only where something is visible."""
        granted = set(self._authority.granted_patterns()).intersection(globs)
        visible = [path for path, place in self._places.items() if place.access != "none" and place.source == path]
        visible += [pattern.base for pattern in granted]
        roots: set[str] = set()
        needed: list[PathPattern] = []
        for pattern in globs:
            base = self._resolve_rule(pattern.base)
            inside = any(within(base, folder) for folder in visible)
            if found := [pattern.base] if inside else [folder for folder in visible if within(folder, pattern.base)]:
                roots.update(found)
                needed.append(pattern)
        workspace = self._authority.facts.workspace
        linked = {root for root in roots if self._resolve_rule(root) != root}  # a walk from above stops at a link
        walked = {root for root in outermost(roots - linked) if not within(root, workspace)}
        stage = self.setting.stage
        staged = [_Moved(pattern, stage.tree, workspace) for pattern in needed] if stage else []
        return [workspace, *sorted(walked | linked), *([stage.tree] if stage and staged else [])], [*needed, *staged]
