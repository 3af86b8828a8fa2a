"""The command line of a built agent. Its options can narrow the agent, and never widen it."""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from pinfold.base.errors import ConfigError
from pinfold.base.extras import require_extra
from pinfold.base.text import printable
from pinfold.base.tool_names import expand
from pinfold.cli import options
from pinfold.cli.exec import budget_from, given_budget, run_and_exit, run_options, tool_names, tools_option
from pinfold.definitions.artifact import Artifact, narrowed_by, read_artifact
from pinfold.definitions.compiled import CompiledAgent
from pinfold.definitions.compiler import with_layers
from pinfold.definitions.manifest import budget_of, has_tool, manifest
from pinfold.definitions.places import Places


def launch() -> None:
    """What an artifact calls when Python runs it."""
    from pinfold.cli.main import main

    sys.argv = ["pinfold", "agent", "run-artifact", "--", *sys.argv]
    main()


def run(path: Path, arguments: Sequence[str]) -> None:
    artifact = read_artifact(path)

    @click.command(
        help=f"{printable(artifact.agent.description or artifact.agent.id)}\n\n"
        "PROMPT is the task, or - to read it from standard input. Options can narrow this agent, and never widen it.",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    @click.option("--manifest", "show", is_flag=True, help="Print the agent's rights as JSON, and run nothing.")
    @click.option("--mcp", is_flag=True, hidden="mcp" not in artifact.interfaces, help="Serve it over stdio by MCP.")
    @options.workspace
    @click.option(
        "--policy", "policies", type=click.Path(path_type=Path), multiple=True, metavar="FILE", help="Add a ceiling."
    )
    @options.staged
    @options.mode
    @tools_option
    @run_options
    @click.argument("prompt", required=False)
    def command(**flags: Any) -> None:
        _run(artifact, **flags)

    command(arguments, prog_name=path.name)


def _run(
    artifact: Artifact,
    show: bool,
    mcp: bool,
    workspace: Path,
    policies: tuple[Path, ...],
    staged: bool,
    mode: str | None,
    tools: str | None,
    prompt: str | None,
    **flags: Any,
) -> None:
    agent = with_layers(artifact.agent, str(workspace))
    agent = agent._replace(project=Places(str(workspace)).project_of(agent.files[0]))
    agent = narrowed_by(agent, policies, flags["publish"], options.tell)
    names = tool_names(tools)
    _refuse_more(agent, names, given_budget(flags))
    if show:
        built = {"built": artifact.agent.address, "interfaces": artifact.interfaces}
        click.echo(json.dumps({**manifest(agent), **built}, indent=2))
        return
    if (interface := "mcp" if mcp else "cli") not in artifact.interfaces:
        raise ConfigError(f"this agent was built without the {interface} interface; add it with build's --interface")
    if mcp == (prompt is not None):
        raise click.UsageError("--mcp takes no prompt." if mcp else "Missing argument 'PROMPT'.")
    session_arguments = {"workspace": workspace, "policy": (), "tools": names, "staged": staged, "mode": mode}
    if mcp:
        _serve_mcp(agent, session_arguments, flags)
    else:
        run_and_exit({**session_arguments, "agent": agent}, prompt, flags)


def _serve_mcp(agent: CompiledAgent, session_arguments: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    if flags["on_ask"] == "park" or flags["publish"] or flags["as_json"]:
        raise click.UsageError("--mcp goes with none of --on-ask park, --publish and --json.")
    require_extra("mcp")
    from pinfold.mcp_server.offers import PromptedAgent
    from pinfold.mcp_server.seat import Seat
    from pinfold.mcp_server.server import run_until_signalled
    from pinfold.mcp_server.stdio import serve_stdio

    budget = budget_from(flags)
    offer = partial(PromptedAgent, agent, session_arguments, flags, budget, options.tell)

    async def serve() -> None:
        await offer(None).check()
        await serve_stdio(Seat(offer, asks=flags["on_ask"] != "deny"))

    run_until_signalled(serve())


def _refuse_more(agent: CompiledAgent, tools: Sequence[str] | None, budget: Mapping[str, float]) -> None:
    for name, most in budget_of(agent).items():
        if budget.get(name, most) > most:
            flag = f"--max-{name.replace('_', '-')}"
            raise ConfigError(f"{flag} is above this agent's budget of {most:,}; lower it, or leave it out")
    for name in expand(tools or (), tools or ()):
        if not has_tool(agent, name):
            raise ConfigError(f"--tools names {name[:80]}, which this agent lacks; --manifest lists those that it has")
