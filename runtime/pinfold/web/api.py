"""The service's table of routes, as the console answers it: from the account's files, or by asking the service."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

import httpx

from pinfold.service.calls import Call
from pinfold.service.http import Answer, Caller, Refusal, Request
from pinfold.service.peers import Peer
from pinfold.service.routes import Api, Route
from pinfold.settings.service_socket import nudge
from pinfold_sandbox import service_place
from pinfold_sandbox.service_client import ask

_PATIENCE = 30.0


class TokenHolder(Caller):
    """Whoever shows the token acts as the account's owner."""

    def __init__(self) -> None:
        self.peer, self.fds, self.held = Peer("owner", os.geteuid(), os.getpid()), [], {}


class ConsoleApi(Api):
    channel = entry = "web"
    needs_digest = True

    def __init__(self, workspace: str, policies: Sequence[str] = ()) -> None:
        super().__init__(nudge)
        self._setting = {"workspace": workspace, "policies": list(policies)}

    def setting(self) -> dict[str, Any]:
        return self._setting

    def has_service(self) -> bool:
        try:
            return bool((path := service_place.find()) and ask(path, "GET", "/v1/health", seconds=2))
        except OSError:
            return False

    async def carry_out(self, route: Route, call: Call, request: Request) -> object:
        if route.needs == "files":
            return await super().carry_out(route, call, request)
        if route.needs == "socket":
            raise Refusal(403, "this route is for Pinfold's own processes, on the service's socket")
        return await asyncio.to_thread(_forward, request)


def _forward(request: Request) -> Answer:
    if (path := service_place.find()) is None:
        raise Refusal(503, "this needs the service, and this account has none; see docs/service.md")
    try:
        with httpx.Client(transport=httpx.HTTPTransport(uds=path), timeout=_PATIENCE, trust_env=False) as client:
            answer = client.request(request.method, f"http://pinfold{request.target}", content=request.body)
        is_json = answer.headers.get("content-type") == "application/json"
        return Answer(answer.status_code, answer.json() if is_json else answer.content)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError):
        raise Refusal(503, f"the service at {path} does not answer; run `pinfold doctor`") from None
