"""Make text from models and files safe to show and to store."""

import re

# C0 and C1 controls, bidirectional overrides, invisible characters, and bytes that were not UTF-8.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    if 0xDC80 <= code <= 0xDCFF:  # how Python carries a byte that was not UTF-8
        code -= 0xDC00
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def printable(text: str) -> str:
    """Spell out whatever could move the cursor or hide text on a terminal. Newlines and tabs stay."""
    return _UNSAFE.sub(_escape, text)


def one_line(text: str) -> str:
    """Like `printable`, for a place where a line break could forge a line of Pinfold's own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def well_formed(text: str) -> str:
    """Spell out lone surrogates, so that the text encodes as UTF-8."""
    return text if text.isascii() else _SURROGATE.sub(_escape, text)


def inert_in(tag: str, text: str) -> str:
    """Keep `text` from closing the tag."""
    return re.sub(rf"<(?=\s*/\s*{tag})", "&lt;", text, flags=re.IGNORECASE)


def quoted(tag: str, text: str, attributes: str = "") -> str:
    """Put `text` between tags that it cannot close."""
    return f"<{tag}{' ' * bool(attributes)}{attributes}>\n{inert_in(tag, text)}\n</{tag}>"
