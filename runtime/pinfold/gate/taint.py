"""What outside content a session has taken in, and what that means for each call."""

import contextlib
import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pinfold.base.errors import PinfoldError
from pinfold.base.redaction import Redactor
from pinfold.base.supplied import Traits
from pinfold.base.text import one_line, well_formed
from pinfold.gate.governance import Governance
from pinfold.gate.judgement import Glance, Judgement
from pinfold.gate.ledger import Ledger
from pinfold.settings import locations
from pinfold.tools.call import Call
from pinfold_authority.authority import Authority
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.survey import Survey

if TYPE_CHECKING:
    from pinfold.gate.taint_trees import TreeTaint

MAX_SOURCES = 32
NAMED = "the rule allows this, and the user's own prompt named where it goes"
_MAX_SOURCE, _MAX_PROMPT, _MAX_PROMPTS = 240, 1 << 16, 64
_SHOWN = 3


def let_through(judgement: Judgement, reason: str) -> Judgement:
    """Undo what taint alone did. Any other ask stands."""
    decisions = [
        each._replace(verdict=Verdict.ALLOW, reason=reason, by_taint=False) if each.by_taint else each
        for each in judgement.decisions
    ]
    return judgement._replace(decisions=decisions)


def vouched_for(
    authority: Authority, decisions: Sequence[Decision], named: Collection[tuple[str, str]], sends: bool
) -> bool:
    """Did taint hold something back, did the user name all of that, and does policy let a name count here?"""
    held = [(each.kind, each.target) for each in decisions if each.by_taint]
    if not held or not all(each in named for each in held):
        return False
    sends = sends or any(each.kind == "net" for each in decisions)
    return authority.honours_named_destinations if sends else authority.honours_named_changes


