"""All that the gateway says. It goes to paired people only, with secrets removed."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from itertools import islice
from typing import Any

from pinfold.base.errors import PinfoldError
from pinfold.base.text import printable
from pinfold.channels.channel import Button, Channel, ChannelError, split
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.channels import Pairings

_MAX_PARTS = 10


class Outbox:
    def __init__(self, channel: Channel, pairings: Pairings, tell: Callable[[str], object]) -> None:
        self.channel, self.pairings, self.tell = channel, pairings, tell
        self.redactor = StoreRedactor.from_environment(os.environ)
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, person: str, texts: Sequence[str], buttons: Sequence[Button] = ()) -> str:
        if not self.pairings.find(self.channel.account, person):
            raise ChannelError(f"{person} is no longer paired, so nothing was sent")
        return await self.channel.send(person, texts, buttons)

    async def say(self, person: str, text: str, rest: str = "") -> None:
        """`rest` says where to find all of a text that is too long."""
        pieces = split(printable(self.redactor.text(text)), self.channel.room)
        parts = list(islice(filter(str.strip, pieces), _MAX_PARTS + 1))
        if len(parts) > _MAX_PARTS:
            parts[-1] = f"The rest is too long for this chat. {rest}"
        await self._reported(self.send(person, parts or ["The answer is empty."]))

    def soon(self, work: Coroutine[Any, Any, object]) -> None:
        """A chat takes one message a second, and /stop must not wait behind that."""
        task = asyncio.create_task(self._reported(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # it may have been cancelled before it began

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _reported(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except PinfoldError as error:
            self.tell(str(error))
