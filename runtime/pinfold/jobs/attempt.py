"""One attempt at a job, from its lease to its next state."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Sequence
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import Any

from pinfold.agent.budget import Budget, capped
from pinfold.agent.defaults import catch_up
from pinfold.agent.meter import Spent, Stopped
from pinfold.base.calls import Parked, Result, Ticket
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.messages import Event
from pinfold.base.text import one_line
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.queue import Queue
from pinfold.session.charter import decode_charter
from pinfold.session.models import open_chosen
from pinfold.session.session import Session, StrPath
from pinfold.store.jobs import Log, Progress, Spec, command_key, decode_progress, decode_spec
from pinfold.store.sessions import SessionStore
from pinfold.store.work import Item, Stale

MAX_DEATHS = 10
MAX_DELAY = 300
_SAVE_SECONDS = 2
_LONGEST_TEXT = 20_000
_DRAINED = "its worker was stopped"

# How an attempt ended, and why. Besides a job's states there are "error", which may be retried, and "cut".
Ending = tuple[str, str]


def conclude(queue: Queue, job: Item, progress: Progress, ending: Ending) -> Item:
    """Move a running job on. It is queued again only where that repeats no call, or the submitter allowed it."""
    how, reason = ending
    progress, delay, state = progress._replace(ending=None), 0, how
    stored = queue.work.spec(job.id)
    if how == "error":
        progress = progress._replace(failures=progress.failures + 1)
        state = "queued" if progress.failures <= stored.get("retries", 0) else "failed"
        delay = min(2 ** (progress.failures - 1), MAX_DELAY)
    elif how == "cut":
        state = "queued" if progress.deaths < MAX_DEATHS else "lost"
        delay = min(2**progress.deaths // 4, MAX_DELAY)
    if state == "queued" and progress.under_way and not stored.get("repeatable"):
        state = "lost"
        reason += " while the command ran, so its outcome is unknown; check its effects before `pinfold jobs retry`"
    target: Any = state
    return queue.move(job, target, reason, progress._replace(under_way=False), delay)


def recover(queue: Queue, orphan: Item) -> Item:
    progress = decode_progress(queue.work.get(orphan.id).progress)  # it may have saved more before it died
    if progress.ending:
        return conclude(queue, orphan, progress, (progress.ending[0], progress.ending[1]))
    return conclude(queue, orphan, progress._replace(deaths=progress.deaths + 1), ("cut", "its worker died"))


class JobSession(Session):
    def __init__(self, job_id: str, spec: Spec, attempt: "Attempt", entry: str = "job") -> None:
        self._spec, self._parks, self._supervisor = spec, spec.parks, attempt
        self._one_call = spec.command is not None and not spec.workflow
        self._given_charter = decode_charter(spec.charter).afresh(spec.workspace)
        options: dict[str, Any] = {"tools": spec.tools, "staged": spec.staged, "publish": spec.publish or ()}
        super().__init__(spec.workspace, spec.policy_files, entry=entry, **options)
        self._id = job_id
        if spec.delegated:
            self._prompts = "agent"

    def _begin(self, gate: Gate) -> None:
        super()._begin(gate)
        gate.taint.inherit(self._spec.taint or ())

    def _govern(self, workspace: StrPath, policies: Sequence[Path]) -> Governance:
        if os.path.realpath(workspace) != workspace:
            raise ConfigError(f"the workspace {workspace} has become a link to another folder; submit the job again")
        spec, bounds = self._spec, self._charter.bounds()
        return Governance(workspace, policies, environ=spec.variables, earlier=spec.policy_texts, bounds=bounds)

    def limits(self) -> Budget:
        return capped(Budget()._replace(**self._spec.budget), self._gate.budget_caps())

    def redact(self, text: str) -> str:
        return self._gate.redactor.text(text)

    async def run_command(self, log: Log, ticket: Ticket) -> Result:
        for secret in self._spec.secrets or ():
            self._gate.redactor.add(secret)
        self._gate.tell_through(lambda text: log.line(f"[pinfold] {text}"))
        return await self._gate.submit_logged(self._spec.command or (), self._spec.needs or {}, log.output, ticket)


class Attempt:
    """Also the `Supervisor` of an agent's run. Cancelling `run` ends the job's processes."""

    def __init__(self, queue: Queue, job: Item) -> None:
        self._queue, self.job = queue, job
        self._progress = decode_progress(job.progress)._replace(exit_code=None)
        self._began = self._saved = time.monotonic()
        self._seconds_before = self._progress.seconds
        self.draining = False

    @property
    def earlier(self) -> Spent:
        progress = self._progress
        return Spent(progress.turns, progress.tokens, progress.tool_calls, self._seconds, progress.cost)

    @property
    def _seconds(self) -> float:
        return self._seconds_before + time.monotonic() - self._began

    def save(self, total: Spent) -> None:
        deaths = 0 if total.turns > self._progress.turns else self._progress.deaths
        self._save(turns=total.turns, tokens=total.tokens, tool_calls=total.tool_calls, cost=total.cost, deaths=deaths)

    def before_step(self) -> None:
        self._queue.work.require_current(self.job)
        if self.draining:
            raise Stopped(_DRAINED)

    def check_in(self) -> None:
        """Raises `Stale` if the job was cancelled. Saves the time used, so that a crash refunds little of it."""
        if time.monotonic() - self._saved >= _SAVE_SECONDS:
            self._save()
        self._queue.work.require_current(self.job)

    async def run(self) -> Item:
        """Returns the job in its next state."""
        try:
            ending = await self._in_session()
        except asyncio.CancelledError:
            ending = ("cut", _DRAINED)
        except ConfigError as error:
            ending = ("failed", str(error))
        except (PinfoldError, OSError) as error:
            ending = ("error", str(error))
        except Exception as error:  # one job's fault must not end the others
            logging.getLogger("pinfold.jobs").exception("job %s met a fault in Pinfold", self.job.id)
            ending = ("failed", f"a fault in Pinfold: {error!r}")
        if reached := self._progress.ending:  # what went wrong in tidying up does not undo it
            ending = (reached[0], reached[1] if ending[0] == reached[0] else f"{reached[1]} ({ending[1]})".lstrip())
        with suppress(Stale):
            return conclude(self._queue, self.job, self._progress._replace(seconds=self._seconds), ending)
        # It was cancelled, and may have asked since. No later attempt starts before this lease is released.
        self._queue.withdraw_requests(self.job.id)
        return self._queue.work.get(self.job.id)

    def _save(self, **changes: Any) -> None:
        progress = self._progress._replace(seconds=self._seconds, **changes)
        self._queue.work.save(self.job, progress._asdict())
        self._progress, self._saved = progress, time.monotonic()

    async def _in_session(self) -> Ending:
        spec = decode_spec(self._queue.work.spec(self.job.id))
        session = JobSession(self.job.id, spec, self)
        with closing(Log(self.job.id)) as log:
            try:
                async with session:
                    if session.stage_id:
                        self._save(stage=session.stage_id)
                    if spec.workflow:
                        return await self._workflow(session, spec, log)
                    return await (self._command(session, log) if spec.command else self._agent(session, spec, log))
            finally:
                if spec.staged:
                    self._progress = self._progress._replace(stage=session.stage_id)

    async def _command(self, session: JobSession, log: Log) -> Ending:
        def starting() -> None:
            self.before_step()
            self._save(starts=self._progress.starts + 1, under_way=True)

        limit = session.limits().seconds
        try:
            async with asyncio.timeout(None if limit is None else limit - self._seconds) as clock:
                result = await session.run_command(log, Ticket(command_key(self._progress.starts), starting))
        except Parked as parked:
            return "parked", str(parked)
        except Stopped:
            return "cut", _DRAINED
        except TimeoutError:
            if not clock.expired():
                raise
            return "timed_out", f"the budget for seconds ({limit:.12g}) is spent"
        if result.output:
            log.line(result.output if result.ran else f"[pinfold] {result.output}")
        notes = result.output.replace("[pinfold] ", "").replace("\n", " ")
        code = "" if result.exit_code is None else f"exit code {result.exit_code}"
        how = "succeeded" if result.ok else "error" if result.ran else "failed"
        reason = "" if result.ok else ". ".join(filter(None, (code, notes)))
        self._save(ending=[how, reason], under_way=False, exit_code=result.exit_code)
        return how, reason

    async def _workflow(self, session: JobSession, spec: Spec, log: Log) -> Ending:
        """Its code is a command like any other: cut off, it runs again only when someone retries the job."""
        from pinfold.workflows.as_job import run_as_job

        self._save(starts=self._progress.starts + 1, under_way=True)
        record = await run_as_job(session, spec, session.limits(), self, log)
        how, reason = record["status"], record["reason"]
        if how == "stopped":
            waits = any(each.state == "pending" for each in self._queue.open_requests(self.job.id))
            how, reason = "parked" if waits else "failed", f"the workflow stopped: {reason}"
        self._save(ending=[how, reason], under_way=False, text=(record["presented"] or "")[:_LONGEST_TEXT])
        return how, reason

    async def _agent(self, session: JobSession, spec: Spec, log: Log) -> Ending:
        assert spec.model
        options = {name: value for name, value in spec.model.items() if name != "server"}
        options |= {"on_ask": "park"} if spec.parks else {}
        with SessionStore() as store:
            history = store.entries_with(self.job.id, spec.model["model"])
        tools: dict[str, str] = {}

        def on_event(event: Event, who: str = "") -> None:
            data = event.data
            match event.kind:
                case "child":
                    on_event(Event(data["kind"], data["data"]), f"[{data['id']}] ")
                case "start" if not (history or who):
                    with SessionStore() as store:
                        store.set_model_options(self.job.id, options)
                case "call":
                    call = session.redact(f"{data['tool']} {json.dumps(data['arguments'], ensure_ascii=False)}")
                    tools[who + data["id"]] = one_line(data["tool"][:80])
                    log.line(f"call  {who}{one_line(call[:500])}")
                case "result":
                    log.line(f"{data['verdict']:5} {who}{tools.pop(who + data['id'])}: {_outcome(data)}")
                case "retry" | "warning":
                    log.line(f"{event.kind}: {who}{one_line(session.redact(data['text']))}")

        budget = session.limits()
        async with aclosing(open_chosen(session._governance, spec.model)) as provider:
            catch_up(provider, history)
            run = await session.run(
                None if history else spec.prompt, provider=provider, budget=budget, on_event=on_event
            )
        self._progress = self._progress._replace(text=session.redact(run.text))
        log.line(self._progress.text if run.status == "finished" else f"{run.status}: {one_line(run.reason)}")
        if run.status != "stopped":
            return {"finished": "succeeded", "parked": "parked", "failed": "error"}[run.status], run.reason
        if run.reason == _DRAINED:
            return "cut", _DRAINED
        return "timed_out" if budget.seconds is not None and self._seconds >= budget.seconds else "failed", run.reason


def _outcome(result: dict[str, Any]) -> str:
    if result["exit_code"]:
        return f"exit code {result['exit_code']}"
    return "ok" if result["ok"] else one_line(result["output"][:500])
