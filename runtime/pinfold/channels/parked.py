"""Offer the requests of parked jobs and sessions to everyone who is paired."""

import asyncio
from collections.abc import Sequence

from pinfold.base.calls import Ask
from pinfold.base.errors import PinfoldError
from pinfold.base.text import one_line
from pinfold.channels.asking import Asking, CannotShow
from pinfold.channels.channel import ChannelError
from pinfold.channels.outbox import Outbox
from pinfold.gate.queue import Queue
from pinfold.settings.service_socket import nudge
from pinfold.store.requests import Request
from pinfold_authority.paths import within

_RETRY_SECONDS = 60


class ParkedAsks:
    def __init__(self, outbox: Outbox, asking: Asking, beneath: str) -> None:
        """Only requests from workspaces within `beneath` are offered."""
        self._outbox, self._asking, self._beneath = outbox, asking, beneath
        self._offers: dict[tuple[str, str], asyncio.Task[None]] = {}

    def refresh(self, pending: Sequence[Request], people: Sequence[str]) -> None:
        ours = (each for each in pending if not each.is_overdue and within(each.body["workspace"], self._beneath))
        wanted = {(request.id, person): request for request in ours for person in people}
        for key in self._offers.keys() - wanted.keys():
            self._offers.pop(key).cancel()
        for key, request in wanted.items():
            if key not in self._offers:
                self._offers[key] = asyncio.create_task(self._offer(request, key[1]))

    async def close(self) -> None:
        offers = list(self._offers.values())
        self.refresh((), ())
        await asyncio.gather(*offers, return_exceptions=True)

    async def _offer(self, request: Request, person: str) -> None:
        body, outbox = request.body, self._outbox
        ask = Ask(body["tool"], body["shown"], tuple(body["reasons"]), None)
        try:
            if body["groups"]:
                raise CannotShow("it needs a second person")
            approved = await self._asking.put(person, ask, [f"parked: {request.session}, in {body['workspace']}"])
            with Queue(outbox.redactor) as queue:
                queue.answer(request, approved, self._asking.known_as(person), "", outbox.channel.name)
                queue.unpark()
            asyncio.get_running_loop().run_in_executor(None, nudge)
        except CannotShow as error:
            where = f"See `pinfold approvals show {request.witness_id or request.id}`."
            await outbox.say(person, f"A call of {one_line(ask.tool)} cannot be approved here, since {error}. {where}")
        except ChannelError as error:
            outbox.tell(str(error))
            await asyncio.sleep(_RETRY_SECONDS)
            self._offers.pop((request.id, person), None)  # so that it is offered again
        except PinfoldError as error:
            outbox.soon(outbox.say(person, f"Your answer did not count: {error}."))
