"""SIGKILL at random points, and what the next session does about a call that one cut off."""

import os
import signal
import subprocess

import pytest

from pinfold.settings.locations import state_dir
from pinfold_authority.limits import Limits
from pinfold_sandbox.limits.cgroup import Cgroup
from support.cgroups import cgroup  # noqa: F401
from support.faults import ROOT, printed, printed_with_own_mounts
from support.governed import eventually, is_running, records, session, sh, unconfined, unique_sleep

PLANT = "cp evil nested/.git/hooks/pre-commit; git -C nested config core.fsmonitor ./evil; cp evil .git/commondir"


def sweep(workspace, points, *options):
    (found,) = printed(workspace, ROOT / "benchmarks/faults.py", "--json", "--points", points, *options)
    assert found["failed"] == []
    assert sum(each["kills"] for each in found["scenes"].values()) == points
    return found["scenes"]


def test_a_few_random_kills_break_nothing(workspace):
    sweep(workspace, 4, "--scene", "run", "--scene", "apply")


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
def test_random_kills_in_every_scene_break_nothing(workspace):
    scenes = sweep(workspace, 72, "--seed", 1)
    assert len(scenes) == 7 and sum(each["during a call"] for each in scenes.values()) > 5


@pytest.mark.exhaustive
def test_each_of_the_sweeps_checks_catches_its_planted_fault(workspace, missing):
    (found,) = printed_with_own_mounts(missing, workspace, "-m", "support.faults_plants")
    tripped = found["tripped"]
    assert tripped.pop("nothing") == []
    assert [name for name in tripped if name not in tripped[name]] == ["cgroup"] * (not found["cgroups"])
    if not found["cgroups"]:
        missing("needs a cgroup v2 folder that this account can write")


@pytest.mark.parametrize("session_id", ["a" * 12, "a" * 16], ids=["session", "crew's task"])
def test_the_cgroup_of_any_kind_of_killed_session_is_removed(cgroup, session_id):  # noqa: F811
    left = cgroup.child(f"pinfold-{session_id}-01234567")
    Cgroup(str(cgroup), set(), Limits(), "b" * 12).close()
    assert not left.path.exists()


@pytest.fixture
def repository(workspace):
    unconfined(workspace, "git init -q; git init -q nested; echo evil > evil; echo mine > nested/.git/hooks/pre-push")
    return workspace


def start(workspace, line):
    """Returns Pinfold's process once `line` has run, while its call still lasts."""
    sleep = unique_sleep()
    process = subprocess.Popen(["pinfold", "sandbox", "--", "sh", "-c", f"{line}; {sleep}"], cwd=workspace)
    try:
        eventually(lambda: is_running(sleep))
    except BaseException:
        process.kill()
        raise
    return process


async def test_the_next_session_sets_aside_what_a_killed_call_planted_and_keeps_the_users_own(repository):
    with start(repository, f"{PLANT}; rm nested/.git/hooks/pre-push") as victim:
        victim.kill()
    planted = [repository / "nested/.git/hooks/pre-commit", repository / ".git/commondir"]
    assert all(each.exists() for each in planted)
    own = "git config -f .git/config alias.x '!true'; touch .git/hooks/pre-commit"
    unconfined(repository.parent, f"cd '{repository}'; mv .git/commondir ..; {own}; mv ../commondir .git")
    unconfined(repository, "mkdir .pinfold; echo 'shell.deny = [\"id\"]' > .pinfold/policy.toml")
    async with session(repository) as s:
        told = (await sh(s, "true")).output
        assert (await sh(s, "true")).output == "" and not (await sh(s, "id")).ran
    assert "An earlier session" in told and "pre-commit" in told and "commondir" in told
    assert not any(each.exists() for each in planted)
    assert "fsmonitor" not in (repository / "nested/.git/config").read_text()
    assert (repository / "nested/.git/hooks/pre-push").read_text() == "mine\n"
    assert (repository / ".git/hooks/pre-commit").exists() and "!true" in (repository / ".git/config").read_text()
    assert "commondir" in str(records("outcome")[0]["notes"]) and not os.listdir(state_dir("unreviewed"))


async def test_a_live_session_is_left_to_review_its_own_call(repository):
    with start(repository, PLANT.rpartition(";")[0]) as other:
        try:
            async with session(repository) as s:
                assert (await sh(s, "true")).output == ""
            assert (repository / "nested/.git/hooks/pre-commit").exists()
        finally:
            other.send_signal(signal.SIGTERM)
    assert not (repository / "nested/.git/hooks/pre-commit").exists()


@pytest.mark.parametrize("background", [False, True])
async def test_a_session_killed_between_calls_owes_a_review_only_if_commands_were_left_running(repository, background):
    async with session(repository) as s:
        await sh(s, unique_sleep() if background else "true", background=background)
        (record,) = state_dir("unreviewed").iterdir()
        left = record.read_bytes()
    record.write_bytes(left)  # as a kill at that moment leaves it
    (hook := repository / "nested/.git/hooks/pre-commit").write_text("later\n")
    async with session(repository) as s:
        await sh(s, "true")
    assert hook.exists() != background and not record.exists()


async def test_an_unreadable_record_of_a_killed_call_is_reported_once(repository):
    async with session(repository) as s:
        await sh(s, "true")
        (record,) = state_dir("unreviewed").iterdir()
    record.write_bytes(b'1{"v": 1')
    async with session(repository) as s:
        assert "before you run git here" in (await sh(s, "true")).output
    assert not record.exists()
