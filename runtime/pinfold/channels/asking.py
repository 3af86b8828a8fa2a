"""Put asks to paired people, as buttons that answer one call, once."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pinfold.base.calls import Answer, Ask
from pinfold.base.redaction import MASK
from pinfold.base.text import one_line, printable
from pinfold.channels.channel import Button, ChannelError, Pressed, split
from pinfold.channels.outbox import Outbox
from pinfold.session.entry_points import profile_of
from pinfold.settings.config import load_config

MAX_PARTS = 4

_FRAME = 200  # units kept free for each part's first and last line
_ROW = 1000


class CannotShow(Exception):
    """Why an ask cannot be approved in a chat."""


class _Offer(NamedTuple):
    person: str
    message: "asyncio.Future[str]"  # a press can overtake the reply that names it
    answer: "asyncio.Future[bool]"


def pages(ask: Ask, context: Sequence[str], room: int) -> list[str]:
    """All of an ask. Only Pinfold's own lines lack a margin, and no page ends in spaces, which a service may trim."""
    if len(ask.shown) > room * MAX_PARTS:
        raise CannotShow("it is too long to show whole")
    lines = [("* ", one_line(each)) for each in (ask.tool, *context, *ask.reasons)] + [("", "This will run:")]
    lines += (("| ", each) for each in printable(ask.shown).removesuffix("\n").split("\n"))
    rows = (
        f"{': ' if index else margin}{row}\n"
        for margin, line in lines
        for index, row in enumerate([*split(line, _ROW)] or [""])
    )
    parts = [*split("".join(rows), room - _FRAME)]
    if len(parts) > MAX_PARTS:
        raise CannotShow("it is too long to show whole")
    count = len(parts)
    return [
        f"Pinfold asks for your approval{f' (part {number} of {count})' * (count > 1)}:\n{part}"
        + ("Allow this once?" if number == count else "Continued below.")
        for number, part in enumerate(parts, 1)
    ]


class Asking:
    """Offers live in memory alone, so a restart makes every earlier button stale."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._channel = outbox, outbox.channel
        self._offers: dict[str, _Offer] = {}

    def known_as(self, person: str) -> str:
        """For the audit log. Anyone can take another's name, so it is the id."""
        return f"{self._channel.name}:{person}"

    async def approve(self, person: str, ask: Ask) -> Answer:
        """For a call of this person's own run."""
        try:
            async with asyncio.timeout(load_config().approvals.expire_seconds):
                approved = await self.put(person, ask)
            return Answer("once" if approved else "no", "", self.known_as(person), self._channel.name)
        except CannotShow as error:
            why = f"it cannot be approved through {self._channel.name}, since {error}"
        except TimeoutError:
            why = "nobody answered before the request expired"
        except ChannelError as error:
            self._outbox.tell(str(error))
            why = "the question could not be delivered"
        self._outbox.soon(self._outbox.say(person, f"A call of {one_line(ask.tool)} was refused: {why}."))
        return Answer("no", why, "pinfold gateway", self._channel.name)

    async def put(self, person: str, ask: Ask, context: Sequence[str] = ()) -> bool:
        """Wait for the press. Raises CannotShow or ChannelError if all of the ask cannot be put before them."""
        hide = self._outbox.redactor.text
        if ask.tool in profile_of(self._channel.name).forbidden:
            raise CannotShow("it acts outside the sandbox")
        if MASK in hide(ask.shown):
            raise CannotShow("part of it looks like a secret, and would be hidden")
        texts = pages(ask._replace(reasons=tuple(map(hide, ask.reasons))), [*map(hide, context)], self._channel.room)
        token = secrets.token_hex(16)
        buttons = Button("Approve", f"y{token}"), Button("Deny", f"n{token}")
        offer = self._offers[token] = _Offer(person, asyncio.Future(), asyncio.Future())
        try:
            offer.message.set_result(await self._outbox.send(person, texts, buttons))
            return await offer.answer
        finally:
            del self._offers[token]
            offer.answer.cancel()
            if offer.message.done():
                self._outbox.soon(self._tidy(person, offer.message.result()))
            else:
                offer.message.set_result("")

    async def press(self, pressed: Pressed) -> None:
        choice, offer = pressed.data[:1], self._offers.get(pressed.data[1:])
        said = "This button no longer does anything."
        bound = offer and offer.person == pressed.person and await asyncio.shield(offer.message) == pressed.message
        if offer and bound and choice in ("y", "n") and not offer.answer.done():
            offer.answer.set_result(choice == "y")
            said = "Approved." if choice == "y" else "Denied."
        await self._channel.acknowledge(pressed, said)

    async def _tidy(self, person: str, message: str) -> None:
        with suppress(ChannelError):  # they are dead either way
            await self._channel.remove_buttons(person, message)
