"""`pinfold provider`: see which models can be used."""

import json
from typing import Any

import click

from pinfold.base.errors import ConfigError, ProviderError
from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.providers import discovery, plugins
from pinfold.providers.endpoint import Endpoint
from pinfold.settings.config import load_config


@click.group("provider")
def command() -> None:
    """List providers, and try one out."""


def _describe(endpoint: Endpoint) -> dict[str, Any]:
    return {name: getattr(endpoint, name) for name in ("name", "protocol", "base_url", "model")}


def _print_table(rows: list[list[str]]) -> None:
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@command.command("list")
@options.as_json
def list_providers(as_json: bool) -> None:
    """Show the configured, built-in and plug-in providers. Nothing is contacted, and no plug-in is loaded."""
    config = load_config()
    default = discovery.default_name(config)
    entries = []
    for name in discovery.provider_names(config):
        entry: dict[str, Any] = dict.fromkeys(("name", "protocol", "base_url", "model", "key_variable", "error"))
        entry.update(name=name, default=name == default)
        try:
            endpoint = discovery.find_endpoint(config, name, None, None)
            entry.update(_describe(endpoint), key_variable=endpoint.key_variable or None)
            discovery.require_key(endpoint)
        except ConfigError as error:
            entry["error"] = str(error)
        entries.append(entry)
    for plugin in plugins.provider_plugins():
        entry = dict.fromkeys(entries[0]) | {"name": plugin.name, "protocol": "plug-in"}
        taken = plugin.name in (*discovery.provider_names(config), "scripted")
        error_text = "another provider has this name" if taken else plugins.refusal(plugin, ".", ())
        entries.append(entry | {"default": plugin.name == default and not taken, "error": error_text})
    if as_json:
        click.echo(json.dumps(entries, indent=2))
        return
    rows = [
        [
            entry["name"] + (" (default)" if entry["default"] else ""),
            *(entry[column] or "-" for column in ("protocol", "base_url", "model")),
            entry["error"] or "ready",
        ]
        for entry in entries
    ]
    _print_table([["NAME", "PROTOCOL", "URL", "MODEL", "STATE"], *rows])


@command.command("scan")
@click.option("--provider", "name", metavar="NAME", help="The provider to try, instead of the default one.")
@click.option("--base-url", metavar="URL", help="The server to try.")
@click.option("--model", metavar="MODEL", help="The model to make the trial call with.")
@options.as_json
def scan_provider(name: str | None, base_url: str | None, model: str | None, as_json: bool) -> None:
    """List a provider's models and their context windows, and make one trial tool call."""
    import asyncio

    from pinfold.providers.scan import scan

    endpoint = discovery.find_endpoint(load_config(), name, base_url, model)
    discovery.require_key(endpoint)
    found = asyncio.run(scan(endpoint))
    if as_json:
        document = {
            **_describe(endpoint),
            "model": found.model,
            "models": [{"id": model, "context_window": window} for model, window in found.models.items()],
            "tool_call": {"ok": found.error is None, "seconds": found.seconds, "error": found.error},
        }
        click.echo(json.dumps(document, indent=2))
    else:
        if found.models:
            rows = [[model, str(window or "not stated")] for model, window in found.models.items()]
            _print_table([["MODEL", "CONTEXT WINDOW"], *rows])
        if found.error is None:
            click.echo(one_line(f"{found.model} at {endpoint.base_url} made a tool call in {found.seconds} s."))
    if found.error:
        raise ProviderError(found.error)
