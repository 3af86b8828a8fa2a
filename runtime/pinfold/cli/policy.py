"""`pinfold policy`."""

import importlib
import json
from pathlib import Path

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line, well_formed
from pinfold.cli import options
from pinfold_authority.verdicts import KINDS, Decision, Kind, strictest


class _Subcommands(click.Group):
    """Each but `explain` has a module of its own, `policy_NAME`, which is imported only when it is used."""

    _LATE = ("show", "check", "test", "diff", "replay", "learn", "import", "marks")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._LATE]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._LATE:
            return self.commands.get(cmd_name)
        found: click.Command = importlib.import_module(f"pinfold.cli.policy_{cmd_name}").command
        return found


@click.group("policy", cls=_Subcommands)
def command() -> None:
    """See what policy decides, and why."""


# With no short help option, a target such as `-rf` or `-h` is not mistaken for one.
@command.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@options.workspace
@options.policies
@options.as_json
@click.option("--tainted", is_flag=True, help="Judge as in a session that has taken in outside content.")
@click.option("--argument", "given", multiple=True, metavar="NAME=VALUE", help="A tool's argument: JSON, or else text.")
@click.argument("kind", type=click.Choice(KINDS), metavar="KIND")
@click.argument("target")
def explain(
    workspace: Path,
    policies: tuple[Path, ...],
    as_json: bool,
    tainted: bool,
    given: tuple[str, ...],
    kind: Kind,
    target: str,
) -> None:
    """Print the verdict on TARGET, running nothing.

    KIND is read, write, shell, net or tool. TARGET is a path, a quoted command line, HOST:PORT or a tool's name.
    Put -- before a TARGET that looks like one of these options.
    """
    from pinfold.gate.governance import Governance
    from pinfold.gate.toolbox import with_defaults

    if given and kind != "tool":
        raise ConfigError(
            f"only a tool has arguments; remove --argument, or explain a tool in place of a {kind} target"
        )
    arguments = _arguments(given)
    governance = Governance(workspace, policies)
    authority = governance.authority.after_taint() if tainted else governance.authority
    try:
        if given:
            decisions: tuple[Decision, ...] = (authority.judge_tool(target, with_defaults(target, arguments)),)
        else:
            decisions = authority.judge(kind, target, governance.resolve)
    except ValueError as error:
        raise ConfigError(f"cannot judge that {kind} target: {error}") from None
    decision = strictest(decisions)
    if as_json:
        click.echo(json.dumps({**_fields(decision), "parts": [_fields(each) for each in decisions]}))
        return
    click.echo(decision.verdict)
    for name, value in _fields(decision).items():
        if name not in ("verdict", "kind"):
            click.echo(f"  {name + ': ':<10}{one_line(value)}")
    if len(decisions) > 1:
        click.echo("  parts:")
        for each in decisions:
            click.echo(f"    {each.verdict:<6}{each.kind:<6}{one_line(each.target)}  ({one_line(each.rule)})")


def _arguments(given: tuple[str, ...]) -> dict[str, object]:
    arguments: dict[str, object] = {}
    for each in given:
        name, equals, text = each.partition("=")
        if not (name and equals) or name in arguments:
            raise ConfigError(f"--argument {each[:80]!r}: give each name once, as in --argument amount=20")
        try:
            arguments[name] = json.loads(text, parse_constant=str)  # NaN and Infinity are not JSON
        except (ValueError, RecursionError):
            arguments[name] = text
    return arguments


def _fields(decision: Decision) -> dict[str, str]:
    fields = {name: well_formed(str(value)) for name, value in decision._asdict().items()}
    fields["second_person"] = ", ".join(decision.second_person)
    del fields["after_taint"], fields["by_taint"]
    return {name: value for name, value in fields.items() if value or name not in ("approval", "second_person")}
