"""Serve a channel: pair people, run their prompts, and take their answers."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, closing

from pinfold.base.errors import PinfoldError
from pinfold.channels.asking import Asking
from pinfold.channels.channel import Channel, ChannelError, Pressed, Said
from pinfold.channels.conversation import Conversation, Terms
from pinfold.channels.outbox import Outbox
from pinfold.channels.pairing import pair
from pinfold.channels.parked import ParkedAsks
from pinfold.store.channels import Pairings
from pinfold.store.database import Database
from pinfold.store.ownership import is_owned, owning
from pinfold.store.requests import Requests

HELP = "Send a task, and I will work on it.\n/new starts a new conversation.\n/stop ends the run."
_CUT_OFF = "The gateway stopped before it had answered you. Nothing is run again by itself; write to go on."
_RETRY_SECONDS = 5


async def serve(
    channel: Channel, terms: Terms, tell: Callable[[str], object], *, all_workspaces: bool = False, tick: float = 1
) -> None:
    """Until cancelled. Every `tick` seconds it looks for parked calls, and for people who were unpaired."""
    lock = channel.account.replace(":", "-")
    if is_owned(lock):
        raise PinfoldError("another gateway serves this bot already; stop that one first")
    with owning(lock), closing(Database()) as database:
        name = await channel.connect()
        gateway = _Gateway(channel, terms, database, tell, "/" if all_workspaces else terms.session["workspace"])
        tell(f"{name} serves {terms.session['workspace']}; `pinfold gateway pair` lets someone in")
        await gateway.run(tick)


class _Gateway:
    def __init__(
        self, channel: Channel, terms: Terms, database: Database, tell: Callable[[str], object], beneath: str
    ) -> None:
        self._channel, self._terms, self._database = channel, terms, database
        self._account, self._pairings = channel.account, Pairings(database)
        self._outbox = Outbox(channel, self._pairings, tell)
        for secret in terms.provider.secrets:
            self._outbox.redactor.add(secret)
        self._asking = Asking(self._outbox)
        self._parked = ParkedAsks(self._outbox, self._asking, beneath)
        self._conversations: dict[str, Conversation] = {}

    async def run(self, tick: float) -> None:
        for each in self._pairings.everyone(self._account):
            if each.busy:
                self._pairings.set_busy(self._account, each.person, False)
                self._reply(each.person, _CUT_OFF)
        loops = [asyncio.create_task(self._listen()), asyncio.create_task(self._watch(tick))]
        try:
            await asyncio.gather(*loops)
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.wait(loops)
            async with AsyncExitStack() as last:
                last.push_async_callback(self._outbox.close)
                last.push_async_callback(self._parked.close)
                await asyncio.gather(*(each.stop() for each in self._conversations.values()))

    async def _listen(self) -> None:
        while True:
            try:
                updates = await self._channel.receive()
            except ChannelError as error:
                self._outbox.tell(str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for update in updates:
                await self._handle(update)

    async def _watch(self, tick: float) -> None:
        while True:
            people = [each.person for each in self._pairings.everyone(self._account)]
            self._parked.refresh(Requests(self._database).pending(), people)
            for person in self._conversations.keys() - set(people):
                await self._conversations[person].stop()
            await asyncio.sleep(tick)

    async def _handle(self, update: Said | Pressed) -> None:
        if not self._pairings.find(self._account, update.person):
            if isinstance(update, Said) and pair(self._database, self._account, update):
                self._outbox.tell(f"paired with {update.name} ({update.person})")
                self._reply(update.person, f"Paired. {HELP}")
        # On disk before anything comes of it: a crash can lose an update, and never repeat one.
        elif self._pairings.take(self._account, update.update):
            if isinstance(update, Pressed):
                self._outbox.soon(self._asking.press(update))
            elif reply := await self._hear(update):
                self._reply(update.person, reply)

    async def _hear(self, said: Said) -> str:
        person = said.person
        if person not in self._conversations:
            self._conversations[person] = Conversation(person, self._terms, self._outbox, self._asking)
        conversation, words = self._conversations[person], said.text.split()
        if not words:
            return "I can only read text."
        command = "" if said.relayed else words[0].partition("@")[0].lower()
        if command in ("/new", "/stop"):
            stopped = await conversation.stop()
            self._pairings.set_busy(self._account, person, False)
            if command == "/stop":
                return "Stopped." if stopped else "Nothing is running."
            self._pairings.set_session(self._account, person)
            if len(words) == 1:
                return "Your next message starts a new conversation."
            said = said._replace(text=said.text.split(maxsplit=1)[1])
        elif command == "/start" or (len(words) == 1 and command[:1] == "/" and command[1:].isalpha()):
            return HELP
        return "" if conversation.add(said) else "Too many messages wait, so this one was dropped. /stop clears them."

    def _reply(self, person: str, text: str) -> None:
        self._outbox.soon(self._outbox.say(person, text))
