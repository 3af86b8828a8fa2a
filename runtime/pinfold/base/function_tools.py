"""`@pinfold.tool`: a typed function as a governed tool."""

import asyncio
import copy
import functools
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from pinfold.base.docstrings import read_docstring
from pinfold.base.errors import ConfigError
from pinfold.base.supplied import SuppliedTool, ToolContext, Traits

if TYPE_CHECKING:
    from pinfold.base.function_arguments import Parameters

P = ParamSpec("P")
R = TypeVar("R")


def _checked_name(name: object) -> str:
    """With its dots as underscores, such a name suits both wire protocols."""
    if not isinstance(name, str) or len(name) > 64 or not re.fullmatch(r"[A-Za-z_][\w-]*(\.[\w-]+)*", name, re.ASCII):
        raise ConfigError(
            f"{name!r} cannot name a tool; pass name= with up to 64 ASCII letters, digits, _, - and dots, "
            "a letter first"
        )
    return name


class FunctionTool(SuppliedTool, Generic[P, R]):
    """Calling it directly calls the plain function, ungoverned."""

    def __init__(self, function: Callable[P, R], name: str, traits: Traits, description: str = "") -> None:
        self._function: Callable[..., Any] = function
        self.name, self.traits = _checked_name(name), traits
        self.side_by_side = not (traits.changes or traits.sends)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"the tool {name} is a generator; make it return its whole result")
        listed = self._listed()
        self._unbound = bool(listed) and listed[0].name in ("self", "cls")
        for each in listed[self._unbound :]:
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) or each.annotation is each.empty:
                raise ConfigError(f"the tool {name} needs a name and a type for its parameter {each.name!r}")
        for destination in traits.destinations:
            if destination not in (each.name for each in listed[self._unbound :]):
                raise ConfigError(f"the tool {name} has no parameter {destination!r}; correct its destinations")
        plain = function.func if isinstance(function, functools.partial) else function
        self.__doc__ = inspect.getdoc(plain) or ""
        summary, self._notes = read_docstring(self.__doc__, [each.name for each in listed])
        self.description = description or summary or name

    def _listed(self) -> list[inspect.Parameter]:
        """What a partial has fixed is its maker's choice, and not the model's."""
        fixed = self._function.keywords if isinstance(self._function, functools.partial) else ()
        return [each for each in inspect.signature(self._function).parameters.values() if each.name not in fixed]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        if instance is None or not self._unbound:
            return self
        return FunctionTool(MethodType(self._function, instance), self.name, self.traits, self.description)

    def named(self, name: str) -> Self:
        twin = copy.copy(self)
        twin.name = _checked_name(name)
        return twin

    @functools.cached_property
    def _parameters(self) -> "Parameters":
        """Made on first use, since annotations may name classes that are defined later, and pydantic is slow."""
        from pinfold.base.function_arguments import Parameters

        if self._unbound:
            raise ConfigError(f"the tool {self.name} is a method; pass it from an instance of its class")
        return Parameters(self.name, self._function, self._listed(), self._notes)

    @property
    def parameters(self) -> dict[str, Any]:
        return self._parameters.schema

    def validate(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        return self._parameters.validate(arguments)

    async def run(self, arguments: Mapping[str, object], context: ToolContext) -> str:
        from pydantic_core import to_jsonable_python

        given = self._parameters.keywords(arguments, context)
        if inspect.iscoroutinefunction(self._function):
            value = self._function(**given)
        else:  # in a thread, or it would stop the proxy and every other session of this process
            value = await asyncio.to_thread(self._call, given)
        if inspect.isawaitable(value):
            value = await value
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        try:
            return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
        except ValueError:  # it has acted, so a failure here would invite a second call
            return repr(value)

    def _call(self, given: Mapping[str, object]) -> object:
        try:
            return self._function(**given)
        except StopIteration as error:  # a future refuses this one, and would never end
            raise RuntimeError("it raised StopIteration") from error


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(
    *,
    name: str = "",
    description: str = "",
    outside: bool = True,
    changes: bool = True,
    sends: bool = True,
    destinations: Iterable[str] = (),
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...


def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    outside: bool = True,
    changes: bool = True,
    sends: bool = True,
    destinations: Iterable[str] = (),
) -> FunctionTool[P, R] | Callable[[Callable[P, R]], FunctionTool[P, R]]:
    """Make a typed function a tool. It runs in this process, outside the sandbox, once the gate has allowed it.

    `outside`: its result holds content that the user did not write. `changes`: it changes something beyond the
    workspace. `sends`: it sends data out. Each is assumed unless it is declared false. `destinations` names the
    parameters that say to whom it sends, or what it changes.
    """
    if not all(isinstance(each, bool) for each in (outside, changes, sends)):
        raise ConfigError("outside, changes and sends each take True or False")
    traits = Traits(outside, changes, sends, (destinations,) if isinstance(destinations, str) else tuple(destinations))

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        if not callable(function):
            raise ConfigError('@pinfold.tool takes a function; to name a tool, write @pinfold.tool(name="...")')
        plain = function.func if isinstance(function, functools.partial) else function
        return FunctionTool(function, name or getattr(plain, "__name__", ""), traits, description)

    return decorate if function is None else decorate(function)
