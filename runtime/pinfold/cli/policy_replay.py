"""`pinfold policy replay`."""

import json
import os
from datetime import datetime
from pathlib import Path

import click

from pinfold.analysis.drafts import shortened
from pinfold.analysis.recorded import Call, Choice, recorded_calls
from pinfold.analysis.replay import replay
from pinfold.base.text import one_line
from pinfold.cli import audit_options, options


@click.command("replay")
@options.workspace
@options.policies
@audit_options.period
@options.as_json
@click.argument("sessions", nargs=-1, metavar="[SESSION]...")
def command(
    workspace: Path,
    policies: tuple[Path, ...],
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
    sessions: tuple[str, ...],
) -> None:
    """Show which recorded calls would be judged differently now.

    Name a new grant file with --policy. A SESSION is an id or its beginning; with none, all of the workspace's are
    used. Runs nothing. Exits 1 if any verdict differs.
    """
    for each in sessions:
        if os.path.isfile(each):
            raise click.UsageError(f"{one_line(each)} is a file, not a session; put --policy before it")
    choice = Choice(sessions, None if sessions else os.path.realpath(workspace), since, until)
    same, changed, unjudged = replay(recorded_calls(choice), policies)
    if as_json:
        names = ("kind", "target", "verdict", "rule", "layer", "reason")
        document = {
            "same": same,
            "changed": [{**_fields(call), **{name: getattr(now, name) for name in names}} for call, now in changed],
            "unjudged": [{**_fields(call), "reason": reason} for call, reason in unjudged],
        }
        click.echo(json.dumps(document))
    else:
        for call, now in changed:
            click.echo(one_line(f"{call.field('verdict')} -> {now.verdict}  {_described(call)}"))
            click.echo(one_line(f"  {now.kind} {shortened(now.target)}: {now.reason} ({now.rule}, {now.layer})"))
        for call, reason in unjudged:
            click.echo(one_line(f"not judged  {_described(call)}"))
            click.echo(one_line(f"  {shortened(reason)}"))
        click.echo(f"{len(changed)} judged differently, {same} the same, {len(unjudged)} not judged")
    if changed:
        raise SystemExit(1)


def _fields(call: Call) -> dict[str, object]:
    fields = {name: call.field(name) for name in ("session", "call", "time", "tool")}
    return {**fields, "tainted": call.tainted, "was": call.field("verdict"), "was_rule": call.field("rule")}


def _described(call: Call) -> str:
    subject = shortened(call.line or (call.asked[0].target if call.asked else ""))
    return f"{call.field('time')[:19]}Z  {call.field('session')}  {call.field('tool')}  {subject}".rstrip()
