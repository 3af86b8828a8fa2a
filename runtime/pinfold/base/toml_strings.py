"""Text, as TOML spells it."""

import json


def toml_string(text: str) -> str:
    # TOML has JSON's escapes but for surrogate pairs, and wants DEL escaped as well.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
