"""Who may mount which tree: within one account, and between accounts."""

import grp
import json
import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.cli.trees import command
from pinfold.settings import locations
from pinfold.trees import inventory, names
from pinfold.trees.mounts import MountRefused, check_shared, trees_for
from support.definitions import define
from support.service import shared_host


def share(text):
    (locations.state_dir() / "trees.toml").write_text(text)


def may(owner, tree):
    def mounts(writable):
        try:
            check_shared(owner, [("x", tree, writable)])
        except MountRefused as refusal:
            assert refusal.name == "x" and "\n" not in str(refusal)
            return False
        return True

    return "r" * mounts(False) + "w" * mounts(True)


@pytest.mark.parametrize(
    "name", ["../x", "a/..", "/a", "a/", "a//b", "a/b/c", "a/@u", "@u/a", "", ".", "a+b", "a\n", "é", "a/*", "a" * 65]
)
def test_a_bad_name_gets_a_clear_error(name):
    with pytest.raises(ValueError, match="is not a tree's name; write org"):
        names.check_tree_name(name)
    for shared in ([(name, "acme", False)], [("x", name, False)]):
        with pytest.raises(MountRefused):
            trees_for("a@1", "acme", shared)
    assert not locations.state_path().exists()


def test_only_the_exact_owner_mounts_a_tree_that_is_not_shared():
    trees = ("acme", "acme/docs", "acme/@ann/notes", "acme2/docs")
    assert [may("acme", tree) for tree in trees] == ["rw", "rw", "", ""]
    assert [may("acme/@ann", tree) for tree in trees] == ["", "", "rw", ""]
    assert [may("", tree) for tree in trees] == ["", "", "", ""]
    assert not locations.state_path().exists()


def test_patterns_share_trees_and_write_implies_read():
    share('[share."acme/*"]\nread = ["acme/*"]\nwrite = ["partner"]\n[share."acme/@ann/notes"]\nwrite = ["acme/@bo"]')
    owners = ("acme/@bo", "partner", "partner/@cy", "acme2/@bo")
    assert [may(owner, "acme/docs") for owner in owners] == ["r", "rw", "", ""]
    assert [may(owner, "acme/@ann/notes") for owner in owners] == ["rw", "", "", ""]


def test_trees_do_not_nest_and_a_project_does_not_get_the_tree_of_an_id_that_it_copies(workspace):
    own, org, docs = (Path(t.folder) for t in trees_for("a@1", "acme", [("a", "acme", True), ("b", "acme/docs", True)]))
    assert org.parent == docs.parent and org != docs
    others = [trees_for("a@1", "", (), project=str(each))[0].folder for each in (workspace, workspace.parent)]
    assert len({str(own), *others}) == 3
    assert inventory.find_tree("a@1", str(workspace)).folder == others[0]
    assert inventory.find_tree("a@1", "/usr").folder == str(own)
    assert inventory.find_tree("acme/docs", "/usr").folder == str(docs)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version = 2", "newer Pinfold"),
        ("[shar]", "did you mean share"),
        ('[share.acme]\nread = "x"', "must be a list"),
        ("[share.acme]\nread = [1]", "not a pattern of owners"),
        ('[share."../x"]', "not a pattern of trees"),
        ('[host]\nfolder = "/x"', "for an administrator"),
        ("[", "not valid TOML"),
    ],
)
def test_a_bad_sharing_file_is_refused(text, said):
    share(text)
    with pytest.raises(ConfigError, match=said):
        may("acme", "acme")


def test_the_sharing_file_cannot_be_a_link_into_a_workspace(workspace):
    (workspace / "trees.toml").touch()
    (locations.state_dir() / "trees.toml").symlink_to(workspace / "trees.toml")
    with pytest.raises(ConfigError, match="is a link"):
        may("acme", "acme")


@pytest.fixture
def host(monkeypatch, missing):
    """A scratch host whose orgs are the groups of root and of nobody."""
    if os.geteuid():
        missing("trees between accounts are made by root")
    nobody = pwd.getpwnam("nobody")
    theirs = grp.getgrgid(nobody.pw_gid).gr_name
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        os.chmod(top, 0o755)
        monkeypatch.setattr(locations, "HOST_CONFIG", Path(top))
        monkeypatch.setattr(locations, "HOST_STATE", (f"{top}/lib",))
        text = f'[host]\nfolder = "{top}/lib/trees"\ngroups = ["root", "{theirs}"]\n'
        text += f'[share."root/docs"]\nread = ["{theirs}/*"]\n[share."root/team"]\nwrite = ["{theirs}/@nobody"]\n'
        Path(top, "trees.toml").write_text(text)

        def as_nobody(command):
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            return not subprocess.run(command, shell=True, cwd=f"{top}/lib/trees", **account).returncode

        yield Path(top, "lib/trees"), theirs, as_nobody


