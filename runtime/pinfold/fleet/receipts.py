"""What this account submitted under each job's id.

Temporal lets anyone start another run under an id, or get a submission in first. If that one is signed by another
enrolled submitter, every signature on it is good, and only a receipt shows that it is not the job that was asked for.
"""

import hashlib
import json
from pathlib import Path

from pinfold.audit.files import replace_file
from pinfold.fleet.entries import Order
from pinfold.settings.locations import state_dir, state_path

_FOLDER = ("fleet", "submitted")


def keep(job: str, order: Order) -> None:
    replace_file(state_dir(*_FOLDER) / f"{job}.json", _receipt(order))


def contradicts(job: str, order: Order) -> bool:
    try:
        return Path(state_path(), *_FOLDER, f"{job}.json").read_bytes() != _receipt(order)
    except FileNotFoundError:
        return False


def _receipt(order: Order) -> bytes:
    # Without defaults, so that a field which a later release adds changes no digest.
    text = json.dumps(order.model_dump(exclude_defaults=True), sort_keys=True)
    return json.dumps({"version": 1, "order": hashlib.sha256(text.encode()).hexdigest()}).encode()
