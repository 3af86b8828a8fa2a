"""Choose a model. A job's is fixed at submission, so that no worker's defaults can send its prompt elsewhere."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

from pinfold.agent.defaults import MODEL_OPTIONS
from pinfold.base.errors import ConfigError
from pinfold.gate.governance import Governance
from pinfold.gate.plugins import plugin_refusal
from pinfold.providers.discovery import find_endpoint, open_provider, plugins_behind, require_key
from pinfold.providers.protocol import Provider
from pinfold.session.charter import Charter
from pinfold.settings.config import load_config
from pinfold.store.sessions import SessionStore


class Choice(NamedTuple):
    stored: dict[str, str]  # the options that select it again, and under "server" the URL that they must lead to
    name: str
    key_variable: str  # where a worker must find the key, unless none is needed or it is a stored secret


def choose_model(governance: Governance, name: str | None, base_url: str | None, model: str | None) -> Choice:
    config = load_config()
    if name == "scripted" or (not name and not base_url and config.provider == "scripted"):
        script = open_provider(name, None, model)
        return Choice({"provider": "scripted", "model": script.model, "server": script.base_url}, "scripted", "")
    if plugins_behind(config, name, base_url):
        with ThreadPoolExecutor(1) as thread:  # this one may be running an event loop
            return thread.submit(asyncio.run, _choose_plugin(governance, name, base_url, model)).result()
    endpoint = find_endpoint(config, name, base_url, model)
    stored = {"provider": endpoint.name, "model": endpoint.model, "server": endpoint.base_url}
    if base_url and not name:  # with a provider's name beside it, a URL would get that one's key
        del stored["provider"]
    if base_url or not endpoint.settings.base_url:
        stored["base_url"] = endpoint.base_url
    endpoint = find_endpoint(config, stored.get("provider"), stored.get("base_url"), model)  # as a worker will
    require_key(endpoint)
    needs_variable = endpoint.key and not endpoint.settings.key_secret
    return Choice(stored, endpoint.name, endpoint.key_variable if needs_variable else "")


async def _choose_plugin(governance: Governance, name: str | None, base_url: str | None, model: str | None) -> Choice:
    """Only its own code knows a plug-in's model and server."""
    async with aclosing(open_under(governance, name, base_url, model)) as provider:
        stored = {"provider": provider.name, "model": provider.model, "server": provider.base_url}
        return Choice(stored | ({"base_url": base_url} if base_url else {}), provider.name, "")


def open_under(governance: Governance, name: str | None, base_url: str | None, model: str | None) -> Provider:
    """A plug-in's provider is loaded only if this session's policy allows it, wherever the process stands."""
    plugins = plugins_behind(load_config(), name, base_url)
    if plugins and all(refusals := [plugin_refusal(governance, each) for each in plugins]):
        raise ConfigError(f"the provider {plugins[0].name} is refused: {refusals[0]}")
    return open_provider(name, base_url, model, workspace=governance.workspace, policy=governance.policies)


def open_chosen(governance: Governance, stored: Mapping[str, str]) -> Provider:
    provider = open_under(governance, stored.get("provider"), stored.get("base_url"), stored["model"])
    if provider.base_url != stored["server"]:
        raise ConfigError(
            f"the provider {provider.name} was at {stored['server']} when this job was submitted, "
            f"and is now at {provider.base_url}; submit the job again"
        )
    return provider


def model_of(charter: Charter, options: Mapping[str, str | None]) -> tuple[str | None, str | None, str | None]:
    """The provider, URL and model to open. A definition fills in what `options` leave open."""
    name, base_url, model = (options.get(key) for key in MODEL_OPTIONS)
    if not base_url and not name:
        name = charter.provider or None
    # Its model would mean nothing to another provider than the one that it names.
    if not model and charter.provider in ("", name):
        model = charter.model or None
    return name, base_url, model


def options_behind(provider: Provider, session_id: str) -> dict[str, str]:
    """The options that lead to the server which a session is using. Whoever opens them must check that they do."""
    with SessionStore() as store:
        stored = store.model_options(session_id)
    if stored.get("model") != provider.model:
        return {"provider": provider.name, "model": provider.model}
    return {name: stored[name] for name in MODEL_OPTIONS if name in stored}


def require_same_server(provider: Provider, server: str, agent: str) -> None:
    if server != provider.base_url:
        raise ConfigError(
            f"{agent} needs a connection of its own to {provider.base_url}, which the configuration does not name; "
            "add that provider to config.toml, or name one in the definition"
        )


@asynccontextmanager
async def provider_for(
    charter: Charter, session_id: str, given: Provider | None, governance: Governance
) -> AsyncIterator[Provider | None]:
    """The definition's model, unless one is given or stored. None leaves the choice to the run."""
    if given is not None or not (charter.provider or charter.model):
        yield given
        return
    with SessionStore() as store:
        options = store.model_options(session_id)
    async with aclosing(open_under(governance, *model_of(charter, options))) as opened:
        yield opened
