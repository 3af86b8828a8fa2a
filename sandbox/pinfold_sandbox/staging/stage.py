"""A stage, as the session that writes to it sees it."""

import contextlib
import hashlib
import os
import stat
from typing import TypeVar

from pinfold_sandbox.staging import baseline, copying, overlay
from pinfold_sandbox.staging.compare import count, find_changes
from pinfold_sandbox.staging.nodes import is_folder, join, look, look_beneath, opened_folder, parent, parents
from pinfold_sandbox.staging.store import Mode, StageError, Stored, load, sync_folder

_T = TypeVar("_T")


def _marker(state: str, session_id: str) -> str:
    """A file that names the session's latest stage, and outlives it."""
    return f"{state}/stages/sessions/{hashlib.sha256(os.fsencode(session_id)).hexdigest()[:32]}"


def was_staged(state: str, session_id: str) -> bool:
    try:
        os.lstat(_marker(state, session_id))
    except FileNotFoundError:
        return False
    return True


class Stage:
    def __init__(self, stored: Stored) -> None:
        self._stored, self._workspace = stored, stored.workspace
        self.id, self.tree, self.work = stored.id, stored.tree, stored.work
        self._changes = 0

    @classmethod
    def open(cls, state: str, workspace: str, session_id: str, bwrap: str | None) -> "Stage":
        """The session's pending stage, or else a new one. It stays locked until `close`."""
        state, marker = os.path.realpath(state), _marker(state, session_id)
        for folder in (state, f"{state}/stages", parent(marker)):
            os.makedirs(folder, 0o700, exist_ok=True)
        if was_staged(state, session_id) and (stored := load(state, os.readlink(marker))):
            stored.lock()
            with contextlib.ExitStack() as failing, stored.explaining("resume"):
                failing.callback(stored.unlock)
                (stage := cls(stored))._resume(workspace, bwrap)
                failing.pop_all()
            return stage
        stored = Stored.begin(state, workspace, session_id)
        with contextlib.ExitStack() as failing, stored.explaining("make"):
            failing.callback(stored.drop)
            os.symlink(stored.id, f"{stored.folder}/marker")
            os.rename(f"{stored.folder}/marker", marker)
            sync_folder(parent(marker))
            (stage := cls(stored))._begin(bwrap)
            failing.pop_all()
        return stage

    @property
    def mode(self) -> Mode:
        """An overlay becomes a copy when `source` has to copy the workspace's root."""
        return self._stored.mode

    def locate(self, path: str) -> str:
        """The host path that holds what the staged view has at an absolute path whose ancestors are resolved."""
        rest = path[len(self._workspace) :]
        if self._stored.mode == "copy":
            return self.tree + rest
        here, merged = "", True
        for name in filter(None, rest.split("/")):
            here += f"/{name}"
            try:
                found = os.lstat(self.tree + here)
                if stat.S_ISDIR(found.st_mode):
                    merged = merged and not overlay.is_opaque(self.tree + here) and _is_dir(self._workspace + here)
                elif overlay.is_whiteout(found) or here != rest:
                    return f"{self._stored.folder}/absent{rest}"
            except FileNotFoundError:
                return path if merged else self.tree + rest
            except (OSError, ValueError):
                break
        return self.tree + rest

    def source(self, path: str, writable: bool) -> str:
        """A host path to bind at `path`, which shows the staged view and keeps writes in the stage.

        It may change the upper layer, so no overlay may be mounted meanwhile.
        """
        located, relative = self.locate(path), self._relative(path)
        if self.mode == "copy" or not os.path.lexists(located):
            return join(self.tree, relative) if located == path else located
        if not writable and (located == path or not (relative or os.listdir(self.tree))):
            return path
        if located == path or self._is_merged(relative):
            with self._stored.explaining("copy files into"):
                self._copy_up(relative)
        return join(self.tree, relative)

    def become_copy(self) -> None:
        """No overlay may be mounted meanwhile."""
        if self.mode == "overlay":
            with self._stored.explaining("copy files into"):
                self._copy_up("")

    def create(self, path: str) -> None:
        """Make an empty file, or a folder if the path ends in a slash. The call itself will report a failure."""
        relative = self._relative(path.rstrip("/"))
        with contextlib.suppress(OSError):
            try:
                for folder in reversed([*parents(relative)]):
                    if not self._create_one(folder, as_folder=True):
                        return
                self._create_one(relative, as_folder=path.endswith("/"))
            finally:
                self._stored.restore_modes()

    def close(self) -> int:
        """Unlock, and return the number of changes. A stage that has none is dropped."""
        stored = self._stored
        if stored.is_locked:
            try:
                with stored.explaining("read"):
                    self._changes = count(find_changes(stored))
                    if self._changes:
                        stored.save_baseline()
                        stored.save()
                    else:
                        stored.drop()
            finally:
                stored.unlock()
        return self._changes

    def _relative(self, path: str) -> str:
        if not f"{path}/".startswith(f"{self._workspace}/") or ".." in path.split("/"):
            raise StageError(f"{path} is outside the workspace, so it cannot be staged")
        return path[len(self._workspace) + 1 :]

    def _begin(self, bwrap: str | None) -> None:
        stored = self._stored
        os.mkdir(self.work, 0o700)
        os.mkdir(self.tree)
        root = os.stat(self._workspace)
        os.chmod(self.tree, root.st_mode & 0o1777)
        if os.geteuid() == 0:
            with contextlib.suppress(OSError):
                os.chown(self.tree, root.st_uid, root.st_gid)
        taken, all_ours = baseline.take(self._workspace, stored.state)
        stored.save_baseline(taken)
        # The kernel cannot copy up a file whose owner or group the sandbox does not map.
        if not (all_ours and overlay.works(bwrap, self._workspace, stored.folder)):
            self._copy_up("")
        stored.save()

    def _resume(self, workspace: str, bwrap: str | None) -> None:
        stored = self._stored
        if workspace != self._workspace:
            raise StageError(f"stage {self.id} belongs to {self._workspace}; resume the session there, or discard it")
        if stored.is_half_applied:
            raise StageError(f"applying stage {self.id} was interrupted; run `pinfold changes apply {self.id}` first")
        if self.mode == "copy":
            return
        # Whatever shows through is seen afresh, so what the user did to it since is no conflict.
        taken, all_ours = baseline.take(workspace, stored.state)
        self._refresh(stored.baseline.nodes, taken.nodes)
        self._refresh(stored.baseline.packed, taken.packed)
        stored.save_baseline()
        if not (all_ours and overlay.works(bwrap, workspace, stored.folder)):
            self._copy_up("")

    def _refresh(self, known: dict[str, _T], fresh: dict[str, _T]) -> None:
        for path in {*known, *fresh}:
            absolute = join(self._workspace, path)
            if known.get(path) != fresh.get(path) and self.locate(absolute) == absolute:
                if path in fresh:
                    known[path] = fresh[path]
                else:
                    del known[path]

    def _is_merged(self, path: str) -> bool:
        """Whether a folder of the upper layer lets the workspace show through."""
        folders = [join(self.tree, each) for each in (path, *parents(path)) if each]
        return self.mode == "overlay" and all(_is_dir(each) and not overlay.is_opaque(each) for each in folders)

    def _raise(self, path: str) -> None:
        """Give something that shows through a place in the upper layer. A folder stays merged."""
        if look_beneath(self.tree, path) is None:
            node = look_beneath(self._workspace, path)
            if node is None or node.kind == "special":
                raise StageError(f"{join(self._workspace, path)} is not a file or a folder, so it cannot be staged")
            self._open_up(parent(path))
            copying.copy_one(self._stored, path, node)

    def _open_up(self, path: str) -> None:
        if node := look_beneath(self.tree, path):
            self._stored.loosen(path, node, stat.S_IRWXU)

    def _copy_up(self, path: str) -> None:
        """The order of the steps keeps the staged view the same, wherever they are cut short."""
        stored, whiteouts = self._stored, []
        copying.clear_draft(stored)
        try:
            for each in reversed([path, *parents(path)]):
                self._raise(each)
            if whole := _is_dir(join(self.tree, path)):
                whiteouts = copying.fill(stored, path)
            stored.save_baseline()
            if not path:  # the kernel never takes the root for opaque
                stored.mode = "copy"
                stored.save()
            elif whole:
                overlay.make_opaque(join(self.tree, path))
            for whiteout in whiteouts:
                os.unlink(whiteout)
        finally:
            stored.restore_modes()

    def _create_one(self, path: str, *, as_folder: bool) -> bool:
        """Returns whether the staged view has a folder there."""
        absolute = join(self._workspace, path)
        located = self.locate(absolute)
        if node := look(located):
            if located == absolute and node.kind == "folder":
                self._raise(path)
            return is_folder(node)
        name = os.path.basename(path)
        with opened_folder(self.tree, parent(path)) as folder:
            if deleted := look(name, folder):
                os.unlink(name, dir_fd=folder)  # a whiteout
            if not as_folder:
                os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
                return False
            os.mkdir(name, dir_fd=folder)
        if deleted:
            overlay.make_opaque(join(self.tree, path))
        return True


def _is_dir(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False
