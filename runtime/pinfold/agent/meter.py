"""What a run has spent."""

import time
from typing import Any, NamedTuple, Protocol

from pinfold.agent.budget import LIMITS, Budget
from pinfold.base.errors import ConfigError
from pinfold.base.messages import Usage
from pinfold.providers.catalogue import Price, price_key, price_of
from pinfold.providers.protocol import Provider


class Stopped(Exception):
    """The run ends early, and may be continued. The message says why."""


class Spent(NamedTuple):
    turns: int = 0
    tokens: int = 0
    tool_calls: int = 0
    seconds: float = 0
    cost: float = 0  # in US dollars, of the requests whose price is known


class Supervisor(Protocol):
    """Carries one budget over several runs, and can end a run between its steps."""

    @property
    def earlier(self) -> Spent:
        """What the runs before this one spent."""

    def save(self, total: Spent) -> None: ...

    def before_step(self) -> None:
        """Called before each request and call. May raise `Stopped`."""


class Meter:
    """`usage`, `turns`, `tokens` and `tool_calls` are this run's own. The limits apply to the total.

    The total includes what children spend, as they spend it, and a child is held to its parent's limits too.
    """

    def __init__(self, budget: Budget, supervisor: Supervisor | None = None, parent: "Meter | None" = None) -> None:
        self._budget, self._supervisor = budget, supervisor
        self._line: tuple[Meter, ...] = (self, *(parent._line if parent else ()))
        self._awaited: set[Meter] = set()  # the runs whose next reply is on its way, which each hold a turn
        self._total = supervisor.earlier if supervisor else Spent()
        self._began = time.monotonic()
        self.usage = Usage()
        self.turns = self.tokens = self.tool_calls = 0
        self._prices: dict[tuple[str, str], Price | None] = {}
        self._cost_before = self._total.cost
        self._unpriced = False

    @property
    def cost(self) -> float | None:
        """What this run and its children have cost, or None if any of their requests had no price."""
        return None if self._unpriced else round(self._total.cost - self._cost_before, 9)

    @property
    def total(self) -> Spent:
        return self._total._replace(seconds=self._total.seconds + time.monotonic() - self._began)

    @property
    def seconds_left(self) -> float | None:
        return None if self._budget.seconds is None else self._budget.seconds - self.total.seconds

    def save(self) -> None:
        for meter in self._line:
            if meter._supervisor:
                meter._supervisor.save(meter.total)

    def check_request(self) -> None:
        self.release()
        for meter in self._line:
            meter._check_step()
            meter._check("turns", len(meter._awaited))
            meter._check("tokens")
            meter._check("cost")
            if meter._unpriced and meter._budget.cost is not None:
                raise Stopped("a request had no known price, so the budget for cost cannot be kept")
        for meter in self._line:
            meter._awaited.add(self)

    def check_price(self, provider: Provider | None) -> None:
        """Raises ConfigError if a budget for cost could not count this model's requests. None is another program's."""
        if not self._limits_cost:
            return
        if provider is None:
            raise ConfigError("what another agent program spends cannot be counted; run it without a budget for cost")
        if self._price(provider) is None:
            key = f"prices.{price_key(provider)}"
            raise ConfigError(
                f"there is a budget for cost, and the price of {price_key(provider)} is not known; give its dollars "
                f"per million tokens with `pinfold config set {key}.input N`, and likewise {key}.output"
            )

    def release(self) -> None:
        """Say that no reply is on its way."""
        for meter in self._line:
            meter._awaited.discard(self)

    def check_call(self) -> None:
        for meter in self._line:
            meter._check_step()
            meter._check("tool_calls")

    def count_turn(self) -> None:
        self.release()
        self.turns += 1
        self._draw(Spent(turns=1))

    def count_call(self, count: int = 1) -> None:
        self.tool_calls += count
        self._draw(Spent(tool_calls=count))

    def hand_over(self) -> Budget:
        """Give up half of what is left, for work that goes on after this run. Time is not used up by sharing it."""
        share: dict[str, Any] = {}
        for name in LIMITS:
            limits = ((getattr(meter._budget, name), getattr(meter.total, name)) for meter in self._line)
            left = min((max(limit - spent, 0) for limit, spent in limits if limit is not None), default=None)
            share[name] = left if left is None or name == "seconds" else left / 2 if name == "cost" else left // 2
        self._draw(Spent(**{name: share[name] or 0 for name in LIMITS})._replace(seconds=0))
        self.save()
        return Budget(**share)

    def out_of_time(self) -> Stopped:
        return _spent("seconds", self._budget.seconds)

    def charge(self, usage: Usage, estimate: int, provider: Provider | None = None) -> None:
        self.usage = Usage(*map(sum, zip(self.usage, usage, strict=True)))
        # A server that reports no usage must not switch the token budget off.
        tokens = usage.input + usage.output or estimate
        self.tokens += tokens
        cost = 0.0
        if price := self._price(provider) if provider else None:
            # An estimate does not tell input from output, so it is charged as the dearer.
            cost = price(usage) if usage.input + usage.output else max(price(Usage(tokens)), price(Usage(0, tokens)))
        else:
            for meter in self._line:
                meter._unpriced = True
        self._draw(Spent(tokens=tokens, cost=cost))

    @property
    def _limits_cost(self) -> bool:
        return any(meter._budget.cost is not None for meter in self._line)

    def _price(self, provider: Provider) -> Price | None:
        if (key := (provider.base_url, provider.model)) not in self._prices:
            try:
                self._prices[key] = price_of(provider)
            except ConfigError:
                if self._limits_cost:
                    raise
                return None  # a run that was given its model and budget has no other need of config.toml
        return self._prices[key]

    def _draw(self, spent: Spent) -> None:
        for meter in self._line:
            meter._total = Spent._make(map(sum, zip(meter._total, spent, strict=True)))

    def _check(self, name: str, held: int = 0) -> None:
        if (limit := getattr(self._budget, name)) is not None and getattr(self._total, name) + held >= limit:
            raise _spent(name.replace("_", " "), limit)

    def _check_step(self) -> None:
        if self._supervisor:
            self._supervisor.before_step()
        if (left := self.seconds_left) is not None and left <= 0:
            raise self.out_of_time()


def _spent(unit: str, limit: float | None) -> Stopped:
    return Stopped(f"the budget for {unit} ({limit:.12g}) is spent")
