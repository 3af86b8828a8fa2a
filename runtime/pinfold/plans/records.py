"""How a plan stands, as a document and as text, and the changes of state that need no session."""

from collections.abc import Iterable, Mapping
from typing import Any

from pinfold.base.text import one_line, printable
from pinfold.base.timestamps import timestamp
from pinfold.plans.shape import decode
from pinfold.store.plans import Plans, StoredPlan, is_running
from pinfold.store.work import LIVE

_WORDS = {"queued": "todo", "succeeded": "done"}
_STUCK = ("failed", "cancelled", "blocked")


def document(plans: Plans, stored: StoredPlan) -> dict[str, Any]:
    plan, items, running = decode(stored.body), plans.items(stored.id), is_running(stored.id)
    steps: dict[str, dict[str, Any]] = {}
    for step in plan.in_order():
        item = items[step.id]
        state, reason = _WORDS.get(item.state, item.state), item.reason
        if state == "running" and not running:
            state, reason = "todo", "its run was cut off"
        if state == "todo" and (stuck := [each for each in step.after if steps[each]["state"] in _STUCK]):
            state, reason = "blocked", f"it needs {', '.join(stuck)}"
        progress = {"tries": 0, "answer": "", "sessions": [], "evidence": [], "edited_by": []}
        progress |= {key: item.progress[key] for key in progress.keys() & item.progress.keys()}
        steps[step.id] = {**step.model_dump(), "state": state, "reason": reason, **progress}
    states = {each["state"] for each in steps.values()}
    state = next((each for each in ("cancelled", "failed", "todo") if each in states), "done")
    return {
        "id": stored.id,
        "state": "running" if running else state,
        "created": timestamp(stored.created),
        **plan.model_dump(),
        "steps": [steps[step.id] for step in plan.steps],
        "taint": stored.taint,
    }


def tally(plan: Mapping[str, Any]) -> str:
    return f"{sum(step['state'] == 'done' for step in plan['steps'])}/{len(plan['steps'])}"


def as_text(plan: Mapping[str, Any], *, whole: bool = True) -> str:
    """What a model or a command wrote is set in or kept to one line, so that it cannot pass for a step's state."""
    lines = [f"plan {plan['id']}: {plan['state']}, {tally(plan)} done"]
    if whole:
        lines += [f"goal: {one_line(plan['goal'])}", *_listed("", plan, "protect", "taint")]
    for step in plan["steps"]:
        lines.append(f"{step['id']}: {step['state']}" + (f" ({one_line(step['reason'])})" if step["reason"] else ""))
        if whole:
            lines += [f"  task: {one_line(step['task'])}", *_listed("  ", step, "after", "scope")]
            lines += (f"  verify: {one_line(command)}" for command in step["verify"])
        if step["edited_by"]:
            lines.append(f"  added or changed later, by session {', '.join(step['edited_by'])}")
        if step["answer"]:
            lines.append(f"  its agent said: {one_line(step['answer'][: None if whole else 300])}")
        for each in step["evidence"]:
            if whole or each["try"] == step["evidence"][-1]["try"]:
                lines.append(f"  try {each['try']}: {describe_check(each)}")
                if not each["passed"]:
                    lines += (f"    | {line}" for line in printable(each["output"]).splitlines()[-10:])
    return "\n".join(lines)


def describe_check(evidence: Mapping[str, Any]) -> str:
    ending = "did not end by itself" if evidence["exit_code"] is None else f"exited with {evidence['exit_code']}"
    staged = f", in stage {evidence['stage']}" if evidence["stage"] else ""
    return f"`{one_line(evidence['command'])}` {ending} (call {evidence['call_id']}{staged})"


def _listed(margin: str, holder: Mapping[str, Any], *keys: str) -> list[str]:
    return [f"{margin}{key}: {one_line(', '.join(holder[key]))}" for key in keys if holder[key]]


def cancel(plans: Plans, plan_id: str) -> None:
    """A run that is under way notices, and ends its steps' children."""
    with plans.transaction():
        for item in plans.items(plan_id).values():
            if item.state in LIVE:
                plans.work(plan_id).move(item, "cancelled")


def retry(plans: Plans, plan_id: str) -> None:
    """Give fresh tries to the steps that failed or were cancelled."""
    with plans.transaction():
        for item in plans.items(plan_id).values():
            if item.state in ("failed", "cancelled"):
                plans.work(plan_id).move(item, "queued", progress={**item.progress, "spent": 0})


def note_edit(plans: Plans, plan_id: str, steps: Iterable[str], session_id: str) -> None:
    """Every account of these steps will say who changed them. What the user cancelled stays cancelled."""
    items, work = plans.items(plan_id), plans.work(plan_id)
    for item in (items[each] for each in dict.fromkeys(steps)):
        editors = list(dict.fromkeys((*item.progress.get("edited_by", ()), session_id)))
        progress = {**item.progress, "edited_by": editors, "answered": False}
        if item.state == "failed":
            work.move(item, "queued", progress={**progress, "spent": 0})
        else:
            work.save(item, progress)
