"""One leased step: a child does the work, and then its checks say whether it is done."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

from pinfold.agent.budget import Budget
from pinfold.base.errors import AuditError, PinfoldError
from pinfold.base.messages import Event
from pinfold.plans import placeholders
from pinfold.plans.records import describe_check
from pinfold.plans.shape import Plan, Step, ceiling
from pinfold.providers.protocol import Provider
from pinfold.session.children import ChildSession, open_child
from pinfold.session.session import Session
from pinfold.store.plans import Plans
from pinfold.store.taint import load_taint
from pinfold.store.work import Item, Stale, State

CHECK_SECONDS = 1800
_KEPT_TEXT, _KEPT_CHECKS = 2000, 64
_INSTRUCTIONS = (
    "You carry out one step of a plan. You can write only within its scope. Paths of the scope that were missing have "
    "been made empty. Change a file that the scope names with fs.edit, fs.write or `>`: it cannot be replaced, as by "
    "`sed -i`, `mv` or `patch`. When you answer, Pinfold runs the step's checks, and they alone decide whether it is "
    "done."
)


class Means(NamedTuple):
    """What a run has from its starter. Where a model started it, its children draw on that model's run instead."""

    provider: Provider | None = None
    budget: Budget | None = None  # for each try
    on_event: Callable[[Event], None] | None = None
    parallel: int = 4


class StepRun:
    """The item's progress holds `tries` (all so far), `spent` (since it was last given fresh ones), `answered` (only
    the check is left of this try), `made` (placeholders), and what is shown.
    """

    def __init__(
        self, session: Session, plans: Plans, plan_id: str, plan: Plan, step: Step, item: Item, means: Means
    ) -> None:
        self._session, self._plans, self._plan_id, self._work = session, plans, plan_id, plans.work(plan_id)
        self._plan, self._step, self._item, self._means = plan, step, item, means
        fresh = {"tries": 0, "spent": 0, "answered": False, "made": {}, "answer": "", "sessions": [], "evidence": []}
        self._progress: dict[str, Any] = fresh | item.progress
        self._child_id: str | None = None

    async def run(self) -> None:
        """What is no fault of the step's, such as a spent budget or a refused check, puts it back without a try."""
        with suppress(Stale):  # it was cancelled
            try:
                self._end(*await self._try_until_done())
            except asyncio.CancelledError:
                await self._tidy_if_possible()
                with suppress(Stale):
                    self._end("queued", "it was interrupted")
                raise
            except AuditError:
                raise
            except (PinfoldError, OSError) as error:
                await self._tidy_if_possible()
                self._end("queued", self._session._gate.redactor.text(str(error)))

    async def _try_until_done(self) -> tuple[State, str]:
        progress = self._progress
        for earlier in progress["sessions"]:  # one that was killed left its files, and never passed its taint on
            self._session._gate.taint.inherit(load_taint(earlier).sources)
        while progress["spent"] < self._plan.tries:
            if not progress["answered"]:
                await self._have_it_done()
            evidence = await self._check()
            progress["evidence"] = [*progress["evidence"], *evidence][-_KEPT_CHECKS:]
            progress.update(tries=progress["tries"] + 1, spent=progress["spent"] + 1, answered=False)
            if evidence[-1]["passed"]:
                return "succeeded", ""
            self._save()
        return "failed", "its check failed" + f" in each of {self._plan.tries} tries" * (self._plan.tries > 1)

    async def _tidy_if_possible(self) -> None:
        """What stays is on record, and goes before the next check."""
        if self._progress["made"]:
            with suppress(PinfoldError, OSError):
                async with self._open(warm_up=False) as child:
                    await placeholders.remove_untouched(child, self._progress["made"])
                self._progress["made"] = {}

    def _open(self, **options: Any) -> AbstractAsyncContextManager[ChildSession]:
        return open_child(self._session, ceilings=ceiling(self._plan, self._step), parks=False, **options)

    async def _have_it_done(self) -> None:
        means, progress = self._means, self._progress
        prompt = self._setback() if self._child_id else self._briefing()
        async with self._open(instructions=_INSTRUCTIONS, session_id=self._child_id, provider=means.provider) as child:
            if self._child_id is None:
                self._child_id = child.id
                self._save(sessions=[*progress["sessions"], child.id][-_KEPT_CHECKS:])
            if paths := placeholders.missing(child, self._step.scope):
                self._save(made=progress["made"] | dict.fromkeys(paths))
                self._save(made=progress["made"] | await placeholders.make(child, paths))
            run = await child.run(prompt, budget=means.budget, on_event=self._tell)
        if run.status != "finished":
            raise PinfoldError(f"its agent {run.status}: {run.reason}")
        self._save(answered=True, answer=self._session._gate.redactor.text(run.text)[-_KEPT_TEXT:])

    async def _check(self) -> list[dict[str, Any]]:
        """In a session of its own, where nothing is left of the agent's processes or /tmp. It stops at a failure."""
        evidence: list[dict[str, Any]] = []
        stage = self._session._governance.stage
        async with self._open(warm_up=False) as checker:
            if made := self._progress["made"]:
                await placeholders.remove_untouched(checker, made)
                self._save(made={})
            for command in self._step.verify:
                result = await checker.call("shell.exec", command=command, timeout=CHECK_SECONDS)
                if not result.ran:
                    raise PinfoldError(f"its check could not run: {result.output}")
                evidence.append(
                    {
                        "try": self._progress["tries"] + 1,
                        "command": command,
                        "passed": result.ok and result.exit_code == 0,
                        "exit_code": result.exit_code,
                        "call_id": result.call_id,
                        "session": checker.id,
                        "stage": stage.id if stage else None,
                        "output": result.output[-_KEPT_TEXT:],
                    }
                )
                if not evidence[-1]["passed"]:
                    break
        return evidence

    def _briefing(self) -> str:
        plan, step, items = self._plan, self._step, self._plans.items(self._plan_id)
        parts = [
            f"Step {step.id}: {step.task}",
            f"The plan's goal: {plan.goal}",
            f"Scope: {', '.join(step.scope) or 'nothing may be written'}",
            *([f"Read-only, even within the scope: {', '.join(plan.protect)}"] if plan.protect else []),
            "Checks:\n" + "\n".join(step.verify),
            *(f"The agent of step {each} said: {items[each].progress.get('answer', '')}" for each in step.after),
        ]
        if self._progress["sessions"]:
            parts.append("This step was begun before, so look at how its files stand.")
        return "\n\n".join([*parts, *([self._setback()] if self._progress["evidence"] else [])])

    def _setback(self) -> str:
        last = self._progress["evidence"][-1]
        return f"The step is not done: {describe_check(last)}. Its output ended with:\n{last['output']}"

    def _tell(self, event: Event) -> None:
        if self._means.on_event:
            self._means.on_event(Event("child", {"id": self._step.id, "agent": "", **event._asdict()}))

    def _save(self, **changes: object) -> None:
        self._progress.update(changes)
        with self._plans.transaction():
            self._plans.add_taint(self._plan_id, self._session._gate.taint.sources)
            self._work.save(self._item, self._progress)

    def _end(self, state: State, reason: str) -> None:
        with self._plans.transaction():
            self._save()
            self._work.move(self._item, state, reason)
        if self._means.on_event:
            self._means.on_event(Event("step", {"id": self._step.id, "state": state, "reason": reason}))
