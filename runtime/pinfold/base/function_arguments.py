"""A function's parameters: the schema that a model sees, and the values that rules and the function both get."""

import dataclasses
import enum
import functools
import inspect
import math
import sys
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from pinfold.base.errors import ConfigError
from pinfold.base.supplied import ToolContext

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
_NULL = {"type": "null"}


class _Validated(dict[str, object]):
    """The arguments as JSON, and the very objects that it was read from: a validator run twice could differ."""

    objects: dict[str, object]


class Parameters:
    def __init__(
        self, tool: str, function: Callable[..., Any], listed: Sequence[inspect.Parameter], notes: Mapping[str, str]
    ) -> None:
        def gather(**values: object) -> dict[str, object]:
            return values

        try:
            hints = _hints(function, listed)
            self._context = [name for name, hint in hints.items() if hint in (ToolContext, ToolContext | None)]
            own = [each for each in listed if each.name not in self._context]
            # A function stands in, not a model, whose fields could not be called `copy`, `schema` or `_id`.
            gather.__annotations__ = {each.name: hints[each.name] for each in own}
            gather.__dict__["__signature__"] = inspect.Signature(
                [each.replace(kind=each.KEYWORD_ONLY, annotation=hints[each.name]) for each in own]
            )
            self._adapter: TypeAdapter[Any] = TypeAdapter(typing.cast(Any, gather), config=_CONFIG)
            full = self._adapter.json_schema()
        except NameError as error:
            raise ConfigError(f"the tool {tool}: {error}; define or import its types at its module's top") from None
        except (PydanticUserError, TypeError) as error:
            cause = str(error).splitlines()[0].partition(". ")[0]
            raise ConfigError(f"the tool {tool}: {cause}; use types that JSON can carry") from None
        fields = full.get("properties", {})
        for each, field in zip(own, fields.values(), strict=False):
            annotated = (note for note in getattr(hints[each.name], "__metadata__", ()) if isinstance(note, str))
            if note := next(annotated, notes.get(each.name)):
                field.setdefault("description", note)
        self._never_null = {
            name
            for name, field in fields.items()
            if name not in full.get("required", ()) and _NULL not in field.get("anyOf", ())
        }
        self.schema: dict[str, Any] = {"properties": {}, "required": [], **_portable(full, full.get("$defs", {}), ())}

    def validate(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        # Models often send null for what they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None or name not in self._never_null}
        objects = self._adapter.validate_python(given)
        validated = _Validated({name: _plain(value) for name, value in objects.items()})
        validated.objects = objects
        return validated

    def keywords(self, arguments: Mapping[str, object], context: ToolContext) -> dict[str, object]:
        if not isinstance(arguments, _Validated):
            raise TypeError("a tool runs only with what its validate() returned")
        return {**arguments.objects, **dict.fromkeys(self._context, context)}


def _hints(function: Callable[..., Any], listed: Sequence[inspect.Parameter]) -> dict[str, Any]:
    """The return type is left alone: it need not exist at run time."""
    plain = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    names = getattr(plain, "__globals__", None) or vars(sys.modules[plain.__module__])
    holder = SimpleNamespace(__annotations__={each.name: each.annotation for each in listed})
    return typing.get_type_hints(holder, names, include_extras=True)


def _plain(value: Any) -> object:
    """Read the objects themselves, since a serializer may rename, hide or rewrite what the function will see."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Decimal):  # text, which no bound can clear, unless a float says just the same
        return float(value) if value.is_finite() and Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, RootModel):
        return _plain(value.root)
    if isinstance(value, BaseModel):
        return {name: _plain(each) for name, each in {**(value.model_extra or {}), **vars(value)}.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(_plain(name)): _plain(each) for name, each in value.items()}
    if isinstance(value, Iterator):
        raise ValueError("an iterator cannot be judged before it is used; the tool must take a list")
    if isinstance(value, Collection):
        items = [_plain(each) for each in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if hasattr(value, "get_secret_value"):
        return _plain(value.get_secret_value())
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        return str(value)


def _portable(schema: Any, definitions: Mapping[str, Any], within: tuple[str, ...]) -> Any:
    """Keep to what servers agree on: no references, no titles, and no `anyOf` just to allow null."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in schema.items() if key not in ("title", "$defs", "discriminator")}
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        target = {"type": "object"} if name in within else definitions[name]
        return _portable({**target, **schema}, definitions, (*within, name))
    if choices := schema.pop("anyOf", None) or schema.pop("oneOf", None) or schema.pop("allOf", None):
        choices = [each for each in choices if each != _NULL or schema.get("default", ...) is not None]
        if len(choices) == 1:
            return _portable({**choices[0], **schema}, definitions, within)
        schema["anyOf"] = [_portable(each, definitions, within) for each in choices]
    if schema.get("default", ...) is None:
        del schema["default"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if places := schema.pop("prefixItems", None):
        schema["items"] = {"anyOf": [each for at, each in enumerate(places) if each not in places[:at]]}
    for key in schema.keys() & {"items", "additionalProperties", "propertyNames"}:
        schema[key] = _portable(schema[key], definitions, within)
    for key in schema.keys() & {"properties", "patternProperties"}:
        schema[key] = {name: _portable(each, definitions, within) for name, each in schema[key].items()}
    return schema
