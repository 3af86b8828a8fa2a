"""Trees that several accounts share. An org is a Unix group, a user is an account, and the kernel holds both to it.

Only root makes such a tree, in a folder that only root can change, so no account can swap one for a link.
"""

import contextlib
import grp
import os
import pwd
import stat
import struct
from pathlib import Path

from pinfold.trees import names
from pinfold.trees.sharing import Sharing

# The tags of a POSIX ACL's entries, as the kernel stores them: <linux/posix_acl.h>.
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER = 1, 2, 4, 8, 16, 32
_NO_ID = 0xFFFFFFFF


def folder_of(sharing: Sharing, tree: str) -> Path:
    return Path(sharing.folder, names.folder_name(tree))


def _gid(org: str) -> int:
    try:
        return grp.getgrnam(org).gr_gid
    except KeyError:
        raise ValueError(f"this host has no group named {org}; ask an administrator to add it") from None


def _uid(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        raise ValueError(f"this host has no account named {user}; correct the name") from None


def check_claim(owner: str) -> None:
    """Raises ValueError unless this process really is what a definition says."""
    org, user = names.org_of(owner), names.user_of(owner)
    if _gid(org) not in (os.getegid(), *os.getgroups()):
        raise ValueError(f"the owner is given as {owner}, but this account is not in the group {org}; join it first")
    if user and _uid(user) != os.geteuid():
        raise ValueError(f"the owner is given as {owner}, but this account is not {user}; name your own")


def _require_root_alone(folder: Path) -> None:
    for path in (*reversed(folder.parents), folder):
        found = path.lstat()
        # In a sticky folder, others can add names but cannot replace root's.
        open_to_others = found.st_mode & 0o022 and (path == folder or not found.st_mode & stat.S_ISVTX)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != 0 or open_to_others:
            raise ValueError(f"{path} must be a real folder that only root can change; ask an administrator")


def _ids(tree: str) -> tuple[int, int]:
    user = names.user_of(names.owner_of(tree))
    return _uid(user) if user else 0, _gid(names.org_of(tree))


def check_folder(sharing: Sharing, tree: str, writable: bool) -> None:
    """Raises ValueError unless the tree is as root made it, and the kernel lets this account use it."""
    folder, remedy = folder_of(sharing, tree), f"have root run `pinfold trees create {tree}`"
    try:
        _require_root_alone(folder.parent)
        found = folder.lstat()
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}; {remedy}") from None
    if not stat.S_ISDIR(found.st_mode) or (found.st_uid, found.st_gid) != _ids(tree) or found.st_mode & 0o007:
        raise ValueError(f"{folder} must be a folder of {names.owner_of(tree)} that is closed to others; {remedy}")
    if not os.access(folder, os.R_OK | os.X_OK | (os.W_OK if writable else 0), effective_ids=True):
        raise ValueError(f"the permissions of {folder} keep this account out; {remedy}")


def _acl(sharing: Sharing, tree: str) -> bytes:
    entries = {(_OWNER, _NO_ID): 7, (_OWNING_GROUP, _NO_ID): 0, (_MASK, _NO_ID): 7, (_OTHER, _NO_ID): 0}
    shared = ((share.owners, share.writable) for share in sharing.shares_of(tree))
    # The owner is named too, since files that others make in the tree are theirs.
    for owners, writable in ((names.owner_of(tree), True), *shared):
        user = names.user_of(owners)
        key = (_USER, _uid(user)) if user else (_GROUP, _gid(names.org_of(owners)))
        entries[key] = entries.get(key, 0) | (7 if writable else 5)
    packed = (struct.pack("<HHI", tag, rights, number) for (tag, number), rights in sorted(entries.items()))
    return struct.pack("<I", 2) + b"".join(packed)


def create(sharing: Sharing, tree: str) -> Path:
    """Make the tree, or bring its folder's permissions in line with the host's file. Raises ValueError."""
    if os.geteuid() != 0:
        raise ValueError(f"{tree} is shared between accounts, so only root can make it; run this with sudo")
    folder, ids, acl = folder_of(sharing, tree), _ids(tree), _acl(sharing, tree)
    for above in reversed(folder.parents):
        if not os.path.lexists(above):
            above.mkdir()
            above.chmod(0o755)
    _require_root_alone(folder.parent)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchown(fd, *ids)
        os.fchmod(fd, 0o2700)
        # The default list reaches each new file, whatever the umask of its maker.
        for kind in ("access", "default"):
            os.setxattr(fd, f"system.posix_acl_{kind}", acl)
    except OSError as error:
        raise ValueError(f"cannot set the permissions of {folder}: {error.strerror}; it needs POSIX ACLs") from None
    finally:
        os.close(fd)
    return folder
