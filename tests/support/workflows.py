"""Shorthand for tests of workflows."""

import json
import textwrap
from contextlib import closing

import pinfold
from pinfold.store.database import Database
from pinfold.store.workflows import Runs


def save(workspace, body, name="flow", *, takes="", top="", declared=""):
    """Save a workflow with this body, and return its file."""
    file = workspace / ".pinfold/workflows" / f"{name}.py"
    file.parent.mkdir(parents=True, exist_ok=True)
    head = f"import asyncio, os, pinfold\n{top}\n@pinfold.workflow({declared})\nasync def {name}(run, {takes}):\n"
    file.write_text(head + textwrap.indent(textwrap.dedent(body), "    "))
    return file


def script(folder, *steps, name="script.json"):
    """The flags for a scripted model."""
    steps = [{"tool": step[0], "arguments": step[1]} if isinstance(step, tuple) else step for step in steps]
    (folder / name).write_text(json.dumps({"schema": "pinfold.script/v1", "steps": steps}))
    return "--provider", "scripted", "--model", str(folder / name)


def records():
    with closing(Database()) as database:
        runs = Runs(database)
        return [runs.record(each) for each in runs.every()]


def logged(record):
    return "\n".join(entry["text"] for entry in record["log"])


def heard(provider):
    """All that a scripted model was sent in its latest request."""
    return "\n".join(message.text for message in provider.requests[-1].messages)


def calling_session(workspace, policy="", **options):
    file = workspace.parent / "policy.toml"
    file.write_text(policy)
    return pinfold.Session(workspace, file, **options)
