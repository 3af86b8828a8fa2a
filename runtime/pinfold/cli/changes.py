"""`pinfold changes`: review, apply and discard what staged sessions wrote."""

import asyncio
import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

import click

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.text import one_line, printable
from pinfold.cli import options
from pinfold.cli.asking import approver_for
from pinfold.cli.fleet import fleet_options, is_named, reach
from pinfold.gate.changes import Applied, Changes
from pinfold.settings import locations
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.staging import compare, git_files, store
from pinfold_sandbox.staging.compare import Change
from pinfold_sandbox.staging.store import Stored

_MAX_LINES = 20
_id_and_paths = click.argument("words", nargs=-1, metavar="[ID] [PATH]...")
_id = click.argument("stage_id", required=False, metavar="[ID]")


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SandboxError as error:
            raise PinfoldError(str(error)) from None


@click.group("changes", cls=_Group)
def command() -> None:
    """Review, apply and discard what `--staged` runs wrote.

    ID names a stage, its session, or a fleet's job. Without it, the workspace's latest stage is meant.
    """


@command.command("list")
@options.workspace
@options.as_json
@click.option("--all", "everywhere", is_flag=True, help="List the stages of every workspace.")
@_id
@fleet_options
def list_stages(workspace: Path, as_json: bool, everywhere: bool, stage_id: str | None) -> None:
    """List the workspace's stages, latest first; or, with ID, the paths that one changes."""
    if stage_id is not None:
        stored = _find(stage_id) or _from_fleet(workspace, stage_id) or _named(stage_id)
        with _opened(stored, (), "read", must_lock=False) as changes:
            _print_paths(stored, changes, (), as_json)
        return
    stages, faults = _pending()
    for fault in faults:
        options.tell(fault)
    documents = [_summary(stored) for stored in stages if everywhere or _belongs(stored, workspace)]
    if as_json:
        click.echo(json.dumps(documents))
    elif not documents:
        options.tell("no staged changes; `--staged` on `exec` or `sandbox` makes some")
    else:
        columns = ("id", "state", "changes", "updated", "session", "workspace")
        rows = [[name.upper() for name in columns]]
        rows += [["-" if each[name] is None else one_line(str(each[name])) for name in columns] for each in documents]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@command.command()
@options.workspace
@options.policies
@options.as_json
@_id_and_paths
@fleet_options
def show(workspace: Path, policies: tuple[Path, ...], as_json: bool, words: tuple[str, ...]) -> None:
    """Print the changes as a patch that `git apply` accepts."""
    stored, paths = _choose(workspace, words)
    if stored is None:
        _nothing(as_json, changes=[])
    on_terminal = sys.stdout.isatty()
    with _opened(stored, policies, "read", must_lock=False) as changes:
        if as_json:
            _print_paths(stored, changes, paths, as_json)
            return
        try:
            for piece in changes.show(paths, binary=not on_terminal):
                sys.stdout.buffer.write(os.fsencode(printable(os.fsdecode(piece))) if on_terminal else piece)
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # a pager was closed
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@command.command()
@options.workspace
@options.policies
@options.on_ask
@options.as_json
@_id_and_paths
@fleet_options
def apply(
    workspace: Path, policies: tuple[Path, ...], on_ask: str | None, as_json: bool, words: tuple[str, ...]
) -> None:
    """Carry the changes, or those at the given paths, into the workspace.

    Exits 1, having changed nothing, if policy refuses one or you changed the same path meanwhile.
    """
    stored, paths = _choose(workspace, words)
    if stored is None:
        _nothing(as_json, ok=True, applied=[], remaining=0, conflicts={}, refusals={}, notes=[])
    with _opened(stored, policies, "apply") as changes:
        result = asyncio.run(changes.apply(paths, approver_for(on_ask)))
    if as_json:
        applied = [_document(step) for step in compare.essential(result.applied)]
        click.echo(json.dumps({"id": stored.id, "ok": result.ok, **result._asdict(), "applied": applied}))
    else:
        _report(stored, result)
    if not result.ok:
        sys.exit(1)


@command.command()
@options.workspace
@options.as_json
@_id
def discard(workspace: Path, as_json: bool, stage_id: str | None) -> None:
    """Throw a stage away."""
    stored = _latest(workspace) if stage_id is None else _named(stage_id)
    if stored is None:
        _nothing(as_json)
    with _opened(stored, (), "discard") as changes:
        changes.discard()
    click.echo(json.dumps({"id": stored.id}) if as_json else f"Discarded stage {stored.id}.")


def _nothing(as_json: bool, **fields: object) -> NoReturn:
    options.tell("this workspace has no staged changes")
    if as_json:
        click.echo(json.dumps({"id": None, **fields}))
    sys.exit(0)


def _pending() -> tuple[list[Stored], list[str]]:
    return store.pending(os.path.realpath(locations.state_path()))


