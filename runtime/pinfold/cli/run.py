"""`pinfold run`: run a workflow."""

import asyncio
import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pinfold.agent.defaults import MODEL_OPTIONS
from pinfold.base.cancelling import cancel_on_signals
from pinfold.base.errors import ConfigError
from pinfold.base.ids import new_id
from pinfold.base.text import one_line, printable
from pinfold.cli import options
from pinfold.cli.asking import approver_for
from pinfold.cli.exec import budget_from, run_options
from pinfold.store.database import Database
from pinfold.store.sessions import find_session
from pinfold.store.workflows import Runs, RunSpec
from pinfold.workflows.command_line import help_for, parse_arguments
from pinfold.workflows.places import locate
from pinfold.workflows.sequels import sequel

if TYPE_CHECKING:
    from pinfold.session.session import Session
    from pinfold.workflows.running import Run

_EXIT_CODES = {"succeeded": 0, "failed": 1}
_STOPPED = 3


@click.command("run", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@options.workspace
@options.policies
@options.mode
@click.option("--session", metavar="ID", help="Start it from this session, confined to that session's rights.")
@click.option("--here", is_flag=True, help="Hand that session over to the workflow.")
@click.option("--confined", is_flag=True, help="Run the file's own Python in the sandbox too.")
@click.option("--continue", "continues", is_flag=True, help="Reuse the stages of this file's latest run.")
@click.option("--from", "earlier", metavar="RUN", help="Like --continue, for this run.")
@click.option("--redo", multiple=True, metavar="STAGE", help="Continue, but do this stage again. May be repeated.")
@click.option("--done", multiple=True, nargs=2, metavar="STAGE JSON", help="Continue as if it had returned this.")
@click.option("--schema", is_flag=True, help="Print its name, description, events and arguments as JSON.")
@run_options
@click.option("-h", "--help", "wants_help", is_flag=True, help="Show this message, or after FILE its arguments.")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="FILE [ITS OPTIONS]...")
@click.pass_context
def command(ctx: click.Context, /, words: tuple[str, ...], **flags: Any) -> None:
    """Run a workflow: a Python file, or the name of a saved one.

    Its arguments are options; put those that share a name with one below after --. Unless it is confined, the file
    runs with your rights, as any script does. Exit codes: 0 done, 1 failed, 2 bad usage or configuration, 3 stopped.
    """
    if not words and flags["wants_help"]:
        click.echo(ctx.get_help())
        return
    if not words or words[0].startswith("-"):
        raise click.UsageError(f"{one_line(words[0])} is no option of this command" if words else "Missing FILE.")
    printed: list[str] = []
    runs: list[Run] = []
    with suppress(KeyboardInterrupt, asyncio.CancelledError), redirect_stdout(sys.stderr):
        printed.append(asyncio.run(_run(_spec(words[0], flags), words[1:], flags, runs)))
    if any(printed):
        click.echo(printed[0])
    elif runs:
        _report(runs[0].record, flags["as_json"], runs[0].misused)
    else:
        options.tell("interrupted before the run began")
        sys.exit(_STOPPED)


def _spec(file: str, flags: Mapping[str, Any]) -> RunSpec:
    stored = find_session(flags["session"]) if flags["session"] is not None else None
    workspace = stored.workspace if stored else os.path.realpath(flags["workspace"])
    confined, session = flags["confined"] or bool(stored), stored.id if stored else ""
    spec = RunSpec(workspace, locate(file, workspace), {}, confined, session, flags["here"])
    if flags["continues"] or flags["earlier"] is not None or flags["redo"] or flags["done"]:
        spec = sequel(spec, flags["earlier"], given=False)
    if spec.here and not spec.session:
        raise ConfigError("--here hands a session over; name it with --session ID")
    return spec


