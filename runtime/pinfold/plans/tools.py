"""The `plan.*` tools. None of them sets a step's state to done: only its check does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pinfold.base.errors import AuditError, PinfoldError, ToolError
from pinfold.base.function_tools import FunctionTool
from pinfold.base.supplied import SuppliedTool, Traits
from pinfold.base.text import one_line, well_formed
from pinfold.definitions.roles import ROLES
from pinfold.plans import records
from pinfold.plans.shape import SCHEMA, Paths, Plan, Step, decode, edited
from pinfold.session.modes import MODES, Mode
from pinfold.store.plans import Plans, StoredPlan, holding
from pinfold_authority.verdicts import Kind, Verdict

if TYPE_CHECKING:
    from pinfold.plans.steps import Means
    from pinfold.session.session import Session

_LISTED = 50


class PlanTool(FunctionTool[..., Any]):
    """`least` is the narrowest mode in which it is offered."""

    def __init__(self, session: "Session", name: str, function: Callable[..., Any], least: Mode) -> None:
        super().__init__(function, name, Traits())
        self._session, self._least = session, least
        self.side_by_side = least == "explore"

    def fits_mode(self) -> bool:
        return MODES.index(self._session.mode) >= MODES.index(self._least)

    def touches(self, arguments: Mapping[str, object]) -> Sequence[tuple[Kind, str]]:
        """A run starts children, so it must not get round a rule about that."""
        return [("tool", "agent.spawn")] if self.name == "plan.run" else []


class _Desk:
    def __init__(self, session: "Session", means: "Means | None") -> None:
        self._session, self._means = session, means

    @contextmanager
    def _plans(self) -> Iterator[Plans]:
        try:
            with Plans(self._session._governance.workspace) as plans:
                yield plans
        except AuditError:
            raise
        except PinfoldError as error:
            raise ToolError(str(error)) from None

    def _read(self, plans: Plans, plan_id: str) -> StoredPlan:
        stored = plans.get(plan_id)
        self._session._gate.taint.inherit(stored.taint)
        return stored

    def _storable(self, plan: Plan) -> dict[str, Any]:
        return plan.cleaned(lambda text: well_formed(self._session._gate.redactor.text(text))).encode()

    async def create(self, goal: str, steps: list[Step], protect: Paths | None = None) -> str:
        """Store a plan that outlives this session. No step may write the paths in protect, such as its tests."""
        with self._plans() as plans:
            listed = [step.model_dump() for step in steps]
            plan = decode({"schema": SCHEMA, "goal": goal, "steps": listed, "protect": protect or []})
            return f"Stored as plan {plans.add(self._storable(plan), self._session._gate.taint.sources)}."

    async def edit(self, id: str, steps: list[Step]) -> str:
        """Add steps, or replace unfinished ones. Checks can only be added, and scopes only narrowed."""
        with self._plans() as plans, holding(plan_id := plans.get(id).id):
            before = decode(self._read(plans, plan_id).body)
            with plans.transaction():
                done = [name for name, item in plans.items(plan_id).items() if item.state == "succeeded"]
                body = self._storable(edited(before, steps, done))
                plans.replace(plan_id, body, self._session._gate.taint.sources)
                changed = [step.id for step in steps if step not in before.steps]
                records.note_edit(plans, plan_id, changed, self._session.id)
            return f"Changed in plan {plan_id}: {', '.join(changed) or 'nothing'}."

    async def listing(self) -> str:
        """List the workspace's plans."""
        lines = []
        with self._plans() as plans:
            found = plans.all()
            for stored in found[:_LISTED]:
                plan = records.document(plans, stored)
                # Left out, so that a list alone taints no one.
                goal = "(it holds outside content; see plan.show)" if stored.taint else one_line(plan["goal"][:200])
                lines.append(f"{stored.id}  {plan['state']}  {records.tally(plan)}  {goal}")
        older = [f"and {len(found) - _LISTED} older ones"] if len(found) > _LISTED else []
        return "\n".join([*lines, *older]) or "There are no plans."

    async def show(self, id: str) -> str:
        """Show a plan's steps and evidence."""
        with self._plans() as plans:
            with plans.transaction():  # so that no step's output is read without the taint that came with it
                stored = plans.get(id)
                text = records.as_text(records.document(plans, stored))
            self._session._gate.taint.inherit(stored.taint)
            return text

    async def run(self, id: str) -> str:
        """Have child agents do a plan's unfinished steps. A step is done once its checks pass."""
        from pinfold.plans.runner import run_plan
        from pinfold.plans.steps import Means

        with self._plans() as plans:
            await run_plan(self._session, plans, plan_id := plans.get(id).id, self._means or Means())
            plan = records.document(plans, self._read(plans, plan_id))
        if plan["state"] != "done":
            raise ToolError(records.as_text(plan, whole=False))
        return records.as_text(plan, whole=False)


def plan_tools(session: "Session", means: "Means | None" = None) -> list[SuppliedTool]:
    desk, charter = _Desk(session, means), session._charter
    tools: list[SuppliedTool] = [
        PlanTool(session, "plan.create", desk.create, "plan"),
        PlanTool(session, "plan.list", desk.listing, "explore"),
        PlanTool(session, "plan.show", desk.show, "explore"),
        PlanTool(session, "plan.edit", desk.edit, "plan"),
    ]
    spawning = session._governance.authority.judge("tool", "agent.spawn", session._governance.resolve)[0]
    if charter.depth > 0 and ROLES[charter.role].starts and spawning.verdict is not Verdict.DENY:
        tools.append(PlanTool(session, "plan.run", desk.run, "work"))
    return tools
