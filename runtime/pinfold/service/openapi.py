"""The OpenAPI document. Tests hold it against the table of routes, and against real answers."""

import re
from typing import Any

from pinfold.service.openapi_schemas import PARAMETERS, SCHEMAS, shape

# Route and parameters: what it does, the answer, and the request's body. /v1/leases and /v1/sandboxes are private.
_OPERATIONS: dict[str, tuple[str, ...]] = {
    "GET /v1/openapi.json": ("This document", "object"),
    "GET /v1/health": ("The service's health", "Health"),
    "GET /metrics": ("The service's figures, as Prometheus text", "string"),
    "GET /v1/overview": ("The account, and how much waits", "Overview"),
    "GET /v1/checks": ("The service, state folder, witness and DoD, as `pinfold doctor` sees them", "Check[]"),
    "GET /v1/sessions": ("The sessions whose sandboxes the service holds", "Lease[]"),
    "POST /v1/sessions/stop": ("Stop every session", "Stopped"),
    "POST /v1/sessions/{id}/stop": ("Stop one session", "Stopped"),
    "POST /v1/wake": ("Have the service look at the queue", "object"),
    "GET /v1/history": ("Agents' sessions: all that run, and the latest 200", "Session[]"),
    "GET /v1/history/{id} offset": ("A session with its conversation", "Transcript"),
    "GET /v1/jobs state": ("Jobs, oldest first", "Job[]"),
    "POST /v1/jobs": ("Submit a job", "Submitted", "JobRequest"),
    "GET /v1/jobs/{id}": ("One job", "JobDetail"),
    "GET /v1/jobs/{id}/logs offset": ("A job's log; ask again from `next` until `ended`", "Log"),
    "POST /v1/jobs/{id}/cancel": ("Cancel a job", "Job"),
    "POST /v1/jobs/{id}/retry": ("Queue a job that ended badly", "Job"),
    "GET /v1/approvals all": ("Requests for approval", "Request[]"),
    "GET /v1/approvals/{id}": ("One request", "Request"),
    "POST /v1/approvals/{id}/approve": ("Let the call run once. The console requires `digest`", "Request", "Reply"),
    "POST /v1/approvals/{id}/deny": ("Refuse the call", "Request", "Reply"),
    "GET /v1/changes": ("Stages, latest first", "Stages"),
    "GET /v1/changes/{id}": ("A stage's paths and the first MiB of its patch", "StageDetail"),
    "GET /v1/crews": ("Crews of every workspace", "Crew[]"),
    "GET /v1/crews/{id}": ("A crew's latest 200 tasks and events", "Timeline"),
    "GET /v1/audit session tool verdict approver since until type text cursor limit": (
        "Audit records, latest first. A page may be short or empty; go on from `next` until it is null",
        "AuditPage",
    ),
    "GET /v1/audit/verdicts since until": ("Decisions over time", "Verdicts"),
    "GET /v1/audit/verification": ("Whether the log verifies", "Verification"),
    "POST /v1/audit/verification": ("Verify the log afresh", "Verification"),
    "GET /v1/dod": ("DoD's health, holds and latest 200 findings", "Defence"),
    "POST /v1/policy/explain": ("The verdict on a target, now and with a draft. Nothing runs", "Explanation", "Trial"),
}


def _content(kind: str) -> dict[str, Any]:
    return {"content": {"text/plain" if kind == "string" else "application/json": {"schema": shape(kind)}}}


def document(version: str) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for route, (summary, answer, *body) in _OPERATIONS.items():
        method, path, *names = route.split()
        in_path = {"name": "id", "in": "path", "required": True, "schema": shape("string")}
        paths.setdefault(path, {})[method.lower()] = {
            "operationId": "_".join(re.findall("[a-z]{2,}", f"{method.lower()} {path}")),
            "summary": summary,
            "parameters": [in_path] * ("{id}" in path)
            + [{"name": name, "in": "query", **PARAMETERS[name]} for name in names],
            **({"requestBody": _content(body[0])} if body else {}),
            "responses": {
                "201" if answer == "Submitted" else "200": {"description": summary, **_content(answer)},
                "default": {"description": "A refusal or a fault", **_content("Error")},
            },
        }
    about = "The console wants its token. The service's socket wants none, and knows its caller from the kernel."
    return {
        "openapi": "3.1.0",
        "info": {"title": "Pinfold", "version": version, "description": about},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {"schemas": SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
