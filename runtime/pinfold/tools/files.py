"""The tools that act on one file. The executor opens it, so the kernel holds them to the same mounts as commands."""

import asyncio
import contextlib
import errno
import io
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import BinaryIO

from pydantic import Field

from pinfold.base.errors import ToolError
from pinfold.tools import editing
from pinfold.tools.arguments import MAX_FILE, Text, Tool, Word
from pinfold.tools.call import Bench, Outcome, Preview, Touch
from pinfold.tools.commands import with_note
from pinfold.tools.output import MAX_SHOWN
from pinfold.trees import conflicts

_MAX_SKIPPED = 256 << 20  # bytes that fs.read will pass over to reach an offset
_QUICK = 1 << 20  # larger files are read off the event loop
_CAUSES = {
    errno.ENOENT: "there is no such file",
    errno.EISDIR: "it is a folder; use fs.list",
    errno.ENODEV: "it is not a regular file",
    errno.ELOOP: "it is a link that leads in a circle, or that changed during the call",
    errno.ENOTEMPTY: "the folder is not empty; remove it with shell.exec",
}


def cause(error: OSError) -> str | None:
    return _CAUSES.get(error.errno or 0, error.strerror)


class _OnFile(Tool):
    path: Word = Field(description="Relative to the workspace's root, or absolute.")

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ToolError(f"{self.path}: {cause(error)}") from None
        except ToolError as error:
            raise ToolError(f"{self.path}: {error}") from None

    def _is_shared(self, bench: Bench) -> bool:
        return conflicts.in_a_tree(bench.paths[self.path], bench.authority.facts.trees)

    @contextlib.asynccontextmanager
    async def _replacing(self, bench: Bench, flags: int) -> AsyncIterator[int]:
        """Open the file. One in a tree is locked, and is as this session last saw it."""
        path, shared = bench.paths[self.path], self._is_shared(bench)
        known = shared and path in bench.seen
        if shared and flags & os.O_WRONLY:
            flags = os.O_RDWR if known else os.O_RDWR | os.O_CREAT
        try:
            fd = await bench.sandbox.open(path, flags)
        except FileNotFoundError:
            if not known:
                raise
            bench.seen.pop(path, None)
            raise ToolError(
                "conflict: it was deleted after this session read it; fs.write would now make it anew"
            ) from None
        try:
            if shared:
                await conflicts.claim(fd, bench.seen.get(path), MAX_FILE)
            yield fd
        finally:
            os.close(fd)

    def _saw(self, bench: Bench, content: bytes) -> None:
        if self._is_shared(bench):
            bench.seen[bench.paths[self.path]] = conflicts.digest(content)


class Read(_OnFile):
    """Read a text file. A long one comes in parts: the result says where to go on."""

    name = "fs.read"
    effect = "read"

    offset: int = Field(1, ge=0, description="The first line to return, counting from 1.")
    limit: int | None = Field(None, ge=1, description="How many lines to return.")

    def touches(self) -> Sequence[Touch]:
        return (Touch("read", self.path),)

    async def run(self, bench: Bench) -> Outcome:
        with self._reporting():
            file, size = await self._open(bench)
            if size < _QUICK:
                return Outcome(True, self._read(file, size, bench))
            return Outcome(True, await asyncio.to_thread(self._read, file, size, bench))

    async def _open(self, bench: Bench) -> tuple[BinaryIO, int]:
        try:
            fd = await bench.sandbox.open(bench.paths[self.path], os.O_RDONLY)
        except FileNotFoundError:
            bench.seen.pop(bench.paths[self.path], None)
            raise
        size = os.fstat(fd).st_size
        if size > MAX_FILE or not self._is_shared(bench):
            return open(fd, "rb"), size
        # From a copy, so that what is shown and what a later write is compared with are the same bytes.
        with open(fd, "rb") as file:
            await conflicts.wait_for_writers(fd)
            content = file.read(MAX_FILE)
        self._saw(bench, content)
        return io.BytesIO(content), len(content)

    def _read(self, file: BinaryIO, size: int, bench: Bench) -> str:
        with file:
            start = file.read(8192)
            file.seek(0)
            if editing.is_binary(start):
                raise ToolError(f"it is a binary file of {size:,} bytes")
            if not start:
                return "[the file is empty]"
            if wide := editing.wide_encoding(start):
                return self._page(io.BytesIO(file.read(MAX_FILE).decode(wide, "replace").encode()), bench)
            return self._page(file, bench)

    def _page(self, file: BinaryIO, bench: Bench) -> str:
        first = max(self.offset, 1)
        skipped = _skip_lines(file, first - 1)
        # Read on past the cut, so that a secret which lies across it is still recognised.
        data = file.read(2 * MAX_SHOWN)
        if not data:
            raise ToolError(f"offset {first} is past the end; the file has {skipped} lines")
        data = data.removeprefix(b"\xef\xbb\xbf")
        if len(data) <= MAX_SHOWN and self.limit is None:
            with contextlib.suppress(UnicodeDecodeError):  # else each line is decoded by itself
                return data.decode()
        lines = io.BytesIO(data).readlines()
        taken, room = 0, MAX_SHOWN
        while taken < min(len(lines), self.limit or len(lines)) and len(lines[taken]) <= room:
            room -= len(lines[taken])
            taken += 1
        if lines and not taken:
            text = bench.outputs.redactor.text(lines[0].decode(errors="replace"))[:MAX_SHOWN]
            return f"{text}\n[line {first} is cut here; the next is at offset={first + 1}]"
        text = "".join(map(editing.decode_line, lines[:taken]))
        cut = taken < len(lines) and taken != self.limit
        return with_note(text, f"[the file goes on: read it with offset={first + taken}]" if cut else "")


