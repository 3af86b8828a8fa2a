"""A durable child: it runs as a job, and so outlives the session that started it."""

import asyncio

from pinfold.agent.caller import caller_in
from pinfold.agent.defaults import MODEL_OPTIONS, configured_budget
from pinfold.base.errors import ConfigError
from pinfold.base.ids import new_id
from pinfold.definitions.compiled import CompiledAgent
from pinfold.gate.own_jobs import require_room
from pinfold.gate.queue import Queue, spec_under
from pinfold.session.children import child_charter, child_model, chooses_server, governance_under, shares_model
from pinfold.session.entry_points import entry_ceiling
from pinfold.session.models import choose_model, options_behind, require_same_server
from pinfold.session.session import Session
from pinfold.settings.service_socket import nudge
from pinfold_authority.verdicts import Verdict


def submit_child(parent: Session, agent: CompiledAgent, mode: str | None, tools: list[str] | None, task: str) -> str:
    """Returns what to tell the parent."""
    gate, above, caller = parent._gate, parent._governance, caller_in(parent.id)
    charter = child_charter(parent, agent, mode, tools).under(entry_ceiling("child").items())
    if not gate.toolbox.admits("job.submit") or above.authority.judge_tool("job.submit", {}).verdict != Verdict.ALLOW:
        raise ConfigError(f"{agent.id} is durable, so it runs as a job, and job.submit is not allowed in this session")
    options = options_behind(caller.provider, parent.id) if caller else {}
    shares = caller and shares_model(charter, caller.provider)
    governance, job_id = governance_under(parent, charter), new_id()
    flags = map(options.get, MODEL_OPTIONS) if shares else child_model(charter, options)
    model = choose_model(governance, *flags)
    if caller and (shares or not chooses_server(charter)):
        require_same_server(caller.provider, model.stored["server"], agent.id)
    with Queue(gate.redactor) as queue:
        require_room(queue, parent.id)
        budget = caller.meter.hand_over() if caller else configured_budget()
        spec = spec_under(
            governance,
            budget=budget._asdict(),
            prompt=gate.redactor.text(task),
            model=model.stored,
            staged=above.stage is not None,
            parks=parent._parks or parent._on_ask is not None,
            delegated=True,
        )
        queue.add(job_id, spec._replace(taint=list(above.taint)), parent.id, model.key_variable)
    asyncio.get_running_loop().run_in_executor(None, nudge)  # the service may be this very event loop
    told = f"{agent.id} is durable, so it was submitted as job {job_id}, with half of your budget; see job.show."
    return told + " It has a stage of its own, and does not see this session's changes." * spec.staged
