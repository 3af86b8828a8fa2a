"""Installed plug-ins. Finding one imports nothing of it; `load` does, and is for those that policy allows."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line
from pinfold_authority.administration import plugin_refusal
from pinfold_authority.paths import within
from pinfold_authority.policy import Policy

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

TOOLS, PROVIDERS = "pinfold.tools", "pinfold.providers"


class Plugin(NamedTuple):
    name: str  # the entry point's: a provider's name, or the first part of each tool's
    distribution: str  # what policy calls it
    entry: "EntryPoint"

    def refusal(self, grants: Sequence[Policy], ceilings: Iterable[Policy]) -> str | None:
        demanded = [(each.name, each.demands) for each in ceilings]
        return plugin_refusal(self.distribution, [each.demands for each in grants], demanded)

    def load(self, workspace: str) -> object:
        try:
            self._require_out_of_reach(workspace)
            return self.entry.load()
        except ConfigError:
            raise
        except (Exception, SystemExit) as error:
            raise self.fault(f"cannot be imported ({type(error).__name__}: {error})") from None

    def fault(self, problem: str) -> ConfigError:
        return ConfigError(
            one_line(f"the plug-in {self.distribution} {problem}; mend it, or take it out of plugins.allow")
        )

    def _require_out_of_reach(self, workspace: str) -> None:
        """A script's folder is on `sys.path`, so a file that an agent wrote could pass for an allowed plug-in."""
        from importlib.util import find_spec

        from pinfold_sandbox.toolchains import installation

        spec = find_spec(self.entry.module.partition(".")[0])  # of a top-level name, which imports nothing
        places = [str(self.entry.dist.locate_file(""))] if self.entry.dist else []
        if spec:
            places += spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
        for place in map(os.path.realpath, places):
            if within(place, workspace) and not any(within(place, frozen) for frozen in installation()):
                raise ConfigError(
                    one_line(
                        f"the plug-in {self.distribution} would be loaded from {place}, which is in the "
                        "workspace, where an agent can write; install it beside Pinfold, and not as editable"
                    )
                )


def installed(group: str) -> list[Plugin]:
    from importlib.metadata import entry_points

    found = (Plugin(each.name, each.dist.name, each) for each in entry_points(group=group) if each.dist)
    return sorted((each for each in found if each.distribution), key=lambda each: each[:2])
