"""What `policy check` reports. Teams filter on the codes, so a code never changes its meaning."""

from typing import NamedTuple

SEVERITIES = {
    "dead-rule": "warning",
    "shadowed-rule": "warning",
    "capped-rule": "warning",
    "ceiling-grants-nothing": "warning",
    "unknown-tool": "warning",
    "linked-path": "warning",
    "interpreter-beside-denies": "warning",
    "wide-path": "warning",
    "wide-host": "warning",
    "wide-tool": "warning",
    "opens-credentials": "warning",
    "runs-on-host": "warning",
    "redundant-rule": "note",
    "undecided": "note",
}


class Problem(NamedTuple):
    code: str
    message: str
    remedy: str
    file: str = ""
    line: int = 0
    rule: str = ""

    @property
    def severity(self) -> str:
        return SEVERITIES[self.code]
