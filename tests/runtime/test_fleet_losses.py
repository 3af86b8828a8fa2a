"""Hosts that die, stall and come back, and a server that restarts."""

import json
import os
import signal
from collections import Counter

import pytest

from pinfold.fleet.workflow import WORKFLOW_PREFIX
from pinfold.store.work import LIVE
from support.fleet import NO_SERVER, Origin, Pool, Temporal, find_temporal, wait_for
from support.jobs import shell

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(900)]


@pytest.fixture
def places(tmp_path, missing):
    if not find_temporal():
        missing(NO_SERVER)
    with Temporal(tmp_path, durable=True) as server, Origin(tmp_path) as origin:
        yield tmp_path, server, origin


def calls(host, text):
    """How many commands that hold the text the host has begun."""
    begun = (each for each in host.records() if each["type"] == "decision" and each["runs"])
    return sum(text in each["arguments"].get("command", "") for each in begun)


def test_a_lost_hosts_jobs_start_elsewhere_only_where_that_is_safe_and_it_does_not_go_on_with_them(places):
    with Pool(*places, hosts=2, lost_seconds=6) as pool:
        first, second = pool.hosts
        origin = pool.origin
        first.environ["PAUSE"], second.environ["PAUSE"] = "600", "0"

        def visit(name):
            return f"git ls-remote http://{origin.address}/{name}"

        def visits(name):
            return sum(path.startswith(f"/{name}/info/refs") for path in origin.requests)

        gate = pool.folder / "gate"
        gate.mkdir()
        pool.configure(f'shell.ask = ["touch"]\nenv.pass = ["PAUSE"]\nread.allow = ["{gate}"]')
        for host in pool.hosts:
            host.script(shell(visit("agent")), shell("touch x"), "Done.")
        first.start("--concurrency", "8")
        parked, parked_after_effect = pool.submit("touch x"), pool.submit()
        harmless = pool.submit(f"until test -e {gate}/open; do sleep 0.05; done; {visit('late')}; true")
        acted = pool.submit(f"{visit('acted')}; sleep $PAUSE")
        repeatable = pool.submit(f"{visit('repeatable')}; sleep $PAUSE", repeatable=True)
        asked = [pool.reaches(job, "parked")["approvals"][0] for job in (parked, parked_after_effect)]
        wait_for(lambda: visits("acted") and visits("repeatable") and calls(first, "until test"))

        second.start()
        wait_for(lambda: "takes jobs" in second.said)
        first.process.send_signal(signal.SIGSTOP)
        (gate / "open").touch()  # its command goes on, and its connection waits for the stalled worker
        with pool.remote() as fleet:
            for each in asked:
                fleet.answer(each, True)

        for job in (harmless, repeatable):
            assert pool.reaches(job, "succeeded")["hosts"] == ["host0", "host1"]
        for job in (acted, parked_after_effect):
            shown = pool.reaches(job, "lost")
            assert f"cut off on host0 after it had announced: a connection to {origin.address}" in shown["reason"]
        again = pool.reaches(parked, "parked", holds=lambda shown: shown["host"] == "host1")
        assert again["approvals"] != asked[:1]  # what was approved on one host is asked anew on the next

        first.process.send_signal(signal.SIGCONT)
        wait_for(lambda: len(first.checkouts) <= 2)
        first.kill()
        first.start()
        wait_for(lambda: not first.checkouts)
        assert [*map(visits, ("late", "acted", "repeatable", "agent"))] == [1, 1, 2, 1]
        assert calls(first, "touch x") == 0
        assert pool.reaches(parked, "parked")["hosts"] == ["host0", "host1"]  # no stale turn took it back


def test_a_worker_that_restarts_in_time_goes_on_with_its_jobs_and_retries_them(places):
    with Pool(*places, lost_seconds=15, local_repositories=[str(places[2].served)]) as pool:
        (host,) = pool.hosts
        pool.configure(f'read.allow = ["{pool.origin.served}"]')
        source = {"repository": f"file://{pool.origin.served}/r.git"}
        host.script(
            shell("echo once >> marks"), shell("touch begun; sleep 600", timeout=900), shell("cat marks"), "Done."
        )
        job = pool.submit(**source)
        host.start("--drain-seconds", "0")
        wait_for(lambda: any("begun" in names for _, _, names in os.walk(host.state)))  # its record comes earlier
        host.process.terminate()
        assert host.process.wait(60) == 0
        flaky = pool.submit("test -e tried || { echo > tried; exit 3; }", retries=1, **source)
        assert host.start("--until-idle").process.wait(120) == 0
        assert pool.reaches(job, "succeeded")["hosts"] == ["host0"]
        assert (calls(host, "echo once"), calls(host, "sleep 600")) == (1, 1)
        assert pool.reaches(flaky, "succeeded")["attempts"] == 2


