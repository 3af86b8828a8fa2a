"""What the examples share: a small project, and a session that has just changed it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

PINFOLD = shutil.which("pinfold", path=Path(sys.executable).parent) or "pinfold"
TASK = "Add median(values) to stats.py. Do not run anything yet."
MEAN = "def mean(values):\n    return sum(values) / len(values)\n"
TESTS = """\
import unittest

import stats


class Median(unittest.TestCase):
    def test_the_order_of_the_values_does_not_matter(self):
        self.assertEqual(stats.median([9, 1, 4]), 4)
"""


def call(tool: str, **arguments: object) -> dict[str, object]:
    return {"tool": tool, "arguments": arguments}


CHANGE = [
    call("fs.write", path="stats.py", content=f"{MEAN}\n\ndef median(values):\n    return values[len(values) // 2]\n"),
    "I added median().",
]


def demonstrate(workflow: str, description: str | None, steps: list[object], *options: str) -> NoReturn:
    """Let a session make the change, then start the workflow from it. `steps` script the workflow's part."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", nargs="?", const="", help="use this model, or with no name your default one")
    parser.add_argument("--provider", help="as for `pinfold exec`")
    parser.add_argument("--base-url", help="as for `pinfold exec`")
    given = vars(parser.parse_args())
    is_real = any(value is not None for value in given.values())

    folder = Path(tempfile.mkdtemp(prefix=f"{Path(workflow).stem}-", dir=".")).resolve()
    project, state = folder / "workspace", folder / "state"
    project.mkdir()
    state.mkdir(mode=0o700)
    (project / "stats.py").write_text(MEAN)
    (project / "test_stats.py").write_text(TESTS)
    environment = {name: value for name, value in os.environ.items() if is_real or name in ("PATH", "HOME", "LANG")}
    if not is_real:
        print("NO REAL MODEL: scripts play the session. The gate, the sandbox and the audit log are real.")
    elif (configuration := _configuration()).exists():
        shutil.copyfile(configuration, state / "config.toml")

    def model(name: str, script: list[object]) -> list[str]:
        if is_real:
            return [f"--{option.replace('_', '-')}={value}" for option, value in given.items() if value]
        (folder / name).write_text(json.dumps({"schema": "pinfold.script/v1", "steps": script}))
        return ["--provider", "scripted", "--model", str(folder / name)]

    def pinfold(*words: str) -> str:
        variables = {**environment, "PINFOLD_HOME": str(state)}
        done = subprocess.run([PINFOLD, *words], cwd=project, env=variables, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.returncode)
        return done.stdout

    print(f'\n== pinfold exec "{TASK}"', flush=True)
    session = json.loads(pinfold("exec", "--json", *model("change.json", CHANGE), TASK))["session_id"]
    print(f"\n== pinfold run {Path(workflow).name} --session {session}", *options, flush=True)
    print(pinfold("run", os.path.abspath(workflow), "--session", session, *options, *model("workflow.json", steps)))
    print(f"To look at the records: PINFOLD_HOME={folder.name}/state pinfold runs --all")
    print(f"                        PINFOLD_HOME={folder.name}/state pinfold session show {session}")
    sys.exit(0)


def _configuration() -> Path:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pinfold")
    return Path(os.environ.get("PINFOLD_HOME") or usual, "config.toml")
