"""The hook, as Claude Code's settings name it."""

import json
import os
from pathlib import Path
from typing import Any

from pinfold.base.errors import ConfigError
from pinfold.base.saving import save_whole

DEADLINE = 25  # seconds, after which the hook gives up and blocks: well before Claude Code would give up and go on

_OURS = " hook claude "


def user_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"), "settings.json").absolute()


def settings_for(command: str) -> dict[str, Any]:
    """Only exit code 2 blocks a call, unless Claude Code is new enough to know `onFailure`."""
    handler = {"type": "command", "command": f"{command} || exit 2", "timeout": 2 * DEADLINE, "onFailure": "block"}
    return {"hooks": {"PreToolUse": [{"matcher": "*", "hooks": [handler]}]}}


def install(command: str, file: Path) -> None:
    """Add the hook, in place of an earlier one of ours. All else in the file is kept."""
    file = Path(os.path.realpath(file))
    exists = file.exists()
    try:
        settings = json.loads(file.read_bytes().strip() or "{}") if exists else {}
        groups = settings.setdefault("hooks", {}).setdefault("PreToolUse", [])
        for group in list(groups):
            kept = [each for each in group["hooks"] if not _is_ours(each.get("command", ""))]
            if kept != group["hooks"]:
                group["hooks"] = kept
                if not kept:
                    groups.remove(group)
        groups.extend(settings_for(command)["hooks"]["PreToolUse"])
        text = json.dumps(settings, indent=2, ensure_ascii=False).encode() + b"\n"
    except (ValueError, RecursionError, AttributeError, TypeError, KeyError):
        raise ConfigError(f"{file} is not a settings file of Claude Code; correct it, or use --print") from None
    file.parent.mkdir(parents=True, exist_ok=True)
    save_whole(file, text, 0o644)


def _is_ours(command: str) -> bool:
    program, found, _ = f"{command} ".partition(_OURS)
    return bool(found) and program.rstrip("'").endswith("pinfold")
