"""The options that choose a model and a budget. Every command starts through this module, so it imports only click."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_F = TypeVar("_F", bound=Callable[..., Any])
COUNT = click.IntRange(min=1)
_AMOUNT = click.FloatRange(min=0, min_open=True)
_MODEL = (
    click.option("--provider", metavar="NAME", help="openai, anthropic, scripted, or one named in config.toml."),
    click.option("--base-url", metavar="URL", help="The model's server. A loopback URL needs no key."),
    click.option("--model", metavar="NAME", help="The model; for the scripted provider, a JSON script."),
)
_BUDGET = (
    click.option("--max-turns", type=COUNT, metavar="N", help="Stop after N replies from the model (default 500)."),
    click.option("--max-tokens", type=COUNT, metavar="N", help="Stop once N input and output tokens are used."),
    click.option("--max-tool-calls", type=click.IntRange(min=0), metavar="N", help="Stop before tool call N + 1."),
    click.option("--max-seconds", type=_AMOUNT, metavar="N", help="Stop after N seconds."),
    click.option("--max-cost", type=_AMOUNT, metavar="USD", help="Stop once the model has cost this many dollars."),
)


def model(function: _F) -> _F:
    for option in reversed(_MODEL):
        function = option(function)
    return function


def model_and_budget(function: _F) -> _F:
    for option in reversed(_BUDGET):
        function = option(function)
    return model(function)
