"""The stored form of a compiled agent, and its address."""

import json
from typing import Any

from blake3 import blake3

from pinfold.base.errors import ConfigError
from pinfold.definitions.compiled import CompiledAgent

FORMAT = "pinfold.compiled-agent/v1"
_UNADDRESSED = ("address", "files", "project")


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def address_of(agent: CompiledAgent) -> str:
    content = {key: value for key, value in agent._asdict().items() if key not in _UNADDRESSED}
    return "blake3:" + blake3(canonical(content), derive_key_context=FORMAT).hexdigest()


def addressed(agent: CompiledAgent) -> CompiledAgent:
    return agent._replace(address=address_of(agent))


def dumps(agent: CompiledAgent) -> bytes:
    return canonical({"format": FORMAT, **agent._asdict()})


def loads(data: bytes) -> CompiledAgent:
    """Raises ConfigError unless the content is what its address says."""
    try:
        fields = json.loads(data)
        if (found := fields.pop("format")) != FORMAT:
            raise ConfigError(f"the compiled agent has the format {str(found)[:80]!r}, not {FORMAT}; upgrade Pinfold")
        agent = CompiledAgent(**{key: _frozen(value) for key, value in fields.items()})
        intact = agent.address == address_of(agent) and isinstance(agent.files, tuple)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        intact = False
    if not intact:
        raise ConfigError("the compiled agent does not match its address, so it was changed; compile it again")
    return agent


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
