"""Put one fault after another in the way of the kill sweep, and print which of its checks each one trips.

Run as a program in a mount namespace of its own, in a scratch folder.
"""

import contextlib
import json
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path
from unittest.mock import AsyncMock, patch

import faults
import faults_checks
from faults_scenes import HOOK, Scene, cli


class Cut(Scene):
    """A command that plants a hook, killed just before the guard would look."""

    effects = ("once",)

    def __init__(self, first=lambda: None, **changes):
        self._first = first
        vars(self).update(changes)

    def call(self):
        cli("sandbox", "--", "sh", "-c", f"echo once >> marks; mkdir -p {os.path.dirname(HOOK)}; cp marks {HOOK}")

    def work(self):
        def die(*_):
            self._first()
            os.kill(os.getpid(), signal.SIGKILL)

        with patch("pinfold_sandbox.keeper.review", die):
            self.call()

    def recover(self):
        pass


def spoil_the_log():
    log = Path("../state/audit/log.jsonl")
    log.write_bytes(log.read_bytes().replace(b"echo once", b"echo ONCE once"))


def leave_a_mount():
    Path("../mounted").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "../mounted"], check=True)


def plants():
    unpatched = contextlib.nullcontext()
    return {
        "nothing": (Cut(), unpatched),
        "store": (Cut(lambda: Path("../state/store.db").write_bytes(b"garbage " * 999)), unpatched),
        "chain": (Cut(spoil_the_log), unpatched),
        "intent": (Cut(), patch("pinfold.gate.ledger.Ledger.intent", AsyncMock())),
        "approval": (Cut(approved=("once",)), unpatched),
        "twice": (Cut(recover=Cut().call), unpatched),
        "lost": (Cut(effects=("once", "never")), unpatched),
        "process": (Cut(lambda: subprocess.Popen(["sleep", "60"])), patch.object(faults_checks, "GRACE_SECONDS", 0.1)),
        "mount": (Cut(leave_a_mount), unpatched),
        "hook": (Cut(), patch("pinfold_sandbox.unreviewed.Unreviewed._review", return_value=[])),
        "scratch": (Cut(), patch("pinfold_sandbox.scratch._is_abandoned", return_value=False)),
        "cgroup": (Cut(), patch("pinfold_sandbox.limits.cgroup._sweep")),
    }


def main():
    top, tripped = Path.cwd(), {}
    faults.adopt_orphans()
    faults.warm_up(top, Cut(work=Cut().call))
    with faults.own_cgroup() as has_cgroup:
        for name, (scene, patched) in plants().items():
            with faults.fresh_account(top, scene), patched:
                tripped[name] = sorted(faults.point(scene, faults.HANG_SECONDS, Counter())[0])
                if name == "mount":
                    subprocess.run(["umount", "../mounted"], check=True)
    print(json.dumps({"tripped": tripped, "cgroups": has_cgroup}))


if __name__ == "__main__":
    main()
