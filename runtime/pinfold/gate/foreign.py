"""Judge and record a call that another program will run, or not, by itself."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple, cast

from pinfold.base.redaction import Redactor
from pinfold.base.supplied import Traits
from pinfold.gate import wording
from pinfold.gate.judgement import Judgement, grounds, judge
from pinfold.gate.ledger import Ledger
from pinfold.gate.taint import Taint
from pinfold.tools.call import Call, Touch
from pinfold_authority.paths import escape, within
from pinfold_authority.policy import parse_policy
from pinfold_authority.tables import BUILT_IN
from pinfold_authority.verdicts import Decision, Kind, Verdict
from pinfold_sandbox.places import PRIVATE_HOME
from pinfold_sandbox.survey import Setting, Survey
from pinfold_sandbox.view import View

Targets = tuple[tuple[Kind, str], ...]


class ForeignCall(NamedTuple):
    """Another agent's call, in the terms of our nearest tool."""

    name: str
    given: Mapping[str, object]
    targets: Targets = ()
    traits: Traits = Traits()
    inert: bool = False  # it touches nothing but that agent's own state, so it is allowed unless a rule objects
    fault: str = ""  # why it could not be read
    effect: str = "none"  # it does nothing in a sandbox of ours

    def arguments(self) -> dict[str, object]:
        return dict(self.given)

    def touches(self) -> list[Touch]:
        return [Touch(kind, target) for kind, target in self.targets]


class Ruling(NamedTuple):
    verdict: str
    reason: str


class _HostView(View):
    """For a program with no sandbox, whose /tmp and home are the host's."""

    def __init__(self, home: str) -> None:
        super().__init__({}, ())
        self._home = home

    def resolve(self, path: str, read_link: object = None) -> str:
        if within(path, PRIVATE_HOME):  # where authority takes a command's `~` to be
            path = self._home + path[len(PRIVATE_HOME) :]
        found = super().resolve(path)
        return os.path.realpath(path) if found.startswith("/proc/") and "/root/" in f"{found}/" else found


class _Unsurveyed(NamedTuple):
    """As much of a survey as judging needs. No mounts are worked out, so a command is taken to see every file."""

    setting: Setting

    def resolve(self, path: str) -> str:
        return self.setting.view.resolve(path)

    def mounted_access(self, *_: object) -> str:
        return "read"


class ForeignGate:
    def __init__(self, ledger: Ledger, taint: Taint, redactor: Redactor, *, confined: bool) -> None:
        self._ledger, self._taint, self._redactor, self._confined = ledger, taint, redactor, confined

    async def rule(self, call: ForeignCall, report: Mapping[str, str], opened: Targets = ()) -> Ruling:
        """`report` says who told of the call, and under what names. `opened` was approved for the whole run.

        Raises PinfoldError if the call cannot be judged or recorded, and then it must not run.
        """
        setting, call_id = self._ledger.setting(), os.urandom(8).hex()
        if not self._confined:
            setting = setting._replace(view=_HostView(setting.authority.facts.home))
        # Judging reads no more of either than these have. Nothing here runs a call or mounts a file.
        survey, judged = cast(Survey, _Unsurveyed(setting)), cast(Call, call)
        try:
            if call.fault:
                raise ValueError(call.fault)
            judgement = self._taint.weigh(judge(judged, survey), call.traits, call.given)
            amended = (_amended(each, call, judgement, opened) for each in judgement.decisions)
            decisions = [_left_to_sandbox(each, judgement) if self._confined else each for each in amended]
            judgement = judgement._replace(decisions=decisions)
        except ValueError as error:
            refusal = Decision(Verdict.DENY, "arguments", "gate", str(error), "tool", call.name)
            judgement = Judgement(setting, survey.resolve, [refusal], tainted=setting.authority.tainted)
        decision = judgement.decision
        # We never learn how an ask was answered, so it is recorded, and taints, like a call that runs.
        may_run = decision.verdict is not Verdict.DENY
        await self._ledger.intent(
            call_id,
            call.name,
            call.given,
            judgement.decisions,
            (),
            runs=may_run,
            tainted=judgement.tainted,
            reported={**report, "confined": self._confined},
            **grounds(judged, judgement),
        )
        if may_run:
            self._taint.notice(judged, judgement, survey)
        asks = "; ".join(map(wording.describe, judgement.asks[:5]))
        said = f"Pinfold asks for approval: {asks}" if may_run else f"Pinfold: {wording.refusal(decision, '')}"
        return Ruling(decision.verdict.value, "" if decision.verdict is Verdict.ALLOW else self._redactor.text(said))


def _amended(decision: Decision, call: ForeignCall, judgement: Judgement, opened: Targets) -> Decision:
    if decision.verdict is not Verdict.ASK:
        return decision
    authority, resolve = judgement.setting.authority, judgement.resolve
    if decision.second_person:
        reason = f"{decision.reason}; it needs a second person, whom a hook cannot ask"
        return decision._replace(verdict=Verdict.DENY, reason=reason)
    if call.inert and decision.kind == "tool" and _is_only_built_in(decision, judgement):
        reason = "it touches only the agent's own state"
        return decision._replace(verdict=Verdict.ALLOW, rule=f'tool.allow "{call.name}"', reason=reason)
    if decision.kind in ("read", "write"):
        places = (resolve(authority.absolute(path)) for kind, path in opened if kind in ("write", decision.kind))
        if any(within(decision.target, place) for place in places):
            return decision._replace(verdict=Verdict.ALLOW, reason="it was approved when the program was started")
    return decision


def _left_to_sandbox(decision: Decision, judgement: Judgement) -> Decision:
    """No answer could open or close anything in there, and an agent with no one to ask would only give up the call."""
    if decision.verdict is Verdict.ASK and (decision.by_taint or _is_only_built_in(decision, judgement)):
        reason = "no policy file objects, so it is left to the sandbox"
        return decision._replace(verdict=Verdict.ALLOW, reason=reason, by_taint=False)
    return decision


def _is_only_built_in(ask: Decision, judgement: Judgement) -> bool:
    """Of two asks the built-in one is named, so a ceiling's may lie behind it. No grant would lift that."""
    if ask.layer != BUILT_IN or ask.kind == "shell":
        return False
    pattern = escape(ask.target) if ask.kind in ("read", "write") else ask.target
    try:
        grant = parse_policy(f"{ask.kind}.allow = [{json.dumps(pattern, ensure_ascii=False)}]", BUILT_IN)
        return judgement.setting.authority.would_allow(grant, [ask], judgement.resolve)
    except ValueError:  # no rule could name it
        return False
