"""From a canary to a frozen cgroup, and what an operator can do next. Nothing on the path is a stand-in."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest

import pinfold
from support.cgroups import Cgroup, eventually
from support.dod import running, shared

pytestmark = pytest.mark.exhaustive

dod = shared(enforce=True)


def reader(dod, name):
    """A process that reads the canary for each line that it is given."""
    child = dod.cgroup.child(name)
    script = 'while read -r _; do read -r _ < "$0"; done'
    process = child.start("sh", "-c", script, dod.canary, stdin=subprocess.PIPE, bufsize=0)
    return child, lambda: process.stdin.write(b"\n")


def frozen_for(dod, child):
    found = dod.finding("canary_read", child, lambda each: each["responses"])
    eventually(lambda: child.frozen)
    return found


async def test_an_agent_that_reads_a_canary_is_frozen_while_its_neighbour_goes_on(dod, monkeypatch):
    for name, value in dod.environment.items():
        monkeypatch.setenv(name, value)
    model = pinfold.ScriptedProvider([("shell.exec", {"command": f"cat {dod.canary.name}; sleep 0.5"}), "Done."])
    async with pinfold.Session(dod.workspace) as agent, pinfold.Session(dod.workspace) as neighbour:
        assert (await neighbour.call("shell.exec", command="true")).ok
        run = asyncio.create_task(agent.run("Look around.", provider=model))
        found = await asyncio.to_thread(dod.finding, "canary_read", None, lambda f: f["session"] and f["responses"])
        assert found["session"] == agent.id and Cgroup(found["cgroup"], []).frozen
        assert (await neighbour.call("shell.exec", command="sleep 0.7; echo alive")).output == "alive\n"
        assert not run.done()
        assert (await asyncio.to_thread(dod.cli, "respond", found["id"], "thaw")).returncode == 0
        assert (await run).status == "finished"


def test_a_thawed_session_that_reads_again_is_frozen_again(dod):
    child, read = reader(dod, "twice")
    read()
    first = frozen_for(dod, child)
    assert f"{child} (finding {first['id']})" in dod.cli("status").stdout
    assert dod.cli("respond", first["id"], "thaw").returncode == 0 and not child.frozen
    steps = [(each["action"], each["by"]) for each in dod.findings("canary_read", child)[0]["responses"]]
    assert steps == [("freeze", "automatic"), ("thaw", "operator")]
    read()
    eventually(lambda: child.frozen)


def test_a_read_from_deep_inside_freezes_the_whole_child(dod):
    child = dod.cgroup.child("outer")
    child.child("a/b").start("sh", "-c", 'cat "$0" > /dev/null; sleep 60', dod.canary)
    assert frozen_for(dod, child)["cgroup_id"] == child.id and not dod.cgroup.frozen


def test_an_operator_can_isolate_lift_and_kill_and_the_automatic_key_cannot(dod):
    child, read = reader(dod, "ladder")
    read()
    name = frozen_for(dod, child)["id"]
    refused = dod.cli("respond", name, "kill", "--key", dod.folder / "automatic/private.key")
    assert refused.returncode == 1 and "operator's key" in refused.stderr and child.populated
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}, 0.3)"
        for action, reaches in (("thaw", True), ("isolate", False), ("lift", True)):
            done = dod.cli("respond", name, action)
            assert done.returncode == 0, done.stderr
            assert (child.run(sys.executable, "-S", "-c", code).returncode == 0) == reaches
    assert json.loads(dod.cli("respond", name, "kill", "--json").stdout)["ok"]
    eventually(lambda: not child.populated)


def test_keys_rotate_under_a_running_stack(dod):
    old = dod.scratch / "old.key"
    old.hardlink_to(dod.folder / "operator/private.key")
    assert dod.cli("keygen", "operator").returncode == 2
    assert [dod.cli("keygen", role, "--rotate").returncode for role in ("operator", "automatic")] == [0, 0]
    child, read = reader(dod, "rotated")
    read()
    name = frozen_for(dod, child)["id"]
    assert dod.cli("respond", name, "thaw", "--key", old).returncode == 1 and child.frozen
    assert dod.cli("respond", name, "thaw").returncode == 0 and len(list((dod.folder / "keys").iterdir())) == 2


def test_a_drill_times_each_hop_and_leaves_nothing(dod):
    done = dod.cli("drill", "--json")
    outcome = json.loads(done.stdout)
    assert outcome["frozen"] and len(outcome["hops_ms"]) == 4 and all(each > 0 for each in outcome["hops_ms"].values())
    assert not list(dod.cgroup.path.glob("drill-*"))


def test_a_drill_in_an_ordinary_folder_is_refused_and_leaves_nothing(dod, tmp_path):
    (folder := tmp_path / "plain").mkdir()
    done = dod.cli("drill", "--cgroup", folder)
    assert done.returncode == 2 and "not a cgroup" in done.stderr and not list(folder.iterdir())


def test_a_key_is_not_rotated_into_another_role(dod):
    key = dod.folder / "operator/private.key"
    before = key.read_bytes(), sorted((dod.folder / "keys").iterdir())
    assert dod.cli("keygen", "automatic", "--rotate", "--key", key).returncode == 2
    assert (key.read_bytes(), sorted((dod.folder / "keys").iterdir())) == before


@pytest.mark.parametrize("arguments", [("respond", "nonesuch", "kill"), ("findings", "\x1b[2J")])
def test_an_unknown_finding_gets_one_line(dod, arguments):
    done = dod.cli(*arguments)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "\x1b" not in done.stderr


def test_the_rules_file_can_shorten_the_hold_and_give_isolation_to_the_automatic_key(missing):
    with running(missing, enforce=True, rules="[ladder]\nhold_seconds = 1\nautomatic = ['isolate', 'freeze']") as dod:
        child, read = reader(dod, "held")
        read()
        found = dod.finding("canary_read", child, lambda each: len(each["responses"]) == 2)
        assert [(each["action"], each["ok"]) for each in found["responses"]] == [("freeze", True), ("isolate", True)]
        eventually(lambda: not child.frozen)
        assert json.loads(dod.cli("status", "--json").stdout)["held"][0]["isolated"]
