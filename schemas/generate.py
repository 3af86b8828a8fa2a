"""Write the JSON Schemas beside this file. Run it after a change to either format; a test fails until you do.

They describe keys and types. Patterns' syntax, and whatever depends on other files, is left to the parsers.
"""

import json
from pathlib import Path
from typing import Any

from pinfold.base.tool_names import GROUPS, OWN_TOOLS
from pinfold.definitions import shape
from pinfold.definitions.compiled import LIFETIMES
from pinfold.definitions.roles import MAX_SPAWN_DEPTH, ROLES
from pinfold.definitions.sources import SCHEMA
from pinfold_authority.conditions import BOUNDS
from pinfold_authority.policy import VERSION
from pinfold_authority.presets import PRESETS

Schema = dict[str, Any]

TEXT, FLAG, NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "number"}
PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"


def table(*required: str, **properties: Schema) -> Schema:
    demanded = {"required": required} if required else {}
    return {"type": "object", "properties": properties, **demanded, "additionalProperties": False}


def listed(item: Schema = TEXT, **more: object) -> Schema:
    return {"type": "array", "items": item, **more}


def either(*choices: Schema) -> Schema:
    return {"anyOf": choices}


def matching(pattern: str) -> Schema:
    return {**TEXT, "pattern": f"^(?:{pattern})$"}


def whole(least: int, most: int | None = None) -> Schema:
    return {"type": "integer", "minimum": least, **({"maximum": most} if most else {})}


def told(description: str, schema: Schema) -> Schema:
    return {"description": description, **schema}


def _when() -> Schema:
    texts = either(TEXT, listed(minItems=1))
    values = either(texts, NUMBER, listed(NUMBER, minItems=1))
    tests = table(
        **{"is": either(TEXT, NUMBER, FLAG)},
        **dict.fromkeys(("one_of", "none_of"), values),
        **dict.fromkeys(("glob", "not_glob"), texts),
        **dict.fromkeys(BOUNDS, NUMBER),
    )
    each = either(FLAG, values, {**tests, "minProperties": 1})
    return told("Tests on the tool's arguments.", {"type": "object", "minProperties": 1, "additionalProperties": each})


def _rules(description: str, of_tools: bool = False, **more: Schema) -> Schema:
    keys = {
        "match": TEXT,
        "reason": TEXT,
        "approval": TEXT,
        **({"when": {"$ref": "#/definitions/when"}} if of_tools else {}),
    }
    extras = {"allow": {"after_taint": FLAG}, "ask": {"second_person": TEXT}, "deny": {}}
    lists = {verdict: listed(either(TEXT, table("match", **keys, **extra))) for verdict, extra in extras.items()}
    return told(description, table(**lists, default={"enum": [*extras]}, **more))


def _ceiling_tables() -> dict[str, Schema]:
    size = told('Bytes, or a size such as "2G".', either(TEXT, whole(1)))
    seconds = {**NUMBER, "exclusiveMinimum": 0}
    time = told('Seconds, or a time such as "10m".', either(TEXT, seconds))
    outside = told("What counts as outside content.", listed())
    cores = {**NUMBER, "minimum": 0.01, "maximum": 8192}
    limits = table(memory=size, processes=whole(1), cpu=cores, cpu_time=time, time=time, tmp=size, required=FLAG)
    dollars = {**NUMBER, "exclusiveMinimum": 0}
    budget = table(turns=whole(1), tokens=whole(1), tool_calls=whole(1), seconds=seconds, cost=dollars)
    return {
        "read": _rules("Paths to read.", outside=outside),
        "write": _rules("Paths to write."),
        "shell": _rules("Commands."),
        "net": _rules("Hosts.", presets=listed({"enum": sorted(PRESETS)}), outside=outside),
        "tool": _rules("Tools, by name and arguments.", of_tools=True),
        "env": told("The host's variables that enter the sandbox.", table(**{"pass": listed()})),
        "limits": told("How much of the machine a sandbox may use.", limits),
        "devices": told("Device nodes.", table(allow=listed(), deny=listed(), default={"const": "deny"})),
        "providers": told("The model servers and models that may be used.", table(hosts=listed(), models=listed())),
        "budget": told("The most that one run may use.", budget),
        "witness": told("Whether a witness must hear of each session.", table(required=FLAG)),
        "plugins": told("Distributions whose tools may be loaded.", table(allow=listed())),
        "mcp": told("The MCP servers that may be used.", table(servers=listed())),
        "taint": told("What holds after outside content.", table(named_destinations=FLAG)),
    }


