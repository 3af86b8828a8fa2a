"""Find a session's skills, and read their files, with no sandbox started for it."""

import os
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from pinfold.gate.governance import Governance
from pinfold.settings import locations
from pinfold.skills.format import is_name, parse
from pinfold_authority.paths import within
from pinfold_authority.verdicts import Verdict

MAIN = "SKILL.md"
WORKSPACE_FOLDERS = (".pinfold/skills", ".agents/skills")
MAX_SKILLS, MAX_BYTES = 64, 256 << 10
_MAX_LOOKED_AT, _MAX_LISTED = 256, 100


class Skill(NamedTuple):
    name: str
    written: str  # its folder
    resolved: str
    judged: bool  # it is the workspace's, or leads into it, so the read policy applies
    description: str = ""


class Shelf:
    def __init__(self, governance: Governance) -> None:
        self._governance = governance

    def find(self, report: Callable[[str], object]) -> list[Skill]:
        """The user's come first, so that a repository cannot stand in for one of them."""
        found: dict[str, Skill] = {}
        for skill in self._candidates():
            try:
                if not is_name(skill.name):
                    raise ValueError("name its folder with up to 64 lower-case letters, digits and single hyphens")
                if skill.name in found:
                    raise ValueError(f"{found[skill.name].written} has that name; rename one")
                if len(found) == MAX_SKILLS:
                    raise ValueError(f"a session takes {MAX_SKILLS} skills; remove some")
                if not self.is_readable(skill, MAIN):
                    raise ValueError("policy does not allow reading it; grant that, or remove it")
                description = parse(self.read(skill, MAIN), skill.name).description
            except ValueError as error:
                report(f"the skill in {skill.written} is skipped: {error}")
            else:
                found[skill.name] = skill._replace(description=description)
        return list(found.values())

    def _candidates(self) -> Iterator[Skill]:
        workspace = self._governance.workspace
        roots = {f"{locations.config_dir()}/skills": False, **{f"{workspace}/{f}": True for f in WORKSPACE_FOLDERS}}
        for root, judged in roots.items():
            resolve = self._governance.resolve if judged else os.path.realpath
            try:
                names = sorted(os.listdir(self._on_host(resolve(root), judged)))
            except OSError:
                continue
            for name in names[:_MAX_LOOKED_AT]:
                resolved = resolve(f"{root}/{name}")
                # The workspace may be the home, and then holds the user's own folder.
                enters = within(resolved, workspace) and not within(resolved, root)
                skill = Skill(name, f"{root}/{name}" if judged else resolved, resolved, judged or enters)
                if os.path.lexists(self._on_host(f"{resolved}/{MAIN}", skill.judged)):
                    yield skill

    def _on_host(self, path: str, judged: bool) -> str:
        return self._governance.setting().view.on_host(path) if judged else path

    def is_readable(self, skill: Skill, file: str) -> bool:
        paths = f"{skill.written}/{file}", f"{skill.resolved}/{file}"
        judge = self._governance.authority.judge_path
        return not skill.judged or judge("read", *paths, self._governance.resolve).verdict is Verdict.ALLOW

    def is_outside(self, skill: Skill, file: str) -> bool:
        resolve = self._governance.resolve
        return any(
            pattern.covers(f"{folder}/{file}")
            for marked in self._governance.authority.outside_paths()
            for pattern in (marked, marked._replace(base=resolve(marked.base)))
            for folder in (skill.written, skill.resolved)
        )

    def read(self, skill: Skill, file: str) -> str:
        """Raises ValueError. No link is followed, so what is read is the very path that was judged."""
        path = self._on_host(f"{skill.resolved}/{file}", skill.judged)
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # which does not open a device or wait for a pipe
            try:
                if os.readlink(own := f"/proc/self/fd/{handle}") != path or not stat.S_ISREG(os.fstat(handle).st_mode):
                    raise ValueError(f"{file} is not a regular file, or lies behind a link; link the whole folder")
                with open(own, "rb") as opened:
                    content = opened.read(MAX_BYTES + 1)
            finally:
                os.close(handle)
        except OSError as error:
            raise ValueError(f"{file} cannot be read: {error.strerror}") from None
        if len(content) > MAX_BYTES or b"\0" in content:
            raise ValueError(f"{file} is not UTF-8 text of up to {MAX_BYTES >> 10} KiB")
        return content.decode(errors="replace")

    def others(self, skill: Skill) -> list[str]:
        """The files beside its main one that could be loaded unasked."""

        def files() -> Iterator[str]:
            top = self._on_host(skill.resolved, skill.judged)
            for folder, folders, names in islice(os.walk(top), _MAX_LOOKED_AT):
                folders[:] = sorted(each for each in folders if not each.startswith("."))
                paths = (f"{folder}/{each}" for each in sorted(names) if not each.startswith("."))
                yield from (os.path.relpath(each, top) for each in paths if not os.path.islink(each))

        listed = islice(files(), _MAX_LISTED)
        return [each for each in listed if each != MAIN and self.is_readable(skill, each)]
