"""Telegram's Bot API, by long polling."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx

from pinfold.base.errors import ConfigError
from pinfold.base.redaction import MASK
from pinfold.channels.channel import Button, ChannelError, Pressed, Said
from pinfold.settings.profiles import checked_server

API = "https://api.telegram.org"
CHAT_GAP = 1.0  # seconds between messages to one chat

_POLL_SECONDS = 50
_TRIES = 5
_LONGEST_WAIT = 3600
# `forward_date` is what servers from before Bot API 7.0 send.
_SIGNS_OF_RELAY = ("forward_origin", "forward_date", "via_bot")


class _Passing(ChannelError):
    """Worth another try."""


class Telegram:
    name = "telegram"
    room = 4096

    def __init__(self, token: str, url: str = API, *, chat_gap: float = CHAT_GAP) -> None:
        if not (found := re.fullmatch(r"([0-9]{1,20}):([A-Za-z0-9_-]{8,})", token.strip())):
            raise ConfigError(
                "the secret is not a bot's token, which reads like 123456:ABC...; get one from @BotFather"
            )
        try:
            self._server = checked_server(url)[0]
        except ValueError as error:
            raise ConfigError(f"the Bot API's URL cannot be used: {error}") from None
        self.account, self._key = f"{self.name}:{found[1]}", found[2]
        # Plain http means loopback, and a proxy must not be handed the token in the clear.
        self._client = httpx.AsyncClient(
            base_url=f"{self._server}/bot{found[0]}/",
            timeout=httpx.Timeout(20, read=_POLL_SECONDS + 20),
            trust_env=self._server.startswith("https:"),
        )
        logging.getLogger("httpx").addFilter(self._hide_token)
        self._chat_gap = chat_gap
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._next_send: dict[str, float] = {}
        self._confirm: dict[str, int] = {}

    async def aclose(self) -> None:
        await self._client.aclose()
        logging.getLogger("httpx").removeFilter(self._hide_token)

    async def connect(self) -> str:
        match await self._call("getMe"):
            case {"username": str(username)}:
                return f"@{username}"
        raise ChannelError(f"{self._server} did not name the bot; check that it serves the Bot API")

    async def receive(self) -> list[Said | Pressed]:
        kinds = ["message", "callback_query"]
        updates = await self._call("getUpdates", timeout=_POLL_SECONDS, allowed_updates=kinds, **self._confirm)
        if not isinstance(updates, list):
            raise ChannelError(f"{self._server} sent no list of updates; check that it serves the Bot API")
        updates = [each for each in updates if isinstance(each, dict) and isinstance(each.get("update_id"), int)]
        # An offset is sent once only: after a quiet week ids start anywhere, and an old one would discard them.
        self._confirm = {"offset": max(each["update_id"] for each in updates) + 1} if updates else {}
        return [*filter(None, map(_private, updates))]

    async def send(self, person: str, texts: Sequence[str], buttons: Sequence[Button] = ()) -> str:
        keyboard = {"inline_keyboard": [[{"text": label, "callback_data": data} for label, data in buttons]]}
        sent = None
        async with self._turns[person]:
            for number, text in enumerate(texts, 1):
                markup = {"reply_markup": keyboard} if buttons and number == len(texts) else {}
                # For a preview Telegram would fetch the link, and so deliver whatever a model had put in it.
                sent = await self._paced(
                    "sendMessage", person, text=text, link_preview_options={"is_disabled": True}, **markup
                )
        match sent:
            case {"message_id": int(message)}:
                return str(message)
        raise ChannelError(f"{self._server} did not confirm a message; check that it serves the Bot API")

    async def show_typing(self, person: str) -> None:
        await self._attempt("sendChatAction", {"chat_id": int(person), "action": "typing"})

    async def acknowledge(self, pressed: Pressed, text: str) -> None:
        await self._call("answerCallbackQuery", callback_query_id=pressed.receipt, text=text)

    async def remove_buttons(self, person: str, message: str) -> None:
        async with self._turns[person]:
            await self._paced("editMessageReplyMarkup", person, message_id=int(message))

    async def _paced(self, method: str, person: str, **parameters: object) -> Any:
        await asyncio.sleep(self._next_send.get(person, 0) - time.monotonic())
        try:
            return await self._call(method, chat_id=int(person), **parameters)
        finally:
            self._next_send[person] = time.monotonic() + self._chat_gap

    async def _call(self, method: str, **parameters: object) -> Any:
        for attempt in range(_TRIES - 1):
            with suppress(_Passing):
                return await self._attempt(method, parameters)
            await asyncio.sleep(self._chat_gap * 2**attempt)
        return await self._attempt(method, parameters)

    async def _attempt(self, method: str, parameters: dict[str, object]) -> Any:
        while True:
            try:
                response = await self._client.post(method, json=parameters)
            except httpx.HTTPError as error:
                cause = self._hidden(str(error)) or type(error).__name__
                raise _Passing(f"cannot reach {self._server}: {cause}; check the network") from None
            try:
                reply = response.json()
            except (ValueError, RecursionError):
                reply = None
            match reply:
                case {"ok": True, "result": result}:
                    return result
                case {"parameters": {"retry_after": int(seconds)}}:
                    await asyncio.sleep(min(max(seconds, 1), _LONGEST_WAIT))
                case _:
                    raise self._failure(method, response.status_code, reply)

    def _failure(self, method: str, status: int, reply: object) -> Exception:
        if status == 401 or (status == 404 and method == "getMe"):
            return ConfigError(f"{self._server} refuses the bot's token; store the right one with `pinfold secret set`")
        said = self._hidden(str(reply.get("description", "")))[:200] if isinstance(reply, dict) else "not the Bot API"
        remedy = "; stop whatever else polls this bot, and delete its webhook" * (status == 409)
        kind = _Passing if status >= 500 or status == 429 else ChannelError
        return kind(f"{self._server} answered {method} with {status} ({said}){remedy}")

    def _hidden(self, text: str) -> str:
        return text.replace(self._key, MASK)

    def _hide_token(self, record: logging.LogRecord) -> bool:
        """httpx logs each URL, and the token is part of it."""
        record.msg, record.args = self._hidden(record.getMessage()), ()
        return True


def _private(update: dict[str, Any]) -> Said | Pressed | None:
    """None unless it comes from a person, in their own chat with the bot."""
    number = str(update["update_id"])
    match update:
        case {"message": {"chat": chat, "from": sender} as message} if _is_own_chat(chat, sender):
            text = message.get("text")
            name = f"@{sender['username']}" if sender.get("username") else str(sender.get("first_name", ""))
            relayed = any(sign in message for sign in _SIGNS_OF_RELAY)
            return Said(number, str(sender["id"]), name[:64], text if isinstance(text, str) else "", relayed)
        case {
            "callback_query": {
                "id": str(receipt),
                "from": sender,
                "data": str(data),
                "message": {"chat": chat, "message_id": int(under)},
            }
        } if _is_own_chat(chat, sender):
            return Pressed(number, str(sender["id"]), str(under), data, receipt)
    return None


def _is_own_chat(chat: object, sender: object) -> bool:
    match chat, sender:
        case {"type": "private", "id": int(place)}, {"id": int(person), "is_bot": False}:
            return place == person
    return False
