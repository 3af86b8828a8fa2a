"""The gate of a session that may have children."""

from contextlib import closing

from pinfold.base.errors import PinfoldError
from pinfold.gate.gate import Gate
from pinfold_sandbox.errors import SandboxError


class ParentGate(Gate):
    """A child's stored request keeps the call that started the child waiting, and is withdrawn with that call."""

    def keeps_calls(self) -> bool:
        from pinfold.store.database import Database
        from pinfold.store.requests import Requests
        from pinfold.store.sessions import descendants

        with closing(Database()) as database:
            latest = (Requests(database).of_session(each)[-1:] for each in descendants(database, self.session_id))
            waits = any(each.state not in ("used", "withdrawn") for found in latest for each in found)
        return waits or super().keeps_calls()

    def withdraw_requests(self) -> None:
        from pinfold.gate.queue import Queue

        with Queue(self.redactor) as queue:
            queue.withdraw_requests(self.session_id)

    async def share_stage(self) -> None:
        """Make the stage fit for several sessions' sandboxes at once."""
        if (stage := self.governance.stage) and stage.mode == "overlay":
            try:
                await self._keeper.share_stage(self.governance.setting())
            except SandboxError as error:
                raise PinfoldError(str(error)) from None
            self.governance.rebind(self.governance.bounds)

    async def end_stale_sandboxes(self) -> None:
        """Background commands must not go on with rights that the session has just lost."""
        if self._keeper.warm():
            await self.warm_up()
