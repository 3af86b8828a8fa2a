"""`@pinfold.tool` through a real session."""

import asyncio
import dataclasses
import datetime
import enum
import functools
import json
import sys
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer

import pinfold
from pinfold.settings.secrets import set_secret
from pinfold.tools import catalogue
from pinfold.tools.call import tested_arguments as arguments_for_rules
from support.governed import SECRET, answering, records, session

harmless = functools.partial(pinfold.tool, outside=False, changes=False, sends=False)
ALLOW = 'tool.default = "allow"'


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclasses.dataclass
class Payee:
    title: str
    country: str = "DE"


class Line(BaseModel):
    total: Annotated[int, PlainSerializer(lambda _: 0)] = Field(alias="sum")
    parts: "list[Line]" = []


async def test_rules_decide_by_arguments_and_the_tool_is_still_offered(workspace):
    sent = []

    @harmless()
    def send_money(to: str, amount: int = 500):
        sent.append((to, amount))

    policy = """[tool]
    default = "deny"
    allow = [{ match = "send_money", when = { amount = { at_most = 100 } } }]
    deny = [{ match = "send_money", when = { to = "eve" } }]"""
    calls = [{"to": "ann", "amount": "100"}, {"to": "ann"}, {"to": "ann", "amount": None}, {"to": "Eve", "amount": 1}]
    model = pinfold.ScriptedProvider([*(("send_money", each) for each in calls), "Done."])
    async with session(workspace, policy, tools=["*", send_money]) as s:
        await s.run("Pay.", provider=model)
    assert [each.name for each in model.requests[0].tools] == ["send_money"]
    assert sent == [("ann", 100)]
    rules = [each["rule"] for each in records("decision") if each["tool"] == "send_money"]
    assert rules[1:] == ["tool.default", "tool.default", 'tool.deny "send_money" when to is "eve"']


async def test_rules_see_what_the_function_gets_whatever_validators_and_serializers_do(workspace):
    @harmless()
    def book(amount: Annotated[int, AfterValidator(lambda n: n * 10)], line: Line, fee: Decimal = Decimal(0)):
        return [amount, line.total]

    when = 'amount = { at_most = 100 }, "line.total" = { at_most = 5 }, fee = { at_most = 0.1 }'
    async with session(workspace, f'tool.allow = [{{ match = "book", when = {{ {when} }} }}]', tools=[book]) as s:
        assert (await s.call("book", amount=10, line={"sum": 5}, fee="0.10")).output == "[100, 5]"
        assert not (await s.call("book", amount=11, line={"sum": 5})).ran
        assert not (await s.call("book", amount=1, line={"sum": 6})).ran
        assert not (await s.call("book", amount=1, line={"sum": 1}, fee="0.100000000000000000001")).ran


def test_rules_see_the_defaults_of_a_built_in_tool():
    call = catalogue.validate("fs.edit", {"path": "a", "old": "b", "new": "c"})
    assert arguments_for_rules(call) == {"path": "a", "old": "b", "new": "c", "all": False}


@harmless()
def ship(
    payee: Payee,
    day: datetime.date,
    speed: Speed = Speed.SLOW,
    schema: Annotated[Literal["a"] | None, "Which one."] = None,
    from_: Annotated[tuple[int, int], Field(alias="from")] = (0, 0),
    line: Line | None = None,
    context: pinfold.ToolContext = None,
) -> "NotImportedHere":  # noqa: F821
    """Ship a parcel.

    Args:
        payee (Payee): Who gets it,
            by name.
        day: When.

    Returns:
        A receipt.
    """
    return f"{payee!r} {day!r} {speed} {schema} {from_} {context.session_id}"


async def test_typed_parameters_arrive_as_their_types_after_an_approval_that_shows_them(workspace):
    approver = answering("once")
    async with session(workspace, tools=[ship], on_ask=approver) as s:
        result = await s.call("ship", payee={"title": "Ann"}, day="2026-01-02", speed="fast", **{"from": [1, 2]})
        for bad in ({"day": "soon"}, {"extra": 1}, {"context": 1}, {"payee": {"title": "A", "more": 1}}):
            refused = await s.call("ship", **{"payee": {"title": "Ann"}, "day": "2026-01-02", **bad})
            assert (refused.rule, refused.ran) == ("arguments", False) and "\n" not in refused.output
    assert result.output == f"Payee(title='Ann', country='DE') datetime.date(2026, 1, 2) Speed.FAST None (1, 2) {s.id}"
    assert 'payee: {"title": "Ann", "country": "DE"}' in approver.asks[0].shown


def test_the_schema_is_self_contained_and_described():
    schema, fields = ship.parameters, ship.parameters["properties"]
    jsonschema.Draft202012Validator.check_schema(schema)
    assert not any(word in json.dumps(schema) for word in ("$ref", "$defs", "null", "const", "prefixItems"))
    assert (list(fields), schema["required"]) == (["payee", "day", "speed", "schema", "from", "line"], ["payee", "day"])
    assert [fields[each]["description"] for each in ("payee", "schema")] == ["Who gets it, by name.", "Which one."]
    assert list(fields["payee"]["properties"]) == ["title", "country"]
    assert ship.description == "Ship a parcel. Returns: A receipt."
    assert harmless(name="none")(lambda: 1).parameters.items() >= {"type": "object", "properties": {}}.items()


