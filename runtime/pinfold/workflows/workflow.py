"""`@pinfold.workflow`, and the object through which a workflow acts. This may be running in a sandbox."""

import asyncio
import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, NoReturn, ParamSpec, TypeVar, overload

from pinfold.base.calls import Result
from pinfold.base.docstrings import read_docstring
from pinfold.base.errors import ConfigError
from pinfold.workflows.agents import Agents
from pinfold.workflows.link import Link, Stop

if TYPE_CHECKING:
    from pinfold.base.function_arguments import Parameters

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"


class Trigger(NamedTuple):
    """The event that started a run."""

    name: str
    data: Any


class Workflow:
    """One run of a workflow, which its function gets as the first argument."""

    def __init__(self, link: Link, order: Mapping[str, Any]) -> None:
        self._link = link
        self.id: str = order["id"]
        self.workspace = Path(order["workspace"])
        self.event = Trigger(order["event"]["name"], order["event"]["data"]) if order["event"] else None
        self.agents = Agents(link)
        self._staging: dict[str, asyncio.Task[Any] | None] = {}

    def log(self, text: str) -> None:
        """Add a line to what `pinfold logs` shows."""
        self._link.tell("log", text=str(text))

    def present(self, text: str) -> None:
        """Set what a person, or the calling session, is shown as the result. The latest call counts."""
        self._link.tell("present", text=str(text))

    def stop(self, reason: str) -> NoReturn:
        """End the run here. It can be continued."""
        raise Stop(str(reason))

    async def call(self, tool: str, /, **arguments: object) -> Result:
        """Judge, record and run one tool call, as `Session.call` does."""
        return Result(**await self._link.ask("call", tool=tool, arguments=arguments))

    @overload
    async def stage(
        self, name: str, work: Callable[[], Awaitable[T]], *, returns: type[T] | None = None, repeatable: bool = True
    ) -> T: ...

    @overload
    async def stage(
        self, name: str, work: Callable[[], T], *, returns: type[T] | None = None, repeatable: bool = True
    ) -> T: ...

    async def stage(self, name: str, work: Callable[[], Any], *, returns: Any = None, repeatable: bool = True) -> Any:
        """Do `work` and record its result; in a continued run, return the recorded result instead.

        The result is stored as JSON, and rebuilt as `returns`, or else as the type that `work` declares. A stage
        that was cut off is done again, unless it is not `repeatable`: then the run stops, for a person to decide.
        """
        if not callable(work):
            if inspect.iscoroutine(work):
                work.close()
            raise ConfigError(f"the stage {name} needs a function, so that it can be skipped; write `lambda: ...`")
        codec = _StageResult(name, returns or _declared_result(work))
        begun = await self._link.ask("begin_stage", name=name, repeatable=repeatable)
        if begun["stop"]:
            raise Stop(begun["stop"])
        if begun["reused"]:
            return codec.rebuilt(begun["result"])
        self._staging[name], worked = asyncio.current_task(), False
        try:
            started = work()
            value = await started if inspect.isawaitable(started) else started
            worked = True  # so if its result is lost, it must not pass for a stage that failed and may be tried again
            await self._link.ask("finish_stage", name=name, result=codec.plain(value))
        except BaseException as error:
            cut = worked or isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
            self._link.tell("drop_stage", name=name, cut=cut, reason=str(error) or type(error).__name__)
            raise
        finally:
            del self._staging[name]
        return value

    def _cancel_stages(self) -> None:
        """When one task of `asyncio.gather` fails, the others go on, and would outlive the run."""
        for task in set(self._staging.values()):
            if task:
                task.cancel()


class _StageResult:
    """Turns a stage's result into JSON and back."""

    def __init__(self, name: str, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        self._name, self._kind = name, kind
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        except PydanticUserError:
            raise ConfigError(f"the stage {name} returns {kind!r:.80}; return a type that JSON can carry") from None

    def plain(self, value: object) -> Any:
        returned = f"the stage {self._name} returned a {type(value).__name__}"
        try:
            plain = self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings="error")
        except ValueError:
            raise ConfigError(f"{returned}; return the type that it declares, and one that JSON can carry") from None
        if self._kind is Any and plain != value:  # a continued run would get something else than this one did
            raise ConfigError(f"{returned}; name its type with returns=")
        return plain

    def rebuilt(self, plain: object) -> Any:
        try:
            return self._adapter.validate_python(plain, strict=False)
        except ValueError:
            remedy = "pass --redo for it, or --done with another"
            raise ConfigError(f"the recorded result of {self._name} does not fit its type; {remedy}") from None


def _declared_result(work: Callable[..., object]) -> Any:
    try:
        hint = typing.get_type_hints(work.func if isinstance(work, functools.partial) else work).get("return", Any)
    except (NameError, TypeError):
        return Any
    return typing.get_args(hint)[-1] if Awaitable in getattr(typing.get_origin(hint), "__mro__", ()) else hint


class Definition(Generic[P, R]):
    """What the decorator returns. Another workflow can call it, with its own run as the first argument."""

    def __init__(
        self, function: Callable[Concatenate[Workflow, P], Awaitable[R]], name: str, description: str, on: Iterable[str]
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise ConfigError("@pinfold.workflow takes an async function; write `async def name(run, ...)`")
        self.function: Callable[..., Awaitable[R]] = function
        self.name = name or function.__name__.replace("_", "-")
        self.on = (on,) if isinstance(on, str) else tuple(on)
        if not re.fullmatch(NAME, self.name):
            raise ConfigError(f"{self.name!r} cannot name a workflow; pass name= with up to 64 letters, digits, _.-")
        listed = list(inspect.signature(function).parameters.values())
        if not listed:
            raise ConfigError(f"the workflow {self.name} must take its run first; write (run: pinfold.Workflow)")
        self._listed = listed[1:]
        for each in self._listed:
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) or each.annotation is each.empty:
                raise ConfigError(f"the workflow {self.name} needs a name and a type for its parameter {each.name!r}")
        self.__doc__ = inspect.getdoc(function) or ""
        summary, self._notes = read_docstring(self.__doc__, [each.name for each in self._listed])
        self.description = description or summary

    async def __call__(self, run: Workflow, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self.function(run, *args, **kwargs)

    @functools.cached_property
    def parameters(self) -> "Parameters":
        from pinfold.base.function_arguments import Parameters

        try:
            return Parameters(self.name, self.function, self._listed, self._notes)
        except ConfigError as error:
            raise ConfigError(str(error).replace("the tool", "the workflow", 1)) from None

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "arguments": self.parameters.schema, "on": self.on}


@overload
def workflow(function: Callable[Concatenate[Workflow, P], Awaitable[R]], /) -> Definition[P, R]: ...


@overload
def workflow(
    *, name: str = "", description: str = "", on: Iterable[str] = ()
) -> Callable[[Callable[Concatenate[Workflow, P], Awaitable[R]]], Definition[P, R]]: ...


def workflow(
    function: Callable[Concatenate[Workflow, P], Awaitable[R]] | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    on: Iterable[str] = (),
) -> Definition[P, R] | Callable[[Callable[Concatenate[Workflow, P], Awaitable[R]]], Definition[P, R]]:
    """Make an async function its file's workflow. Its parameters after the first are the workflow's arguments.

    The name and description default to the function's own. `on` lists the events that start it as a job, as literal
    strings: they are read without running the file.
    """

    def decorate(function: Callable[Concatenate[Workflow, P], Awaitable[R]]) -> Definition[P, R]:
        return Definition(function, name, description, on)

    return decorate if function is None else decorate(function)
