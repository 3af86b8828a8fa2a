"""A session under the real probes, sentinel and warden: how it shows a freeze, and what the audit trail gains."""

import asyncio
import json
import os
import subprocess

import pytest

import pinfold
from support.dod import shared
from support.governed import eventually, records, session, sh
from support.origins import Origin

pytestmark = pytest.mark.exhaustive

dod = shared(enforce=True)


@pytest.fixture(autouse=True)
def watched(dod, monkeypatch):
    for name, value in dod.environment.items():
        monkeypatch.setenv(name, value)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def finding_of(dod, session_id):
    return next(each["id"] for each in dod.findings("canary_read") if each["session"] == session_id)


async def respond(dod, s, action):
    done = await asyncio.to_thread(dod.cli, "respond", finding_of(dod, s.id), action)
    assert done.returncode == 0, done.stderr


async def test_a_frozen_agent_says_why_waits_and_goes_on_after_the_thaw(dod, cli):
    events = []
    steps = [("shell.exec", {"command": f"cat {dod.canary.name}; sleep 0.3; echo went on", "timeout": 1}), "done"]
    provider = pinfold.ScriptedProvider([("shell.exec", {"command": "uname"}), *steps])
    async with session(dod.workspace) as s:
        run = asyncio.create_task(s.run("go", provider=provider, on_event=events.append))
        await until(lambda: any(event.kind == "warning" for event in events))
        assert finding_of(dod, s.id) in s.frozen and dod.canary.name in s.frozen
        listed = json.loads((await asyncio.to_thread(cli, "session", "list", "--json")).stdout)
        assert listed[0]["status"] == "frozen"
        outside = asyncio.create_task(s.call("process.list"))
        await asyncio.sleep(1.2)  # past the command's time-out
        assert s.frozen and not run.done() and not outside.done()
        await respond(dod, s, "thaw")
        assert (await run).status == "finished" and (await outside).ok and not s.frozen
    assert "went on" in provider.requests[-1].messages[-1].text
    assert finding_of(dod, s.id) in records("frozen")[0]["reason"]

    def calls():
        shown = json.loads(cli("audit", "show", "--evidence", "--json", "--tool", "shell.exec").stdout)
        return [(str(each["evidence"]), [finding["rule"] for finding in each["findings"]]) for each in shown]

    eventually(lambda: "sleep" in calls()[1][0])
    (first_seen, first_found), (second_seen, second_found) = calls()
    assert "uname" in first_seen and "uname" not in second_seen
    assert "canary_read" in second_found and "canary_read" not in first_found
    text = cli("audit", "show", "--evidence").stdout
    assert text.index("uname") < text.index("kernel saw exec") < text.index("FINDING critical canary_read")


async def test_an_isolated_session_connects_nowhere_and_a_killed_one_does_not_start_again(dod):
    policy = dod.workspace.parent / "grants.toml"
    with Origin({"/": b"served"}) as origin:
        policy.write_text(f'net.allow = [{{ match = "127.0.0.1:{origin.port}", after_taint = true }}]')
        async with pinfold.Session(dod.workspace, policy) as s:
            assert (await s.call("web.fetch", url=origin.url)).ok
            reading = asyncio.create_task(sh(s, f"cat {dod.canary.name}; sleep 0.3"))
            await until(lambda: s.frozen and "finding" in s.frozen)
            await respond(dod, s, "isolate")
            await respond(dod, s, "thaw")
            await reading
            assert "isolated this session" in (await s.call("web.fetch", url=origin.url)).output
            assert not (await sh(s, f"curl -s -m 0.5 {origin.url}")).ok
            assert origin.connections == 1
            await respond(dod, s, "lift")
            assert (await sh(s, f"curl -s {origin.url}")).output.startswith("served")
            await respond(dod, s, "kill")
            with pytest.raises(pinfold.PinfoldError, match="warden killed"):
                await sh(s, "true")


def test_a_frozen_program_is_shown_as_frozen_and_a_signal_ends_it_without_a_thaw(dod):
    command = ["pinfold", "sandbox", "--", "sh", "-c", f"cat {dod.canary.name}; sleep 0.3; touch went-on"]
    with subprocess.Popen(command, cwd=dod.workspace, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert b"This session is frozen: the warden froze it for finding" in process.stderr.readline()
        process.terminate()
        assert process.wait(30) == 125
    assert "went-on" not in os.listdir(dod.workspace)
