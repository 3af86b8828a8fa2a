"""The session of `pinfold sandbox --profile claude`, which also judges and records the calls that the agent reports."""

import json
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pinfold.base.calls import Approver
from pinfold.base.errors import PinfoldError
from pinfold.base.ids import new_id
from pinfold.base.text import one_line
from pinfold.gate.foreign import ForeignGate, Targets
from pinfold.gate.foreign_sandbox import HookedGate, HookedGovernance
from pinfold.gate.gate import Gate
from pinfold.hooks.claude_calls import MAX_INPUT, as_call, read_report, reply
from pinfold.hooks.claude_settings import DEADLINE, settings_for
from pinfold.session.session import ProgramSession, StrPath
from pinfold_sandbox.places import OWN, PRIVATE_HOME
from pinfold_sandbox.toolchains import interpreter

CLIENT = f"{OWN}/claude_hook.py"
# No other settings can remove or disable a hook that is named here.
MANAGED_SETTINGS = "/etc/claude-code/managed-settings.json"


@cache
def hook_files(port: int) -> dict[str, str]:
    command = shlex.join([interpreter()[0], "-I", "-S", CLIENT, str(port), str(DEADLINE)])
    client = Path(__file__).with_name("claude_client.py").read_text("utf-8")
    return {CLIENT: client, MANAGED_SETTINGS: json.dumps(settings_for(command))}


async def respond(gate: Gate, data: bytes, foreign: ForeignGate, opened: Targets) -> bytes:
    """In the form that `claude_client` reads."""
    try:
        report = read_report(data)
        call = as_call(report, gate.workspace, PRIVATE_HOME)
        return f"0{reply(await foreign.rule(call, report.recorded(), opened))}.".encode()
    except Exception as error:  # whatever was sent, the session goes on and the call does not
        cause = gate.redactor.text(str(error)) if isinstance(error, PinfoldError) else type(error).__name__
        return f"2pinfold: blocked: {one_line(cause)}\n.".encode()


class WrappedClaude(ProgramSession):
    def __init__(
        self,
        workspace: StrPath,
        policy: Iterable[StrPath],
        profile: str | None,
        *,
        on_ask: Approver | None = None,
        staged: bool = False,
        publish: Iterable[int] = (),
    ) -> None:
        self._hooked = HookedGovernance(Path(workspace), [*map(Path, policy)], profile or "claude", hook_files)
        # Past ProgramSession's own, which would survey the host a second time.
        super(ProgramSession, self).__init__(new_id(), self._hooked, "sandbox", staged, publish)
        self._on_ask = on_ask

    def _new_gate(self) -> HookedGate:
        return HookedGate(self._hooked, self._id, self._on_ask, self._respond, MAX_INPUT)

    async def _respond(self, data: bytes, gate: ForeignGate, opened: Targets) -> bytes:
        return await respond(self._gate, data, gate, opened)
