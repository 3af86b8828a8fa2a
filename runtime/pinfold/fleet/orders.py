"""Make an order from what a submitter typed, and check one."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pinfold.agent.loop import check_prompt
from pinfold.base.errors import ConfigError
from pinfold.base.text import well_formed
from pinfold.definitions.places import is_path
from pinfold.fleet.entries import Order
from pinfold.settings.config import is_base_url
from pinfold.settings.policy_files import parse_file
from pinfold.settings.secrets import StoreRedactor
from pinfold.settings.toml_files import read_text

_WORKERS_OWN = ("provider", "base_url", "model", "publish")


def order_from(request: Mapping[str, Any]) -> Order:
    """`request` has the fields of a local job's, and `repository` and `revision`."""
    given = {name: value for name, value in request.items() if value is not None and value != ()}
    if misplaced := [name for name in _WORKERS_OWN if name in given]:
        raise ConfigError(f"--{misplaced[0].replace('_', '-')} is the worker's to choose in a fleet; leave it out")
    if "repository" not in given or "revision" not in given:
        raise ConfigError("a fleet job runs in a fresh checkout; give --repository URL and --revision REV, or --local")
    if given.get("on_ask") == "prompt":
        raise ConfigError("a job has no terminal, so --on-ask must be park or deny")
    redactor = StoreRedactor.from_environment(os.environ)
    ceilings = {Path(path): read_text(Path(path)) for path in given.get("policies", ())}
    for path, text in ceilings.items():
        parse_file(text, path, ceiling=True)
    fields = {
        **{name: value for name, value in given.items() if name in Order.model_fields},
        "prompt": well_formed(redactor.text(given["prompt"])) if "prompt" in given else None,
        "command": list(given["command"]) if "command" in given else None,
        "needs": {kind: list(given[kind]) for kind in ("read", "write", "net") if kind in given},
        "ceilings": [*ceilings.values()],
        "parks": given.get("on_ask") != "deny",
    }
    if any(redactor.text(text) != text for text in _texts(fields)):
        raise ConfigError(
            "the job spells out one of your secrets, and Temporal would keep it; "
            "store it on the worker with `pinfold secret set`, and use a [[credential]] there"
        )
    try:
        order = Order.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"cannot submit this job: {fault['loc'][0]}: {fault['msg']}; correct it") from None
    check_order(order)
    return order


def check_order(order: Order) -> None:
    """Clients call this to fail early. A worker calls it again."""
    check_source(order.repository, order.revision)
    if (order.prompt is None) == (order.command is None):
        raise ConfigError("give either a prompt or a command")
    if order.prompt is not None:
        check_prompt(order.prompt)
        if any(order.needs.values()):
            raise ConfigError("--read, --write and --net are for a command, not an agent; leave them out")
    elif not (order.command and order.command[0]):
        raise ConfigError("the program's name is empty; give a command after --")
    elif order.agent or order.tools is not None or order.budget.keys() - {"seconds"}:
        raise ConfigError("--agent, --tools and budgets other than seconds are for an agent; leave them out")
    if order.agent and is_path(order.agent):
        raise ConfigError("a fleet job's agent is looked up on the worker and in the repository; give its name")
    for name, text in named_ceilings(order).items():
        parse_file(text, Path(name), ceiling=True)


def named_ceilings(order: Order) -> dict[str, str]:
    return {f"submitted policy {number}": text for number, text in enumerate(order.ceilings, 1)}


def check_source(repository: str, revision: str) -> None:
    """Other transports start programs (`ext::`, ssh) or go round the proxy, and a leading dash makes an option."""
    if not (is_base_url(repository) or re.fullmatch(r"file:///[^\s?#\\]+", repository)):
        raise ConfigError(
            "the repository must be an https://, http:// or file:/// URL, with no user, password or query; "
            "a worker adds its own credential"
        )
    if not re.fullmatch(r"\w[\w./@+-]{0,254}", revision) or ".." in revision:
        raise ConfigError(f"{revision[:80]!r} is not a revision; give a branch, a tag or a commit's whole id")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
