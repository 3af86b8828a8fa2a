"""`pinfold plan`."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import click

from pinfold.base.cancelling import cancel_on_signals
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.messages import Event
from pinfold.cli import options, run_flags
from pinfold.store.plans import Plans, holding

_EXIT_CODES = {"done": 0, "failed": 1}
_STOPPED = 3
_ENDINGS = {"succeeded": "done", "queued": "put back"}
_plan_id = click.argument("plan_id", metavar="ID")


def _plans(workspace: Path) -> Plans:
    return Plans(os.path.realpath(workspace))


def _print(plans: Plans, plan_id: str, as_json: bool, whole: bool = True) -> str:
    """Returns the plan's state."""
    from pinfold.plans import records

    plan = records.document(plans, plans.get(plan_id))
    click.echo(json.dumps(plan) if as_json else records.as_text(plan, whole=whole))
    return str(plan["state"])


@click.group("plan")
def command() -> None:
    """Keep plans, and run their steps until their checks pass."""


@command.command("list")
@options.workspace
@options.as_json
def list_plans(workspace: Path, as_json: bool) -> None:
    """List the workspace's plans, newest first."""
    from pinfold.plans import records

    with _plans(workspace) as plans:
        found = [records.document(plans, each) for each in plans.all()]
    if as_json:
        click.echo(json.dumps([{key: each[key] for key in ("id", "state", "created", "goal")} for each in found]))
    elif found:
        rows = [
            (p["id"], p["state"], records.tally(p), options.local_time(p["created"]), p["goal"][:80]) for p in found
        ]
        options.print_table([("ID", "STATE", "DONE", "CREATED", "GOAL"), *rows])
    else:
        options.tell("this workspace has no plans; see `pinfold plan create --help`")


@command.command()
@options.workspace
@options.as_json
@_plan_id
def show(workspace: Path, as_json: bool, plan_id: str) -> None:
    """Show a plan's steps, checks and evidence."""
    with _plans(workspace) as plans:
        _print(plans, plan_id, as_json)


@command.command()
@options.workspace
@options.policies
@options.as_json
@click.argument("file", type=click.Path(path_type=Path))
def create(workspace: Path, policies: tuple[Path, ...], as_json: bool, file: Path) -> None:
    """Store the plan in a TOML file, and print its id.

    \b
      schema = "pinfold.plan/v1"
      goal = "Round totals to the cent"
      [[steps]]
      id = "fix"
      task = "Fix the rounding in invoice.py"
      scope = ["invoice.py"]
      verify = ["pytest -q"]
    """
    from pinfold.gate.governance import Governance
    from pinfold.plans.shape import decode
    from pinfold.settings.secrets import StoreRedactor
    from pinfold.settings.toml_files import read_text
    from pinfold_authority.toml_text import load_toml

    text, governance = read_text(file), Governance(workspace, policies)
    try:
        plan = decode(load_toml(text)).cleaned(StoreRedactor.from_environment(os.environ).text)
    except (ValueError, RecursionError, ConfigError) as error:
        raise ConfigError(f"{file}: {error}") from None
    paths, marks = (os.path.abspath(file), os.path.realpath(file)), governance.authority.outside_paths()
    outside = any(mark.covers(path) for mark in marks for path in paths)
    with _plans(workspace) as plans:
        plan_id = plans.add(plan.encode(), [f"{paths[0]}, which policy marks as outside"] if outside else [])
        if as_json:
            _print(plans, plan_id, as_json)
        else:
            click.echo(plan_id)


@command.command()
@options.workspace
@options.policies
@options.agent
@run_flags.model
@click.option("--max-turns", type=run_flags.COUNT, metavar="N", help="Stop each try after N replies from the model.")
@click.option("--parallel", type=click.IntRange(1, 8), default=4, metavar="N", help="Steps in a wave (default 4).")
@click.option("--retry", is_flag=True, help="Give failed and cancelled steps fresh tries.")
@click.option("--on-ask", type=click.Choice(["prompt", "deny"]), help="The default is prompt on a terminal.")
@options.as_json
@_plan_id
def run(workspace: Path, as_json: bool, retry: bool, plan_id: str, **flags: Any) -> None:
    """Run a plan's unfinished steps, under your policy as it is now.

    Exit codes: 0 done, 1 a step failed, 2 bad usage or configuration, 3 stopped with steps left.
    """
    from pinfold.plans import records

    with _plans(workspace) as plans:
        plan_id = plans.get(plan_id).id
        with holding(plan_id):
            if retry:
                records.retry(plans, plan_id)
        if any(item.state in ("queued", "running") for item in plans.items(plan_id).values()):
            with suppress(asyncio.CancelledError, KeyboardInterrupt):
                asyncio.run(_run(workspace, plan_id, flags))
        state = _print(plans, plan_id, as_json, whole=False)
    if state != "done":
        options.tell(f"to go on: pinfold plan run {'--retry ' * (state != 'todo')}{plan_id}")
    sys.exit(_EXIT_CODES.get(state, _STOPPED))


async def _run(workspace: Path, plan_id: str, flags: Mapping[str, Any]) -> None:
    from pinfold.agent.defaults import configured_budget
    from pinfold.cli.asking import approver_for
    from pinfold.cli.progress import Progress
    from pinfold.plans.steps import Means
    from pinfold.plans.tools import plan_tools
    from pinfold.session.models import model_of, open_under
    from pinfold.session.session import Session

    progress, approver = Progress(sys.stderr), approver_for(flags["on_ask"])
    cancel_on_signals((signal.SIGINT, signal.SIGTERM))

    def on_event(event: Event) -> None:
        if event.kind == "step":
            progress.line(f"step {event.data['id']}: {_ENDINGS.get(event.data['state'], event.data['state'])}")
        else:
            progress(event)

    on_ask = approver and progress.pausing(approver)
    session = Session(workspace, flags["policies"], on_ask=on_ask, agent=flags["agent"], entry="cli")
    budget = configured_budget()
    budget = budget._replace(turns=flags["max_turns"] or budget.turns)
    async with aclosing(open_under(session._governance, *model_of(session._charter, flags))) as provider, session:
        await session._gate.toolbox.load()
        for tool in plan_tools(session, Means(provider, budget, on_event, flags["parallel"])):
            session._gate.toolbox.supply(tool)
        if not any(spec.name == "plan.run" for spec in session._gate.specs()):
            raise ConfigError("policy or the agent's definition rules out plan.run or agent.spawn; allow both")
        try:
            result = await session.call("plan.run", id=plan_id)
        finally:
            progress(Event("end", {}))
    if not result.output.startswith(f"plan {plan_id}:"):  # it never came to the steps
        raise PinfoldError(result.output)


@command.command()
@options.workspace
@options.as_json
@_plan_id
def cancel(workspace: Path, as_json: bool, plan_id: str) -> None:
    """Cancel a plan's unfinished steps, and end those that are running."""
    from pinfold.plans import records

    with _plans(workspace) as plans:
        records.cancel(plans, plans.get(plan_id).id)
        _print(plans, plan_id, as_json, whole=False)


@command.command()
@options.workspace
@_plan_id
def remove(workspace: Path, plan_id: str) -> None:
    """Delete a plan with its evidence. The audit log keeps its calls."""
    with _plans(workspace) as plans:
        plans.remove(plans.get(plan_id).id)
