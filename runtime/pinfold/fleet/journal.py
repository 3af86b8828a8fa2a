"""Read and extend one run's entries. Each is a signal, which Temporal has stored before it acknowledges it."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from pinfold.audit.keys import SigningKey
from pinfold.fleet.connection import PATIENCE
from pinfold.fleet.entries import Place, Statement, digest_of, seal
from pinfold.fleet.story import Story
from pinfold.fleet.workflow import SIGNAL, WORKFLOW_PREFIX

DELETED = "deleted"  # how a story is closed when the server has no such run
_CLOSINGS = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED: "completed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED: "failed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT: "timed out",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: "cancelled",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: "terminated",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW: "continued as another run",
}
_PAUSE = 0.5


class Journal:
    def __init__(self, client: Client, job: str, run: str) -> None:
        self.handle = client.get_workflow_handle(WORKFLOW_PREFIX + job, run_id=run)
        self.story = Story(Place(client.namespace, "", job, run), 0)
        self.changed = asyncio.Event()
        self.latest_turn = ""  # its activity's id

    async def read(self) -> Story:
        """Catch up with the server. Raises RPCError."""
        async for event in self.handle.fetch_history_events(rpc_timeout=PATIENCE):
            self._take(event)
        return self.story

    async def send(self, sealed: dict[str, str]) -> None:
        await self.handle.signal(SIGNAL, sealed, rpc_timeout=PATIENCE)

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Keep the story up to date."""
        task = asyncio.create_task(self._follow())
        try:
            yield
        finally:
            task.cancel()

    async def refresh(self) -> None:
        """Like `read`, but waits out a server that is away."""
        while True:
            try:
                await self.read()
                return
            except RPCError as error:
                if self._is_gone(error):
                    return
                await asyncio.sleep(_PAUSE)

    async def append(self, statement: Statement, key: SigningKey) -> bool:
        """Whether it counted, which is known only once it is read back behind all that came before it.

        For use while `following`. It waits out a server that is away.
        """
        sealed, story = seal(statement, self.story.place, key), self.story
        digest = digest_of(sealed)
        while digest not in story.counted and not story.closed:
            try:
                await self.send(sealed)
                break
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    await self.refresh()
                elif error.status == RPCStatusCode.INVALID_ARGUMENT:  # past one of the server's limits
                    raise
                await asyncio.sleep(_PAUSE)
        while digest not in story.counted and not story.closed:
            self.changed.clear()
            await self.changed.wait()
        return story.counted.get(digest, False)

    async def _follow(self) -> None:
        while not self.story.closed:
            with suppress(RPCError):
                async for event in self.handle.fetch_history_events(wait_new_event=True):
                    self._take(event)
            await asyncio.sleep(_PAUSE)
            await self.refresh()

    def _is_gone(self, error: RPCError) -> bool:
        if gone := error.status == RPCStatusCode.NOT_FOUND:
            self.story.closed = DELETED
            self.changed.set()
        return gone

    def _take(self, event: HistoryEvent) -> None:
        """Every reading starts at the first event, and taking one twice changes nothing."""
        story, kind, moment = self.story, event.event_type, event.event_time.ToMilliseconds() / 1000
        if kind == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
            story.place = story.place._replace(queue=event.workflow_execution_started_event_attributes.task_queue.name)
            story.created, story.updated = moment, story.updated or moment
        elif kind == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
            with suppress(ValueError, IndexError, RecursionError):
                story.take(
                    json.loads(event.workflow_execution_signaled_event_attributes.input.payloads[0].data), moment
                )
        elif kind == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
            story.cancelled, story.updated = True, max(story.updated, moment)
        elif kind == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
            self.latest_turn = event.activity_task_scheduled_event_attributes.activity_id
        elif kind in _CLOSINGS:
            story.closed = _CLOSINGS[kind]
        else:
            return
        self.changed.set()
