"""Which tools a session has, and where those beyond the catalogue come from."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pinfold.base.errors import ConfigError
from pinfold.base.supplied import SuppliedTool
from pinfold.base.tool_names import GROUPS, expand, is_own
from pinfold.gate.toolbox import Supplier

if TYPE_CHECKING:
    from pinfold.session.session import Session


def choose_tools(
    tools: Iterable[str | SuppliedTool] | None, known: Iterable[str] = ()
) -> tuple[tuple[str, ...] | None, list[SuppliedTool]]:
    """The names that limit a session, and the tools that its caller brought."""
    if tools is None:
        return None, []
    listed = [tools] if isinstance(tools, str | SuppliedTool) else list(tools)
    given = [each for each in listed if isinstance(each, SuppliedTool)]
    for each in given:
        if is_own(each.name):
            raise ConfigError(f"the name {each.name} belongs with Pinfold's own tools; give yours another")
    names = (each.name if isinstance(each, SuppliedTool) else each for each in listed)
    from pinfold.gate.plugins import plugin_names

    return expand(names, [*known, *(each.name for each in given), *plugin_names()]), given


def suppliers(session: "Session") -> list[Supplier]:
    def admits(group: str) -> bool:
        return any(map(session._gate.toolbox.admits, GROUPS[group]))

    async def everything() -> list[SuppliedTool]:
        from pinfold.gate.plugins import plugin_tools
        from pinfold.mcp_client.tools import mcp_tools

        charter = session._charter
        tools = [*plugin_tools(session._governance), *session._given]
        if charter.knowledge:
            from pinfold.knowledge.tool import knowledge_tool

            tools.append(knowledge_tool(charter.knowledge))
        if charter.depth > 0 and session._gate.toolbox.admits("agent.spawn"):
            from pinfold.session.spawning import Spawn

            tools.append(Spawn(session))
        if admits("plans"):
            from pinfold.plans.tools import plan_tools

            tools += plan_tools(session)
        if admits("skills"):
            from pinfold.skills.tool import skill_tools

            tools += skill_tools(session)
        if admits("workflows"):
            from pinfold.workflows.tools import workflow_tools

            tools += workflow_tools(session)
        tools += await mcp_tools(session)
        session._supplied = tools
        return [tool for tool in tools if fits_mode(tool, charter.read_only)]

    return [everything]


def fits_mode(tool: SuppliedTool, read_only: bool) -> bool:
    """`knowledge` names each change that it makes, which the mode's ceiling then judges."""
    if tool.name in GROUPS["plans"]:  # these tell plan mode from explore mode
        from pinfold.plans.tools import PlanTool

        return isinstance(tool, PlanTool) and tool.fits_mode()
    return not read_only or tool.name == "knowledge" or not (tool.traits.changes or tool.traits.sends)
