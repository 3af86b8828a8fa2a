"""The Temporal workflow: it decides which host is asked to take a job's next turn, and when.

Whoever can write to Temporal can run other code in its place, so hosts trust nothing that it tells them. Histories are
replayed against this code: change the order of its commands only under `workflow.patched`, or under a new name.
"""

import asyncio
import hashlib
import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutType, is_cancelled_exception
from temporalio.exceptions import TimeoutError as TimedOut

WORKFLOW, TURN, SIGNAL = "pinfold.job.v1", "pinfold.turn.v1", "entry"
WORKFLOW_PREFIX = "pinfold-"
SIGNING_SECONDS = 60  # a submission names its run, so it can only follow the start
_FOREVER = timedelta(days=3650)


def host_queue(queue: str, key: str) -> str:
    """The task queue that one host alone polls."""
    return f"{queue}@{hashlib.sha256(key.encode()).hexdigest()[:16]}"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class JobWorkflow:
    def __init__(self) -> None:
        self._submitted = False
        self._answers = 0
        self._host = ""
        self._start = 0
        self._lost = timedelta(seconds=60)

    @workflow.signal(name=SIGNAL)
    def entry(self, sealed: Any = None, *_: Any) -> None:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            self._submitted |= sealed["kind"] == "submit"
            self._answers += sealed["kind"] == "answer"
            if sealed["kind"] == "claim" and (body := json.loads(sealed["body"]))["says"]["start"] > self._start:
                self._start, self._host = body["says"]["start"], host_queue(workflow.info().task_queue, body["key"])

    @workflow.run
    async def run(self, lost_seconds: float) -> None:
        self._lost = timedelta(seconds=lost_seconds)
        try:
            await self._until_over()
        except (asyncio.CancelledError, ActivityError):
            if self._host:  # it has processes to end, and a checkout to remove
                with suppress(ActivityError):
                    await self._turn(self._host)
            raise

    async def _until_over(self) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._submitted, timeout=SIGNING_SECONDS)
        faults = 0
        while True:
            answers, host = self._answers, self._host
            try:
                outcome = await self._turn(host)
            except ActivityError as error:
                if is_cancelled_exception(error):
                    raise
                if isinstance(error.cause, TimedOut) and error.cause.type == TimeoutType.SCHEDULE_TO_START:
                    self._host = ""  # lost. The host that comes next finds out what may become of the job
                else:
                    await workflow.sleep(min(2**faults, 300) / 4)
                    faults += 1
                continue
            if outcome["over"]:
                return
            faults, self._host = 0, outcome["host"]
            if outcome["wait"]:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda n=answers: self._answers > n, timeout=outcome["wait"])  # type: ignore[misc]

    async def _turn(self, host: str) -> Any:
        return await workflow.execute_activity(
            TURN,
            task_queue=host or workflow.info().task_queue,
            start_to_close_timeout=_FOREVER,
            schedule_to_start_timeout=self._lost if host else None,
            heartbeat_timeout=self._lost,
            # Temporal retries on the same queue, and the pool's would move a job whose host was only slow.
            retry_policy=RetryPolicy(maximum_attempts=3 if host else 1),
        )
