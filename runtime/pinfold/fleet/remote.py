"""The fleet for the command line: `FleetClient`, blocking, and a job's patch as a local stage."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pinfold.base.errors import ConfigError
from pinfold.fleet.client import FleetClient
from pinfold.fleet.connection import connect, explained
from pinfold.fleet.orders import order_from
from pinfold.settings import locations
from pinfold.settings.fleet import Fleet
from pinfold_sandbox.staging import parcel, store

_T = TypeVar("_T")


class Remote:
    def __init__(self, fleet: Fleet, runner: asyncio.Runner) -> None:
        self._fleet, self._runner = fleet, runner
        self._client: FleetClient | None = None

    def submit(self, request: Mapping[str, Any]) -> dict[str, Any]:
        order = order_from(request)
        return self._call(lambda client: client.submit(order))

    def list_jobs(self, state: str | None = None) -> list[dict[str, Any]]:
        return self._call(lambda client: client.list_jobs(state))

    def show(self, job_id: str) -> dict[str, Any]:
        return self._call(lambda client: client.show(job_id))

    def logs(self, job_id: str, offset: int = 0) -> dict[str, Any]:
        return self._call(lambda client: client.logs(job_id, offset))

    def cancel(self, job_id: str) -> dict[str, Any]:
        return self._call(lambda client: client.cancel(job_id))

    def retry(self, job_id: str) -> dict[str, Any]:
        return self._call(lambda client: client.retry(job_id))

    def list_approvals(self, everything: bool = False, warn: object = None) -> list[dict[str, Any]]:
        return self._call(lambda client: client.list_approvals(everything))

    def show_approval(self, request_id: str) -> dict[str, Any]:
        return self._call(lambda client: client.show_approval(request_id))

    def answer(self, request_id: str, approve: bool, reason: str = "") -> dict[str, Any]:
        return self._call(lambda client: client.answer(request_id, approve, reason))

    def stage(self, job_id: str, workspace: Path, tell: Callable[[str], object]) -> store.Stored:
        """The job's patch, as a stage of this workspace."""
        if not workspace.is_dir():
            raise ConfigError(f"the workspace {workspace} is not a folder; name one that exists")
        view, data = self._call(lambda client: client.patch(job_id))
        job, state, here = view.details(), str(locations.state_dir()), os.path.realpath(workspace)
        session = f"fleet-{job['id']}-{job['patch']['sha256'][:16]}"
        known = (each for each in store.pending(state)[0] if (each.session, each.workspace) == (session, here))
        stored = next(known, None) or parcel.unpack(data, state, here, session)
        source = f"{job['commit'][:12]} of {job['repository']}"
        tell(
            f"stage {stored.id} is job {job['id']} ({job['state']}), run on {job['host']} for {job['user']} at {source}"
        )
        return stored

    def _call(self, work: Callable[[FleetClient], Coroutine[Any, Any, _T]]) -> _T:
        with explained(self._fleet):
            self._client = self._client or FleetClient(self._fleet, self._runner.run(connect(self._fleet)))
            return self._runner.run(work(self._client))


@contextmanager
def remote(fleet: Fleet) -> Iterator[Remote]:
    with asyncio.Runner() as runner:
        yield Remote(fleet, runner)
