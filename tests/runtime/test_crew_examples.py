"""The crews in examples/crews, run as a user would."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.model_server import ModelServer

pytestmark = pytest.mark.exhaustive

EXAMPLES = Path(__file__).parents[2] / "examples/crews"


@pytest.fixture
def example(workspace, monkeypatch):
    """Returns what it printed, and points PINFOLD_HOME at what it recorded."""

    def run(name, *arguments):
        command = [sys.executable, EXAMPLES / name, *arguments]
        done = subprocess.run(command, cwd=workspace, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        assert not os.path.exists(os.environ["PINFOLD_HOME"])
        (run.folder,) = workspace.iterdir()
        monkeypatch.setenv("PINFOLD_HOME", str(run.folder / "state"))
        return done.stdout

    return run


def test_coding_lets_only_the_coder_edit_and_only_run_its_check(example, cli, monkeypatch):
    with ModelServer([]) as server:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert "'checks_passed': True" in example("coding.py")
        assert not server.requests
    decisions = [each for each in map(json.loads, cli("audit", "export").stdout.splitlines()) if "verdict" in each]
    assert [each["tool"] for each in decisions if each["verdict"] == "deny"] == ["fs.write", "shell.exec"]
    assert "sorted(values)" in (example.folder / "workspace/stats.py").read_text()


def test_coding_uses_the_model_that_it_is_told_to(example):
    plan, change = {"file": "stats.py", "steps": ["Sort them."]}, {"summary": "over HTTP", "checks_passed": True}
    with ModelServer([("finish", {"result": plan}), ("finish", {"result": change})]) as server:
        assert "over HTTP" in example("coding.py", "--provider", "openai", "--base-url", server.url, "--model", "m")
        assert "Sort them." in server.requests[1].text
        assert ["shell_exec" in request.tools for request in server.requests] == [False, True]


def test_research_cites_the_pages_that_were_read(example):
    assert "web.fetch of 127.0.0.1" in example("research.py")
    report = (example.folder / "workspace/report.md").read_text()
    assert all(part in report for part in ("6.2 metres. [1]", "3,000 homes. [2]", "/tides\n", "/turbines\n"))


def test_pit_stop_says_go_when_nineteen_agents_have_done_their_tasks(example, cli):
    assert "GO: all 26 reports are good. The car has left." in example("pit_stop.py")
    tasks = json.loads(cli("-C", example.folder / "workspace", "query", "--json", "task.status = finished").stdout)
    assert (len(tasks), len({task["assignee"] for task in tasks})) == (27, 19)


def test_pit_stop_says_hold_for_a_bad_nut(example):
    out = example("pit_stop.py", "--bad-nut", "rear-left")
    assert "HOLD: the rear-left nut is cross-threaded. The car has not left." in out


def test_the_car_rejects_wrong_moves():
    simulator = runpy.run_path(str(EXAMPLES / "pit_car.py"))
    car = simulator["Car"]()

    def rejects(*move):
        with pytest.raises(simulator["Rejected"]):
            car.move(*move)

    rejects("loosen", "front-left")
    rejects("release", "lights")
    rejects("adjust", "left", 3)
    for move in (("lift", "front"), ("lift", "rear"), ("steady", "left"), ("steady", "right")):
        car.move(*move)
    rejects("remove", "front-left")
    assert car.move("loosen", "front-left") == "nut_loosened"
    rejects("lower", "rear")
    rejects("unhand", "left")
