"""The built-in tools by name, and validation of their arguments."""

import inspect
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from pinfold.base.calls import ToolSpec
from pinfold.tools import browser, deps, files, finding, host, jobs, shell, web, web_search
from pinfold.tools.arguments import Tool
from pinfold_authority.authority import Authority

_ALL: tuple[type[Tool], ...] = (
    files.Read,
    files.Write,
    files.Edit,
    finding.List,
    finding.Search,
    files.Delete,
    shell.Exec,
    shell.ListBackground,
    shell.ReadBackground,
    shell.StopBackground,
    web.Fetch,
    web_search.Search,
    deps.List,
    deps.Read,
    *browser.TOOLS,
    *jobs.TOOLS,
    *host.TOOLS,
)
TOOLS = {tool.name: tool for tool in _ALL}


def _simplify(field: dict[str, Any]) -> dict[str, Any]:
    """Several servers reject `anyOf`, and null already means that an argument was left out."""
    field = {**field, **field.get("anyOf", [{}])[0]}
    return {key: value for key, value in field.items() if key not in ("anyOf", "title", "default")}


@cache
def spec(name: str) -> ToolSpec:
    tool = TOOLS[name]
    schema = tool.model_json_schema()
    parameters = {
        "type": "object",
        "properties": {key: _simplify(field) for key, field in schema["properties"].items()},
        "required": schema.get("required", []),
        "additionalProperties": False,
    }
    return ToolSpec(name, " ".join(inspect.cleandoc(tool.__doc__ or "").split()), parameters, tool.effect == "read")


def offer(names: Iterable[str], authority: Authority) -> list[ToolSpec]:
    """Leaves out a tool that has nothing to do on this host."""
    described = ((spec(name), TOOLS[name].particulars(authority)) for name in names)
    return [
        each._replace(description=each.description + more) if more else each
        for each, more in described
        if more is not None
    ]


def validate(name: str, arguments: Mapping[str, object]) -> Tool:
    """Raises ValueError, with one line on what is wrong."""
    tool = TOOLS[name]
    try:
        return tool.model_validate({key: value for key, value in arguments.items() if value is not None})
    except ValidationError as error:
        raise misfit(name, tool.model_fields, error) from None


def misfit(name: str, takes: Iterable[str], error: ValidationError) -> ValueError:
    faults = "; ".join(
        f"{'.'.join(map(str, fault['loc']))[:80]}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors(include_input=False)[:5]
    )
    return ValueError(f"{faults}. {name} takes: {', '.join(takes) or 'no arguments'}")
