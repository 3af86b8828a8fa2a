"""`pinfold policy learn`."""

import json
import os
from datetime import datetime
from pathlib import Path

import click

from pinfold.analysis.learn import learn
from pinfold.analysis.recorded import Choice, recorded_calls
from pinfold.base.errors import ConfigError
from pinfold.cli import audit_options, options
from pinfold.gate.governance import Governance


@click.command("learn")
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
    """Draft the narrowest grant file from recorded sessions.

    Prints it and applies nothing. A SESSION is an id or its beginning; with none, all of the workspace's are used.
    The draft holds what your standing policy, with each --policy, does not allow yet.
    """
    here = os.path.realpath(workspace)
    calls = recorded_calls(Choice(sessions, None if sessions else here, since, until))
    places = {call.workspace or here for call in calls}
    if len(places) > 1:
        raise ConfigError("those sessions ran in different workspaces; draft a file for each workspace")
    draft = learn(calls, Governance(places.pop(), policies))
    if as_json:
        rules = [
            {"kind": rule.kind, "match": rule.match, "after_taint": rule.after_taint, "why": why}
            for rule, why in draft.rules.items()
        ]
        left_out = [each._asdict() for each in draft.left_out]
        click.echo(json.dumps({"sessions": draft.sessions, "policy": draft.text, "rules": rules, "left_out": left_out}))
    else:
        click.echo(draft.text.encode(), nl=False)
        options.tell(f"{len(draft.rules)} rule(s) drafted, {len(draft.left_out)} left out; nothing was applied")
