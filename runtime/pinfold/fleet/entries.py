"""The signed statements that make up a job's history. docs/fleet.md gives the format.

A signature covers the place as well as the words. The place includes Temporal's run id, which the server draws afresh
for every start and every reset, so a statement that is copied anywhere else is no statement at all.
"""

import hashlib
import json
import os
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from pinfold.audit.files import Files
from pinfold.audit.keys import PublicKey, SigningKey
from pinfold.base.errors import PinfoldError
from pinfold.settings.fleet import KEY

SCHEMA = "pinfold.fleet/v1"
JOB_ID = r"[0-9a-f]{12}"
MAX_ENTRY = 1 << 20  # Temporal takes payloads of up to 2 MB

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Moment = Annotated[float, Field(ge=0, le=1e11)]
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class Place(NamedTuple):
    namespace: str
    queue: str
    job: str
    run: str


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Order(_Strict):
    """What a submitter asks for. Nothing in it can grant a right."""

    repository: Word
    revision: Word
    prompt: str | None = None
    command: list[Word] | None = None
    needs: dict[Literal["read", "write", "net"], list[Word]] = {}
    ceilings: list[str] = []
    agent: Word | None = None
    mode: Literal["explore", "plan", "work"] | None = None
    tools: list[Word] | None = None
    budget: dict[Literal["turns", "tokens", "tool_calls", "seconds", "cost"], Annotated[int | float, Field(ge=0)]] = {}
    parks: bool = True
    retries: Annotated[int, Field(ge=0, le=100)] = 0
    repeatable: bool = False


class Attachment(_Strict):
    sha256: Digest
    size: int
    data: str | None = None  # deflated, in base64. Without it, the bytes are in a file that is named by their digest
    kept_at: str = ""


class Asked(_Strict):
    """A call that waits, as approvers see it."""

    id: str
    fingerprint: str
    tool: str
    shown: str
    reasons: list[str]
    groups: list[str]
    workspace: str
    expires: Moment

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()


class Report(_Strict):
    """How far a job has come on its host."""

    session: str = ""
    commit: str = ""
    workspace: str = ""
    provider: str | None = None
    model: str | None = None
    agent_address: str | None = None
    spent: dict[str, int | float] = {}
    exit_code: int | None = None
    text: str = ""
    log: Attachment | None = None
    patch: Attachment | None = None
    checkpoint: dict[str, int | str] | None = None
    settled: dict[str, list[str]] = {}  # requests that no longer wait: each one's state, who answered, and why
    notes: list[str] = []


class Submit(_Strict):
    kind: Literal["submit"] = "submit"
    order: Order
    expires: Moment


class Claim(_Strict):
    """A host begins the job afresh under the next number, or goes on under the number that it holds."""

    kind: Literal["claim"] = "claim"
    start: int
    submission: Digest
    host: str


class Effect(_Strict):
    kind: Literal["effect"] = "effect"
    start: int
    what: str


class Pause(_Strict):
    kind: Literal["pause"] = "pause"
    start: int
    state: Literal["parked", "queued"]
    reason: str
    asked: list[Asked]
    heard: int  # how many of the job's answers the host has weighed
    report: Report


class Answer(_Strict):
    kind: Literal["answer"] = "answer"
    request: Digest
    approve: bool
    reason: str


class End(_Strict):
    kind: Literal["end"] = "end"
    start: int
    state: Literal["succeeded", "failed", "cancelled", "timed_out", "lost"]
    reason: str
    report: Report = Report()


Statement = Submit | Claim | Effect | Pause | Answer | End


class Body(_Strict):
    key: Annotated[str, Field(pattern=f"^{KEY}$")]
    nonce: str
    says: Annotated[Statement, Field(discriminator="kind")]


_BODY = TypeAdapter(Body)


def own_key() -> SigningKey:
    """The account's audit key, so that whoever trusts a host's results can check its log as well."""
    return SigningKey.load(Files.prepared().key)


def seal(statement: Statement, place: Place, key: SigningKey) -> dict[str, str]:
    body = Body(key=str(key.public), nonce=os.urandom(8).hex(), says=statement).model_dump_json()
    if len(json.dumps(body)) > MAX_ENTRY:
        raise PinfoldError(
            f"this is more than the {MAX_ENTRY >> 20} MiB that a fleet's message may hold; "
            "put long material in the repository, and name it"
        )
    return {"schema": SCHEMA, "kind": statement.kind, "body": body, "signature": key.sign(_message(place, body))}


def unseal(sealed: Any, place: Place) -> Body:
    """Raises ValueError unless the key that it names signed it for this place. Whose key that is remains to be seen."""
    try:
        if sealed["schema"] != SCHEMA:
            raise ValueError("unknown format")
        body = _BODY.validate_json(sealed["body"])
        PublicKey.named(body.key).check(sealed["signature"], _message(place, sealed["body"]))
    except (KeyError, TypeError):
        raise ValueError("not an entry") from None
    return body


def digest_of(sealed: dict[str, str]) -> str:
    return hashlib.sha256(sealed["body"].encode()).hexdigest()


def _message(place: Place, body: str) -> bytes:
    return f"pinfold fleet entry v1\n{json.dumps(place)}\n{body}".encode()
