"""The session and the model that the UI is working with. Nothing here draws."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.agent.budget import Budget
from pinfold.agent.caller import caller_in
from pinfold.agent.defaults import MODEL_OPTIONS, catch_up, on_resuming, remembered
from pinfold.agent.history import missing_results
from pinfold.agent.meter import Meter
from pinfold.base.calls import Approver
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.messages import Event
from pinfold.gate.changes import Applied, Changes
from pinfold.providers.protocol import Provider
from pinfold.session.models import model_of, open_under
from pinfold.session.modes import Mode
from pinfold.session.session import Session
from pinfold.settings import locations
from pinfold.store.entries import Entry
from pinfold.store.sessions import SessionStore, StoredSession, find_session
from pinfold_sandbox.errors import SandboxError
from pinfold_sandbox.staging import store as stages

_LONGEST_PATCH = 2 << 20


class Launch(NamedTuple):
    """What the command line asked for. It holds for every session that the UI opens."""

    workspace: Path
    budget: Budget
    model: Mapping[str, Any]  # provider, base_url and model
    policies: Sequence[Path] = ()
    agent: str | None = None
    mode: Mode | None = None
    staged: bool = False


class Seat:
    session: Session
    provider: Provider

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._model = {name: launch.model.get(name) for name in MODEL_OPTIONS}
        self._approver: Approver | None = None
        self._meter: Meter | None = None  # of the run under way
        self._spent: tuple[int, float | None] = (0, 0.0)
        self._open = self._has_provider = False
        self.resumable = False  # the session is in the store
        self.stages_left: dict[str, str | None] = {}  # by session

    @property
    def workspace(self) -> str:
        return self.session._governance.workspace

    @property
    def taint(self) -> tuple[str, ...]:
        return self.session._governance.taint

    @property
    def agent(self) -> str:
        return self.session._charter.agent

    @property
    def spent(self) -> tuple[int, float | None]:
        """Tokens and dollars since the session was opened here, with its children's. None is an unknown price."""
        (tokens, cost), meter = self._spent, self._meter
        if meter is None:
            return self._spent
        return tokens + meter.total.tokens, None if cost is None or meter.cost is None else cost + meter.cost

    def ask_through(self, approver: Approver) -> None:
        self._approver = approver

    async def open(self, resume: str | None = None) -> None:
        """Move to a stored session, or a new one. If that fails, the present one stays."""
        launch, stored = self._launch, find_session(resume) if resume else None
        if stored and self._open and stored.id == self.session.id:
            return
        if stored and stored.status == "running":
            raise ConfigError(f"session {stored.id} is running in another process; wait for it, or end that one")
        session = self._session(stored, launch.agent, launch.mode)
        model = on_resuming(launch.model, stored.model_options) if stored and stored.model_options else self._model
        provider = open_under(session._governance, *model_of(session._charter, model))
        try:
            await session.__aenter__()
        except BaseException:
            await provider.aclose()
            raise
        try:
            await self.close()
        finally:
            self.session, self.provider, self._model = session, provider, model
            self._open = self._has_provider = True
            self.resumable, self._spent = stored is not None, (0, 0.0)
        if stored:
            with SessionStore() as store:
                catch_up(provider, store.entries_with(stored.id, provider.model))

    async def close(self) -> None:
        try:
            await self._close_session()
        finally:
            if self._has_provider:
                self._has_provider = False
                await self.provider.aclose()

    def history(self) -> list[Entry]:
        if not self.resumable:
            return []
        with SessionStore() as store:
            entries = store.entries(self.session.id)
            return entries + missing_results(entries, "on_ask" in store.model_options(self.session.id))

    def others(self) -> list[StoredSession]:
        """The workspace's sessions that can be resumed, latest first."""
        with SessionStore() as store:
            found = [each for each in store.latest_first() if each.workspace == self.workspace]
        return [each for each in found if not each.parent and each.id != self.session.id]

    async def run(self, prompt: str | None, on_event: Callable[[Event], None]) -> None:
        session = self.session

        def watch(event: Event) -> None:
            if event.kind == "start":
                caller = caller_in(session.id)
                self._meter, self.resumable = caller.meter if caller else None, True
                self._remember_model()
            on_event(event)

        try:
            await session.run(prompt, provider=self.provider, budget=self._launch.budget, on_event=watch)
        finally:
            self._spent, self._meter = self.spent, None

    async def change_mode(self, mode: str) -> None:
        await self.session._change_mode(mode)

    async def change_model(self, name: str | None, model: str | None) -> None:
        """With no provider's `name`, the server stays the same."""
        chosen: dict[str, Any] = {"provider": name} if name else {**remembered(self._model, self.provider)}
        chosen["model"] = model
        provider = open_under(self.session._governance, *map(chosen.get, MODEL_OPTIONS))
        try:
            self.session._gate.check_provider(provider.name, provider.base_url, provider.model)
        except PinfoldError:
            await provider.aclose()
            raise
        before, self.provider, self._model = self.provider, provider, chosen
        await before.aclose()
        if self.resumable:
            self._remember_model()

    async def patch(self) -> str:
        """The staged changes, as `pinfold changes show` prints them."""
        with self._changes(lock=False) as changes:
            return await asyncio.to_thread(_patch, changes) if changes else ""

    async def apply(self, seen: str) -> Applied | None:
        """None, and nothing applied, if the changes are no longer those that the user has `seen`."""
        try:
            await self._close_session()
            with self._changes(lock=True) as changes:
                if changes is None or _patch(changes) != seen:
                    return None
                return await changes.apply((), self._approver)
        finally:
            await self._reopen()

    async def discard(self) -> None:
        try:
            await self._close_session()
            with self._changes(lock=True) as changes:
                if changes:
                    changes.discard()
        finally:
            await self._reopen()

    def _session(self, stored: StoredSession | None, agent: str | None, mode: Mode | None) -> Session:
        launch = self._launch
        policies = [each for each in launch.policies if not stored or os.path.abspath(each) not in stored.policy_files]
        options: dict[str, Any] = {"agent": agent, "mode": mode, "staged": launch.staged, "entry": "tui"}
        return Session(launch.workspace, policies, on_ask=self._approver, resume=stored and stored.id, **options)

    async def _close_session(self) -> None:
        if self._open:
            self._open = False
            try:
                await self.session.__aexit__()
            finally:
                self.stages_left[self.session.id] = self.session.stage_id

    async def _reopen(self) -> None:
        """A stage is locked for as long as its session is open, so applying or discarding one closes the session."""
        if self.resumable:
            session = self._session(find_session(self.session.id), None, None)
        else:
            session = self._session(None, self._launch.agent, self.session.mode)
        self.session, self._open = await session.__aenter__(), True

    def _remember_model(self) -> None:
        with SessionStore() as store:
            store.set_model_options(self.session.id, remembered(self._model, self.provider))

    @contextmanager
    def _changes(self, lock: bool) -> Iterator[Changes | None]:
        try:
            stage_id = self.session.stage_id
            stored = stages.load(os.path.realpath(locations.state_path()), stage_id) if stage_id else None
            if stored is None:
                yield None
                return
            try:
                if lock:
                    stored.lock()
                yield Changes(stored, self.session._governance.policies)
            finally:
                stored.unlock()
        except SandboxError as error:
            raise PinfoldError(str(error)) from None


def _patch(changes: Changes) -> str:
    patch = bytearray()
    for piece in changes.show((), binary=False):
        patch += piece
        if len(patch) > _LONGEST_PATCH:  # what cannot be shown whole is not offered for applying
            raise PinfoldError("the changes are too long to show here; quit, and use `pinfold changes show`")
    return os.fsdecode(bytes(patch))
