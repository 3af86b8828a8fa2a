"""A host of the fleet: it polls its pool's task queue for new jobs, and a queue of its own for those that it holds."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from pinfold.base import systemd
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.fleet.checkout import try_host
from pinfold.fleet.client import FleetClient
from pinfold.fleet.connection import connect, explained, identity
from pinfold.fleet.entries import JOB_ID, own_key
from pinfold.fleet.holding import NO_LONGER_HELD, FleetQueue, Holding
from pinfold.fleet.journal import DELETED, Journal
from pinfold.fleet.story import Story
from pinfold.fleet.turn import Host, Turn
from pinfold.fleet.workflow import TURN, WORKFLOW_PREFIX, JobWorkflow, host_queue
from pinfold.settings.fleet import Fleet
from pinfold.store.ownership import is_owned, owning
from pinfold_sandbox.errors import SandboxError

_LOCK = "fleet-worker"
_SWEEP_SECONDS = 600
_UNFIT_DRAIN_SECONDS = 30
_log = logging.getLogger("pinfold.fleet")


class FleetWorker:
    def __init__(self, fleet: Fleet, concurrency: int, tell: Callable[[str], object]) -> None:
        self._fleet, self._concurrency, self._tell = fleet, concurrency, tell
        self._key = own_key()
        self._turns: dict[str, asyncio.Task[dict[str, Any]]] = {}  # by run
        self._draining, self._cut = asyncio.Event(), asyncio.Event()
        self._checking = asyncio.Lock()
        self._giving_up: asyncio.Task[None] | None = None

    async def drain(self, seconds: float) -> None:
        """Take no more jobs. Agents pause after their current step; what outlasts `seconds` is cut."""
        self._draining.set()
        if self._turns:
            await asyncio.wait(self._turns.values(), timeout=seconds)
        self._cut.set()

    async def run(self, until_idle: bool = False) -> None:
        fleet, me = self._fleet, str(self._key.public)
        if not any(fleet.name_of(key, "submit") for key in fleet.keys):
            raise ConfigError("no key may submit here, so every job would be refused; see `pinfold fleet enroll`")
        if is_owned(_LOCK):
            raise ConfigError("a fleet worker has this state folder already; give another its own PINFOLD_HOME")
        async with AsyncExitStack() as last:
            last.enter_context(owning(_LOCK))
            last.enter_context(explained(fleet))
            queue, slots = last.enter_context(FleetQueue()), asyncio.Semaphore(self._concurrency)
            name = fleet.name_of(me, "work") or identity()
            self._host = Host(name, self._key, fleet, queue, slots, self._draining, self._tell, self._check)
            self._client = await connect(fleet)
            await self._client.count_workflows("ExecutionStatus = 'Running'")  # shows a wrong namespace or API key
            await self._sweep()  # first, since what it removes may be what fills the disk
            await try_host(fleet)
            workers = self._workers(self._client)
            running = [asyncio.create_task(each.run()) for each in workers]
            chores = [self._keep_sweeping(), self._draining.wait(), *([self._until_idle()] if until_idle else ())]
            waits = [*map(asyncio.ensure_future, chores)]
            systemd.notify("READY=1")
            self._tell(f"{name} takes jobs from the queue {fleet.queue} at {fleet.temporal}")
            try:
                await asyncio.wait([*running, *waits], return_when=asyncio.FIRST_COMPLETED)
                failed = [each for each in (*running, *waits) if each.done() and each.exception()]
            finally:
                for each in waits:
                    each.cancel()
                await self._stop(workers, running)
            if self._giving_up:
                await self._giving_up
            if failed:
                raise PinfoldError(f"the worker stopped: {queue.clean(str(failed[0].exception()))}")

    async def _check(self) -> None:
        """A broken host fails jobs faster than sound ones finish them, so it would empty the pool's queue."""
        async with self._checking:
            try:
                await try_host(self._fleet)
            except PinfoldError as error:
                self._giving_up = self._giving_up or asyncio.create_task(self._give_up(error))
                raise

    async def _give_up(self, fault: PinfoldError) -> None:
        await self.drain(_UNFIT_DRAIN_SECONDS)
        raise fault

    def _workers(self, client: Client) -> tuple[Worker, Worker]:
        shared: dict[str, Any] = {
            "activities": [self._activity],
            "max_heartbeat_throttle_interval": timedelta(seconds=min(self._fleet.lost_seconds / 4, 5)),
            "graceful_shutdown_timeout": timedelta(days=2),  # `drain` decides
        }
        pool = Worker(
            client,
            task_queue=self._fleet.queue,
            workflows=[JobWorkflow],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=self._concurrency,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            disable_eager_activity_execution=True,  # or the host that runs a workflow would tend to get its job
            **shared,
        )
        # These are taken at once and then wait for a slot, since a host that does not take them counts as lost.
        own_queue = host_queue(self._fleet.queue, str(self._key.public))
        return pool, Worker(client, task_queue=own_queue, max_concurrent_activities=10_000, **shared)

    async def _stop(self, workers: tuple[Worker, Worker], running: list[asyncio.Task[None]]) -> None:
        systemd.notify("STOPPING=1")
        stopping = [asyncio.create_task(each.shutdown()) for each in workers]
        if self._draining.is_set():
            await self._cut.wait()
        self._draining.set()
        for task in self._turns.values():
            task.cancel()
        if self._turns:
            await asyncio.wait(self._turns.values())
        await asyncio.wait([*stopping, *running], timeout=10)  # the server may be away

    @activity.defn(name=TURN)
    async def _activity(self, *_: Any) -> dict[str, Any]:
        """A turn outlives an activity that times out, as when the server restarts, and the next one joins it."""
        info = activity.info()
        job, run = (info.workflow_id or "").removeprefix(WORKFLOW_PREFIX), info.workflow_run_id
        if not run or info.workflow_id != WORKFLOW_PREFIX + job or not re.fullmatch(JOB_ID, job):
            return {"over": True}
        if not (joins := run in self._turns):
            pool_turn = info.activity_id if info.task_queue == self._fleet.queue else None
            self._turns[run] = asyncio.create_task(self._turn(job, run, pool_turn))
            self._turns[run].add_done_callback(lambda _: self._turns.pop(run))
        turn, pace = self._turns[run], (info.heartbeat_timeout or timedelta(seconds=4)).total_seconds() / 4
        with suppress(asyncio.CancelledError):  # Temporal has given this activity up, which the library logs as a crash
            while not (await asyncio.wait([turn], timeout=min(pace, 5)))[0]:
                activity.heartbeat()
        if not turn.done() or turn.cancelled() or not turn.result():
            said = "the turn did not end; see the host's own log"  # no more, since this goes into the history
            raise ApplicationError(said, category=ApplicationErrorCategory.BENIGN)
        return turn.result() | ({"wait": 0} if joins else {})  # an answer may have come since that turn looked

    async def _turn(self, job: str, run: str, pool_turn: str | None) -> dict[str, Any]:
        journal = Journal(self._client, job, run)
        try:
            wait = await Turn(self._host, journal, pool_turn).take()
        except Exception as error:  # one job's fault must not end the others
            known = isinstance(error, PinfoldError | OSError | RPCError)
            _log.error("job %s is held up: %s", job, self._host.queue.clean(str(error)), exc_info=not known)
            return {}
        story = journal.story
        return {"over": story.is_over, "host": story.owner and host_queue(story.place.queue, story.owner), "wait": wait}

    async def _keep_sweeping(self) -> None:
        pause: float = _SWEEP_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = await self._sweep()

    async def _sweep(self) -> float:
        """Let go of the jobs that ended or moved while this host was not looking. Returns the pause until the next."""
        pause: float = _SWEEP_SECONDS
        for note in Holding.notes():
            try:
                pause = min(pause, await self._look_after(note))
            except (PinfoldError, SandboxError, OSError) as error:  # one job's fault must not end the others
                self._tell(f"cannot clear up after {note}: {error}")
        return pause

    async def _look_after(self, note: Path) -> float:
        """Returns the seconds until it needs another look."""
        if not (held := Holding.noted_in(note, self._host.queue, self._fleet)):
            return _SWEEP_SECONDS
        journal = Journal(self._client, held.job, held.run)
        await journal.refresh()
        story = journal.story
        if story.is_held_by(str(self._key.public), held.start) and not story.is_over:
            return _SWEEP_SECONDS
        if held.run in self._turns:
            return 1  # a turn lets go only of the start that it finds this host holding
        if story.closed == DELETED and held.server != self._fleet.temporal:
            self._tell(f"job {held.job} came from {held.server}, and is kept for a worker of that server")
        else:
            held.release(NO_LONGER_HELD)
            self._tell(f"job {held.job} has ended or moved meanwhile, so its checkout is removed")
        return _SWEEP_SECONDS

    async def _until_idle(self) -> None:
        jobs, quiet = FleetClient(self._fleet, self._client), 0
        while quiet < 3:  # Temporal's listings lag a little
            await asyncio.sleep(0.5)
            busy = True
            with suppress(RPCError):
                busy = bool(self._turns) or any(map(self._is_due, await jobs.stories(only_open=True)))
            quiet = 0 if busy else quiet + 1

    def _is_due(self, story: Story) -> bool:
        waits = story.paused and story.pause is not None and story.pause.state == "parked" and not story.unheard
        ours = story.place.queue == self._fleet.queue and story.owner in ("", str(self._key.public))
        return ours and (not waits or story.cancelled or story.end is not None)
