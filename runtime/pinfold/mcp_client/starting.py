"""Choose a session's servers, start them side by side, and end them with the session."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from pinfold.base.errors import ConfigError
from pinfold.base.extras import require_extra
from pinfold.base.supplied import SuppliedTool
from pinfold.gate.gate import Gate
from pinfold.gate.mcp_gate import tell
from pinfold.settings.mcp_servers import Server, load_servers
from pinfold_authority.paths import within
from pinfold_authority.verdicts import Verdict

if TYPE_CHECKING:
    from pinfold.mcp_client.link import Link
    from pinfold.session.session import Session


async def start_servers(session: "Session") -> list[SuppliedTool]:
    from pinfold.mcp_client.tool import tools_of

    gate = session._gate
    links = await start_links(session, [*load_servers(partial(tell, gate)).values()])
    taken = {each.name.replace(".", "_") for each in session._given}
    return [tool for link in links for tool in tools_of(link, gate, taken)]


async def start_links(session: "Session", declared: Sequence[Server]) -> "list[Link]":
    gate = session._gate
    if not (servers := [each for each in declared if is_of_use(each, session)]):
        return []
    try:
        require_extra("mcp")
    except ConfigError as error:
        tell(gate, f"No MCP server was started: {error}.")
        return []
    from pinfold.mcp_client.link import Link

    staged = [each for each in servers if gate.governance.stage and _sees_workspace(each, gate)]
    if staged:
        await session._parent_gate.share_stage()
    links = [Link(gate, each, session._on_ask, staged=each in staged) for each in servers]
    gate.before_closing(_close, links)
    try:
        async with asyncio.TaskGroup() as group:
            for link in links:
                group.create_task(link.open())
    except BaseException as error:
        await _close(links)
        raise error.exceptions[0] if isinstance(error, ExceptionGroup) else error from None
    return links


def is_of_use(server: Server, session: "Session") -> bool:
    """A child or a job never leaves its mode, so it has no use for tools that the mode withholds."""
    if session._given_charter and session._charter.read_only and (server.changes or server.sends):
        return False
    prefix, names = f"mcp.{server.name}.", session._gate.toolbox.names
    # No tool is named so, and a rule that denies this name is one for all the server's tools.
    (decision,) = session._gate.governance.authority.judge("tool", f"{prefix}?", str)
    if decision.verdict is Verdict.DENY and decision.rule != "tool.default":
        return False
    return names is None or any(
        each.startswith(prefix) or ("*" in each and prefix.startswith(each.partition("*")[0])) for each in names
    )


def _sees_workspace(server: Server, gate: Gate) -> bool:
    paths = map(gate.governance.authority.absolute, (*server.paths("read"), *server.paths("write")))
    return any(within(each, gate.workspace) or within(gate.workspace, each) for each in map(os.path.realpath, paths))


async def _close(links: "Sequence[Link]") -> None:
    async with contextlib.AsyncExitStack() as last:
        for link in links:
            last.push_async_callback(link.close)
