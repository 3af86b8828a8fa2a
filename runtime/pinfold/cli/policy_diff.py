"""`pinfold policy diff`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pinfold.base.text import one_line, well_formed
from pinfold.cli import options

if TYPE_CHECKING:
    from pinfold_authority.inclusion.compare import Widening
    from pinfold_authority.verdicts import Decision


@click.command("diff")
@options.workspace
@options.as_json
@click.option("--ceiling", is_flag=True, help="Compare two ceilings, whatever is granted beneath them.")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.pass_context
def command(ctx: click.Context, workspace: Path, as_json: bool, ceiling: bool, old: Path, new: Path) -> None:
    """Show what the grant file NEW allows and OLD does not.

    Exits 0 if there is nothing, and 1 if there is, or if that cannot be decided.
    """
    from pinfold.analysis.diff import diff_ceilings, diff_grants

    wider, undecided = (diff_ceilings if ceiling else diff_grants)(workspace, old, new)
    if as_json:
        click.echo(json.dumps({"wider": [*map(_fields, wider)], "undecided": [*map(well_formed, undecided)]}))
    else:
        for each in wider:
            click.echo(one_line(f"wider: {_question(each)}"))
            click.echo(f"  {one_line(each.note)}")
            for side, decision in (("old", each.old), ("new", each.new)):
                if decision:
                    click.echo("  " + one_line(f"{side}: {decision.rule}  ({decision.layer})"))
        for doubt in undecided:
            click.echo(f"undecided: {one_line(doubt)}")
        if not wider and not undecided:
            click.echo(one_line(f"{new} allows nothing that {old} does not"))
    ctx.exit(1 if wider or undecided else 0)


def _question(widening: "Widening") -> str:
    """For a rule table, the words to give `policy explain`."""
    words = ["--tainted"] * widening.tainted
    for name, value in (widening.arguments or {}).items():
        words += ["--argument", f"{name}={json.dumps(value)}"]
    return shlex.join([*words, widening.kind, widening.target])


def _fields(widening: "Widening") -> dict[str, Any]:
    fields: dict[str, Any] = {name: well_formed(getattr(widening, name)) for name in ("kind", "target", "note")}
    if widening.old and widening.new:
        fields |= {"old": _decision(widening.old), "new": _decision(widening.new)}
    if widening.tainted:
        fields["tainted"] = True
    if widening.arguments is not None:
        fields["arguments"] = widening.arguments
    return fields


def _decision(decision: "Decision") -> dict[str, str]:
    return {name: well_formed(str(getattr(decision, name))) for name in ("verdict", "rule", "layer")}
