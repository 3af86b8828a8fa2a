"""Every request that the service and the console answer, in one table."""

import asyncio
import contextlib
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from pinfold.audit.query import Filter
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.gate.queue import Queue
from pinfold.jobs.worker import Worker
from pinfold.service import metrics
from pinfold.service.account import Account
from pinfold.service.calls import Call, Finish, LeaseWanted, SandboxWanted
from pinfold.service.http import Answer, Refusal, Request
from pinfold.service.leases import Leases
from pinfold.service.policies import Policies
from pinfold.settings import locations
from pinfold.store.database import UnknownId
from pinfold.store.work import MOVES, Stale

_log = logging.getLogger("pinfold.service")
_STATUSES = ((UnknownId, 404), (Stale, 409), (ConfigError, 400), (PinfoldError, 500))


class Route(NamedTuple):
    method: str
    path: str
    answer: Callable[[Any, Call], Awaitable[Any]]
    root: bool = False  # whether root may ask too
    status: int = 200
    parameters: tuple[str, ...] = ()
    needs: Literal["files", "service", "socket"] = "files"  # the account's; a running one; a connection to it


class Api(Account):
    """Finds a request's route, and turns whatever goes wrong into an answer."""

    def __init__(self, wake: Callable[[], object]) -> None:
        super().__init__(wake)
        self._answers = Counter[int]()

    async def carry_out(self, route: Route, call: Call, request: Request) -> object:
        return await route.answer(self, call)

    async def handle(self, request: Request) -> Answer:
        try:
            answer = await self._dispatch(request)
        except Refusal as refusal:
            answer = Answer(refusal.status, {"error": str(refusal)})
        except PinfoldError as error:
            status = next(status for kind, status in _STATUSES if isinstance(error, kind))
            answer = Answer(status, {"error": str(error)})
        except Exception:
            _log.exception("%s %s failed", request.method, request.target[:200])
            answer = Answer(500, {"error": "Pinfold failed on this request; its journal or standard error says why"})
        self._answers[answer.status] += 1
        return answer

    async def _dispatch(self, request: Request) -> Answer:
        role, uid, pid = request.caller.peer
        if role not in ("owner", "root"):
            _log.warning("refused a caller (%s): uid %d, process %d", role, uid, pid)
            whom = "processes in a sandbox or container" if role == "sandboxed" else "other accounts"
            raise Refusal(403, f"this service does not answer {whom}; ask from a login of the account that owns it")
        path, _, query = request.target.partition("?")
        fits = [(each, found) for each in ROUTES if (found := re.fullmatch(each.path.replace("ID", "([^/]+)"), path))]
        for route, found in fits:
            if route.method == request.method:
                if role == "root" and not route.root:
                    raise Refusal(403, "root may only look at sessions and stop them; ask as the service's own account")
                given = dict(parse_qsl(query))
                if unknown := given.keys() - {*route.parameters}:
                    raise Refusal(400, f"{route.path} takes no parameter {min(unknown)!r}; see docs/service.md")
                call = Call(request.caller, unquote("".join(found.groups())), given, request.body)
                answer = await self.carry_out(route, call, request)
                return answer if isinstance(answer, Answer) else Answer(route.status, answer)
        if fits:
            raise Refusal(405, f"this route takes {' or '.join(route.method for route, _ in fits)}")
        raise Refusal(404, "there is no such route; docs/service.md lists them")


