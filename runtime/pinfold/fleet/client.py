"""What can be done with a fleet's jobs, in the shapes of `pinfold.jobs.operations` and `pinfold.jobs.answers`."""

import asyncio
import os
import re
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.ids import new_id
from pinfold.base.text import well_formed
from pinfold.fleet import receipts
from pinfold.fleet.attachments import fetch
from pinfold.fleet.connection import PATIENCE
from pinfold.fleet.entries import JOB_ID, Answer, Order, Place, Submit, own_key, seal
from pinfold.fleet.journal import Journal
from pinfold.fleet.story import Story
from pinfold.fleet.views import View
from pinfold.fleet.workflow import WORKFLOW, WORKFLOW_PREFIX
from pinfold.settings.fleet import Fleet
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.work import LIVE

_AT_ONCE = 16
_CLOSING_SECONDS = 30  # for a workflow to close once its job has ended


class FleetClient:
    """Raises RPCError where Temporal fails."""

    def __init__(self, fleet: Fleet, client: Client) -> None:
        self.fleet, self._client, self._key = fleet, client, own_key()

    async def submit(self, order: Order) -> dict[str, Any]:
        return await self._start(new_id(), order, self.fleet.queue, WorkflowIDReusePolicy.REJECT_DUPLICATE)

    async def list_jobs(self, state: str | None = None) -> list[dict[str, Any]]:
        jobs = [self._view(story).summary() for story in await self.stories()]
        return [job for job in jobs if state in (None, job["state"])]

    async def show(self, job_id: str) -> dict[str, Any]:
        return (await self.find(job_id)).details()

    async def logs(self, job_id: str, offset: int = 0) -> dict[str, Any]:
        """A host hands its log over when the job pauses and when it ends."""
        view = await self.find(job_id)
        log, ended = view.report.log, view.story.is_over or bool(view.story.cancelled and not view.story.owner)
        data = fetch(log, self.fleet, "log")[offset:] if log else b""
        return {
            "id": view.id,
            "text": data.decode(errors="surrogateescape"),
            "next": offset + len(data),
            "ended": ended,
        }

    async def cancel(self, job_id: str) -> dict[str, Any]:
        view = await self.find(job_id)
        if (state := view.standing[0]) not in LIVE:
            raise ConfigError(f"job {view.id} has ended already ({state}), so there is nothing to cancel")
        await self._journal(view).handle.cancel(rpc_timeout=PATIENCE)
        return await self.show(view.id)

    async def retry(self, job_id: str) -> dict[str, Any]:
        """Sign the same order again, for a new run. It starts afresh."""
        view = await self.find(job_id)
        if (state := view.standing[0]) in (*LIVE, "succeeded"):
            raise ConfigError(f"job {view.id} is in the state {state}; only one that ended badly can be retried")
        if doubt := view.doubt_of_order:  # or anyone could get an order signed by planting it
            raise ConfigError(f"job {view.id} cannot be retried, since {doubt}; submit a new one")
        assert view.story.submit
        journal = self._journal(view)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS), journal.following():
                while not journal.story.closed:
                    await journal.changed.wait()
                    journal.changed.clear()
        if journal.story.end and journal.story.end.state == "succeeded" and state == "cancelled":
            raise ConfigError(f"job {view.id} succeeded before it could be cancelled, so it cannot be retried")
        reuse = WorkflowIDReusePolicy.ALLOW_DUPLICATE
        return await self._start(view.id, view.story.submit.order, view.story.place.queue, reuse)

    async def patch(self, job_id: str) -> tuple[View, bytes]:
        """Only one that an enrolled host made, for an enrolled submitter."""
        view = await self.find(job_id)
        if view.is_substitute:
            raise PinfoldError(f"job {view.id}: {view.doubt_of_order}; submit yours again")
        if doubt := view.doubt_of_hosts or view.doubt_of_order:
            raise PinfoldError(f"job {view.id}: {doubt}; if you know that key, run `pinfold fleet enroll`")
        if not view.report.patch:
            why = "changed no file" if view.story.end else "has no result yet"
            raise ConfigError(f"job {view.id} {why} ({view.standing[0]}), so there is no patch")
        return view, fetch(view.report.patch, self.fleet, "patch")

    async def list_approvals(self, everything: bool = False) -> list[dict[str, Any]]:
        views = map(self._view, await self.stories(only_open=not everything))
        return [each for view in views for each in view.requests() if everything or each["state"] == "pending"]

    async def show_approval(self, request_id: str) -> dict[str, Any]:
        return (await self._find_request(request_id))[1]

    async def answer(self, request_id: str, approve: bool, reason: str = "") -> dict[str, Any]:
        view, request = await self._find_request(request_id)
        if approve and request["id"] != request_id:  # the start of one may come to mean the job's next request
            raise ConfigError(
                f"approve a fleet's request by its whole id; see `pinfold approvals show {request['id']}`"
            )
        if request["state"] != "pending":
            raise ConfigError(
                f"request {request['id']} is {request['state']}, and takes no answer; see `pinfold approvals list`"
            )
        if request["groups"] and approve:
            raise ConfigError(
                f"request {request['id']} needs a second person; a member of {request['groups'][0]} must run "
                f"`pinfold approvals list --local` on {request['host']}"
            )
        digest = next(digest for digest, each in view.story.asked.items() if view.request_id(each) == request["id"])
        reason = well_formed(StoreRedactor.from_environment(os.environ).text(reason))[:2000]
        sealed = seal(Answer(request=digest, approve=approve, reason=reason), view.story.place, self._key)
        await self._journal(view).send(sealed)
        return {**request, "state": "approved" if approve else "denied", "reason": reason}

    async def stories(self, only_open: bool = False) -> list[Story]:
        """The latest run of each job, oldest first."""
        turns = asyncio.Semaphore(_AT_ONCE)

        async def read(job: str, run: str) -> Story | None:
            async with turns:
                try:
                    return await Journal(self._client, job, run).read()
                except RPCError as error:
                    if error.status != RPCStatusCode.NOT_FOUND:  # its retention has just ended
                        raise
                    return None

        runs = await (self._runs("ExecutionStatus = 'Running'") if only_open else self._runs())
        return [story for story in await asyncio.gather(*(read(*each) for each in runs.items())) if story]

    async def find(self, prefix: str) -> View:
        missing = ConfigError(
            f"the fleet has no job {prefix[:80]!r}; see `pinfold jobs list`, or add --local for this machine's"
        )
        if not re.fullmatch(r"[0-9a-f]{1,12}", prefix):
            raise missing
        ids = [prefix]
        if not re.fullmatch(JOB_ID, prefix):
            ids = [*await self._runs(f"WorkflowId STARTS_WITH '{WORKFLOW_PREFIX}{prefix}'")]
        if len(ids) > 1:
            raise ConfigError(f"several jobs start with {prefix}; give more of the id")
        if not ids:
            raise missing
        try:
            found = await self._client.get_workflow_handle(WORKFLOW_PREFIX + ids[0]).describe(rpc_timeout=PATIENCE)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                raise missing from None
            raise
        return self._view(await Journal(self._client, ids[0], found.run_id).read())

    async def _find_request(self, prefix: str) -> tuple[View, dict[str, Any]]:
        view = await self.find(prefix.partition("-")[0])
        found = [each for each in view.requests() if each["id"].startswith(prefix)]
        found = [each for each in found if each["state"] == "pending"] or found
        if len(found) != 1:
            how = view.doubt_of_hosts or "`pinfold approvals list` shows those that wait"
            raise ConfigError(
                f"{'several requests start' if found else 'no request starts'} with {prefix[:80]!r}; {how}"
            )
        return view, found[0]

    async def _runs(self, *conditions: str) -> dict[str, str]:
        query = " AND ".join((f"WorkflowType = '{WORKFLOW}'", *conditions))
        found = [each async for each in self._client.list_workflows(query, rpc_timeout=PATIENCE)]
        found.sort(key=lambda each: each.start_time)
        ours = (each for each in found if re.fullmatch(WORKFLOW_PREFIX + JOB_ID, each.id))
        return {each.id.removeprefix(WORKFLOW_PREFIX): each.run_id for each in ours}

    async def _start(self, job: str, order: Order, queue: str, reuse: WorkflowIDReusePolicy) -> dict[str, Any]:
        now = time.time()
        submit = Submit(order=order, expires=now + self.fleet.expire_seconds)
        seal(submit, place := Place(self.fleet.namespace, queue, job, ""), self._key)  # too long a one starts nothing
        receipts.keep(job, order)
        try:
            handle = await self._client.start_workflow(
                WORKFLOW,
                self.fleet.lost_seconds,
                id=WORKFLOW_PREFIX + job,
                task_queue=queue,
                id_reuse_policy=reuse,
                task_timeout=timedelta(seconds=min(self.fleet.lost_seconds, 10)),
                rpc_timeout=PATIENCE,
            )
        except WorkflowAlreadyStartedError:
            raise PinfoldError(f"job {job} is still open in Temporal; try again once a worker has closed it") from None
        story = Story(place._replace(run=handle.result_run_id or ""), now)
        story.take(sealed := seal(submit, story.place, self._key), now)
        try:
            await Journal(self._client, job, story.place.run).send(sealed)
        except RPCError as error:
            raise PinfoldError(
                f"Temporal did not confirm job {job} ({error}); see `pinfold jobs show {job}` before you try again"
            ) from None
        return {**self._view(story).summary(), "warnings": await self._warnings(queue), "service": False}

    async def _warnings(self, queue: str) -> list[str]:
        """Temporal makes any queue that is named, so a misspelt one would hold the job in silence."""
        request = DescribeTaskQueueRequest(
            namespace=self.fleet.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with suppress(RPCError):  # the job stands, whatever becomes of this question
            if not (await self._client.workflow_service.describe_task_queue(request, timeout=PATIENCE)).pollers:
                return [f"no worker has asked the queue {queue} for work lately, so the job waits for one"]
        return []

    def _journal(self, view: View) -> Journal:
        return Journal(self._client, view.id, view.story.place.run)

    def _view(self, story: Story) -> View:
        return View(story, self.fleet, str(self._key.public))
