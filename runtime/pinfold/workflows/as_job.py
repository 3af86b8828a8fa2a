"""A workflow's run as one attempt at a job. Each further attempt continues the one before."""

from contextlib import closing
from typing import Any

from pinfold.agent.budget import Budget
from pinfold.agent.meter import Supervisor
from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold.providers.protocol import Provider
from pinfold.session.models import open_chosen
from pinfold.session.session import Session
from pinfold.store.database import Database
from pinfold.store.jobs import Log, Spec
from pinfold.store.workflows import Runs, RunSpec
from pinfold.workflows.models import Models
from pinfold.workflows.running import Run


async def run_as_job(session: Session, job: Spec, budget: Budget, supervisor: Supervisor, log: Log) -> dict[str, Any]:
    def model() -> Provider:
        if not job.model:
            raise ConfigError("the event came with no model that a job can open; configure one, and send it again")
        return open_chosen(session._governance, job.model)

    assert job.workflow
    with closing(Database()) as database:
        earlier = "".join(each.id for each in Runs(database).work.children(session.id)[-1:])
    event = job.workflow["event"]
    arguments = event["data"] if isinstance(event["data"], dict) else {}
    spec = RunSpec(job.workspace, job.workflow["file"], arguments, True, "", False, event, session.id, earlier)
    run = Run(
        session,
        spec,
        None,
        Models(model),
        budget,
        supervisor=supervisor,
        watcher=lambda _, text: log.line(one_line(text)),
    )
    return await run.perform()
