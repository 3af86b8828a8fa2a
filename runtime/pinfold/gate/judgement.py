"""Judge everything that a call touches."""

import os
import stat
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from pinfold.tools.call import Call, Preview, tested_arguments
from pinfold_authority.authority import Authority
from pinfold_authority.facts import Resolve
from pinfold_authority.verdicts import Decision, Verdict, strictest
from pinfold_sandbox.keeper import Needs
from pinfold_sandbox.survey import Opening, Setting, Survey

_NOTHING = Needs()
_MAX_PREVIEWED = 32 << 20


class Judgement(NamedTuple):
    setting: Setting
    resolve: Resolve
    decisions: list[Decision]
    paths: Mapping[str, str] = MappingProxyType({})  # as the call wrote them, to what they resolve to
    needs: Needs = _NOTHING
    tainted: bool = False
    # After taint, the asks about sending or changing, by kind and target, with what a lasting answer is held to.
    outward: Mapping[tuple[str, str], tuple[str, ...]] = MappingProxyType({})
    named: tuple[tuple[str, str], ...] = ()  # after taint, the kinds and targets that the user's prompts name

    @property
    def decision(self) -> Decision:
        return strictest(self.decisions)

    @property
    def asks(self) -> list[Decision]:
        return list(dict.fromkeys(each for each in self.decisions if each.verdict is Verdict.ASK))

    def preview(self, target: str) -> Preview:
        path, setting = self.paths[target], self.setting
        readable = setting.authority.judge_path("read", path, path, self.resolve).verdict is Verdict.ALLOW
        source, content = setting.view.on_host(path), None
        try:
            found = os.lstat(source)
            if stat.S_ISREG(found.st_mode) and found.st_size <= _MAX_PREVIEWED:
                with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    # A folder above it may have been swapped for a link since the path was judged.
                    if os.readlink(f"/proc/self/fd/{file.fileno()}") == source:
                        content = file.read(_MAX_PREVIEWED)
        except OSError:
            pass
        return Preview(path, content, os.path.lexists(source), readable)


class Glance(NamedTuple):
    """All that a verdict needs of a survey, for a call that has no use for a sandbox."""

    setting: Setting
    resolve: Resolve


class _Borrowed(dict[str, object]):
    """One tool's arguments, held against another's rules. What they lack is unknown, and not merely left out."""

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(name, NotImplemented)


def judge_implied_tool(authority: Authority, tool: str, arguments: Mapping[str, object]) -> Decision:
    """Judge a tool whose work a call with these arguments does, as `job.submit` does that of `shell.exec`."""
    return authority.judge_tool(tool, _Borrowed(arguments))


def grounds(call: Call, judgement: Judgement) -> dict[str, object]:
    """What a record needs besides the arguments, for the call to be judged again under another policy."""
    given, traits = call.arguments(), call.traits
    defaults = {name: each for name, each in tested_arguments(call).items() if name not in given}
    declares = [name for name in ("outside", "changes", "sends") if getattr(traits, name)]
    return {"declares": declares, "defaults": defaults, **({"named": judgement.named} if judgement.tainted else {})}


def judge(call: Call, survey: Survey | Glance) -> Judgement:
    """Raises ValueError if a target is malformed or past a limit."""
    authority, resolve = survey.setting.authority, survey.resolve
    decisions: list[Decision] = []
    paths: dict[str, str] = {}
    creates: list[str] = []
    removes: list[str] = []
    arguments = tested_arguments(call)
    for kind, target, intent in call.touches():
        if kind == "tool":
            decisions.append(judge_implied_tool(authority, target, arguments))
            continue
        if kind not in ("read", "write"):
            found = authority.judge(kind, target, resolve)
            decisions += found
            creates += (each.target for each in found if each.kind == "write")  # redirections
            continue
        written = authority.absolute(target)
        folder, name = os.path.split(written)
        if intent == "remove" and name not in ("", ".."):
            resolved = os.path.join(resolve(folder), name)
            removes.append(resolved)
        else:
            resolved = resolve(written)
        if intent == "create":
            creates.append(resolved + "/" * target.endswith("/"))
        paths[target] = resolved
        decisions.append(authority.judge_path(kind, written, resolved, resolve))
    decisions.append(authority.judge_tool(call.name, arguments, acts=call.traits.changes or call.traits.sends))
    openings = frozenset(
        Opening(each.kind, each.target)
        for each in decisions
        if each.verdict is Verdict.ASK and (each.kind == "read" or each.kind == "write")
    )
    needs = Needs(openings, tuple(creates), tuple(removes), call.effect == "write")
    return Judgement(survey.setting, resolve, decisions, paths, needs)
