"""Which installed plug-ins a session may use, and their tools."""

from collections.abc import Iterable
from pathlib import Path

from pinfold.base.function_tools import FunctionTool
from pinfold.base.supplied import SuppliedTool
from pinfold.base.tool_names import is_own
from pinfold.gate.governance import Governance
from pinfold.settings.plugins import TOOLS, Plugin, installed
from pinfold.settings.policy_files import parse_file


def plugin_names() -> list[str]:
    """A pattern for each installed plug-in's tools, allowed or not. It imports none of them."""
    return list(dict.fromkeys(f"{each.name}.*" for each in installed(TOOLS)))


def plugin_tools(governance: Governance) -> list[SuppliedTool]:
    if not any(demands.plugins for _, demands in governance.authority.demands):
        return []  # spares most sessions a search through every installed distribution
    allowed = (each for each in installed(TOOLS) if not plugin_refusal(governance, each))
    return [tool for each in allowed for tool in _tools(each, governance.workspace)]


def provider_plugin_refusal(governance: Governance, name: str) -> str | None:
    """Whoever opened the provider may not have known all of this session's ceilings."""
    from pinfold.providers.plugins import opened

    return plugin_refusal(governance, opened[name]) if name in opened else None


def plugin_refusal(governance: Governance, plugin: Plugin) -> str | None:
    """A job or a child needs it allowed both now and under each policy that it is held to."""
    for texts in governance.policy_texts():
        grants = [parse_file(text, Path(name)) for name, text in texts["grants"].items()]
        ceilings = [parse_file(text, Path(name), ceiling=True) for name, text in texts["ceilings"].items()]
        if refusal := plugin.refusal(grants, ceilings):
            return refusal
    return None


def _tools(plugin: Plugin, workspace: str) -> list[SuppliedTool]:
    prefix = f"{plugin.name}."
    if is_own(f"{prefix}tool"):
        raise plugin.fault(f"has an entry point named {plugin.name}, which belongs to Pinfold's own tools")
    found = plugin.load(workspace)
    tools: list[SuppliedTool] = []
    for each in found if isinstance(found, Iterable) else [found]:
        if not isinstance(each, FunctionTool):
            raise plugin.fault(f"offers {plugin.entry.value}, which is not a @pinfold.tool or a list of them")
        tools.append(each.named(prefix + each.name.removeprefix(prefix)))
        if is_own(tools[-1].name):
            raise plugin.fault(f"has a tool {tools[-1].name}, which a model could not tell from one of Pinfold's")
    return tools
