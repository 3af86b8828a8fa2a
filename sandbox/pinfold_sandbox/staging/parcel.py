"""Carry a stage to another checkout. A parcel becomes an ordinary stage there, to be reviewed and applied as one.

It holds each changed path's new content and the digest of its old, so unpacking one parses no diff and merges nothing.
"""

import base64
import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pinfold_sandbox.staging.baseline import Baseline
from pinfold_sandbox.staging.compare import Change
from pinfold_sandbox.staging.nodes import Node, digested, look_beneath, open_file, opened_folder, parent, parents
from pinfold_sandbox.staging.store import StageError, Stored

SCHEMA = "pinfold.patch/v1"
MAX_BYTES = 256 << 20
_TYPES = {"file": stat.S_IFREG, "program": stat.S_IFREG, "link": stat.S_IFLNK, "folder": stat.S_IFDIR}


class Side(NamedTuple):
    type: str  # one of `_TYPES`. As in git, being a program is all that is kept of a mode
    content: str = ""  # a link's target. For a file: its digest on the old side, and its bytes in base64 on the new


class Entry(NamedTuple):
    path: str
    old: Side | None
    new: Side | None


def is_in_git(path: str) -> bool:
    """One checkout's git files mean nothing to another. Some file systems ignore case."""
    return "/.git/" in f"/{path.lower()}/"


def pack(stored: Stored, changes: Sequence[Change]) -> bytes:
    if sum(each.new.size for each in changes if each.new and each.new.kind == "file") > MAX_BYTES:
        raise StageError(f"the changed files hold more than {MAX_BYTES >> 20} MiB, which is too much for a patch")
    entries = []
    for path, old, new in changes:
        if new and new.kind == "file":
            with open_file(stored.tree, path) as file:
                new = new._replace(content=base64.b64encode(file.read()).decode())
        old = old and digested(stored.workspace, path, old)
        entries.append(Entry(path, _side(old), _side(new)))
    return json.dumps({"schema": SCHEMA, "changes": entries}, separators=(",", ":")).encode()


def contents(parcel: bytes) -> Iterator[bytes]:
    """Every name and every file's bytes that a parcel gives away."""
    for path, *sides in _entries(parcel):
        yield os.fsencode(path)
        yield from (os.fsencode(side.content) for side in sides if side and side.type == "link")
        if (new := sides[1]) and _TYPES[new.type] == stat.S_IFREG:
            yield base64.b64decode(new.content)


def unpack(parcel: bytes, state: str, workspace: str, session: str) -> Stored:
    """Make a stage that knows only the parcel's paths. Nothing in the workspace changes."""
    entries, baseline = _entries(parcel), Baseline({}, {}, {})
    os.makedirs(f"{state}/stages", 0o700, exist_ok=True)
    stored = Stored.begin(state, workspace, session)
    with contextlib.ExitStack() as failing, stored.explaining("make"):
        failing.callback(stored.drop)
        stored.mode = "copy"
        os.mkdir(stored.tree, 0o700)
        mask = _umask()
        for path, old, new in entries:
            here = look_beneath(workspace, path)
            if old:
                baseline.nodes[path] = Node(_mode(old, here, mask), 0, 0, 0, 0, old.content)
            if new:
                _make(stored.tree, path, new)
        for path, _, new in reversed(entries):  # afterwards, since a folder's mode may forbid writing to it
            if new and new.type != "link":
                os.chmod(f"{stored.tree}/{path}", stat.S_IMODE(_mode(new, look_beneath(workspace, path), mask)))
        stored.save_baseline(baseline)
        stored.save()
        failing.pop_all()
    stored.unlock()
    return stored


def _side(node: Node | None) -> Side | None:
    if node is None:
        return None
    return Side("program" if node.kind == "file" and node.mode & 0o100 else node.kind, node.content)


def _umask() -> int:
    with open("/proc/self/status", "rb") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))


def _mode(side: Side, here: Node | None, mask: int) -> int:
    """The mode that this workspace gives the path, so that another host's umask is neither a change nor a conflict."""
    kind = _TYPES[side.type]
    if here is None or stat.S_IFMT(here.mode) != kind:
        return kind | (0o666 if side.type == "file" else 0o777) & ~mask
    bits = here.permissions
    if kind == stat.S_IFREG and bool(bits & 0o100) != (side.type == "program"):
        bits = bits & ~0o111 if side.type == "file" else bits | 0o100 | (bits & 0o444) >> 2
    return kind | bits


def _make(tree: str, path: str, side: Side) -> None:
    with opened_folder(tree, parent(path)) as folder:
        name = os.path.basename(path)
        if side.type == "folder":
            os.mkdir(name, 0o700, dir_fd=folder)
        elif side.type == "link":
            os.symlink(side.content, name, dir_fd=folder)
        else:
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(base64.b64decode(side.content))
                file.flush()
                os.fsync(file.fileno())


def _entries(parcel: bytes) -> list[Entry]:
    """Parents first, with the folders that do not change filled in."""
    try:
        document = json.loads(parcel)
        if document["schema"] != SCHEMA:
            raise StageError("the patch was made by a later Pinfold; upgrade to use it")
        listed = [Entry(path, _checked(old, False), _checked(new, True)) for path, old, new in document["changes"]]
        for path, *_ in listed:
            if {"", ".", ".."} & {*path.split("/")} or b"\0" in os.fsencode(path) or is_in_git(path):
                raise _refused(path, "lies outside the workspace, or in git's own folder")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise StageError("the patch is malformed, so nothing was staged; run the job again") from None
    entries = {each.path: each for each in listed}
    for path, *sides in listed:
        for folder in parents(path):
            _, *above = entries.setdefault(folder, Entry(folder, Side("folder"), Side("folder")))
            if any(side and holder != Side("folder") for side, holder in zip(sides, above, strict=True)):
                raise _refused(path, "lies beneath something that is not a folder")
    return sorted(entries.values(), key=lambda each: each.path.split("/"))


def _checked(fields: Any, is_new: bool) -> Side | None:
    if fields is None:
        return None
    side = Side(*fields)
    kind, content = _TYPES[side.type], os.fsencode(side.content)
    if kind == stat.S_IFREG and is_new:
        base64.b64decode(content, validate=True)
    elif kind == stat.S_IFREG and len(bytes.fromhex(side.content)) != hashlib.sha256().digest_size:
        raise ValueError("not a digest")
    elif kind != stat.S_IFREG and (b"\0" in content or bool(content) != (kind == stat.S_IFLNK)):
        raise ValueError("only a link has a target")
    return side


def _refused(path: str, why: str) -> StageError:
    return StageError(f"the patch names {path[:200]!r}, which {why}, so nothing was staged; check the job's host")
