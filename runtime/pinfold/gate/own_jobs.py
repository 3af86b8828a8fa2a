"""What the `job.*` tools act on: the jobs that one session made, and no others."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from pinfold.base.errors import ConfigError, ToolError
from pinfold.base.ids import new_id
from pinfold.base.redaction import Redactor
from pinfold.base.text import one_line
from pinfold.gate.approvals import Settled
from pinfold.gate.governance import Governance
from pinfold.gate.questions import Question
from pinfold.gate.queue import Queue, spec_under
from pinfold.gate.stored_asks import draft
from pinfold.settings.service_socket import nudge
from pinfold.store.jobs import command_key, read_log
from pinfold.store.work import LIVE, Item
from pinfold.tools.program import LoggedProgram

MAX_LIVE = 32
_TAIL = 20_000
_POLL = 0.2


def require_room(queue: Queue, session_id: str) -> None:
    if sum(each.state in LIVE for each in queue.work.children(session_id)) >= MAX_LIVE:
        raise ToolError(f"{MAX_LIVE} of this session's jobs have not ended; wait for one, or cancel one")


class OwnJobs:
    def __init__(
        self, governance: Governance, session_id: str, redactor: Redactor, settled: Settled, can_ask: bool
    ) -> None:
        """`settled` is how the gate settled the call that is running."""
        self._governance, self._session, self._redactor = governance, session_id, redactor
        self._settled, self._can_ask = settled, can_ask

    def submit(self, line: str, needs: Mapping[str, Sequence[str]], seconds: float | None, repeatable: bool) -> str:
        job_id, staged = new_id(), self._governance.stage is not None
        spec = spec_under(
            self._governance,
            budget={"seconds": seconds},
            command=line,
            needs=dict(needs),
            staged=staged,
            parks=self._can_ask,
            repeatable=repeatable,
        )
        with Queue(self._redactor) as queue, queue.database.transaction():
            require_room(queue, self._session)
            queue.add(job_id, spec, self._session)
            self._hand_on_approval(queue, job_id, LoggedProgram(line, needs, len))
        asyncio.get_running_loop().run_in_executor(None, nudge)  # the service may be this very event loop
        told = f"Submitted job {job_id}. It starts when Pinfold's service or `pinfold jobs work` takes it."
        return told + " It has a stage of its own, and does not see this session's changes." * staged

    def listing(self) -> str:
        with Queue() as queue:
            lines = [f"{job.id}  {job.state}  {one_line(job.title)}" for job in queue.work.children(self._session)]
        return "\n".join(lines[-200:]) or "This session has made no jobs."

    async def report(self, job_id: str, wait: float) -> str:
        deadline = time.monotonic() + wait
        with Queue() as queue:
            while (job := self._own(queue, job_id)).state in LIVE and time.monotonic() < deadline:
                await asyncio.sleep(_POLL)
        log = read_log(job.id, -_TAIL).decode(errors="backslashreplace")
        return f"Job {job.id}: {job.state}{job.reason and ': '}{job.reason}\n{log}"

    def cancel(self, job_id: str) -> str:
        with Queue(self._redactor) as queue:
            try:
                queue.cancel(self._own(queue, job_id), "the agent that made it cancelled it")
            except ConfigError as error:
                raise ToolError(str(error)) from None
        return f"Cancelled job {job_id}."

    def _own(self, queue: Queue, job_id: str) -> Item:
        for job in queue.work.children(self._session):
            if job.id == job_id:
                return job
        raise ToolError(f"this session has made no job {job_id[:40]!r}; job.list shows its jobs")

    def _hand_on_approval(self, queue: Queue, job_id: str, call: LoggedProgram) -> None:
        """Whoever approved this submission saw the command, so its first start need not ask them the same again."""
        judgement = self._settled.judgement
        person = ", ".join(dict.fromkeys(each.person for each in self._settled.approvals))
        reason = f"given for job.submit as {', '.join(each.id for each in self._settled.approvals)}"
        # A second person's word comes from the witness alone, and holds for one call.
        asks = [each for each in judgement.asks if not each.second_person and each.target != "job.submit"]
        # An earlier "this session" was given for another call, and must not outlive the session.
        if asks and set(asks) <= set(self._settled.answered):
            shown = call.show(judgement.preview)
            question = Question(command_key(0), call.name, call.arguments(), shown, judgement.paths, asks)
            body, expires = draft(question, job_id, self._governance.workspace, "", self._redactor)
            queue.answer(queue.requests.add(body, question.key, expires), True, person, reason, "job.submit")
