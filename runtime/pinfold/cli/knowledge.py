"""`pinfold knowledge`."""

import json
import os
import sys
from collections.abc import Sequence

import click

from pinfold.base.errors import ConfigError
from pinfold.base.text import printable
from pinfold.cli import options
from pinfold.knowledge import pages
from pinfold.knowledge.collection import ANY, Collection, all_collections, search
from pinfold.knowledge.index import Entry
from pinfold.knowledge.pages import Page


@click.group("knowledge")
def command() -> None:
    """Read and change the pages that agents keep. A PAGE is COLLECTION/SLUG."""


def _page(name: str) -> tuple[Collection, str]:
    collection, slash, slug = name.partition("/")
    if not slash:
        raise ConfigError(f"{name[:80]!r} does not name a page; write COLLECTION/SLUG")
    try:
        return Collection(collection), pages.check_slug(slug)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _chosen(name: str | None) -> list[Collection]:
    return all_collections() if name is None else [Collection(name)]


def _print_entries(found: Sequence[tuple[Collection, Entry]], as_json: bool, excerpts: bool) -> None:
    if as_json:
        rows = [
            {"collection": each.name, "slug": entry.slug, "description": entry.description, "tainted": entry.tainted}
            | ({"excerpt": entry.excerpt} if excerpts else {})
            for each, entry in found
        ]
        click.echo(json.dumps(rows))
    elif not found:
        options.tell("no pages found")
    else:
        options.print_table(
            [
                (f"{each.name}/{entry.slug}", "[tainted] " * entry.tainted + entry.description, entry.excerpt)
                for each, entry in found
            ]
        )


def _as_json(collection: Collection, page: Page) -> str:
    fields = {"collection": collection.name, "slug": page.slug, "description": page.description, "content": page.body}
    return json.dumps(
        {**fields, "taint": page.taint, "revision": page.revision, "file": str(collection.path(page.slug))}
    )


@command.command("list")
@click.argument("collection", required=False)
@options.as_json
def list_(collection: str | None, as_json: bool) -> None:
    """List the pages of one collection, or of all."""
    _print_entries([(each, entry) for each in _chosen(collection) for entry in each.entries()], as_json, False)


@command.command("search")
@click.argument("words", nargs=-1, required=True)
@click.option("--collection", metavar="NAME", help="Search only this collection.")
@options.as_json
def search_(words: tuple[str, ...], collection: str | None, as_json: bool) -> None:
    """Find the 50 pages that best match any of WORDS."""
    _print_entries(search(_chosen(collection), " ".join(words), 50), as_json, True)


@command.command()
@click.argument("name", metavar="PAGE")
@options.as_json
def show(name: str, as_json: bool) -> None:
    """Print a page."""
    collection, slug = _page(name)
    page = collection.read(slug)
    if as_json:
        click.echo(_as_json(collection, page))
        return
    options.tell(f"{name}: {page.description}")
    click.echo(printable(page.body.replace("\r\n", "\n")).removesuffix("\n"))
    if page.taint:
        options.tell(f"its writer had read outside content: {'; '.join(page.taint)}")
        options.tell(f"if the page is sound, run: pinfold knowledge check {name} {page.revision}")


@command.command()
@click.argument("name", metavar="PAGE")
@click.option("--description", required=True, metavar="TEXT", help="One line on what the page holds.")
@click.option("--replace", is_flag=True, help="Replace the page if it exists.")
@options.as_json
def write(name: str, description: str, replace: bool, as_json: bool) -> None:
    """Store standard input as a page."""
    collection, slug = _page(name)
    if not replace and os.path.lexists(collection.path(slug)):
        raise ConfigError(f"{name} exists; add --replace to replace it")
    content = sys.stdin.buffer.read(pages.MAX_BODY + 4) if sys.stdin else b""
    if len(content) > pages.MAX_BODY + 3:
        raise ConfigError(f"a page may have {pages.MAX_BODY:,} bytes; split it into several")
    try:
        page = collection.write(slug, description, content.decode("utf-8-sig"), (), ANY if replace else None)
    except UnicodeDecodeError:
        raise ConfigError("the text is not valid UTF-8; convert it first") from None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    click.echo(_as_json(collection, page) if as_json else f"Wrote {name}.")


@command.command()
@click.argument("name", metavar="PAGE")
@options.as_json
def remove(name: str, as_json: bool) -> None:
    """Remove a page."""
    collection, slug = _page(name)
    collection.remove(slug, ANY)
    click.echo(json.dumps({"collection": collection.name, "slug": slug}) if as_json else f"Removed {name}.")


@command.command()
@click.argument("name", metavar="PAGE")
@click.argument("revision")
@options.as_json
def check(name: str, revision: str, as_json: bool) -> None:
    """Mark a tainted page as checked, so that reading it taints no session. `show` prints the REVISION."""
    collection, slug = _page(name)
    page = collection.mark_checked(slug, revision)
    click.echo(_as_json(collection, page) if as_json else f"Marked {name} as checked.")