def test_between_accounts_the_kernel_holds_what_is_shared(host):
    folder, theirs, as_nobody = host
    for tree in ("root/docs", "root/team", "root/own", f"{theirs}/@nobody/notes"):
        Path(inventory.create_tree(tree).folder, "a").write_text("text")
    rights = {
        path.name: "r" * as_nobody(f"cat {path.name}/a") + "w" * as_nobody(f"echo >> {path.name}/a")
        for path in folder.iterdir()
    }
    assert rights == {"root+docs": "r", "root+team": "rw", "root+own": "", f"{theirs}+@nobody+notes": "rw"}
    assert not as_nobody("ln -s /etc root+new") and not as_nobody(f"mv {theirs}+@nobody+notes x")
    assert trees_for("a@1", "root", [("d", "root/docs", False)])[1].folder == str(folder / "root+docs")


def test_between_accounts_a_claim_is_checked_and_a_planted_folder_is_refused(host, workspace):
    folder, theirs, _ = host
    for tree in ("root/docs", "root/@nobody/notes"):
        inventory.create_tree(tree)
    share('[share."root/docs"]\nwrite = ["root/@root"]')  # a user's file shares nothing of the host's
    assert [may(owner, "root/docs") for owner in ("root", "root/@root", theirs)] == ["rw", "", ""]
    assert may("root/@nobody", "root/@nobody/notes") == may("root", "root/missing") == ""
    (folder / "root+link").symlink_to(folder / "root+docs")
    (folder / "root+planted").mkdir(0o770)
    os.chown(folder / "root+planted", pwd.getpwnam("nobody").pw_uid, 0)
    assert may("root", "root/link") == may("root", "root/planted") == ""
    folder.chmod(0o1777)
    assert may("root", "root/docs") == ""
    (locations.HOST_CONFIG / "trees.toml").write_text(f'[host]\nfolder = "{workspace}"\ngroups = []')
    with pytest.raises(ConfigError, match="where no policy can open it"):
        may("root", "root/docs")


def test_the_command_makes_and_finds_trees():
    def run(*arguments):
        return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout

    with pytest.raises(ConfigError, match="not a tree's name"):
        run("create", "../x")
    with pytest.raises(PinfoldError, match="no tree"):
        run("path", "acme")
    assert run("create", "acme/docs") == run("path", "acme/docs") != "" and "acme/docs" in run("list")
    with pytest.raises(PinfoldError, match="did you mean acme/docs"):
        run("path", "docs")


SESSION = """
import asyncio, json, pathlib, sys, pinfold
from pinfold.settings import locations
locations.HOST_CONFIG, locations.HOST_STATE = pathlib.Path(sys.argv[1]), (sys.argv[1] + "/lib",)
async def main():
    async with pinfold.Session(agent="../a.toml") as session:
        print(json.dumps([(await session.call(tool, **given)).ok for tool, given in json.loads(sys.argv[2])]))
asyncio.run(main())
"""


@pytest.mark.exhaustive
def test_two_accounts_share_a_hosts_tree_in_whole_sessions(host, missing):
    _, theirs, _ = host
    for tree in (f"{theirs}/team", "root/docs"):
        Path(inventory.create_tree(tree).folder, "first").write_text("text")
    mounts = f'team = {{ tree = "{theirs}/team", write = true }}, docs = "root/docs"'

    def session(account, calls, member=True):
        define(account.home, "a", f'owner = "{theirs}"\nworkspace.shared = {{ {mounts} }}')
        groups = f"--groups={grp.getgrnam(theirs).gr_gid}" if member else "--clear-groups"
        words = account.command("python", "-c", SESSION, locations.HOST_CONFIG, json.dumps(calls))
        words[words.index("--clear-groups")] = groups
        account.environment.pop("PINFOLD_SERVICE", None)
        done = subprocess.run(words, env=account.environment, cwd=account.workspace, capture_output=True, text=True)
        return json.loads(done.stdout) if done.stdout else done.stderr

    write, read = ("fs.write", {"path": "/shared/team/a/b", "content": "x"}), ("fs.read", {"path": "/shared/team/a/b"})
    lines = ("echo 1 >> /shared/team/log", "cat /shared/docs/first", "touch /shared/docs/a")
    commands = [("shell.exec", {"command": line}) for line in lines]
    with shared_host(missing) as accounts:
        ann, bob = accounts.account(), accounts.account()
        assert session(ann, [write, *commands]) == [True, True, True, False]
        assert session(bob, [write, read, write, *commands]) == [False, True, True, True, True, False]
        assert session(ann, [read, write]) == [True, True]
        assert "not in the group" in session(bob, [read], member=False)
