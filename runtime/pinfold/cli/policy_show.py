"""`pinfold policy show`."""

import json
import textwrap
from itertools import groupby
from pathlib import Path

import click

from pinfold.analysis.effective import Entry, Setting, effective
from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.gate.governance import Governance
from pinfold_authority.tables import BUILT_IN

_ENFORCERS = {"kernel": "the kernel", "proxy": "the proxy", "gate": "the gate only"}


@click.command("show")
@options.workspace
@options.policies
@options.as_json
@click.option("--no-built-in", is_flag=True, help="List only what policy files say.")
def command(workspace: Path, policies: tuple[Path, ...], as_json: bool, no_built_in: bool) -> None:
    """List every rule and setting in force, its source and what enforces it."""
    governance = Governance(workspace, policies)
    entries, settings = effective(governance)
    entries = [each for each in entries if not (no_built_in and each.role == BUILT_IN)]
    layers = [
        {"file": policy.name, "role": role}
        for role, found in (("grant", governance.layers.grants), ("ceiling", governance.layers.ceilings))
        for policy in found
    ]
    if as_json:
        lists = {"rules": [*map(_fields, entries)], "settings": [*map(_fields, settings)]}
        click.echo(json.dumps({"workspace": governance.workspace, "layers": layers, **lists}, default=str))
        return
    options.print_table([("workspace", governance.workspace), *((each["role"], each["file"]) for each in layers)])
    for kind, group in groupby(entries, lambda each: each.kind):
        table = list(group)
        click.echo(f"\n[{kind}]  enforced by {_ENFORCERS[table[0].enforced_by]}")
        options.print_table([_row(each) for each in table if each.role != BUILT_IN])
        _print_built_in([each for each in table if each.role == BUILT_IN])
    if settings:
        click.echo("\nsettings")
        options.print_table([_setting_row(each) for each in settings])


def _fields(item: Entry | Setting) -> dict[str, object]:
    return {**item._asdict(), "enforced_by": item.enforced_by}


def _row(entry: Entry) -> tuple[str, ...]:
    remarks = "; ".join(filter(None, (*entry.details, entry.reason)))
    return "", entry.verdict, entry.match or "(default)", f"{entry.layer}:{entry.line}", entry.role, remarks


def _setting_row(setting: Setting) -> tuple[str, ...]:
    remark = (
        "overridden by a stricter value" if setting.overridden else f"enforced by {_ENFORCERS[setting.enforced_by]}"
    )
    return "", f"{setting.key} = {setting.shown}", f"{setting.layer}:{setting.line}", setting.role, remark


def _print_built_in(entries: list[Entry]) -> None:
    """There are some hundreds, so those with one reason share a paragraph."""
    groups: dict[tuple[str, str], list[str]] = {}
    for each in entries:
        groups.setdefault((each.verdict, each.reason), []).append(one_line(each.match or ""))
    for (verdict, reason), matches in groups.items():
        click.echo(f"  {verdict:<5}  built-in: {reason or 'the default, where no file sets one'}")
        for line in textwrap.wrap(", ".join(matches), 100, break_long_words=False, break_on_hyphens=False):
            click.echo(f"         {line}")