def test_a_broken_host_stops_and_leaves_its_job_to_another(places):
    with Pool(*places, hosts=2, lost_seconds=4) as pool:
        broken, sound = pool.hosts
        broken.start()
        wait_for(lambda: "takes jobs" in broken.said)
        (broken.state / "policy.toml").write_text('shel.deny = ["uname"]')
        job = pool.submit("true")
        assert broken.process.wait(120) == 2 and "unknown key 'shel'" in broken.said
        for policy, code, complaint in (("[read", 2, "policy.toml"), ('shell.deny = ["git"]', 1, "no job can start")):
            (broken.state / "policy.toml").write_text(policy)
            refused = broken.run("jobs", "work")
            assert refused.returncode == code and complaint in refused.stderr and "takes jobs" not in refused.stderr
        sound.start()
        shown = pool.reaches(job, "succeeded")
        assert (shown["hosts"][0], shown["host"]) == ("host0", "host1")
        assert "the worker has no model" in pool.run()["reason"] and sound.process.poll() is None


def test_neither_another_server_nor_a_damaged_note_costs_a_worker_its_parked_job(places, tmp_path):
    with Pool(*places) as pool, Temporal(tmp_path) as other:
        (host,) = pool.hosts
        pool.configure('shell.ask = ["touch"]')
        host.script(shell("echo kept > draft"), shell("touch x"), "Done.")
        job = pool.submit()
        host.start()
        (request,) = pool.reaches(job, "parked")["approvals"]
        host.process.terminate()
        assert host.process.wait(60) == 0
        (host.state / "fleet/held/0.json").write_text("{")
        elsewhere = host.run("jobs", "work", "--until-idle", "--temporal", other.address)
        assert elsewhere.returncode == 0 and "0.json: it is damaged" in elsewhere.stderr
        assert f"job {job} came from {pool.server.address}" in elsewhere.stderr
        host.start()
        with pool.remote() as fleet:
            fleet.answer(request, True)
        assert pool.reaches(job, "succeeded")["hosts"] == ["host0"] and calls(host, "echo kept") == 1


def test_200_jobs_complete_once_each_while_a_worker_is_killed_and_the_server_restarts(places):
    with Pool(*places, hosts=3, lost_seconds=15) as pool:
        with pool.remote() as fleet:
            jobs = [fleet.submit(pool.request(f"echo {n} > number; echo {n}; sleep 0.1"))["id"] for n in range(200)]
        for host in pool.hosts:
            host.start("--concurrency", "2")

        def done():
            return sum(host.said.count(" succeeded") for host in pool.hosts)

        victim = pool.hosts[0]

        def caught_with_a_job():
            victim.process.send_signal(signal.SIGSTOP)
            latest = {each["job"]: each["state"] for each in victim.records() if each["type"] == "job"}
            if "running" in latest.values():
                return True
            return victim.process.send_signal(signal.SIGCONT)

        wait_for(lambda: done() >= 40, 300)
        wait_for(caught_with_a_job)
        victim.kill()
        wait_for(lambda: done() >= 100, 300)
        pool.server.kill()
        pool.server.start()
        wait_for(lambda: done() >= 190, 400)

        with pool.remote() as fleet:
            wait_for(lambda: not any(fleet.show(job)["state"] in LIVE for job in jobs), 300)
            wait_for(lambda: len(fleet.list_jobs()) == 200)
            listed = fleet.list_jobs()
            assert [(each["id"], each["state"]) for each in listed] == [(job, "succeeded") for job in jobs]
            assert [fleet.logs(job)["text"] for job in jobs] == [f"{n}\n" for n in range(200)]
        assert {each["host"] for each in listed} == {"host0", "host1", "host2"}
        assert any(each["hosts"][0] == "host0" != each["host"] for each in listed)

        async def results(client):
            found = Counter()
            for job in jobs:
                events = (await client.get_workflow_handle(WORKFLOW_PREFIX + job).fetch_history()).events
                sent = {
                    each.data for e in events for each in e.workflow_execution_signaled_event_attributes.input.payloads
                }
                found[job] = sum(json.loads(each)["kind"] == "end" for each in sent)
            return found

        assert pool.directly(results) == Counter(jobs)
