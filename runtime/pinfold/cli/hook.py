"""`pinfold hook`: put another agent's own calls under policy and the audit log."""

import json
import os
import shlex
import sys
import threading
from pathlib import Path
from typing import NoReturn

import click

from pinfold.base.errors import PinfoldError
from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.hooks import claude_settings

BLOCKED = 2  # to Claude Code, any other failure lets the call run


@click.group("hook")
def command() -> None:
    """Judge and record another agent's calls. This does not confine them."""


@command.command()
@click.option(
    "-C", "workspace", type=click.Path(path_type=Path), metavar="DIR", help="Use DIR, not Claude Code's project folder."
)
@options.policies
@click.option("--print", "show", is_flag=True, help="Print the settings that make Claude Code call this hook.")
@click.option("--install", is_flag=True, help="Add those settings to yours.")
@click.option(
    "--settings",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Install into FILE, not ~/.claude/settings.json.",
)
@click.pass_context
def claude(
    ctx: click.Context,
    workspace: Path | None,
    policies: tuple[Path, ...],
    show: bool,
    install: bool,
    settings: Path | None,
) -> None:
    """Be Claude Code's PreToolUse hook: read a call from standard input, judge it and record it.

    It prints a deny or an ask, and nothing for an allow. Any failure exits with 2, which blocks the call.
    """
    workspace = workspace or ctx.find_root().obj
    if (settings and not install) or (not (show or install) and os.isatty(0)):
        raise click.UsageError("Claude Code runs this by itself; set that up with --install, or see --print")
    if not (show or install):
        _judge(workspace, policies)
    from pinfold.gate.governance import Governance

    if policies:
        Governance(workspace or ".", policies)  # a file that does not load would block every call
    words = [os.path.abspath(sys.argv[0]), "hook", "claude", *(["-C", os.path.abspath(workspace)] if workspace else [])]
    line = shlex.join([*words, *(word for each in policies for word in ("--policy", os.path.abspath(each)))])
    if show:
        click.echo(json.dumps(claude_settings.settings_for(line), indent=2))
    if install:
        claude_settings.install(line, file := settings or claude_settings.user_file())
        options.tell(f"the hook is in {file}; it judges Claude Code's calls, and does not confine them")


def _block(cause: str) -> NoReturn:
    options.tell(f"blocked: {cause}")
    os._exit(BLOCKED)  # also from the timer's thread, and whatever the main one is stuck in


def _judge(workspace: Path | None, policies: tuple[Path, ...]) -> NoReturn:
    try:
        timer = threading.Timer(claude_settings.DEADLINE, _block, ["there was no verdict in time; try again"])
        timer.daemon = True
        timer.start()
        from pinfold.hooks.claude_calls import MAX_INPUT
        from pinfold.hooks.claude_host import answer

        if said := answer(sys.stdin.buffer.read(MAX_INPUT + 1), workspace, policies):
            sys.stdout.write(said)
            sys.stdout.flush()
    except BaseException as error:
        _block(one_line(str(error)) if isinstance(error, PinfoldError | OSError) else type(error).__name__)
    sys.exit(0)
