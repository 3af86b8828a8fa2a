"""`pinfold.run_scripted`: try a workflow on the real engine, gate and sandbox, with only the models scripted."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

from pinfold.agent.budget import Budget
from pinfold.base.calls import Approver
from pinfold.base.errors import ConfigError
from pinfold.base.ids import new_id
from pinfold.providers.scripted import ScriptedProvider, Step
from pinfold.session.entry_points import EntryPoint
from pinfold.session.session import Session, StrPath
from pinfold.store.workflows import RunSpec
from pinfold.workflows.models import Models
from pinfold.workflows.own_code import load_own
from pinfold.workflows.places import locate
from pinfold.workflows.running import Run, idle_loan, protect, stand_in
from pinfold.workflows.sequels import sequel
from pinfold.workflows.workflow import Definition

Script = ScriptedProvider | Iterable[Step]


class ScriptedRun(NamedTuple):
    id: str
    status: str
    reason: str
    result: Any  # as JSON
    presented: str | None
    record: dict[str, Any]  # what `pinfold run --json` prints


async def run_scripted(
    workflow: Definition[..., Any] | StrPath,
    arguments: Mapping[str, Any] | None = None,
    *,
    agents: Mapping[str, Script] | None = None,
    caller: Script | None = None,
    caller_prompt: str | None = None,
    here: bool = False,
    confined: bool = False,
    continues: str | None = None,
    workspace: StrPath = ".",
    policy: StrPath | Iterable[StrPath] | None = None,
    on_ask: Approver | None = None,
    budget: Budget | None = None,
) -> ScriptedRun:
    """Run a workflow, given as the decorated function or its file. No model's server is ever reached.

    `agents` has a script for each key, forks included. `caller` scripts a calling session, which first answers
    `caller_prompt`, and with `here` is handed over. Pass a ScriptedProvider to look at its `requests` afterwards.
    """
    if caller is None and (here or caller_prompt):
        raise ConfigError("here and caller_prompt need a calling session; pass its script as caller=")
    workspace = os.path.realpath(workspace)
    given = workflow if isinstance(workflow, Definition) else None
    file = locate(workflow.function.__code__.co_filename if isinstance(workflow, Definition) else workflow, workspace)
    spec = RunSpec(workspace, file, dict(arguments or {}), confined, here=here)
    if continues:
        spec = sequel(spec, continues, arguments is not None)
    definition = None if spec.confined else given or load_own(file)
    own = _provider(caller or ())
    models = _ScriptedModels(own, {key: _provider(script) for key, script in (agents or {}).items()})
    root = Session(workspace, policy, on_ask=on_ask, resume=spec.session or None, entry=EntryPoint("workflow"))
    if not spec.confined:
        protect(root, file)
    async with root:
        if caller_prompt:
            root._prompts = "user"
            await root.run(caller_prompt, provider=own)
        spec = spec if caller is None else spec._replace(session=root.id)
        run_id = new_id()
        if spec.session and not spec.here:
            stand_in(root, run_id)
        with idle_loan(root) if spec.here else nullcontext() as loan:
            record = await Run(root, spec, definition, models, budget or Budget(), run_id=run_id, loan=loan).perform()
    return ScriptedRun(record["id"], record["status"], record["reason"], record["result"], record["presented"], record)


class _ScriptedModels(Models):
    scripted_only = True

    def base(self, key: str | None = None) -> ScriptedProvider:
        found = super().base(key)
        if key is not None and key not in self._by_key:
            raise ConfigError(f"the agent {key} has no script; add one to agents=")
        assert isinstance(found, ScriptedProvider)
        return found


def _provider(script: Script) -> ScriptedProvider:
    return script if isinstance(script, ScriptedProvider) else ScriptedProvider(script)
