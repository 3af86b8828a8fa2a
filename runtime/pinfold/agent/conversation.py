"""The model's side of a run: each request is metered, audited, and made to fit the context window."""

import json
from collections.abc import Callable, Sequence

from pinfold.agent import prompts, window
from pinfold.agent.brief import Brief
from pinfold.agent.compaction import Fold, plan_fold
from pinfold.agent.gateway import Gateway
from pinfold.agent.history import History
from pinfold.agent.meter import Meter
from pinfold.base.calls import ToolSpec
from pinfold.base.errors import ProviderError
from pinfold.base.messages import Event, Message, Reply, UserMessage
from pinfold.base.text import quoted
from pinfold.providers.protocol import ContextOverflow, Provider

_FULL = 0.75  # of the window; the rest is for the reply, and for the error in our count
_OVERFLOWS = 4


class Conversation:
    def __init__(
        self,
        gate: Gateway,
        provider: Provider,
        history: History,
        meter: Meter,
        emit: Callable[[Event], None],
        brief: Brief,
    ) -> None:
        self._gate, self._provider, self._history, self._meter, self._emit = gate, provider, history, meter, emit
        self._system = "\n\n".join(filter(None, (prompts.system_prompt(gate.workspace), brief.instructions)))
        self._brief = brief
        self._prefaces: list[str] = []
        self._instructions = ""
        self.tools: Sequence[ToolSpec] = ()  # those that the latest request offered
        self._fixed = 0  # the tokens of those tools and the system prompt
        self._version: str | None = None
        self._fits: int | None = None  # what overflows have shown the window to be, at most
        self._uncounted = 0  # by how much the server's count of the last prompt exceeded ours

    async def read_instructions(self) -> None:
        self._instructions = (await self._gate.read_instructions() or "").strip()

    async def next_reply(self) -> Reply:
        self._prefaces = [await preface() for preface in self._brief.prefaces]
        tools = self._gate.specs()
        if tools != self.tools or not self._fixed:
            self.tools = tools
            self._fixed = window.tokens_in_text(self._system + json.dumps([list(tool) for tool in tools]))
        overflows = 0
        while True:
            self._meter.check_request()
            messages = self._visible()
            size = self._fixed + window.tokens_in(messages)
            if size + self._uncounted > _FULL * self._capacity:
                await self._compact()
                self._meter.check_request()
                messages = self._visible()
                size = self._fixed + window.tokens_in(messages)
            try:
                reply = await self._request(self._system, messages, tools, self._emit)
            except ContextOverflow as error:
                overflows += 1
                self._fits = size * 2 // 3
                await self._compact()
                if overflows > _OVERFLOWS or self._visible() == messages:
                    raise ProviderError(
                        f"{error}; compacting did not help: shorten the prompt, or use a larger context window"
                    ) from None
            else:
                self._uncounted = max(0, reply.usage.input - size)
                return reply

    @property
    def _capacity(self) -> int:
        return min(self._provider.context_window, self._fits or self._provider.context_window)

    def _visible(self) -> list[Message]:
        preface = window.clip(self._instructions, self._capacity // 8 * window.BYTES_PER_TOKEN)
        parts = (preface and prompts.as_repository_data(preface), *self._prefaces)
        return window.visible(self._history.entries, "\n\n".join(filter(None, parts)), self._capacity)

    async def _request(
        self, system: str, messages: Sequence[Message], tools: Sequence[ToolSpec], emit: Callable[[Event], None]
    ) -> Reply:
        self._gate.check_provider(self._provider.name, self._provider.base_url, self._provider.model)
        self._meter.check_price(self._provider)
        reply = await self._provider.reply(system, messages, tools, emit)
        counted = reply.usage.input + reply.usage.output
        estimate = counted or window.tokens_in([UserMessage(system), *messages, reply.message])
        self._meter.charge(reply.usage, estimate, self._provider)
        if reply.model != self._version:
            self._gate.record("model", provider=self._provider.name, model=reply.model)
            self._version = reply.model
        return reply

    async def compact_all(self) -> bool:
        """Fold now, and keep no exchange. Returns whether there was any."""
        before = len(self._history.entries)
        try:
            self._meter.check_request()
            await self._compact(everything=True)
        finally:
            self._meter.release()
        return len(self._history.entries) > before

    async def _compact(self, everything: bool = False) -> None:
        if fold := plan_fold(self._history.entries, self._capacity, everything):
            notes = await self._notes(fold)
            self._history.add(fold.summary(notes or fold.digest()))
            self._uncounted = 0
            self._emit(Event("compacted", {"messages": len(fold.messages), "by_model": bool(notes)}))

    async def _notes(self, fold: Fold) -> str:
        system = prompts.SUMMARISE.format(words=fold.notes_length // 8)
        record = UserMessage(quoted("record", fold.record()))
        try:
            reply = await self._request(system, [record], (), lambda _: None)
        except ProviderError:  # if the server is really gone, the next request says so
            return ""
        return reply.message.text.strip() if reply.stop in ("end", "length") else ""
