"""Read a settings file, tell whose it is, and convert it."""

import json
from pathlib import Path
from typing import Any

from pinfold.analysis.importing import claude_code, sandbox_runtime
from pinfold.analysis.importing.conversion import Conversion, ShapeError
from pinfold.base.errors import ConfigError
from pinfold.settings.toml_files import read_text

_SIGNS = {"claude-code": {"permissions", "sandbox"}, "sandbox-runtime": {"network", "filesystem"}}


def convert_file(file: Path, program: str | None, workspace: str, home: str) -> tuple[str, Conversion]:
    """The program whose settings these are, and what they come to."""
    if file.exists() and not file.is_file():
        raise ConfigError(f"{file} is not a regular file; name the settings file itself")
    result = Conversion(workspace, home)
    try:
        settings = json.loads(read_text(file), object_pairs_hook=_without_repeats)
        found = [name for name, keys in _SIGNS.items() if isinstance(settings, dict) and keys & settings.keys()]
        if not found or (program and program not in found):
            wanted = " or ".join(sorted(_SIGNS[program] if program else set().union(*_SIGNS.values())))
            raise ConfigError(f"{file} has nothing to convert; it needs an object with the key {wanted}")
        if not program and len(found) > 1:
            raise ConfigError(f"{file} has keys of both formats; choose one with --from")
        program = program or found[0]
        if program == "claude-code":
            claude_code.convert(settings, str(file), result)
        else:
            sandbox_runtime.convert(settings, result)
    except json.JSONDecodeError as error:
        remedy = "check quotes and commas, and remove comments"
        raise ConfigError(f"{file}:{error.lineno}: not valid JSON: {error.msg}; {remedy}") from None
    except (ShapeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}; correct the file") from None
    return program, result


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second `deny` would silently replace the first."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) is not value:
            raise ShapeError(f"the key {key[:80]!r} is given twice")
    return table
