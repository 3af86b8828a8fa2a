"""What a request may hold."""

import json
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pinfold.service.http import Caller, Refusal

_Positive = Annotated[int, Field(gt=0, lt=1 << 63)]
_B = TypeVar("_B", bound="Body")


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Limits(Body):
    memory: _Positive | None = None
    processes: _Positive | None = None
    cpu: Annotated[float, Field(gt=0, lt=1e9)] | None = None


class LeaseWanted(Body):
    session: Annotated[str, Field(pattern="^[0-9a-f]{12,16}$")]
    workspace: str
    limits: _Limits
    view: list[str]


class SandboxWanted(Body):
    """A number among the words is the place of a descriptor among those that came with the request."""

    lease: str
    program: str
    options: list[str | int]
    inside: list[str | int]
    umask: Annotated[int, Field(ge=0, le=0o777)]
    cores: list[Annotated[int, Field(ge=0, lt=1 << 16)]]


class Finish(Body):
    at_once: bool = False


class Reason(Body):
    reason: str = ""


class Call(NamedTuple):
    caller: Caller
    id: str  # what stood for ID in the route
    query: dict[str, str]
    content: bytes

    def document(self) -> dict[str, Any]:
        try:
            found = json.loads(self.content or b"{}")
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise Refusal(400, "the body must be one JSON object")
        return found

    def body(self, model: type[_B]) -> _B:
        try:
            return model.model_validate(self.document())
        except ValidationError as error:
            first = error.errors()[0]
            raise Refusal(400, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}") from None
