"""A crew: agents that share a durable board of tasks and events."""

import asyncio
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from pinfold.agent.budget import Budget, check_budget
from pinfold.base.calls import Answer, Approver, Ask
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.crews.agent import Agent
from pinfold.crews.attempt import Setup
from pinfold.crews.board import Board
from pinfold.crews.desk import Desk
from pinfold.crews.dispatch import Dispatcher
from pinfold.crews.events import ChainLimits, check_name
from pinfold.crews.hooks import Hook, Kind
from pinfold.crews.members import check_provider, enlist, listed
from pinfold.crews.origin import Origin
from pinfold.crews.storage import workspace_key
from pinfold.crews.views import CrewEvent, CrewResult, Task
from pinfold.gate.governance import Governance
from pinfold.knowledge.collection import Collection
from pinfold.providers.protocol import Provider
from pinfold.session.session import StrPath

_EventHook = TypeVar("_EventHook", bound=Callable[[CrewEvent], object])
_TaskHook = TypeVar("_TaskHook", bound=Callable[[Task], object])


class Crew(Desk):
    """Use it with `async with`. It is stored under its name and workspace, so the same script resumes it.

    `policy`, `workspace` and `on_ask` are as for a session. `provider` serves the agents that have none. `budget`
    limits all agents and runs together. `knowledge` names the collection that agents with that tool share; by default
    the crew has one of its own. Each event starts those of the `workflows` files that declare it. `fresh` first deletes
    what earlier runs left. A chain of causes ends at `max_depth` in a row, or at `max_chain` tasks and events.
    """

    def __init__(
        self,
        name: str,
        agents: Iterable[Agent],
        *,
        workspace: StrPath = ".",
        policy: StrPath | Iterable[StrPath] | None = None,
        provider: Provider | None = None,
        budget: Budget | None = None,
        on_ask: Approver | None = None,
        knowledge: str | None = None,
        workflows: Iterable[StrPath] = (),
        fresh: bool = False,
        max_depth: int = 100,
        max_chain: int = 10_000,
    ) -> None:
        check_name(name, "a crew's name")
        if not all(type(limit) is int and limit > 0 for limit in (max_depth, max_chain)):
            raise ConfigError("max_depth and max_chain each take a whole number, 1 or more")
        self._name, self._fresh, self._limits = name, fresh, ChainLimits(max_depth, max_chain)
        self._budget = budget or Budget(turns=None)
        check_budget(self._budget)
        check_provider(provider)
        if not (on_ask is None or callable(on_ask)):
            raise ConfigError(f"on_ask is {on_ask!r:.60}; give an async function from an Ask to an Answer")
        policies, files = (
            [Path(os.path.abspath(each)) for each in listed(given or ())] for given in (policy, workflows)
        )
        workspace = Governance(workspace, policies).workspace  # so a bad policy is found out now
        collection = Collection(knowledge or _own_collection(name, workspace)).name
        self._members = enlist(agents, workspace, collection, [str(file) for file in files])
        self._labels = tuple(dict.fromkeys(label for each in self._members.values() for label in each.labels))
        for member in {each.agent.name: each for each in self._members.values()}.values():
            self._warn_of_labels(*member.role_queries)
        self._setup = Setup(workspace, policies, provider, on_ask and _one_at_a_time(on_ask))
        self._hooks: list[Hook] = []
        self._running: asyncio.Task[CrewResult] | None = None
        if files:
            from pinfold.crews.triggers import workflow_hook

            frozen = next(iter(self._members.values())).charter.frozen  # the same for all
            self._hooks.append(workflow_hook(name, files, self._setup, frozen))

    @property
    def name(self) -> str:
        return self._name

    @staticmethod
    def delete(name: str, workspace: StrPath = ".") -> None:
        """Remove a crew that is not open, with its tasks, events, sessions and own knowledge. Audit records stay."""
        with Board(workspace, name) as board:
            if (folder := Collection(_own_collection(name, workspace)).folder).exists():
                shutil.rmtree(folder)
            board.erase()

    async def __aenter__(self) -> Self:
        if self._main:
            raise PinfoldError("the crew is already open")
        if self._fresh:
            self.delete(self._name, self._setup.workspace)
        self._fresh = False
        self._main = Origin(Board(self._setup.workspace, self._name, self._limits))
        self._home = threading.get_ident(), asyncio.get_running_loop()
        for hook in self._hooks:
            hook.rewind()
        return self

    async def __aexit__(self, *_: object) -> None:
        board = self._board
        try:
            if self._running:  # in the background, and its agents must not outlive their board
                self._running.cancel()
                await asyncio.wait([self._running])
        finally:
            self._main = self._home = None
            board.close()

    async def run(self) -> CrewResult:
        """Work until no task can go on and every hook has returned, or until the budget is spent.

        What keeps every task from starting, such as a missing key, is raised. No task is lost by that, nor by
        cancelling this.
        """
        if self._running:
            raise PinfoldError("the crew is already running; what a hook or a tool adds is taken up by that run")
        dispatcher = Dispatcher(self._setup, self._board, self._members, self._hooks, self._budget)
        self._running = asyncio.create_task(dispatcher.run())
        try:
            return await self._running
        finally:
            self._running = None

    @overload
    def on_event(self, query: str = "", /) -> Callable[[_EventHook], _EventHook]: ...
    @overload
    def on_event(self, hook: _EventHook, /) -> _EventHook: ...
    def on_event(self, given: Any = "", /) -> Any:
        """Decorate a function, plain or async, to be called with each event, or with each that matches a query."""
        return self._hook("event", given)

    @overload
    def on_result(self, query: str = "", /) -> Callable[[_TaskHook], _TaskHook]: ...
    @overload
    def on_result(self, hook: _TaskHook, /) -> _TaskHook: ...
    def on_result(self, given: Any = "", /) -> Any:
        """Like `on_event`, with each task that finishes."""
        return self._hook("result", given)

    @overload
    def on_task(self, query: str = "", /) -> Callable[[_TaskHook], _TaskHook]: ...
    @overload
    def on_task(self, hook: _TaskHook, /) -> _TaskHook: ...
    def on_task(self, given: Any = "", /) -> Any:
        """Like `on_event`, with a task each time that it is queued, starts, waits for a reply or ends."""
        return self._hook("task", given)

    def _hook(self, kind: Kind, given: Any) -> Any:
        query = self._query_text(given) if isinstance(given, str) else ""
        self._warn_of_labels(self._query(query))

        def register(function: Callable[[Any], object]) -> object:
            if not callable(function):
                raise ConfigError(f"on_{kind} takes a query or a function, not {function!r:.60}")
            name = f"on_{kind}({query}) {getattr(function, '__name__', type(function).__name__)}"
            while any(hook.name == name for hook in self._hooks):
                name += "+"
            self._hooks.append(Hook(kind, query, function, name))
            return function

        return register if isinstance(given, str) else register(given)


def _own_collection(name: str, workspace: StrPath) -> str:
    return "crew-" + hashlib.sha256(json.dumps([workspace_key(workspace), name]).encode()).hexdigest()[:12]


def _one_at_a_time(approver: Approver) -> Approver:
    """There is one person, at one terminal, for all the agents."""
    turn = asyncio.Lock()

    async def approve(ask: Ask) -> Answer:
        async with turn:
            return await approver(ask)

    return approve
