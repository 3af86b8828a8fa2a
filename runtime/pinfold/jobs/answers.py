"""List and answer requests: the user's own, and those at the witness that the user may answer as a second person.

Everything here takes and returns JSON-ready data, and blocks. The texts come from models, so escape them for display.
"""

from collections.abc import Callable
from typing import Any

from pinfold.audit import witness_client, witness_place
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.timestamps import timestamp
from pinfold.gate.queue import Queue
from pinfold.settings.service_socket import nudge
from pinfold.store.database import UnknownId
from pinfold.store.requests import Request
from pinfold_sandbox.furnishings import account_name


def list_approvals(everything: bool = False, warn: Callable[[str], object] | None = None) -> list[dict[str, Any]]:
    """Those that wait, or with `everything` also the user's past ones. `warn` is told if the witness is down."""
    with Queue() as queue:
        own = [_own(each) for each in (queue.requests.everything() if everything else queue.requests.pending())]
    try:
        others = _others()
    except PinfoldError as error:
        others = []
        if warn:
            warn(f"other people's requests are not listed: {error}")
    return [each for each in own if everything or each["state"] == "pending"] + others


def show_approval(request_id: str) -> dict[str, Any]:
    """The start of an id is enough for one's own requests. Another person's must be named in full."""
    with Queue() as queue:
        try:
            return _own(queue.requests.find(request_id))
        except UnknownId:
            for each in _others():
                if each["id"] == request_id:
                    return each
            raise


def answer(
    request_id: str, approve: bool, reason: str = "", *, channel: str = "cli", wake: bool = True
) -> dict[str, Any]:
    """Answer as the account that runs this process."""
    found = show_approval(request_id)
    if not found["own"]:
        witness_client.answer_approval(found["id"], approve, reason)
        return {**found, "state": "approved" if approve else "denied", "person": account_name(), "reason": reason}
    if found["groups"] and approve:
        raise ConfigError(
            f"request {found['id']} needs a second person; another member of {found['groups'][0]} must approve it"
        )
    with Queue() as queue:
        request = queue.requests.find(found["id"])
        queue.answer(request, approve, account_name(), reason, channel)
        queue.unpark()
        answered = _own(queue.requests.get(request.id))
    if wake:
        nudge()
    return answered


def _own(request: Request) -> dict[str, Any]:
    lapsed = request.is_overdue and request.state in ("pending", "approved")
    return {
        "id": request.witness_id or request.id,
        **{name: request.body[name] for name in ("tool", "user", "session", "workspace", "shown", "reasons", "groups")},
        "state": "expired" if lapsed else request.state,
        "own": True,
        "expires": timestamp(request.expires),
        "person": request.person or None,
        "reason": request.reason,
    }


def _others() -> list[dict[str, Any]]:
    return [_theirs(each) for each in witness_client.pending_approvals()] if witness_place.installed() else []


def _theirs(pending: dict[str, Any]) -> dict[str, Any]:
    """The witness vouches for the id, user, groups and expiry. The rest is the requester's, and may be anything."""
    request = pending["request"]
    reasons = request.get("reasons")
    return {
        "id": pending["id"],
        "user": pending["user"],
        **{name: str(request.get(name, "")) for name in ("tool", "session", "workspace", "shown")},
        "reasons": [*map(str, reasons)] if isinstance(reasons, list) else [],
        "groups": pending["groups"],
        "state": "pending",
        "own": False,
        "expires": timestamp(pending["expires"]),
        "person": None,
        "reason": "",
    }
