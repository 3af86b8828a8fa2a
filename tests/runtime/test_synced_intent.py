"""No kill can tell a written record from a synced one, so these tests watch the syncs themselves."""

import errno
import os
import subprocess
import sys
from contextlib import closing

import pytest

import pinfold
from pinfold.audit.files import Files
from pinfold.store.database import Database
from support.governed import session

# The real program, on a disk that fails once it is asked to sync a decision.
FAILING_DISK = """
import errno, os, sys
from pinfold.cli.main import main
real = os.fdatasync
def sync(fd):
    with open(f"/proc/self/fd/{fd}", "rb") as log:
        if b'"decision"' in log.readlines()[-1]:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
    real(fd)
os.fdatasync = sync
main()
"""


@pytest.mark.parametrize("tool", ["shell.exec", "fs.write", "mark"])
async def test_a_call_runs_only_once_its_intent_is_synced(workspace, monkeypatch, tool):
    made, real, synced = workspace / "made", os.fdatasync, []
    arguments = {"shell.exec": {"command": "touch made"}, "fs.write": {"path": "made", "content": ""}}.get(tool, {})

    @pinfold.tool()
    def mark() -> str:
        """Needs no sandbox."""
        made.touch()
        return ""

    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    def watch(fd):
        real(fd)
        synced.append((b'"decision"' in Files.local().log.read_bytes().splitlines()[-1], made.exists()))

    async with session(workspace, 'tool.allow = ["mark"]', tools=[mark, "shell.exec", "fs.write"]) as governed:
        monkeypatch.setattr(os, "fdatasync", fail)
        with pytest.raises(pinfold.AuditError, match="Input/output error"):
            await governed.call(tool, **arguments)
        assert not made.exists()
        monkeypatch.setattr(os, "fdatasync", watch)
        assert (await governed.call(tool, **arguments)).ok and made.exists()
    assert (True, False) in synced


@pytest.mark.parametrize("options", [(), ("--on-ask", "deny")], ids=["plain", "parsed"])
def test_the_sandbox_that_starts_early_runs_nothing_whose_intent_is_not_synced(cli, workspace, options):
    words = ["sandbox", *options, "--", "touch", "made"]
    done = subprocess.run([sys.executable, "-c", FAILING_DISK, *words], cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 125 and "Input/output error" in done.stderr and not (workspace / "made").exists()
    assert cli(*words).returncode == 0 and (workspace / "made").exists()


def test_the_store_syncs_every_commit():
    with closing(Database()) as database:
        assert [*database.query("PRAGMA synchronous")] == [(2,)]  # FULL
