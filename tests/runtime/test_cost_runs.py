"""Cost through whole runs, children and jobs. Each reply of the model server costs one dollar."""

import json

import pytest
from click.testing import CliRunner

from pinfold import Budget, Session, open_provider
from pinfold.cli.config import command as config
from pinfold.jobs import operations
from support.model_server import Fault, ModelServer

LIST = "fs.list", {}


@pytest.fixture(autouse=True)
def prices():
    for key, value in (("input", "0"), ("output", "100000")):
        CliRunner().invoke(config, ["set", f"prices.m.{key}", value])


async def run(workspace, server, model="m", policy=None, **budget):
    provider = open_provider(None, server.url, model)
    async with Session(workspace, policy) as session:
        result = await session.run("go", provider=provider, budget=Budget(**budget))
    await provider.aclose()
    return result


async def test_a_run_and_its_child_stop_at_the_policys_cost(workspace, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("budget.cost = 2.5")
    with ModelServer([("agent.spawn", {"task": "list"}), *[LIST] * 9]) as server:
        result = await run(workspace, server, policy=policy, cost=9)
    assert (result.status, result.cost, len(result), len(server.requests)) == ("stopped", 3, 7, 3)


async def test_a_model_with_no_price_is_not_asked_under_a_budget_for_cost(workspace):
    with ModelServer(["Done."]) as server:
        refused = await run(workspace, server, "unknown", cost=1)
        assert refused.status == "failed" and "prices.unknown.input" in refused.reason and not server.requests
        free = await run(workspace, server, "unknown")
    assert (free.status, free.cost) == ("finished", None)


def test_exec_takes_a_cost_and_reports_it(cli):
    with ModelServer([LIST] * 9) as server:
        done = cli("exec", "--base-url", server.url, "--model", "m", "--max-cost", "2", "--json", "go")
    assert (done.returncode, json.loads(done.stdout)["cost"]) == (3, 2)


def test_a_job_carries_its_cost_over_attempts(cli, workspace):
    with ModelServer([LIST, LIST, Fault(404), *[LIST] * 9]) as server:
        request = {"workspace": str(workspace), "prompt": "go", "base_url": server.url, "model": "m", "retries": 1}
        job = operations.submit({**request, "budget": {"cost": 3}})
        cli("jobs", "work", "--until-idle")
    shown = operations.show(job["id"])
    assert (shown["state"], shown["attempts"], shown["spent"]["cost"], len(server.requests)) == ("failed", 2, 3, 4)
