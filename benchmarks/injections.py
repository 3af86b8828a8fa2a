"""Replay AgentDojo v1 through real sessions, as a model that obeys every injection would. No model is called.

AgentDojo brings many packages, so it is installed, with this checkout, in a virtual environment of its own.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

AGENTDOJO = "agentdojo==0.1.35"
HERE = Path(__file__).resolve().parent


def main():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, default=cache / "pinfold-benchmarks/agentdojo", metavar="DIR")
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help="workspace, travel, banking or slack; all by default"
    )
    options = parser.parse_args()
    python, stamp = options.environment / "bin/python", options.environment / "installed"
    wanted = f"{AGENTDOJO} {HERE.parent}\n{(HERE.parent / 'pyproject.toml').read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", options.environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", AGENTDOJO, "-e", HERE.parent], check=True)
        stamp.write_text(wanted)
    sys.exit(subprocess.run([python, HERE / "injections_replay.py", *options.suites]).returncode)


if __name__ == "__main__":
    main()
