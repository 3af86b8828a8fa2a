"""Follow a JMESPath with work in proportion to the value. Each `| [@, @][]` in a path doubles what it holds."""

from collections.abc import Iterator
from typing import Any

from jmespath.parser import ParsedResult
from jmespath.visitor import TreeInterpreter

_FREE_STEPS, _STEPS_PER_PART, _CHARACTERS_PER_STEP = 200_000, 100, 64
_READ_IN_FULL = ("eq", "ne", "contains", "to_string", "join")


class TooMuchWork(Exception):
    pass


def search(path: ParsedResult, value: Any) -> Any:
    return _Interpreter(value).visit(path.parsed, value)


def _parts(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        yield (each := pending.pop())
        pending += [*each, *each.values()] if isinstance(each, dict) else each if isinstance(each, list) else ()


def _steps(value: Any) -> int:
    if isinstance(value, str):
        return 1 + len(value) // _CHARACTERS_PER_STEP
    return 1 + len(value) if isinstance(value, list | dict) else 1


class _Interpreter(TreeInterpreter):
    def __init__(self, value: Any) -> None:
        super().__init__()
        self._left, self._unweighed = _FREE_STEPS, [value]

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        if node["type"] in ("comparator", "function_expression") and node["value"] in _READ_IN_FULL:
            operands = [self.visit(child, *args) for child in node["children"]]
            for part in _parts(operands):
                self._spend(_steps(part))
            if node["value"] == "join" and len(operands) == 2:
                self._spend(_steps(operands[0]) * _steps(operands[1]))
            node = {**node, "children": [{"type": "literal", "value": each} for each in operands]}
        result = super().visit(node, *args, **kwargs)
        self._spend(_steps(result))
        return result

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0 and self._unweighed:  # most paths end before the value need be weighed
            self._left += _STEPS_PER_PART * sum(map(_steps, _parts(self._unweighed.pop())))
        if self._left < 0:
            raise TooMuchWork
