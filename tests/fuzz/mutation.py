"""Damage that keeps most of an input's syntax whole, and so gets past the first check that random bytes fail."""

import re

_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[\w.+-]+|\[[^\[\]\n]*\]|\{[^{}\n]*\}')
# Each is a value in JSON, in TOML or in both.
VALUES = [
    *(b'""', b'" "', b'"a\\nb"', b'"\\r"', b'"\\u0000"', b'"\\ud800"', b'"\\u001b[2J"', b'"*"', b'"**"', b'".."'),
    *(b'"/"', b'"~"', b'"("', b'"{"', b'"\xc3\x9f\xe2\x80\xa8"', b'"%s"' % (b"a" * 300), b"[]", b"{}", b"[[]]"),
    *(b"[{}]", b'[""]', b"[1]", b"null", b"true", b"0", b"-1", b"1.5", b"1e999", b"nan", b"NaN", b"9" * 30),
    *(b"9" * 400, b"0x" + b"f" * 4000, b"2030-01-31", b"[" * 70 + b"]" * 70),
]


def mutated(data, target, dice):
    """One to three edits, with the target's own words and pieces of its seeds."""
    for _ in range(dice.randint(1, 3)):
        spans = [found.span() for found in _TOKEN.finditer(data)] or [(0, len(data))]
        start, end = dice.choice(spans)
        at, word = dice.randint(0, len(data)), dice.choice(target.WORDS)
        other = dice.choice(target.SEEDS)
        start, end, new = dice.choice(
            (
                (start, end, word),
                (start, end, dice.choice(VALUES)),
                (start, end, dice.choice(VALUES)),
                (start, end, dice.choice(_TOKEN.findall(other) or [b""])),
                (at, at, word),
                (at, at + dice.randint(1, 8), b""),
                (len(data), len(data), dice.choice(other.splitlines(keepends=True) or [b""])),
            )
        )
        data = data[:start] + new + data[end:]
    return data


def stretched(data, target, dice, size):
    """Repeat one part up to `size` bytes, which shows work that grows faster than the input does."""
    at = dice.randint(0, len(data))
    line = dice.choice(data.splitlines(keepends=True) or [b""])
    part = dice.choice((dice.choice(target.WORDS), data[at : at + dice.randint(1, 12)], line)) or b" "
    at = data.find(line) if part == line else at
    return data[:at] + part * (dice.choice((200, 4000, size)) // len(part)) + data[at:]
