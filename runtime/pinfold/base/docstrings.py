"""What the docstring of a tool or a workflow says of it and of its parameters."""

import re


def read_docstring(text: str, names: list[str]) -> tuple[str, dict[str, str]]:
    """The description, and the notes on parameters in Google's style or Sphinx's."""
    kept: list[str] = []
    notes: dict[str, str] = {}
    current, depth, in_section = "", 0, False
    for line in filter(str.strip, text.splitlines()):
        words, indent = line.strip(), len(line) - len(line.lstrip())
        entry = re.match(r":param (?:[^:]* )?(\w+):(.*)", words)
        entry = entry or (re.match(r"(\w+)(?: \(.*?\))?:(.*)", words) if in_section else None)
        if current and indent > depth:
            notes[current] += f" {words}"
        elif entry and entry[1] in names:
            current, depth = entry[1], indent
            notes[current] = entry[2]
        else:
            current, in_section = "", words in ("Args:", "Arguments:", "Parameters:")
            kept += [] if in_section else [words]
    return " ".join(kept), {name: note.strip() for name, note in notes.items()}
