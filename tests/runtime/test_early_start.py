"""Work that the gate does early, or leaves out where nothing needs it. Neither may change an outcome."""

import os
import re
import shutil
import subprocess
import sys

import pinfold
from pinfold.audit.files import Files
from support.governed import records, session


def test_the_records_keep_their_order(cli):
    assert cli("sandbox", "--", "true").returncode == 0
    assert [each["type"] for each in records()][:5] == ["session", "policy", "plan", "decision", "outcome"]


def test_a_refusal_needs_no_sandbox_and_a_failure_to_start_is_recorded(cli):
    without_bubblewrap = {**os.environ, "PATH": os.path.dirname(sys.executable)}
    assert cli("sandbox", "--", "sudo", "true", env=without_bubblewrap).returncode == 126
    done = cli("sandbox", "--", "true", env=without_bubblewrap)
    assert done.returncode == 125 and done.stderr.count("\n") == 1 and "apt install bubblewrap" in done.stderr
    assert [each["ok"] for each in records("outcome")] == [False]


def test_nothing_runs_in_it_when_the_log_cannot_be_opened(cli, workspace):
    assert cli("sandbox", "--", "touch", "first").returncode == 0 and (workspace / "first").exists()
    Files.local().log.unlink()
    done = cli("sandbox", "--", "touch", "second")
    assert done.returncode == 125 and done.stderr.count("\n") == 1 and "deleted" in done.stderr
    assert not (workspace / "second").exists() and not os.listdir(f"{os.environ['PINFOLD_HOME']}/scratch")


def test_with_no_option_it_loads_no_parser_and_leaves_the_programs_own_options_alone(workspace):
    command = [sys.executable, "-X", "importtime", shutil.which("pinfold"), "sandbox", "--", "echo", "--staged", "--"]
    done = subprocess.run(command, cwd=workspace, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "--staged --\n" and "asyncio" in imported and not imported & {"click", "_ssl", "tomllib"}


async def test_a_call_that_needs_no_sandbox_is_judged_and_recorded_with_no_plan(workspace):
    @pinfold.tool()
    def long_text() -> str:
        """Far more than is shown."""
        return "line\n" * 20_000

    async with session(workspace, 'tool.allow = ["long_text"]', tools=[long_text, "fs.read"]) as governed:
        result = await governed.call("long_text")
        assert result.ok and not records("plan") and records("decision")[0]["plan"] == ""
        kept = re.search(r"/pinfold/output/\S+txt", result.output)[0]
        assert (await governed.call("fs.read", path=kept, limit=1)).output == "line\n"
