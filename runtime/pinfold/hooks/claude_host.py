"""Judge one call of a Claude Code that runs on the host, with no sandbox."""

import asyncio
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pinfold.base.bounds import Bounds
from pinfold.gate.foreign import ForeignGate
from pinfold.gate.governance import Governance
from pinfold.gate.ledger import Ledger
from pinfold.gate.taint import Taint
from pinfold.hooks.claude_calls import as_call, read_report, reply
from pinfold.hooks.claude_settings import user_file
from pinfold.session.entry_points import entry_ceiling
from pinfold.settings import locations
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.hook_sessions import introduce_once


def _ceilings() -> dict[str, str]:
    """Each of these files can switch the hook off."""
    files = [".claude/settings.json", ".claude/settings.local.json", str(user_file())]
    return {**entry_ceiling("hook"), "the hook's settings": f"write.ask = {json.dumps(files, ensure_ascii=False)}\n"}


def answer(data: bytes, workspace: Path | None, policies: Sequence[Path]) -> str:
    """What to print. If this raises, the call must be blocked."""
    report = read_report(data)
    # Its current folder follows `cd`, and would take the workspace wherever the agent went.
    root = workspace or os.environ.get("CLAUDE_PROJECT_DIR") or report.cwd
    governance = Governance(root, policies, bounds=Bounds(_ceilings()))
    session_id = hashlib.sha256(f"claude {report.session!a}".encode()).hexdigest()[:12]
    redactor = StoreRedactor.from_environment(os.environ)
    with closing(Ledger(governance, session_id, redactor)) as ledger:
        about = {"entry": "hook", "workspace": governance.workspace}
        introduce_once(session_id, governance.workspace, lambda: ledger.record("session", sync=False, **about))
        taint = Taint(governance, ledger, session_id, redactor)
        taint.keep()
        call = as_call(report, governance.workspace, str(locations.home()))
        return reply(asyncio.run(ForeignGate(ledger, taint, redactor, confined=False).rule(call, report.recorded())))
