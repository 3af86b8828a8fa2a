"""What a learned draft never proposes, whatever a session asked for."""

from functools import cached_property

from pinfold.settings import locations
from pinfold_authority import builtin
from pinfold_authority.facts import Facts, Resolve
from pinfold_authority.paths import PathPattern, within
from pinfold_authority.verdicts import Kind


class OffLimits:
    def __init__(self, facts: Facts, resolve: Resolve) -> None:
        self._facts, self._resolve = facts, resolve

    @cached_property
    def _stores(self) -> list[tuple[str, PathPattern]]:
        """Each under its usual name, and where that leads, as into a dotfiles repository."""
        named = [(text, PathPattern.parse(text, "/", self._facts.home)) for text in builtin.CREDENTIAL_STORES]
        return [*named, *((text, each._replace(base=self._resolve(each.base))) for text, each in named)]

    def path(self, kind: Kind, path: str) -> str:
        """Why no rule may grant this resolved path and all beneath it, or nothing if one may."""
        facts = self._facts
        for name, store in self._stores:
            if store.covers(path):
                return f"{name} is a credential store"
            if store.may_match_beneath(path):
                return f"it contains the credential store {name}"
        own = [*facts.sealed, str(locations.config_dir())]
        if kind == "write":
            own += [*facts.frozen, f"{facts.workspace}/.pinfold"]
        for folder in map(self._resolve, own):
            if within(path, folder) or (within(folder, path) and path != facts.workspace):
                return "it is, or contains, Pinfold's own state, policy or installation"
        if any(within(path, folder) for folder in ("/proc", "/dev")):
            return "the sandbox has a /proc and a /dev of its own; devices are granted in [devices]"
        return ""

    def runs_on_the_host(self, path: str) -> bool:
        """Would writing here let a session run code outside the sandbox?"""
        facts = self._facts
        files = (PathPattern.parse(text, "/", facts.home).base for text in builtin.START_UP_FILES)
        places = (*files, *facts.git_controls, *facts.system)
        return "/.git/" in path or any(within(path, each) or within(each, path) for each in places)
