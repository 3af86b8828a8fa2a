"""Start workflows as jobs, by the events that they declare.

An agent may have changed such a file, so it is only parsed here, and the job runs it confined.
"""

import ast
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pinfold.agent.defaults import configured_budget
from pinfold.base.errors import ConfigError
from pinfold.gate.governance import Governance
from pinfold.gate.queue import Queue, spec_under
from pinfold.providers.protocol import Provider
from pinfold.session.charter import Charter
from pinfold.session.models import choose_model
from pinfold.settings.service_socket import nudge
from pinfold.workflows.link import encode
from pinfold.workflows.loading import read_source
from pinfold.workflows.places import locate
from pinfold.workflows.requests import cleaned

StrPath = str | os.PathLike[str]


def declared_events(file: str) -> tuple[str, ...]:
    try:
        tree = ast.parse(read_source(file), file)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # its words might be those of a linked secret
        raise ConfigError(f"{file} is not valid Python; run it with `pinfold run` to see why") from None
    decorators = (d for each in tree.body if isinstance(each, ast.AsyncFunctionDef) for d in each.decorator_list)
    for call in (each for each in decorators if isinstance(each, ast.Call)):
        if getattr(call.func, "attr", None) == "workflow" or getattr(call.func, "id", None) == "workflow":
            for value in (each.value for each in call.keywords if each.arg == "on"):
                items = value.elts if isinstance(value, ast.List | ast.Tuple | ast.Set) else [value]
                names = [each.value for each in items if isinstance(each, ast.Constant) and isinstance(each.value, str)]
                if len(names) != len(items):
                    raise ConfigError(f'{file}:{value.lineno}: events are read without running it; write on=["name"]')
                return tuple(names)
    return ()


def start_on_event(
    files: Iterable[StrPath],
    event_name: str,
    data: Any,
    *,
    workspace: StrPath,
    policies: Iterable[StrPath],
    key: str,
    taint: Iterable[str],
    model: Mapping[str, str | None] | Provider | None = None,
    frozen: Iterable[str] = (),
) -> list[str]:
    """Queue a job for each file that declares the event, and return their ids. One `key` never queues a file twice.

    `model` is one that is open, or may hold "provider", "base_url" and "model". The jobs cannot change the `frozen`
    files. Raises ConfigError, having queued nothing, for a bad file.
    """
    located = dict.fromkeys(locate(each, os.path.realpath(workspace)) for each in files)
    if not (wanted := [file for file in located if event_name in declared_events(file)]):
        return []
    governance = Governance(workspace, [*map(Path, policies)], bounds=Charter(frozen=tuple(frozen)).bounds())
    if model is None or isinstance(model, Mapping):
        chosen, needs = _model(governance, model or {})
    else:
        chosen, needs = _same_model(governance, model)
    ids = []
    with Queue() as queue, queue.database.transaction():
        try:
            event = cleaned(json.loads(encode("event", {"name": event_name, "data": data})), queue._redactor.text)
        except ValueError as error:
            raise ConfigError(f"the event's data cannot be stored: {error}; simplify it") from None
        for file in wanted:
            ids.append(
                hashlib.sha256(json.dumps([governance.workspace, file, event_name, key]).encode()).hexdigest()[:12]
            )
            if not queue.database.query("SELECT 1 FROM work WHERE id = ?", ids[-1]):
                spec = spec_under(
                    governance,
                    budget=configured_budget()._asdict(),
                    command=["pinfold", "run", file],  # what listings show
                    model=chosen,
                    workflow={"file": file, "event": {"name": event["name"], "data": event["data"]}},
                )
                queue.add(ids[-1], spec._replace(taint=list(taint)), needs=needs)
    nudge()
    return ids


def _model(governance: Governance, options: Mapping[str, str | None]) -> tuple[dict[str, str] | None, str]:
    """Fixed now, as for every job. Where none is configured, the workflow can still do all but prompt."""
    try:
        choice = choose_model(governance, options.get("provider"), options.get("base_url"), options.get("model"))
    except ConfigError:
        if any(options.values()):
            raise
        return None, ""
    return choice.stored, choice.key_variable


def _same_model(governance: Governance, provider: Provider) -> tuple[dict[str, str] | None, str]:
    """None if a worker could not open it again, since the default model may be another company's."""
    if provider.name != "scripted" or os.path.isabs(provider.model):  # a script needs a file
        for base_url in (None, provider.base_url):
            with suppress(ConfigError):
                choice = choose_model(governance, provider.name, base_url, provider.model)
                if choice.stored["server"] == provider.base_url:
                    return choice.stored, choice.key_variable
    return None, ""
