"""One turn of a host at a job: check the story, do what it allows, and add what came of that."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from pinfold.audit.keys import SigningKey
from pinfold.base.errors import PinfoldError
from pinfold.fleet.attempt import FleetAttempt
from pinfold.fleet.entries import Claim, Effect, End, Pause, Report, Statement
from pinfold.fleet.holding import NO_LONGER_HELD, FleetQueue, Holding
from pinfold.fleet.journal import Journal
from pinfold.fleet.story import MAX_STARTS
from pinfold.gate.stored_asks import hear_witness, withdraw
from pinfold.jobs.attempt import MAX_DELAY, Ending, recover
from pinfold.settings.fleet import Fleet, load_fleet
from pinfold.store.jobs import decode_progress
from pinfold.store.requests import Request
from pinfold.store.work import LIVE, Item, Stale
from pinfold_sandbox.errors import SandboxError

_MAX_EFFECTS = 500  # that are named. Temporal takes 10,000 signals for a run
_MAX_ASKED = 3  # at one time, so that a pause fits in one entry
_WITNESS_SECONDS = 60
_CHECK_SECONDS = 1

# The local job as it was left, or how the job ends without one, or None for another turn.
_Outcome = Item | Ending | None


class Host(NamedTuple):
    name: str
    key: SigningKey
    fleet: Fleet  # as at the start. Keys are read afresh for each check
    queue: FleetQueue
    slots: asyncio.Semaphore
    draining: asyncio.Event
    tell: Callable[[str], object]
    check: Callable[[], Awaitable[None]]  # raises, and stops the worker, if no job could start here


class Turn:
    def __init__(self, host: Host, journal: Journal, pool_turn: str | None) -> None:
        """A job that another host holds comes back to the pool only when that host has stopped answering."""
        self._pool_turn = pool_turn  # the activity's id, if it came from the pool
        self._host, self._journal, self._story = host, journal, journal.story
        self._queue, self._me = host.queue, str(host.key.public)
        self._held: Holding | None = None
        self._attempt: FleetAttempt | None = None
        self._refused: list[str] = []
        self._heard = 0

    async def take(self) -> float:
        """Returns the seconds until the next turn is due, unless an answer comes first."""
        story = self._story
        await self._journal.refresh()
        if story.owner == self._me:
            self._held = self._holding(story.start)
        elif self._pool_turn != self._journal.latest_turn:  # a stalled host gets turns that others have long taken
            return 0
        async with self._journal.following():
            try:
                return await self._watched()
            finally:
                if self._held and (story.is_over or not story.is_held_by(self._me, self._held.start)):
                    self._held.release(NO_LONGER_HELD)

    async def _watched(self) -> float:
        """Work, for as long as nothing forbids it."""
        if not (objection := self._objection()):
            work = asyncio.create_task(self._work())
            try:
                while not work.done() and not (objection := self._objection()):
                    if self._attempt:
                        self._attempt.draining = self._host.draining.is_set()
                        with suppress(Stale):
                            self._attempt.check_in()
                    await asyncio.wait([work], timeout=_CHECK_SECONDS)
            finally:
                if not work.done():
                    work.cancel()
                    await asyncio.wait([work])
            if not objection:
                return await self._conclude(work.result())
        if not self._story.is_over and not self._has_moved():
            if self._held and (item := self._held.item) and item.state in LIVE:
                self._queue.cancel(item, objection)
            await self._end("cancelled" if self._story.cancelled else "failed", objection)
        return 0

    def _has_moved(self) -> bool:
        return self._held is not None and not self._story.is_held_by(self._me, self._held.start)

    def _objection(self) -> str:
        story = self._story
        if story.is_over or self._has_moved():
            return NO_LONGER_HELD
        if story.cancelled:
            return "it was cancelled"
        if story.submit is None:
            return "refused: it has no submission that was signed for this job, run, queue and namespace"
        if story.place.queue != self._host.fleet.queue:
            return f"refused: it was signed for the queue {story.place.queue}, and reached {self._host.fleet.queue}"
        if refusal := load_fleet().refusal(story.submitter, "submit"):
            return f"refused: {refusal}; ask the administrator of {self._host.name}"
        return ""

    async def _work(self) -> _Outcome:
        async with self._host.slots:
            if self._host.draining.is_set() or self._objection():  # it may have waited long for the slot
                return None
            if item := await self._settle():
                if item.state == "queued":
                    return await self._run(item) if await self._claim(self._story.start) else None
                if item.state != "lost" or not self._story.may_start:
                    return item
            return await self._begin()

    async def _settle(self) -> Item | None:
        """Bring what this host has of the job up to date."""
        held, queue = self._held, self._queue
        self._heard = len(self._story.answers)
        if not (held and held.is_whole and (item := held.item)):
            return None
        if item.state == "running":  # one worker has this state folder, and one turn this job, so its runner died
            recover(queue, item)
        waiting = {held.asked(each).digest: each for each in held.requests() if each.state == "pending"}
        fleet = load_fleet()
        self._hear_answers(held, waiting, fleet)
        await self._hear_witness(held, waiting, fleet)
        queue.unpark()
        return held.item

    def _hear_answers(self, held: Holding, waiting: dict[str, Request], fleet: Fleet) -> None:
        for key, answer in self._story.unheard:
            if not (request := waiting.get(answer.request)):
                continue
            if refusal := fleet.refusal(key, "approve"):
                self._refused.append(f"an answer was refused: {refusal}")
            elif request.body["groups"] and answer.approve:
                self._refused.append("an answer was refused: only the witness can give a second person's")
            elif answer.approve and not held.is_shown_whole(request):
                self._refused.append("an answer was refused: the call is too long to show, so it can only be denied")
            else:
                with suppress(PinfoldError):  # it has expired, or has had its answer
                    self._queue.answer(request, answer.approve, fleet.keys[key].name, answer.reason, "fleet")

    async def _hear_witness(self, held: Holding, waiting: dict[str, Request], fleet: Fleet) -> None:
        queue = self._queue
        for request in waiting.values():
            if request.witness_id:
                with suppress(PinfoldError):
                    await hear_witness(queue.requests, request, lambda fields: queue.record("approval", fields, True))
        # The witness takes this worker's account for the one who asks, so it lets the submitter answer.
        submitter = fleet.name_of(self._story.submitter, "submit")
        if own := [r for r in held.requests() if r.witness_id and (r.state, r.person) == ("approved", submitter)]:
            withdraw(queue.requests, own)
            self._refused.append(f"an answer was refused: {submitter} submitted the job, and is no second person")

    async def _begin(self) -> _Outcome:
        story = self._story
        assert story.submit
        if story.cancelled:
            return None
        if not story.may_start:
            return "lost", self._account_of_loss()
        if time.time() > story.submit.expires:
            return "lost" if story.start else "failed", "refused: its submission expired before it could be started"
        start, before, self._held = story.start + 1, self._held, None
        if before:
            before.release("it was cut off, and starts afresh")
        if not await self._claim(start):
            return None
        self._held = held = self._holding(start)
        try:
            await held.prepare(story.submit.order, load_fleet().name_of(story.submitter, "submit") or story.submitter)
        except (PinfoldError, SandboxError, OSError) as error:
            held.release("it could not be started")  # first, since its checkout may be what filled the disk
            await self._host.check()  # if the fault is this host's, the job is left for another
            return "failed", str(error)
        return await self._run(self._queue.work.get(held.id))

    async def _run(self, item: Item) -> Item:
        self._host.tell(f"job {self._story.place.job} running")
        lease = self._queue.lease(item)
        try:
            self._attempt = FleetAttempt(self._queue, lease.item, self._announce)
            return await self._attempt.run()
        finally:
            self._attempt = None
            lease.release()

    async def _announce(self, what: str) -> None:
        story, what = self._story, self._queue.clean(what, 300)
        assert self._held
        if what in story.effects or len(story.effects) >= _MAX_EFFECTS:
            await self._journal.refresh()  # it is on record, but the job may have been given up since
            counted = True
        else:
            counted = await self._append(Effect(start=self._held.start, what=what))
        if objection := self._objection() or ("" if counted else "it could not be announced"):
            raise PinfoldError(objection)

    async def _conclude(self, outcome: _Outcome) -> float:
        if outcome is None:
            return 1 if self._host.draining.is_set() else 0
        if not isinstance(outcome, Item):
            await self._end(*outcome)
        elif outcome.state in ("parked", "queued"):
            return await self._pause(outcome)
        elif outcome.state != "lost":
            await self._end(outcome.state, outcome.reason)
        elif not self._story.may_start:
            await self._end("lost", self._account_of_loss())
        return 0

    async def _pause(self, item: Item) -> float:
        held, story = self._held, self._story
        assert held
        waiting = [each for each in held.requests() if each.state == "pending"]
        asked = [held.asked(each) for each in waiting[:_MAX_ASKED]]
        if not (story.paused and story.pause and (story.pause.asked, story.pause.heard) == (asked, self._heard)):
            parked = item.state == "parked"
            said = ["a call waits for approval; see `pinfold approvals list`" if parked else item.reason]
            reason = self._queue.clean("; ".join(dict.fromkeys((*self._refused, *said))))
            report = held.report(self._host.name, final=False)
            pause = Pause(
                start=held.start,
                state="parked" if parked else "queued",
                reason=reason,
                asked=asked,
                heard=self._heard,
                report=report,
            )
            if await self._append(pause):
                self._host.tell(f"job {held.job} {item.state}: {reason}")
        if item.state == "queued":
            failures = decode_progress(item.progress).failures
            return float(min(2 ** (failures - 1), MAX_DELAY)) if failures else 0
        due = (_WITNESS_SECONDS if each.witness_id else each.expires - time.time() for each in waiting)
        return max(min(due, default=0), 0) + 0.5

    async def _end(self, state: str, reason: str) -> None:
        held, report = self._held, Report()
        if held and held.is_whole:
            try:
                report = held.report(self._host.name, final=True)
            except (SandboxError, PinfoldError, OSError) as error:
                state = "failed" if state == "succeeded" else state
                reason = "; ".join(filter(None, (reason, f"its result could not be collected: {error}")))
        reason = self._queue.clean(reason)
        end = End.model_validate({"start": self._story.start, "state": state, "reason": reason, "report": report})
        if await self._append(end):
            said = f"job {self._story.place.job} {state}{reason and ': '}{reason}"
            self._host.tell(said)
            if not (held and held.item):  # or else the job's own records say it
                self._queue.record("notice", {"notes": [f"Fleet {said}"]})

    def _account_of_loss(self) -> str:
        story = self._story
        if story.start >= MAX_STARTS:
            return f"it was cut off {story.start} times"
        return (
            f"it was cut off on {story.hosts[-1][1]} after it had announced: {story.effects_in_brief}. "
            "Check those effects before `pinfold jobs retry`"
        )

    def _holding(self, start: int) -> Holding:
        return Holding(self._queue, self._host.fleet, self._story.place.job, self._story.place.run, start)

    async def _claim(self, start: int) -> bool:
        return await self._append(Claim(start=start, submission=self._story.submission, host=self._host.name))

    async def _append(self, statement: Statement) -> bool:
        return await self._journal.append(statement, self._host.key)
