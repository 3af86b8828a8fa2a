"""`pinfold exec`, and the way of running an agent that `pinfold session resume` shares with it."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from pinfold.agent.budget import LIMITS, Budget, check_budget
from pinfold.agent.defaults import MODEL_OPTIONS, catch_up, configured_budget, remembered
from pinfold.agent.loop import MAX_PROMPT, check_prompt
from pinfold.base.cancelling import cancel_on_signals
from pinfold.base.messages import Event
from pinfold.base.text import one_line, printable
from pinfold.cli import options
from pinfold.cli.asking import approver_for
from pinfold.cli.progress import Progress
from pinfold.cli.run_flags import model_and_budget
from pinfold.providers.catalogue import dollars
from pinfold.session.charter import compiled
from pinfold.store.sessions import SessionStore

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 3, "parked": 3}


def run_options(function: Callable[..., None]) -> Callable[..., None]:
    return model_and_budget(options.on_ask(options.publish(options.as_json(function))))


tools_option = click.option("--tools", metavar="A,B", help="Offer only these tools, such as fs.read,fs.search.")


def tool_names(option: str | None) -> list[str] | None:
    return None if option is None else [name.strip() for name in option.split(",") if name.strip()]


def read_prompt(prompt: str | None) -> str | None:
    if prompt != "-":
        return prompt
    # No character takes more than four bytes, so what this cuts short is refused as too long.
    return sys.stdin.buffer.read(4 * MAX_PROMPT + 1).decode(errors="surrogateescape") if sys.stdin else ""


def given_budget(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: limit for name in LIMITS if (limit := flags.get(f"max_{name}")) is not None}


def budget_from(flags: Mapping[str, Any]) -> Budget:
    budget = configured_budget()._replace(**given_budget(flags))
    check_budget(budget)
    return budget


@click.command("exec")
@options.workspace
@options.policies
@options.staged
@options.agent
@options.mode
@tools_option
@run_options
@click.argument("prompt")
def command(
    workspace: Path, policies: tuple[Path, ...], staged: bool, tools: str | None, prompt: str, **flags: Any
) -> None:
    """Run an agent until it has answered.

    PROMPT is the task, or - to read it from standard input. The answer goes to standard output and progress to
    standard error. Exit codes: 0 done, 1 failed, 2 bad usage or configuration, 3 stopped or parked.
    """
    names = tool_names(tools)
    limits = {"tools": names, "agent": flags.pop("agent"), "mode": flags.pop("mode")}
    run_and_exit({"workspace": workspace, "policy": policies, "staged": staged, **limits}, prompt, flags)


def run_and_exit(session_arguments: Mapping[str, Any], prompt: str | None, flags: Mapping[str, Any]) -> NoReturn:
    """`flags` are the values of `run_options`."""
    progress = Progress(sys.stderr)
    try:
        if (prompt := read_prompt(prompt)) is not None:
            check_prompt(prompt)
        if session_arguments.get("agent") is not None and "resume" not in session_arguments:
            agent = compiled(session_arguments["agent"], session_arguments["workspace"])
            session_arguments = {**session_arguments, "agent": agent}
            if agent.lifetime == "durable":
                _queue_and_exit(session_arguments, prompt, flags)
        end = asyncio.run(_run(session_arguments, prompt, flags, progress))
    except KeyboardInterrupt:
        end = None
    if end is None:
        progress.line("pinfold: interrupted before the run began")
        sys.exit(_EXIT_CODES["stopped"])
    _report(end, progress, flags["as_json"])
    sys.exit(_EXIT_CODES[end["status"]])


def _queue_and_exit(arguments: Mapping[str, Any], prompt: str | None, flags: Mapping[str, Any]) -> NoReturn:
    from pinfold.jobs import operations

    job = operations.submit(
        {
            **{name: flags[name] for name in (*MODEL_OPTIONS, "on_ask", "publish")},
            **{name: arguments.get(name) for name in ("agent", "mode", "tools", "staged")},
            "workspace": str(arguments["workspace"]),
            "policies": [*map(str, arguments.get("policy") or ())],
            "prompt": prompt,
            "budget": given_budget(flags),
        }
    )
    click.echo(json.dumps(job) if flags["as_json"] else job["id"])
    for warning in job["warnings"]:
        options.tell(warning)
    then = f"see `pinfold jobs logs -f {job['id']}`" if job["service"] else "it waits for `pinfold jobs work`"
    options.tell(f"{arguments['agent'].id} is durable, so it was queued as a job; {then}")
    sys.exit(0)


async def _run(
    session_arguments: Mapping[str, Any], prompt: str | None, flags: Mapping[str, Any], progress: Progress
) -> dict[str, Any] | None:
    end: dict[str, Any] | None = None
    cancel_on_signals(unless=lambda: end is not None)

    from pinfold.session.models import model_of, open_under
    from pinfold.session.session import ParkingSession, Session

    parks = flags["on_ask"] == "park"
    budget, approver = budget_from(flags), None if parks else approver_for(flags["on_ask"])
    on_ask, kind = approver and progress.pausing(approver), ParkingSession if parks else Session
    session = kind(**session_arguments, on_ask=on_ask, entry="cli", publish=flags["publish"])
    provider = open_under(session._governance, *model_of(session._charter, flags))
    if (resumed := session_arguments.get("resume")) and prompt is None:
        with SessionStore() as store:
            before = store.model_options(resumed)
            if before.get("on_ask") and before.get("model") == provider.model:
                catch_up(provider, store.entries_with(resumed, provider.model))

    def on_event(event: Event) -> None:
        nonlocal end
        if event.kind == "start":
            chosen = remembered(flags, provider) | ({"on_ask": "park"} if parks else {})
            with SessionStore() as store:
                store.set_model_options(event.data["session_id"], chosen)
        elif event.kind == "end":  # unlike the return value, this arrives from a cancelled run too
            end = event.data
        progress(event)

    async with aclosing(provider):
        with suppress(asyncio.CancelledError):
            async with session:
                await session.run(prompt, provider=provider, budget=budget, on_event=on_event)
    options.tell_of_stage(session.stage_id)
    return end


def _report(end: Mapping[str, Any], progress: Progress, as_json: bool) -> None:
    finished, answer = end["status"] == "finished", end["text"]
    on_screen = progress.live and os.isatty(1) and os.path.sameopenfile(1, 2) and progress.streamed == answer
    if as_json:
        click.echo(json.dumps(end))
    elif finished and answer and not on_screen:
        click.echo(printable(answer).removesuffix("\n"))
    if not finished:
        progress.line(f"pinfold: {end['status']}: {one_line(end['reason'])}")
        when = " once it is answered" if end["status"] == "parked" else ""
        progress.line(f"To go on{when}: pinfold session resume {end['session_id']}")
    elif progress.live:
        tokens = end["usage"]["input"] + end["usage"]["output"]
        cost = "" if end.get("cost") is None else f", cost {dollars(end['cost'])}"
        counts = f"turns {end['turns']}, tool calls {end['tool_calls']}, tokens {tokens:,}{cost}"
        progress.line(f"session {end['session_id']}: {counts}")
