"""Which files a call may read. A file tool names them; a command may read whatever its sandbox shows."""

import os
from typing import NamedTuple

from pinfold.gate.judgement import Glance, Judgement
from pinfold.tools.call import Call
from pinfold_authority.paths import PathPattern, normalise, within
from pinfold_sandbox.survey import Survey

_COMMAND_OUTPUT = ("shell.exec", "shell.read", "shell.stop")


class Reach(NamedTuple):
    survey: Survey | Glance
    judgement: Judgement
    paths: tuple[str, ...]  # each as written and as resolved
    beneath: bool  # what lies in a folder is read too
    command: bool

    @classmethod
    def of(cls, call: Call, judgement: Judgement, survey: Survey | Glance) -> "Reach":
        # An edit tells of the file's text: whether it was found, and how often.
        kinds = ("read", "write") if call.name == "fs.edit" else ("read",)
        targets = [touch.target for touch in call.touches() if touch.kind in kinds]
        absolute = judgement.setting.authority.absolute
        paths = (path for each in targets for path in (normalise(absolute(each)), judgement.paths[each]))
        beneath = call.name != "fs.list" or bool(call.arguments().get("glob"))
        return cls(survey, judgement, tuple(dict.fromkeys(paths)), beneath, call.name in _COMMAND_OUTPUT)

    def takes_in_tree(self, at: str) -> bool:
        return self.command or any(within(path, at) or within(at, path) for path in self.paths)

    def takes_in_file(self, marked: str) -> bool:
        """`marked` is in a tree. With a last slash, it stands for all beneath it."""
        name = marked.rstrip("/")
        if self.command:
            return self._shows(name)
        return any(
            (within(name, path) if self.beneath else path in (name, os.path.dirname(name)))
            or (name != marked and within(path, name))
            for path in self.paths
        )

    def marked_by(self, pattern: PathPattern) -> str | None:
        """The place at which the call may read what this pattern covers."""
        view = self.judgement.setting.view
        base = view.resolve(pattern.base)
        patterns = (pattern, pattern._replace(base=base))
        if direct := next((path for path in self.paths if any(each.covers(path) for each in patterns)), None):
            return direct
        if not os.path.lexists(view.on_host(base)):
            return None
        if self.command:
            return pattern.text if self._shows(base) else None
        folders = (path for path in self.paths if self.beneath and os.path.isdir(view.on_host(path)))
        return pattern.text if any(each.may_match_beneath(path) for path in folders for each in patterns) else None

    def _shows(self, path: str) -> bool:
        if isinstance(self.survey, Glance):
            return True  # with no survey to say otherwise
        openings = self.judgement.needs.openings
        if self.survey.mounted_access(path, openings) != "none":
            return True
        mounts = self.survey.blueprint(openings).plan.mounts
        return any(each.kind in ("read", "write") and within(each.path, path) for each in mounts)
