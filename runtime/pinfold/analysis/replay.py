"""Judge recorded calls again, under the policy as it is now."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pinfold.analysis.recorded import CONNECTION, Call, texts
from pinfold.base.bounds import Bounds, MountedTree
from pinfold.base.errors import ConfigError
from pinfold.base.redaction import MASK
from pinfold.gate.governance import Governance
from pinfold.gate.judgement import Judgement, judge_implied_tool
from pinfold.gate.taint import NAMED, let_through, vouched_for
from pinfold_authority.authority import Authority
from pinfold_authority.facts import Resolve
from pinfold_authority.paths import glob_matches
from pinfold_authority.verdicts import Decision, Kind, strictest


class Replay(NamedTuple):
    same: int
    changed: list[tuple[Call, Decision]]
    unjudged: list[tuple[Call, str]]


def replay(calls: Iterable[Call], policies: Sequence[Path]) -> Replay:
    """Each call is judged in its own workspace, with that workspace's ceiling and its session's own bounds."""

    @cache
    def governing(workspace: str, tainted: bool, bounds: str) -> Governance:
        governance = (
            Governance(workspace, policies) if bounds == "{}" else _bounded(governing(workspace, False, "{}"), bounds)
        )
        if tainted:
            governance.take_in("the recorded session")
        return governance

    same, changed, unjudged = 0, [], []
    for call in calls:
        try:
            if call.gap:
                raise ValueError(call.gap)
            if not call.workspace or not Path(call.workspace).is_dir():
                raise ValueError("its workspace is gone, or the record that names it was pruned")
            governance = governing(call.workspace, call.tainted, call.bounds)
            _require_arguments(call, governance)
            authority = governance.authority
            decisions = rejudge(call, authority, governance.resolve)
            if vouched_for(authority, decisions, call.named or (), "sends" in (call.declares or ())):
                decisions = let_through(Judgement(governance.setting(), governance.resolve, decisions), NAMED).decisions
            decision = strictest(decisions)
            if decision.by_taint and call.named is None:
                _require_certain_taint(call, decision, authority)
        except ValueError as error:
            unjudged.append((call, str(error)))
            continue
        if decision.verdict == call.field("verdict"):
            same += 1
        else:
            changed.append((call, decision))
    return Replay(same, changed, unjudged)


def _bounded(plain: Governance, recorded: str) -> Governance:
    """Add a session's definition, mode, parents, trees and profile, as they were then."""
    try:
        found = json.loads(recorded)
        ceilings = {name: "\n".join(lines) for name, lines in found.get("ceilings", {}).items()}
        trees = tuple(MountedTree(str(at), str(folder), bool(writes)) for at, folder, writes in found.get("trees", ()))
        if MASK in recorded:
            raise ValueError
    except (AttributeError, TypeError, ValueError):
        raise ValueError("the record does not hold in full what its agent or mode allowed") from None
    bounds = Bounds(ceilings, tuple(texts(found.get("frozen"))), trees)
    try:
        return Governance(plain.workspace, plain.policies, str(found.get("profile", "")) or None, bounds=bounds)
    except ConfigError as error:
        raise ValueError(f"what bound its session no longer loads: {error}") from None


def rejudge(call: Call, authority: Authority, resolve: Resolve) -> list[Decision]:
    """Raises ValueError if a recorded target is malformed."""
    tool = call.field("tool")
    decisions = list(authority.judge("shell", call.line, resolve)) if call.line is not None else []
    arguments = call.tested_arguments

    def judge(kind: Kind, target: str) -> Iterable[Decision]:
        if kind == "tool":
            return [judge_implied_tool(authority, target, arguments)]
        return authority.judge(kind, target, resolve)

    then = [each for each in call.touched or () if each.kind in ("read", "write")]
    for kind, target, *_ in call.asked:
        if kind in ("read", "write") and call.line is None and len(then) == 1:  # links may have changed since
            decisions.append(authority.judge_path(kind, authority.absolute(target), then[0].target, resolve))
        else:
            decisions += judge(kind, target)
    if not call.asked and call.line is None:
        for kind, target, *_ in call.touched or ():
            if (kind, target) != ("tool", tool):
                decisions += judge(kind, target)
    if tool != CONNECTION:
        return [*decisions, authority.judge_tool(tool, arguments, acts=call.acts)]
    host, port = str(call.arguments.get("host")), int(str(call.arguments.get("port")))
    found = [authority.judge_address(host, port, each) for each in texts(call.record.get("addresses"))]
    return decisions + sorted(found, key=lambda each: each.verdict.strictness)[:1]  # one open address is enough


def _require_certain_taint(call: Call, decision: Decision, authority: Authority) -> None:
    """For a record with neither the tool's declarations nor what the user named. Either may have let the call pass."""
    if call.field("verdict") != "allow":
        return
    if decision.kind == "tool":
        raise ValueError("after taint it depends on whether the tool sends or changes anything, which is not recorded")
    if authority.honours_named_changes if decision.kind == "write" else authority.honours_named_destinations:
        raise ValueError("after taint it depends on whether the user's prompt named its destination")


def _require_arguments(call: Call, governance: Governance) -> None:
    """A rule's test of an argument means nothing on the digest or the mask that stands for it."""
    tools = {call.field("tool"), *(each.target for each in (*call.asked, *(call.touched or ())) if each.kind == "tool")}
    for policy in (*governance.layers.grants, *governance.layers.ceilings):
        for rule in policy.rules:
            if rule.when and any(glob_matches(tuple(rule.match.split("*")), each) for each in tools):
                for name in {each.argument.rstrip("?").partition(".")[0] for each in rule.when}:
                    value = json.dumps(call.arguments.get(name))
                    if MASK in value or '"sha256": ' in value:
                        raise ValueError(f"a rule tests its argument {name}, which the record does not hold in full")
