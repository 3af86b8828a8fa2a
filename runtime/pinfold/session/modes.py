"""The modes. Each is a ceiling, so it can only take rights away."""

import json
from typing import Literal, get_args

from pinfold.base.errors import ConfigError

Mode = Literal["explore", "plan", "work"]
MODES: tuple[Mode, ...] = get_args(Mode)  # each allows all that those before it do

# What changes something without a write that the sandbox would see, and what does nothing but write.
_LASTING = [
    *("fs.write", "fs.edit", "fs.delete", "job.submit", "job.cancel"),
    *("process.kill", "host.exec", "knowledge.write", "knowledge.remove"),
]
_READ_ONLY = f'write.default = "deny"\ndevices.default = "deny"\ntool.deny = {json.dumps(_LASTING)}\n'
_CEILINGS = {"explore": _READ_ONLY + 'net.default = "deny"\n', "plan": _READ_ONLY}


def checked_mode(mode: object) -> Mode:
    for each in MODES:
        if each == mode:
            return each
    raise ConfigError(f"{mode!r:.80} is not a mode; use one of {', '.join(MODES)}")


def mode_ceiling(mode: Mode) -> dict[str, str]:
    return {f"{mode} mode": _CEILINGS[mode]} if mode in _CEILINGS else {}
