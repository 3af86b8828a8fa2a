"""All that a workflow's code has of the engine. It is the same in this process and from inside a sandbox."""

import json
import os
from typing import Any, Protocol

from pinfold.base.errors import ConfigError

MAX_MESSAGE = 4 << 20  # bytes


class Link(Protocol):
    """The requests are those of `requests.py`. What the engine refuses is raised as a PinfoldError."""

    async def ask(self, op: str, /, **fields: object) -> Any: ...

    def tell(self, op: str, /, **fields: object) -> None:
        """For the requests that have no reply."""


class Stop(BaseException):
    """Ends the run. `except Exception` in a workflow does not swallow it."""


def encode(op: str, fields: dict[str, object]) -> bytes:
    try:
        data = json.dumps({"op": op, **fields}, allow_nan=False, default=_path_as_text).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{op}: {error}; pass only what JSON can carry") from None
    if len(data) > MAX_MESSAGE:
        raise ConfigError(f"{op}: this is over {MAX_MESSAGE >> 20} MiB; put the material in a file, and name that")
    return data


def _path_as_text(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"a {type(value).__name__} is not JSON")
    return os.fsdecode(value)
