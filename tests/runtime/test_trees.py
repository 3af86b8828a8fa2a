"""File trees in a real sandbox: what can be read and written, and conflicts."""

import asyncio
import fcntl
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.base.errors import PinfoldError
from pinfold.trees import conflicts
from pinfold.trees.mounts import trees_for
from pinfold_sandbox.view import View, kept_at
from support.governed import SECRET, answering
from support.trees import DOCS, gate_with_trees


@pytest.fixture
def folders():
    return {tree.at: Path(tree.folder) for tree in trees_for("acme.agent.notes@1", "acme", DOCS)}


async def test_a_tree_shared_to_read_cannot_be_written(workspace, folders):
    (page := folders["/shared/docs"] / "a.md").write_text("kept")
    (workspace / "link").symlink_to("/shared/docs/a.md")
    approver = answering()
    policy = f'write.allow = ["/shared/docs", "/shared/docs/a.md", "{page}"]'
    async with gate_with_trees(workspace, policy, approver=approver) as gate:
        assert (await gate.call("fs.read", path="/shared/docs/a.md")).output == "kept"
        for path in ("/shared/docs/a.md", "/shared/docs/new", "link", "/shared/team/../docs/a.md", str(page)):
            assert (await gate.call("fs.write", path=path, content="x")).verdict == "deny"
        assert (await gate.call("fs.edit", path="/shared/docs/a.md", old="kept", new="x")).verdict == "deny"
        assert (await gate.call("fs.delete", path="/shared/docs/a.md")).verdict == "deny"
        assert (await gate.sh("true", write=["/shared/docs"])).verdict == "deny"
        for act in ("touch {}/new", "truncate -s0 {}/a.md", "chmod 600 {}/a.md", "mv {0}/a.md {0}/b", "rm {}/b"):
            (folders["/shared/team"] / "a.md").touch()
            assert (await gate.sh(act.format("/shared/team"))).ok
            assert not (await gate.sh(act.format("/shared/docs"))).ok
        assert not (await gate.sh("ln /shared/docs/a.md /shared/team/twin")).ok
        assert "mounted only to be read" in (await gate.sh("touch /shared/docs/new")).output
    assert page.read_text() == "kept" and list(page.parent.iterdir()) == [page] and not approver.asks


async def test_tools_and_commands_see_one_tree_and_writing_keeps_the_sandbox(workspace, folders):
    async with gate_with_trees(workspace) as gate:
        assert (await gate.sh("sleep 60", background=True)).ok
        assert (await gate.call("fs.write", path="/agent/notes/a.md", content="one\n")).ok
        assert (await gate.sh("cat /agent/notes/a.md > /shared/team/b.md; ls /shared")).output == "docs\nteam\n"
        assert (await gate.call("fs.search", path="/shared/team", pattern="one")).output.startswith("/shared/team/b.md")
        assert "a.md" in (await gate.call("fs.list", path="/agent/notes")).output
        assert gate._keeper.warm().background
    assert (folders["/shared/team"] / "b.md").read_text() == "one\n"


async def test_policy_and_ceilings_narrow_a_tree_for_commands_too(workspace, folders):
    own = folders["/agent"]
    (own / "deep").mkdir()
    for name in ("deep/key.pem", "closed", "open"):
        (own / name).write_text(SECRET)
    policy = 'read.deny = ["/agent/closed", "/agent/**/*.pem"]'
    async with gate_with_trees(workspace, policy, ceiling='write.deny = ["/shared"]') as gate:
        assert (await gate.sh("cat /agent/open")).output == SECRET
        (own / "late.pem").write_text(SECRET)
        assert SECRET not in (await gate.sh("cat /agent/closed /agent/deep/* /agent/*.pem")).output
        assert not (await gate.sh("mv /agent/deep /agent/moved")).ok
        assert not (await gate.sh("touch /shared/team/x")).ok
    async with gate_with_trees(workspace, ceiling='write.default = "deny"') as gate:
        assert not (await gate.sh("touch /agent/x")).ok and (await gate.sh("cat /agent/open")).ok