async def test_methods_and_partials_are_tools(workspace):
    class Till:
        total = 0

        @harmless()
        async def add(self, n: int):
            """:param n: How much."""
            self.total += n
            return self.total

    def greet(name: str, word: str):
        return f"{word} {name}"

    till, hello = Till(), pinfold.tool(functools.partial(greet, word="hello"))
    assert till.add.parameters["properties"]["n"]["description"] == "How much."
    async with session(workspace, ALLOW, tools=[till.add, hello]) as s:
        assert (await s.call("add", n=2)).output == "2" and await till.add(1) == 3
        assert not (await s.call("greet", name="Ann", word="bye")).ran
        assert (await s.call("greet", name="Ann")).output == "hello Ann"
    with pytest.raises(pinfold.ConfigError, match="from an instance"):
        Till.add.validate({"n": 1})


def test_a_function_that_cannot_be_a_tool_gets_a_clear_error():
    def opaque(lock: asyncio.Lock): ...
    def unknown(x: "Nowhere"): ...  # noqa: F821
    def stream():
        yield

    for make, says in (
        (lambda: pinfold.tool(lambda: 1), "cannot name a tool"),
        (lambda: pinfold.tool(name="é")(opaque), "cannot name a tool"),
        (lambda: pinfold.tool(name="a" * 65)(opaque), "cannot name a tool"),
        (lambda: pinfold.tool(name="a")(lambda x: 1), "a type for its parameter 'x'"),
        (lambda: pinfold.tool("a"), "takes a function"),
        (lambda: pinfold.tool(stream), "generator"),
        (lambda: pinfold.tool(destinations="to")(opaque), "no parameter 'to'"),
        (lambda: pinfold.tool(opaque).parameters, "types that JSON can carry"),
        (lambda: pinfold.tool(unknown).parameters, "Nowhere"),
    ):
        with pytest.raises(pinfold.ConfigError, match=says):
            make()


def named(name):
    return harmless(name=name)(lambda: name)


async def test_no_tool_takes_the_name_or_the_verdict_of_another(workspace):
    for name in ("fs.read", "fs_read", "fs.mine", "Shell.exec", "web_search", "knowledge", "files", "mcp.a.b"):
        with pytest.raises(pinfold.ConfigError, match="Pinfold's own"):
            session(workspace, tools=[named(name)])
    for pair, says in ((("a", "a"), "two tools are named a"), (("a.b", "a_b"), "rename one")):
        with pytest.raises(pinfold.ConfigError, match=says):
            async with session(workspace, tools=map(named, pair)) as s:
                await s.call("a")
    async with session(workspace, 'tool.allow = ["web_lookup"]', tools=map(named, ["web_lookup", "job_status"])) as s:
        assert (await s.call("web_lookup")).output == "web_lookup"
        assert (await s.call("job_status")).verdict == "ask"


async def test_whatever_a_tool_raises_fails_that_call_alone(workspace):
    faults = [pinfold.ToolError("no stock"), KeyError("k"), StopIteration(), SystemExit(3), asyncio.CancelledError()]

    @harmless()
    def fail(n: Annotated[int, AfterValidator(lambda n: range(5)[n])]):
        raise faults[n]

    async with session(workspace, ALLOW, tools=[fail]) as s:
        results = [await s.call("fail", n=n) for n in range(6)]
    assert [(each.ran, each.ok) for each in results] == [(True, False)] * 5 + [(False, False)]
    assert [each.output for each in results[:2]] == ["no stock", "fail failed: KeyError: 'k'"]


async def test_cancelling_a_call_cancels_the_function_and_is_recorded(workspace):
    started, ended = asyncio.Event(), []

    @harmless()
    async def wait():
        try:
            started.set()
            await asyncio.sleep(600)
        finally:
            ended.append(True)

    async with session(workspace, ALLOW, tools=[wait]) as s:
        call = asyncio.create_task(s.call("wait"))
        await started.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
    assert ended and "cancelled" in json.dumps(records("outcome"))


async def test_results_are_redacted_and_long_ones_are_cut_and_kept(workspace):
    set_secret("token", SECRET)

    @harmless()
    def dump(size: int):
        return {"key": SECRET, "rest": "x" * size + "\ud800"} if size else sys.exit(SECRET)

    async with session(workspace, ALLOW, tools=["fs.read", dump]) as s:
        outputs = [(await s.call("dump", size=size)).output for size in (0, 1, 100_000)]
        kept = await s.call("fs.read", path="/pinfold/output/1.txt")
    assert not any(SECRET in each for each in (*outputs, kept.output))
    assert len(outputs[2]) < 31_000 and "/pinfold/output/1.txt" in outputs[2] and '"rest": "xxx' in kept.output


async def test_a_session_resumes_without_its_tool_and_with_it(workspace):
    mine = named("mine")
    async with session(workspace, ALLOW, tools=["fs.read", mine]) as s:
        await s.run("Go.", provider=pinfold.ScriptedProvider([("mine", {}), "Done."]))
    model = pinfold.ScriptedProvider([("mine", {}), "Done."])
    async with pinfold.Session(resume=s.id) as again:
        await again.run("More.", provider=model)
    assert [each.name for each in model.requests[0].tools] == ["fs.read"]
    assert "no such tool" in model.requests[1].messages[-1].text
    async with pinfold.Session(resume=s.id, tools=["*", mine]) as again:
        assert (await again.call("mine")).output == "mine"
