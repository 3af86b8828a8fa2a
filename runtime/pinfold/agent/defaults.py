"""The model and the budget of a run whose caller named none."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from pinfold.agent.budget import Budget
from pinfold.base.messages import ModelMessage
from pinfold.providers.protocol import Provider
from pinfold.providers.scripted import ScriptedProvider, ScriptedRequest
from pinfold.settings.config import load_config
from pinfold.store.entries import Entry

MODEL_OPTIONS = ("provider", "base_url", "model")


def configured_budget() -> Budget:
    limits: Mapping[str, Any] = load_config().budget
    return Budget(**limits)


@asynccontextmanager
async def provider_or_default(
    given: Provider | None, stored: Mapping[str, str], workspace: str, policy: Sequence[str]
) -> AsyncIterator[Provider]:
    """A given provider is its owner's to close. `stored` is the session's `model_options`."""
    if given is not None:
        yield given
        return
    from pinfold.providers.discovery import open_provider

    options = (stored.get("provider"), stored.get("base_url"), stored.get("model"))
    async with aclosing(open_provider(*options, workspace=workspace, policy=policy)) as opened:
        yield opened


def remembered(flags: Mapping[str, Any], provider: Provider) -> dict[str, str]:
    """The `model_options` that choose this provider again."""
    # A URL given alone must stay alone: with a provider's name beside it, it would get that one's key.
    name = flags.get("provider") if flags.get("base_url") else provider.name
    chosen = {"provider": name, "base_url": flags.get("base_url"), "model": provider.model}
    return {key: value for key, value in chosen.items() if value}


def on_resuming(flags: Mapping[str, Any], stored: Mapping[str, str]) -> dict[str, Any]:
    """A session keeps its model, unless the flags name another server."""
    keeps = not flags.get("base_url") and flags.get("provider") in (None, stored.get("provider"))
    return {name: flags.get(name) or (stored.get(name) if keeps else None) for name in MODEL_OPTIONS}


def catch_up(provider: Provider, history: Sequence[Entry]) -> None:
    """A script that is opened again would start over, so pass the steps that this history holds already."""
    if isinstance(provider, ScriptedProvider):
        provider.requests += (ScriptedRequest("", (), ()) for entry in history if isinstance(entry, ModelMessage))
