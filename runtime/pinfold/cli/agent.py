"""`pinfold agent`."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line, printable
from pinfold.cli import options
from pinfold.definitions.artifact import write_artifact
from pinfold.definitions.compiled import CompiledAgent
from pinfold.definitions.compiler import check_agent, compile_agent, survey
from pinfold.definitions.doubts import doubts
from pinfold.definitions.errors import DefinitionError
from pinfold.definitions.manifest import manifest
from pinfold.trees.lending import require_lent


@click.group("agent")
def command() -> None:
    """List, inspect, check and build agent definitions.

    AGENT is a short name such as coder, an id, or the path of a TOML file.
    """


@command.command("list")
@options.workspace
@options.as_json
def list_agents(workspace: Path, as_json: bool) -> None:
    """List the shipped agents, and those of the host, the user and the project."""
    listed, errors = survey(os.fspath(workspace))
    if as_json:
        click.echo(json.dumps([each._asdict() for each in listed]))
    else:
        rows = [(each.name, each.id, each.role, each.source, each.description) for each in listed]
        options.print_table([("NAME", "ID", "ROLE", "SOURCE", "DESCRIPTION"), *rows])
    for error in errors:
        options.tell(f"left out: {error}")


@command.command()
@options.workspace
@options.as_json
@click.argument("agent")
def show(workspace: Path, as_json: bool, agent: str) -> None:
    """Print an agent's rights, with every layer applied."""
    compiled = compile_agent(_reference(agent), os.fspath(workspace))
    if as_json:
        click.echo(json.dumps({**manifest(compiled), "files": compiled.files}))
        return
    options.print_table([(key, value) for key, value in _summary(compiled) if value])
    for title, text in (*((f"Ceiling: {n}", t) for n, t in compiled.ceilings), ("Instructions", compiled.instructions)):
        if text:
            click.echo(f"\n{one_line(title)}\n" + "\n".join(f"  {x}" for x in printable(text).splitlines()))


def _summary(agent: CompiledAgent) -> Iterator[tuple[str, str]]:
    rights = manifest(agent)
    for key in ("name", "id", "version", "address", "description", "role", "speciality", "owner", "provider", "model"):
        yield key, rights[key]
    yield "extends", ", ".join(agent.bases)
    yield "lifetime", agent.lifetime
    yield "spawn depth", str(agent.spawn_depth)
    yield "tools", ", ".join(rights["tools"]["admitted"]) or "none"
    yield "forbidden", ", ".join(rights["tools"]["forbidden"])
    yield "budget", ", ".join(f"{key} {amount:,}" for key, amount in rights["budget"].items())
    yield "context", ", ".join(agent.context_files)
    for name, tree, write in agent.shared:
        yield "shared", f"/shared/{name} is {tree} ({'write' if write else 'read'})"
    yield "knowledge", ", ".join(f"{name} ({right})" for name, right in rights["knowledge"].items())
    yield "result", "" if agent.result_schema is None else "JSON that meets a schema; --json prints it"
    yield from (("file", file) for file in agent.files)


@command.command()
@options.workspace
@options.as_json
@click.argument("agent")
def check(workspace: Path, as_json: bool, agent: str) -> None:
    """Compile an agent and print its address. Exits 2 if it is refused.

    Given a layer's file, it compiles the agent that the layer narrows.
    """
    try:
        compiled = check_agent(_reference(agent), os.fspath(workspace))
    except DefinitionError as error:
        if not as_json:
            raise
        fault: dict[str, Any] = {key: getattr(error, key) for key in ("file", "line", "code", "problem")}
        click.echo(json.dumps({"ok": False, "error": fault}))
        sys.exit(error.exit_code)
    notes = [*doubts(compiled, os.path.realpath(workspace))]
    try:
        require_lent(compiled.project, compiled.shared, compiled.knowledge)
    except ConfigError as error:
        notes.append(f"it will not run yet: {error}")
    if as_json:
        click.echo(json.dumps({"ok": True, "id": compiled.id, "address": compiled.address, "notes": notes}))
        return
    click.echo(f"ok {compiled.id} {compiled.address}")
    for note in notes:
        options.tell(f"note: {note}")


@command.command()
@options.workspace
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, metavar="OUT", help="The file to write."
)
@click.option("--interface", default="cli", metavar="A,B", help="How it may be run: cli (the default), mcp, or both.")
@click.argument("agent")
def build(workspace: Path, output: Path, interface: str, agent: str) -> None:
    """Write an agent as one executable file, and print its address."""
    compiled = compile_agent(_reference(agent), os.fspath(workspace))
    write_artifact(output, compiled, (name.strip() for name in interface.split(",")))
    click.echo(compiled.address)


@command.command("run-artifact", hidden=True)
@click.argument("file")
@click.argument("arguments", nargs=-1)
def run_artifact(file: str, arguments: tuple[str, ...]) -> None:
    """What an artifact's first lines call."""
    from pinfold.cli.artifact import run

    run(Path(file), arguments)


def _reference(agent: str) -> str | Path:
    """A file of another ending is a file too, but none can stand in for a name or an id."""
    return Path(agent) if "." in agent and "@" not in agent and os.path.isfile(agent) else agent