def _belongs(stored: Stored, workspace: Path) -> bool:
    return stored.workspace == os.path.realpath(workspace)


def _latest(workspace: Path) -> Stored | None:
    if not workspace.is_dir():
        raise ConfigError(f"the workspace {workspace} is not a folder; name one that exists")
    stages, faults = _pending()
    if faults:  # the one that cannot be read may be the latest
        raise PinfoldError(f"{faults[0]}. Other stages can be named by their ID")
    return next((stored for stored in stages if _belongs(stored, workspace)), None)


def _find(word: str) -> Stored | None:
    return next((stored for stored in _pending()[0] if word in (stored.id, stored.session)), None)


def _named(word: str) -> Stored:
    if stored := _find(word):
        return stored
    raise ConfigError(f"there is no stage {word!r}; `pinfold changes list --all` shows them")


def _from_fleet(workspace: Path, word: str) -> Stored | None:
    """A job's patch becomes a stage here, and from then on is treated as any other."""
    could_be_a_job = re.fullmatch("[0-9a-f]{12}", word) and not os.path.lexists(workspace / word)
    remote = reach() if could_be_a_job or is_named() else None
    return remote.stage(word, workspace, options.tell) if remote else None


def _choose(workspace: Path, words: Sequence[str]) -> tuple[Stored | None, Sequence[str]]:
    if words and (stored := _find(words[0]) or _from_fleet(workspace, words[0])):
        return stored, words[1:]
    if is_named():
        raise click.UsageError("name the fleet's job, as `pinfold jobs list` shows it")
    stored = _latest(workspace)
    return _named(words[0]) if words and not stored else stored, words


@contextlib.contextmanager
def _opened(stored: Stored, policies: Sequence[Path], doing: str, must_lock: bool = True) -> Iterator[Changes]:
    with stored.explaining(doing):
        try:
            if must_lock:
                stored.lock()
            elif not stored.try_lock():
                options.tell(f"stage {stored.id} is in use, so it may still change")
            elif stored.is_half_applied:
                options.tell(
                    f"applying stage {stored.id} was interrupted; run `pinfold changes apply {stored.id}` again"
                )
            yield Changes(stored, policies)
        finally:
            stored.unlock()


def _summary(stored: Stored) -> dict[str, object]:
    state, number = "in use", None
    try:
        if stored.try_lock():
            state = "interrupted" if stored.is_half_applied else "pending"
            number = compare.count(compare.find_changes(stored))
    except (SandboxError, OSError):
        state = "unreadable"
    finally:
        stored.unlock()
    updated = datetime.fromtimestamp(stored.used, UTC).astimezone().isoformat(timespec="seconds")
    about = {"session": stored.session, "workspace": stored.workspace, "mode": stored.mode, "updated": updated}
    return {"id": stored.id, "state": state, "changes": number, **about}


def _document(step: Change) -> dict[str, object]:
    node = step.new or step.old
    return {"path": step.path, "status": step.status, "type": node and node.kind}


def _lines(steps: list[Change]) -> list[str]:
    """One line for each change, and one for all the routine files of each `.git`."""
    lines = []
    for step in compare.essential(steps):
        parts = git_files.split(step.path)
        if parts and (step.is_folder or git_files.is_routine(step.path)):
            lines.append(f"{'git':9}{one_line(parts[0])}/")
        else:
            lines.append(f"{step.status:9}{one_line(step.path)}{'/' * step.is_folder}")
    return list(dict.fromkeys(lines))


def _print_paths(stored: Stored, changes: Changes, paths: Sequence[str], as_json: bool) -> None:
    steps, conflicts = changes.assess(paths)
    if as_json:
        documents = [_document(step) for step in compare.essential(steps)]
        click.echo(json.dumps({"id": stored.id, "changes": documents, "conflicts": conflicts}))
        return
    for line in (*_lines(steps), *(f"conflict {one_line(path)}" for path in conflicts)):
        click.echo(line)


def _report(stored: Stored, result: Applied) -> None:
    problems = [*(f"conflict: {path}: {why}" for path, why in result.conflicts.items()), *result.refusals.values()]
    more = [f"and {len(problems) - _MAX_LINES} more; --json lists them all"] * (len(problems) > _MAX_LINES)
    for line in (*result.notes, *problems[:_MAX_LINES], *more):
        options.tell(line)
    if not result.ok:
        remedy = "set your own changes aside" if result.conflicts else "get these approved or granted"
        options.tell(
            f"nothing was applied; {remedy}, or name the other paths: `pinfold changes apply {stored.id} PATH...`"
        )
        return
    for line in _lines(result.applied):
        click.echo(line)
    options.tell(
        f"stage {stored.id} is applied" + f" in part; changes left: {result.remaining}" * bool(result.remaining)
    )
