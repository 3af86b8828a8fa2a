"""Every rule and setting in force, with where it is written and what enforces it."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from pinfold.analysis.sources import Source, sources_of
from pinfold.gate.governance import Governance
from pinfold_authority import builtin
from pinfold_authority.conditions import describe
from pinfold_authority.facts import Facts
from pinfold_authority.places import Places
from pinfold_authority.tables import BUILT_IN
from pinfold_authority.verdicts import KINDS, Verdict

# The gate judges every call. These name what also holds a program that is already running.
_ENFORCERS = {
    **dict.fromkeys(("read", "write", "env", "limits", "devices"), "kernel"),
    **dict.fromkeys(("net", "credential"), "proxy"),
}


class Entry(NamedTuple):
    kind: str
    verdict: str
    match: str | None  # None for a default
    layer: str = BUILT_IN
    line: int | None = None
    role: str = BUILT_IN  # or grant, or ceiling
    reason: str = ""
    details: tuple[str, ...] = ()

    @property
    def enforced_by(self) -> str:
        return _ENFORCERS.get(self.kind, "gate")


class Setting(NamedTuple):
    key: str
    value: object
    layer: str
    line: int
    role: str
    overridden: bool = False  # another file sets a lower value

    @property
    def enforced_by(self) -> str:
        if self.key in ("limits.time", "limits.required", "read.outside"):
            return "gate"
        return _ENFORCERS.get(self.key.partition(".")[0], "gate")

    @property
    def shown(self) -> str:
        return json.dumps(self.value, ensure_ascii=False, default=str)


def effective(governance: Governance) -> tuple[list[Entry], list[Setting]]:
    sources = sources_of(governance.layers)
    entries = [*(each for source in sources for each in _rules(source)), *_built_in(governance.authority.facts)]
    entries.sort(key=lambda each: (KINDS.index(each.kind), each.role == BUILT_IN))
    return entries, [each for source in sources for each in _settings(source, governance)]


def _role(source: Source) -> str:
    return "ceiling" if source.is_ceiling else "grant"


def _rules(source: Source) -> Iterator[Entry]:
    name, role = source.policy.name, _role(source)
    for rule, line in sorted(source.rules(), key=lambda each: -each[0].verdict.strictness):
        named = {"preset": rule.preset, "second_person": rule.second_person, "approval": rule.approval}
        details = [f"{key} {value}" for key, value in named.items() if value]
        details += [f"when {describe(rule.when)}"] if rule.when else []
        details += ["after_taint"] * rule.after_taint
        yield Entry(rule.kind, rule.verdict, rule.match, name, line, role, rule.reason, tuple(details))
    for kind, verdict in source.policy.defaults:
        yield Entry(kind, verdict, None, name, source.line(kind, "default"), role)


def _settings(source: Source, governance: Governance) -> Iterator[Setting]:
    """Taken from the file itself, so that no key which it may hold is missed."""
    policy, role, authority = source.policy, _role(source), governance.authority
    for name, value in source.document.items():
        if isinstance(value, list):
            yield from (Setting(name, each, policy.name, source.line(name, n), role) for n, each in enumerate(value))
        elif isinstance(value, dict):
            for key in value:
                if name in KINDS and key in (*Verdict, "default", "presets"):
                    continue
                overridden = False
                if name == "limits":
                    overridden = getattr(policy.limits, key) != getattr(authority.limits, key)
                elif name == "budget":
                    overridden = value[key] != authority.budget[key]
                yield Setting(f"{name}.{key}", value[key], policy.name, source.line(name, key), role, overridden)


def _built_in(facts: Facts) -> Iterator[Entry]:
    places = Places(facts, ())
    for kind in ("read", "write"):
        singled_out = [*places.locked[kind], *places.singled_out[kind], *(places.git_globs if kind == "write" else ())]
        for ruling in dict.fromkeys(ruling for _, ruling in singled_out):
            yield Entry(kind, ruling.verdict, ruling.rule.partition(" ")[2][1:-1], reason=ruling.reason)
        own = (facts.private_home, *builtin.PRIVATE_FOLDERS, *sorted(builtin.DEVICES))
        system = (*facts.system, *sorted(builtin.PROC_FILES)) if kind == "read" else ()
        for path in dict.fromkeys((facts.workspace, *facts.git_folders, *own, *system)):
            ruling = places.region(path).ruling(kind)
            yield Entry(kind, ruling.verdict, path, reason=ruling.reason)
        yield Entry(kind, "ask", None)
    for program in sorted(builtin.PRIVILEGE_COMMANDS):
        yield Entry("shell", "deny", program, reason="no agent may act as another account")
    yield Entry("shell", "allow", None)
    for name in ("loopback", "private", "link-local", "multicast or reserved"):
        yield Entry("net", "deny", f"{name} addresses", reason="only a grant of the address or its range opens one")
    yield Entry("net", "ask", None)
    yield from (Entry("tool", "ask", name, reason="it acts outside the sandbox") for name in builtin.HOST_TOOLS)
    yield from (
        Entry("tool", "allow", name, reason="it is judged by what it touches") for name in builtin.BUILT_IN_TOOLS
    )
    yield Entry("tool", "ask", None)
