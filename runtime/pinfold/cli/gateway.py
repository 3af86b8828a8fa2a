"""`pinfold gateway`: run agents and answer their asks from Telegram."""

import json
import os
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import Any

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.base.timestamps import timestamp
from pinfold.cli import options
from pinfold.settings.secrets import check_name, load_secrets
from pinfold.store.channels import CODE_SECONDS, Pairings
from pinfold.store.database import Database


@click.group("gateway", invoke_without_command=True)
@options.workspace
@options.policies
@options.staged
@options.agent
@options.mode
@click.option("--provider", metavar="NAME", help="openai, anthropic, scripted, or one named in config.toml.")
@click.option("--base-url", metavar="URL", help="The model's server. A loopback URL needs no key.")
@click.option("--model", metavar="NAME", help="The model; for the scripted provider, a JSON script.")
@click.option(
    "--secret", default="telegram", show_default=True, metavar="NAME", help="The secret with the bot's token."
)
@click.option("--telegram-url", metavar="URL", help="A Bot API server other than Telegram's own.")
@click.option("--all-workspaces", is_flag=True, help="Offer the parked calls of your other workspaces too.")
@click.pass_context
def command(ctx: click.Context, /, **flags: Any) -> None:
    """Serve the workspace through a Telegram bot, to the people that you pair.

    With no subcommand, it runs until it is stopped.
    """
    if ctx.invoked_subcommand is None:
        import asyncio

        check_name(name := flags["secret"])
        if not (token := load_secrets().get(name)):
            raise ConfigError(f"the bot has no token; get one from @BotFather, and run `pinfold secret set {name}`")
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(token, flags))


async def _serve(token: str, flags: dict[str, Any]) -> None:
    import asyncio
    import signal

    from pinfold.channels.conversation import Terms
    from pinfold.channels.gateway import serve
    from pinfold.channels.telegram import API, Telegram
    from pinfold.session.entry_points import EntryPoint
    from pinfold.session.models import model_of, open_under
    from pinfold.session.session import Session

    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    arguments = {
        "workspace": os.path.realpath(flags["workspace"]),
        "policy": [str(Path(each).absolute()) for each in flags["policies"]],
        **{name: flags[name] for name in ("staged", "agent", "mode")},
    }
    # Never opened: this finds a bad policy or definition now, and not at the first prompt.
    trial = Session(**arguments, entry=EntryPoint(Telegram.name))
    async with (
        aclosing(Telegram(token, flags["telegram_url"] or API)) as channel,
        aclosing(open_under(trial._governance, *model_of(trial._charter, flags))) as provider,
    ):
        # A URL given alone must stay alone: with a provider's name beside it, it would get that one's key.
        name = flags["provider"] if flags["base_url"] else provider.name
        chosen = {"provider": name, "base_url": flags["base_url"], "model": provider.model}
        terms = Terms(arguments, provider, {key: value for key, value in chosen.items() if value})
        with suppress(asyncio.CancelledError):
            await serve(channel, terms, options.tell, all_workspaces=flags["all_workspaces"])


@command.command()
def pair() -> None:
    """Print a code that pairs the first person to send it to the bot."""
    with closing(Database()) as database:
        click.echo(Pairings(database).new_code())
    options.tell(f"send this to the bot in a private chat within {CODE_SECONDS // 60} minutes; it works once")


@command.command("list")
@options.as_json
def list_paired(as_json: bool) -> None:
    """List the people who are paired."""
    with closing(Database()) as database:
        people = [
            {
                "id": each.person,
                "name": each.name,
                "bot": each.account,
                "paired": timestamp(each.paired),
                "session": each.session,
            }
            for each in Pairings(database).everyone()
        ]
    if as_json:
        click.echo(json.dumps([{**each, "session": each["session"] or None} for each in people]))
    elif people:
        rows = [[*{**each, "paired": options.local_time(each["paired"])}.values()] for each in people]
        options.print_table([[name.upper() for name in people[0]], *rows])
    else:
        click.echo("Nobody is paired; see `pinfold gateway pair`.", err=True)


@command.command()
@click.argument("person", metavar="ID")
def unpair(person: str) -> None:
    """Shut a person out. Their run ends, and their buttons stop working."""
    from pinfold.channels import pairing

    for each in pairing.unpair(person):
        click.echo(one_line(f"Unpaired {each.name} ({each.person}) from {each.account}."))
