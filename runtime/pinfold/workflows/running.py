"""One run, from its record's first line to its last. The command line, the tool, jobs and tests all come here."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pinfold.agent.budget import Budget, capped, check_budget
from pinfold.agent.caller import caller_in
from pinfold.agent.history import History
from pinfold.agent.loans import Loan, tell_endings
from pinfold.agent.meter import Meter, Supervisor
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.ids import new_id
from pinfold.session.session import Session
from pinfold.store.ownership import owning
from pinfold.store.sessions import SessionStore
from pinfold.store.workflows import RunSpec
from pinfold.workflows.confined import run_confined
from pinfold.workflows.engine import DirectLink, Engine
from pinfold.workflows.journal import Journal, Rulings, Watcher
from pinfold.workflows.loading import perform
from pinfold.workflows.members import Means
from pinfold.workflows.models import Models
from pinfold.workflows.own_code import own_code
from pinfold.workflows.workflow import Definition


class Run:
    """Making one records it. `perform` must follow."""

    record: dict[str, Any]  # once it has ended, however that was

    def __init__(
        self,
        root: Session,
        spec: RunSpec,
        definition: Definition[..., Any] | None,
        models: Models,
        budget: Budget,
        *,
        run_id: str = "",
        loan: Loan | None = None,
        rulings: Rulings | None = None,
        watcher: Watcher | None = None,
        supervisor: Supervisor | None = None,
    ) -> None:
        """`root` is open, and is the calling session if there is one. A confined run has no `definition`."""
        assert spec.confined == (definition is None)
        check_budget(budget)
        self.id, self._definition, self._loan = run_id or new_id(), definition, loan
        caller = caller_in(root.id)
        meter = Meter(capped(budget, root._gate.budget_caps()), supervisor, caller.meter if caller else None)
        self._means = Means(root, models, meter, caller.emit if caller else lambda _: None)
        self._journal = Journal(root._gate, self.id, spec, bool(loan or caller), rulings or Rulings(), watcher)
        self.misused = False  # it never began, for a fault in its file or its arguments

    async def perform(self) -> dict[str, Any]:
        """Only a cancellation is raised, once it is recorded."""
        root, models, meter, _ = self._means
        engine = Engine(self._means, self._journal, self._loan)
        status, reason, result = "failed", "an unexpected error ended the run", None
        try:
            try:
                async with asyncio.timeout(meter.seconds_left):
                    if self._definition:
                        await perform(self._definition, DirectLink(engine, root))
                    else:
                        await run_confined(root, self._journal.spec.file, engine)
            finally:
                try:
                    await engine.close()
                finally:
                    await models.aclose()
            if ending := engine.ending:
                self.misused = ending.status == "misused"
                status, reason, result = "failed" if self.misused else ending.status, ending.reason, ending.result
        except TimeoutError:
            status, reason = "timed_out", str(meter.out_of_time())
        except (PinfoldError, OSError) as error:
            reason, self.misused = str(error), isinstance(error, ConfigError) and "name" not in self._journal.progress
        except (asyncio.CancelledError, KeyboardInterrupt):
            status, reason = "cancelled", "interrupted"
            raise
        finally:
            with ExitStack() as last:
                if self._loan:
                    last.callback(self._loan.give_back)
                last.callback(self._journal.close)
                spent = {name: round(value, 3) for name, value in meter.total._asdict().items()}
                left = {"result": result, "presented": engine.presented, "spent": spent, "misused": self.misused}
                self.record = self._journal.end(status, reason, **left)
        return self.record


def protect(root: Session, file: str) -> None:
    """Keep a session that is not open yet, and its children, from changing code that runs with the user's rights."""
    frozen = dict.fromkeys((*root._charter.frozen, *own_code(file, root._governance.workspace)))
    root._charter = root._charter._replace(frozen=tuple(frozen))
    root._governance.rebind(root._charter.bounds())


def stand_in(session: Session, line: str) -> None:
    """Have an open session lend its rights to a run that it will not hear of, so that nothing stored of it changes.

    What the run takes in is stored with the run, and reaches the session only with the run's words.
    """
    session._gate.taint.store_under(line)


@contextmanager
def idle_loan(session: Session) -> Iterator[Loan]:
    """Lend an open session in which nothing is running, and tell it afterwards how the run ended."""
    gate = session._gate
    with ExitStack() as held:
        held.enter_context(owning(session.id))
        store = held.enter_context(SessionStore())
        store.begin_run(session.id, gate.workspace, gate.policy_files, gate.tool_names, session._charter.encode())

        def settle() -> None:
            history = History(store, session.id)
            tell_endings(gate, history)
            store.end_run(session.id, "parked" if history.unstarted() else "finished", "")

        held.callback(settle)
        loan = Loan(held.close)
        loan.lent.set()
        yield loan
