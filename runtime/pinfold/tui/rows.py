"""Turn text into rows of the screen. All that a model or a file wrote passes through here, and comes out inert."""

import io
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from pinfold.base.text import one_line, printable

GREEN, YELLOW, RED, BLUE, GREY = "#7fc98b", "#e8c170", "#f08080", "#7fb5f0", "#959ba6"
_DIFF = {"+": GREEN, "-": RED, "@": BLUE}
_LONGEST_MARKDOWN = 20_000  # in one block. Laying out more would hold up the keyboard


def row(width: int, *parts: tuple[str, str]) -> Strip:
    """One row of (text, style) parts, cut to fit."""
    strip = Strip([Segment(one_line(text[: 2 * width]), Style.parse(style)) for text, style in parts if text])
    return strip if strip.cell_length <= width else Strip.join([strip.crop(0, width - 1), Strip([Segment("…")])])


def prose(text: str, width: int, style: str = "", margin: str = "") -> list[Strip]:
    """Plain text, wrapped between words."""
    if len(text) > _LONGEST_MARKDOWN:
        return verbatim(text, width, " " * len(margin))
    look, room = Style.parse(style), max(width - len(margin), 8)
    lines = Text(printable(text)).wrap(_console(), room, overflow="fold", tab_size=4)
    return [Strip([Segment((" " * len(margin) if at else margin) + line.plain, look)]) for at, line in enumerate(lines)]


def verbatim(text: str, width: int, margin: str = "", *, diff: bool = False) -> list[Strip]:
    """Every character, behind a bar that the text cannot forge or escape. A dotted bar continues a line."""
    rows: list[Strip] = []
    room, grey = max(width - len(margin) - 2, 8), Style.parse(GREY)
    bars = Segment(f"{margin}│ ", grey), Segment(f"{margin}┆ ", grey)
    for line in printable(text).removesuffix("\n").split("\n"):
        look, line = Style.parse(_DIFF.get(line[:1], "") if diff else ""), line.expandtabs(4)
        pieces = [line] if cell_len(line) <= room else chop_cells(line, room)
        rows += (Strip([bars[at > 0], Segment(piece, look)]) for at, piece in enumerate(pieces))
    return rows


def markdown(text: str, width: int, margin: str) -> list[Strip]:
    if len(text) > _LONGEST_MARKDOWN:
        return verbatim(text, width, margin)
    document = _Markdown("", hyperlinks=False)  # so a link is shown with its address, as text
    document.parsed = _parser().parse(printable(text))
    for token in _walk(document.parsed):  # an entity such as &#x202e; has become its character by now
        token.content = printable(token.content)
    console = _console()
    lines = console.render_lines(document, console.options.update_width(max(width - len(margin), 8)), pad=False)
    rows = [Strip([Segment(margin), *Segment.strip_links(line)]) for line in lines]
    filled = [at for at, each in enumerate(rows) if each.text.strip()]
    return rows[filled[0] : filled[-1] + 1] if filled else []


def split_finished(text: str) -> tuple[list[str], str]:
    """The Markdown blocks that no further text can change, and the rest."""
    if len(text) > 10 * _LONGEST_MARKDOWN:
        return [], text
    lines = text.split("\n")
    starts = [token.map[0] for token in _parser().parse(printable(text)) if token.level == 0 and token.map]
    starts = starts[:-1]  # the last may be half a line that turns out to continue the one before
    if len(starts) < 2:
        return [], text
    return ["\n".join(lines[a:b]) for a, b in pairwise(starts)], "\n".join(lines[starts[-1] :])


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme="github-dark", word_wrap=True, padding=(0, 1))


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Markdown(Markdown):
    elements: ClassVar = {**Markdown.elements, "fence": _Code, "code_block": _Code, "heading_open": _Heading}


def _walk(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from _walk(token.children or ())


@cache
def _parser() -> MarkdownIt:
    # HTML, images and link definitions would be hidden, so they are left as the text that they are.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable(["image", "reference"])


@cache
def _console() -> Console:
    styles = {f"h{level}": "bold" for level in range(1, 7)} | {"block_quote": GREY, "hr": GREY, "table.border": GREY}
    styles |= dict.fromkeys(("code", "link", "link_url", "list", "item.number", "table.header"), BLUE)
    theme = Theme({f"markdown.{name}": style for name, style in styles.items()})
    return Console(file=io.StringIO(), theme=theme, markup=False, emoji=False, highlight=False)
