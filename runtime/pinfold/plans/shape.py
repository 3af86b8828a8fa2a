"""What a plan is, which edits a model may make to one, and which steps may run together. No I/O."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from pinfold.base.errors import ConfigError
from pinfold_authority.paths import escape, within

SCHEMA = "pinfold.plan/v1"
MAX_STEPS, MAX_TRIES, DEFAULT_TRIES = 200, 10, 3
_MAX_TEXT, _MAX_LISTED = 16_000, 32


def _step_id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", text):
        raise ValueError("an id has up to 40 letters, digits, _ and -")
    return text


def _text(text: str) -> str:
    if not text.strip() or len(text) > _MAX_TEXT or "\0" in text:
        raise ValueError(f"give some text, of up to {_MAX_TEXT:,} characters and with no NUL")
    return text


def _path(text: str) -> str:
    """Normal, but for the last slash, which says that a path that is yet to be made is a folder."""
    names = [name for name in text.split("/") if name not in ("", ".")]
    if not text or len(text) > 1024 or not text.isprintable() or text.startswith(("/", "~/")) or ".." in names:
        raise ValueError("give a path within the workspace, from its root and without ..")
    if "*" in text:
        raise ValueError("patterns are not taken; name files, or folders with a last slash")
    return "/".join(names) + "/" * text.endswith("/") if names else "./"


def _few(items: list[str]) -> list[str]:
    if len(items) > _MAX_LISTED:
        raise ValueError(f"list {_MAX_LISTED} at most")
    return list(dict.fromkeys(items))


# Bounds are checked in code, since in the schema every request to a model would pay for them.
Text = Annotated[str, AfterValidator(_text)]
Paths = Annotated[list[Annotated[str, AfterValidator(_path)]], AfterValidator(_few)]
_STRICT = ConfigDict(extra="forbid", frozen=True, strict=True)


class Step(BaseModel):
    model_config = _STRICT

    id: Annotated[str, AfterValidator(_step_id)]
    task: Text
    after: list[str] = Field(default_factory=list, description="Ids of steps that it needs.")
    scope: Paths = Field(default_factory=list, description="All that it may write: files, or folders ending in /.")
    verify: Annotated[list[Text], AfterValidator(_few)] = Field(description="Commands that must exit 0.")


class Plan(BaseModel):
    model_config = _STRICT

    goal: Text
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)
    protect: Paths = []  # what no step may write, whatever its scope
    tries: int = Field(DEFAULT_TRIES, ge=1, le=MAX_TRIES)

    def encode(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **self.model_dump()}

    def cleaned(self, clean: Callable[[str], str]) -> "Plan":
        steps = [
            step.model_copy(update={"task": clean(step.task), "verify": [*map(clean, step.verify)]})
            for step in self.steps
        ]
        return self.model_copy(update={"goal": clean(self.goal), "steps": steps})

    def in_order(self) -> list[Step]:
        """Each step after those that it needs."""
        by_id = {step.id: step for step in self.steps}
        return [by_id[each] for each in TopologicalSorter({s.id: s.after for s in self.steps}).static_order()]


def decode(body: Mapping[str, Any]) -> Plan:
    """Raises ConfigError, with one line on what is wrong."""
    if body.get("schema") != SCHEMA:
        raise ConfigError(f'a plan starts with schema = "{SCHEMA}"; add that, or upgrade Pinfold for a later format')
    try:
        plan = Plan.model_validate({key: value for key, value in body.items() if key != "schema"})
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))[:80]}: {each['msg']}" for each in error.errors()[:5])
        raise ConfigError("; ".join(faults).replace("Value error, ", "")) from None
    ids = [step.id for step in plan.steps]
    for step in plan.steps:
        if ids.count(step.id) > 1:
            raise ConfigError(f"two steps have the id {step.id}; rename one")
        if not step.verify:
            raise ConfigError(f"step {step.id} has no check; give a command under verify")
        if unknown := [each for each in step.after if each not in ids]:
            raise ConfigError(f"step {step.id} comes after {unknown[0]!r:.60}, which is no step; correct the id")
    try:
        plan.in_order()
    except CycleError as error:
        raise ConfigError(f"these steps wait for each other: {' -> '.join(error.args[1])}; remove a link") from None
    return plan


def edited(plan: Plan, steps: Sequence[Step], done: Collection[str]) -> Plan:
    """Add steps, or replace those of the same id. No edit makes a check easier to pass."""
    before = {step.id: step for step in plan.steps}
    for step in steps:
        if (old := before.get(step.id, step)) == step:
            continue
        if step.id in done:
            raise ConfigError(f"step {step.id} is done, and stays as it was checked; add another step")
        # One put ahead could prepare the ground for those that follow.
        if step.verify[: len(old.verify)] != old.verify:
            raise ConfigError(f"the checks of step {step.id} stay; add others after them, or create another plan")
        if not all(any(_covers(had, path) for had in old.scope) for path in step.scope):
            raise ConfigError(f"the scope of step {step.id} can only narrow; add a step, or create another plan")
        if not set(old.after) <= set(step.after):
            raise ConfigError(f"step {step.id} must stay after {', '.join(old.after)}; or create another plan")
    new = [step for step in steps if step.id not in before]
    replaced = before | {step.id: step for step in steps if step.id in before}
    return decode(plan.model_copy(update={"steps": [*replaced.values(), *new]}).encode())


def _covers(folder: str, path: str) -> bool:
    return folder == "./" or within("/" + path.rstrip("/"), "/" + folder.rstrip("/"))


def overlap(one: Iterable[str], other: Collection[str]) -> bool:
    """Links need no thought: a scope opens a path only as it resolves, so two cannot meet through one."""
    return any(_covers(a, b) or _covers(b, a) for a in one for b in other)


def next_wave(plan: Plan, waiting: Collection[str], done: Collection[str], most: int) -> list[Step]:
    wave: list[Step] = []
    for step in plan.steps:
        ready = step.id in waiting and all(each in done for each in step.after)
        if ready and len(wave) < most and not any(overlap(step.scope, other.scope) for other in wave):
            wave.append(step)
    return wave


def ceiling(plan: Plan, step: Step) -> dict[str, str]:
    def patterns(paths: Iterable[str]) -> str:
        return json.dumps([f"./{escape(path)}" for path in paths], ensure_ascii=False)

    text = (
        f'[write]\ndefault = "deny"\nallow = {patterns(step.scope)}\ndeny = {patterns(plan.protect)}\n'
        '[tool]\ndeny = ["plan.*"]\n'
    )
    return {f"the scope of step {step.id}": text}
