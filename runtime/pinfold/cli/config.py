"""`pinfold config`: read and change the user's `config.toml`, keeping its comments and layout."""

import contextlib
import fcntl
import json
import os
import tomllib
from collections.abc import Callable
from typing import Any

import click

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.saving import save_whole
from pinfold.base.text import printable
from pinfold.cli import options
from pinfold.settings.config import VERSION, config_path, config_text, parse_config, setting, split_key


@click.group("config", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Show or change your configuration: providers, model, prices and budgets."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(show)


@command.command("show")
@options.as_json
def show(as_json: bool) -> None:
    """Check the configuration and print it."""
    text = _checked_text()
    if as_json:
        click.echo(json.dumps({"version": VERSION, **tomllib.loads(text)}, indent=2))
    else:
        click.echo(printable(text.rstrip() or f"# Nothing is set in {config_path()}"))


@command.command("path")
def path() -> None:
    """Print where the configuration is kept."""
    click.echo(os.fsencode(config_path()))


@command.command("get")
@click.argument("key")
def get(key: str) -> None:
    """Print one value, such as budget.turns. A table is printed as JSON."""
    names = split_key(key)
    setting(names)
    value: Any = {"version": VERSION, **tomllib.loads(_checked_text())}
    for name in names:
        if name not in value:
            raise PinfoldError(f"{key} is not set; `pinfold config show` prints what is")
        value = value[name]
    click.echo(value if isinstance(value, str) else json.dumps(value))


@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
def set_value(key: str, value: str) -> None:
    """Set one value, such as providers.local.base_url."""
    names = split_key(key)
    wanted = setting(names)
    if wanted is None:
        raise ConfigError(f"{key} is a table; set one of its keys, as in {key}.NAME")
    typed = _number(value) if wanted.numeric else value
    if not wanted.accepts(typed):
        raise ConfigError(f"{key} must be {wanted.wanted}")
    edit(lambda document, inline: put(document, inline, names, typed))


def put(table: Any, inline: bool, names: tuple[str, ...], value: object) -> None:
    """One step of an `edit`."""
    import tomlkit

    table.setdefault("version", VERSION)
    for depth, name in enumerate(names[:-1], 2):
        if name not in table:
            inline = inline or isinstance(table, tomlkit.items.InlineTable)
            table[name] = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=depth < len(names))
        table = table[name]
        if not isinstance(table, dict):
            raise ConfigError(f"{name} is not a table in {config_path()}; unset it first")
    table[names[-1]] = value


@command.command("unset")
@click.argument("key")
def unset(key: str) -> None:
    """Remove a value or a table."""
    names = split_key(key)

    def change(table: Any, inline: bool) -> None:
        for name in names[:-1]:
            table = table.get(name) if isinstance(table, dict) else None
        if isinstance(table, dict) and names[-1] in table:
            del table[names[-1]]
        else:
            setting(names)  # a misspelt key would otherwise look as if it had been removed

    edit(change)


def _checked_text() -> str:
    parse_config(text := config_text())
    return text


def _number(text: str) -> object:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def edit(change: Callable[[Any, bool], None]) -> None:
    """Save the change if the file is valid afterwards. So an edit may repair a file that was not."""
    config_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(config_path().parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder; the file is still replaced whole
            fcntl.flock(folder, fcntl.LOCK_EX)
        before = config_text()
        after = _changed(before, change)
        try:
            parse_config(after)
        except ConfigError:
            parse_config(before)  # the line that this names is the one on disk
            raise
        if after != before:
            save_whole(config_path().resolve(), after.encode())  # resolved, so that a link into dotfiles survives
    finally:
        os.close(folder)


def _changed(text: str, change: Callable[[Any, bool], None]) -> str:
    import tomlkit

    # Among dotted keys, tomlkit can put a new table's header above lines that are not its own. Inline tables have none.
    for inline in (False, True):
        with contextlib.suppress(ValueError, RecursionError, tomlkit.exceptions.TOMLKitError):
            document = tomlkit.parse(text)
            if document.get("version", VERSION) != VERSION:
                break
            change(document, inline)
            if _values(tomllib.loads(changed := tomlkit.dumps(document))) == _values(document.unwrap()):
                return changed
    parse_config(text)
    raise ConfigError(f"cannot make this change without disturbing other keys; edit {config_path()} by hand")


def _values(table: dict[str, Any]) -> dict[str, Any]:
    """Leave out empty tables, which may have no line of their own."""
    inner = {name: _values(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in inner.items() if value != {}}