async def test_a_socket_that_the_host_bound_in_a_tree_is_out_of_reach(workspace, folders, monkeypatch):
    monkeypatch.setenv("PINFOLD_HOME", str(workspace.parent / "s"))  # a socket's path must be short
    path = f"{trees_for('acme.agent.notes@1', 'acme', DOCS)[1].folder}/s"
    connect = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{}')\""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        subprocess.run(connect.format(path), shell=True, check=True)
        async with gate_with_trees(workspace) as gate:
            assert "Error" in (await gate.sh(connect.format("/shared/docs/s"))).output


async def test_a_workspace_cannot_overlap_a_mount_point(workspace, monkeypatch):
    monkeypatch.setattr("pinfold.trees.mounts.SHARED", str(workspace))
    async with gate_with_trees(workspace) as gate:
        with pytest.raises(PinfoldError, match="in the way of the agent's tree"):
            await gate.sh("true")


async def test_no_mount_point_is_made_in_a_folder_of_the_host(workspace, monkeypatch):
    (theirs := workspace.parent / "shared").mkdir()
    monkeypatch.setattr("pinfold.trees.mounts.SHARED", str(theirs))
    async with gate_with_trees(workspace, f'write.allow = ["{theirs}"]') as gate:
        assert (await gate.sh(f"touch {theirs}/team/x")).ok
    assert not list(theirs.iterdir())


def test_a_link_of_the_host_named_shared_is_not_followed():
    view = View({"/shared/docs": kept_at("/shared/docs", "/state/docs")}, ())
    assert view.resolve("/shared/docs/a", {"/shared": "/mnt"}.get) == "/shared/docs/a"


async def test_replacing_what_another_session_wrote_is_a_conflict(workspace, folders):
    path, file = "/shared/team/plan.md", folders["/shared/team"] / "plan.md"
    changes = [("fs.write", {"content": "b"}), ("fs.edit", {"old": "a", "new": "b"}), ("fs.delete", {})]
    async with gate_with_trees(workspace) as one, gate_with_trees(workspace) as two:
        assert (await one.call("fs.write", path=path, content="a1")).ok
        for tool, arguments in changes:
            assert "has not read it" in (await two.call(tool, path=path, **arguments)).output
        await two.call("fs.read", path=path)
        assert (await one.call("fs.edit", path=path, old="1", new="2")).ok
        for tool, arguments in changes:
            result = await two.call(tool, path=path, **arguments)
            assert not result.ok and "has changed since" in result.output and file.read_text() == "a2"
        await two.call("fs.read", path=path)
        assert (await two.call("fs.delete", path=path)).ok
        assert "was deleted" in (await one.call("fs.write", path=path, content="a3")).output and not file.exists()
        assert (await one.call("fs.write", path=path, content="a3")).ok
        await one.sh("mkdir /agent/empty; ln -s nowhere /agent/link")
        assert all([(await one.call("fs.delete", path=f"/agent/{name}")).ok for name in ("empty", "link")])


async def test_a_write_waits_for_the_lock_and_then_compares(workspace, folders, monkeypatch):
    (file := folders["/agent"] / "a").write_text("old")
    async with gate_with_trees(workspace) as gate:
        await gate.call("fs.read", path="/agent/a")
        with file.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            with monkeypatch.context() as patch:
                patch.setattr(conflicts, "_WRITER_WAITS", 0.01)
                assert "keeps it locked" in (await gate.call("fs.write", path="/agent/a", content="x")).output
            waiting = asyncio.ensure_future(gate.call("fs.write", path="/agent/a", content="mine"))
            await asyncio.sleep(0.1)
            file.write_text("theirs")
        assert "conflict" in (await waiting).output and file.read_text() == "theirs"


COUNTER = """
import asyncio, pathlib, sys
from support.trees import gate_with_trees

async def main():
    async with gate_with_trees(pathlib.Path(sys.argv[1])) as gate:
        await gate.warm_up()
        print(flush=True), input()
        done = 0
        while done < 30:
            if (text := (await gate.call("fs.read", path="/agent/count")).output).isdigit():
                done += (await gate.call("fs.write", path="/agent/count", content=str(int(text) + 1))).ok

asyncio.run(main())
"""


@pytest.mark.exhaustive
def test_racing_processes_lose_no_update(workspace, folders):
    (file := folders["/agent"] / "count").write_text("0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parent.parent}
    racers = [subprocess.Popen([sys.executable, "-c", COUNTER, workspace], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.flush()
    for racer in racers:
        racer.communicate(timeout=90)
    assert file.read_text() == "90"
