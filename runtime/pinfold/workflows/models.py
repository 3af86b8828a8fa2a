"""The models of one run. A workflow may name a model and an effort, and never a server or a key."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

from pinfold.base.errors import ConfigError
from pinfold.providers.protocol import Provider
from pinfold.providers.scripted import ScriptedProvider

_MAX_VARIANTS = 32


class Models:
    scripted_only = False  # then a script stands in for another harness too

    def __init__(self, base: Provider | Callable[[], Provider], by_key: Mapping[str, Provider] | None = None) -> None:
        """A function is called on first need, so that a workflow without agents needs no model."""
        self._base, self._by_key = base, by_key or {}
        self._variants: dict[tuple[str, str], Provider] = {}
        self._opened = AsyncExitStack()

    def base(self, key: str | None = None) -> Provider:
        if key is not None and key in self._by_key:
            return self._by_key[key]
        if callable(self._base):
            self._base = self._base()
            self._opened.push_async_exit(aclosing(self._base))
        return self._base

    def variant(self, base: Provider, model: str, effort: str) -> Provider:
        # To a script, a model's name would be a file to read.
        if isinstance(base, ScriptedProvider) or (model in ("", base.model) and not effort):
            return base
        from pinfold.providers.remote import RemoteProvider

        if not isinstance(base, RemoteProvider):
            raise ConfigError(f"the provider {base.name} cannot change its model or effort; leave them out")
        if (model, effort) not in self._variants:
            if len(self._variants) >= _MAX_VARIANTS:
                raise ConfigError(f"a run may use {_MAX_VARIANTS} pairs of model and effort; use fewer")
            endpoint = base._endpoint
            settings = endpoint.settings
            if effort:
                settings = settings._replace(reasoning_effort=effort, reasoning_tokens=None)
            made = RemoteProvider(replace(endpoint, model=model or base.model, settings=settings))
            self._opened.push_async_exit(aclosing(made))
            self._variants[model, effort] = made
        return self._variants[model, effort]

    async def aclose(self) -> None:
        await self._opened.aclose()
