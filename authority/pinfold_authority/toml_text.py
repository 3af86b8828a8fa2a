"""Read TOML that a repository or an agent may have written."""

import re
import tomllib
from typing import Any

MAX_KEY_PARTS = 64
MAX_DIGITS = 1000

# One that is never closed runs to the end, which keeps the search linear.
_STRING_OR_COMMENT = (
    r'(?s)#[^\n]*+|"""(?:\\.|[^\\"]|"(?!""))*+"{0,5}|"(?:\\.|[^"\\\n])*+"?|' + r"'''.*?(?:'{3,5}|\Z)|'[^'\n]*+'?"
)


def load_toml(text: str) -> dict[str, Any]:
    """Like `tomllib.loads`, but two more things are a ValueError.

    Its memory grows with the square of a dotted key's parts, and it reads hexadecimal, octal and binary numbers that
    Python then refuses to print.
    """
    if any(len(line) > MAX_DIGITS or line.count(".") >= MAX_KEY_PARTS for line in text.split("\n")):
        bare = re.sub(_STRING_OR_COMMENT, lambda found: "s" + "\n" * found[0].count("\n"), text)
        for pattern, what in (
            (rf"(?:\.[^.\n=,]*+){{{MAX_KEY_PARTS}}}", f"a key has more than {MAX_KEY_PARTS} parts"),
            (rf"\b0[xob]\w{{{MAX_DIGITS + 1}}}", f"a number has more than {MAX_DIGITS} digits"),
        ):
            if found := re.search(pattern, bare):
                line = bare.count("\n", 0, found.start()) + 1
                raise ValueError(f"{what} (at line {line})")
    return tomllib.loads(text)