def _root(spec: RunSpec, flags: dict[str, Any]) -> "Session":
    """A continued run keeps its policy files and mode, and its model unless the flags name another."""
    from pinfold.session.entry_points import EntryPoint
    from pinfold.session.session import ParkingSession, Session

    before = spec.started_with or {}
    stored = find_session(spec.session).model_options if spec.session else {}
    stored = before.get("model") or stored
    if not flags["base_url"] and flags["provider"] in (None, stored.get("provider")):
        flags.update({name: flags[name] or stored.get(name) for name in MODEL_OPTIONS})
    flags["on_ask"] = flags["on_ask"] or stored.get("on_ask")
    flags["policies"] = list(dict.fromkeys([*before.get("policies", ()), *map(os.path.abspath, flags["policies"])]))
    flags["mode"] = flags["mode"] or before.get("mode")
    parks = flags["on_ask"] == "park"
    return (ParkingSession if parks else Session)(
        spec.workspace,
        [*map(Path, flags["policies"])],
        on_ask=None if parks else approver_for(flags["on_ask"]),
        resume=spec.session or None,
        entry=EntryPoint("cli" if spec.session else "workflow"),
        mode=flags["mode"],
        publish=flags["publish"],
    )


async def _run(spec: RunSpec, words: Sequence[str], flags: dict[str, Any], started: "list[Run]") -> str:
    """Returns what to print in place of a run, if anything."""
    from pinfold.session.models import model_of, open_under
    from pinfold.workflows.confined import describe_confined
    from pinfold.workflows.journal import Rulings
    from pinfold.workflows.loading import checked_arguments
    from pinfold.workflows.models import Models
    from pinfold.workflows.own_code import load_own
    from pinfold.workflows.running import Run, idle_loan, protect, stand_in

    cancel_on_signals()
    budget, root, run_id = budget_from(flags), _root(spec, flags), new_id()
    definition = None if spec.confined else load_own(spec.file)
    if definition:
        protect(root, spec.file)
    with closing(Database()) as database:
        line = Runs(database).line_of(spec.continues) if spec.continues else run_id
    if not spec.session:  # so that the audit log has all of a run and its sequels under one id
        root._id = line
    async with root:
        if spec.session and not spec.here:
            stand_in(root, line)
        if words or flags["wants_help"] or flags["schema"]:
            about = definition.describe() if definition else await describe_confined(root, spec.file)
            if flags["wants_help"] or flags["schema"]:
                return json.dumps(about) if flags["schema"] else help_for(about)
            given = spec._replace(arguments=parse_arguments(about, words))
            spec = sequel(given, spec.continues, given=True) if spec.continues else given
        if definition:
            checked_arguments(definition, spec.arguments, by_event=False)
        chosen = {name: flags[name] for name in (*MODEL_OPTIONS, "on_ask") if flags[name]}
        spec = spec._replace(started_with={"policies": flags["policies"], "mode": flags["mode"], "model": chosen})
        models = Models(lambda: open_under(root._governance, *model_of(root._charter, flags)))
        with ExitStack() as held:
            loan = held.enter_context(idle_loan(root)) if spec.here else None
            how: dict[str, Any] = {"rulings": Rulings(flags["redo"], _results(flags["done"])), "watcher": _show}
            started.append(Run(root, spec, definition, models, budget, run_id=run_id, loan=loan, **how))
            await started[0].perform()
    options.tell_of_stage(root.stage_id)
    return ""


def _results(done: Sequence[tuple[str, str]]) -> dict[str, Any]:
    try:
        return {name: json.loads(text) for name, text in done}
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the result after --done is not JSON ({error}); write null if there is none") from None


def _show(kind: str, text: str) -> None:
    if kind != "end":
        with suppress(OSError):
            click.echo(f"{kind:7} {one_line(text)}", err=True)


def _report(record: Mapping[str, Any], as_json: bool, misused: bool) -> None:
    result = record["result"] if record["presented"] is None else record["presented"]
    if as_json:
        click.echo(json.dumps(record))
    elif result is not None:
        text = result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False)
        click.echo(printable(text).removesuffix("\n"))
    if record["status"] != "succeeded":
        options.tell(f"{record['status']}: {record['reason']}")
        if not misused:
            options.tell(f"to go on, run it again with --from {record['id']}")
    sys.exit(ConfigError.exit_code if misused else _EXIT_CODES.get(record["status"], _STOPPED))
