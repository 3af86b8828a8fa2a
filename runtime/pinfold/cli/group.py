"""The `pinfold` command. Each subcommand is imported only when it is used, which keeps start-up short."""

import importlib
import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pinfold.cli import options
from pinfold.cli.run_flags import model_and_budget
from pinfold.cli.startup import importing

_COMMANDS = (
    *("exec", "sandbox", "session", "changes", "jobs", "approvals"),
    *("policy", "init", "secret", "config", "provider", "audit", "doctor", "completions"),
    *("agent", "trees", "knowledge", "query", "plan", "run", "runs", "logs"),
    *("onboard", "web", "mcp", "hook", "gateway", "fleet"),
    *("service", "serve", "witness", "admin"),
)


def _on_terminal() -> bool:
    # The UI reads standard input and draws on standard error. With any stream redirected, nobody expects it.
    return all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM") != "dumb"


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self.no_args_is_help = not args and not _on_terminal()
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with importing():
            command: click.Command = importlib.import_module(f"pinfold.cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-C", "workspace", type=click.Path(path_type=Path), metavar="DIR", help="Use DIR as the workspace.")
@options.policies
@options.staged
@options.agent
@options.mode
@click.option("--resume", is_flag=False, flag_value="", metavar="[ID]", help="Go on with a session, or choose one.")
@model_and_budget
@click.version_option(package_name="pinfold", message="pinfold %(version)s")
@click.pass_context
def pinfold(ctx: click.Context, /, workspace: Path | None, **flags: Any) -> None:
    """Run AI agents with every tool call judged, confined and recorded.

    With no command, on a terminal, this opens the terminal UI. Options other than -C are the UI's.
    """
    ctx.obj = workspace
    if command := ctx.invoked_subcommand:
        # Ignoring one, such as --staged or --mode, would run the command with fewer limits than were asked for.
        for option in ctx.command.params:
            if option.name in flags and ctx.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
                ctx.fail(f"{option.opts[0]} before a command has no meaning; put it after `{command}`.")
    elif not _on_terminal():
        ctx.fail("Missing command. The terminal UI needs a terminal; elsewhere, use `pinfold exec`.")
    else:
        from pinfold.cli.terminal_ui import open_ui

        open_ui(workspace or Path(), flags)