def policy() -> Schema:
    texts = dict.fromkeys(("secret", "host", "header", "format", "env", "username"), TEXT)
    scope = listed(minItems=1)
    credential = table("secret", "host", **texts, methods=scope, paths=scope, plain_http=FLAG)
    parameter = table(choices=scope, pattern=TEXT, range=listed(whole(0), minItems=2, maxItems=2))
    arguments = {"type": "object", "additionalProperties": {**parameter, "minProperties": 1, "maxProperties": 1}}
    timeout = {**NUMBER, "exclusiveMinimum": 0, "maximum": 86_400}
    command = table("name", "run", name=TEXT, run=scope, arguments=arguments, description=TEXT, timeout=timeout)
    return table(
        version={"const": VERSION},
        **_ceiling_tables(),
        credential=told("Secrets that the proxy adds to requests. Only in a grant file.", listed(credential)),
        host_command=told("What host.exec may run. Only in /etc/pinfold.", listed(command)),
    )


def agent() -> Schema:
    tools, names = listed(either({"enum": [*dict.fromkeys((*GROUPS, *OWN_TOOLS))]}, TEXT)), listed(matching(PART))
    tree = matching(rf"{PART}(?:(?:/@{PART})?/{PART})?")
    mount = either(tree, table("tree", tree=tree, write=FLAG))
    shared = {"type": "object", "propertyNames": matching(PART), "additionalProperties": mount}
    context = table(
        files=listed(maxItems=shape.MAX_CONTEXT_FILES), max_bytes=whole(shape.CONTEXT_BYTES[0], shape.CONTEXT_BYTES[-1])
    )
    return table(
        "schema",
        schema={"const": SCHEMA},
        id=told("As in acme.agent.reader@1. A mixin needs none, and a layer has none.", matching(shape.ID)),
        narrows=told("In a layer: the agent that it narrows.", matching(shape.NARROWS)),
        version=matching(shape.VERSION),
        **dict.fromkeys(("name", "description", "speciality", "instructions", "provider", "model"), TEXT),
        role={"enum": [*ROLES]},
        lifetime={"enum": LIFETIMES},
        spawn_depth=told("How many generations of children it may have.", whole(0, MAX_SPAWN_DEPTH)),
        owner=told("Whose trees it may mount.", matching(rf"{PART}(?:/@{PART})?")),
        extends=told("An id, a short name, or a path from this file's folder.", TEXT),
        mixins=told("Applied in order, after the base and before this file.", listed()),
        tools=told("Tools, groups and patterns.", table(admitted=tools, forbidden=tools)),
        context=told("Files whose text goes with each request.", context),
        workspace=table(shared=told("Trees to mount at /shared/NAME.", shared)),
        knowledge=told("Collections of pages.", table(read=names, write=names)),
        result=table("schema", schema=told("A JSON Schema, or its id.", either(TEXT, {"type": "object"}))),
        **_ceiling_tables(),
    )


def texts() -> dict[str, str]:
    def document(title: str, body: Schema) -> str:
        whole = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title, **body}
        return json.dumps({**whole, "definitions": {"when": _when()}}, indent=2) + "\n"

    return {
        "agent.schema.json": document("Pinfold agent definition, mixin or layer", agent()),
        "policy.schema.json": document("Pinfold policy", policy()),
    }


if __name__ == "__main__":
    for name, text in texts().items():
        Path(__file__).with_name(name).write_text(text)