class Taint:
    def __init__(self, governance: Governance, ledger: Ledger, session_id: str, redactor: Redactor) -> None:
        self._governance, self._ledger, self._session_id = governance, ledger, session_id
        self._redactor = redactor
        self._prompts: list[str] = []
        self._kept = False
        self._turn = threading.Lock()  # a user's tool may call `take_in` from its own thread

    @property
    def sources(self) -> tuple[str, ...]:
        return self._governance.taint

    @property
    def prompts(self) -> tuple[str, ...]:
        """What the user themselves has said in this session."""
        return tuple(self._prompts)

    def take_in(self, source: str) -> None:
        """Call this before the content goes anywhere. If it raises, the content must not."""
        source = one_line(well_formed(self._redactor.text(source))).strip()[:_MAX_SOURCE] or "an unnamed source"
        with self._turn:
            if source not in self.sources and len(self.sources) < MAX_SOURCES:
                self._store([source], [])
                self._ledger.record("taint", source=source)
                self._adopt(source)

    def hear(self, prompt: str) -> None:
        """Note the user's own words, and no one else's: the destinations in them may need no approval."""
        prompt = self._redactor.text(prompt)
        if len(prompt) > _MAX_PROMPT:  # between words, since half of an address is another address
            prompt = " ".join(prompt[:_MAX_PROMPT].split()[:-1])
        if prompt not in self._prompts:
            self._store([], [prompt])
            self._prompts = [*self._prompts, prompt][-_MAX_PROMPTS:]

    def inherit(self, sources: Iterable[str], prompts: Iterable[str] = ()) -> None:
        for source in sources:
            self.take_in(source)
        for prompt in prompts:
            self.hear(prompt)

    def recall(self) -> None:
        """Take up where a stored session of this id left off."""
        self._guard_trees()
        if os.path.lexists(locations.state_path() / "store.db"):
            try:
                self._load(always=False)
            except PinfoldError:  # calls need no store, so they go on, with the worst assumed
                self.take_in("whatever the store records of this session, which could not be read")

    def keep(self) -> None:
        """Store everything, now and from now on, since the session is about to leave a history or a log."""
        if not self._kept:
            self._load(always=True)

    def store_under(self, other_id: str) -> None:
        """From now on, what is taken in is stored with `other_id`, and the session's own record stays as it is."""
        self._session_id = other_id

    def close(self) -> None:
        """For when no sandbox is left. Whatever fails here is safe as it stands, and a later session tidies up."""
        with contextlib.suppress(PinfoldError):
            if self._governance.bounds.trees:
                self._trees.end_writing()
            if self._kept and self._prompts:
                from pinfold.store.taint import drop_stray_prompts

                drop_stray_prompts(self._session_id)

    def notice(self, call: Call, judgement: Judgement, survey: Survey | Glance) -> None:
        """Take in whatever this call can bring. Files come and go, so this is done both before it runs and after."""
        self._guard_trees()  # a change of mode can make a tree writable
        if call.traits.outside:
            hosts = ", ".join(each.target for each in judgement.decisions if each.kind == "net")
            self.take_in(f"{call.name} of {hosts}" if hosts else f"the result of {call.name}")
        if call.name == "job.show":
            from pinfold.store.taint import job_sources

            self.inherit(job_sources(self._session_id, str(call.arguments()["id"])))
        patterns, trees = judgement.setting.authority.outside_paths(), self._governance.bounds.trees
        if not (patterns or trees):
            return
        from pinfold.gate.taint_reach import Reach

        reach = Reach.of(call, judgement, survey)
        how = "a command that could read " * reach.command
        for place in filter(None, map(reach.marked_by, patterns)):
            self.take_in(f"{how}{place}, which policy marks as outside")
        for tree in trees:
            if not self.sources and reach.takes_in_tree(tree.at):
                for path, source in self._trees.marked(tree):
                    if reach.takes_in_file(path):
                        self.take_in(f"{how}{path}, written after {source.rpartition(', written after ')[2]}")
                        break

    def weigh(self, judgement: Judgement, traits: Traits, arguments: Mapping[str, object]) -> Judgement:
        """Let through what the user named, and say in every other ask which input lies behind it."""
        authority = judgement.setting.authority
        if not authority.tainted:
            return judgement
        from pinfold.gate.taint_names import destinations_of

        judgement = judgement._replace(tainted=True, named=self._named(judgement, traits, arguments))
        destinations = destinations_of(arguments, traits.destinations)
        if vouched_for(authority, judgement.decisions, judgement.named, traits.sends):
            judgement = let_through(judgement, NAMED)
        outward: dict[tuple[str, str], tuple[str, ...]] = {
            (each.kind, each.target): ("tainted", *(sorted(destinations) if each.kind == "tool" else ()))
            for each in judgement.asks
            if each.by_taint or authority.reaches_out(each, traits.changes or traits.sends)
        }

        def explained(decision: Decision) -> Decision:
            if decision.verdict is not Verdict.ASK or (decision.kind, decision.target) not in outward:
                return decision
            lead = "it would be allowed, but" if decision.by_taint else f"{decision.reason}; also,"
            return decision._replace(reason=f"{lead} this session has taken in outside content: {self._summary()}")

        return judgement._replace(decisions=[*map(explained, judgement.decisions)], outward=outward)

    def _named(
        self, judgement: Judgement, traits: Traits, arguments: Mapping[str, object]
    ) -> tuple[tuple[str, str], ...]:
        """The parts of a call that reach out to where the user said, whatever policy makes of that."""
        from pinfold.gate.taint_names import Names, destinations_of, links_in

        authority = judgement.setting.authority
        names, destinations = Names(self._prompts), destinations_of(arguments, traits.destinations)

        def is_named(decision: Decision) -> bool:
            if decision.kind == "net":
                return names.host(decision.target)
            if decision.kind == "write":
                return names.path(decision.target, authority.facts.home)
            return bool(destinations) and all(map(names.value, (*destinations, *links_in(arguments))))

        judged = (each for each in judgement.decisions if self._prompts and each.verdict is not Verdict.DENY)
        outward = (each for each in judged if authority.reaches_out(each, traits.changes or traits.sends))
        return tuple(dict.fromkeys((each.kind, each.target) for each in outward if is_named(each)))

    def _summary(self) -> str:
        """The first source and the latest ones."""
        sources = self.sources
        if len(sources) > _SHOWN:
            sources = (sources[0], f"{len(sources) - _SHOWN} more", *sources[1 - _SHOWN :])
        return "; ".join(sources)

    @cached_property
    def _trees(self) -> "TreeTaint":
        from pinfold.gate.taint_trees import TreeTaint

        return TreeTaint()

    def _guard_trees(self, source: str = "") -> None:
        if (trees := self._governance.bounds.trees) and (sources := self.sources or (source,))[0]:
            self._trees.begin_writing(trees, sources[0])

    def _adopt(self, source: str) -> None:
        self._guard_trees(source)
        self._governance.take_in(source)

    def _load(self, always: bool) -> None:
        from pinfold.store.taint import add_taint, load_taint

        stored, sources, prompts = load_taint(self._session_id), self.sources, self._prompts
        for source in stored.sources:
            if source not in self.sources and len(self.sources) < MAX_SOURCES:
                self._adopt(source)
        self._prompts = list(dict.fromkeys((*stored.prompts, *prompts)))[-_MAX_PROMPTS:]
        if always or stored.lasting:
            if sources or prompts:
                add_taint(self._session_id, sources, prompts)
            self._kept = True

    def _store(self, sources: list[str], prompts: list[str]) -> None:
        if self._kept:
            from pinfold.store.taint import add_taint

            add_taint(self._session_id, sources, prompts)
