"""The commands that the manual shows or names are held against the real command trees."""

import re

import click
import pytest

from pinfold.base.tool_names import GROUPS, OWN_TOOLS
from pinfold.cli.main import pinfold
from pinfold_dod.cli.main import dod
from support import docs

TREES = dict(zip(docs.PROGRAMS, (pinfold, dod), strict=True))
SHOWN = [(block, words) for block in docs.blocks("sh", "console") for words in docs.commands(block)]


def subcommand(group, name):
    if (command := group.get_command(click.Context(group), name)) is None:
        raise click.UsageError(f"no command {name}")
    return command


def parse(words):
    """As click does before it runs a command, but the files that an example names need not exist."""
    command, rest = TREES[words[0]], words[1:]
    while True:
        context = click.Context(command, **command.context_settings)
        values, rest, _ = command.make_parser(context).parse_args(list(rest))
        if values.get("help"):
            return
        for each in command.params:
            given = values.get(each.name)
            given = [one for one in (given if isinstance(given, list | tuple) else [given]) if isinstance(one, str)]
            if each.required and not given:
                raise click.MissingParameter(param=each, ctx=context)
            for one in given if not isinstance(each.type, click.File | click.Path) else ():
                each.type.convert(one, each, context)
        if not isinstance(command, click.Group) or not rest:
            break
        command, rest = subcommand(command, rest[0]), rest[1:]
    if rest:
        raise click.UsageError(f"extra arguments {rest}")
    if isinstance(command, click.Group) and not command.invoke_without_command:
        raise click.UsageError("no subcommand")


def check_mention(span):
    """Prose abridges a command, so only its subcommands and options are checked."""
    program, *words = span.partition(" -- ")[0].split()
    command = TREES[program]
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        command = subcommand(command, words.pop(0))
    known = {flag for each in command.params for flag in each.opts + each.secondary_opts} | {"--help"}
    unknown = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", " ".join(words))) - known
    if unknown and not command.context_settings.get("ignore_unknown_options"):
        raise click.UsageError(f"no option {unknown}")


@pytest.mark.parametrize("words", [pytest.param(words, id=f"{at} {' '.join(words[1:3])}") for at, words in SHOWN])
def test_a_command_in_a_shell_block_parses(words):
    parse(words)


def test_the_commands_and_options_named_in_prose_exist():
    named = [(page, span) for page in docs.PAGES for span in docs.spans(page) if span.partition(" ")[0] in TREES]
    named = [(page, span) for page, span in named if not span.endswith(" v1")]  # the labels in signed texts
    faults = []
    for page, span in named:
        try:
            check_mention(span)
        except click.UsageError as error:
            faults.append(f"{page.name}: {span}: {error}")
    assert named and faults == []


def test_every_command_is_in_the_manual():
    text = "".join(page.read_text() for page in docs.PAGES)
    names = [(program, name) for program, tree in TREES.items() for name in tree.list_commands(click.Context(tree))]
    assert [(program, name) for program, name in names if not re.search(rf"({program} |`){name}\b", text)] == []


def test_every_tool_and_group_of_tools_is_in_the_manual():
    named = {span.partition("(")[0] for page in docs.PAGES for span in docs.spans(page)}
    assert {*OWN_TOOLS, *GROUPS} - named == set()


@pytest.mark.parametrize(
    "line",
    [
        "pinfold exce task",
        "pinfold exec",
        "pinfold exec --mode reckless task",
        "pinfold exec --max-turns many task",
        "pinfold audit",
        "pinfold doctor now",
        "git diff | pinfold exec --quickly -",
        "id=$(pinfold plan make plan.toml)",
        "sudo pinfold-dod standalone --dir /a \\\n  --gently &",
    ],
)
def test_a_wrong_command_is_noticed(line):
    (words,) = docs.commands(docs.Block(docs.ROOT, 1, "sh", line))
    with pytest.raises(click.UsageError):
        parse(words)


@pytest.mark.parametrize("span", ["pinfold audit erase", "pinfold exec [--quickly] PROMPT", "pinfold-dod sleep"])
def test_a_wrong_mention_is_noticed(span):
    with pytest.raises(click.UsageError):
        check_mention(span)


def test_no_block_escapes_the_checks_by_its_label():
    checked, shown_only = {"sh", "console", "toml", "python"}, {"json", "ini", "markdown", "text"}
    assert SHOWN and [str(block) for block in docs.blocks() if block.language not in checked | shown_only] == []
