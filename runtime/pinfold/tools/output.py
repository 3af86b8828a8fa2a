"""Collect what commands print: redacted, cut in the middle when long, and then kept whole in a file."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from pinfold.base.redaction import Redactor
from pinfold_sandbox.places import OUTPUT

MAX_SHOWN = 30_000  # bytes in one result
MAX_PRINTED = 64 << 20  # a command that prints more is stopped
MAX_KEPT = 512 << 20  # by one session; the oldest files go first
_HALF = MAX_SHOWN // 2


class Outputs:
    """The session's folder of long outputs, which commands can read but not write."""

    def __init__(self, folder: str, redactor: Redactor) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}
        self._count = 0
        self.redactor = redactor

    def new_file(self) -> str:
        while sum(self._sizes.values()) > MAX_KEPT - MAX_PRINTED:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder}/{oldest}")
        self._count += 1
        name = f"{self._count}.txt"
        self._sizes[name] = 0
        return name

    def append(self, name: str, data: bytes) -> bool:
        """Returns whether the file is still whole."""
        try:
            self._sizes[name] += len(data)
            with open(f"{self._folder}/{name}", "ab") as file:
                file.write(data)
        except (OSError, KeyError):
            return False
        return True


class Capture:
    """Reads one pipe until it closes. `writable` is the command's end of it."""

    def __init__(self, outputs: Outputs, on_flood: Callable[[], object]) -> None:
        self._outputs = outputs
        self._on_flood = on_flood
        self._redacting = outputs.redactor.stream()
        self._readable, self.writable = os.pipe()
        os.set_blocking(self._readable, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._readable, self.read)
        self._head = self._tail = b""
        self._unread = self._printed = 0
        self._file = ""
        self._whole = True
        self.closed = asyncio.Event()
        self.flooded = False

    def read(self) -> None:
        """Take what is waiting, up to a bound, so that a flood cannot starve the event loop."""
        for _ in range(16):
            if self.closed.is_set():
                return
            try:
                data = os.read(self._readable, 1 << 16)
            except BlockingIOError:
                return
            self._printed += len(data)
            self._keep(self._redacting.feed(data))
            self.flooded = self._printed > MAX_PRINTED
            if self.flooded:
                self._on_flood()
            if self.flooded or not data:
                self.close()

    def close(self) -> None:
        if not self.closed.is_set():
            self._loop.remove_reader(self._readable)
            os.close(self._readable)
            self._keep(self._redacting.flush())
            self.closed.set()

    def _keep(self, data: bytes) -> None:
        self._unread += len(data)
        if self._file:
            self._whole = self._whole and self._outputs.append(self._file, data)
        elif self._unread > MAX_SHOWN:
            self._file = self._outputs.new_file()
            self._whole = self._outputs.append(self._file, self._head + self._tail + data)
        room = _HALF - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_HALF:]

    def take(self) -> str:
        """What was printed since this was last called."""
        head, tail, cut = self._head, self._tail, self._unread - MAX_SHOWN
        self._head, self._tail, self._unread = b"", b"", 0
        if cut <= 0:
            return (head + tail).decode(errors="backslashreplace")
        # End and start on whole lines, where that costs little.
        head = head[: head.rfind(b"\n", -500) + 1 or None]
        tail = tail[tail.find(b"\n", 0, 500) + 1 :]
        cut += MAX_SHOWN - len(head) - len(tail)
        where = f"the whole output is in {OUTPUT}/{self._file}" if self._whole else "there was no room to keep them"
        return f"{head.decode(errors='replace')}\n[{cut:,} bytes cut here; {where}]\n{tail.decode(errors='replace')}"


async def shown(outputs: Outputs, text: str) -> str:
    """Pass text through what handles a command's output, so that it is redacted, cut and kept alike."""
    capture = Capture(outputs, lambda: None)

    def write() -> None:
        with contextlib.suppress(BrokenPipeError), open(capture.writable, "wb") as pipe:
            pipe.write(text.encode(errors="replace"))

    try:
        await asyncio.shield(asyncio.to_thread(write))  # it must run even if we are cancelled, to close the pipe
        await capture.closed.wait()
    finally:
        capture.close()
    return capture.take() + f"\n[all past the first {MAX_PRINTED >> 20} MiB was dropped]" * capture.flooded
