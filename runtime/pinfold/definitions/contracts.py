"""What an agent must return, as a JSON Schema. No reference is ever fetched."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from pinfold.base.text import one_line

MAX_FAULTS = 20
FAULTS_SHOWN = 10
_MAX_MESSAGE = 300


def request_for(schema: Mapping[str, Any]) -> str:
    """What to append to a prompt whose answer must fit the schema."""
    request = "Answer with one JSON value, and nothing around it, that fits this JSON Schema:"
    return f"\n\n{request}\n{json.dumps(schema, ensure_ascii=False)}"


def accept_json(schema: dict[str, Any], answer: str) -> str:
    """The answer's JSON text. Raises ValueError if it does not fit."""
    text = unfenced(answer).strip()
    try:
        faults = result_faults(schema, strict_json(text))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if faults:
        raise ValueError("; ".join(fault[:300] for fault in faults[:FAULTS_SHOWN]))
    return text


def unfenced(answer: str) -> str:
    """The answer without the code fence that models like to add."""
    fenced = re.fullmatch(r"```(?:json)?(.*)```", answer.strip(), re.DOTALL | re.IGNORECASE)
    return fenced[1] if fenced else answer


def strict_json(text: str) -> Any:
    """Unlike `json.loads`, this refuses NaN and Infinity."""

    def refuse(constant: str) -> None:
        raise ValueError(f"JSON has no {constant}")

    return json.loads(text, parse_constant=refuse)


def result_faults(schema: Mapping[str, Any], value: object) -> list[str]:
    """Each way in which the value misses the schema, worded for the model that must try again."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # Without a registry of its own, jsonschema downloads what a reference names.
        validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        errors = list(islice(validator.iter_errors(value), MAX_FAULTS))  # type: ignore[arg-type]
    except Unresolvable as error:
        return [f"$: the schema refers to {error.ref!r}, which it does not hold"]
    except RecursionError:
        return ["$: the result or its schema is nested too deeply"]
    except Exception as error:  # no metaschema rules out all that jsonschema trips over, and the value has a part too
        return [f"$: the schema cannot be applied to this value: {_cause(error)}"]
    return [f"{one_line(error.json_path)}: {_shortened(error.message)}" for error in errors]


def _cause(error: Exception) -> str:
    return _shortened(one_line(str(error).partition("\n")[0].removesuffix(":") or type(error).__name__))


def _shortened(message: str) -> str:
    """A message starts with the value, which may be long, and ends with what is wrong."""
    half = _MAX_MESSAGE // 2
    return message if len(message) <= _MAX_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def check_schema(schema: object) -> None:
    """Raise ValueError unless results can be held against this schema."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema, dict):
        raise ValueError('a result schema is an object; write it as in { type = "object" }')
    try:
        json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("the result schema holds a date, inf or nan, which JSON lacks; put it in quotes") from None
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("the result schema's $schema takes a URL; correct or remove it")
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        place = one_line(error.json_path)
        raise ValueError(f"the result schema is wrong at {place}: {_shortened(error.message)}") from None
    except Exception as error:  # such as a pattern that overflows the compiler of regular expressions
        raise ValueError(f"the result schema cannot be checked: {_cause(error)}; correct or simplify it") from None
    for reference in _references(schema):
        if not _resolves(schema, reference):
            raise ValueError(
                f"the result schema refers to {reference[:80]!r}, which it does not hold; "
                'nothing is fetched, so put it under $defs and refer to "#/$defs/NAME"'
            )


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (each for key in ("$ref", "$dynamicRef") if isinstance(each := value.get(key), str))
        value = [*value.values()]
    for each in value if isinstance(value, list) else ():
        yield from _references(each)


def _resolves(schema: dict[str, Any], reference: str) -> bool:
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    registry: Registry[Any] = Registry()
    try:
        found = registry.resolver_with_root(DRAFT202012.create_resource(schema)).lookup(reference)
    except Exception:  # besides Unresolvable, whatever a malformed part on the way causes
        return False
    return isinstance(found.contents, dict | bool)
