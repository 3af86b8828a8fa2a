"""Run a workflow's Python as a command of a child session."""

import asyncio
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pinfold.base.calls import Ticket
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.session.session import Session
from pinfold.workflows import requests as r
from pinfold.workflows.code_session import open_code_session
from pinfold.workflows.engine import Server
from pinfold.workflows.kit import pack
from pinfold.workflows.loading import read_source
from pinfold.workflows.pipes import Pipes
from pinfold.workflows.places import is_users_own
from pinfold_sandbox.places import OUTPUT
from pinfold_sandbox.toolchains import interpreter

_DESCRIBING = 60.0


async def run_confined(parent: Session, file: str, server: Server) -> None:
    """Returns once the server has been told how the workflow ended, and its processes are gone."""
    source = read_source(file) if is_users_own(file, parent._governance.workspace) else None
    async with open_code_session(parent) as code:
        scratch = code._governance.scratch
        scratch.create()
        folder, inside = f"{scratch.output}/workflow", f"{OUTPUT}/workflow"
        pack(folder, inside)
        if source is not None:
            Path(folder, "source").write_bytes(source)
        argv = [interpreter()[0], "-I", "-S", "-B", "-u", f"{inside}/start.py", file]
        with ExitStack() as last:
            pipes = Pipes(code, server, folder, last)
            ticket = Ticket(os.urandom(8).hex(), lambda: None)
            result = await pipes.serve(asyncio.create_task(code._gate.submit_logged(argv, {}, pipes.output, ticket)))
    if result and not server.ending:
        if not result.ran:
            raise PinfoldError(result.output)
        raise PinfoldError(f"its process exited with {result.exit_code} before its end: {result.output or pipes.last}")


class _Describer:
    def __init__(self) -> None:
        self.ending: r.End | None = None
        self.declared: r.Declare | None = None

    def printed(self, line: str) -> None:
        """Only its description is wanted."""

    def note(self, request: r.Note) -> None:
        if isinstance(request, r.End):
            self.ending = request

    def start(self, request: r.Question, acting: Session) -> "asyncio.Task[Any]":
        if not isinstance(request, r.Declare) or self.declared:
            raise ConfigError("this workflow is only being described")
        self.declared = request
        return asyncio.create_task(asyncio.sleep(0))


async def describe_confined(parent: Session, file: str) -> dict[str, Any]:
    """What the file says of itself. Nothing vouches for it."""
    describer = _Describer()
    try:
        async with asyncio.timeout(_DESCRIBING):
            await run_confined(parent, file, describer)
    except TimeoutError:
        raise ConfigError(f"{file} took over {_DESCRIBING:g} s to load; move its work into the function") from None
    if not describer.declared:
        raise ConfigError(describer.ending.reason[:4000] if describer.ending else f"{file} declares no workflow")
    return describer.declared.model_dump(exclude={"op", "id"})
