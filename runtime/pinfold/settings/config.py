"""`config.toml`, the user's laid over the host's: models, their prices, and default budgets. It grants no rights."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pinfold.base.errors import ConfigError
from pinfold.settings import locations
from pinfold.settings.policy_files import is_absent, require_root_alone
from pinfold.settings.toml_files import decode, read_bytes, read_text
from pinfold_authority.credentials import SECRET_NAME

VERSION = 1
PROTOCOLS = ("openai", "anthropic")


class ProviderConfig(NamedTuple):
    """A `[providers.NAME]` table. None leaves the choice to Pinfold."""

    protocol: str | None = None
    base_url: str | None = None
    key_variable: str | None = None
    model: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    reasoning_tokens: int | None = None
    stall_seconds: float | None = None
    retry_seconds: float | None = None
    key_secret: str | None = None


class ApprovalsConfig(NamedTuple):
    notify: tuple[str, ...] = ()  # a program and its arguments
    expire_seconds: float = 86_400


class Config(NamedTuple):
    provider: str | None
    model: str | None
    providers: dict[str, ProviderConfig]
    budget: dict[str, float]  # any of turns, tokens, tool_calls, seconds and cost
    approvals: ApprovalsConfig = ApprovalsConfig()
    prices: Mapping[str, dict[str, float]] = MappingProxyType({})  # by model: dollars per million tokens of each kind


class Setting(NamedTuple):
    wanted: str  # completes "KEY must be ..."
    accepts: Callable[[Any], object]
    numeric: bool = False


def is_base_url(text: str) -> bool:
    """A password or query in a URL would end up in errors and in the audit log, so neither is taken."""
    try:
        url = urlsplit(text)
        return bool(url.scheme in ("http", "https") and url.hostname and url.port != 0) and not (
            "@" in url.netloc or re.search(r"[\s?#\\]", text) or not text.isprintable()
        )
    except ValueError:
        return False


def _text(wanted: str, accepts: Callable[[str], object]) -> Setting:
    return Setting(wanted, lambda value: isinstance(value, str) and accepts(value))


def _whole(least: int) -> Setting:
    return Setting(f"a whole number from {least} up", lambda value: type(value) is int and least <= value < 2**63, True)


def _is_argv(value: object) -> bool:
    if not isinstance(value, list) or not all(isinstance(word, str) and "\0" not in word for word in value):
        return False
    return not value or bool(value[0].startswith("/"))


_SECONDS = Setting("a number of seconds above 0", lambda value: type(value) in (int, float) and 0 < value < 1e9, True)
_COST = _SECONDS._replace(wanted="a number of US dollars above 0")
_RATE = Setting(
    "a number of US dollars per million tokens", lambda value: type(value) in (int, float) and 0 <= value < 1e9, True
)
_NAME = _text("a name of letters, digits, - and _", lambda text: re.fullmatch(r"[\w-]+", text, re.ASCII))
_MODEL = _text("a model's name", lambda text: text.strip() and text.isprintable())
BASE_URL = _text("an http:// or https:// URL with no password or query", is_base_url)

_ANY_NAME, _ANY_MODEL = "*", "**"
_SCHEMA: dict[str, Any] = {
    "version": Setting(
        f"{VERSION} (a higher one needs a newer Pinfold)", lambda value: type(value) is int and value == VERSION, True
    ),
    "provider": _NAME,
    "model": _MODEL,
    "budget": {"turns": _whole(1), "tokens": _whole(1), "tool_calls": _whole(1), "seconds": _SECONDS, "cost": _COST},
    "prices": {_ANY_MODEL: {"input": _RATE, "output": _RATE, "cached": _RATE}},
    "approvals": {
        "notify": Setting('a list of an absolute program and its arguments, such as ["/usr/bin/logger"]', _is_argv),
        "expire_seconds": _SECONDS,
    },
    "providers": {
        _ANY_NAME: {
            "protocol": _text('"openai" or "anthropic"', PROTOCOLS.__contains__),
            "base_url": BASE_URL,
            "key_variable": _text(
                "the name of an environment variable in capitals, never the key itself",
                lambda text: re.fullmatch(r"[A-Z_][A-Z0-9_]*", text),
            ),
            "key_secret": _text(
                "the name given to `pinfold secret set`, never the key itself",
                lambda text: re.fullmatch(SECRET_NAME, text) and not re.match(r"sk-.{16}", text),
            ),
            "model": _MODEL,
            "context_window": _whole(1024),
            "max_output_tokens": _whole(1),
            "reasoning_effort": _text('a word such as "low" or "high"', lambda text: re.fullmatch("[a-z]+", text)),
            "reasoning_tokens": _whole(1024),
            "stall_seconds": _SECONDS,
            "retry_seconds": _SECONDS,
        }
    },
}


class _Fault(Exception):
    def __init__(self, key: tuple[str, ...], problem: str) -> None:
        super().__init__(problem)
        self.key = key


def config_path() -> Path:
    return locations.config_dir() / "config.toml"


def config_text() -> str:
    path = config_path()
    return read_text(path) if path.exists() or path.is_symlink() else ""


def load_config() -> Config:
    user, path = parse_config(config_text()), locations.HOST_CONFIG / "config.toml"
    if is_absent(path):
        return user
    content, status = read_bytes(path)
    require_root_alone(path, status)
    host = parse_config(decode(content, path), path)
    # The host's model is one of its provider's, so it does not carry over to a provider of the user's choice.
    model = user.model or (host.model if user.provider in (None, host.provider) else None)
    approvals = host.approvals._replace(**tomllib.loads(config_text()).get("approvals", {}))
    providers, budget = host.providers | user.providers, host.budget | user.budget
    prices = {**host.prices, **user.prices}
    return Config(user.provider or host.provider, model, providers, budget, _frozen(approvals), prices)


def _frozen(approvals: ApprovalsConfig) -> ApprovalsConfig:
    return approvals._replace(notify=tuple(approvals.notify))


def parse_config(text: str, path: Path | None = None) -> Config:
    path = path or config_path()
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}; correct it") from None
    try:
        # The version comes first: a newer file's keys would otherwise be reported as misspelt.
        _check({"version": VERSION, **data}, _SCHEMA, ())
        for name, table in data.get("providers", {}).items():
            if "key_secret" in table and "key_variable" in table:
                raise _Fault(
                    ("providers", name, "key_secret"), f"providers.{name} has key_secret and key_variable; remove one"
                )
    except _Fault as fault:
        raise ConfigError(f"{path}:{_line(text, fault.key)}: {fault}") from None
    providers = {name: ProviderConfig(**table) for name, table in data.get("providers", {}).items()}
    approvals = _frozen(ApprovalsConfig(**data.get("approvals", {})))
    budget, prices = data.get("budget", {}), data.get("prices", {})
    return Config(data.get("provider"), data.get("model"), providers, budget, approvals, prices)


def split_key(key: str) -> tuple[str, ...]:
    """A model's name may hold dots, so under `prices` all before the kind of token is one name."""
    table, *rest = key.split(".")
    if table != "prices" or not rest:
        return (table, *rest)
    kind = [rest.pop()] if len(rest) > 1 and rest[-1] in _SCHEMA["prices"][_ANY_MODEL] else []
    return (table, ".".join(rest).strip('"'), *kind)


