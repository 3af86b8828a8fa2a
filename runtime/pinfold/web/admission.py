"""Whom the console answers. Pure: a request's headers come in, and a refusal is raised."""

import hmac
import re
from collections.abc import Mapping
from typing import NamedTuple

from pinfold.service.http import Refusal

LOOPBACK_NAMES = frozenset(("127.0.0.1", "localhost", "[::1]"))
HOST = r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)"


class Admission(NamedTuple):
    token: str
    names: frozenset[str] = LOOPBACK_NAMES

    def check_place(self, headers: Mapping[str, str]) -> None:
        """Host stops a name that was pointed at this address. Its port is free, since a tunnel may change that."""
        host = headers.get("host", "").lower()
        found = re.fullmatch(f"{HOST}(:[0-9]{{1,5}})?", host)
        if not found or found[1] not in self.names:
            raise Refusal(403, "the console does not answer to this Host; use its own link, or --allow-host")
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "the console answers no page of another origin; use its own link")

    def check_caller(self, headers: Mapping[str, str]) -> None:
        """The token is never a cookie: a browser would send that to every port of this host, whoever listens there."""
        if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            raise Refusal(403, "the console answers no page of another origin; use its own link")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode(), self.token.encode()):
            raise Refusal(401, "the token is missing or wrong; open the link that `pinfold web` gave")
