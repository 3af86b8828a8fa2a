"""A gate for a wrapped agent, which reports its own calls from inside the sandbox.

A report comes in at the proxy's port, the one way out, behind a byte that no proxy protocol starts with. Anything in
the sandbox can send one, so a report opens nothing: it gets a verdict and a record, and at most taints the session.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pinfold.base.calls import Approver, Result
from pinfold.gate.foreign import ForeignGate, Targets
from pinfold.gate.gate import Gate
from pinfold.gate.governance import Governance
from pinfold.gate.network import Network
from pinfold.gate.toolbox import Toolbox
from pinfold_sandbox.plan import Mount
from pinfold_sandbox.survey import Setting

REPORT = b"\0"

_SECONDS = 10  # to send a report, or to take its reply

Files = Callable[[int], Mapping[str, str]]  # given the proxy's port, texts by their path in the sandbox
Respond = Callable[[bytes, ForeignGate, Targets], Awaitable[bytes]]


class HookedGovernance(Governance):
    """Its sandboxes hold the hook's files, read-only."""

    def __init__(self, workspace: Path, policies: Sequence[Path], profile: str, files: Files) -> None:
        self.hook_files = files
        super().__init__(workspace, policies, profile)

    def _furnish(self, *arguments: Any, **named: Any) -> Setting:
        setting = super()._furnish(*arguments, **named)
        mounts = [Mount("text", path, text) for path, text in self.hook_files(setting.proxy_port).items()]
        return setting._replace(extras=lambda: [*setting.extras(), *mounts])


class _Network(Network):
    hear: Callable[[socket.socket], Awaitable[None]]

    async def serve(self, client: socket.socket) -> None:
        await (self.hear if await _first_byte(client) == REPORT else super().serve)(client)


async def _first_byte(client: socket.socket) -> bytes:
    """It stays to be read. A client that is slow to send one is the proxy's to wait for."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client, ready.set)
    try:
        await asyncio.wait_for(ready.wait(), _SECONDS)
        return client.recv(1, socket.MSG_PEEK)
    except OSError:
        return b""
    finally:
        loop.remove_reader(client)


class HookedGate(Gate):
    def __init__(
        self, governance: HookedGovernance, session_id: str, approver: Approver | None, respond: Respond, limit: int
    ) -> None:
        """`respond` is given no more than one byte past `limit`."""
        super().__init__(governance, session_id, approver=approver, toolbox=Toolbox(None), one_call=True)
        self._files, self._respond, self._limit = governance.hook_files, respond, limit
        self._foreign = ForeignGate(self._ledger, self.taint, self.redactor, confined=True)
        self._opened: Targets = ()
        self._one_report = asyncio.Lock()  # bounds the memory that reports can take

    async def submit_program(self, argv: Sequence[str], read: Sequence[str], write: Sequence[str]) -> Result:
        self._opened = (*(("read", path) for path in read), *(("write", path) for path in write))
        survey = self._survey()
        for path in self._files(survey.setting.proxy_port):
            if survey.mounted_access(path) != "none":
                note = f"the agent's calls will not be judged or recorded, since a grant shows the host's {path}"
                self.record("notice", notes=[note])
                self._approvals.tell(f"{note}; narrow that grant")
        return await super().submit_program(argv, read, write)

    def _new_network(self) -> Network:
        network = _Network(self._ledger, self._approvals, self._credentials, self.defence, self.redactor, self.taint)
        network.hear = self._hear
        return network

    async def _hear(self, client: socket.socket) -> None:
        loop, data, most = asyncio.get_running_loop(), bytearray(), len(REPORT) + self._limit + 1
        with client, suppress(OSError):  # a client with no reply blocks its call
            async with self._one_report:
                async with asyncio.timeout(_SECONDS):
                    while len(data) < most and (chunk := await loop.sock_recv(client, min(most - len(data), 1 << 16))):
                        data += chunk
                reply = await self._respond(bytes(data[len(REPORT) :]), self._foreign, self._opened)
                data.clear()
            await asyncio.wait_for(loop.sock_sendall(client, reply), _SECONDS)
