"""Prices, and cost as a budget. No model is contacted."""

import copy
import pickle
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from pinfold import Budget, ConfigError, Usage, open_provider
from pinfold.agent.budget import capped, check_budget
from pinfold.agent.defaults import configured_budget
from pinfold.agent.meter import Meter, Stopped
from pinfold.cli.config import command as config
from pinfold.providers.catalogue import price_of
from pinfold.providers.discovery import MAKERS
from pinfold_authority.administration import parse_demands

OPENAI, ANTHROPIC, LOCAL = "https://api.openai.com/v1", "https://api.anthropic.com/v1", "http://127.0.0.1:1/v1"


def model(name, url=LOCAL):
    return SimpleNamespace(name="any", model=name, base_url=url)


def configure(key, value):
    return CliRunner().invoke(config, ["set", key, str(value)])


@pytest.fixture
def priced():
    configure("prices.org/m-1.5.input", 1)
    configure("prices.org/m-1.5.output", 10)
    return model("org/m-1.5")


def test_a_budget_is_still_a_tuple_of_four():
    budget = Budget(1, 2, 3, 4, cost=5)
    assert [*budget] == [1, 2, 3, 4] and budget._fields == ("turns", "tokens", "tool_calls", "seconds")
    assert Budget(1, 2, 3, 4) == (1, 2, 3, 4) == Budget._make(budget) != budget
    assert [*Budget()._asdict()] == [*Budget._fields] and hash(Budget()) == hash((500, None, None, None))
    for same in (pickle.loads(pickle.dumps(budget)), copy.deepcopy(budget), budget._replace(turns=1)):
        assert same == budget == Budget(**same._asdict()) and same.cost == 5


@pytest.mark.parametrize("cost", [-1, float("nan"), "1", True])
def test_a_bad_cost_is_refused(cost):
    with pytest.raises(ConfigError, match="budget for cost"):
        check_budget(Budget(cost=cost))
    assert configure("budget.cost", f"{cost}x" if cost == "1" else cost).exit_code


def test_configuration_gives_a_cost_and_policy_lowers_it():
    configure("budget.cost", 2.5)
    caps = dict(parse_demands({"budget": {"cost": 0.5}}).budget)
    assert [capped(each, caps).cost for each in (configured_budget(), Budget(), Budget(cost=0.1))] == [0.5, 0.5, 0.1]
    assert configured_budget().cost == 2.5


def test_the_catalogue_knows_a_model_by_its_server(monkeypatch):
    assert price_of(model("gpt-4o", OPENAI))(Usage(2000, 100, 1000)) == pytest.approx(0.0025 + 0.00125 + 0.001)
    assert price_of(model("claude-sonnet-4-5", ANTHROPIC))(Usage(1000)) == pytest.approx(0.00375)  # as a cache write
    unknown = model("gpt-4o"), model("gpt-4o", "https://llm.example/v1"), model("no-such", OPENAI)
    assert [*map(price_of, (*unknown, model("whisper-1", OPENAI)))] == [None] * 4
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    assert open_provider("openai", None, "gpt-5").context_window == 400_000
    configure("providers.openai.context_window", 50_000)
    assert open_provider("openai", None, "gpt-5").context_window == 50_000


@pytest.mark.parametrize("name", MAKERS)
def test_each_default_model_has_a_price_and_a_window(name, monkeypatch):
    monkeypatch.setenv(MAKERS[name].key_variables[0], "dummy-key")
    provider = open_provider(name, None, None)  # which sends nothing
    assert price_of(provider)(Usage(1000, 1000)) > 0 and provider.context_window >= 1_000_000


def test_a_configured_price_wins_and_half_of_one_is_none():
    configure("prices.gpt-4o.input", 1)
    assert price_of(model("gpt-4o", OPENAI)) is None
    configure("prices.gpt-4o.output", 2)
    configure("prices.gpt-4o.cached", 0)
    assert price_of(model("gpt-4o", OPENAI))(Usage(3_000_000, 1_000_000, 2_000_000)) == 3


def test_children_draw_on_their_parents_cost(priced):
    parent = Meter(Budget(cost=1.5))
    child = Meter(Budget(), parent=parent)
    child.charge(Usage(1_000_000), 0, priced)
    child.check_request()
    assert parent.hand_over().cost == 0.25
    child.charge(Usage(), 25_000, priced)  # no usage was reported
    assert (child.cost, parent.cost) == (1.25, 1.5)
    with pytest.raises(Stopped, match=r"cost \(1.5\) is spent"):
        child.check_request()


def test_an_unknown_price_fails_closed_only_under_a_budget_for_cost():
    free, held = Meter(Budget()), Meter(Budget(), parent=Meter(Budget(cost=1)))
    free.check_price(model("m"))
    for unknown in (model("m"), None):
        with pytest.raises(ConfigError, match="budget for cost"):
            held.check_price(unknown)
    for meter in (free, held):
        meter.charge(Usage(1), 0, model("m"))
        assert meter.cost is None
    free.check_request()
    with pytest.raises(Stopped, match="no known price"):
        held.check_request()
