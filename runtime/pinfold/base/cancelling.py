"""Cancel a task once only, since a second time would cut its tidying up short."""

import asyncio
import signal
from collections.abc import Callable, Iterable
from typing import Any


def cancel_once(task: "asyncio.Task[Any]") -> None:
    if not task.cancelling():
        task.cancel()


async def end_task(task: "asyncio.Task[Any]") -> None:
    """Cancel it, and wait for it whatever happens."""
    cancel_once(task)
    interrupted = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            interrupted = True
    if interrupted:
        raise asyncio.CancelledError


def cancel_on_signals(
    numbers: Iterable[int] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP),
    *,
    unless: Callable[[], bool] = lambda: False,
) -> None:
    """From now on, these signals cancel the current task."""
    task = asyncio.current_task()
    assert task is not None

    def interrupt() -> None:
        if not unless():
            cancel_once(task)

    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # honour nohup
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
