"""The answers that need only an account's files, so that the service and the console give them alike."""

import asyncio
import hashlib
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from pinfold.audit import pages
from pinfold.audit.query import Filter
from pinfold.audit.survey import VERDICTS
from pinfold.audit.trail import Trail
from pinfold.jobs import answers, operations
from pinfold.service import openapi, trials, views
from pinfold.service.calls import Call, Reason
from pinfold.service.http import Refusal
from pinfold_sandbox.furnishings import account_name

_log = logging.getLogger("pinfold.service")
_SHOWN = ("id", "tool", "user", "session", "workspace", "shown", "reasons", "groups", "expires")


class _Reply(Reason):
    digest: str | None = None


def _with_digest(request: dict[str, Any]) -> dict[str, Any]:
    return request | {"digest": hashlib.sha256(json.dumps([request[name] for name in _SHOWN]).encode()).hexdigest()}


def _count(call: Call, name: str, otherwise: int, unit: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text := call.query.get(name, str(otherwise))):
        raise Refusal(400, f"{name} must be a number of {unit}")
    return int(text)


def _moment(call: Call, name: str) -> datetime | None:
    try:
        return datetime.fromisoformat(call.query[name]).astimezone(UTC) if name in call.query else None
    except (ValueError, OverflowError, OSError):
        raise Refusal(400, f"{name} must be a time such as 2026-01-31T09:00:00Z") from None


class Account:
    channel = "service"  # as the audit log names the way that an answer came
    entry = "job"  # the profile of the jobs that are submitted here
    needs_digest = False

    def __init__(self, wake: Callable[[], object]) -> None:
        """`wake` tells whoever runs jobs to look at the queue. It is called from any thread."""
        self._wake = wake
        self._version = version("pinfold")
        self.trail = Trail()

    def has_service(self) -> bool:
        return True

    def setting(self) -> dict[str, Any]:
        """The workspace and grant files that rules are tried in, unless the user names others."""
        return {"workspace": None, "policies": []}

    async def _change(self, operation: Callable[..., Any], *arguments: object, **options: object) -> Any:
        result = await asyncio.to_thread(operation, *arguments, wake=False, **options)
        await asyncio.to_thread(self._wake)
        return result

    async def document(self, call: Call) -> object:
        return openapi.document(self._version)

    async def overview(self, call: Call) -> object:
        def gather() -> dict[str, Any]:
            jobs = Counter(each["state"] for each in operations.list_jobs())
            about = {"user": account_name(), "version": self._version, "service": self.has_service()}
            return {**about, **self.setting(), "approvals": len(answers.list_approvals()), "jobs": jobs}

        return await asyncio.to_thread(gather)

    async def jobs(self, call: Call) -> object:
        return await asyncio.to_thread(operations.list_jobs, call.query.get("state"))

    async def submit(self, call: Call) -> object:
        request = call.document()
        policies, agent = request.get("policies"), request.get("agent")
        definition = agent if isinstance(agent, str) and ("/" in agent or agent.endswith(".toml")) else None
        for path in (request.get("workspace"), definition, *(policies if isinstance(policies, list) else ())):
            if isinstance(path, str) and not os.path.isabs(path):
                raise Refusal(400, f"{path!r:.200} is relative, and the service has no current folder; give it whole")
        job = await self._change(operations.submit, request, entry=self.entry)
        return job | {"service": await asyncio.to_thread(self.has_service)}

    async def job(self, call: Call) -> object:
        return await asyncio.to_thread(operations.show, call.id)

    async def logs(self, call: Call) -> object:
        return await asyncio.to_thread(operations.logs, call.id, _count(call, "offset", 0, "bytes"))

    async def cancel(self, call: Call) -> object:
        return await self._change(operations.cancel, call.id)

    async def retry(self, call: Call) -> object:
        return await self._change(operations.retry, call.id)

    async def approvals(self, call: Call) -> object:
        if (wanted := call.query.get("all", "false")) not in ("true", "false"):
            raise Refusal(400, "all must be true or false")
        return [*map(_with_digest, await asyncio.to_thread(answers.list_approvals, wanted == "true", _log.warning))]

    async def approval(self, call: Call) -> object:
        return _with_digest(await asyncio.to_thread(answers.show_approval, call.id))

    async def approve(self, call: Call) -> object:
        return await self._reply(call, True)

    async def deny(self, call: Call) -> object:
        return await self._reply(call, False)

    async def _reply(self, call: Call, approve: bool) -> object:
        reply = call.body(_Reply)
        if reply.digest is None and approve and self.needs_digest:
            raise Refusal(400, "an approval must name what was shown; send the request's digest with it")
        request = _with_digest(await asyncio.to_thread(answers.show_approval, call.id))
        if reply.digest not in (None, request["digest"]):
            raise Refusal(409, "this is not the request that was shown; load it again and read it afresh")
        answered = await self._change(answers.answer, request["id"], approve, reply.reason, channel=self.channel)
        return _with_digest(answered)

    async def history(self, call: Call) -> object:
        return await asyncio.to_thread(views.sessions)

    async def transcript(self, call: Call) -> object:
        return await asyncio.to_thread(views.session, call.id, _count(call, "offset", 0, "entries"))

    async def stages(self, call: Call) -> object:
        return await asyncio.to_thread(views.stages)

    async def stage(self, call: Call) -> object:
        return await asyncio.to_thread(views.stage, call.id, self.setting()["policies"])

    async def crews(self, call: Call) -> object:
        return await asyncio.to_thread(views.crews)

    async def crew(self, call: Call) -> object:
        return await asyncio.to_thread(views.crew, call.id)

    async def defence(self, call: Call) -> object:
        return await asyncio.to_thread(views.defence)

    async def checks(self, call: Call) -> object:
        return await asyncio.to_thread(views.checks)

    async def explain(self, call: Call) -> object:
        return await asyncio.to_thread(trials.explain, call.body(trials.Trial))

    async def audit(self, call: Call) -> object:
        given, limit = call.query.get, _count(call, "limit", 50, "records")
        if given("verdict") not in (None, *VERDICTS):
            raise Refusal(400, f"verdict must be one of {', '.join(VERDICTS)}")
        if not 1 <= limit <= 500:
            raise Refusal(400, "limit must be from 1 to 500")
        period = _moment(call, "since"), _moment(call, "until")
        wanted = Filter(given("session"), given("tool"), given("verdict"), given("approver"), *period)
        search = pages.Search(wanted, given("type"), given("text", ""))
        return await asyncio.to_thread(lambda: pages.page(search, self.trail.look(), given("cursor", ""), limit))

    async def verdicts(self, call: Call) -> object:
        return await asyncio.to_thread(self.trail.verdicts, _moment(call, "since"), _moment(call, "until"))

    async def verification(self, call: Call) -> object:
        return await asyncio.to_thread(self.trail.verification)

    async def verify(self, call: Call) -> object:
        return await asyncio.to_thread(self.trail.verification, afresh=True)
