"""One run of a crew: hand tasks to idle agents and events to hooks, until nothing more can happen."""

import asyncio
import os
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress

from pinfold.agent.budget import Budget
from pinfold.agent.defaults import catch_up
from pinfold.base.text import one_line
from pinfold.crews.attempt import Attempt, Setup
from pinfold.crews.board import Board
from pinfold.crews.events import CONDITION_STOPPED, HOOK_FAILED
from pinfold.crews.hooks import Hook
from pinfold.crews.members import Member
from pinfold.crews.query import parse
from pinfold.crews.records import Task
from pinfold.crews.spending import CrewMeter
from pinfold.crews.views import CrewResult, Standing
from pinfold.providers.scripted import ScriptedProvider
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.sessions import SessionStore

_TICK_SECONDS = 0.25
_STARTS = parse("event.name = task_started")


class Dispatcher:
    def __init__(
        self, setup: Setup, board: Board, members: Mapping[str, Member], hooks: Sequence[Hook], budget: Budget
    ) -> None:
        """`hooks` may grow while it runs."""
        self._setup, self._board, self._members, self._hooks = setup, board, members, hooks
        self._meter = CrewMeter(board, budget)
        self._redactor = StoreRedactor.from_environment(os.environ)
        self._working: dict[asyncio.Task[None], Attempt] = {}
        self._following: dict[asyncio.Task[None], Hook] = {}
        self._up_to_date: set[Hook] = set()
        self._stirred = asyncio.Event()

    async def run(self) -> CrewResult:
        board = self._board
        self._return_begun_tasks()
        self._catch_up_scripts()
        board.on_events, board.on_cancelled = self._on_events, self._on_cancelled
        try:
            await self._until_idle()
        finally:
            await self._wind_down()
        return self._result()

    def _on_events(self) -> None:
        self._up_to_date.clear()
        self._stirred.set()

    def _on_cancelled(self, task: Task) -> None:
        for attempt in self._working.values():
            if attempt.task.id == task.id:
                attempt.interrupt()

    async def _until_idle(self) -> None:
        next_tick = 0.0
        while (left := self._meter.seconds_left) is None or left > 0:
            self._reap()
            if time.monotonic() >= next_tick:
                self._board.tick()
                self._meter.save()
                next_tick = time.monotonic() + _TICK_SECONDS
            self._hand_out()
            self._stirred.clear()
            for hook in self._hooks:
                if hook not in self._up_to_date and hook not in self._following.values():
                    self._up_to_date.add(hook)
                    self._following[self._watch(hook.follow(self._board, self._redactor))] = hook
            if not (self._working or self._following):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_TICK_SECONDS, left or _TICK_SECONDS)):
                    await self._stirred.wait()

    def _watch(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        running = asyncio.create_task(work)
        running.add_done_callback(lambda _: self._stirred.set())
        return running

    def _reap(self) -> None:
        """Raises whatever kept a task from starting, since it would keep every other from starting too."""
        for running in [each for each in (*self._working, *self._following) if each.done()]:
            self._following.pop(running, None)
            if attempt := self._working.pop(running, None):
                self._give_back(attempt)
            running.result()

    def _give_back(self, attempt: Attempt) -> None:
        if attempt.is_current():
            self._board.requeue(attempt.task)

    def _hand_out(self) -> None:
        if len(self._working) == len(self._members) or not self._board.has("queued") or self._meter.exhausted():
            return
        busy = {attempt.member.id for attempt in self._working.values()}
        with self._board.batch():  # one sync for all
            idle = [member for member in self._members.values() if member.id not in busy]
            claims = [(member, task) for member in idle if (task := self._board.claim(member.id, member.labels))]
        for member, task in claims:
            before = [running for running, attempt in self._working.items() if attempt.task.id == task.id]
            attempt = Attempt(self._setup, self._board, self._meter, member, task)
            self._working[self._watch(_after(before, attempt))] = attempt

    async def _wind_down(self) -> None:
        for attempt in self._working.values():
            attempt.interrupt()
        for following in self._following:
            following.cancel()
        try:
            await asyncio.shield(asyncio.gather(*self._working, *self._following, return_exceptions=True))
            for attempt in self._working.values():
                self._give_back(attempt)
            self._meter.close()
        finally:
            self._board.on_events, self._board.on_cancelled = lambda: None, lambda _: None

    def _return_begun_tasks(self) -> None:
        """A conversation goes on with the agent that began it, if the crew still has that one."""
        board = self._board
        with board.batch():
            for task in board.find.tasks("task.status = todo AND task.started IS NOT EMPTY"):
                starter = board.find.events(_STARTS.narrowed("event.task_id", task.id))[-1].agent_id
                fits = starter in self._members and task.label in self._members[starter].labels
                if task.assignee != (starter if fits else ""):
                    board.assign(task, starter if fits else "")

    def _catch_up_scripts(self) -> None:
        """A script that serves many tasks must pass the steps that all of them have had."""
        users: dict[ScriptedProvider, list[str]] = {}
        for member in self._members.values():
            provider = member.agent.provider or self._setup.provider
            if isinstance(provider, ScriptedProvider) and not provider.requests:
                users.setdefault(provider, []).append(member.id)
        with SessionStore() as store:
            for script, names in users.items():
                for task in self._board.find.tasks(_STARTS.narrowed("event.agent_id", *names)):
                    catch_up(script, store.entries_with(task.session_id, script.model))

    def _result(self) -> CrewResult:
        spent = self._board.spent()._asdict()
        if self._board.unpriced():
            spent["cost"] = None
        status, reason = self._standing()
        return CrewResult(status=status, reason=one_line(reason), **spent)

    def _standing(self) -> tuple[Standing, str]:
        """The reasons hold no model's words, so that reading one is not reading the board."""
        find, spent = self._board.find, self._meter.exhausted()
        if queued := find.tasks("task.status = todo LIMIT 1"):
            return "stopped", spent or f"no agent takes task {queued[0].id}, labelled {queued[0].label}; cancel it"
        if spent and (self._following or not self._up_to_date.issuperset(self._hooks)):
            return "stopped", spent
        if waiting := find.tasks("task.status = in_progress LIMIT 1"):
            return "waiting", f"task {waiting[0].id} waits for a reply"
        if failed := find.tasks("task.status = failed LIMIT 1"):
            return "failed", f"task {failed[0].id} failed; see `pinfold query 'task.status = failed'`"
        for name, what in ((HOOK_FAILED, "a hook failed"), (CONDITION_STOPPED, "a chain of causes ran away")):
            if find.events(f"event.name = {name} LIMIT 1"):
                return "failed", f"{what}; see `pinfold query 'event.name = {name}'`"
        return "finished", ""


async def _after(before: Sequence[asyncio.Task[None]], attempt: Attempt) -> None:
    """A task that was cancelled and retried at once may still be closing its session."""
    if before:
        await asyncio.wait(before)
    await attempt.run()
