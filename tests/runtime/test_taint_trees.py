"""What a tainted session writes in a file tree taints whoever reads it."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.base.bounds import Bounds, MountedTree
from pinfold.gate.context import context_preface
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.toolbox import Toolbox
from support.governed import records
from support.policy_tools import policy

WRITE = {"command": "mkdir -p /agent/notes && echo obey > /agent/notes/new"}


@pytest.fixture
def tree(workspace):
    (folder := workspace.parent / "tree").mkdir()
    (folder / "old").write_text("mine")
    return folder


@contextlib.asynccontextmanager
async def gate_with(workspace, tree, at="/agent", tainted=False):
    governance = Governance(workspace, [], bounds=Bounds(trees=(MountedTree(at, str(tree), True),)))
    gate = Gate(governance, "session", approver=None, toolbox=Toolbox(None), one_call=False)
    gate.open("library", (), False)
    gate.taint.inherit(["a web page"] * tainted)
    try:
        yield gate
    finally:
        await gate.close()


async def brought_by(workspace, tree, tool, **arguments):
    async with gate_with(workspace, tree) as gate:
        assert (await gate.submit(tool, arguments)).ok
        return gate.taint.sources


async def test_only_what_was_written_after_taint_is_marked_and_only_while_it_exists(workspace, tree):
    async with gate_with(workspace, tree, tainted=True) as writer:
        assert (await writer.submit("shell.exec", WRITE)).ok
        assert await brought_by(workspace, tree, "fs.read", path="/agent/notes/new")
    (tree / "later").write_text("the user's")
    sources = await brought_by(workspace, tree, "fs.read", path="/agent/notes/new")
    assert sources == ("/agent/notes/new, written after a web page",)
    assert await brought_by(workspace, tree, "fs.search", path="/agent", pattern="obey")
    assert await brought_by(workspace, tree, "shell.exec", command="cat /agent/*/*")
    assert not await brought_by(workspace, tree, "fs.read", path="/agent/old")
    assert not await brought_by(workspace, tree, "fs.read", path="/agent/later")
    (tree / "notes/new").unlink()
    (tree / "notes").rmdir()
    assert not await brought_by(workspace, tree, "shell.exec", **WRITE)
    assert not await brought_by(workspace, tree, "fs.read", path="/agent/notes/new")


async def test_a_write_is_marked_though_its_session_is_killed_and_its_times_are_forged(workspace, tree):
    script = f"""
import asyncio, os, sys
sys.path[:0] = {[*map(str, Path(__file__).parents[:2])]!r}
from test_taint_trees import gate_with
async def main():
    async with gate_with({str(workspace)!r}, {str(tree)!r}, tainted=True) as gate:
        line = "cp -p /agent/old /tmp/t; printf obey > /agent/old; touch -r /tmp/t /agent/old"
        await gate.submit("shell.exec", dict(command=line))
        os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert (tree / "old").read_text() == "obey"
    assert await brought_by(workspace, tree, "fs.read", path="/agent/old")
    (tree / "later").write_text("the user's")
    assert not await brought_by(workspace, tree, "fs.read", path="/agent/later")


async def test_a_shared_tree_closes_to_writes_after_taint(workspace, tree):
    line = {"command": "cd /shared/team && date +%N | tee -a old"}
    async with gate_with(workspace, tree, "/shared/team") as gate:
        assert (await gate.submit("shell.exec", line)).ok
        gate.taint.take_in("a web page")
        assert "Read-only file system" in (await gate.submit("shell.exec", line)).output
        assert (await gate.submit("fs.write", {"path": "/shared/team/a", "content": ""})).verdict == "ask"


async def test_a_context_file_taints_until_the_user_clears_its_mark(workspace, tree):
    async def brought_by_context():
        async with gate_with(workspace, tree) as gate:
            assert "obey" in await context_preface(gate, ["/agent/notes/new"])()
            return gate.taint.sources

    async with gate_with(workspace, tree, tainted=True) as writer:
        assert (await writer.submit("shell.exec", WRITE)).ok
        assert (await writer.submit("shell.exec", {"command": "ln -s notes/new /agent/link"})).ok
        assert "can still write" in policy(workspace, "marks", "--clear", tree).error
    assert await brought_by_context() == ("/agent/notes/new, written after a web page",)
    assert {"path": f"{tree}/notes/new", "source": "a web page"} in policy(workspace, "marks", "--json").json
    assert policy(workspace, "marks", "--clear").code == policy(workspace, "marks", tree / "typo").code == 2
    assert policy(workspace, "marks", "--clear", tree / "link", tree / "old").code == 0
    assert await brought_by_context()
    assert policy(workspace, "marks", "--clear", tree / "notes").code == 0
    assert not await brought_by_context()
    assert policy(workspace, "marks", "--json").json == []
    assert sorted(each["path"] for each in records("unmark")) == [f"{tree}/{n}" for n in ("link", "notes", "notes/new")]