def setting(key: tuple[str, ...]) -> Setting | None:
    """Say what a key holds: None for a table, and a `ConfigError` for a key that does not exist."""
    node: Any = _SCHEMA
    try:
        for depth in range(1, len(key) + 1):
            node = _child(node if isinstance(node, dict) else {}, key[:depth])
    except _Fault as fault:
        raise ConfigError(str(fault)) from None
    return node if isinstance(node, Setting) else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    import difflib

    known = list(choices)
    close = difflib.get_close_matches(word, known, 1)
    return f"did you mean {close[0]}?" if close else f"use one of: {', '.join(known)}" if known else "remove it"


def _child(schema: dict[str, Any], key: tuple[str, ...]) -> Any:
    name = key[-1]
    if _ANY_MODEL in schema:
        if not _MODEL.accepts(name):
            raise _Fault(key, f"a table under prices needs {_MODEL.wanted}; rename {name!r}")
        return schema[_ANY_MODEL]
    if _ANY_NAME in schema:
        if not _NAME.accepts(name) or name == "scripted":
            raise _Fault(key, f"a provider needs {_NAME.wanted}, other than scripted; rename {name!r}")
        return schema[_ANY_NAME]
    if name in schema:
        return schema[name]
    if name in ("key", "api_key", "token"):
        hint = "keep the key in an environment variable or the secret store, and name it in key_variable or key_secret"
    elif key[0] == "prices":
        hint = 'use input, output and cached, and put a name that has dots in quotes: [prices."model-1.5"]'
    else:
        hint = suggestion(name, schema)
    raise _Fault(key, f"unknown key {'.'.join(key)}; {hint}")


def _check(value: object, schema: Any, key: tuple[str, ...]) -> None:
    # No message repeats a value, which may be a key pasted in the wrong place.
    if isinstance(schema, Setting):
        if not schema.accepts(value):
            raise _Fault(key, f"{'.'.join(key)} must be {schema.wanted}")
    elif not isinstance(value, dict):
        raise _Fault(key, f"{'.'.join(key)} must be a table")
    else:
        for name, inner in value.items():
            _check(inner, _child(schema, (*key, name)), (*key, name))


def _line(text: str, key: tuple[str, ...]) -> int:
    """Find the line that defines `key`. tomllib keeps no positions, so it is asked about ever longer beginnings."""
    lines = text.split("\n")
    candidates = [number for number, line in enumerate(lines, 1) if key[-1] in line.partition("#")[0]][:50]
    for number in candidates:
        try:
            node: Any = tomllib.loads("\n".join(lines[:number]) + "\n")
            for name in key:
                node = node[name]
        except (KeyError, TypeError):
            continue
        except ValueError:  # the value goes on past this line
            pass
        return number
    return 1
