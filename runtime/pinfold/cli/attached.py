"""The work of `pinfold sandbox`, apart from its options: a run that has nothing to say never loads click."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pinfold.cli.startup import leave, missing

# asyncio would load OpenSSL for its own TLS, which the proxy does not use.
with missing("ssl"):
    import asyncio

from pinfold.base.calls import Result
from pinfold.base.errors import PinfoldError
from pinfold.base.text import one_line
from pinfold.cli.asking import approver_for
from pinfold.session.session import ProgramSession

FAILED, REFUSED, INTERRUPTED = 125, 126, 130


def _say(text: str, ending: str = "") -> None:
    import click

    click.echo(f"pinfold: {one_line(text)}{ending}", err=True)


def _tell(text: str) -> None:
    _say(text, "\r" * os.isatty(2))  # the terminal may be in raw mode


def _fill_closed_descriptors() -> None:
    """Otherwise the next file that we open would become the program's input or output."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _session_for(profile: str | None) -> type[ProgramSession]:
    if profile != "claude":
        return ProgramSession
    from pinfold.hooks.claude_wrapped import WrappedClaude

    return WrappedClaude


def run_program(
    argv: Sequence[str],
    *,
    workspace: Path = Path(),
    policies: Sequence[Path] = (),
    on_ask: str | None = None,
    staged: bool = False,
    publish: Sequence[int] = (),
    profile: str | None = None,
    read: Sequence[str] = (),
    write: Sequence[str] = (),
) -> NoReturn:
    async def run() -> Result:
        approver = approver_for(on_ask)
        async with _session_for(profile)(
            workspace, policies, profile, on_ask=approver, staged=staged, publish=publish
        ) as session:
            result = await session.attach(argv, read, write, _tell)
        if session.stage_id:
            from pinfold.cli.options import tell_of_stage

            tell_of_stage(session.stage_id)
        return result

    _fill_closed_descriptors()
    try:
        if not argv[0]:
            raise PinfoldError("the program's name is empty; give a command after --")
        result = asyncio.run(run())
    except (PinfoldError, OSError) as error:
        _say(str(error))
        sys.exit(FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    for line in result.output.splitlines():
        _say(line.removeprefix("[pinfold] "))
    leave(REFUSED if not result.ran else FAILED if result.exit_code is None else result.exit_code)
