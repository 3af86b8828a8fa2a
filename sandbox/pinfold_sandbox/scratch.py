"""The folders that a session owns, which outlive any one of its sandboxes."""

import contextlib
import fcntl
import hashlib
import os
import stat

from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.places import OUTPUT, PRIVATE_HOME


def unwritable(path: str, error: OSError) -> SandboxError:
    return SandboxError(f"cannot write {path}: {error.strerror}; nothing runs until its disk has room and is writable")


def remove_tree(path: str) -> None:
    """Remove what commands left, including folders that they made read-only."""
    import shutil

    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        import subprocess

        # Neither follows a link, and both cope with any depth.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], env={"PATH": os.defpath}, stderr=subprocess.DEVNULL, check=False)


class Scratch:
    """Nothing is made on disk until `create`."""

    def __init__(self, state: str, workspace: str, profile: str = "") -> None:
        name = os.urandom(8).hex()
        self._parent = f"{state}/scratch"
        self._root = f"{self._parent}/{name}"
        self._aside = f"{state}/set-aside/{name}"
        self._lock: int | None = None
        self.cache = f"{state}/cache"
        self.tmp = f"{self._root}/tmp"
        self.output = f"{self._root}/output"
        key = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]
        self.unreviewed = f"{state}/unreviewed/{key}-{name}"
        self.home = f"{state}/homes/{key}"
        self.home += f"-{profile}" if profile else ""
        self._passing_home = f"{self._root}/home"
        self.private = {"/tmp": self.tmp, PRIVATE_HOME: self.home, OUTPUT: self.output}

    def choose_home(self, *, lasting: bool) -> None:
        """The lasting home is shared by the workspace's sessions. The other starts empty, and ends with this one."""
        self.private[PRIVATE_HOME] = self.home if lasting else self._passing_home

    def create(self) -> None:
        if self._lock is not None:
            return
        try:
            self._create()
        except OSError as error:
            self.close()
            raise unwritable(self._root, error) from None

    def _create(self) -> None:
        for folder in (self._parent, self.home, self.cache):
            os.makedirs(folder, 0o700, exist_ok=True)
        os.chmod(self.home, 0o700)
        parent = os.open(self._parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(parent, fcntl.LOCK_EX)  # so that no one sees our folder before it is locked
            abandoned = [path for name in os.listdir(parent) if _is_abandoned(path := f"{self._parent}/{name}")]
            os.mkdir(self._root, 0o700)
            self._lock = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        finally:
            os.close(parent)
        for folder in (self.tmp, self.output, self._passing_home):
            os.mkdir(folder, 0o700)
        for path in abandoned:
            remove_tree(path)

    def aside(self) -> str:
        """Where files that a command must not leave in the workspace are kept for their owner to look at."""
        os.makedirs(self._aside, 0o700, exist_ok=True)
        return self._aside

    def clear_mount_point(self, name: str, is_folder: bool) -> None:
        """Move away whatever a command left at /tmp/NAME that bubblewrap would follow, or could not mount on."""
        path = f"{self.tmp}/{name}"
        with contextlib.suppress(FileNotFoundError):
            if stat.S_IFMT(os.lstat(path).st_mode) != (stat.S_IFDIR if is_folder else stat.S_IFREG):
                os.rename(path, f"{path}.{os.urandom(4).hex()}")

    def close(self) -> None:
        if self._lock is not None:
            try:  # most are left empty, and loading shutil takes longer than this
                for folder in (self.tmp, self.output, self._passing_home, self._root):
                    os.rmdir(folder)
            except OSError:
                remove_tree(self._root)
            os.close(self._lock)
            self._lock = None


def _is_abandoned(path: str) -> bool:
    """Whether the session that owned this folder was killed."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    finally:
        os.close(fd)
    return True
