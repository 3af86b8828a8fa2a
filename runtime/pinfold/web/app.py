"""The console as an ASGI application: its pages, which hold no data, and behind the token the API."""

import asyncio
import json
import secrets
from importlib.resources import files

from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pinfold.service.http import MAX_BODY, Refusal, Request
from pinfold.web.admission import Admission
from pinfold.web.api import ConsoleApi, TokenHolder

_BODY_SECONDS = 30
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # With Trusted Types required and none allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_KEPT = {**_HEADERS, "Cache-Control": "private, max-age=86400, immutable"}


class Console:
    def __init__(self, api: ConsoleApi, admission: Admission) -> None:
        self._api, self._admission = api, admission
        # A browser may keep these files, so a reload fetches only the page. Their folder is new with each run, or
        # whoever had this port before could have left scripts of their own in the cache.
        folder = f"/static/{secrets.token_hex(16)}/"
        self._static = {
            folder + each.name: (each.read_bytes(), 200, _KEPT, kind)
            for each in files("pinfold.web").joinpath("static").iterdir()
            if (kind := _TYPES.get(each.name.rpartition(".")[2]))
        }
        page = self._static.pop(f"{folder}index.html")[0].replace(b"/static/", folder.encode())
        self._static["/"] = page, 200, _HEADERS, _TYPES["html"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Incoming(scope, receive))
        except Refusal as refusal:
            response = _json(refusal.status, {"error": str(refusal)})
            if refusal.status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _respond(self, incoming: Incoming) -> Response:
        self._admission.check_place(incoming.headers)
        path, query = incoming.scope["raw_path"].decode("latin-1"), incoming.scope["query_string"].decode("latin-1")
        if path in self._static and incoming.method in ("GET", "HEAD"):
            return Response(*self._static[path])
        self._admission.check_caller(incoming.headers)
        target = f"{path}?{query}" if query else path
        status, body = await self._api.handle(Request(incoming.method, target, await _body(incoming), TokenHolder()))
        return Response(body, status, _HEADERS, "text/plain") if isinstance(body, bytes) else _json(status, body)


def _json(status: int, body: object) -> Response:
    return Response(json.dumps(body) + "\n", status, _HEADERS, "application/json")


async def _body(incoming: Incoming) -> bytes:
    too_large = Refusal(413, f"a request may hold {MAX_BODY >> 20} MiB; send less")
    if int(incoming.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for piece in incoming.stream():
                body += piece
                if len(body) > MAX_BODY:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, f"the request did not arrive in {_BODY_SECONDS} s; send it again") from None
    return bytes(body)
