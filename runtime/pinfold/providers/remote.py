"""A model behind either protocol, with retries."""

import asyncio
import random
import re
import time
from collections.abc import Callable, Sequence

from pinfold.base.calls import ToolSpec
from pinfold.base.errors import ConfigError, ProviderError
from pinfold.base.messages import Event, Message, ModelMessage, Reply
from pinfold.providers import call_ids, catalogue, failures, wire
from pinfold.providers.anthropic_wire import AnthropicWire
from pinfold.providers.connection import Connection
from pinfold.providers.dropped_context import DroppedContext
from pinfold.providers.endpoint import SERVERS_CHOICE, Endpoint
from pinfold.providers.failures import Failure
from pinfold.providers.openai_wire import OpenAIWire
from pinfold.providers.protocol import ContextOverflow

RETRY_SECONDS = 300
FIRST_WAIT = 0.5
LONGEST_WAIT = 30
_ATTEMPTS = {"transient": 8, "unreachable": 3, "garbled": 3}
_REMEDIES = {
    "transient": "try again later",
    "unreachable": "check that the server is running, and the base URL",
    "garbled": "check that the base URL and the provider's protocol are right",
    "overflow": "shorten the prompt, or use a model with a larger context window",
    "quota": "add credit to the account, or use another provider",
    "missing": "check the base URL and the model's name (`pinfold provider scan` lists models)",
    "refused": "check the model and the provider's settings",
}
_ABOUT_REPLAY = r"signature|thinking|reasoning|extra|unknown|unrecognized|unsupported"
_WINDOW_FIELDS = ("max_input_tokens", "context_length", "context_window", "max_model_len", "max_context_length")


