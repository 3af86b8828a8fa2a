"""The tools of one session: the catalogue's and the supplied ones, less what the session was limited to."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from pinfold.base.calls import ToolSpec
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.supplied import SuppliedTool
from pinfold.base.tool_names import covers
from pinfold.tools.call import Call
from pinfold_authority.authority import Authority
from pinfold_authority.verdicts import Verdict

Supplier = Callable[[], Awaitable[Iterable[SuppliedTool]]]


def with_defaults(tool: str, arguments: Mapping[str, object]) -> dict[str, object]:
    """What rules would test of such a call, for when there is no call. Only built-in tools' defaults are known."""
    from pinfold.tools.catalogue import TOOLS

    fields = TOOLS[tool].model_fields if tool in TOOLS else {}
    optional = {name: each for name, each in fields.items() if not each.is_required()}
    return {**{name: each.get_default(call_default_factory=True) for name, each in optional.items()}, **arguments}


class Toolbox:
    def __init__(self, names: tuple[str, ...] | None, suppliers: Sequence[Supplier] = ()) -> None:
        """`names` may hold patterns. The suppliers are asked only once the catalogue does not suffice."""
        self.names = names
        self._suppliers = list(suppliers)
        self._supplied: dict[str, SuppliedTool] = {}
        self._loading = asyncio.Lock()
        self._denied: tuple[Authority | None, dict[str, bool]] = (None, {})

    async def load(self) -> None:
        async with self._loading:
            while self._suppliers:
                batch: dict[str, SuppliedTool] = {}
                for tool in await self._suppliers[0]():
                    if batch.setdefault(tool.name, tool) is not tool:
                        raise ConfigError(f"two tools are named {tool.name}; rename one")
                for tool in batch.values():
                    self.supply(tool)
                del self._suppliers[0]

    def supply(self, tool: SuppliedTool) -> None:
        """Add a tool, or replace the one of its name."""
        wire_name = tool.name.replace(".", "_")
        if twin := next((n for n in self._supplied if n != tool.name and n.replace(".", "_") == wire_name), None):
            raise ConfigError(f"a model would see both {twin} and {tool.name} as {wire_name}; rename one")
        self._supplied[tool.name] = tool

    def withdraw(self, name: str) -> None:
        self._supplied.pop(name, None)

    def admits(self, name: str) -> bool:
        return self.names is None or covers(self.names, name)

    def offered(self) -> list[str]:
        from pinfold.tools.catalogue import TOOLS

        known = dict.fromkeys((*TOOLS, *self._supplied))
        return [name for name in dict.fromkeys((*(self.names or ()), *known)) if name in known and self.admits(name)]

    async def identify(self, tool: str) -> str | None:
        """The name, with dots, of what a caller named either way. The session may still lack it."""
        from pinfold.tools.catalogue import TOOLS

        if (name := tool if tool in TOOLS else tool.replace("_", ".", 1)) in TOOLS:
            return name
        await self.load()
        return next((name for name in self._supplied if tool in (name, name.replace(".", "_"))), None)

    def worth_offering(self, authority: Authority) -> list[ToolSpec]:
        """Those that policy does not deny outright. It is asked every turn, and an authority never changes."""
        if self._denied[0] is not authority:
            self._denied = (authority, {})
        names, denied = self.offered(), self._denied[1]
        for name in names:
            if name not in denied:
                denied[name] = authority.judge("tool", name, str)[0].verdict is Verdict.DENY
        return self.specs((name for name in names if not denied[name]), authority)

    def specs(self, names: Iterable[str], authority: Authority) -> list[ToolSpec]:
        from pinfold.tools import catalogue

        specs: list[ToolSpec] = []
        for name in names:
            if tool := self._supplied.get(name):
                specs.append(ToolSpec(name, tool.description, tool.parameters, tool.side_by_side))
            else:
                specs += catalogue.offer([name], authority)
        return specs

    def call(self, name: str, arguments: Mapping[str, object], authority: Callable[[], Authority]) -> Call:
        """Raises ValueError, with one line on what is wrong. Few tools need `authority`, which looks at many files."""
        from pydantic import ValidationError

        from pinfold.tools import catalogue

        if name == "job.submit" and not self.admits("shell.exec"):
            raise ValueError("a job runs a command, and this session has no shell.exec")
        if not (tool := self._supplied.get(name)):
            call = catalogue.validate(name, arguments)
            return call.bind(authority()) if call.binds() else call
        from pinfold.tools.supplied_call import SuppliedCall

        try:
            return SuppliedCall(tool, arguments)
        except ValidationError as error:
            raise catalogue.misfit(name, tool.parameters.get("properties", ()), error) from None
        except (ValueError, PinfoldError):
            raise
        except Exception as error:  # pydantic passes on whatever else a validator raises
            raise ValueError(f"the arguments could not be checked: {type(error).__name__}: {error}") from None
