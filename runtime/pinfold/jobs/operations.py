"""What can be done with jobs. Everything here takes and returns JSON-ready data, and blocks."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from pinfold.agent.budget import LIMITS, Budget, check_budget
from pinfold.agent.defaults import configured_budget
from pinfold.agent.loop import check_prompt
from pinfold.base.errors import ConfigError
from pinfold.base.ids import new_id
from pinfold.base.redaction import SHORTEST
from pinfold.base.timestamps import timestamp
from pinfold.definitions.compiled import CompiledAgent
from pinfold.gate.governance import Governance
from pinfold.gate.queue import Queue, spec_under
from pinfold.providers.discovery import key_variables
from pinfold.session.charter import described, draw_up
from pinfold.session.entry_points import entry_ceiling
from pinfold.session.equipment import choose_tools
from pinfold.session.models import choose_model, model_of
from pinfold.settings.locations import state_path
from pinfold.settings.secrets import StoreRedactor
from pinfold.settings.service_socket import nudge
from pinfold.store.jobs import Progress, decode_progress, decode_spec, read_log
from pinfold.store.work import LIVE, MOVES, Item, is_held
from pinfold_sandbox import service_place
from pinfold_sandbox.furnishings import account_name

MAX_RETRIES = 100

_TEXTS = ("workspace", "prompt", "provider", "base_url", "model", "on_ask", "agent", "mode")
_LISTS = ("command", "policies", "tools", "read", "write", "net")
_FLAGS = ("staged", "repeatable")
_FIELDS = (*_TEXTS, *_LISTS, *_FLAGS, "budget", "retries", "publish", "environment")
_AGENT_ONLY = ("provider", "base_url", "model", "tools", "agent")
_COMMAND_ONLY = ("read", "write", "net", "repeatable")


def submit(request: Mapping[str, Any], *, wake: bool = True, entry: str = "job") -> dict[str, Any]:
    """Queue a job, and return it with `warnings`. The request needs `workspace`, and `prompt` or `command`.

    `environment` stands in for this process's variables. Without `wake`, the service is not told. The job is held to
    the profile of the entry point `entry`.
    """
    given = _checked(request)
    environ = given.get("environment", os.environ)
    redactor = StoreRedactor.from_environment({**os.environ, **environ})
    charter = draw_up(given["workspace"], given.get("agent"), given.get("mode")).under(entry_ceiling(entry).items())
    policies = [*map(Path, given.get("policies", ()))]
    governance = Governance(given["workspace"], policies, environ=environ, bounds=charter.bounds())
    is_agent, needs, warnings = "prompt" in given, "", []
    budget = (configured_budget() if is_agent else Budget(turns=None))._replace(**given.get("budget", {}))
    check_budget(budget)
    what: dict[str, Any]
    if is_agent:
        check_prompt(given["prompt"])
        model, name, needs = choose_model(governance, *model_of(charter, given))
        if refusal := governance.authority.provider_refusal(name, model["server"], model["model"]):
            raise ConfigError(refusal)
        if needs:
            redactor.add(os.environ[needs].strip())
            warnings.append(
                f"the key in {needs} is not stored, so only a `pinfold jobs work` that has it will take this job; "
                f"for the service, use `pinfold secret set NAME` and set providers.{name}.key_secret"
            )
        tools, _ = choose_tools(given.get("tools"))
        what = {"prompt": redactor.text(given["prompt"]), "model": model, "tools": tools}
    else:
        what = {"command": given["command"], "needs": {kind: given.get(kind, []) for kind in ("read", "write", "net")}}
    options = {name: given[name] for name in (*_FLAGS, "retries", "publish") if name in given}
    spec = spec_under(governance, budget=budget._asdict(), parks=given.get("on_ask") != "deny", **what, **options)
    for variable in sorted(key_variables()):
        if len(key := environ.get(variable, "").strip()) >= SHORTEST and spec.holds(key):
            raise ConfigError(
                f"the command holds the key in {variable}, and a job's command is stored; "
                "use `pinfold secret set NAME` and a [[credential]] instead"
            )
    with Queue(redactor) as queue:
        job = queue.add(new_id(), spec, needs=needs)
    if (served := wake and nudge()) and (theirs := _state_of_service()) not in (None, str(state_path())):
        warnings.append(
            f"the service keeps its jobs in {theirs}, so it will not run this one, which is in {state_path()}; "
            "run `pinfold jobs work`, or submit with the service's PINFOLD_HOME and XDG_STATE_HOME"
        )
    return {**summary(job), "warnings": warnings, "service": served}


def _state_of_service() -> str | None:
    from pinfold_sandbox.service_client import ask

    with suppress(OSError):
        if path := service_place.find():
            return str(ask(path, "GET", "/v1/health", seconds=2)["state"])
    return None


def list_jobs(state: str | None = None) -> list[dict[str, Any]]:
    """Oldest first."""
    if state is not None and state not in MOVES:
        raise ConfigError(f"{state!r} is not a job's state; use one of {', '.join(MOVES)}")
    with Queue() as queue:
        return [summary(job) for job in queue.work.items(next((each for each in MOVES if each == state), None))]


def show(job_id: str) -> dict[str, Any]:
    with Queue() as queue:
        job = queue.find(job_id)
        spec, progress = decode_spec(queue.work.spec(job.id)), decode_progress(job.progress)
        waiting = [each.witness_id or each.id for each in queue.open_requests(job.id) if each.state == "pending"]
    model, redact = spec.model or {}, StoreRedactor(spec.secrets or ()).text
    return {
        **summary(job),
        **{name: getattr(spec, name) for name in ("workspace", "prompt")},
        "command": redact(spec.command)
        if isinstance(spec.command, str)
        else spec.command and [*map(redact, spec.command)],
        **{
            name: getattr(spec, name) for name in ("tools", "policy_files", "budget", "staged", "retries", "repeatable")
        },
        **described(spec.charter),
        "provider": model.get("provider"),
        "model": model.get("model"),
        "on_ask": "park" if spec.parks else "deny",
        "variables": sorted(spec.variables),
        "spent": {name: round(getattr(progress, name), 6 if name == "cost" else 3) for name in LIMITS},
        "approvals": waiting,
        "text": progress.text,
        "stage": progress.stage,
    }


def logs(job_id: str, offset: int = 0) -> dict[str, Any]:
    """The log from `offset` on. Ask again from `next` until `ended`. Bytes that are not UTF-8 come as surrogates."""
    with Queue() as queue:
        job = queue.find(job_id)
    ended = job.state not in LIVE and not is_held(job.id)
    data = read_log(job.id, max(offset, 0), -1)
    return {"id": job.id, "text": data.decode(errors="surrogateescape"), "next": offset + len(data), "ended": ended}


def cancel(job_id: str, *, wake: bool = True) -> dict[str, Any]:
    with Queue() as queue:
        job = queue.cancel(queue.find(job_id), f"{account_name()} cancelled it")
    if wake:
        nudge()
    return summary(job)


def retry(job_id: str, *, wake: bool = True) -> dict[str, Any]:
    """Queue an ended job with a fresh budget. An agent goes on where it ended, and a command runs again."""
    with Queue() as queue:
        job = queue.find(job_id)
        if job.state in LIVE or job.state == "succeeded":
            raise ConfigError(f"job {job.id} is in the state {job.state}; only one that ended badly can be retried")
        before = decode_progress(job.progress)
        fresh = Progress(starts=before.starts + 1, stage=before.stage)  # a new key, so that a refusal is asked anew
        job = queue.move(job, "queued", f"{account_name()} retried it", fresh)
    if wake:
        nudge()
    return summary(job)


def summary(job: Item) -> dict[str, Any]:
    reason = job.reason
    if job.state == "queued" and job.needs and not reason:
        reason = f"it needs a worker that has {job.needs} set"
    return {
        "id": job.id,
        "state": job.state,
        "reason": reason,
        "title": job.title,
        "attempts": job.attempts,
        "exit_code": job.progress.get("exit_code"),
        "parent": job.parent or None,
        "created": timestamp(job.created),
        "updated": timestamp(job.updated),
    }


def _is_word(value: object) -> TypeGuard[str]:
    try:
        return isinstance(value, str) and b"\0" not in os.fsencode(value)
    except UnicodeEncodeError:
        return False


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple)


def _checked(request: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in request.items() if value is not None}

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise ConfigError(f"cannot submit this job: {fault}")

    for name, value in given.items():
        require(name in _FIELDS, f"it has no field {name!r}; there are: {', '.join(_FIELDS)}")
        checked_later = name == "prompt" or (name == "agent" and isinstance(value, CompiledAgent))
        require(name not in _TEXTS or checked_later or _is_word(value), f"{name} must be text")
        require(name not in _LISTS or (_is_list(value) and all(map(_is_word, value))), f"{name} must list text")
        require(name not in _FLAGS or isinstance(value, bool), f"{name} must be true or false")
    require("workspace" in given, "it needs a workspace")
    require(("prompt" in given) != ("command" in given), "give either a prompt or a command")
    require(given.get("on_ask", "park") in ("park", "deny"), "a job has no terminal, so on-ask must be park or deny")
    retries, ports, budget = given.get("retries", 0), given.get("publish", []), given.get("budget", {})
    require(type(retries) is int and 0 <= retries <= MAX_RETRIES, f"retries must be from 0 to {MAX_RETRIES}")
    require(_is_list(ports) and all(type(p) is int and 0 < p < 65536 for p in ports), "publish must list ports")
    require(isinstance(budget, dict) and budget.keys() <= {*LIMITS}, f"budget takes {', '.join(LIMITS)}")
    variables = given.get("environment", {})
    require(isinstance(variables, dict) and all(map(_is_word, [*variables, *variables.values()])), "bad environment")
    if "command" in given:
        require(given["command"] and given["command"][0], "the program's name is empty; give a command after --")
        misplaced = [name for name in _AGENT_ONLY if name in given] + [name for name in budget if name != "seconds"]
        require(not misplaced, f"{', '.join(misplaced)} is for an agent, not a command; leave it out")
    else:
        misplaced = [name for name in _COMMAND_ONLY if given.get(name)]
        require(not misplaced, f"{', '.join(misplaced)} is for a command, not an agent; leave it out")
    return given
