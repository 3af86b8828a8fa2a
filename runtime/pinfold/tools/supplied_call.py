"""A call to a supplied tool, in the form that the gate takes."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence

from pinfold.base.calls import Parked
from pinfold.base.errors import AuditError, ToolError
from pinfold.base.supplied import SuppliedTool
from pinfold.tools.call import Bench, Effect, Outcome, Preview, Touch
from pinfold.tools.output import shown


class SuppliedCall:
    effect: Effect = "none"

    def __init__(self, tool: SuppliedTool, arguments: Mapping[str, object]) -> None:
        """Raises ValueError if the arguments do not fit."""
        self._tool, self.name, self.traits = tool, tool.name, tool.traits
        self._arguments = tool.validate(arguments)

    def arguments(self) -> dict[str, object]:
        return dict(self._arguments)

    def touches(self) -> Sequence[Touch]:
        return [Touch(*each) for each in self._tool.touches(self._arguments)]

    def show(self, preview: Callable[[str], Preview]) -> str:
        return "\n".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in self._arguments.items())

    async def run(self, bench: Bench) -> Outcome:
        try:
            ok, text = True, await self._tool.run(self._arguments, bench.context)
        except (AuditError, Parked):
            raise
        except ToolError as error:
            ok, text = False, str(error)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            ok, text = False, f"{self.name} failed: something that it waited for was cancelled"
        except (Exception, SystemExit) as error:  # a fault in one tool is that call's failure, not the session's
            ok, text = False, f"{self.name} failed: {type(error).__name__}: {error}"
        return Outcome(ok, await shown(bench.outputs, text))
