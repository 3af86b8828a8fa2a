"""`pinfold onboard`: choose a provider. Nothing is contacted unasked, and nothing is saved before the last answer."""

import asyncio
import itertools
import os
import re
import sys
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple

import click

from pinfold.base.errors import ConfigError, ProviderError
from pinfold.base.text import one_line
from pinfold.cli.config import edit, put
from pinfold.providers.discovery import MAKERS, default_name
from pinfold.providers.endpoint import SERVERS_CHOICE, Endpoint, api_root, is_loopback
from pinfold.settings import secrets
from pinfold.settings.config import BASE_URL, PROTOCOLS, Config, config_path, load_config

_MODELS_SHOWN = 20


class _Kind(NamedTuple):
    label: str
    name: str = ""  # what is empty is asked for
    protocol: str = ""
    url: str = ""
    variable: str = ""
    model: str = ""


def _maker(label: str, name: str) -> _Kind:
    return _Kind(label, name, name, MAKERS[name].url, MAKERS[name].key_variables[0], MAKERS[name].model)


_KINDS = (
    _maker("Anthropic", "anthropic"),
    _maker("OpenAI", "openai"),
    _Kind("OpenRouter", "openrouter", "openai", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    _Kind("A local server (Ollama, llama.cpp, vLLM, LM Studio)", "local", "openai"),
    _Kind("Another server"),
)


@click.command("onboard")
def command() -> None:
    """Choose a model provider, try it, and make it your default.

    A key goes to the secret store. Only the server that you choose is contacted, and only if you agree.
    """
    onboard()
    _say('Start with `pinfold`, or `pinfold exec "PROMPT"`.')


def onboard() -> None:
    config = load_config()
    _say("Where does your model run? Your prompts, and the files that the agent reads, are sent there.")
    for number, each in enumerate(_KINDS, 1):
        _say(f"  {number}. {each.label}")
    numbers = [str(number) for number in range(1, len(_KINDS) + 1)]
    kind = _KINDS[int(_ask("Number", numbers.__contains__, f"a number from 1 to {len(_KINDS)}")) - 1]
    name = kind.name or _ask("A name for it", _is_name, "up to 32 letters, digits, - and _, and no built-in name")
    if name in config.providers:
        click.confirm(f"{name} is set up already. Replace its server, key and model?", abort=True, err=True)
    protocol = kind.protocol or _ask("Protocol", PROTOCOLS.__contains__, "openai or anthropic", "openai")
    url = kind.url or _ask("Its URL, such as http://localhost:11434", BASE_URL.accepts, BASE_URL.wanted)
    endpoint = Endpoint(name, protocol, api_root(protocol, url), SERVERS_CHOICE, official=name in MAKERS)
    endpoint = _with_key(endpoint, kind)
    tries = click.confirm(f"Contact {endpoint.base_url} to list models and make one short trial call?", True, err=True)
    endpoint = replace(endpoint, model=_model(_models(endpoint) if tries else [], kind.model, endpoint.key))
    if tries and not _works(endpoint):
        click.confirm("Save it anyway?", abort=True, err=True)
    _save(endpoint, config)


def _say(line: str) -> None:
    click.echo(one_line(line), err=True)


def _ask(question: str, accepts: Callable[[str], object], wanted: str, default: str = "") -> str:
    # Not click's own check, which repeats the answer. That may be a key pasted in the wrong place.
    while not accepts(answer := str(click.prompt(question, default or None, err=True)).strip()):
        _say(f"That must be {wanted}.")
    return answer


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]{1,32}", text, re.ASCII)) and text not in (*MAKERS, "scripted")


def _with_key(endpoint: Endpoint, kind: _Kind) -> Endpoint:
    key = os.environ.get(kind.variable, "").strip()
    if key and _is_key(key) and click.confirm(f"Use the key in {kind.variable}?", True, err=True):
        return replace(endpoint, key=key, key_variable=kind.variable)
    question = "API key (not shown)" if kind.variable else "API key (not shown; Enter if it needs none)"
    while not _is_key(key := _hidden(question)) or (kind.variable and not key):
        _say("A key is one word of at least 8 ASCII characters.")
    if key and endpoint.base_url.startswith("http:") and not is_loopback(endpoint.base_url):
        click.confirm("Over plain http, the network can read the key. Send it anyway?", abort=True, err=True)
    return replace(endpoint, key=key)


