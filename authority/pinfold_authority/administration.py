"""What a policy can demand beyond tool calls: which models may be used, how much, and that a witness hears of it."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pinfold_authority.fields import Fault, entries_of, flag_of, string_of, table_of
from pinfold_authority.paths import glob_matches

BUDGETS = ("turns", "tokens", "tool_calls", "seconds", "cost")


class Demands(NamedTuple):
    """Except for `plugins` these only restrict, so they mean the same in a grant file as in a ceiling."""

    provider_hosts: tuple[str, ...] | None = None  # None is no objection
    models: tuple[str, ...] | None = None
    budget: tuple[tuple[str, float], ...] = ()
    witness_required: bool = False
    plugins: tuple[str, ...] | None = None  # names of distributions; one is loaded only if a grant lists it too
    mcp_servers: tuple[str, ...] | None = None  # patterns


def parse_demands(document: dict[str, Any]) -> Demands:
    providers = table_of(document.get("providers", {}), ("providers",), ("hosts", "models"))
    lists = {
        key: [(at, string_of(each, at)) for at, each in entries_of(providers, ("providers", key))] for key in providers
    }
    for where, host in lists.get("hosts", ()):
        from pinfold_authority.hosts import HostPattern

        try:
            HostPattern.parse(host, True)
        except ValueError as error:
            raise Fault(where, f"providers.hosts {host[:80]!r}: {error}") from None
    budget = table_of(document.get("budget", {}), ("budget",), BUDGETS)
    for key, value in budget.items():
        if type(value) not in ((int, float) if key in ("seconds", "cost") else (int,)) or not 0 < value < 1e18:
            raise Fault(("budget", key), f"budget.{key} takes a number above 0; write it with no quotes or unit")
    witness = table_of(document.get("witness", {}), ("witness",), ("required",))
    hosts, models = (tuple(text for _, text in lists[key]) if key in lists else None for key in ("hosts", "models"))
    required = flag_of(witness.get("required", False), ("witness", "required"))
    plugins = _names(document, "plugins", "allow", "a distribution's name as pip lists it")
    servers = _names(document, "mcp", "servers", "a server's name")
    plugins = plugins and tuple(map(distribution_name, plugins))
    return Demands(hosts, models, tuple(budget.items()), required, plugins, servers)


def _names(document: dict[str, Any], name: str, key: str, wanted: str) -> tuple[str, ...] | None:
    table = table_of(document.get(name, {}), (name,), (key,))
    found = [(where, string_of(each, where)) for where, each in entries_of(table, (name, key))]
    for where, text in found:
        if not re.fullmatch(r"[A-Za-z0-9_.*-]+", text):
            raise Fault(where, f"{name}.{key} {text[:80]!r}: write {wanted}, with * for any characters")
    return tuple(text for _, text in found) if key in table else None


def distribution_name(text: str) -> str:
    """Packaging takes case, and any run of `-`, `_` and `.`, for the same."""
    return re.sub(r"[-_.]+", "-", text).lower()


def plugin_refusal(plugin: str, grants: Iterable[Demands], ceilings: Iterable[tuple[str, Demands]]) -> str | None:
    """Why this distribution's code may not be imported, if it may not."""

    def listed(demands: Demands) -> bool:
        return any(glob_matches(tuple(each.split("*")), distribution_name(plugin)) for each in demands.plugins or ())

    for layer, demands in ceilings:
        if demands.plugins is not None and not listed(demands):
            return f"{layer} does not allow the plug-in {plugin}; {_choices(demands.plugins)}"
    if not any(map(listed, grants)):
        return f'no policy allows the plug-in {plugin}; add allow = ["{plugin}"] under [plugins] in your policy.toml'
    return None


def lowest_budget(layers: Iterable[Demands]) -> dict[str, float]:
    lowest: dict[str, float] = {}
    for key, value in (pair for layer in layers for pair in layer.budget):
        lowest[key] = min(value, lowest.get(key, value))
    return lowest


def provider_refusal(demands: Demands, layer: str, base_url: str, model: str) -> str | None:
    """A provider is known by its server, since its name is whatever its user calls it. A scripted one has none."""
    if not base_url:
        return None
    if demands.provider_hosts is not None and not _names_host(demands.provider_hosts, base_url):
        return f"{layer} does not allow the model server {base_url}; {_choices(demands.provider_hosts)}"
    if demands.models is not None and not any(glob_matches(tuple(each.split("*")), model) for each in demands.models):
        return f"{layer} does not allow the model {model!r}; {_choices(demands.models)}"
    return None


def _choices(allowed: tuple[str, ...]) -> str:
    return f"use one of: {', '.join(allowed)}" if allowed else "it allows none"


def _names_host(patterns: Iterable[str], base_url: str) -> bool:
    from urllib.parse import urlsplit

    from pinfold_authority.hosts import Endpoint, HostPattern

    try:
        url = urlsplit(base_url)
        endpoint = Endpoint.of(url.hostname or "", url.port or (443 if url.scheme == "https" else 80))
    except ValueError:
        return False
    return "@" not in url.netloc and any(HostPattern.parse(each, True).matches(endpoint) for each in patterns)
