"""The shapes of requests and answers. An answer may gain fields in a later release."""

from typing import Any

from pinfold.store import requests, work
from pinfold_authority.verdicts import KINDS

_VERDICT = "allow|ask|deny"


def shape(kind: str) -> dict[str, Any]:
    """`T?` may be null, `T[]` is a list, `a|b` is one of those words, and a name with a capital is a schema's."""
    if kind.endswith("?"):
        return {"anyOf": [shape(kind[:-1]), {"type": "null"}]}
    if kind.endswith("[]"):
        return {"type": "array", "items": shape(kind[:-2])}
    if "|" in kind:
        return {"type": "string", "enum": kind.split("|")}
    return {"$ref": f"#/components/schemas/{kind}"} if kind[0].isupper() else {} if kind == "any" else {"type": kind}


def _object(fields: str, optional: str = "") -> dict[str, Any]:
    """Each field is `name:kind`, or a bare name for a string."""
    parts = [each.partition(":") for each in f"{fields} {optional}".split()]
    return {
        "type": "object",
        "properties": {name: shape(kind or "string") for name, _, kind in parts},
        "required": [name for name, _, _ in parts[: len(fields.split())]],
    }


_JOB = (
    f"id state:{'|'.join(work.MOVES)} reason title attempts:integer exit_code:integer? parent:string? created updated"
)
_SESSION = "id status reason title workspace created:number updated:number parent:string? model:string?"
_STAGE = "id session workspace updated:number"
_DECISION = f"verdict:{_VERDICT} kind target rule layer reason"

SCHEMAS = {
    "Error": _object("error"),
    "Health": _object(
        "status:ok|degraded|draining faults:string[] version uid:integer pid:integer started:number state "
        "cgroup:string? controllers:string[] sessions:integer workers:integer jobs:object?"
    ),
    "Overview": _object(
        "user version service:boolean workspace:string? policies:string[] approvals:integer jobs:object"
    ),
    "Check": _object("name status detail remedy"),
    "Lease": _object(
        "id kind:job|interactive pid:integer workspace started:number sandboxes:integer cgroup:string?",
        "cpu_seconds:number? memory_bytes:integer? processes:integer? oom_kills:integer? frozen:boolean",
    ),
    "Stopped": _object("stopped:string[]"),
    "Session": _object(_SESSION),
    "Entry": _object("kind", "text calls:any[] call_id is_error:boolean"),
    "Transcript": _object(f"{_SESSION} entries:Entry[] next:integer"),
    "Job": _object(_JOB),
    "Submitted": _object(f"{_JOB} warnings:string[] service:boolean"),
    "JobDetail": _object(
        f"{_JOB} workspace prompt:string? command:any tools:string[]? policy_files:string[] budget:object "
        "staged:boolean retries:integer repeatable:boolean provider:string? model:string? on_ask:park|deny "
        "variables:string[] spent:object approvals:string[] text:string? stage:string?"
    ),
    "JobRequest": _object(
        "workspace",
        "prompt command:string[] policies:string[] on_ask:park|deny budget:object retries:integer staged:boolean "
        "publish:integer[] environment:object agent mode provider base_url model tools:string[] read:string[] "
        "write:string[] net:string[] repeatable:boolean",
    ),
    "Log": _object("id text next:integer ended:boolean"),
    "Request": _object(
        f"id tool user session workspace shown reasons:string[] groups:string[] state:{'|'.join(requests.MOVES)} "
        "own:boolean expires person:string? reason digest"
    ),
    "Reply": _object("", "reason digest:string?"),
    "Stage": _object(_STAGE),
    "Stages": _object("stages:Stage[] faults:string[]"),
    "Change": _object("path status"),
    "StageDetail": _object(f"{_STAGE} state changes:Change[] conflicts:object patch cut:boolean"),
    "Crew": _object("id name workspace running:boolean tasks:integer turns:integer tokens:integer"),
    "Task": _object(
        "crew id label status assignee content result:any errors:string[] question:string? created "
        "started:string? finished:string?"
    ),
    "Event": _object("crew id:integer name data:any agent_id task_id label created"),
    "Timeline": _object("crew:Crew tasks:Task[] events:Event[]"),
    "AuditRow": _object("record:object verified:boolean", "outcome:object?"),
    "AuditPage": _object("rows:AuditRow[] next:string?"),
    "Bar": _object("start:integer allow:integer ask:integer deny:integer"),
    "Verdicts": _object("time:number? step:integer bars:Bar[]"),
    "Verification": _object(
        "state:checking|verified|changed|failed|empty time:number? fault witness:boolean records:integer "
        "unsigned:integer torn:integer pruned:integer"
    ),
    "Hold": _object("cgroup cgroup_id:integer frozen:boolean isolated:boolean killed:boolean finding until:number?"),
    "Finding": _object(
        "id time:number last_time:number rule severity summary session:string? count:integer evidence:object "
        "responses:object[]"
    ),
    "Defence": _object("installed:boolean check:Check health:object? held:Hold[] findings:Finding[]"),
    "Trial": _object(f"workspace kind:{'|'.join(KINDS)} target", "policies:string[] draft tainted:boolean"),
    "Decision": _object(_DECISION),
    "Judgement": _object(f"{_DECISION} parts:Decision[]"),
    "Explanation": _object("current:Judgement draft:Judgement?"),
}

PARAMETERS = {
    name: {"schema": shape(kind), "description": meaning}
    for name, kind, meaning in (
        ("offset", "integer", "The `next` of an earlier answer"),
        ("state", "|".join(work.MOVES), "Only jobs in this state"),
        ("all", "boolean", "Also those that no longer wait"),
        ("session", "string", "The start of a session's id"),
        ("tool", "string", "A tool's name, or a glob"),
        ("verdict", _VERDICT, "Only decisions with this verdict"),
        ("approver", "string", "The account that answered"),
        ("since", "string", "An ISO 8601 time"),
        ("until", "string", "An ISO 8601 time, which is not included"),
        ("type", "string", "A record's type. Without it, all but checkpoints and outcomes"),
        ("text", "string", "Text anywhere in the record, ignoring the case of ASCII letters"),
        ("cursor", "string", "The `next` of an earlier page"),
        ("limit", "integer", "From 1 to 500; the default is 50"),
    )
}
