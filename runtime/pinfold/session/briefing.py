"""What a session's charter has to say to its model, and what it demands of the answer."""

import json
from collections.abc import Awaitable, Callable
from functools import partial

from pinfold.agent.brief import Brief
from pinfold.definitions.contracts import accept_json
from pinfold.gate.gate import Gate
from pinfold.session.charter import Charter

_MODES = {
    "explore": "This session is in explore mode: it can read, but cannot change anything or reach the network.",
    "plan": "This session is in plan mode: it can read, also from the network, but cannot change anything.",
}
_CONTRACT = "Your final answer must be one JSON value, with nothing around it, that fits this JSON Schema:\n"


def brief_for(charter: Charter, gate: Gate, more: Brief | None) -> Brief:
    more = more or Brief()
    prefaces: list[Callable[[], Awaitable[str]]] = []
    if charter.context_files:
        from pinfold.gate.context import context_preface

        prefaces.append(context_preface(gate, tuple(charter.context_files), charter.context_max_bytes))
    if charter.knowledge and any(spec.name == "knowledge" for spec in gate.specs()):
        from pinfold.knowledge.tool import index_preface

        prefaces.append(index_preface(charter.knowledge))
    schema = charter.result_schema
    parts = (
        charter.instructions,
        more.instructions,
        _MODES.get(charter.mode),
        _tell_of_trees(gate),
        schema is not None and _CONTRACT + json.dumps(schema, ensure_ascii=False),
    )
    accept = more.accept or (None if schema is None else partial(accept_json, schema))
    return Brief("\n\n".join(part for part in parts if part), (*prefaces, *more.prefaces), accept)


def _tell_of_trees(gate: Gate) -> str:
    trees = [f"{tree.at} ({'read and write' if tree.writable else 'read'})" for tree in gate.governance.bounds.trees]
    return f"These folders last from one conversation to the next: {', '.join(trees)}." if trees else ""
