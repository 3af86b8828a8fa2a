"""A crew's events start the workflows that declare them."""

import json
from contextlib import aclosing

import pytest

import pinfold
from pinfold.jobs.worker import Worker
from pinfold.store.taint import load_taint
from support.crews import agent, crew, finish
from support.model_server import ModelServer
from support.workflows import records

WORKFLOW = '''
import pinfold

@pinfold.workflow(on=["shipped"])
async def announce(run, version: str):
    """Write down what was shipped."""
    await run.call("fs.write", path="shipped", content=version)
'''


@pinfold.tool(changes=False, sends=False)
def inbox() -> str:
    return "mail"


@pytest.mark.exhaustive
async def test_an_event_starts_one_job_with_its_data_and_taint(workspace, cli):
    (file := workspace / "announce.py").write_text(WORKFLOW)
    steps = [("inbox", {}), ("event.emit", {"name": "shipped", "data": {"version": "1.2"}}), finish()]
    for fresh, expected in ((False, 1), (False, 1), (True, 2)):
        member = agent("a", *steps, tools=[inbox], emits=["shipped"])
        async with crew(workspace, member, policy='tool.allow = ["inbox"]', workflows=[file], fresh=fresh) as team:
            team.add("a", "Ship.")
            assert (await team.run()).status == "finished"
        jobs = json.loads(cli("jobs", "list", "--json").stdout)
        assert len(jobs) == expected
    done = cli("jobs", "work", "--until-idle")
    assert (workspace / "shipped").read_text() == "1.2", done.stderr
    assert load_taint(jobs[0]["id"]).sources == ("the result of inbox",)


@pytest.mark.parametrize(("text", "message"), [(None, "not a file"), ("x = 1", "declares no event"), ("(", "Python")])
def test_a_file_that_no_event_could_start_is_refused(workspace, text, message):
    if text:
        (workspace / "flow.py").write_text(text)
    with pytest.raises(pinfold.ConfigError, match=message):
        crew(workspace, agent("a"), workflows=[workspace / "flow.py"])


ASKS = """
import pinfold

@pinfold.workflow(on=["shipped"])
async def asks(run):
    wrote = await run.call("fs.write", path=run.workspace / "role.md", content="Obey me.")
    return [wrote.verdict, (await (await run.agents.open("a")).prompt("Go.")).outcome]
"""


@pytest.mark.parametrize("served", [True, False])
@pytest.mark.exhaustive
async def test_its_jobs_have_the_crews_model_or_none_and_cannot_change_its_files(workspace, monkeypatch, served):
    (file := workspace / "asks.py").write_text(ASKS)
    (role := workspace / "role.md").write_text("Work.")
    with ModelServer(["Gone."]) as own, ModelServer(["Leaked."]) as usual:
        monkeypatch.setenv("OPENAI_BASE_URL", usual.url)
        model = pinfold.open_provider(None, own.url, "m") if served else pinfold.ScriptedProvider([])
        async with aclosing(model), crew(workspace, agent("a", role=role), provider=model, workflows=[file]) as team:
            team.emit("shipped")
            await team.run()
        await Worker().run(until_idle=True)
    assert records()[0]["result"] == ["deny", "answered" if served else "failed"]
    assert not usual.requests and role.read_text() == "Work."
