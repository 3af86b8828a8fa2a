"""The child session in which a confined workflow's own Python runs."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from pinfold.base.errors import ConfigError
from pinfold.base.ids import derived_id
from pinfold.gate.governance import Governance
from pinfold.session.children import ChildSession
from pinfold.session.session import Session, StrPath

_ANSWERS = "whatever a workflow's agents may answer"


class CodeSession(ChildSession):
    """Holds the workflow's own code, and has no model.

    It counts as tainted from the start: a process keeps its mounts, and may be handed outside content at any time.
    """

    _runs_workflows = False

    def __init__(self, parent: Session) -> None:
        above = parent._charter
        charter = above.for_child(None, None)._replace(depth=0, tools=parent._tools, tree_limits=(), knowledge=())
        if trees := sorted(tree.at for tree in above.mounted()):  # or their paths would come to mean the host's own
            charter = charter.under([("the trees left out", f"read.deny = {json.dumps(trees, ensure_ascii=False)}\n")])
        super().__init__(parent, charter, "child", None, False)
        self._id = derived_id(parent.id, "the code of its workflows")

    @property
    def label(self) -> str:
        return "code of a workflow"

    def _govern(self, workspace: StrPath, policies: Sequence[Path]) -> Governance:
        governance = super()._govern(workspace, policies)
        governance.take_in(_ANSWERS)
        return governance

    def pass_taint_up(self) -> None:
        self._parent._gate.taint.inherit(each for each in self._gate.taint.sources if each != _ANSWERS)


@asynccontextmanager
async def open_code_session(parent: Session) -> AsyncIterator[CodeSession]:
    # Python can do all that a shell can, so it takes the same right, and is judged as a command.
    if not parent._gate.toolbox.admits("shell.exec"):
        raise ConfigError("a confined workflow runs as a command, and this session has no shell.exec")
    code = CodeSession(parent)
    async with code.opened():
        try:
            yield code
        finally:
            code.pass_taint_up()
