"""Keep a session's sandbox warm, and true to policy: checked before each call, and rebuilt when it no longer is."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from pinfold_authority.limits import Limits
from pinfold_authority.paths import within
from pinfold_sandbox.berth import Berth
from pinfold_sandbox.doors import Egress
from pinfold_sandbox.guard import Guard
from pinfold_sandbox.limits.limiter import Limiter
from pinfold_sandbox.review import is_granted, review
from pinfold_sandbox.sandbox import PathChangedError, Sandbox
from pinfold_sandbox.scratch import Scratch
from pinfold_sandbox.survey import Blueprint, Opening, Setting, Survey
from pinfold_sandbox.unreviewed import Unreviewed

_REBUILT = "The sandbox was rebuilt, since its policy or a protected path changed; any background commands were ended."
_PLAIN: frozenset[Opening] = frozenset()


class Needs(NamedTuple):
    """What one call needs of its sandbox. Paths are resolved, and have been judged."""

    openings: frozenset[Opening] = _PLAIN
    creates: tuple[str, ...] = ()  # files that it writes, or folders if they end in a slash
    removes: tuple[str, ...] = ()
    changes_files: bool = True


class Keeper:
    """One sandbox serves ordinary calls. A call that was approved beyond the plan gets another, beside it."""

    def __init__(self, scratch: Scratch, egress: Egress | None, session_id: str, *, watch: bool) -> None:
        self._scratch = scratch
        self._egress = egress
        self._session_id = session_id
        self._watch = watch
        self._survey: Survey | None = None
        self._guard: Guard | None = None
        self._record: Unreviewed | None = None
        self._limiters: dict[Limits, Limiter] = {}
        self._berths: dict[frozenset[Opening], Berth] = {}
        self._retired: set[Berth] = set()
        self._turn = asyncio.Lock()
        self._untold: list[str] = []  # notes for the next call
        self._writers: list[Needs] = []
        self._unreviewed = False  # something may have been written since the guard last looked
        self._reviewed: Survey | None = None  # how things stood then
        self._used: list[Blueprint] = []  # the sandboxes that have run since

    def survey(self, setting: Setting) -> Survey:
        """How things stand now."""
        survey = self._survey
        if survey is None or survey.setting is not setting or survey.stale():
            self._scratch.create()
            old, survey = survey, Survey(setting, watch=self._watch)
            self._survey = survey
            if old:
                old.close()
        return survey

    def warm(self) -> Sandbox | None:
        """The sandbox in which a server would be running."""
        berth = self._berths.get(_PLAIN) or next(iter(self._berths.values()), None)
        return berth.sandbox if berth else None

    def limiter(self, limits: Limits, workspace: str = "") -> Limiter:
        """Raises SandboxError once the session has been stopped, so that none of its later calls runs.

        `workspace` names the session's, for when nothing has been surveyed.
        """
        for each in self._limiters.values():
            each.require_lease()
        if limits not in self._limiters:
            workspace = self._survey.setting.authority.facts.workspace if self._survey else workspace
            self._limiters[limits] = Limiter(limits, self._scratch.tmp, os.environ, self._session_id, workspace)
        return self._limiters[limits]

    def limiters(self) -> list[Limiter]:
        return list(self._limiters.values())

    def limits_hit(self, exit_code: int | None, output: str) -> list[str]:
        return [line for limiter in self._limiters.values() for line in limiter.explain(exit_code, output)]

    async def drain(self, sandbox: Sandbox) -> None:
        """Let the connections of a command that has ended finish, so that its result can tell of them."""
        for berth in [each for each in self._berths.values() if each.sandbox is sandbox]:
            await berth.doors.drain(0.02 if sandbox.background or berth.users > 1 else 0.25)

    @contextlib.asynccontextmanager
    async def use(self, survey: Survey, needs: Needs, notes: list[str]) -> AsyncIterator[Sandbox]:
        """Lend a sandbox for one call, given a fresh survey. What the caller should know is added to `notes`."""
        waited = self._turn.locked()
        guarded = needs.changes_files and not survey.setting.stage  # staged files are guarded when they are applied
        async with self._turn:
            notes += self._untold
            self._untold.clear()
            if guarded and not self._guard:
                self._begin_guarding(self.survey(survey.setting) if waited else survey, notes)
            if self._unreviewed and not self._writers:
                self._review(survey.setting, notes)
            if await self._make_room(survey, needs, notes) or waited or notes:
                survey = self.survey(survey.setting)
            openings = _openings(survey, needs)
            for key, old in list(self._berths.items()):
                blueprint = survey.blueprint(key)
                if old.sandbox.intact() and (old.blueprint is blueprint or old.blueprint == blueprint):
                    old.blueprint = blueprint
                else:
                    await self._retire(key, notes)
            berth = self._berths.get(openings) or await self._start(survey, openings, notes)
            berth.users += 1
            berth.idle.clear()
        try:
            if guarded:
                self._begin_writing(survey, needs, berth)
            yield berth.sandbox
        finally:
            berth.users -= 1
            if not berth.users:
                berth.idle.set()
            notes += berth.sandbox.take_notices()
            try:
                await self._close_idle()
            finally:
                if needs in self._writers:
                    self._end_writing(survey, needs, notes)

    async def share_stage(self, setting: Setting) -> None:
        """Turn the stage into a copy, which other sessions' sandboxes can mount beside ours as an overlay cannot be."""
        async with self._turn:
            await self._vacate_overlay(setting, self._untold)
            if setting.stage:
                setting.stage.become_copy()

    async def close(self) -> list[str]:
        """End every sandbox. Returns what had to be put right after background commands."""
        notes: list[str] = []
        with contextlib.ExitStack() as last:
            last.callback(self._scratch.close)
            last.callback(self._forget_survey)
            if self._record:
                last.callback(self._record.close)
            for limiter in self._limiters.values():
                last.callback(limiter.close)
            self._retired.update(self._berths.values())
            self._berths.clear()
            while self._retired:
                await self._retired.pop().close()
            if self._survey and self._record and self._unreviewed:
                self._review(self._survey.setting, notes)
                self._record.settle()
        return notes

    def _forget_survey(self) -> None:
        if survey := self._survey:
            self._survey = None
            survey.close()

    async def _make_room(self, survey: Survey, needs: Needs, notes: list[str]) -> bool:
        """Only what exists can be mounted, so a permitted file in a folder that is not writable is made here."""
        setting = survey.setting
        missing = [
            path
            for path in needs.creates
            if path.startswith("/")
            and not path.startswith(("/dev/", "/proc/", "/sys/"))
            and survey.mounted_access(path.rstrip("/"), needs.openings) != "write"
            and not os.path.lexists(setting.view.on_host(path.rstrip("/")))
        ]
        for path in missing:
            if setting.stage and within(path, setting.authority.facts.workspace):
                await self._vacate_overlay(setting, notes)
                with contextlib.suppress(OSError):
                    setting.stage.create(path)
            else:
                _create(setting.view.on_host(path))
        return bool(missing)

    async def _retire(self, key: frozenset[Opening], notes: list[str]) -> None:
        """Calls that are running in it may finish; background commands may not."""
        if berth := self._berths.pop(key, None):
            self._retired.add(berth)
            if berth.sandbox.had_background:
                notes.append(_REBUILT)
            notes += berth.sandbox.take_notices()
            for process in berth.sandbox.background:
                await process.end()

    async def _vacate_overlay(self, setting: Setting, notes: list[str]) -> None:
        """An overlay must never be mounted twice, nor its layers changed while it is."""
        if setting.stage and setting.stage.mode == "overlay":
            for key in list(self._berths):
                await self._retire(key, notes)
            for berth in list(self._retired):
                if berth.users:
                    await berth.idle.wait()
                await berth.close()
                self._retired.discard(berth)

    async def _close_idle(self) -> None:
        for key, berth in list(self._berths.items()):
            if key and not (berth.users or berth.sandbox.background):
                self._retired.add(self._berths.pop(key))
        for berth in [each for each in self._retired if not each.users]:
            await berth.close()
            self._retired.discard(berth)

    async def _start(self, survey: Survey, openings: frozenset[Opening], notes: list[str], tries: int = 3) -> Berth:
        await self._vacate_overlay(survey.setting, notes)
        blueprint = survey.blueprint(openings)
        limiter = self.limiter(blueprint.plan.limits)
        try:
            self._berths[openings] = await Berth.start(blueprint, survey.setting, self._scratch, limiter, self._egress)
        except PathChangedError:
            if tries == 1:
                raise
            survey.expire()
            return await self._start(self.survey(survey.setting), openings, notes, tries - 1)
        return self._berths[openings]

    def _begin_guarding(self, survey: Survey, notes: list[str]) -> None:
        """First see to what a killed session planted, which would otherwise pass for the user's own from now on."""
        facts = survey.setting.authority.facts
        new_guard = partial(Guard, facts.workspace, facts.home, self._scratch.aside)
        record = Unreviewed(self._scratch.unreviewed, facts.workspace)
        notes += record.take_over(new_guard, [*survey.repositories], partial(is_granted, survey))
        self._guard, self._record = new_guard(), record

    def _begin_writing(self, survey: Survey, needs: Needs, berth: Berth) -> None:
        assert self._guard and self._record
        if not self._unreviewed:
            self._guard.before(survey.repositories, survey.links)
            self._reviewed, self._used = survey, []
        self._used.append(berth.blueprint)
        self._writers.append(needs)
        self._unreviewed = True
        self._record.owe(self._guard, self._opened(), self._used)

    def _end_writing(self, survey: Survey, needs: Needs, notes: list[str]) -> None:
        assert self._record
        try:
            self._review(survey.setting, notes)
        finally:
            self._writers.remove(needs)
            self._unreviewed = bool(self._writers) or any(each.sandbox.background for each in self._berths.values())
        if not self._unreviewed:
            self._record.settle()

    def _opened(self) -> list[str]:
        granted = (*(needs.openings for needs in self._writers), *self._berths)
        return [each.path for openings in granted for each in openings if each.access == "write"]

    def _review(self, setting: Setting, notes: list[str]) -> None:
        assert self._guard and self._reviewed
        notes += review(self._guard, self._reviewed, lambda: self.survey(setting), self._opened(), self._used)
        self._reviewed = self._survey
        self._used = [berth.blueprint for berth in (*self._berths.values(), *self._retired)]


def _openings(survey: Survey, needs: Needs) -> frozenset[Opening]:
    # Removing a name is a write to its folder. Only the executor acts in such a call, and on that name alone.
    folders = map(os.path.dirname, needs.removes)
    openings = needs.openings.union(
        Opening("write", each) for each in folders if survey.mounted_access(each) != "write"
    )
    return openings if openings and survey.blueprint(openings) != survey.blueprint(_PLAIN) else _PLAIN


def _create(path: str) -> None:
    """Make an empty file, or a folder, on the host without following a link."""
    *folders, name = path.split("/")[1:]
    with contextlib.ExitStack() as opened, contextlib.suppress(OSError):  # the call itself will report a failure
        fd = os.open("/", os.O_PATH)
        opened.callback(os.close, fd)
        for folder in folders:
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, dir_fd=fd)
            fd = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            opened.callback(os.close, fd)
        if name:
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=fd))
