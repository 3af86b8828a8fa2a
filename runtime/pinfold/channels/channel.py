"""What the gateway needs of a messaging service."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from pinfold.base.errors import PinfoldError


class ChannelError(PinfoldError):
    """The service did not do what was asked. It may next time."""


class Said(NamedTuple):
    update: str
    person: str
    name: str
    text: str  # empty for a picture, a sticker and the like
    relayed: bool  # someone else wrote it


class Pressed(NamedTuple):
    update: str
    person: str
    message: str  # the one that the button is under
    data: str
    receipt: str  # for `acknowledge`


class Button(NamedTuple):
    label: str
    data: str  # 64 bytes at most


class Channel(Protocol):
    """Private chats only. People are known by an id that the service vouches for. All text is plain."""

    name: str  # also the entry point of its sessions
    account: str  # the name and the bot's id
    room: int  # in one message, in UTF-16 units

    async def connect(self) -> str:
        """Returns what people know the bot as. Raises ConfigError if it will never work."""

    async def receive(self) -> list[Said | Pressed]:
        """Wait for updates. They may come again, after a crash, until this is next called."""

    async def send(self, person: str, texts: Sequence[str], buttons: Sequence[Button] = ()) -> str:
        """Send these with nothing between them, and the buttons under the last, whose id is returned."""

    async def show_typing(self, person: str) -> None:
        """It shows for a few seconds."""

    async def acknowledge(self, pressed: Pressed, text: str) -> None: ...

    async def remove_buttons(self, person: str, message: str) -> None: ...

    async def aclose(self) -> None: ...


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def split(text: str, room: int) -> Iterator[str]:
    """Pieces that fit, each ending at a line break if there is one, and never inside a surrogate pair."""
    while text:
        piece = text[:room].encode("utf-16-le")[: 2 * room].decode("utf-16-le", "ignore")
        if len(piece) < len(text):
            piece = piece[: piece.rfind("\n") + 1] or piece
        yield piece
        text = text[len(piece) :]
