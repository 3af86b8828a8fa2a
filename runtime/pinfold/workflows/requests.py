"""Every request that a workflow can make of the engine. Each is read as if an attacker had written it."""

import json
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from pinfold.base.errors import ConfigError
from pinfold.base.text import well_formed
from pinfold.workflows.agents import faults_in
from pinfold.workflows.workflow import NAME

_MAX_DEPTH = 48

Key = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,100}$")]
Short = Annotated[str, Field(max_length=200)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)
    id: Annotated[int, Field(ge=0, lt=1 << 53)] = 0  # what a reply through a pipe refers to


class Declare(Request):
    op: Literal["declare"]
    name: Annotated[str, Field(pattern=f"^{NAME}$")]
    description: Annotated[str, Field(max_length=10_000)]
    arguments: dict[str, Any]
    on: Annotated[list[Short], Field(max_length=100)]


class Say(Request):
    op: Literal["log", "present"]
    text: str


class End(Request):
    op: Literal["end"]
    status: Literal["succeeded", "stopped", "failed", "misused"]
    reason: str = ""
    result: Any = None


class Abandon(Request):
    op: Literal["abandon"]
    request: int


class BeginStage(Request):
    op: Literal["begin_stage"]
    name: Key
    repeatable: bool


class FinishStage(Request):
    op: Literal["finish_stage"]
    name: Key
    result: Any


class DropStage(Request):
    op: Literal["drop_stage"]
    name: Key
    cut: bool
    reason: str


class CallTool(Request):
    op: Literal["call"]
    tool: Short
    arguments: dict[str, Any]


class Open(Request):
    op: Literal["open"]
    key: Key
    agent: Short | None
    mode: Literal["explore", "plan", "work"] | None
    tools: Annotated[list[Short], Field(max_length=200)] | None
    runtime: Literal["pinfold", "claude", "codex"]


class Fork(Request):
    op: Literal["fork"]
    key: Key
    original: Key | None  # None is the calling session


class Manage(Request):
    op: Literal["borrow", "cancel", "close"]
    key: Key


class Settings(Request):
    """There is no field for a server or a key."""

    key: Key
    model: Annotated[str, Field(pattern=r"^([A-Za-z0-9][!-~]{0,199})?$")]
    effort: Annotated[str, Field(pattern=r"^[a-z]{0,20}$")]
    instructions: Annotated[str, Field(max_length=200_000)]


class Compact(Settings):
    op: Literal["compact"]


class Prompt(Settings):
    op: Literal["prompt"]
    text: str
    contract: dict[str, Any] | None
    timeout: Annotated[float, Field(ge=0, le=1e9)] | None


class Misfit(Request):
    op: Literal["misfit"]
    key: Key
    reason: Annotated[str, Field(max_length=20_000)]


Note = Say | End | DropStage | Misfit | Abandon  # these get no reply
Question = Declare | BeginStage | FinishStage | CallTool | Open | Fork | Manage | Compact | Prompt
_ANY: TypeAdapter[Note | Question] = TypeAdapter(Annotated[Note | Question, Field(discriminator="op")])


class BadRequest(ConfigError):
    def __init__(self, fault: str, number: object = None) -> None:
        super().__init__(f"the workflow made a request that the engine does not take: {fault}")
        self.number = number if type(number) is int else None


def read_request(data: bytes, redact: Callable[[str], str]) -> Note | Question:
    number = None
    try:
        message = json.loads(data)
        number = message.get("id") if isinstance(message, dict) else None
        return _ANY.validate_python(cleaned(message, redact))
    except ValidationError as error:
        raise BadRequest(faults_in(error)[:1000], number) from None
    except (ValueError, RecursionError) as error:
        raise BadRequest(str(error)[:200], number) from None


def cleaned(value: Any, redact: Callable[[str], str], depth: int = 0) -> Any:
    """Fit to store and to show: no secret, no lone surrogate, and nothing that JSON lacks. Raises ValueError."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, str):
        return well_formed(redact(value))
    if isinstance(value, dict):
        return {cleaned(name, redact): cleaned(each, redact, depth + 1) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [cleaned(each, redact, depth + 1) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    return value
