"""Find where a file's policy tables claim more than the files before it left.

Ceilings bind whatever is found here. The point is to tell the author that a line cannot do what it says.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pinfold.base.tool_names import covers
from pinfold.definitions.errors import Code
from pinfold_authority.facts import Facts
from pinfold_authority.policy import Policy, Rule
from pinfold_authority.toml_lines import Where
from pinfold_authority.verdicts import Kind, Verdict

_CODES = {
    "read": Code.REGAINS_PATH,
    "write": Code.REGAINS_PATH,
    "shell": Code.REGAINS_COMMAND,
    "net": Code.REGAINS_HOST,
    "tool": Code.REGAINS_TOOL,
}
REMEDY = "a later file can only remove rights, so narrow or remove this"


class Regain(NamedTuple):
    where: Where
    code: Code
    problem: str


def regains(policy: Policy, earlier: Sequence[Policy], facts: Facts) -> Iterator[Regain]:
    for before in earlier:
        yield from _defaults(policy, before)
        yield from _amounts(policy, before)
        yield from _lists(policy, before, facts)
    counts: dict[tuple[str, str], int] = {}
    for rule in policy.rules if earlier else ():
        key = (rule.kind, "presets" if rule.preset else rule.verdict.value)
        counts[key] = counts.get(key, -1) + 1
        if rule.verdict is not Verdict.DENY:
            left = [_at_stake(before, policy, rule, facts) for before in earlier]
            yield from _rule(rule, key if rule.preset else (*key, counts[key]), _CODES[rule.kind], left, facts)


def _at_stake(before: Policy, policy: Policy, rule: Rule, facts: Facts) -> Policy:
    """The earlier ceiling without those exceptions to `rule` that its file does not mean to lift.

    They are the ones that it repeats, and those such as `**/*.pem`, which cut through every folder that it could name.
    """
    from pinfold_authority.inclusion.compare import Undecided, within_patterns

    kinds = ("read", "write") if rule.kind == "write" else (rule.kind,)
    own = {(each.kind, each.match, each.when, each.verdict) for each in policy.rules}

    def inherited(each: Rule) -> bool:
        if each.kind not in kinds or each.verdict.strictness <= rule.verdict.strictness:
            return False
        if any((each.kind, each.match, each.when, verdict) in own for verdict in (each.verdict, Verdict.DENY)):
            return True
        if each.kind in ("read", "write") and each.match.startswith(("**/", "/**/", "~/**/")):
            with suppress(Undecided):
                return within_patterns(rule.kind, rule, [each], facts) is not None
        return False

    return before._replace(rules=tuple(each for each in before.rules if not inherited(each)))


def _rule(rule: Rule, where: Where, code: Code, earlier: Sequence[Policy], facts: Facts) -> Iterator[Regain]:
    from pinfold_authority.inclusion.compare import Undecided, regained

    what = f"{where[0]}.{where[1]} {rule.preset or rule.match[:80]!r}"
    try:
        widening = regained(rule, earlier, facts)
    except Undecided:
        yield Regain(where, Code.UNDECIDED, f"{what} is too intricate to compare with the earlier rules; simplify it")
        return
    if widening:
        old = widening.old
        by = f"{old.rule} of {old.layer}" if old else "an earlier file"
        remedy = REMEDY + (", or repeat that rule here" if old and not old.rule.endswith(".default") else "")
        yield Regain(where, code, f"{what} regains {widening.target!r}, which {by} holds back; {remedy}")


def _defaults(policy: Policy, before: Policy) -> Iterator[Regain]:
    for kind, verdict in policy.defaults:
        if (was := dict(before.defaults).get(kind)) and verdict.strictness < was.strictness:
            problem = f"{kind}.default is {verdict}, but {before.name} made it {was}; {REMEDY}"
            yield Regain((kind, "default"), _CODES[kind], problem)


def _amounts(policy: Policy, before: Policy) -> Iterator[Regain]:
    for table, now, then in (
        ("budget", dict(policy.demands.budget), dict(before.demands.budget)),
        ("limits", policy.limits._asdict(), before.limits._asdict()),
    ):
        for key, amount in now.items():
            if key != "required" and amount is not None and (was := then.get(key)) is not None and amount > was:
                problem = f"{table}.{key} is {amount:,}, above the {was:,} of {before.name}; {REMEDY}"
                yield Regain((table, key), Code.REGAINS_BUDGET, problem)


def _lists(policy: Policy, before: Policy, facts: Facts) -> Iterator[Regain]:
    for where, now, then in (
        (("env", "pass"), policy.env_pass, before.env_pass),
        (("providers", "models"), policy.demands.models, before.demands.models),
        (("plugins", "allow"), policy.demands.plugins, before.demands.plugins),
        (("mcp", "servers"), policy.demands.mcp_servers, before.demands.mcp_servers),
    ):
        for name in sorted(now or ()):
            if then is not None and not covers(then, name):
                problem = f"{'.'.join(where)} regains {name!r}, which {before.name} leaves out; {REMEDY}"
                yield Regain(where, Code.REGAINS_OTHER, problem)
    if policy.taint.named_destinations and before.taint.named_destinations is False:
        problem = f"taint.named_destinations is true, but {before.name} turned it off; {REMEDY}"
        yield Regain(("taint", "named_destinations"), Code.REGAINS_OTHER, problem)
    # Model servers and devices are hosts and paths, so they are compared as rules of those kinds.
    if (hosts := before.demands.provider_hosts) is not None:
        ceiling = _ceiling(before.name, "net", hosts, (), True)
        for index, host in enumerate(policy.demands.provider_hosts or ()):
            rule = Rule("net", Verdict.ALLOW, host)
            yield from _rule(rule, ("providers", "hosts", index), Code.REGAINS_HOST, [ceiling], facts)
    allowed, denied = ([each.text for each in patterns] for patterns in (before.devices.allow, before.devices.deny))
    for index, device in enumerate(policy.devices.allow):
        ceiling = _ceiling(before.name, "read", allowed, denied, before.devices.deny_by_default)
        rule = Rule("read", Verdict.ALLOW, device.text)
        yield from _rule(rule, ("devices", "allow", index), Code.REGAINS_PATH, [ceiling], facts)


def _ceiling(name: str, kind: Kind, allowed: Sequence[str], denied: Sequence[str], closed: bool) -> Policy:
    rules = [*(Rule(kind, Verdict.ALLOW, x) for x in allowed), *(Rule(kind, Verdict.DENY, x) for x in denied)]
    return Policy(name, tuple(rules), ((kind, Verdict.DENY),) if closed else ())
