"""The agents of one run, by key."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from pinfold.agent.loans import Loan
from pinfold.agent.loop import check_prompt
from pinfold.agent.meter import Stopped
from pinfold.base.cancelling import cancel_once, end_task
from pinfold.base.errors import AuditError, ConfigError, PinfoldError
from pinfold.base.ids import derived_id
from pinfold.base.messages import Event
from pinfold.definitions.contracts import request_for
from pinfold.definitions.places import is_path
from pinfold.session.charter import compiled
from pinfold.session.children import open_child
from pinfold.workflows.journal import Journal
from pinfold.workflows.members import Borrowed, Child, Foreign, Fork, Means, Member, Said
from pinfold.workflows.requests import Compact, Open, Prompt
from pinfold_authority.verdicts import Verdict

MAX_OPEN, MAX_KEYS = 32, 1000
_NO_CALLER = "no session started this run; start it with the tool workflow.run, or with --session ID"


class Cast:
    def __init__(self, means: Means, journal: Journal, loan: Loan | None) -> None:
        self._means, self._journal, self._loan = means, journal, loan
        self._members: dict[str, Member] = {}
        self._opening = asyncio.Lock()
        self._busy: set[str] = set()
        self._turns: dict[str, asyncio.Task[Said]] = {}
        self.prompted: set[str] = set()

    async def open(self, request: Open) -> str:
        request = request.model_copy(update={"id": 0})
        if self._means.models.scripted_only and not self._journal.spec.confined:
            request.runtime = "pinfold"
        async with self._opening:
            if member := self._members.get(request.key):
                if member.opened_as != request and any(each is not None for each in _choices(request).values()):
                    raise ConfigError(f"{request.key} is open with other rights; close it first, or use another key")
                return member.session_id
            if request.runtime == "pinfold":
                return self._admit(request.key, await self._child(Child, request))
            return self._admit(request.key, await self._foreign(request, ""))

    async def fork(self, key: str, original: str | None) -> str | None:
        async with self._opening:
            if original is None and not self._journal.spec.session:
                return self._none(key, _NO_CALLER)
            source = None if original is None else self._member(original)
            if key in self._members:
                raise ConfigError(f"an agent has the key {key} already; give the fork another")
            plain = Open(op="open", key=key, agent=None, mode=None, tools=None, runtime="pinfold")
            request = source.opened_as.model_copy(update={"key": key}) if source and source.opened_as else plain
            if isinstance(source, Foreign):
                return self._admit(key, await self._foreign(request, source.session_id))
            child = await self._child(Child if type(source) is Child else Fork, request)
            self._members[key] = child  # so that it is closed, whatever happens next
            child.copy_history(source.session_id if source else self._means.root.id)
            return self._admit(key, child)

    async def borrow(self, key: str) -> str | None:
        if not (loan := self._loan):
            lacking = "the session was not handed over; start the run with --here, or here=true"
            return self._none(key, lacking if self._journal.spec.session else _NO_CALLER)
        await loan.lent.wait()
        async with self._opening:
            if loan.returned.is_set():
                return self._none(key, "the session has been given back")
            holder = next((name for name, each in self._members.items() if isinstance(each, Borrowed)), None)
            if holder == key:
                return self._means.root.id
            if holder or key in self._members:
                raise ConfigError(f"the key {holder} has the calling session" if holder else f"the key {key} is taken")
            member = Borrowed(self._means)
            member.held.callback(loan.give_back)
            return self._admit(key, member)

    async def prompt(self, request: Prompt) -> dict[str, Any]:
        key, text = request.key, request.text
        check_prompt(text)
        text += "" if request.contract is None else request_for(request.contract)
        self._journal.charge(text)
        async with self._using(key) as member:
            self._journal.say("prompt", f"{key}: {request.text[:200]}")
            task = self._turns[key] = asyncio.create_task(self._turn(member, text, request))
            try:
                await asyncio.wait([task])
            finally:
                await end_task(task)
                del self._turns[key]
                said = Said("cancelled", "", "the turn was cancelled") if task.cancelled() else task.result()
                said = said._replace(text=self._means.root._gate.redactor.text(said.text))
                about = {"agent": key, "session": member.session_id, "model": request.model, "effort": request.effort}
                shown = f"{key}: {said.outcome}{said.reason and ': '}{said.reason}"
                self._journal.write("turn", shown, **about, prompt=request.text, **said._asdict())
                self._remember(key, member)
                self.prompted.add(key)
        return {**said._asdict(), "session": member.session_id}

    async def compact(self, request: Compact) -> bool:
        async with self._using(request.key) as member:
            try:
                folded = await member.compact(request)
            except Stopped as stop:
                self._journal.say("warning", f"{request.key}: not compacted: {stop}")
                return False
            if folded:
                self._journal.say("agent", f"{request.key}: compacted")
            return folded

    def cancel(self, key: str) -> None:
        if task := self._turns.get(key):
            cancel_once(task)

    async def close(self, key: str) -> None:
        if key in self._members:
            async with self._using(key) as member:
                del self._members[key]
                await member.held.aclose()

    async def close_all(self) -> None:
        """The calling session stays lent, since it must not go on before the run's end is recorded."""
        async with AsyncExitStack() as last:
            for member in self._members.values():
                if not isinstance(member, Borrowed):
                    last.push_async_exit(member.held)

    async def _turn(self, member: Member, text: str, request: Prompt) -> Said:
        calls: dict[str, str] = {}

        def on_event(event: Event) -> None:
            data = event.data
            if event.kind == "call":
                calls[data["id"]] = f"{data['tool']} {json.dumps(data['arguments'], ensure_ascii=False)}"
            elif event.kind == "result":
                call = self._means.root._gate.redactor.text(calls.pop(data["id"]))[:200]
                self._journal.say("call", f"{request.key}: {data['verdict']} {call}{'' if data['ok'] else ' (not ok)'}")
            elif event.kind in ("retry", "warning"):
                self._journal.say("warning", f"{request.key}: {data['text']}")

        try:
            async with asyncio.timeout(request.timeout):
                return await member.turn(text, request, on_event)
        except TimeoutError:
            return Said("timed_out", "", f"there was no answer within {request.timeout or 0:g} s")
        except Stopped as stop:
            return Said("blocked", "", str(stop))
        except AuditError:
            raise
        except PinfoldError as error:
            return Said("failed", "", str(error))

    @asynccontextmanager
    async def _using(self, key: str) -> AsyncIterator[Member]:
        if (task := self._turns.get(key)) and (task.cancelling() or task.done()):  # it was given up a moment ago
            while key in self._turns:
                await asyncio.sleep(0.005)
        member = self._member(key)
        if key in self._busy:
            raise ConfigError(f"{key} is in the middle of a turn; wait for it")
        self._busy.add(key)
        try:
            yield member
        finally:
            self._busy.remove(key)

    def _member(self, key: str) -> Member:
        if key not in self._members:
            raise ConfigError(f"no open agent has the key {key}; open it first")
        return self._members[key]

    def _require_room(self, request: Open) -> None:
        if len(self._members) >= MAX_OPEN or len(self._journal.progress["agents"]) >= MAX_KEYS:
            raise ConfigError(f"a run may have {MAX_KEYS:,} agents, {MAX_OPEN} of them open at once; close some")
        if self._journal.spec.confined:
            gate = self._means.root._gate
            given = {name: value for name, value in _choices(request).items() if value is not None}
            verdict = gate.governance.authority.judge_tool("agent.spawn", given).verdict
            if not gate.toolbox.admits("agent.spawn") or verdict is not Verdict.ALLOW:
                raise ConfigError("a confined workflow opens agents only where the tool agent.spawn is allowed")

    async def _child(self, kind: type[Child], request: Open) -> Child:
        self._require_room(request)
        root = self._means.root
        # A path would have this process read a file that no read rule has judged.
        if request.agent and self._journal.spec.confined and is_path(request.agent):
            raise ConfigError("a confined workflow gives an agent by its name, and never as a file")
        agent = None if request.agent is None else compiled(request.agent, root._governance.workspace)
        member, session_id = kind(self._means, request), derived_id(self._journal.line, request.key)
        member.session = await member.held.enter_async_context(
            open_child(root, agent=agent, mode=request.mode, tools=request.tools, session_id=session_id, warm_up=False)
        )
        return member

    async def _foreign(self, request: Open, original: str) -> Foreign:
        if self._journal.spec.confined:
            raise ConfigError(
                f"{request.runtime} has a server and a key of its own, which a confined workflow may not use"
            )
        if request.agent or request.tools is not None:
            raise ConfigError(f"{request.runtime} has its own tools and no definition; leave out agent and tools")
        if request.mode == "explore":
            raise ConfigError(
                f'explore mode has no network, so {request.runtime} could not reach its model; use "plan"'
            )
        self._require_room(request)
        from pinfold.session.modes import mode_ceiling
        from pinfold.workflows.harnesses.driver import open_harness

        assert request.runtime != "pinfold"
        root, member = self._means.root, Foreign(self._means, request)
        known = {**self._journal.earlier_agents, **self._journal.progress["agents"]}.get(request.key, {})
        earlier = known["session"] if known.get("runtime") == request.runtime else ""
        member.harness = await member.held.enter_async_context(
            open_harness(
                request.runtime,
                workspace=root._governance.workspace,
                policies=root._governance.policies,
                ceilings=mode_ceiling(request.mode or "work"),
                on_ask=root._on_ask,
                resume=earlier or original,
                fork=bool(original and not earlier),
                parent=root,
            )
        )
        return member

    def _admit(self, key: str, member: Member) -> str:
        self._members[key] = member
        self._remember(key, member)
        how = {Borrowed: "borrowed", Fork: "forked"}.get(type(member), "opened")
        self._journal.say("agent", f"{key}: {how} {member.session_id}".rstrip())
        return member.session_id

    def _remember(self, key: str, member: Member) -> None:
        agents = self._journal.progress["agents"]
        entry = {"session": member.session_id, "runtime": member.opened_as.runtime if member.opened_as else "pinfold"}
        if agents.get(key) != entry:
            self._journal.save(agents={**agents, key: entry})

    def _none(self, key: str, why: str) -> str | None:
        self._journal.say("warning", f"{key}: there is no calling session to be had: {why}")
        return None


def _choices(request: Open) -> dict[str, Any]:
    foreign = None if request.runtime == "pinfold" else request.runtime
    return {"agent": request.agent, "mode": request.mode, "tools": request.tools, "runtime": foreign}
