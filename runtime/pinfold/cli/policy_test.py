"""`pinfold policy test`."""

import json
from pathlib import Path

import click

from pinfold.analysis.expectations import Trial, load_cases, try_cases
from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.gate.governance import Governance


@click.command("test")
@options.workspace
@options.policies
@options.as_json
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE...")
def command(workspace: Path, policies: tuple[Path, ...], as_json: bool, files: tuple[Path, ...]) -> None:
    """Hold the policy to a file of expected verdicts.

    Runs nothing. Exits 0 if every case holds, 1 if one does not, and 2 if a file is empty or wrong.

    \b
        version = 1
        [[case]]
        shell = "git push --force"
        expect = "deny"
    """
    trials = try_cases([case for file in files for case in load_cases(file)], Governance(workspace, policies))
    failed = [trial for trial in trials if not trial.passed]
    passed = len(trials) - len(failed)
    if as_json:
        click.echo(json.dumps({"passed": passed, "failed": len(failed), "cases": [*map(_fields, trials)]}))
    else:
        for case, decision in failed:
            name = f"{case.name}: " * bool(case.name)
            subject = f"{name}{case.kind} {case.target}" + " (tainted)" * case.tainted
            expected = case.expect + f" by {case.rule}" * bool(case.rule)
            click.echo(one_line(f"{case.file}:{case.line}: {subject}: expected {expected}, got {decision.verdict}"))
            click.echo(one_line(f"  {decision.reason} ({decision.rule}, {decision.layer})"))
        click.echo(f"{passed} passed, {len(failed)} failed")
    if failed:
        raise SystemExit(1)


def _fields(trial: Trial) -> dict[str, object]:
    case = {name: getattr(trial.case, name) for name in ("file", "line", "name", "kind", "target", "tainted", "expect")}
    decision = {name: getattr(trial.decision, name) for name in ("verdict", "rule", "layer", "reason")}
    return {**case, **decision, "passed": trial.passed}
