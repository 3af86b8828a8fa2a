"""Run a plan's steps in waves, as children of the session that runs it. The plan itself gives no rights."""

import asyncio
from contextlib import ExitStack

from pinfold.base.errors import ConfigError
from pinfold.plans.shape import Plan, Step, decode, next_wave
from pinfold.plans.steps import Means, StepRun
from pinfold.session.children import child_charter
from pinfold.session.session import Session
from pinfold.store.plans import Plans, holding

_LOOK_EVERY = 0.25  # seconds, for a cancellation by another process


async def run_plan(session: Session, plans: Plans, plan_id: str, means: Means) -> None:
    """Return once no step can start. Each is leased at most once, so one that was put back waits for the next run."""
    if session._charter.read_only:
        raise ConfigError(f"a plan cannot run in {session.mode} mode; the user can run it with `pinfold plan run`")
    child_charter(session, None, None, None)  # says so if it may have no children
    with holding(plan_id):
        stored, work = plans.get(plan_id), plans.work(plan_id)
        session._gate.taint.inherit(stored.taint)
        plan, had_turn = decode(stored.body), set[str]()
        for orphan in work.orphans():
            work.move(orphan, "queued", "its run was cut off")
        while True:
            items = plans.items(plan_id)
            waiting = {name for name, item in items.items() if item.state == "queued"} - had_turn
            done = {name for name, item in items.items() if item.state == "succeeded"}
            if not (wave := next_wave(plan, waiting, done, means.parallel)):
                return
            had_turn.update(step.id for step in wave)
            await _run_wave(session, plans, plan_id, plan, wave, means)


async def _run_wave(session: Session, plans: Plans, plan_id: str, plan: Plan, wave: list[Step], means: Means) -> None:
    runs: dict[str, StepRun] = {}
    with ExitStack() as leases:
        with plans.transaction():
            items = plans.items(plan_id)
            for step in (step for step in wave if items[step.id].state == "queued"):
                lease = plans.work(plan_id).lease(items[step.id])
                leases.callback(lease.release)
                runs[step.id] = StepRun(session, plans, plan_id, plan, step, lease.item, means)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = {group.create_task(run.run()): name for name, run in runs.items()}
                while pending := [task for task in tasks if not task.done()]:
                    items = plans.items(plan_id)
                    for task in pending:
                        if items[tasks[task]].state == "cancelled" and not task.cancelling():
                            task.cancel()
                    await asyncio.wait(pending, timeout=_LOOK_EVERY)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
