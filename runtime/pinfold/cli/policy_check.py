"""`pinfold policy check`."""

import json
from pathlib import Path

import click

from pinfold.analysis.check import check
from pinfold.analysis.problems import SEVERITIES
from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.gate.governance import Governance


@click.command("check")
@options.workspace
@options.policies
@options.as_json
@click.option(
    "--ignore",
    type=click.Choice(list(SEVERITIES)),
    multiple=True,
    metavar="CODE",
    help="Leave out the problems with this code. May be repeated.",
)
@click.argument("files", nargs=-1, type=click.Path(path_type=Path), metavar="[FILE]...")
def command(
    workspace: Path, policies: tuple[Path, ...], as_json: bool, ignore: tuple[str, ...], files: tuple[Path, ...]
) -> None:
    """Find dead, shadowed and dangerously wide rules.

    Checks every policy file in force, and each FILE as a further grant file. Exits 1 if there is a warning, and 2 if
    a file does not load.
    """
    # A ceiling in force is checked as what it is, even when it is named, as a commit hook would.
    ceilings = {Path(each.name).resolve() for each in Governance(workspace, ()).layers.ceilings} if files else set()
    governance = Governance(workspace, (*policies, *(file for file in files if file.resolve() not in ceilings)))
    problems = [each for each in check(governance) if each.code not in ignore]
    checked = [each.name for each in (*governance.layers.grants, *governance.layers.ceilings)]
    warnings = sum(each.severity == "warning" for each in problems)
    if as_json:
        listed = [{**each._asdict(), "severity": each.severity} for each in problems]
        click.echo(json.dumps({"files": checked, "problems": listed}))
    else:
        for each in problems:
            click.echo(one_line(f"{each.file}:{each.line}: {each.severity} [{each.code}] {each.rule}: {each.message}"))
            click.echo(one_line(f"  {each.remedy}"))
        click.echo(f"{warnings} warning(s) and {len(problems) - warnings} note(s) in {len(checked)} file(s)")
    if warnings:
        raise SystemExit(1)
