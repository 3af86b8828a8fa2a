"""Without an extra, what needs it gives the install command, and nothing else minds."""

import subprocess
import sys

import pytest

from pinfold.definitions.artifact import write_artifact
from pinfold.definitions.compiler import compile_agent
from support.definitions import define

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(("textual", "starlette", "uvicorn", "mcp", "mcp_types", "playwright", "temporalio")))
from pinfold.cli.main import main
for line in sys.argv[1:]:
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as end:
        print(end.code, file=sys.stderr)
"""


def without_extras(workspace, *lines):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *lines]
    return subprocess.run(command, cwd=workspace, input="", capture_output=True, text=True, timeout=120).stderr


def test_each_command_names_the_extra_that_it_lacks(workspace):
    write_artifact(workspace / "built", compile_agent(define(workspace, "a"), str(workspace)), ["mcp"])
    needs = {"web": "web", "mcp serve": "mcp", "mcp tools x": "mcp", "agent run-artifact -- built --mcp": "mcp"}
    said = without_extras(workspace, *needs).splitlines()
    assert said[1::2] == ["2"] * len(needs), said
    assert all(f"pip install '.[{extra}]'" in line for extra, line in zip(needs.values(), said[::2], strict=True))


@pytest.mark.exhaustive
def test_help_and_the_commands_that_need_no_extra_work(workspace):
    assert (
        without_extras(workspace, "--help", "hook claude --print", "gateway list --json", "mcp list --json")
        == "0\n" * 4
    )
