"""Draft the narrowest grants under which recorded calls would have run with no ask."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pinfold.analysis import drafts
from pinfold.analysis.off_limits import OffLimits
from pinfold.analysis.recorded import CONNECTION, Call, Touch, endpoint, texts
from pinfold.base.redaction import MASK
from pinfold.base.tool_names import covers
from pinfold.gate.governance import Governance
from pinfold.gate.judgement import judge_implied_tool
from pinfold_authority.authority import Authority, derive
from pinfold_authority.conditions import Condition, satisfied
from pinfold_authority.hosts import Endpoint, locality, parse_address
from pinfold_authority.paths import within
from pinfold_authority.policy import MAX_RULES, Policy, Rule
from pinfold_authority.shell.judge import analyse
from pinfold_authority.shell.words import HOLE
from pinfold_authority.verdicts import Decision, Kind, Verdict, strictest

_TAINT = (
    "after_taint: this holds even once a session has read outside content, which may carry instructions.",
    "Such instructions could use it with no ask. Remove after_taint to be asked then.",
)
_BY_ADDRESS = r'net\.deny "(?:loopback|private) addresses"'  # built in, and meant to be opened by a grant


class LeftOut(NamedTuple):
    kind: str
    target: str
    reason: str


class Draft(NamedTuple):
    sessions: list[str]
    rules: dict[Rule, list[str]]  # with the comments on each
    left_out: list[LeftOut]

    @property
    def text(self) -> str:
        heading = [
            f"Learned from {len(self.sessions)} session(s): {', '.join(self.sessions)}",
            "Nothing applies it. A session may have been misled, so read each rule, then name the file with --policy.",
        ]
        listed = [f"{each.kind} {drafts.shortened(each.target)}: {each.reason}" for each in self.left_out]
        return drafts.render(heading, self.rules, {}, {"Left out:": listed})


class _Need:
    def __init__(self, call: Call, how: str) -> None:
        self.call, self.how = call, how  # its first use
        self.count = 0
        self.objected = self.tainted = False
        self.tests: list[tuple[Condition, ...]] = []  # of the allow rules with a `when` that every use has met


def learn(calls: Sequence[Call], governance: Governance) -> Draft:
    """The draft adds to the policy that `governance` holds."""
    learner = _Learner(governance)
    for call in calls:
        learner.take(call)
    rules = learner.rules()
    return Draft(list(dict.fromkeys(call.field("session") for call in calls)), rules, [*learner.left_out.values()])


class _Learner:
    def __init__(self, governance: Governance) -> None:
        self._layers, self._resolve = governance.layers, governance.resolve
        self._clean = governance.authority
        self._tainted = self._clean.after_taint()
        self._off_limits = OffLimits(self._clean.facts, self._resolve)
        self._needs: dict[tuple[Kind, str], _Need] = {}
        self._forbidden: dict[tuple[Kind, str], str] = {}
        self._took_in: dict[str, str] = {}  # by session, the first call that would taint it though no record says so
        self.left_out: dict[tuple[str, str], LeftOut] = {}

    def take(self, call: Call) -> None:
        session, tool = call.field("session"), call.field("tool")
        if call.field("layer") in ("gate", "warden"):
            return
        if call.gap:
            self._leave("call", f"{tool} {call.field('call')}", call.gap)
        try:
            touches = list(self._touches(call))
            forbidden = {each[:2]: why for each in touches if (why := self._denial(each, call))}
        except ValueError as error:
            self._leave("call", f"{tool} {call.field('call')}", str(error))
            return
        # A connection counts with the call that made it, which is not held back by what it brings in itself.
        whole = (texts(call.record.get("during")) or [call.field("call")])[0]
        tainted = call.tainted or self._took_in.get(session, whole) != whole
        if not forbidden:  # otherwise the call will not run, so it needs nothing else either
            how = (
                "allowed" if call.field("verdict") == "allow" else "approved" if call.record.get("runs") else "refused"
            )
            for touch in touches:
                self._need(touch, call, f"{tool} was {how}", tainted and not self._vouched_for(touch, call, touches))
            # Older records know no taint, and what was refused then will run under the draft.
            if not (call.record.get("runs") and "tainted" in call.record) and self._would_taint(call, touches):
                self._took_in.setdefault(session, whole)
        for touch in call.ran_into:
            try:
                if why := self._denial(touch, call):
                    forbidden[touch[:2]] = why
                else:
                    self._need(touch, call, "a command's error message named it", tainted)
                    if self._would_taint(call, [touch]):
                        self._took_in.setdefault(session, whole)
            except ValueError as error:
                self._leave(touch.kind, touch.target, str(error))
        self._forbidden |= {key: why for key, why in forbidden.items() if not self._denied_by_arguments(*key, call)}
        for (kind, target), why in forbidden.items():
            self._leave(kind, target, why)

    def _vouched_for(self, touch: Touch, call: Call, touches: Sequence[Touch]) -> bool:
        """What the user named passes after taint under a plain rule, so `after_taint` would grant too much."""
        sends = "sends" in (call.declares or ()) or any(each.kind == "net" for each in touches)
        honoured = self._clean.honours_named_destinations if sends else self._clean.honours_named_changes
        return honoured and touch[:2] in (call.named or ())

    def _denied_by_arguments(self, kind: Kind, target: str, call: Call) -> bool:
        """Such a deny still stands beside a grant for the tool's other calls."""
        if kind != "tool" or self._judge(self._clean, kind, target, call).verdict is not Verdict.DENY:
            return False
        return self._clean.judge(kind, target, self._resolve)[0].verdict is not Verdict.DENY

    def _would_taint(self, call: Call, touches: Sequence[Touch]) -> bool:
        """Older records lack what a tool declares. Taking a Python tool for harmless then errs toward an ask."""
        tool = call.field("tool")
        if tool.startswith(("web.", "mcp.")) if call.declares is None else "outside" in call.declares:
            return True
        if tool.startswith("job."):  # a job's connections are its own
            return False
        marked = self._clean.outside_paths()
        places = [Endpoint.parse(each.target) for each in touches if each.kind == "net"]
        return any(
            self._clean.brings_outside_content(each.name or str(each.address), each.port) for each in places
        ) or any(pattern.covers(each.target) for each in touches if each.kind == "read" for pattern in marked)

    def _touches(self, call: Call) -> Iterator[Touch]:
        tool, deciding = call.field("tool"), call.field("rule")
        found = call.touched
        if found is None:
            asked = [*([Touch("shell", call.line)] if call.line is not None else []), *call.asked]
            asked += [Touch("tool", tool)] * (tool != CONNECTION)
            judged = [each for touch in asked for each in self._clean.judge(touch.kind, touch.target, self._resolve)]
            found = tuple(Touch(each.kind, each.target) for each in judged)
            if call.line is None and deciding.startswith(("read.", "write.")) and found[0].kind in ("read", "write"):
                found = (found[0]._replace(target=call.field("target")), *found[1:])  # as it resolved then
        for touch in found:
            if touch.target == call.field("target") and touch.verdict in ("", call.field("verdict")):
                touch = touch._replace(verdict=call.field("verdict"), rule=deciding)
            yield touch
        for address in texts(call.record.get("addresses")):
            if locality(parse_address(address)):  # a name alone does not open these
                yield Touch("net", endpoint(address, call.arguments.get("port")))

    def _denial(self, touch: Touch, call: Call) -> str:
        """Why this is never to be granted, if so."""
        now = self._judge(self._clean, touch.kind, touch.target, call)
        closed = now.verdict is not Verdict.ALLOW or touch.verdict == "deny"
        if closed and touch.kind in ("read", "write") and (why := self._off_limits.path(touch.kind, touch.target)):
            return why
        for rule, where in ((now.rule, f"in {now.layer}"), (touch.rule, "at the time")):
            if re.match(r"\w+\.deny ", rule) and not re.fullmatch(_BY_ADDRESS, rule):
                return f"denied by {rule} ({where})"
        if touch.verdict == "deny" and not touch.rule and now.verdict is Verdict.ALLOW and touch.kind != "shell":
            return "it was denied at the time, and the record does not say by which rule"
        return ""

    def _need(self, touch: Touch, call: Call, how: str, tainted: bool) -> None:
        target = touch.target
        if touch.kind == "net":
            place = Endpoint.parse(target)
            target = place._replace(name=None).text if place.address else place.text  # localhost opens by address
        need = self._needs.setdefault((touch.kind, target), _Need(call, how))
        if touch.kind == "tool":
            met = self._tests_met(target, call)
            need.tests = [each for each in need.tests if each in met] if need.count else met
        need.count += 1
        need.objected |= touch.verdict in ("ask", "deny")
        need.tainted |= tainted

    def _tests_met(self, tool: str, call: Call) -> list[tuple[Condition, ...]]:
        """A rule that only has to outlast taint must not lose the bounds that the user put on its arguments."""
        rules = (rule for grant in self._layers.grants for rule in grant.rules if rule.verdict is Verdict.ALLOW)
        bounded = (rule.when for rule in rules if rule.when and covers([rule.match], tool))
        return [when for when in bounded if satisfied(when, call.tested_arguments, broadly=False)]

    def rules(self) -> dict[Rule, list[str]]:
        wanted: dict[tuple[Kind, str], Rule] = {}
        for key, need in self._needs.items():
            now = self._judge(self._tainted if need.tainted else self._clean, *key)
            if key in self._forbidden or (now.verdict is Verdict.ALLOW and not need.objected):
                continue
            try:
                when = need.tests[0] if need.tests else ()
                wanted[key] = Rule(key[0], Verdict.ALLOW, self._pattern(*key, need.call), when=when)
                drafts.require_writable(wanted[key])
                if len(wanted) > MAX_RULES:
                    raise ValueError(f"a policy may hold {MAX_RULES:,} rules")
            except ValueError as error:
                wanted.pop(key, None)
                self._leave(*key, str(error))

        # The real judge says which rules help, and which of them must outlast taint.
        for key, decision in self._objections(wanted, tainted=False).items():
            del wanted[key]
            self._leave(*key, f"no grant can lift {decision.rule} ({decision.layer}): {decision.reason}")
        for key in self._objections(wanted, tainted=True):
            wanted[key] = wanted[key]._replace(after_taint=True)
        for key, decision in self._objections(wanted, tainted=True).items():
            wanted[key] = wanted[key]._replace(after_taint=False)
            self._leave(*key, f"after outside content it still asks, by {decision.rule} ({decision.layer})")
        return {
            rule: self._comments(key, rule) for key, rule in sorted(wanted.items()) if not self._covered(key, wanted)
        }

    def _pattern(self, kind: Kind, target: str, call: Call) -> str:
        if MASK in target:
            raise ValueError("a secret was removed from its record")
        if kind != "shell" and re.search(r"\\(?:x[89a-f]|ud[89a-f])[0-9a-f]", target):  # as the log spells such bytes
            raise ValueError("its name is not valid UTF-8, which a policy file must be")
        if kind == "shell":
            commands = analyse(target if call.line is None else call.line).commands
            command = next((each for each in (*commands, *analyse(target).commands) if each.text == target), None)
            pattern = command.narrowest_pattern() if command else None
            if not command or not pattern or any(HOLE in word.shape for word in command.words):
                raise ValueError("part of it is known only when it runs, so a rule would allow more than was used")
            return pattern
        if kind in ("read", "write"):
            if why := self._off_limits.path(kind, target):
                raise ValueError(why)
            if self._resolve(target) != target:
                raise ValueError("it has become a link since, so a rule would not grant what was used")
            for other, path in self._forbidden:
                beneath = other in ("read", kind) and within(path, target)
                if beneath and self._judge(self._clean, other, path).verdict is not Verdict.DENY:
                    raise ValueError(f"it contains {path}, which is to stay closed")
            return drafts.literal_pattern(target, self._clean.facts.workspace, self._clean.facts.home)
        if "*" in target:
            raise ValueError("its name would be read as a pattern")
        return target

    def _objections(self, wanted: dict[tuple[Kind, str], Rule], *, tainted: bool) -> dict[tuple[Kind, str], Decision]:
        grants = (*self._layers.grants, Policy("the draft", tuple(wanted.values())))
        authority = derive(self._clean.facts, grants, self._layers.ceilings)
        authority = authority.after_taint() if tainted else authority
        judged = {key: self._judge(authority, *key) for key in wanted if self._needs[key].tainted or not tainted}
        return {key: decision for key, decision in judged.items() if decision.verdict is not Verdict.ALLOW}

    def _covered(self, key: tuple[Kind, str], wanted: dict[tuple[Kind, str], Rule]) -> bool:
        """A write grant implies read."""
        return key[0] == "read" and ("write", key[1]) in wanted and not wanted[key].after_taint

    def _comments(self, key: tuple[Kind, str], rule: Rule) -> list[str]:
        (kind, target), need = key, self._needs[key]
        when = f"session {need.call.field('session')}, {need.call.field('time')[:16]}Z"
        comments = [f"Needed {need.count} time(s). First: {need.how} ({when})."]
        if need.call.line and kind != "shell":
            comments.append(f"The command: {drafts.shortened(need.call.line)}")
        if kind == "shell":
            comments.append("Further arguments are allowed too.")
        elif kind == "tool":
            free = "Any arguments are allowed; `when` can limit them."
            comments.append("Its `when` is that of your own rule for this tool." if rule.when else free)
        elif kind == "net" and (address := Endpoint.parse(target).address) and locality(address):
            comments.append(
                f"CAUTION: this is a {locality(address)} address, and such services often trust any caller."
            )
        elif kind == "write" and self._off_limits.runs_on_the_host(target):
            comments.append("CAUTION: the host may run what is written here, outside the sandbox.")
        elif kind == "read" and re.search(r"/\.env(\.\w+)?$", target):
            comments.append("CAUTION: such a file usually holds secrets.")
        return [*comments, *(_TAINT if rule.after_taint else ())]

    def _judge(self, authority: Authority, kind: Kind, target: str, call: Call | None = None) -> Decision:
        if kind == "tool":
            call = call or self._needs[kind, target].call
            if call.field("tool") == target:
                return authority.judge_tool(target, call.tested_arguments, acts=call.acts)
            return judge_implied_tool(authority, target, call.tested_arguments)
        decisions = authority.judge(kind, target, self._resolve)
        # A command's text holds those that it wraps, and its redirections. Each of those is a need of its own.
        return strictest([each for each in decisions if (each.kind, each.target) == (kind, target)] or decisions)

    def _leave(self, kind: str, target: str, reason: str) -> None:
        self.left_out.setdefault((kind, target), LeftOut(kind, target, reason))