def _is_key(text: str) -> bool:
    return bool(re.fullmatch(r"([!-~]{8,4096})?", text))


def _hidden(question: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(question, "", hide_input=True, show_default=False, err=True)).strip()
    _say(f"{question}:")  # getpass would turn to the controlling terminal, and not read the pipe
    if not (line := sys.stdin.readline()):
        raise click.Abort
    return line.strip()


def _models(endpoint: Endpoint) -> list[str]:
    from pinfold.providers.remote import RemoteProvider

    async def listed() -> list[str]:
        async with aclosing(RemoteProvider(_impatient(endpoint))) as provider:
            return [name for name in await provider.models() if _is_model(name, endpoint.key)]

    try:
        return asyncio.run(listed())
    except ProviderError as error:
        _say(f"No list of models: {_cause(error, endpoint)}")
        return []


def _is_model(text: str, key: str) -> bool:
    return bool(text.strip()) and text.isprintable() and not re.match(r"sk-.{16}", text) and not (key and key in text)


def _model(listed: list[str], usual: str, key: str) -> str:
    numbered = {str(number): name for number, name in enumerate(listed[:_MODELS_SHOWN], 1)}
    for number, name in numbered.items():
        _say(f"  {number}. {name}")
    if len(listed) > len(numbered):
        _say(f"  and {len(listed) - len(numbered)} more, which you can name")
    default = listed[0] if len(listed) == 1 else usual if usual in listed or not listed else ""
    question = "Model, by number or name" if listed else "Model"
    answer = _ask(question, lambda text: _is_model(text, key), "a model's name", default)
    return numbered.get(answer, answer)


def _works(endpoint: Endpoint) -> bool:
    from pinfold.providers.scan import scan

    _say(f"Trying {endpoint.model}...")
    found = asyncio.run(scan(_impatient(endpoint)))
    _say(f"That failed: {_cause(found.error, endpoint)}" if found.error else f"It called a tool in {found.seconds} s.")
    return not found.error


def _impatient(endpoint: Endpoint) -> Endpoint:
    return replace(endpoint, settings=endpoint.settings._replace(stall_seconds=120, retry_seconds=2))


def _cause(error: object, endpoint: Endpoint) -> str:
    """The usual remedy for a bad key speaks of a configuration that does not exist yet."""
    return str(error).replace(endpoint.key_remedy, "check the key")


def _save(endpoint: Endpoint, config: Config) -> None:
    name, before = endpoint.name, default_name(config) or ""
    # The URL is written even for a maker's own server, so that no variable can send the key to another.
    table = {"protocol": endpoint.protocol, "base_url": endpoint.base_url, "model": endpoint.model}
    if endpoint.key_variable:
        table["key_variable"] = endpoint.key_variable
    elif endpoint.key:
        # Never over a stored secret: something else may use it, and the edit below may yet fail.
        taken = secrets.list_secrets()
        names = (f"{name.lstrip('-')}_key{f'_{number}' * (number > 1)}" for number in itertools.count(1))
        table["key_secret"] = next(each for each in names if each not in taken)
        secrets.set_secret(table["key_secret"], endpoint.key)

    def change(document: Any, inline: bool) -> None:
        # A model at the top belongs to the default provider, and would override the one chosen here.
        if (model := document.pop("model", None)) and before != name and before in document.get("providers", {}):
            put(document, inline, ("providers", before, "model"), str(model))
        put(document, inline, ("provider",), name)
        for key, value in table.items():
            put(document, inline, ("providers", name, key), value)
        for key in {"key_secret", "key_variable"} - table.keys():
            document["providers"][name].pop(key, None)

    try:
        edit(change)
    except (ConfigError, OSError):
        if "key_secret" in table:
            secrets.remove_secret(table["key_secret"])
        raise
    kept = f", and its key as the secret {table['key_secret']}" if "key_secret" in table else ""
    _say(f"Saved {name} as your default in {config_path()}{kept}.")
