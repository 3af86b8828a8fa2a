"""The ids of sessions, jobs and runs: twelve hexadecimal digits."""

import hashlib
import json
import os


def new_id() -> str:
    return os.urandom(6).hex()


def derived_id(*parts: str) -> str:
    """The same for the same parts, so that a later run finds what an earlier one stored."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
