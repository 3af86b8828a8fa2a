"""Providers from the installed plug-ins that policy allows."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pinfold.base.calls import ToolSpec
from pinfold.base.errors import ConfigError, PinfoldError, ProviderError
from pinfold.base.messages import Event, Message, ModelMessage, Reply
from pinfold.base.redaction import Redactor
from pinfold.base.text import one_line
from pinfold.providers import call_ids
from pinfold.settings.plugins import PROVIDERS, Plugin, installed
from pinfold.settings.policy_files import load_layers

_USUAL_WINDOW = 128_000
opened: dict[str, Plugin] = {}  # by the name of the provider, which is all that the gate is told of one


class PluginProvider:
    """Holds a plug-in's provider to what the loop relies on. That needs only `model` and `reply`."""

    def __init__(self, plugin: Plugin, inner: Any) -> None:
        self._inner, self.name = inner, plugin.name
        self.model: str = inner.model
        # Never empty, which would exempt it from `[providers]` as a script is.
        self.base_url: str = getattr(inner, "base_url", "") or f"plugin:{plugin.name}"
        self.origin = f"plugin:{plugin.name} {self.base_url} {self.model}"
        self.context_window: int = getattr(inner, "context_window", _USUAL_WINDOW)
        self.secrets: tuple[str, ...] = tuple(getattr(inner, "secrets", ()))

    async def reply(
        self, system: str, messages: Sequence[Message], tools: Sequence[ToolSpec], on_event: Callable[[Event], None]
    ) -> Reply:
        history = [
            each._replace(opaque=None) if isinstance(each, ModelMessage) and each.origin != self.origin else each
            for each in messages
        ]
        try:
            reply = await self._inner.reply(system, history, tools, on_event)
        except PinfoldError:
            raise
        except Exception as error:
            cause = Redactor(self.secrets).text(f"{type(error).__name__}: {error}")
            raise ProviderError(one_line(f"the provider {self.name} failed: {cause}")) from None
        finally:
            self.context_window = getattr(self._inner, "context_window", self.context_window)
        if not (isinstance(reply, Reply) and isinstance(reply.message, ModelMessage)):
            raise ProviderError(f"the provider {self.name} must return a pinfold.Reply that holds a ModelMessage")
        used = call_ids.used_in(messages)
        calls = tuple(call._replace(id=call_ids.claim(call.id, used)) for call in reply.message.calls)
        return reply._replace(message=reply.message._replace(calls=calls, origin=self.origin))

    async def aclose(self) -> None:
        if hasattr(self._inner, "aclose"):
            await self._inner.aclose()


def provider_plugins(name: str | None = None) -> list[Plugin]:
    return [each for each in installed(PROVIDERS) if name in (None, each.name)]


def refusal(plugin: Plugin, workspace: str | os.PathLike[str], policies: Sequence[Path]) -> str | None:
    layers = load_layers(Path(workspace), policies)
    return plugin.refusal(layers.grants, layers.ceilings)


def open_plugin(
    candidates: Sequence[Plugin],
    base_url: str | None,
    model: str | None,
    workspace: str | os.PathLike[str],
    policies: Sequence[Path],
) -> PluginProvider:
    """Open the one of these namesakes that policy allows."""
    refusals = [refusal(each, workspace, policies) for each in candidates]
    allowed = [each for each, refused in zip(candidates, refusals, strict=True) if not refused]
    if not allowed:
        raise ConfigError(f"the provider {candidates[0].name} is refused: {refusals[0]}")
    plugin, *others = allowed
    if others:
        raise plugin.fault(f"and {others[0].distribution} both have a provider named {plugin.name}")
    factory: Any = plugin.load(os.path.realpath(workspace))
    try:
        inner = factory(base_url=base_url, model=model)
    except PinfoldError:
        raise
    except Exception as error:
        raise plugin.fault(f"could not open {plugin.name} ({type(error).__name__}: {error})") from None
    if not (isinstance(getattr(inner, "model", None), str) and callable(getattr(inner, "reply", None))):
        raise plugin.fault("made a provider that lacks a `model` string or a `reply` method")
    opened[plugin.name] = plugin
    return PluginProvider(plugin, inner)
