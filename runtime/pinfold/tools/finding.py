"""`fs.list` and `fs.search`. Both run as programs in the sandbox, which hides what policy closes."""

import errno
import os
import re
from collections.abc import Sequence

from pydantic import Field

from pinfold.base.errors import ToolError
from pinfold.tools import commands
from pinfold.tools.arguments import Tool, Word
from pinfold.tools.call import Bench, Outcome, Touch
from pinfold.tools.files import cause
from pinfold_sandbox.places import WALKER

_SECONDS = 60
_GLOB = "Such as *.py, which matches names at any depth, or src/**/*.ts."
_RIPGREP = (
    "--no-config --no-heading --with-filename --line-number --color=never --no-messages --hidden --crlf "
    "--engine=auto --max-columns=400 --max-columns-preview"
)


class _Finder(Tool):
    effect = "read"

    path: Word = Field(".", description="The workspace's root by default.")
    glob: Word = Field("", description=_GLOB)

    def touches(self) -> Sequence[Touch]:
        return (Touch("read", self.path or "."),)

    def _root(self, bench: Bench) -> str:
        """Relative where it can be, so that results are. The leading ./ keeps a name from reading as an option."""
        resolved = bench.paths[self.path or "."]
        return "." + resolved[len(bench.workspace) :] if f"{resolved}/".startswith(f"{bench.workspace}/") else resolved

    async def _walk(self, bench: Bench, mode: str, *rest: str) -> Outcome:
        argv = [bench.sandbox.python, "-I", "-S", "-B", WALKER, mode, self._root(bench), *rest]
        return await commands.run(bench.sandbox, [argv], bench.outputs, _SECONDS)


def _found(outcome: Outcome, nothing: str) -> Outcome:
    if outcome.exit_code == 1 and not outcome.output:
        return Outcome(True, nothing)
    return Outcome(outcome.ok, outcome.output)


class List(_Finder):
    """List a folder, or with glob, find files beneath it. Folders end in a slash."""

    name = "fs.list"

    async def run(self, bench: Bench) -> Outcome:
        listed = await self._walk(bench, "list", self.glob)
        return _found(listed, "Nothing matches." if self.glob else "The folder is empty.")


class Search(_Finder):
    """Search the text of files for a regular expression. Returns path:line:text for each match."""

    name = "fs.search"

    pattern: Word

    async def run(self, bench: Bench) -> Outcome:
        try:  # ripgrep would wait for ever on a FIFO that it is given by name
            os.close(await bench.sandbox.open(bench.paths[self.path or "."], os.O_RDONLY))
        except OSError as error:
            if error.errno != errno.EISDIR:
                raise ToolError(f"{self.path}: {cause(error)}") from None
        ripgrep = commands.system_program(bench.sandbox, "rg")
        if not ripgrep:
            return _found(await self._walk(bench, "search", self.glob, self.pattern), "No matches.")
        root, glob = self._root(bench), self.glob.removeprefix("./")
        # ripgrep anchors a glob at the folder that it runs in, not at the one that it searches.
        globs = [f"--glob={'**/' if '/' in glob and root != '.' else ''}{glob}"] if glob else []
        roots = [] if root == "." else [root if root == "./-" else root.removeprefix("./")]
        argv = [ripgrep, *_RIPGREP.split(), *globs, "--glob=!.git", f"--regexp={self.pattern}", "--", *roots]
        outcome = await commands.run(bench.sandbox, [argv], bench.outputs, _SECONDS)
        if outcome.exit_code != 2:
            return _found(outcome, "No matches.")
        # Code 2 stands for a bad pattern, or just for a closed folder somewhere beneath the path.
        return Outcome(
            not outcome.output or bool(re.match(r".*:\d+:", outcome.output)), outcome.output or "No matches."
        )
