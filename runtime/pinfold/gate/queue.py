"""The queue of jobs and their requests. Each change of state goes into the audit log."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from pinfold.audit.log import AuditLog
from pinfold.base.errors import ConfigError
from pinfold.base.redaction import MASK, Redactor
from pinfold.gate.governance import Governance
from pinfold.gate.stored_asks import answer_record, tell_witness_of_withdrawal, withdraw
from pinfold.providers.discovery import key_variables
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.database import Database
from pinfold.store.jobs import Progress, Spec
from pinfold.store.requests import Request, Requests
from pinfold.store.sessions import descendants
from pinfold.store.work import LIVE, Item, Lease, Stale, State, Work

_TITLE_LENGTH = 200


def spec_under(governance: Governance, **rest: Any) -> Spec:
    """A job with at most the authority that `governance` has now."""
    keys = key_variables()
    variables = {name: value for name, value in governance.variables_in_use().items() if name not in keys}
    spec = Spec(governance.workspace, [*map(str, governance.policies)], governance.policy_texts(), variables, **rest)
    redactor = Redactor.from_environment(governance.environ)
    values = {value.strip() for value in governance.environ.values()}
    secrets = sorted(each for each in values if spec.holds(each) and redactor.text(each) == MASK)
    charter = governance.bounds.charter
    return spec._replace(secrets=secrets, charter=dict(charter) if charter else None, taint=list(governance.taint))


class Queue:
    """Use as a context manager."""

    def __init__(self, redactor: Redactor | None = None) -> None:
        self.database = Database()
        self.work, self.requests = Work(self.database, "job"), Requests(self.database)
        self._redactor = redactor or StoreRedactor.from_environment(os.environ)
        self._audit: AuditLog | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()
        self.close_log()

    def close_log(self) -> None:
        """Sign what was recorded. The next record opens the log again."""
        audit, self._audit = self._audit, None
        if audit:
            audit.close()

    def record(self, type: str, fields: Mapping[str, object], sync: bool = False) -> None:
        self._audit = self._audit or AuditLog(self._redactor)
        self._audit.append(type, fields, sync=sync)

    def find(self, prefix: str) -> Item:
        return self.work.get(self.database.find_id("work", prefix, "job", "jobs"))

    def add(self, job_id: str, spec: Spec, parent: str = "", needs: str = "") -> Item:
        what = {"prompt": spec.prompt} if spec.prompt else {"command": spec.line}
        if address := (spec.charter or {}).get("address"):
            what["agent"] = address
        fields = {"workspace": spec.workspace, "parent": parent or None, **what}
        self.record("job", {"session": job_id, "job": job_id, "state": "queued", **fields}, sync=True)
        title = self._redactor.text(spec.prompt or spec.line).strip()[:_TITLE_LENGTH]
        return self.work.add(job_id, title, spec.encode(), parent, needs)

    def claim(self, met: Sequence[str]) -> Lease | None:
        with self.database.transaction():  # a start that cannot be recorded does not happen
            lease = self.work.claim(met)
            if lease:
                try:
                    self._record_state(lease.item)
                except BaseException:
                    lease.release()
                    raise
            return lease

    def move(
        self, item: Item, state: State, reason: str = "", progress: Progress | None = None, delay: float = 0
    ) -> Item:
        """Recorded afterwards, so that a job can be ended even when the log cannot be written."""
        stored = None if progress is None else progress._asdict()
        item = self.work.move(item, state, self._redactor.text(reason), progress=stored, delay=delay)
        if state not in LIVE:
            self.withdraw_requests(item.id)
        self._record_state(item)
        return item

    def cancel(self, item: Item, reason: str) -> Item:
        """Also cancels the jobs that it made. A worker that holds one notices within a moment."""
        while (item := self.work.get(item.id)).state in LIVE:
            with suppress(Stale):
                item = self.move(item, "cancelled", reason)
                for child in self.work.children(item.id):
                    with suppress(ConfigError):  # it has ended
                        self.cancel(child, f"the job that made it, {item.id}, was cancelled")
                return item
        raise ConfigError(f"job {item.id} has ended already ({item.state}), so there is nothing to cancel")

    def open_requests(self, session_id: str) -> list[Request]:
        """The session's own, and its children's."""
        family = (session_id, *descendants(self.database, session_id))
        return [request for each in family for request in self.requests.open_in(each)]

    def withdraw_requests(self, session_id: str) -> None:
        withdraw(self.requests, self.open_requests(session_id))

    def answer(self, request: Request, approved: bool, person: str, reason: str, channel: str) -> None:
        with self.database.transaction():
            request = self.requests.get(request.id)
            if request.state != "pending" or request.is_overdue:
                state = "expired" if request.state == "pending" else request.state
                raise ConfigError(f"request {request.id} is {state}, and takes no answer; see `pinfold approvals list`")
            self.record("approval", answer_record(request, approved, person, reason, channel), sync=True)
            self.requests.move(request, "approved" if approved else "denied", (person, self._redactor.text(reason)))
        tell_witness_of_withdrawal(request)

    def unpark(self) -> None:
        """Queue each parked job that waits for nothing any more."""
        # Read in this order, a job's requests are never older than its state.
        parked, waiting = self.work.items("parked"), set()
        for request in self.requests.pending():
            if not (request.is_overdue and self.requests.move(request, "expired")):
                waiting.add(request.session)
        for item in parked:
            if waiting.isdisjoint((item.id, *descendants(self.database, item.id))):
                with suppress(Stale):
                    self.move(item, "queued", "its request was answered, or has expired")

    def _record_state(self, item: Item) -> None:
        fields = {"state": item.state, "reason": item.reason, "epoch": item.epoch, "attempts": item.attempts}
        self.record("job", {"session": item.id, "job": item.id, **fields})
