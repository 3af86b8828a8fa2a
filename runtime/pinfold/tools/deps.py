"""`deps.list` and `deps.read`. The finding is done in the sandbox, which hides what policy closes."""

import json
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Literal

from pydantic import Field

from pinfold.base.errors import ToolError
from pinfold.tools import commands, files
from pinfold.tools.arguments import Tool, Word
from pinfold.tools.call import Bench, Outcome, Touch
from pinfold_authority.verdicts import Verdict

_SECONDS = 60
_FOUND_A_FILE = 3


@cache
def _finder() -> str:
    return resources.files("pinfold.tools").joinpath("deps_finder.py").read_text(encoding="utf-8")


class _OnDependencies(Tool):
    effect = "read"

    ecosystem: Literal["python", "npm", "cargo"] | None = None
    project: Word = Field(".", description="The folder with the manifest. The workspace's root by default.")

    def touches(self) -> Sequence[Touch]:
        return (Touch("read", self.project or "."),)

    async def _find(self, bench: Bench, *request: str) -> Outcome:
        where = (bench.paths[self.project or "."], bench.authority.facts.home, self.ecosystem or "")
        # -I and -S keep the project's modules and .pth files from running.
        argv = [bench.sandbox.python, "-I", "-S", "-B", "-c", _finder(), *where, *request]
        return await commands.run(bench.sandbox, [argv], bench.outputs, _SECONDS)


class List(_OnDependencies):
    """List the project's Python, npm and Cargo dependencies: what it asks for, and which version is installed."""

    name = "deps.list"

    all: bool = Field(False, description="Also list those that it does not name itself.")

    async def run(self, bench: Bench) -> Outcome:
        found = await self._find(bench, "all" if self.all else "direct")
        return Outcome(found.ok, found.output)


class Read(_OnDependencies):
    """Read a file of an installed dependency, or without a path, list its files."""

    name = "deps.read"

    package: Word = Field(min_length=1, description="As deps.list names it. Add @VERSION to choose among several.")
    path: Word = Field("", description="A file or folder, as this tool lists them.")
    offset: int = Field(1, ge=0, description="The first line to return, counting from 1.")
    limit: int | None = Field(None, ge=1, description="How many lines to return.")

    async def run(self, bench: Bench) -> Outcome:
        found = await self._find(bench, "read", self.package, self.path)
        if found.exit_code != _FOUND_A_FILE:
            return Outcome(found.ok, found.output)
        try:
            path = json.loads(found.complaints)
            # The project's links chose this path, and the executor can open more of /proc than a command can.
            decision = bench.authority.judge_path("read", path, path, lambda resolved: resolved)
        except (ValueError, AttributeError):
            raise ToolError(f"{self.path} could not be located; find it with fs.list") from None
        if decision.verdict is not Verdict.ALLOW:
            remedy = "; to ask the user, use fs.read" if decision.verdict is Verdict.ASK else ""
            raise ToolError(f"{path} is closed by {decision.rule} ({decision.layer}){remedy}")
        # The gate knows only of the project's folder, and the file may lie elsewhere.
        if any(pattern.covers(path) for pattern in bench.authority.outside_paths()):
            bench.context.take_in(f"{path}, which policy marks as outside")
        read = files.Read(path=path, offset=self.offset, limit=self.limit)
        return await read.run(bench._replace(paths={path: path}))
