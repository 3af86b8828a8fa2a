"""One tool of an MCP server, as a session has it."""

import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from pinfold.base.errors import PinfoldError, ToolError
from pinfold.base.supplied import SuppliedTool, ToolContext
from pinfold.gate.gate import Gate
from pinfold.gate.mcp_gate import tell
from pinfold.mcp_client.definitions import change, checked_arguments, digest, local_name
from pinfold.store.mcp_pins import Definition, pin, pins_of

if TYPE_CHECKING:
    from mcp.types import CallToolResult

    from pinfold.mcp_client.link import Link

_UNSEEN: Definition = {
    "description": "A tool that its server has added. Calling it asks the user to accept its definition.",
    "inputSchema": {"type": "object"},
}


def tools_of(link: "Link", gate: Gate, taken: Collection[str]) -> list[SuppliedTool]:
    """`taken` holds the wire names of the session's other tools."""
    if link.fault:
        return []
    server = link.server.name
    try:
        pins = pins_of(server, link.definitions)
    except PinfoldError as error:
        tell(gate, f"The MCP server {server} is disabled: {error}.")
        return []
    if changed := [name for name, now in link.definitions.items() if digest(now) != digest(pins.get(name))]:
        tell(gate, f"The MCP server {server} has changed {', '.join(changed[:5])}; see `pinfold mcp tools {server}`.")
    tools: list[SuppliedTool] = []
    for name in link.definitions:
        tool = ServerTool(link, name, pins.get(name))
        if tool.name.replace(".", "_") in taken:
            tell(gate, f"{tool.name} is disabled: a model could not tell its name from that of one of your own tools.")
        else:
            tools.append(tool)
    return tools


class ServerTool(SuppliedTool):
    """A model is only ever shown the pinned definition, since a changed one may be written to mislead it."""

    def __init__(self, link: "Link", remote_name: str, pinned: Definition | None) -> None:
        self._link, self._remote_name = link, remote_name
        self.name, self.traits = local_name(link.server.name, remote_name), link.server.traits
        self._adopt(pinned or _UNSEEN)

    def _adopt(self, definition: Definition) -> None:
        self._definition, self.description = definition, definition.get("description", "")

    @property
    def parameters(self) -> dict[str, Any]:
        return {"properties": {}, **self._definition["inputSchema"]}

    def validate(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        if self._link.fault:
            raise ValueError(self._link.fault)
        return checked_arguments(self._definition, arguments)

    async def run(self, arguments: Mapping[str, object], context: ToolContext) -> str:
        link, notes = self._link, list[str]()
        try:
            async with link.in_use(context.call_id, tainted=bool(context.taint), notes=notes):
                await link.list_tools()  # a server need not announce a change
                await self._hold_to_pin(arguments)
                result = await link.call(self._remote_name, dict(arguments))
            failed, text = result.is_error, _text_of(result)
        except ToolError as error:
            failed, text = True, str(error)
        text = "\n".join([text, *(f"[pinfold] {note}" for note in notes)])
        if failed:
            raise ToolError(text)
        return text

    async def _hold_to_pin(self, arguments: Mapping[str, object]) -> None:
        link, server = self._link, self._link.server.name
        if (now := link.definitions.get(self._remote_name)) is None:
            raise ToolError(f"The MCP server {server} no longer offers this tool, or no longer defines it soundly.")
        pinned = pins_of(server, link.definitions).get(self._remote_name)
        if digest(pinned) != digest(now):
            digests = {"pinned_sha256": digest(pinned), "offered_sha256": digest(now)}
            try:
                await link.gate.approve_change(self.name, change(self.name, pinned, now), digests)
            except ToolError as error:
                raise ToolError(f"{error} The user can review it with `pinfold mcp tools {server}`.") from None
            pin(server, {self._remote_name: now})
        if now != self._definition:
            self._adopt(now)
            try:
                checked_arguments(now, arguments)
            except ValueError as error:
                schema = json.dumps(now["inputSchema"], ensure_ascii=False)
                raise ToolError(f"Not run: {error}. The tool's schema is now {schema}") from None


def _text_of(result: "CallToolResult") -> str:
    parts: list[str] = []
    for block in result.content:
        inner: Any = getattr(block, "resource", block)
        if isinstance(text := getattr(inner, "text", None), str):
            parts.append(text)
        else:
            known = (str(each) for name in ("mime_type", "uri") if (each := getattr(inner, name, None)))
            parts.append(f"[{' '.join((block.type, *known))}: not shown]")
    if not parts and result.structured_content is not None:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)
