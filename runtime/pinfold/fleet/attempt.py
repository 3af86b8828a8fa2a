"""A local job's attempt, with one addition: whatever could reach beyond its overlay is announced before it happens."""

import os
import stat
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from pinfold.base.errors import PinfoldError
from pinfold.base.tool_names import GROUPS
from pinfold.gate.approvals import Settled
from pinfold.gate.network import Network
from pinfold.gate.queue import Queue
from pinfold.gate.toolbox import Toolbox
from pinfold.jobs.attempt import Attempt, Ending, JobSession
from pinfold.mcp_client.starting import is_of_use
from pinfold.session.equipment import suppliers
from pinfold.session.family import ParentGate
from pinfold.settings.mcp_servers import load_servers
from pinfold.store.jobs import Log, Spec, decode_spec
from pinfold.store.work import Item
from pinfold_authority.paths import within
from pinfold_sandbox.egress.passage import Passage, Refused
from pinfold_sandbox.plan import Mount
from pinfold_sandbox.survey import Survey

# Returns once the effect is on record and this host is known still to hold the job. Otherwise raises PinfoldError.
Announce = Callable[[str], Awaitable[None]]

# These act only through mounts and the proxy, where the gate sees what they reach. Any other tool counts as an effect
# in itself, and so does one that starts a child, which has a gate of its own.
_IN_SIGHT = frozenset(name for group in ("files", "shell", "web", "deps", "skills") for name in GROUPS[group])


class _AnnouncingNetwork(Network):
    def __init__(self, announce: Announce, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._announce = announce

    async def admit(self, host: str, port: int, via: str, resolve: Callable[[], Awaitable[list[str]]]) -> Passage:
        passage = await super().admit(host, port, via, resolve)
        try:
            await self._announce(f"a connection to {host}:{port}")
        except BaseException as error:
            passage.done(0, 0, f"not made: {error or 'cancelled'}")
            if isinstance(error, PinfoldError):
                raise Refused(str(error)) from None
            raise
        return passage


class _AnnouncingGate(ParentGate):
    def __init__(self, announce: Announce, *arguments: Any, **options: Any) -> None:
        self._announce = announce
        super().__init__(*arguments, **options)

    def _new_network(self) -> Network:
        parts = (self._ledger, self._approvals, self._credentials, self.defence, self.redactor, self.taint)
        return _AnnouncingNetwork(self._announce, *parts)

    async def _run(self, call: Any, call_id: str, settled: Settled, survey: Any, *rest: Any, **more: Any) -> Any:
        started = time.monotonic()
        try:
            if call.name not in _IN_SIGHT:
                await self._announce(f"a call of {call.name}")
            elif call.effect == "write" and (paths := self._unstaged(call.name, settled, survey)):
                await self._announce(f"{call.name} with leave to write {', '.join(paths)}")
        except BaseException as error:
            self._ledger.outcome(call_id, call.name, False, started, [str(error) or "cancelled"], ran=False)
            raise
        return await super()._run(call, call_id, settled, survey, *rest, **more)

    def _unstaged(self, tool: str, settled: Settled, survey: Survey) -> list[str]:
        """What the call can change that neither the stage nor the session's private folders hold."""
        judgement, view = settled.judgement, survey.setting.view
        paths = [each.target for each in judgement.decisions if each.kind == "write"]
        paths = [path for path in paths if not within(path, "/dev") and not within(path, "/proc")]  # the sandbox's own
        if tool not in GROUPS["files"]:
            mounts = survey.blueprint(judgement.needs.openings).plan.mounts
            paths += (each.path for each in mounts if each.kind in ("write", "device"))
            paths += _channels([each for each in mounts if each.kind == "read"])
        private = self.governance.scratch.private.values()
        outside = (path for path in paths if not within(path, self.workspace))
        return sorted({path for path in outside if not any(within(view.on_host(path), top) for top in private)})


def _channels(mounts: Sequence[Mount]) -> list[str]:
    """Sockets and pipes take writes through a read-only mount. The kernel's list saves searching the folders."""
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line[line.index(b" /") + 1 :].removesuffix(b"\n")) for line in table if b" /" in line}
    sources, found = {each.source for each in mounts}, list[str]()
    for path in {*map(os.path.realpath, names), *sources}:
        with suppress(OSError):
            if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFSOCK, stat.S_IFIFO):
                found += (each.path + path[len(each.source) :] for each in mounts if within(path, each.source))
    return found


class _FleetSession(JobSession):
    def __init__(self, spec: Spec, attempt: Attempt, announce: Announce) -> None:
        super().__init__(attempt.job.id, spec, attempt, "fleet")  # its charter holds the fleet's ceiling already
        self._announce = announce

    def _new_gate(self) -> ParentGate:
        toolbox = Toolbox(self._tools, suppliers(self))
        options = {"approver": None, "toolbox": toolbox, "one_call": self._one_call, "parks": self._parks}
        self._parent_gate = _AnnouncingGate(self._announce, self._governance, self._id, **options)
        return self._parent_gate


class FleetAttempt(Attempt):
    def __init__(self, queue: Queue, job: Item, announce: Announce) -> None:
        super().__init__(queue, job)
        self._announce = announce

    async def _in_session(self) -> Ending:
        spec = decode_spec(self._queue.work.spec(self.job.id))
        session = _FleetSession(spec, self, self._announce)
        with closing(Log(self.job.id)) as log:
            async with session:
                self._save(stage=session.stage_id)
                if spec.command:
                    return await self._command(session, log)
                declared = load_servers(lambda fault: None)  # the session itself reports faults
                if servers := [name for name, each in declared.items() if is_of_use(each, session)]:
                    await self._announce(f"the start of the MCP servers {', '.join(servers)}")
                return await self._agent(session, spec, log)
