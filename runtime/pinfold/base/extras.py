"""The libraries that only some interfaces need."""

import importlib.util
from functools import cache

from pinfold.base.errors import ConfigError

_MODULES = {
    "browser": ("playwright",),
    "fleet": ("temporalio",),
    "mcp": ("mcp",),
    "tui": ("textual",),
    "web": ("starlette", "uvicorn"),
}


@cache
def _is_installed(module: str) -> bool:
    """Remembered, since the tools that a model is offered depend on it, at every turn."""
    return importlib.util.find_spec(module) is not None


def has_extra(extra: str) -> bool:
    return all(map(_is_installed, _MODULES[extra]))


def require_extra(extra: str) -> None:
    if not has_extra(extra):
        raise ConfigError(
            f"this needs Pinfold's {extra} extra; in its source folder, run: pip install '.[{extra}]' "
            f"(with pipx: pipx runpip pinfold install '.[{extra}]')"
        )
