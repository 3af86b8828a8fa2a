"""What confirms a witness: the real authority, or one ceiling on its own."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from pinfold_authority.authority import Authority, derive
from pinfold_authority.facts import Facts, Resolve
from pinfold_authority.hosts import Endpoint, HostPattern
from pinfold_authority.paths import PathPattern, normalise
from pinfold_authority.places import Places
from pinfold_authority.policy import Policy
from pinfold_authority.tables import Ruling, Table, pool, strictest_ruling, tighten
from pinfold_authority.verdicts import Decision, Kind, Verdict, strictest


class Probe(NamedTuple):
    """Something to judge."""

    kind: Kind
    target: str
    arguments: Mapping[str, object] | None = None  # of a tool
    address: str = ""  # what a host's name resolves to


Judge = Callable[[Probe], Decision]


def judge_of(authority: Authority, resolve: Resolve = normalise) -> Judge:
    def judge(probe: Probe) -> Decision:
        if probe.kind == "tool":
            return authority.judge_tool(probe.target, probe.arguments or {})
        if probe.address:
            host, _, port = probe.target.rpartition(":")
            return authority.judge_address(host, int(port), probe.address)
        return strictest(authority.judge(probe.kind, probe.target, resolve))

    return judge


def loosening(old: Decision, new: Decision) -> str:
    """How `new` is looser than `old`, or nothing if it is not."""
    if new.verdict.strictness < old.verdict.strictness:
        return f"{old.verdict} becomes {new.verdict}"
    dropped = [group for group in old.second_person if group not in new.second_person]
    if dropped and new.verdict is old.verdict is Verdict.ASK:
        return f"a second person from {', '.join(dropped)} no longer has to approve"
    return ""


@lru_cache(maxsize=8)
def places_of(facts: Facts, granted: tuple[str, ...] = ()) -> Places:
    return Places(facts, granted)


def endpoint_of(probe: Probe) -> Endpoint:
    endpoint = Endpoint.parse(probe.target)
    return endpoint._replace(address=Endpoint.of(probe.address, 1).address) if probe.address else endpoint


class CeilingJudge:
    """The most that a ceiling lets through, whatever is granted."""

    def __init__(self, facts: Facts, ceiling: Policy) -> None:
        self._facts, self._ceiling = facts, ceiling
        self._silent = Ruling(Verdict.ALLOW, "no rule", ceiling.name, "the ceiling has no objection")

    def __call__(self, probe: Probe) -> Decision:
        if probe.kind == "net":
            endpoint = endpoint_of(probe)
            found = strictest_ruling(ruling for pattern, ruling in self._hosts.rules if pattern.matches(endpoint))
            return (found or self._hosts.default or self._silent).on("net", probe.target)
        if probe.kind in ("read", "write"):
            ruling = self._path_ruling("read", probe.target)
            if probe.kind == "write":
                ruling = tighten(self._path_ruling("write", probe.target), [ruling])
            return ruling.on(probe.kind, probe.target)
        if probe.arguments is not None:
            decision = self._open.judge_tool(probe.target, probe.arguments)
        else:  # the first command of a line is the one that the pattern stands for
            decision = self._open.judge(probe.kind, probe.target, normalise)[0]
        return decision if decision.layer == self._ceiling.name else self._silent.on(probe.kind, probe.target)

    def _path_ruling(self, kind: Kind, path: str) -> Ruling:
        table = self._paths[kind]
        if found := strictest_ruling(ruling for pattern, ruling in table.rules if pattern.covers(path)):
            return found
        if table.default and kind not in places_of(self._facts).region(path).beyond_defaults:
            return table.default
        return self._silent

    @cached_property
    def _paths(self) -> dict[Kind, Table[PathPattern]]:
        anchors = (self._facts.workspace, self._facts.home)
        read = pool([self._ceiling], "read", lambda rule: PathPattern.parse(rule.match, *anchors))
        write = pool([self._ceiling], "write", lambda rule: PathPattern.parse(rule.match, *anchors))
        implied = tuple(rule for rule in write.rules if rule[1].verdict is Verdict.ALLOW)
        return {"read": read._replace(rules=read.rules + implied), "write": write}

    @cached_property
    def _hosts(self) -> Table[HostPattern]:
        return pool([self._ceiling], "net", lambda rule: HostPattern.parse(rule.match, rule.verdict is Verdict.ALLOW))

    @cached_property
    def _open(self) -> Authority:
        return derive(self._facts, [Policy("", defaults=(("tool", Verdict.ALLOW),))], [self._ceiling])