class Routes(Api):
    """The service's own."""

    def __init__(self, leases: Leases, policies: Policies, worker: Worker, wake: Callable[[], object]) -> None:
        super().__init__(wake)
        self._leases, self._policies, self._worker = leases, policies, worker
        self._started = time.time()

    async def _health(self) -> dict[str, Any]:
        faults, jobs = self._policies.faults(), None
        try:
            jobs = dict.fromkeys(MOVES, 0) | await asyncio.to_thread(self._worker.counts)
        except (PinfoldError, OSError) as error:
            faults.append(str(error))
        return {
            "status": "draining" if self._leases.draining else "degraded" if faults else "ok",
            "faults": faults,
            "version": self._version,
            "uid": os.geteuid(),
            "pid": os.getpid(),
            "started": self._started,
            "state": str(locations.state_path()),
            "cgroup": self._leases.folder,
            "controllers": sorted(self._leases.controllers),
            "sessions": len({each["id"] for each in self._leases.describe()}),
            "workers": self._worker.concurrency,
            "jobs": jobs,
        }

    async def health(self, call: Call) -> object:
        return await self._health()

    async def metrics(self, call: Call) -> object:
        return metrics.render(await self._health(), self._leases, self._answers)

    async def wake(self, call: Call) -> object:
        self._wake()
        return {}

    async def sessions(self, call: Call) -> object:
        return self._leases.describe()

    async def stop(self, call: Call) -> object:
        """Jobs are cancelled first, or one that lost its sandbox would be tried again."""
        who = "an administrator" if call.caller.peer.role == "root" else "its owner"
        jobs = await asyncio.to_thread(_cancel_running, call.id, f"{who} stopped it")
        self._wake()
        stopped = sorted({*jobs, *await self._leases.stop(call.id or None)})
        if call.id and not stopped:
            raise Refusal(404, f"no session with the id {call.id!r} is running")
        _log.warning("uid %d stopped: %s", call.caller.peer.uid, ", ".join(stopped) or "nothing")
        return {"stopped": stopped}

    async def lease(self, call: Call) -> object:
        return self._leases.grant(call.body(LeaseWanted), call.caller)

    async def release(self, call: Call) -> object:
        await _held(call, "lease")()
        return {}

    async def start(self, call: Call) -> object:
        return await self._leases.start(call.body(SandboxWanted), call.caller)

    async def finish(self, call: Call) -> object:
        at_once = call.body(Finish).at_once
        return {"said": await _held(call, "sandbox")(at_once)}


def _cancel_running(job_id: str, reason: str) -> list[str]:
    """One job, or with no id all of them. A store that does not open must not keep sandboxes running."""
    cancelled = []
    with contextlib.suppress(PinfoldError, OSError), Queue() as queue:
        for job in queue.work.items("running"):
            if job_id in ("", job.id):
                with contextlib.suppress(PinfoldError):  # it has just ended
                    cancelled.append(queue.cancel(job, reason).id)
    return cancelled


def _held(call: Call, kind: str) -> Callable[..., Awaitable[Any]]:
    if kind not in call.caller.held:
        raise Refusal(404, f"this connection holds no {kind}")
    return call.caller.held.pop(kind)


ROUTES = (
    Route("GET", "/v1/health", Routes.health, root=True, needs="service"),
    Route("GET", "/metrics", Routes.metrics, root=True, needs="service"),
    Route("GET", "/v1/sessions", Routes.sessions, root=True, needs="service"),
    Route("POST", "/v1/sessions/stop", Routes.stop, root=True, needs="service"),
    Route("POST", "/v1/sessions/ID/stop", Routes.stop, root=True, needs="service"),
    Route("POST", "/v1/wake", Routes.wake, needs="service"),
    Route("GET", "/v1/jobs", Account.jobs, parameters=("state",)),
    Route("POST", "/v1/jobs", Account.submit, status=201),
    Route("GET", "/v1/jobs/ID", Account.job),
    Route("GET", "/v1/jobs/ID/logs", Account.logs, parameters=("offset",)),
    Route("POST", "/v1/jobs/ID/cancel", Account.cancel),
    Route("POST", "/v1/jobs/ID/retry", Account.retry),
    Route("GET", "/v1/approvals", Account.approvals, parameters=("all",)),
    Route("GET", "/v1/approvals/ID", Account.approval),
    Route("POST", "/v1/approvals/ID/approve", Account.approve),
    Route("POST", "/v1/approvals/ID/deny", Account.deny),
    Route("GET", "/v1/openapi.json", Account.document),
    Route("GET", "/v1/overview", Account.overview),
    Route("GET", "/v1/checks", Account.checks),
    Route("GET", "/v1/history", Account.history),
    Route("GET", "/v1/history/ID", Account.transcript, parameters=("offset",)),
    Route("GET", "/v1/changes", Account.stages),
    Route("GET", "/v1/changes/ID", Account.stage),
    Route("GET", "/v1/crews", Account.crews),
    Route("GET", "/v1/crews/ID", Account.crew),
    Route("GET", "/v1/audit", Account.audit, parameters=(*Filter._fields, "type", "text", "cursor", "limit")),
    Route("GET", "/v1/audit/verdicts", Account.verdicts, parameters=("since", "until")),
    Route("GET", "/v1/audit/verification", Account.verification),
    Route("POST", "/v1/audit/verification", Account.verify),
    Route("GET", "/v1/dod", Account.defence),
    Route("POST", "/v1/policy/explain", Account.explain),
    Route("POST", "/v1/leases", Routes.lease, status=201, needs="socket"),
    Route("DELETE", "/v1/leases/current", Routes.release, needs="socket"),
    Route("POST", "/v1/sandboxes", Routes.start, status=201, needs="socket"),
    Route("DELETE", "/v1/sandboxes/current", Routes.finish, needs="socket"),
)
