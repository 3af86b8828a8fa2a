"""`pinfold trees`."""

import json
from pathlib import Path

import click

from pinfold.base.text import one_line
from pinfold.cli import options
from pinfold.trees import inventory


@click.group("trees")
def command() -> None:
    """Find and make agents' file trees on the host."""


def _print_tree(tree: inventory.Tree, as_json: bool) -> None:
    click.echo(json.dumps(tree._asdict()) if as_json else one_line(tree.folder))


@command.command("list")
@options.workspace
@options.as_json
def list_trees(workspace: Path, as_json: bool) -> None:
    """List the trees, with their folders."""
    found = inventory.list_trees(str(workspace))
    if as_json:
        click.echo(json.dumps([tree._asdict() for tree in found]))
    elif found:
        options.print_table(found)
    else:
        options.tell("there are no trees yet; an agent gets its own when it first runs")


@command.command()
@click.argument("name")
@options.workspace
@options.as_json
def path(name: str, workspace: Path, as_json: bool) -> None:
    """Print the folder of a tree. NAME is the tree's name, or an agent's id."""
    _print_tree(inventory.find_tree(name, str(workspace)), as_json)


@command.command()
@click.argument("name")
@options.as_json
def create(name: str, as_json: bool) -> None:
    """Make a tree, and print its folder. For one that accounts share, this takes root, and sets its permissions."""
    _print_tree(inventory.create_tree(name), as_json)
