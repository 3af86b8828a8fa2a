"""What a model costs and how much it can read: from config.toml, or else from the data that genai-prices bundles."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from pinfold.base.messages import Usage
from pinfold.providers.protocol import Provider
from pinfold.settings.config import load_config

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Price = Callable[[Usage], float]  # what one request cost, in US dollars


def price_of(provider: Provider) -> Price | None:
    rates = load_config().prices.get(price_key(provider))
    if rates is not None:
        return partial(_configured, rates) if {"input", "output"} <= rates.keys() else None
    listed = _listed(provider.base_url, provider.model)
    if listed is None:
        return None
    # An entry without rates for tokens is a free model, or one that is charged in some way that we cannot count.
    if _catalogued(listed, Usage(input=1000)) and _catalogued(listed, Usage(output=1000)):
        return partial(_catalogued, listed)
    return (lambda _: 0.0) if provider.model.endswith(":free") else None


def price_key(provider: Provider) -> str:
    """The model's name under `[prices]`. A script's is its path, which would be no use there."""
    return "scripted" if provider.name == "scripted" else provider.model


def window_of(base_url: str, model: str) -> int | None:
    listed = _listed(base_url, model)
    return listed.context_window if listed else None


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


@lru_cache(maxsize=64)
def _listed(base_url: str, model: str) -> "ModelInfo | None":
    """A model is known by its server: the same name elsewhere has another price, and often a smaller window."""
    from pinfold.providers.endpoint import is_loopback

    if not base_url.startswith("https://") or is_loopback(base_url):  # spares local models the slow import
        return None
    # Not the package's shared snapshot, which a program that embeds Pinfold may have set to update from the network.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    try:
        return DataSnapshot(providers, from_auto_update=False).find_provider_model(model, None, None, base_url)[1]
    except LookupError:
        return None


def _configured(rates: dict[str, float], usage: Usage) -> float:
    cached = min(usage.cached, usage.input)
    read = (usage.input - cached) * rates["input"] + cached * rates.get("cached", rates["input"])
    return (read + usage.output * rates["output"]) / 1e6


def _catalogued(model: "ModelInfo", usage: Usage) -> float:
    from datetime import UTC, datetime

    import genai_prices

    rates, cached = model.get_prices(datetime.now(UTC)), min(usage.cached, usage.input)
    counts = {"input_tokens": usage.input, "output_tokens": usage.output, "cache_read_tokens": cached}
    # `Usage` does not say how much of the fresh input was written to a cache, which can cost more. Assume the dearer.
    cases = (genai_prices.Usage(**counts, cache_write_tokens=written) for written in (0, usage.input - cached))
    return float(max(rates.calc_price(case)["total_price"] for case in cases))