class RemoteProvider:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._wire: wire.Wire = (AnthropicWire if endpoint.protocol == "anthropic" else OpenAIWire)(endpoint)
        self._connection = Connection(endpoint, self._wire.headers())
        self._dropped = DroppedContext()
        self._reached = False
        self._stale: set[str] = set()  # opaque fields that the server no longer takes
        self._window = endpoint.settings.context_window
        self.name = endpoint.name
        # Redacting a placeholder such as "test" would garble every tool's output.
        self.secrets: tuple[str, ...] = (endpoint.key,) if len(endpoint.key) >= 8 else ()
        self.use(endpoint.model)

    @property
    def context_window(self) -> int:
        """Looked up on first need, since the catalogue is slow to load."""
        return self._window or catalogue.window_of(self.base_url, self.model) or self._wire.usual_window

    @context_window.setter
    def context_window(self, tokens: int) -> None:
        self._window = tokens

    def use(self, model: str) -> None:
        self.model = model
        self.base_url = self._endpoint.base_url
        self.origin = f"{self._endpoint.protocol} {self._endpoint.base_url} {model}"

    async def reply(
        self, system: str, messages: Sequence[Message], tools: Sequence[ToolSpec], on_event: Callable[[Event], None]
    ) -> Reply:
        if self.model == SERVERS_CHOICE and not self._reached:
            await self._choose_model()
        attempts, give_up_at = 0, None
        while True:
            history = [self._without_stale(message) for message in wire.portable(messages, self.origin)]
            prompt = wire.Prompt(self.model, system, history, tools, self.context_window)
            body = wire.to_json(self._wire.body(prompt)).encode()
            try:
                used_ids = call_ids.used_in(messages)
                reply = await self._connection.post(self._wire.path, body, self._wire.assembly(), used_ids, on_event)
                break
            except Failure as caught:
                failure = caught
            wait = 0.0
            if not self._adapt(failure, history):
                attempts += 1
                give_up_at = give_up_at or time.monotonic() + (self._endpoint.settings.retry_seconds or RETRY_SECONDS)
                wait = self._wait(failure, attempts, give_up_at)
            on_event(Event("retry", {"text": f"{self._describe(failure)}; trying again in {wait:.1f} s"}))
            await asyncio.sleep(wait)
        self._reached = True
        if warning := self._dropped.check(system, messages, len(body), reply.usage.input):
            on_event(Event("warning", {"text": warning}))
        model = failures.scrub(reply.model, "") or self.model
        return reply._replace(message=reply.message._replace(origin=self.origin), model=model)

    async def models(self) -> dict[str, int | None]:
        """Ask the server for its models, each with its context window if that is stated."""
        try:
            listing = await self._connection.get(self._wire.models_path)
        except Failure as failure:
            raise self._error(failure) from None
        entries = listing.get("data") if isinstance(listing, dict) else listing
        if not isinstance(entries, list):
            raise self._error(Failure("garbled", "sent no list of models"))
        named = [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)]
        return {entry["id"]: _window(entry) for entry in named}

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _choose_model(self) -> None:
        try:
            models = await self.models()
        except ProviderError:
            return  # a server with one model may take any name; if not, the request says what is wrong
        if len(models) == 1:
            [(model, window)] = models.items()
            self.use(model)
            self.context_window = self._endpoint.settings.context_window or window or self.context_window
        elif models and SERVERS_CHOICE not in models:
            names = failures.scrub(", ".join(models), self._endpoint.key)
            raise ConfigError(f"{self._endpoint.base_url} serves several models; pass --model with one of: {names}")

    def _adapt(self, failure: Failure, history: Sequence[Message]) -> bool:
        """Meet an objection to something that the request can do without. Each change can be made only once."""
        if failure.kind != "refused" or failure.status not in (400, 422):
            return False
        if self._wire.adapt(str(failure)):
            return True
        # Signed reasoning is bound to all that came before it, so compaction voids it. Leaving it out is allowed.
        replayed = {repr(message.opaque) for message in history if isinstance(message, ModelMessage) and message.opaque}
        if replayed and re.search(_ABOUT_REPLAY, str(failure), re.IGNORECASE):
            self._stale |= replayed
            return True
        return False

    def _without_stale(self, message: Message) -> Message:
        if self._stale and isinstance(message, ModelMessage) and repr(message.opaque) in self._stale:
            return message._replace(opaque=None)
        return message

    def _wait(self, failure: Failure, attempts: int, give_up_at: float) -> float:
        """Return the seconds to wait before another attempt, or raise if there is to be none."""
        # A server that answered before is probably restarting; one that never did is probably a wrong URL.
        kind = "transient" if failure.kind == "unreachable" and self._reached else failure.kind
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2.0 ** (attempts - 1)) * random.uniform(0.5, 1)
        wait = max(backoff, failure.retry_after)
        if attempts < _ATTEMPTS.get(kind, 1) and time.monotonic() + wait <= give_up_at:
            return wait
        if failure.kind == "overflow":
            self.context_window = min(self.context_window, failures.stated_window(str(failure)) or self.context_window)
        raise self._error(failure, attempts)

    def _describe(self, failure: Failure) -> str:
        return f"{self._endpoint.base_url} {failures.scrub(str(failure), self._endpoint.key)}"

    def _error(self, failure: Failure, attempts: int = 1) -> ProviderError:
        remedy = self._endpoint.key_remedy if failure.kind == "key" else _REMEDIES[failure.kind]
        if failure.kind == "transient" and failure.retry_after >= 1:
            remedy = f"try again in {failure.retry_after:.0f} s"
        tried = f" ({attempts} attempts)" if attempts > 1 else ""
        error = ContextOverflow if failure.kind == "overflow" else ProviderError
        return error(f"{self._describe(failure)}{tried}; {remedy}")


def _window(entry: wire.Json) -> int | None:
    meta = entry.get("meta")  # llama.cpp
    stated = [*map(entry.get, _WINDOW_FIELDS), meta.get("n_ctx") if isinstance(meta, dict) else None]
    return next(filter(None, map(wire.count, stated)), None)
