"""`pinfold sandbox`: any program under the gate, the sandbox and the audit log."""

from typing import Any

import click

from pinfold.cli import options
from pinfold.cli.attached import FAILED, run_program


class _Command(click.Command):
    """Every other exit code belongs to the program, so bad usage too must exit with FAILED."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(FAILED)


@click.command("sandbox", cls=_Command, context_settings={"allow_interspersed_args": False})
@options.workspace
@options.policies
@options.on_ask
@options.staged
@options.publish
@click.option("--profile", metavar="NAME", help="Set up for another agent's CLI: claude or codex.")
@click.option("--read", multiple=True, metavar="PATH", help="Ask to read a closed path in this run.")
@click.option("--write", multiple=True, metavar="PATH", help="Ask to write a closed path in this run.")
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(**given: Any) -> None:
    """Run a program in the sandbox.

    Exits with the program's own code; with 126 if policy refused it, and with 125 if Pinfold failed.
    """
    run_program(**given)
