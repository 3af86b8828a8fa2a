"""One budget over all of a crew's agents and runs."""

from collections.abc import Callable

from pinfold.agent.budget import Budget
from pinfold.agent.meter import Meter, Spent, Stopped
from pinfold.crews.board import Board


class _Account:
    """The meter's supervisor."""

    def __init__(self, board: Board, is_unpriced: Callable[[], bool]) -> None:
        self._board, self._is_unpriced = board, is_unpriced
        self.earlier = self._saved = board.spent()

    def save(self, total: Spent) -> None:
        was = self._saved
        # This is called at every step, and each write is a sync, so time alone is saved once a second.
        if total[:3] != was[:3] or total.seconds - was.seconds >= 1:
            self.write(total)

    def write(self, total: Spent) -> None:
        self._board.save_spent(total, unpriced=self._is_unpriced())
        self._saved = total

    def before_step(self) -> None:
        """Only the meter ends a run."""


class CrewMeter(Meter):
    """Every task's meter draws on this one, as a child's does on its parent's."""

    def __init__(self, board: Board, budget: Budget) -> None:
        self._account = _Account(board, lambda: self.cost is None)
        super().__init__(budget, self._account)
        self.refusals: list[str] = []  # the reasons with which it has stopped runs

    def exhausted(self) -> str:
        """Why no further task can begin, if none can."""
        try:
            self._check_step()
            self._check("turns")
            self._check("tokens")
            self._check("cost")
        except Stopped as stop:
            return str(stop)
        return self.refusals[0] if self.refusals else ""

    def close(self) -> None:
        self._account.write(self.total)

    def out_of_time(self) -> Stopped:
        return self._own(super().out_of_time())

    def _check(self, name: str, held: int = 0) -> None:
        try:
            super()._check(name, held)
        except Stopped as stop:
            raise self._own(stop) from None

    def _own(self, stop: Stopped) -> Stopped:
        if (reason := str(stop).replace("the budget", "the crew's budget")) not in self.refusals:
            self.refusals.append(reason)
        return Stopped(reason)
