"""What a task's result must be."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from pinfold.base.errors import ConfigError
from pinfold.definitions.contracts import FAULTS_SHOWN, accept_json, check_schema, result_faults


class Contract:
    """`given` is the program's, and `defined` the schema in the agent's definition. A result must fit both."""

    def __init__(self, given: object, defined: dict[str, Any] | None) -> None:
        self._model: type[BaseModel] | None = None
        self._schemas = [] if defined is None else [defined]
        self.schema = defined
        try:
            if isinstance(given, type) and issubclass(given, BaseModel):
                self._model, self.schema = given, given.model_json_schema()
            elif isinstance(given, Mapping):
                check_schema(schema := dict(given))
                self.schema, self._schemas = schema, [schema, *self._schemas]
            elif given is not None:
                raise ValueError(f"its result is {given!r:.80}; give a pydantic model, or a JSON Schema as a dict")
        except (ValueError, PydanticUserError) as error:
            raise ConfigError(str(error).partition("\n")[0]) from None

    def check(self, value: object) -> Any:
        """The result as it is stored. Raises ValueError, worded for the model that must try again."""
        try:
            return self._fitted(value)
        except ValueError:
            if isinstance(value, str):  # models often send an object as its JSON text
                with suppress(ValueError, RecursionError):
                    return self._fitted(json.loads(value))
            raise

    def from_answer(self, answer: str) -> Any:
        """For a model that answers instead of calling `finish`."""
        if self.schema is None:
            return answer
        try:
            return self.check(json.loads(accept_json({}, answer)))
        except ValueError as error:
            raise ValueError(f"call finish with a result that fits its schema; as it stands, {error}") from None

    def _fitted(self, value: object) -> Any:
        if self._model:
            try:
                value = self._model.model_validate_json(json.dumps(value)).model_dump(mode="json", by_alias=True)
            except ValidationError as error:
                faults = (f"{'.'.join(map(str, ('result', *each['loc'])))}: {each['msg']}" for each in error.errors())
                raise ValueError("; ".join(list(faults)[:FAULTS_SHOWN])) from None
        json.dumps(value, allow_nan=False)
        if misses := [fault for schema in self._schemas for fault in result_faults(schema, value)]:
            raise ValueError("; ".join(misses[:FAULTS_SHOWN]))
        return value
