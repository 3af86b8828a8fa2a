"""One stack of grants and ceilings, compiled."""

from functools import cached_property
from typing import TYPE_CHECKING

from pinfold_authority.facts import Facts
from pinfold_authority.path_rules import PathRules
from pinfold_authority.policy import Policy
from pinfold_authority.tool_rules import ToolRules

if TYPE_CHECKING:
    from pinfold_authority.net_rules import NetRules
    from pinfold_authority.shell_rules import ShellRules


class CompiledLayers:
    """Compiles each kind of rule when it is first needed, which keeps start-up short."""

    def __init__(self, facts: Facts, grants: tuple[Policy, ...], ceilings: tuple[Policy, ...]) -> None:
        self.facts, self.grants, self.ceilings = facts, grants, ceilings

    @cached_property
    def paths(self) -> PathRules:
        return PathRules(self.facts, self.grants, self.ceilings)

    @cached_property
    def tools(self) -> ToolRules:
        return ToolRules(self.grants, self.ceilings)

    @cached_property
    def net(self) -> "NetRules":
        from pinfold_authority.net_rules import NetRules

        return NetRules(self.grants, self.ceilings)

    @cached_property
    def shell(self) -> "ShellRules":
        from pinfold_authority.shell_rules import ShellRules

        return ShellRules(self.grants, self.ceilings)
