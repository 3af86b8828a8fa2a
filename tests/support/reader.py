"""A reader of one page of the manual, who types its command lines into a shell."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from support import docs
from support.terminal import Terminal


def matches(shown, printed):
    """A line of three dots stands for any lines."""
    pattern = "".join(r"(?:.*\n)*" if line.strip() == "..." else re.escape(line) + r"\n" for line in shown)
    return re.fullmatch(pattern, printed) is not None


class Reader:
    """Each method takes the first line that is left and starts with `start`. Nothing else is ever run.

    `swap` maps what a page can only name, such as an id or a remote host, to what stands in for it here.
    """

    def __init__(self, page, lines, folder):
        self.page, self.left = page, list(lines)
        self.environ = {**os.environ, "PWD": str(folder)}
        self._login = []

    @property
    def home(self):
        return Path(self.environ["HOME"])

    @property
    def folder(self):
        return Path(self.environ["PWD"])

    def logs_in(self, host, user):
        """To a `witness_host.Host`."""
        self._login = host.login(user)
        self.environ |= {"USER": user, "HOME": str(host.root / user), "PWD": str(host.root / user / "work")}

    def example(self, language, number=0):
        return docs.example(self.page, language, number)

    def save(self, name, text):
        (path := self.folder / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def types(self, start, swap=None, code=0, input=""):
        """Returns what the line printed, on both streams. Where the page shows that, it must be the same."""
        line, shown = self._take(start, swap)
        printed = self.shell(line, code, input)
        assert not shown or matches(shown, printed), f"{line} printed:\n{printed}"
        return printed

    @contextlib.contextmanager
    def starts(self, start, swap=None):
        """For a line that talks to a terminal, or runs until it is stopped."""
        line, shown = self._take(start, swap)
        environ = {**self.environ, "TERM": "xterm"}
        with Terminal(*self._bash(line.removesuffix(" &")), columns=200, env=environ) as terminal:
            try:
                for each in shown:
                    terminal.expect(each)
                yield terminal
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(terminal.process.pid, signal.SIGTERM)
            terminal.finish()

    def shell(self, line, code=0, input=""):
        """For what the page takes for granted. Variables and the folder last from line to line."""
        left = self.home / ".environ"
        script = f"trap 'env -0 > {left}' EXIT\n{line}"
        options = {"env": self.environ, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(self._bash(script), input=input, text=True, timeout=120, **options)
        assert done.returncode == code, f"{line} exited with {done.returncode}:\n{done.stdout}"
        self.environ = dict(each.split("=", 1) for each in left.read_text().split("\0") if each)
        return done.stdout

    def _bash(self, script):
        return [*self._login, "env", "-C", self.folder, "bash", "-a", "-e", "-o", "pipefail", "-c", script]

    def _take(self, start, swap):
        typed = next((each for each in self.left if each.line.startswith(start)), None)
        assert typed, f"{self.page} has no further line that starts with {start}"
        self.left.remove(typed)
        text = "\n".join((typed.line, *typed.shown)).replace("/home/me", str(self.home))
        for named, stand_in in (swap or {}).items():
            assert named in text, f"{typed.block} no longer has {named}"  # or the real thing might be reached
            text = text.replace(named, str(stand_in))
        line, *shown = text.split("\n")
        return line, shown
