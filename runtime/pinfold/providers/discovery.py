"""Find the model to use: flags, then the user's configuration, then the usual variables. Never the workspace."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.providers.endpoint import SERVERS_CHOICE, Endpoint, api_root, is_loopback
from pinfold.providers.protocol import Provider
from pinfold.providers.scripted import ScriptedProvider
from pinfold.settings.config import BASE_URL, Config, ProviderConfig, config_path, load_config, suggestion
from pinfold.settings.secrets import load_secrets

if TYPE_CHECKING:
    from pinfold.settings.plugins import Plugin

_Path = str | os.PathLike[str]


class _Maker(NamedTuple):
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    model: str  # one that the oldest genai-prices we accept has a price for, or a cost budget would refuse it


MAKERS = {
    "anthropic": _Maker(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-5",
    ),
    "openai": _Maker("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "gpt-6.2-sol"),
}
_OTHER_SERVICES = ("AZURE_OPENAI", "DEEPSEEK", "GEMINI", "GOOGLE", "GROQ", "MISTRAL", "OPENROUTER", "TOGETHER", "XAI")
_USUAL_KEYS = frozenset(
    [name for maker in MAKERS.values() for name in maker.key_variables]
    + [f"{service}_API_KEY" for service in _OTHER_SERVICES]
)


class _EndpointWithSecret(Endpoint):
    """One whose key comes from the secret store."""

    @property
    def key_remedy(self) -> str:
        if self.key_withheld:
            return "a stored key goes over plain http only to the base_url beside its key_secret; use https"
        # A name that the store lacks is not repeated, since it may be a key pasted in the wrong place.
        name = self.settings.key_secret if self.key else f"NAME`, with the name in `providers.{self.name}.key_secret"
        return f"store {'the right key' if self.key else 'it'} by running `pinfold secret set {name}`"


def open_provider(
    name: str | None,
    base_url: str | None,
    model: str | None,
    *,
    workspace: _Path = ".",
    policy: _Path | Iterable[_Path] | None = None,
) -> Provider:
    """Arguments are the flags as given. Nothing is sent until the first `reply`.

    `workspace` and `policy` are as for a session, and decide whether a plug-in's provider may be loaded.
    """
    config = load_config()
    if name == "scripted" or (not name and not base_url and config.provider == "scripted"):
        script = model or (config.model if config.provider == "scripted" else None)
        if not script:
            raise ConfigError("the scripted provider needs a script; pass --model FILE")
        return ScriptedProvider.from_file(script)
    if found := plugins_behind(config, name, base_url):
        from pinfold.providers.plugins import open_plugin

        policies = [Path(each) for each in ([policy] if isinstance(policy, str | os.PathLike) else policy or ())]
        model = model or (config.model if config.provider == found[0].name else None)
        return open_plugin(found, base_url, model, workspace, policies)
    endpoint = find_endpoint(config, name, base_url, model)
    require_key(endpoint)
    from pinfold.providers.remote import RemoteProvider  # httpx is slow to import

    return RemoteProvider(endpoint)


def plugins_behind(config: Config, name: str | None, base_url: str | None) -> "list[Plugin]":
    """The installed plug-ins that offer the provider which these flags choose. None of them is imported."""
    chosen = name or (None if base_url else config.provider)
    if not chosen or chosen in ("scripted", *provider_names(config)):
        return []
    from pinfold.providers.plugins import provider_plugins

    return provider_plugins(chosen)


def key_variables() -> set[str]:
    """The names of all variables that hold a provider's key, whether or not they are set."""
    return {*_USUAL_KEYS, *(table.key_variable for table in load_config().providers.values() if table.key_variable)}


def provider_names(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.providers, *MAKERS]))


def default_name(config: Config) -> str | None:
    """The provider that is used when no flag names one."""
    if config.provider:
        return config.provider
    if config.providers:  # among several, guessing could send private code to the wrong company
        return next(iter(config.providers)) if len(config.providers) == 1 else None
    by_key = [name for name, maker in MAKERS.items() if any(map(_variable, maker.key_variables))]
    by_url = [name for name, maker in MAKERS.items() if _variable(maker.url_variable)]
    return next(iter(by_url or by_key), None)


