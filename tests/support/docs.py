"""The manual as data: its pages, code blocks, commands and links, read by a CommonMark parser."""

import re
import shlex
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PROGRAMS = ("pinfold", "pinfold-dod")
_HERE_DOCUMENT = re.compile(r"^(.*)<<'?(\w+)'?\n((?s:.*?))^\2$", re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


class Typed(NamedTuple):
    block: Block
    line: str
    shown: list[str]  # the output beneath it, in a `console` block


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _inline(page, *types):
    return [child for token in _tokens(page) for child in token.children or () if child.type in types]


def blocks(*languages, pages=PAGES):
    """Fenced blocks. A here-document that is written to a TOML file is a TOML block too."""
    found = []
    for page in pages:
        for token in _tokens(page):
            if token.type == "fence":
                found.append(block := Block(page, token.map[0] + 1, token.info.strip(), token.content))
                documents = _HERE_DOCUMENT.findall(token.content)
                found += (block._replace(language="toml", text=text) for to, _, text in documents if ".toml" in to)
    return [block for block in found if not languages or block.language in languages]


def example(page, language, number=0):
    return blocks(language, pages=[ROOT / page])[number].text


def spans(page):
    return [child.content for child in _inline(page, "code_inline")]


def links(page):
    return [child.attrs.get("href") or child.attrs["src"] for child in _inline(page, "link_open", "image")]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens, found = _tokens(page), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", "".join(each.content for each in heading.children).lower())
            found.append(slug.replace(" ", "-"))
    return {slug + (f"-{before}" if (before := found[:at].count(slug)) else "") for at, slug in enumerate(found)}


def typed(block):
    """What a reader types from a shell block, one command line at a time. Here-documents are left out."""
    found = []
    for line in _HERE_DOCUMENT.sub(r"\1", block.text).replace("\\\n", " ").splitlines():
        if block.language == "console" and not line.startswith("$ "):
            found[-1].shown.append(line)
        elif line.strip() and not line.startswith("#"):
            found.append(Typed(block, line.removeprefix("$ "), []))
    return found


def commands(block):
    """The words of each use of our programs, also in a pipe or a substitution, or behind `sudo` or `ssh`."""
    found = []
    for each in typed(block):
        lexer = shlex.shlex(each.line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = None
        for word in lexer:
            if word and not word.strip(lexer.punctuation_chars):
                words = None
            elif words is not None:
                words.append(word)
            elif word in PROGRAMS:
                found.append(words := [word])
    return found
