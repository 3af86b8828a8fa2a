"""Check a crew's agents, and work out what each may do. This is derived from the program on every run."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from pinfold.agent.budget import check_budget
from pinfold.base.errors import ConfigError
from pinfold.base.supplied import SuppliedTool
from pinfold.base.tool_names import GROUPS, common_tools, covers
from pinfold.crews import templates
from pinfold.crews.agent import Agent
from pinfold.crews.contract import Contract
from pinfold.crews.events import BUILT_IN, check_name
from pinfold.crews.query import Query
from pinfold.session.charter import Charter, draw_up
from pinfold.session.equipment import choose_tools
from pinfold.settings.policy_files import parse_file
from pinfold.settings.toml_files import read_text

GIVEN_NAMES = ("agent", "task", "event")  # what every template can use


class Member(NamedTuple):
    id: str
    agent: Agent
    labels: tuple[str, ...]
    addresses: tuple[str, ...]
    emits: tuple[str, ...]
    role: str
    role_queries: Sequence[Query]
    values: Mapping[str, Any]
    charter: Charter
    own_tools: Sequence[SuppliedTool]
    contract: Contract


def listed(items: object) -> tuple[Any, ...]:
    """One string is one item, and not its letters."""
    if isinstance(items, Iterable) and not isinstance(items, str):
        return tuple(items)
    return (items,)


def as_json(value: object, what: str) -> Any:
    try:
        return to_jsonable_python(value)
    except ValueError as error:
        raise ConfigError(f"{what} is not JSON ({error}); use text, numbers, lists, dicts or models") from None


def checked_values(values: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise ConfigError(f"values is {values!r:.60}; give a dict of names")
    if taken := [name for name in GIVEN_NAMES if name in values]:
        raise ConfigError(f"every template has a value named {taken[0]} already; give yours another name")
    return {name: as_json(value, f"the value {name!r}") for name, value in values.items()}


def check_provider(provider: object) -> None:
    if provider is not None and not hasattr(provider, "reply"):
        raise ConfigError(f"{provider!r:.60} is not a model; get one from pinfold.open_provider")


def enlist(agents: Iterable[Agent], workspace: str, collection: str, programs: Sequence[str]) -> dict[str, Member]:
    """By id. `collection` is the crew's knowledge, and `programs` are further files that no agent may change."""
    members: dict[str, Member] = {}
    for agent in listed(agents):
        if not isinstance(agent, Agent):
            raise ConfigError(f"{agent!r:.60} is not an agent; give a list of pinfold.Agent")
        check_name(agent.name, "an agent's name")
        try:
            member = _member(agent, workspace, collection)
        except ConfigError as error:
            raise ConfigError(f"agent {agent.name}: {error}") from None
        for name in [agent.name] if agent.count is None else [f"{agent.name}-{n + 1}" for n in range(agent.count)]:
            if name in members:
                raise ConfigError(f"two agents are named {name}; rename one, and give both one label to pool them")
            members[name] = member._replace(id=name)
    if not members:
        raise ConfigError("the crew has no agents; give it at least one pinfold.Agent")
    labels = {label for member in members.values() for label in member.labels}
    for member in members.values():
        if unknown := [label for label in member.addresses if label not in labels]:
            raise ConfigError(f"agent {member.agent.name} addresses {unknown[0]!r}, which is no agent's label")
    # The next run reads these files again, so whoever could change one could give any agent other orders or rights.
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    files = (*programs, *filter(None, [script]), *(file for each in members.values() for file in each.charter.frozen))
    frozen = tuple(dict.fromkeys(form(file) for file in files for form in (os.path.abspath, os.path.realpath)))
    return {name: each._replace(charter=each.charter._replace(frozen=frozen)) for name, each in members.items()}


def _member(agent: Agent, workspace: str, collection: str) -> Member:
    if agent.count is not None and (type(agent.count) is not int or agent.count < 1):
        raise ConfigError(f"its count is {agent.count!r}; give 1 or more")
    if not callable(agent.provider):
        check_provider(agent.provider)
    if agent.budget:
        check_budget(agent.budget)
    labels, addresses, emits = listed(agent.labels) or (agent.name,), listed(agent.addresses), listed(agent.emits)
    for name in (*labels, *addresses, *emits):
        check_name(name, "a label or an event's name")
    if reserved := [name for name in emits if name in BUILT_IN]:
        raise ConfigError(f"only the crew itself emits {reserved[0]}; choose another name")
    role, values = _text(agent.role), checked_values(agent.values)
    queries = templates.check(role, (*values, *GIVEN_NAMES))
    charter = draw_up(workspace, agent.definition, agent.mode)
    if agent.interactive and charter.lifetime == "one-shot":
        raise ConfigError(f"{charter.agent} is one-shot, so it can take no reply; leave out interactive")
    names, own_tools = choose_tools(agent.tools)
    names = (*(charter.tools or () if names is None else names), "finish")
    names += ("shell.exec",) * bool(agent.commands) + GROUPS["events"] * bool(emits)
    if "task.create" in names and agent.tools is not None and not addresses:
        raise ConfigError("it has task.create, and may address no label; list some in addresses")
    if "event.emit" in names and agent.tools is not None and not emits:
        raise ConfigError("it has event.emit, and may emit no event; list some in emits")
    names = tuple(dict.fromkeys(names if charter.tools is None else common_tools(names, tuple(charter.tools))))
    shared = [(collection, True)] * (covers(names, "knowledge") and collection not in dict(charter.knowledge))
    contract = Contract(agent.result, charter.result_schema)
    charter = charter.under(_ceilings(agent, names).items())._replace(
        tools=names,
        knowledge=(*charter.knowledge, *shared),
        frozen=(
            *charter.frozen,
            *(os.fspath(each) for each in (agent.role, agent.ceiling) if not isinstance(each, str)),
        ),
        result_schema=None,  # the contract's now
    )
    return Member(agent.name, agent, labels, addresses, emits, role, queries, values, charter, own_tools, contract)


def _ceilings(agent: Agent, tools: Sequence[str]) -> dict[str, str]:
    ceilings = {}
    if text := _text(agent.ceiling):
        ceilings[f"the ceiling of {agent.name}"] = text
    if agent.commands:
        patterns = json.dumps([str(each) for each in listed(agent.commands)], ensure_ascii=False)
        ceilings[f"the commands of {agent.name}"] = f'shell.default = "deny"\nshell.allow = {patterns}\n'
    if agent.definition is None and not any(covers(tools, name) for name in ("fs.read", "shell.exec", "agent.spawn")):
        # Or the run would start a sandbox to show AGENTS.md to an agent that was given no way to read files.
        ceilings[f"the tools of {agent.name}"] = 'tool.deny = ["fs.read"]\n'
    for name, text in ceilings.items():
        parse_file(text, Path(name), ceiling=True)
    return ceilings


def _text(source: str | os.PathLike[str]) -> str:
    if isinstance(source, os.PathLike):
        return read_text(Path(source))
    if not isinstance(source, str):
        raise ConfigError(f"{source!r:.60} is neither text nor a file; give a str or a Path")
    if source.endswith((".md", ".toml")) and len(source.split()) == 1:
        raise ConfigError(f"{source!r} would be taken as the text itself; to read that file, write Path({source!r})")
    return source
