"""The tools of the declared MCP servers, for one session."""

import os
from typing import TYPE_CHECKING

from pinfold.base.supplied import SuppliedTool
from pinfold.settings import locations

if TYPE_CHECKING:
    from pinfold.session.session import Session


async def mcp_tools(session: "Session") -> list[SuppliedTool]:
    """Start the servers that an open session may use. They end with it, and one that fails is only reported."""
    if not any(os.path.lexists(each / "mcp.toml") for each in (locations.config_dir(), locations.HOST_CONFIG)):
        return []
    from pinfold.mcp_client.starting import start_servers

    return await start_servers(session)
