"""`workflow.list`, `workflow.run` and `workflow.show`. What they run is always confined."""

import asyncio
import json
import os
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

from pinfold.base.errors import AuditError, ConfigError, PinfoldError, ToolError
from pinfold.base.function_tools import FunctionTool
from pinfold.base.supplied import SuppliedTool, Traits
from pinfold.workflows.places import named_workflows
from pinfold_authority.paths import within

if TYPE_CHECKING:
    from pinfold.session.session import Session

_LISTED, _LOG_LINES = 20, 200


def workflow_tools(session: "Session") -> list[SuppliedTool]:
    """There are none unless a workflow is saved, or the session's list of tools names them."""
    if not session._runs_workflows or not session._gate.toolbox.admits("shell.exec"):
        return []
    if "workflow.run" not in (session._tools or ()) and not named_workflows(session._governance.workspace):
        return []
    own = _Tools(session)
    tools: list[SuppliedTool] = [
        FunctionTool(own.listing, "workflow.list", Traits()),
        FunctionTool(own.run, "workflow.run", Traits()),
        FunctionTool(own.show, "workflow.show", Traits()),
    ]
    for tool in tools[:2]:  # both run code
        tool.side_by_side = False
    return tools


class _Tools:
    def __init__(self, session: "Session") -> None:
        self._session, self._workspace = session, session._governance.workspace

    async def listing(self, workflow: Annotated[str | None, "Describe only this one."] = None) -> str:
        """List the saved workflows, each with its description and the JSON Schema of its arguments."""
        from pinfold.workflows.confined import describe_confined

        files = {workflow: self._file(workflow)} if workflow else named_workflows(self._workspace)
        lines = []
        for name, file in list(files.items())[:_LISTED]:
            try:
                about = await describe_confined(self._session, file)
                about = {each: about[each] for each in ("description", "arguments")}
            except AuditError:
                raise
            except PinfoldError as error:
                about = {"error": str(error)}
            lines.append(json.dumps({"workflow": name, **about}, ensure_ascii=False))
        if more := list(files)[_LISTED:]:
            lines.append(f"Not described: {', '.join(more)}")
        return "\n".join(lines) or "No workflow is saved."

    async def run(
        self,
        workflow: Annotated[str, "A name from workflow.list, or a Python file in the workspace."],
        arguments: dict[str, Any] | None = None,
        here: Annotated[bool, "Hand this conversation over to it, until it gives that back or ends."] = False,
        continues: Annotated[str | None, "The id of an earlier run, whose finished stages are reused."] = None,
    ) -> str:
        """Run a workflow in the sandbox, with at most your rights. Its agents spend your budget."""
        try:
            return await self._run(self._file(workflow), arguments, here, continues)
        except ConfigError as error:
            raise ToolError(str(error)) from None

    async def show(self, run: Annotated[str, "The id of a run that you started."]) -> str:
        """Show a run's status, stages, result and the end of its log."""
        from pinfold.store.database import Database
        from pinfold.store.taint import load_taint
        from pinfold.store.workflows import Runs

        with closing(Database()) as database:
            runs = Runs(database)
            record, line = runs.record(self._own(run)), runs.line_of(run)
        self._session._gate.taint.inherit(load_taint(line).sources)
        shown = {name: record[name] for name in ("id", "name", "status", "reason", "stages", "result", "presented")}
        return json.dumps({**shown, "log": [each["text"] for each in record["log"][-_LOG_LINES:]]}, ensure_ascii=False)

    async def _run(self, file: str, arguments: dict[str, Any] | None, here: bool, continues: str | None) -> str:
        from pinfold.agent.budget import Budget
        from pinfold.agent.caller import caller_in
        from pinfold.agent.defaults import configured_budget
        from pinfold.agent.loans import Loan, ending_of
        from pinfold.session.models import model_of, open_under
        from pinfold.store.sessions import SessionStore
        from pinfold.store.workflows import RunSpec
        from pinfold.workflows.models import Models
        from pinfold.workflows.running import Run
        from pinfold.workflows.sequels import sequel

        session, caller = self._session, caller_in(self._session.id)
        spec = RunSpec(self._workspace, file, arguments or {}, True, session.id, here)
        if continues:
            spec = sequel(spec, self._own(continues), arguments is not None)._replace(here=here)
        loans = caller.loans if caller else None
        if here and (loans is None or loans.promised):
            raise ToolError("this session is not its own to hand over now; leave out `here`")
        if caller:
            models, budget = Models(caller.provider), Budget(turns=None)
        else:
            with SessionStore() as store:
                chosen = model_of(session._charter, store.model_options(session.id))
            models, budget = Models(lambda: open_under(session._governance, *chosen)), configured_budget()
        loan = Loan() if here else None
        run = Run(session, spec, None, models, budget, loan=loan)
        if loan and loans:
            loans.add(loan, asyncio.create_task(run.perform()))
            await asyncio.sleep(0)  # a task that is cancelled before its first step would never record its end
            return f"Started run {run.id}. It takes this conversation over after this turn; you will be told its end."
        record = await run.perform()
        if record["status"] != "succeeded":
            raise ToolError(ending_of(record))
        return ending_of(record)

    def _file(self, workflow: str) -> str:
        if file := named_workflows(self._workspace).get(workflow):
            return file
        file = os.path.normpath(os.path.join(self._workspace, workflow))
        if not (file.endswith(".py") and within(file, self._workspace)) or "\0" in file:
            raise ToolError("give a name from workflow.list, or a .py file in the workspace")
        return file

    def _own(self, run_id: str) -> str:
        from pinfold.store.database import Database
        from pinfold.store.workflows import Runs

        with closing(Database()) as database:
            if run_id not in (each.id for each in Runs(database).work.children(self._session.id)):
                raise ToolError(f"this session has started no run {run_id[:40]!r}")
        return run_id
