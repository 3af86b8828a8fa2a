"""After each call, undo what no mount can prevent: new files that would make the user's own git run a program."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.git.inspection import Inspection
from pinfold_sandbox.git.repairs import Repairs
from pinfold_sandbox.git.watch import Node

_PASSES = 6


class GuardError(SandboxError):
    """Something dangerous may still be in place. `lines` tells what was put right all the same."""

    def __init__(self, fault: str, lines: Iterable[str] = ()) -> None:
        self.lines = list(lines)
        advice = f"{fault}. Look at it and remove it before you run git in this workspace."
        super().__init__(" ".join([advice, *self.lines]))


class Guard:
    """`aside()` makes and returns a folder for what is set aside. It is called only when there is something."""

    def __init__(self, workspace: str, home: str, aside: Callable[[], str]) -> None:
        self._workspace, self._home, self._aside = os.path.realpath(workspace), home, aside
        self._baseline: Inspection | None = None
        self._repositories: frozenset[str] = frozenset()
        self._links: frozenset[str] = frozenset()
        self._real_links: list[str] = []
        self._unsettled = False

    def before(self, repositories: Iterable[str], links: Iterable[str]) -> None:
        """Take the present state as the user's own, unless the last `after` failed."""
        found, linked = frozenset(repositories), frozenset(links)
        if self._unsettled or (linked == self._links and self._is_unchanged(found)):
            return
        inspection = Inspection(self._workspace, self._home, Repairs((self._workspace,), self._aside))
        real_links = self._real(linked)
        inspection.run(self._real(found), real_links)
        if inspection.faults:
            raise GuardError(inspection.faults[0])
        self._baseline, self._repositories, self._links, self._real_links = inspection, found, linked, real_links

    def after(self, repositories: Iterable[str], permitted: Callable[[str], bool]) -> list[str]:
        """Put things right, take the result as the baseline, and return a line for each thing done."""
        found = frozenset(repositories)
        if self._baseline is None:
            raise RuntimeError("Guard.before must be called first")
        if not self._unsettled and self._is_unchanged(found):
            return []
        self._unsettled = True
        repairs = Repairs(self._baseline.repairs.roots, self._aside)
        lines: list[str] = []
        # Only a pass that found nothing to mend is fit to be the baseline.
        for _ in range(_PASSES):
            inspection = Inspection(self._workspace, self._home, repairs, self._baseline, permitted)
            inspection.run(self._real(found), self._real_links)
            lines += [f"Gave the owner back access to {path!r}, to check it." for path in repairs.unlocked]
            lines += inspection.lines
            repairs.unlocked.clear()
            if not inspection.lines:
                break
        else:
            raise GuardError(f"Git's files keep changing ({lines[-1].rstrip('.')})", lines)
        if inspection.faults:
            raise GuardError(inspection.faults[0], lines)
        self._baseline, self._repositories, self._unsettled = inspection, found, False
        return lines

    @property
    def baseline(self) -> object:
        """Is another object whenever `dump` would differ."""
        return self._baseline

    def dump(self) -> dict[str, Any]:
        """All that `after` needs of the baseline, fit for JSON."""
        baseline = self._baseline
        assert baseline
        return {
            "roots": baseline.repairs.roots,
            "links": self._real_links,
            "folders": {folder: sorted(tops) for folder, tops in baseline.folders.items()},
            "targets": baseline.targets,
            "births": list(baseline.births.items()),
            "items": {
                path: (role, node.kind, node.data.decode("latin-1"), node.mode)
                for path, (role, node) in baseline.items.items()
            },
        }

    def load(self, dumped: Mapping[str, Any]) -> None:
        """Take another guard's baseline, so that `after` can do what that one did not get to."""
        baseline = Inspection(self._workspace, self._home, Repairs(tuple(dumped["roots"]), self._aside))
        baseline.folders = {folder: set(tops) for folder, tops in dict(dumped["folders"]).items()}
        baseline.targets = dict(dumped["targets"])
        baseline.births = {tuple(birth): folder for birth, folder in dumped["births"]}
        for path, (role, kind, data, mode) in dict(dumped["items"]).items():
            baseline.items[path] = role, Node(kind, bytes(data, "latin-1"), mode)
        self._baseline, self._real_links, self._unsettled = baseline, list(dumped["links"]), True

    def set_aside(self, path: str) -> str:
        """Move something out of the way that lies outside git's files. Returns where it is now."""
        try:
            return Repairs((os.path.dirname(path),), self._aside).set_aside(path)
        except OSError as error:
            raise GuardError(f"{path!r} appeared, and cannot be set aside ({error.strerror})") from None

    def _is_unchanged(self, repositories: frozenset[str]) -> bool:
        return self._baseline is not None and repositories == self._repositories and not self._baseline.watch.changed()

    def _real(self, paths: frozenset[str]) -> list[str]:
        parts = (os.path.split(os.path.join(self._workspace, path)) for path in sorted(paths))
        return [os.path.join(os.path.realpath(folder), name) for folder, name in parts]
