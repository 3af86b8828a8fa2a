"""How much one run may spend."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pinfold.base.errors import ConfigError


class _Counts(NamedTuple):
    turns: int | None = 500  # replies from the model
    tokens: int | None = None  # input and output, summed over all requests
    tool_calls: int | None = None  # refused ones included
    seconds: float | None = None


LIMITS = (*_Counts._fields, "cost")


class Budget(_Counts):
    """Limits on one run; None is no limit. A run that reaches one is stopped, and can be continued.

    As a tuple it holds turns, tokens, tool_calls and seconds. `cost`, in US dollars, is given and read by name only,
    like the later fields of `os.stat_result`, so that code which unpacks a budget keeps working.
    """

    _cost: float | None = None

    def __new__(
        cls,
        turns: int | None = 500,
        tokens: int | None = None,
        tool_calls: int | None = None,
        seconds: float | None = None,
        *,
        cost: float | None = None,
    ) -> Self:
        budget = super().__new__(cls, turns, tokens, tool_calls, seconds)
        budget._cost = cost
        return budget

    @property
    def cost(self) -> float | None:
        return self._cost

    def _asdict(self) -> dict[str, Any]:
        # Jobs store this. Without a cost it is what an older worker knows, and with one that worker fails the job.
        return super()._asdict() | ({} if self.cost is None else {"cost": self.cost})

    def _replace(self, /, **changes: Any) -> Self:
        cost = changes.pop("cost", self.cost)
        return type(self)(*super()._replace(**changes), cost=cost)

    __replace__ = _replace

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return NotImplemented
        return tuple(self) == tuple(other) and self.cost == getattr(other, "cost", None)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __repr__(self) -> str:
        return f"Budget({', '.join(f'{name}={limit!r}' for name, limit in self._asdict().items())})"


def check_budget(budget: Budget) -> None:
    if not isinstance(budget, Budget):
        raise ConfigError(f"the budget is {budget!r:.60}; write, for example, pinfold.Budget(turns=50)")
    for name, limit in budget._asdict().items():
        # Written so that NaN, which no count ever reaches, is refused too.
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0):
            raise ConfigError(f"the budget for {name} is {limit!r}; give a number, zero or more")


def capped(budget: Budget, caps: Mapping[str, float]) -> Budget:
    limits = budget._asdict()
    for name, cap in caps.items():
        limits[name] = cap if limits.get(name) is None else min(limits[name], cap)
    return Budget(**limits)