def find_endpoint(config: Config, name: str | None, base_url: str | None, model: str | None) -> Endpoint:
    default = default_name(config)
    chosen = name or ("openai" if base_url else default)
    if not chosen:
        raise ConfigError(_nothing_found(config))
    if chosen not in provider_names(config):
        if plugins_behind(config, chosen, None):
            raise ConfigError(f"the provider {chosen} is a plug-in's, which cannot be scanned; try `pinfold exec`")
        raise ConfigError(f"there is no provider named {chosen}; {suggestion(chosen, provider_names(config))}")
    if base_url and not BASE_URL.accepts(base_url):
        raise ConfigError(f"--base-url must be {BASE_URL.wanted}")
    settings = config.providers.get(chosen, ProviderConfig())
    if base_url and chosen in MAKERS:
        # Here the name says only which protocol: no key or setting is borrowed from some other server.
        configured = settings.base_url or MAKERS[chosen].url
        if api_root(chosen, base_url) != api_root(chosen, configured):
            settings = ProviderConfig()
    protocol = settings.protocol or (chosen if chosen in MAKERS else "openai")
    maker = MAKERS[protocol]
    if not (base_url or settings.base_url or settings.protocol or chosen in MAKERS):
        raise ConfigError(f"the provider {chosen} has no URL; run `pinfold config set providers.{chosen}.base_url URL`")
    _check_reasoning(chosen, protocol, settings)

    url = base_url or settings.base_url or _variable(maker.url_variable) or maker.url
    if not BASE_URL.accepts(url):
        raise ConfigError(f"{maker.url_variable} must be {BASE_URL.wanted}")
    url = api_root(protocol, url)
    official = url == maker.url

    variable = settings.key_variable or ""
    if settings.key_secret:
        key, source = load_secrets().get(settings.key_secret, "").strip(), f"the secret {settings.key_secret}"
    else:
        if not variable and (official or chosen == protocol or not (base_url or settings.base_url)):
            variable = next(filter(_variable, maker.key_variables), maker.key_variables[0])
        key, source = _variable(variable), variable
    if not re.fullmatch(r"[ -~]*", key):
        raise ConfigError(f"{source} holds a line break or a character that no key has; set it again")
    # Only a key of the user's own naming, for the URL written beside it, may cross a network in clear text.
    meant = variable not in _USUAL_KEYS and url == api_root(protocol, settings.base_url or maker.url)
    withheld = bool(key) and url.startswith("http:") and not is_loopback(url) and not meant

    default_model = config.model if default in (None, chosen) else None
    model = model or default_model or settings.model or (maker.model if official else SERVERS_CHOICE)
    kind = _EndpointWithSecret if settings.key_secret else Endpoint
    return kind(chosen, protocol, url, model, settings, variable, "" if withheld else key, withheld, official)


def require_key(endpoint: Endpoint) -> None:
    """Refuse at once where a key is known to be needed. Any other server gets the chance to do without."""
    named = endpoint.settings.key_secret or (endpoint.settings.key_variable and not is_loopback(endpoint.base_url))
    needed = endpoint.official or named
    if needed and not endpoint.key:
        raise ConfigError(f"the provider {endpoint.name} has no key; {endpoint.key_remedy}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _nothing_found(config: Config) -> str:
    if config.providers:
        return (
            f"{config_path()} has several providers ({', '.join(config.providers)}) and no default; "
            "pass --provider NAME, or run `pinfold config set provider NAME`"
        )
    return (
        "no model is configured; run `pinfold onboard`, set ANTHROPIC_API_KEY or OPENAI_API_KEY, "
        f"pass --base-url URL --model NAME for a local server, or add a provider to {config_path()}"
    )


def _check_reasoning(name: str, protocol: str, settings: ProviderConfig) -> None:
    if not settings.reasoning_tokens:
        return
    if protocol != "anthropic":
        raise ConfigError(f"providers.{name}.reasoning_tokens needs the Anthropic protocol; use reasoning_effort")
    if settings.max_output_tokens and settings.max_output_tokens <= settings.reasoning_tokens:
        raise ConfigError(f"providers.{name}.max_output_tokens includes reasoning_tokens; make it the larger")
