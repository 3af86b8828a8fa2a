"""Save a file that people also edit, so that a crash leaves the old one or the new one."""

import os
import stat
import tempfile
from pathlib import Path


def save_whole(file: Path, content: bytes, new_mode: int = 0o600) -> None:
    """A file that exists keeps its mode. A link would be replaced, so resolve it first."""
    mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else new_mode
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, file)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
