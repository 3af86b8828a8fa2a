"""A gate with file trees, and no definition."""

import contextlib
import os

from pinfold.base.bounds import Bounds
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.toolbox import Toolbox
from pinfold.trees.mounts import trees_for

DOCS = [("docs", "acme/docs", False), ("team", "acme/team", True)]


@contextlib.asynccontextmanager
async def gate_with_trees(workspace, policy="", *, ceiling="", shared=DOCS, approver=None, tools=()):
    (grants := workspace.parent / "grants.toml").write_text(policy)
    bounds = Bounds({"ceiling": ceiling}, trees=trees_for("acme.agent.notes@1", "acme", shared))
    toolbox = Toolbox(None)
    for tool in tools:
        toolbox.supply(tool)
    governance = Governance(workspace, [grants], bounds=bounds)
    gate = Gate(governance, os.urandom(6).hex(), approver=approver, toolbox=toolbox, one_call=False)
    gate.open("library", (), False)
    gate.call = lambda tool, **arguments: gate.submit(tool, arguments)
    gate.sh = lambda command, **arguments: gate.call("shell.exec", command=command, **arguments)
    try:
        yield gate
    finally:
        await gate.close()