def _skip_lines(file: BinaryIO, count: int) -> int:
    """Returns how many lines there were to skip."""
    left, unfinished = count, False
    while left and (chunk := file.read(1 << 16)):
        found, unfinished = chunk.count(b"\n"), not chunk.endswith(b"\n")
        if found >= left:
            file.seek(-len(chunk.split(b"\n", left)[-1]), os.SEEK_CUR)
            return count
        left -= found
        if file.tell() > _MAX_SKIPPED:
            raise ToolError(f"that line is over {_MAX_SKIPPED >> 20} MiB into the file; use tail or sed in shell.exec")
    return count - left + unfinished


def _overwrite(fd: int, content: bytes) -> None:
    """Write in place, which keeps the mode, the group and every link. Room is claimed before anything is lost."""
    size = os.fstat(fd).st_size
    try:
        if content:
            os.posix_fallocate(fd, 0, len(content))
    except OSError as error:
        os.ftruncate(fd, size)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
    done = 0
    while done < len(content):
        done += os.pwrite(fd, content[done:], done)
    os.ftruncate(fd, len(content))


def _diff(now: Preview, after: bytes) -> str:
    # What is shown is also recorded, so a closed file gives away no more of itself than the change needs.
    return editing.diff(now.path, now.content or b"", after, 3 if now.readable else 0)


class Write(_OnFile):
    """Create a file, with its folders, or replace all of its content. To change part of a file, use fs.edit."""

    name = "fs.write"
    effect = "write"

    content: Text

    def touches(self) -> Sequence[Touch]:
        return (Touch("write", self.path, "create"),)

    def show(self, preview: Callable[[str], Preview]) -> str:
        now = preview(self.path)
        if now.content is not None and now.readable and not editing.is_binary(now.content):
            return _diff(now, os.fsencode(self.content))
        action = "replace all of" if now.exists else "create"
        return f"{action} {now.path}\n{_diff(now._replace(content=b''), os.fsencode(self.content))}"

    async def run(self, bench: Bench) -> Outcome:
        content = self.content.encode(errors="surrogateescape")
        with self._reporting():
            if self.path.endswith("/"):
                raise ToolError("a file's name cannot end in a slash")
            async with self._replacing(bench, os.O_WRONLY | os.O_CREAT) as fd:
                _overwrite(fd, content)
                self._saw(bench, content)
        return Outcome(True, f"Wrote {len(content):,} bytes to {self.path}.")


class Edit(_OnFile):
    """Replace text in a file. `old` must match exactly, and only once unless `all` is true."""

    name = "fs.edit"
    effect = "write"

    old: Text
    new: Text
    all: bool = False

    def touches(self) -> Sequence[Touch]:
        return (Touch("write", self.path),)

    def _apply(self, content: bytes) -> tuple[bytes, int]:
        if not self.old:
            raise ToolError("old is empty; use fs.write to create a file")
        if len(content) > MAX_FILE or content.count(self.old.encode(errors="replace")) * len(self.new) > MAX_FILE:
            raise ToolError(f"fs.edit works on files of up to {MAX_FILE >> 20} MiB; use shell.exec")
        return editing.replace(content, self.old, self.new, self.all)

    def show(self, preview: Callable[[str], Preview]) -> str:
        now = preview(self.path)
        try:
            return _diff(now, self._apply(now.content or b"")[0])
        except ToolError:
            change = editing.diff(now.path, os.fsencode(self.old + "\n"), os.fsencode(self.new + "\n"), 3)
            return f"{change}\n(this does not apply to the file as it is now)"

    async def run(self, bench: Bench) -> Outcome:
        with self._reporting():
            async with self._replacing(bench, os.O_RDWR) as fd:
                with open(fd, "rb", closefd=False) as file:
                    content, count = self._apply(file.read(MAX_FILE + 1))
                _overwrite(fd, content)
                self._saw(bench, content)
        return Outcome(True, f"Edited {self.path} in {count} place{'s' * (count > 1)}.")


class Delete(_OnFile):
    """Delete a file, a link (not what it points to) or an empty folder."""

    name = "fs.delete"
    effect = "write"

    def touches(self) -> Sequence[Touch]:
        return (Touch("write", self.path, "remove"),)

    def show(self, preview: Callable[[str], Preview]) -> str:
        return f"delete {preview(self.path).path}"

    async def run(self, bench: Bench) -> Outcome:
        with self._reporting():
            async with contextlib.AsyncExitStack() as held:
                try:
                    if self._is_shared(bench):
                        await held.enter_async_context(self._replacing(bench, os.O_RDONLY))
                except OSError as error:
                    if error.errno not in (errno.EISDIR, errno.ELOOP, errno.ENODEV):  # these have no text to lose
                        raise
                await bench.sandbox.remove(bench.paths[self.path])
                bench.seen.pop(bench.paths[self.path], None)
        return Outcome(True, f"Deleted {self.path}.")
