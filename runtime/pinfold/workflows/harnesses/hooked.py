"""The gate and governance of a Claude Code harness, whose own calls are judged and recorded through its hook."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pinfold.base.calls import Approver, Result, Ticket
from pinfold.gate.foreign_sandbox import HookedGate, HookedGovernance
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.toolbox import Toolbox
from pinfold.hooks.claude_calls import MAX_INPUT
from pinfold.hooks.claude_wrapped import hook_files, respond


class ClaudeGovernance(HookedGovernance):
    def __init__(self, workspace: Any, policies: Sequence[Path], profile: str, **options: Any) -> None:
        self.hook_files = hook_files
        Governance.__init__(self, workspace, policies, profile, **options)


class TurnsGate(Gate):
    """Offers no tool, and keeps its sandbox from one turn to the next."""

    def __init__(self, governance: Governance, session_id: str, *, approver: Approver | None, **_: object) -> None:
        super().__init__(governance, session_id, approver=approver, toolbox=Toolbox(()), one_call=False)


class ClaudeGate(HookedGate, TurnsGate):
    def __init__(self, governance: ClaudeGovernance, session_id: str, *, approver: Approver | None) -> None:
        super().__init__(governance, session_id, approver, partial(respond, self), MAX_INPUT)

    async def submit_logged(
        self,
        command: Sequence[str] | str,
        needs: Mapping[str, Sequence[str]],
        log: Callable[[bytes], object],
        ticket: Ticket,
    ) -> Result:
        """No one is watching, so a turn that would go unjudged is refused rather than warned of."""
        survey = self._survey()
        for path in hook_files(survey.setting.proxy_port):
            if survey.mounted_access(path) != "none":
                reason = (
                    f"a grant shows the host's {path} in place of the hook that judges its calls; narrow that grant"
                )
                return self._reject("shell.exec", {"command": command}, "hook", reason)
        return await super().submit_logged(command, needs, log, ticket)
