"""Run the programs that share the kill sweep's scenes and checks."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")


def printed(folder, *arguments, wrapper=()):
    """The lines of JSON that Python prints when given `arguments`."""
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}/benchmarks:{ROOT}/tests"}
    command = [*wrapper, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.stdout and "Traceback" not in done.stderr, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def printed_with_own_mounts(missing, folder, *arguments):
    if subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", folder], capture_output=True).returncode:
        missing("this account cannot mount a tmpfs in a namespace of its own")
    return printed(folder, *arguments, wrapper=OWN_MOUNTS)
