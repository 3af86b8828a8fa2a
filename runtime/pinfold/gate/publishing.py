"""`--publish`: let the host's loopback reach a server in the sandbox."""

import os
import socket
import time
from collections.abc import Callable, Iterable
from functools import partial

from pinfold.base.errors import ConfigError
from pinfold.gate import wording
from pinfold.gate.ledger import Ledger
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.doors import Doors, connect_inside
from pinfold_sandbox.sandbox import Sandbox

_TOOL = "net.publish"


class Publisher:
    def __init__(self, ledger: Ledger, sandbox: Callable[[], Sandbox | None]) -> None:
        self._ledger = ledger
        self._sandbox = sandbox
        self._doors = Doors()

    def open(self, ports: Iterable[int]) -> None:
        for port in dict.fromkeys(ports):
            if type(port) is not int or not 0 < port < 65536:
                raise ConfigError(f"cannot publish {port!r}: a port is a number from 1 to 65535")
            if any(port == granted for _, granted in self._ledger.setting().authority.loopback_ports()):
                raise ConfigError(f"cannot publish port {port}, which policy also forwards in; use another")
            if (decision := self._judge(port)).verdict is Verdict.DENY:
                raise ConfigError(f"cannot publish port {port}: {wording.describe(decision)}")
            try:
                self._doors.listen(socket.socket(), ("127.0.0.1", port), partial(self._serve, port))
            except OSError as error:
                raise ConfigError(f"cannot publish port {port}: {error.strerror}; use another") from None

    async def close(self) -> None:
        await self._doors.close()

    def _judge(self, port: int) -> Decision:
        """The user named this port, which answers any ask. Only a deny stands against it."""
        setting = self._ledger.setting()
        decision = setting.authority.judge_tool(_TOOL, {"port": port})
        if decision.verdict is Verdict.DENY:
            return decision
        return Decision(Verdict.ALLOW, "--publish", "user", "the user published this port", "net", f"127.0.0.1:{port}")

    async def _serve(self, port: int, client: socket.socket) -> None:
        from pinfold_sandbox.egress.relay import relay

        call_id, decision, started = os.urandom(8).hex(), self._judge(port), time.monotonic()
        runs = decision.verdict is Verdict.ALLOW
        await self._ledger.intent(call_id, _TOOL, {"port": port}, [decision], runs=runs)
        if not runs:
            return
        sent = received = 0
        notes = ["nothing in the sandbox listens on this port"]
        try:
            sandbox = self._sandbox()
            if sandbox and (inside := await connect_inside(sandbox, port)):
                with inside:
                    notes = ["it was cut short"]
                    sent, received = await relay(inside, client)
                    notes = []
        finally:
            self._ledger.outcome(call_id, _TOOL, not notes, started, notes, sent=sent, received=received)
