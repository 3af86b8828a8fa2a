"""Patches and logs. A small one travels in the history, and a large one is a file that is named by its digest."""

import base64
import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

from pinfold.base.errors import PinfoldError
from pinfold.base.folders import sync_folder
from pinfold.fleet.entries import Attachment
from pinfold.settings.fleet import Fleet
from pinfold.settings.locations import state_dir

MAX_INLINE = 128 << 10  # deflated
MAX_SIZE = 512 << 20


def attach(data: bytes, fleet: Fleet, host: str, *, private: bool = False) -> Attachment:
    """What is `private` stays in this account's state, whatever its size."""
    digest = hashlib.sha256(data).hexdigest()
    if not private and len(data) <= 64 * MAX_INLINE and len(packed := zlib.compress(data)) <= MAX_INLINE:
        return Attachment(sha256=digest, size=len(data), data=base64.b64encode(packed).decode())
    path = None
    if fleet.results and not private:
        with suppress(OSError):  # a share that is away must not cost the result
            path = _keep(data, Path(fleet.results, digest))
    path = path or _keep(data, _own_folder() / digest)
    return Attachment(sha256=digest, size=len(data), kept_at=f"{host}:{path}")


def fetch(attachment: Attachment, fleet: Fleet, what: str) -> bytes:
    limit, digest = min(max(attachment.size, 0), MAX_SIZE) + 1, attachment.sha256
    if attachment.data is not None:
        source = "the job's history"
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(attachment.data), limit)
        except (ValueError, zlib.error):
            data = b""
    else:
        places = [_own_folder() / digest, *([Path(fleet.results, digest)] if fleet.results else ())]
        if not (source := next((str(each) for each in places if each.is_file()), "")):
            raise PinfoldError(
                f"the {what} is not in Temporal; copy {attachment.kept_at} to {places[0]}, and try again"
            )
        with open(source, "rb") as file:
            data = file.read(limit)
    if hashlib.sha256(data).hexdigest() != digest:
        raise PinfoldError(f"the {what} in {source} is not the one that the job's host signed; get it from that host")
    return data


def _own_folder() -> Path:
    return state_dir("fleet", "results")


def _keep(data: bytes, path: Path) -> Path:
    with open(draft := path.with_name(f".{os.urandom(8).hex()}"), "xb") as file:
        try:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
    sync_folder(path.parent)
    return path
