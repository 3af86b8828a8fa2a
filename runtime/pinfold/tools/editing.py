"""Text as files really hold it. An edit changes the bytes that it names, and no others."""

import codecs
import difflib
import re

from pinfold.base.errors import ToolError

_NEWLINE = re.compile(r"\r?\n")
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_MAX_COMPARED = 5000  # lines; difflib is quadratic


def wide_encoding(start: bytes) -> str | None:
    return None if start[2:4] == b"\0\0" else _UTF16.get(start[:2])


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:8192] and not wide_encoding(start)


def decode_line(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _encodings(content: bytes) -> list[str]:
    """The likeliest first. Bytes that are not UTF-8 are shown as Latin-1, so `old` may mean them that way."""
    if wide := wide_encoding(content):
        return [wide]
    valid = content.decode(errors="ignore")
    if len(valid.encode()) == len(content):
        return ["utf-8"]
    return ["latin-1"] if valid.isascii() else ["utf-8", "latin-1"]


def _with_endings(new: str, matched: str, usual: str) -> str:
    """Give `new` the line endings of the text that it replaces, line for line from both ends."""
    lines, old_lines, endings = _NEWLINE.split(new), _NEWLINE.split(matched), _NEWLINE.findall(matched)
    kept = 0  # the lines at the end that stay as they were
    while kept < min(len(lines), len(old_lines)) - 1 and lines[-2 - kept] == old_lines[-2 - kept]:
        kept += 1
    front, back = endings[: len(endings) - kept], endings[len(endings) - kept :]
    needed = len(lines) - 1 - kept
    chosen = (front + [(front or back or [usual])[-1]] * needed)[:needed] + back + [""]
    return "".join(line + ending for line, ending in zip(lines, chosen, strict=True))


def replace(content: bytes, old: str, new: str, everywhere: bool) -> tuple[bytes, int]:
    """The new content, and the number of places changed."""
    if is_binary(content):
        raise ToolError("it is a binary file; fs.edit changes text")
    exact = "\r" in old  # whoever writes a carriage return means these very bytes
    pattern = re.compile(re.escape(old) if exact else r"\r?\n".join(map(re.escape, old.split("\n"))))
    for encoding in _encodings(content):
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        try:
            text = content.decode(encoding, errors)
        except UnicodeDecodeError:
            raise ToolError(f"it is not valid {encoding}") from None
        if count := sum(1 for _ in pattern.finditer(text)):
            break
    else:
        raise ToolError("old was not found; read the file again and copy the text exactly, with its indentation")
    if count > 1 and not everywhere:
        raise ToolError(f"old occurs {count} times; add the text around it, or pass all=true")

    def substitute(found: re.Match[str]) -> str:
        if exact or "\n" not in new:
            return new
        end = text.find("\n", found.end())
        end = end if end >= 0 else text.rfind("\n")
        return _with_endings(new, found[0], "\r\n" if end > 0 and text[end - 1] == "\r" else "\n")

    try:
        return pattern.sub(substitute, text).encode(encoding, errors), count
    except UnicodeEncodeError as error:
        raise ToolError(f"the file is in {encoding}, which cannot hold {error.object[error.start]!r}") from None


def _lines(content: bytes) -> list[str]:
    if wide := wide_encoding(content):
        content = content.decode(wide, "replace").encode()
    *lines, last = map(decode_line, content.split(b"\n"))
    return [*lines, f"{last}\n\\ No newline at end of file"] if last else lines


def diff(path: str, before: bytes, after: bytes, context: int) -> str:
    old, new = _lines(before), _lines(after)
    if max(len(old), len(new)) <= _MAX_COMPARED:
        lines = list(difflib.unified_diff(old, new, path, path, n=context, lineterm=""))
        return "\n".join(lines) or f"{path}: no change"
    shortest = min(len(old), len(new))
    start = next((index for index in range(shortest) if old[index] != new[index]), shortest)
    same = next((index for index in range(shortest - start) if old[-1 - index] != new[-1 - index]), shortest - start)
    old, new = old[start : len(old) - same], new[start : len(new) - same]
    head = [f"--- {path}", f"+++ {path}", f"@@ -{start + 1},{len(old)} +{start + 1},{len(new)} @@"]
    return "\n".join([*head, *(f"-{line}" for line in old), *(f"+{line}" for line in new)])
