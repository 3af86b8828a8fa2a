"""What the user can do besides giving a prompt. Each command is typed as /NAME, and most have a key too."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.providers import discovery
from pinfold.settings.config import load_config
from pinfold.tui import blocks
from pinfold.tui.dialogs import Decision, Picker
from pinfold.tui.rows import RED, YELLOW
from pinfold_sandbox.staging import compare

if TYPE_CHECKING:
    from pinfold.tui.app import PinfoldApp

_MODES = {
    "explore": "explore  reads only",
    "plan": "plan     reads, also from the network",
    "work": "work     all that policy allows",
}
_KEYS = (
    ("Enter", "Send the prompt. Ctrl+J adds a line"),
    ("↑, ↓", "Bring back an earlier prompt"),
    ("Esc", "Interrupt the run"),
    ("Ctrl+C", "Interrupt the run, or else clear the prompt"),
    ("Ctrl+O", "Open or close the latest call. A click does so for any"),
    ("Tab", "To the transcript and back. There, ↑ ↓ Enter open a call"),
    ("PgUp, PgDn", "Scroll"),
    ("Ctrl+Q, /quit", "Quit"),
)
_LISTING_SECONDS = 5
_PROBLEMS_SHOWN = 20


async def _mode(app: "PinfoldApp", word: str) -> None:
    now = app.seat.session.mode
    items = {now: f"{_MODES[now]} (in use)"} | {name: label for name, label in _MODES.items() if name != now}
    if (mode := word or await Picker("Mode", items).ask(app)) and mode != now:
        await app.seat.change_mode(mode)
        app.say(f"Now in {mode} mode.")


async def _model(app: "PinfoldApp", words: str) -> None:
    if chosen := words or await Picker("Model", await _models(app), free=True).ask(app):
        first, _, rest = chosen.partition(" ")
        if first in (*discovery.provider_names(load_config()), "scripted"):
            await app.seat.change_model(first, rest.strip() or None)
        else:
            await app.seat.change_model(None, chosen)
        provider = app.seat.provider
        app.say(f"Now using {provider.model}{provider.base_url and ' at '}{provider.base_url}.")


async def _models(app: "PinfoldApp") -> dict[str, str]:
    """Only the server that is in use already is asked for its list."""
    provider, config = app.seat.provider, load_config()
    items = {provider.model: f"{provider.model} (in use)"}
    for name in discovery.provider_names(config):
        with suppress(ConfigError):
            discovery.require_key(endpoint := discovery.find_endpoint(config, name, None, None))
            if (endpoint.base_url, endpoint.model) != (provider.base_url, provider.model):
                items[name] = f"{name}: {endpoint.model} at {endpoint.base_url}"
    if listing := getattr(provider, "models", None):
        with suppress(PinfoldError, TimeoutError):
            # The server must not be able to offer, as a model, words that would choose another provider.
            names = await asyncio.wait_for(listing(), _LISTING_SECONDS)
            taken = (*items, *discovery.provider_names(config), "scripted")
            items |= {name: name for name in names if name and name.partition(" ")[0] not in taken}
    return items


async def _resume(app: "PinfoldApp", word: str) -> None:
    if not word:
        items = {
            each.id: f"{each.id[:6]}  {datetime.fromtimestamp(each.updated):%m-%d %H:%M}  {each.status:8}  {each.title}"
            for each in app.seat.others()
        }
        if not items:
            raise ConfigError("this workspace has no other sessions; `pinfold session list` shows all of yours")
        word = await Picker("Resume", items).ask(app) or ""
    if word:
        await app.seat.open(word)
        app.show_session()


async def _new(app: "PinfoldApp", _: str) -> None:
    await app.seat.open()
    app.show_session()


async def _continue(app: "PinfoldApp", _: str) -> None:
    await app.converse(None)


async def _changes(app: "PinfoldApp", _: str) -> None:
    seat = app.seat
    if not seat.session.stage_id:
        raise ConfigError("this session writes straight to the workspace; start with `pinfold --staged` to review")
    if not (patch := await seat.patch()):
        app.say("Nothing is staged.")
        return
    choices = {"a": "apply to the workspace", "d": "discard"}
    key, _ = await Decision("Staged changes", [blocks.quote(patch, diff=True)], choices).ask(app) or ("", "")
    if key == "d":
        await seat.discard()
        app.say("The staged changes are discarded.")
    elif key == "a":
        if (result := await seat.apply(patch)) is None:
            raise PinfoldError("the changes moved on while you read them, so none was applied; see /changes again")
        problems = [f"Conflict: {path}: {why}" for path, why in result.conflicts.items()]
        for line in (*result.notes, *problems, *result.refusals.values())[:_PROBLEMS_SHOWN]:
            app.say(line, YELLOW)
        if result.ok:
            count = compare.count(result.applied)
            app.say(f"Applied {count} change{'s' * (count != 1)}.")
        else:
            app.say("Nothing was applied. After you quit, `pinfold changes apply` takes single paths.", RED)


async def show_help(app: "PinfoldApp") -> None:
    listed = [(", ".join(filter(None, (each.key.upper(), f"/{name}"))), each.does) for name, each in COMMANDS.items()]
    body = [blocks.note(does, "", f"{keys:15}") for keys, does in (*_KEYS, *listed)]
    await Decision("Keys and commands", body, {}).ask(app)


class Command(NamedTuple):
    perform: Callable[["PinfoldApp", str], Awaitable[None]]
    key: str
    does: str


COMMANDS = {
    "mode": Command(_mode, "f2", "Switch to explore, plan or work"),
    "model": Command(_model, "f3", "Switch model: /model NAME, or /model PROVIDER [NAME]"),
    "resume": Command(_resume, "f4", "Go on with another session: /resume [ID]"),
    "changes": Command(_changes, "f5", "View, apply or discard staged changes"),
    "new": Command(_new, "", "Start another session"),
    "continue": Command(_continue, "", "Go on after an interrupt, a failure or a spent budget"),
}
