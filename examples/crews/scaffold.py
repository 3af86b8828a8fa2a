"""What the examples share: their options, and a folder to record in."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import pinfold


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--model", nargs="?", const="", help="use this model, or with no name your default one")
    parser.add_argument("--provider", help="as for `pinfold exec`")
    parser.add_argument("--base-url", help="as for `pinfold exec`")
    return parser


def real_model(given: argparse.Namespace) -> Any:
    """None unless one was asked for. Call it before `new_workspace`, which hides your configuration."""
    if (given.provider, given.base_url, given.model) == (None, None, None):
        print("NO REAL MODEL: scripts play the agents. The gate, the sandbox and the audit log are real.")
        return None
    try:
        return pinfold.open_provider(given.provider, given.base_url, given.model or None)
    except pinfold.PinfoldError as error:
        sys.exit(str(error))


def new_workspace(name: str) -> Path:
    """Make a folder under the current one, with the workspace and all of Pinfold's records in it."""
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=".")).resolve()
    (folder / "state").mkdir(mode=0o700)
    (folder / "workspace").mkdir()
    os.environ["PINFOLD_HOME"] = str(folder / "state")
    print(f"To look at the records: PINFOLD_HOME={folder.name}/state pinfold -C {folder.name}/workspace query ''\n")
    return folder / "workspace"


def shown(text: object) -> str:
    """A model's words, fit for a terminal."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in str(text))
