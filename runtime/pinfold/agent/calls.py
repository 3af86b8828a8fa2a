"""Take one turn's tool calls to the gate, and put their results in the history."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from pinfold.agent.caller import CALL_KEY
from pinfold.agent.gateway import Gateway
from pinfold.agent.history import History
from pinfold.agent.meter import Meter, Stopped
from pinfold.base.calls import Parked, Result, Ticket, ToolSpec
from pinfold.base.messages import Event, ToolCall, ToolMessage
from pinfold.store.entries import Paused, Started

_SIDE_BY_SIDE = 8


async def run_calls(
    calls: Sequence[ToolCall],
    offered: Sequence[ToolSpec],
    gate: Gateway,
    history: History,
    meter: Meter,
    emit: Callable[[Event], None],
) -> None:
    specs = {name: spec for spec in offered for name in (spec.name, spec.wire_name)}
    turn = history.latest_turn()
    halts: list[Parked | Stopped] = []  # raised only once the calls beside them have ended

    async def submit(call: ToolCall) -> None:
        started = False

        def starting() -> None:
            nonlocal started
            meter.save()
            history.add(Started(call.id))
            started = True

        meter.check_call()
        meter.count_call()
        tool = specs[call.name].name if call.name in specs else call.name
        emit(Event("call", {"id": call.id, "tool": tool, "arguments": call.arguments}))
        ticket = Ticket(f"{turn}:{call.id}", starting)
        CALL_KEY.set(ticket.key)
        try:
            result = await gate.submit(call.name, call.arguments, fault=call.fault, ticket=ticket)
        except Parked:
            meter.count_call(-1)  # it counts when it comes back
            if started:  # a child's call waits
                history.add(Paused(call.id))
            raise
        history.add(ToolMessage(call.id, _for_model(result), not result.ok))
        emit(Event("result", {"id": call.id, **result._asdict()}))

    async def work(queue: Iterator[ToolCall]) -> None:
        while not halts and (call := next(queue, None)):
            try:
                await submit(call)
            except (Parked, Stopped) as halt:
                halts.append(halt)

    def kind(call: ToolCall) -> tuple[bool, bool]:
        spec = specs.get(call.name)
        return (spec.read_only, spec.name == "agent.spawn") if spec else (False, False)

    # Only neighbours run side by side, so a read that follows a write, or a child, sees what it did.
    for (read_only, _), neighbours in groupby(calls, kind):
        batch = list(neighbours)
        queue = iter(batch)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(len(batch), _SIDE_BY_SIDE) if read_only else 1):
                    group.create_task(work(queue))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        if halts:
            raise halts[0]


def _for_model(result: Result) -> str:
    if result.exit_code:
        return f"{result.output.rstrip()}\n[exit code {result.exit_code}]".lstrip("\n")
    return result.output or "[no output]"
