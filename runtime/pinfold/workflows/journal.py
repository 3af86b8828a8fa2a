"""The writer of one run's record: its lease, its log and its stages."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.gate.gate import Gate
from pinfold.store.database import Database
from pinfold.store.ownership import owning
from pinfold.store.taint import add_taint, load_taint
from pinfold.store.work import Item, Lease, State
from pinfold.store.workflows import Runs, RunSpec
from pinfold.workflows.requests import cleaned

MAX_LINES, MAX_STAGES, MAX_OPEN_STAGES = 10_000, 10_000, 128
MAX_STORED = 256 << 20  # characters, in all
_LONGEST = 8_000

Watcher = Callable[[str, str], object]  # is given the kind and the text of each entry of the log


class Rulings(NamedTuple):
    """What a person says of the stages of the run that is continued."""

    redo: Collection[str] = ()
    done: Mapping[str, Any] = MappingProxyType({})  # each with its result


class Journal:
    def __init__(
        self, gate: Gate, run_id: str, spec: RunSpec, owed: bool, rulings: Rulings, watcher: Watcher | None
    ) -> None:
        """With `owed`, the calling session will be told how the run ended, whatever becomes of this process."""
        self._gate, self.id, self.spec, self._watcher = gate, run_id, spec, watcher
        self._open: dict[str, Lease] = {}
        self._begun: set[str] = set()
        self._lines = self._stored = 0
        self._kept: tuple[str, ...] = ()
        self.progress: dict[str, Any] = {"agents": {}}
        with ExitStack() as held:
            self._runs = runs = Runs(held.enter_context(closing(Database())))
            self.line = runs.line_of(spec.continues) if spec.continues else run_id
            try:
                held.enter_context(owning(f"workflow-{self.line}"))
            except PinfoldError:
                raise ConfigError(f"run {spec.continues} or its sequel is still going; wait, or stop it") from None
            earlier = [runs.get(each) for each in runs.in_line(self.line)]
            self._recall({stage.title: stage for run in earlier for stage in runs.stages.children(run.id)}, rulings)
            self.earlier_agents = {k: v for run in earlier for k, v in run.progress.get("agents", {}).items()}
            gate.taint.keep()
            gate.taint.inherit(load_taint(self.line).sources)  # recorded results may hold outside content
            gate.record("workflow", sync=True, run=run_id, state="running", file=spec.file, confined=spec.confined)
            stored = spec._replace(arguments=self._clean(spec.arguments), event=self._clean(spec.event))
            lease = runs.begin(run_id, self.line, Path(spec.file).stem, stored, spec.session if owed else "")
            held.callback(lease.release)
            self._item = lease.item
            self.keep_taint()
            self.close = held.pop_all().close

    def _recall(self, stages: Mapping[str, Item], rulings: Rulings) -> None:
        if unknown := sorted({*rulings.redo, *rulings.done} - set(stages)):
            raise ConfigError(f"no stage named {unknown[0]} is recorded; see `pinfold runs show`")
        if both := sorted(set(rulings.redo) & set(rulings.done)):
            raise ConfigError(f"the stage {both[0]} has both --redo and --done; choose one")
        kept = {name: stage for name, stage in stages.items() if name not in rulings.redo}
        self._cut_off = {name for name, stage in kept.items() if stage.state in ("lost", "cancelled")}
        self._results = {name: stage.progress["result"] for name, stage in kept.items() if stage.state == "succeeded"}
        self._results |= {name: self._clean(result) for name, result in rulings.done.items()}

    def keep_taint(self) -> None:
        """Call this before anything that may hold outside content is stored."""
        if (sources := self._gate.taint.sources) != self._kept:
            add_taint(self.line, sources)
            self._kept = sources

    def save(self, **changes: Any) -> None:
        self.keep_taint()
        self.progress |= changes
        self._runs.work.save(self._item, self.progress)

    def say(self, kind: str, text: str) -> None:
        """For the entries that can be dropped once there are too many."""
        self._lines += 1
        if self._lines <= MAX_LINES:
            self.write(kind, text)
        elif self._lines == MAX_LINES + 1:
            self.write("log", f"The log has reached {MAX_LINES:,} lines; only turns and stages are added from here.")

    def write(self, kind: str, text: str, /, **data: Any) -> None:
        self.keep_taint()
        text, data = self._clean(text)[:_LONGEST], self._clean(data)
        if kind != "end":
            self.charge(text, data)
        self._runs.write(self.id, kind, text, data)
        if self._watcher:
            self._watcher(kind, text)

    def begin_stage(self, name: str, repeatable: bool) -> dict[str, Any]:
        if name in self._begun:
            raise ConfigError(f"this run has a stage named {name} already; give each its own name")
        if len(self._begun) >= MAX_STAGES or len(self._open) >= MAX_OPEN_STAGES:
            raise ConfigError(f"a run may have {MAX_STAGES:,} stages, {MAX_OPEN_STAGES} of them at once; use fewer")
        stages, reused, result = self._runs.stages, name in self._results, self._results.get(name)
        if name in self._cut_off and not reused:
            cut = f"the stage {name} was cut off, so what it did is unknown"
            if not repeatable:
                word = shlex.quote(name)
                return {"stop": f"{cut}; check its effects, then pass --redo {word} or --done {word} RESULT"}
            self.write("stage", f"{cut}; it is done again", name=name)
        with self._runs.database.transaction():  # a crash must not make a reused stage look cut off
            self._open[name] = stages.lease(stages.add(os.urandom(8).hex(), name, {}, self.id))
            self._begun.add(name)
            if reused:
                self._end_stage(name, "succeeded", "", result=result, reused=True)
        self.write("stage", f"{name}: {'reused' if reused else 'begun'}", name=name)
        return {"stop": "", "reused": reused, "result": result}

    def finish_stage(self, name: str, result: Any) -> None:
        if name not in self._open:
            raise ConfigError(f"no stage named {name} is under way")
        self.charge(result)
        self.keep_taint()
        self._end_stage(name, "succeeded", "", result=result)
        self.write("stage", f"{name}: done", name=name)

    def drop_stage(self, name: str, cut: bool, reason: str) -> None:
        if name in self._open:
            self._end_stage(name, "cancelled" if cut else "failed", reason[:_LONGEST])
            if not cut:  # it may be tried again
                self._begun.discard(name)
            self.write("stage", f"{name}: {'cut off' if cut else reason}", name=name)

    def end(self, status: str, reason: str, **progress: Any) -> dict[str, Any]:
        """Returns the whole record."""
        self.keep_taint()
        reason = self._clean(reason)[:_LONGEST]
        for name in list(self._open):
            self._end_stage(name, "cancelled", "the run ended first")
        state: Any = "cancelled" if status == "stopped" else status
        self.progress |= {**progress, "stopped": status == "stopped"}
        with self._runs.database.transaction():  # whoever sees the end has the whole log
            self._runs.work.move(self._item, state, reason, progress=self.progress)
            self.write("end", f"{status}{reason and ': '}{reason}", status=status)
        self._gate.record("workflow", run=self.id, state=status, reason=reason)
        return self._runs.record(self.id)

    def _end_stage(self, name: str, state: State, reason: str, **progress: Any) -> None:
        lease = self._open.pop(name)
        try:
            self._runs.stages.move(lease.item, state, reason, progress=progress)
        finally:
            lease.release()

    def charge(self, *stored: object) -> None:
        """Count what is about to be stored, here or in an agent's history."""
        self._stored += len(repr(stored)) + 1000  # so that many small ones count too
        if self._stored > MAX_STORED:
            raise PinfoldError(f"the run's record has reached {MAX_STORED >> 20} MiB; keep large results in files")

    def _clean(self, value: Any) -> Any:
        try:
            return cleaned(value, self._gate.redactor.text)
        except ValueError as error:
            raise ConfigError(f"this cannot be recorded: {error}; pass only what JSON can carry") from None
