"""One session's share of the audit log: what is written before and after each effect."""

import asyncio
import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pinfold.base.errors import AuditError
from pinfold.base.redaction import Redactor
from pinfold.gate.governance import Governance
from pinfold_authority.verdicts import Decision, strictest
from pinfold_sandbox.limits.limiter import Limiter
from pinfold_sandbox.plan import Plan
from pinfold_sandbox.survey import Setting

if TYPE_CHECKING:
    from pinfold.audit.log import AuditLog


class Approval(NamedTuple):
    id: str
    person: str


class Ledger:
    def __init__(self, governance: Governance, session_id: str, redactor: Redactor) -> None:
        self._governance = governance
        self._session_id = session_id
        self._witness_required = governance.authority.witness_required
        self._redactor = redactor
        self._held: list[tuple[str, Mapping[str, object]]] = []
        self._policy = ""
        self._plan: tuple[Plan | None, str] = (None, "")

    @cached_property
    def _audit(self) -> "AuditLog":
        from pinfold.audit.log import AuditLog

        return AuditLog(self._redactor)

    def hold(self, type: str, /, **fields: object) -> None:
        """Record this just before the next record, or on closing. Until then, the log need not be opened."""
        self._held.append((type, fields))

    def record(self, type: str, /, *, sync: bool = False, **fields: object) -> object:
        self._write_held()
        return self._append(type, fields, sync)

    def _write_held(self) -> None:
        while self._held:
            self._append(*self._held[0], sync=False)
            del self._held[0]

    def _append(self, type: str, fields: Mapping[str, object], sync: bool) -> object:
        agent = {"agent": address} if (address := self._governance.bounds.agent) else {}
        return self._audit.append(type, {"session": self._session_id, **agent, **fields}, sync=sync)

    def close(self) -> None:
        if self._held or "_audit" in vars(self):
            with closing(self._audit):
                self._write_held()

    def setting(self) -> Setting:
        """The policy as it is now, which is recorded whenever it is new."""
        setting, digest = self._governance.setting(), self._governance.policy_digest
        self._witness_required = setting.authority.witness_required
        if digest != self._policy:
            layers = dict(self._governance.layers.digests)
            self.record("policy", sync=False, policy=digest, layers=layers, **self._bounds())
            self._policy = digest
        return setting

    def _bounds(self) -> dict[str, object]:
        """What binds the session besides policy files. Only `policy replay` reads it back, and that runs nothing."""
        bounds, profile = self._governance.bounds, self._governance.profile
        # Line by line, since a record keeps only the digest of a long text.
        ceilings = {name: text.split("\n") for name, text in bounds.ceilings.items()}
        found = {"ceilings": ceilings, "frozen": bounds.frozen, "trees": [[*each] for each in bounds.trees]}
        return {name: each for name, each in {**found, "profile": profile and profile.name}.items() if each}

    def plan(self, plan: Plan, limiter: Limiter) -> str:
        """A plan's digest. A new plan is recorded, so that a reader can tell what the digest stands for."""
        known, old = self._plan
        if plan is known:
            return old
        digest = plan.digest()
        if digest != old:
            self.record(
                "plan",
                plan=digest,
                mounts=[f"{each.kind} {each.path}" for each in plan.mounts if each.kind not in ("link", "text")],
                variables=[*dict(plan.environment)],
                forwarded=[f"{address}:{port}" for address, port in plan.forwarded],
                limits={name: value for name, value in plan.limits._asdict().items() if value},
                limited_by=limiter.mechanism,
                enforcement=limiter.enforcement,
                cgroup=limiter.cgroup,
                cgroup_id=limiter.cgroup_id,
                stage=plan.stage or None,
            )
        self._plan = plan, digest
        return digest

    async def intent(
        self,
        call_id: str,
        tool: str,
        arguments: Mapping[str, object],
        decisions: Sequence[Decision],
        approvals: Sequence[Approval] = (),
        *,
        runs: bool,
        tainted: bool | None = None,
        **more: object,
    ) -> None:
        """Returns only once the record of a call that will run is on disk, and with a witness that is required.

        `tainted` is whether it was judged so, where that may differ from how the session is now.
        """
        self._decision(call_id, tool, arguments, decisions, approvals, runs, more, tainted)
        if runs and self._witness_required:
            started = time.monotonic()
            try:
                # In a thread, or a silent witness would stop every job in this process, and the service's watchdog.
                await asyncio.to_thread(self._audit.reach_witness)
            except AuditError as error:
                why = f"a ceiling requires the witness to hold every call first, but {error}"
                self.outcome(call_id, tool, False, started, [why], ran=False)
                raise AuditError(f"not run: {why}") from None
            except asyncio.CancelledError:
                self.outcome(call_id, tool, False, started, ["cancelled"], ran=False)
                raise

    def not_run(
        self, call_id: str, tool: str, arguments: Mapping[str, object], decisions: Sequence[Decision], **more: object
    ) -> None:
        self._decision(call_id, tool, arguments, decisions, (), False, more)

    def _decision(
        self,
        call_id: str,
        tool: str,
        arguments: Mapping[str, object],
        decisions: Sequence[Decision],
        approvals: Sequence[Approval],
        runs: bool,
        more: Mapping[str, object],
        tainted: bool | None = None,
    ) -> None:
        decision = strictest(decisions)
        by_rules = [each.approval for each in decisions if each.approval and runs]
        self.record(
            "decision",
            sync=runs,
            call=call_id,
            tool=tool,
            arguments=dict(arguments),
            verdict=decision.verdict.value,
            rule=decision.rule,
            layer=decision.layer,
            reason=decision.reason,
            target=decision.target,
            touched=_touched(decisions),
            tainted=bool(self._governance.taint) if tainted is None else tainted,
            policy=self._policy,
            runs=runs,
            approvals=list(dict.fromkeys([*(each.id for each in approvals), *by_rules])),
            **({"approver": approvals[0].person} if approvals else {}),
            **more,
        )

    def outcome(
        self, call_id: str, tool: str, ok: bool, started: float, notes: Iterable[str], /, **more: object
    ) -> None:
        seconds = round(time.monotonic() - started, 4)
        self.record("outcome", sync=False, call=call_id, tool=tool, ok=ok, seconds=seconds, notes=list(notes), **more)


def _touched(decisions: Sequence[Decision]) -> list[dict[str, object]]:
    distinct = dict.fromkeys((each.kind, each.target, each.verdict.value, each.by_taint) for each in decisions)
    return [
        {"kind": kind, "target": target, "verdict": verdict, **({"by_taint": True} if by_taint else {})}
        for kind, target, verdict, by_taint in distinct
    ]


def digest(output: str) -> str:
    return hashlib.sha256(output.encode(errors="replace")).hexdigest()
