"""Run one command in the sandbox and collect its output."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from functools import lru_cache

from pinfold.base.errors import ToolError
from pinfold.tools.call import Outcome
from pinfold.tools.output import MAX_PRINTED, Capture, Outputs
from pinfold_sandbox.bubblewrap import find_program, writable_places
from pinfold_sandbox.sandbox import Process, Sandbox

TIMED_OUT = 124  # the exit code that timeout(1) uses
_DRAIN = 0.1  # seconds that a command's children get to finish printing
FLOODED = f"[stopped after printing {MAX_PRINTED >> 20} MiB; send long output to a file]"


@lru_cache(maxsize=8)
def system_program(sandbox: Sandbox, name: str) -> str | None:
    """A program on the sandbox's PATH that no command could have replaced."""
    search_path = dict(sandbox.plan.environment)["PATH"] + ":" + os.defpath
    return find_program(name, search_path, writable_places(sandbox.plan))


async def start(
    sandbox: Sandbox, choices: Sequence[Sequence[str]], outputs: Outputs, *, background: bool = False
) -> tuple[Process, Capture]:
    started: list[Process] = []
    stopping: list[asyncio.Task[None]] = []  # the event loop alone would not keep the task alive
    capture = Capture(outputs, lambda: stopping.extend(asyncio.create_task(each.end()) for each in started))
    try:
        started.append(await sandbox.spawn(choices, [capture.writable] * 2, background=background))
    except BaseException as error:
        capture.close()
        if isinstance(error, OSError):
            raise ToolError(f"the command could not be started: {error.strerror}") from None
        raise
    finally:
        os.close(capture.writable)
    return started[0], capture


def with_note(output: str, note: str) -> str:
    return f"{output}{'' if not output or output.endswith(chr(10)) else chr(10)}{note}" if note else output


async def run(sandbox: Sandbox, choices: Sequence[Sequence[str]], outputs: Outputs, seconds: float) -> Outcome:
    """Return when the command exits, and end whatever it leaves running. Cancelling ends it too."""
    process, capture = await start(sandbox, choices, outputs)
    note, code = "", None
    try:
        if not await process.wait(seconds):
            await process.stop()
            note = f"[timed out after {seconds:g} s; pass a longer timeout, or run it in the background]"
            code = TIMED_OUT
        capture.read()
        if not capture.closed.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN):
                    await capture.closed.wait()
            if not capture.closed.is_set():
                note = note or "[processes that it left running were ended; pass background=true to keep them]"
    finally:
        try:
            await process.end()
            capture.read()
        finally:
            capture.close()
    if capture.flooded:
        note = FLOODED
    elif process.exit_code is None:
        note = f"[{await sandbox.cause_of_end()}]"
    code = code or process.exit_code
    output = capture.take()
    return Outcome(code == 0 and not capture.flooded, with_note(output, note), code, output)
