"""What the gate needs of a validated call, and what it gives the call to work with."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from pinfold.base.supplied import ToolContext, Traits
from pinfold_authority.authority import Authority
from pinfold_authority.verdicts import Kind
from pinfold_sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from pinfold.tools.background import Background
    from pinfold.tools.output import Outputs
    from pinfold_sandbox.egress.fetch import Fetched


class Touch(NamedTuple):
    """One thing for policy to judge."""

    kind: Kind
    target: str
    # "remove" acts on the name itself, so a link there is not followed.
    intent: Literal["use", "create", "remove"] = "use"


def asked_ahead(read: Sequence[str], write: Sequence[str], net: Sequence[str]) -> list[Touch]:
    """What a command says that it will need. As in an allow rule, a bare host means ports 443 and 80."""
    touches = [*(Touch("read", path) for path in read), *(Touch("write", path, "create") for path in write)]
    for host in net:
        has_port = ":" in host.rpartition("]")[2]
        touches += (Touch("net", host + port) for port in (("",) if has_port else (":443", ":80")))
    return touches


class Outcome(NamedTuple):
    ok: bool
    output: str
    exit_code: int | None = None
    complaints: str = ""  # what a command printed, in which the gate looks for signs of a closed path


class Jobs(Protocol):
    """The jobs that one session made. Each method returns text for the model, or raises ToolError."""

    def submit(self, line: str, needs: Mapping[str, Sequence[str]], seconds: float | None, repeatable: bool) -> str: ...

    def listing(self) -> str: ...

    async def report(self, job_id: str, wait: float) -> str: ...

    def cancel(self, job_id: str) -> str: ...


class Bench(NamedTuple):
    authority: Authority
    paths: Mapping[str, str]  # each path that the call touches, as it was resolved and judged
    outputs: "Outputs"
    background: "Background"
    fetch: "Callable[[str, Mapping[str, str], int], Awaitable[Fetched]]"  # one GET: its URL, headers and most bytes
    jobs: Callable[[], Jobs]
    context: ToolContext
    seen: dict[str, str]  # for the whole session: a digest of each shared file, as it was last read or written
    lent: Sandbox | None

    @property
    def workspace(self) -> str:
        return self.authority.facts.workspace

    @property
    def sandbox(self) -> Sandbox:
        assert self.lent, "a call that asked for no sandbox must not use one"
        return self.lent


class Preview(NamedTuple):
    """A file as it is now, for the person who is asked. It never reaches the model."""

    path: str
    content: bytes | None  # None if it is missing, too large or not a regular file
    exists: bool
    readable: bool  # policy lets the agent read it


# What a call does in the sandbox: nothing, as when it lists background commands; read; or write.
Effect = Literal["none", "read", "write"]


class Call(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def effect(self) -> Effect: ...

    @property
    def traits(self) -> Traits: ...

    def arguments(self) -> dict[str, object]: ...

    def touches(self) -> Sequence[Touch]: ...

    def show(self, preview: Callable[[str], Preview]) -> str:
        """Exactly what will happen."""

    async def run(self, bench: Bench) -> Outcome: ...


def tested_arguments(call: Call) -> dict[str, object]:
    """What rules test: the arguments as given, and for a built-in tool the defaults of those left out."""
    fields = {name: getattr(call, name) for name in getattr(type(call), "model_fields", ())}
    return {**getattr(call, "implied", {}), **fields, **call.arguments()}
