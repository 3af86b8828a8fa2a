"""What is known of the live log while it is being watched: whether it verifies, and its verdicts over time."""

import os
import subprocess
import sys
import threading
import time
from bisect import bisect_left
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from pinfold.audit import survey
from pinfold.audit.files import Files
from pinfold.audit.survey import Survey
from pinfold.audit.verify import Verified

_AT_ONCE = 2 << 20  # bytes of log that are checked while the caller waits
_REST = 10  # times as long as the last check took, before a log that keeps changing is checked again
_STEPS = (60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 7 * 86400, 30 * 86400)
_MOST_BARS, _FEWEST_BARS = 60, 24
_NICE = 10


def _give_way(pid: int) -> None:
    """With autogroups (see sched(7)), a process's nice value counts only within its session, which has its own."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, _NICE)
    with suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(_NICE))


class Trail:
    """Safe to use from several threads. It does nothing until it is asked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: Survey | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._rested = 0.0

    def look(self, *, afresh: bool = False) -> Survey | None:
        """The latest survey. If the log has changed since, another is begun, in a process of its own for a long log."""
        with self._lock:
            state = survey.state_of(Files.local())
            if afresh:
                self._latest = None
            if self._child or (self._latest and self._latest.state == state):
                return self._latest
            if state[0][1] <= _AT_ONCE:
                self._latest = survey.take()
            elif self._latest is None or time.monotonic() >= self._rested:
                command = [sys.executable, "-P", "-m", survey.__name__]
                self._child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
                )
                _give_way(self._child.pid)
                threading.Thread(target=self._collect, args=(self._child, state), daemon=True).start()
            return self._latest

    def close(self) -> None:
        if child := self._child:
            child.kill()

    def _collect(self, child: "subprocess.Popen[bytes]", state: list[list[int]]) -> None:
        started = time.monotonic()
        try:
            latest = Survey.parse(child.communicate()[0])
        except (ValueError, TypeError):
            fault = f"the check ended early (status {child.returncode}); run `pinfold audit verify`"
            latest = Survey(time.time(), state, fault, Verified(0), False, [], [], {})
        with self._lock:
            self._latest, self._child = latest, None
            self._rested = time.monotonic() + _REST * (time.monotonic() - started)

    def verification(self, *, afresh: bool = False) -> dict[str, Any]:
        """`verified` only while the files are as they were when they were checked."""
        if (latest := self.look(afresh=afresh)) is None:
            return {"state": "checking", "time": None, "fault": "", "witness": False, **Verified(0)._asdict()}
        if latest.fault:
            state = "failed"
        elif latest.state != survey.state_of(Files.local()):
            state = "changed"
        else:
            state = "verified" if latest.found.records or latest.found.pruned else "empty"
        about = {"time": latest.time, "fault": latest.fault, "witness": latest.witness}
        return {"state": state, **about, **latest.found._asdict()}

    def verdicts(self, since: datetime | None, until: datetime | None) -> dict[str, Any]:
        """Decisions in equal steps of time, counted by the minute, as of the latest survey."""
        latest = self.look()
        minutes = latest.minutes if latest else []
        first = bisect_left(minutes, since.timestamp() // 60 * 60) if since else 0
        last = bisect_left(minutes, until.timestamp()) if until else len(minutes)
        if latest is None or first >= last:
            return {"time": latest and latest.time, "step": _STEPS[0], "bars": []}
        start, end = minutes[first], minutes[last - 1]
        step = next((each for each in _STEPS if end - start < each * _MOST_BARS), (end - start) // _MOST_BARS + 1)
        bars = []
        for place in range(min(start // step, end // step - _FEWEST_BARS + 1), end // step + 1):
            low, high = (bisect_left(minutes, edge * step, first, last) for edge in (place, place + 1))
            bars.append(
                {"start": place * step} | {name: sums[high] - sums[low] for name, sums in latest.before.items()}
            )
        return {"time": latest.time, "step": step, "bars": bars}
