"""Authority: the right to have calls judged under a set of layers. It is derived from policy and only shrinks."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import NoReturn, final

from pinfold_authority import administration, devices, taint
from pinfold_authority.credentials import Credential, origin
from pinfold_authority.facts import Facts, Resolve
from pinfold_authority.host_commands import HostCommand
from pinfold_authority.layers import CompiledLayers
from pinfold_authority.limits import Limits, lowest
from pinfold_authority.paths import PathPattern, anchored
from pinfold_authority.policy import Policy
from pinfold_authority.tables import under_both
from pinfold_authority.taint_settings import honours_named
from pinfold_authority.verdicts import KINDS, Decision, Kind, Verdict


@final
class Authority:
    """Made by `derive` and `narrow` alone: it cannot be constructed, changed, stored or subclassed."""

    __slots__ = ("_bound", "_layers", "_tainted")
    _layers: CompiledLayers
    _bound: "Authority | None"  # another authority, which this one never exceeds
    _tainted: bool

    def __init__(self, *_: object) -> None:
        raise TypeError("an Authority comes from derive() or narrow()")

    def __init_subclass__(cls) -> NoReturn:
        raise TypeError("Authority cannot be subclassed")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an Authority cannot be changed; use narrow()")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("an Authority cannot be changed; use narrow()")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("an Authority cannot be stored or copied; derive it afresh from policy")

    def narrow(self, ceiling: "Policy | Authority") -> "Authority":
        """Allow only what this does, and the ceiling or the other authority too."""
        layers, bound = self._layers, self._bound
        if isinstance(ceiling, Policy):
            return _make(CompiledLayers(self.facts, layers.grants, (*layers.ceilings, ceiling)), bound, self._tainted)
        # What is the host's to us must be to the other too, or it would allow it as part of its private /tmp.
        for other in ceiling._chain():
            facts = other.facts._replace(hosted=(*other.facts.hosted, *sorted(self.hosted_tmp)))
            bound = _make(CompiledLayers(facts, other.grants, other.ceilings), bound)
        return _make(layers, bound, self._tainted or ceiling._tainted)

    def after_taint(self) -> "Authority":
        """What remains once a session has taken in outside content."""
        return _make(self._layers, self._bound, tainted=True)

    @property
    def tainted(self) -> bool:
        return self._tainted

    @property
    def honours_named_destinations(self) -> bool:
        """After taint, may any call go unasked because the user's own prompt named where it goes?"""
        return self._honours_named(sends=True)

    @property
    def honours_named_changes(self) -> bool:
        """May one that changes what the user named, and sends nothing?"""
        return self._honours_named(sends=False)

    def _honours_named(self, sends: bool) -> bool:
        return all(
            honours_named((grant.taint for grant in each.grants), (top.taint for top in each.ceilings), sends)
            for each in self._chain()
        )

    def outside_paths(self) -> tuple[PathPattern, ...]:
        """What any layer marks as holding outside content."""
        texts = dict.fromkeys(text for policy in self._policies() for text in policy.taint.paths)
        return tuple(PathPattern.parse(text, self.facts.workspace, self.facts.home) for text in texts)

    def brings_outside_content(self, host: str, port: int, addresses: Iterable[str] = ()) -> bool:
        """Does a command's connection to this host, at any of these addresses, taint its session?"""
        from pinfold_authority.net_rules import is_outside

        return is_outside(host, port, addresses, [text for policy in self._policies() for text in policy.taint.hosts])

    def reaches_out(self, decision: Decision, acts: bool | None = None) -> bool:
        """Is this about sending data out, or changing things beyond the workspace? `acts` is as for `judge_tool`."""
        if decision.kind == "write":
            return any(taint.is_beyond(decision.target, each.paths.places, each.facts.trees) for each in self._chain())
        if decision.kind == "tool":
            return taint.may_act(decision.target) if acts is None else acts
        return decision.kind == "net"

    def _with_taint(self, decision: Decision, acts: bool | None = None) -> Decision:
        """The last step of every verdict, and the only one that taint has a part in."""
        return taint.held_back(decision) if self._tainted and self.reaches_out(decision, acts) else decision

    def _chain(self) -> list[CompiledLayers]:
        return [self._layers, *(self._bound._chain() if self._bound else ())]

    def _policies(self) -> list[Policy]:
        return [policy for each in self._chain() for policy in (*each.grants, *each.ceilings)]

    @property
    def budget(self) -> dict[str, float]:
        """The most that one run may use, of any of turns, tokens, tool_calls and seconds."""
        return administration.lowest_budget(policy.demands for policy in self._policies())

    @property
    def witness_required(self) -> bool:
        return any(policy.demands.witness_required for policy in self._policies())

    def provider_refusal(self, name: str, base_url: str, model: str) -> str | None:
        """Why this model may not be used, if it may not."""
        found = (administration.provider_refusal(p.demands, p.name, base_url, model) for p in self._policies())
        return next((f"the provider {name} is refused: {reason}" for reason in found if reason), None)

    @property
    def demands(self) -> tuple[tuple[str, administration.Demands], ...]:
        """What each layer demands beyond tool calls, by the layer's name."""
        return tuple((policy.name, policy.demands) for policy in self._policies())

    @property
    def host_commands(self) -> tuple[HostCommand, ...]:
        listed = (each for policy in (*self._layers.grants, *self._layers.ceilings) for each in policy.host_commands)
        return tuple(each for each in listed if not self._bound or each in self._bound.host_commands)

    @property
    def facts(self) -> Facts:
        return self._layers.facts

    @property
    def passed_variables(self) -> frozenset[str]:
        """The names of the host's variables that enter the sandbox."""
        granted = frozenset(name for grant in self._layers.grants for name in grant.env_pass or ())
        granted -= {credential.env for credential in self.credentials}  # these hold a placeholder instead
        granted &= self._bound.passed_variables if self._bound else granted
        return granted.intersection(*(each.env_pass for each in self._layers.ceilings if each.env_pass is not None))

    @property
    def limits(self) -> Limits:
        return lowest(layer.limits for layer in self._policies())

    @property
    def device_patterns(self) -> tuple[PathPattern, ...]:
        """Where to look for granted devices. Each one found must still pass `allows_device`."""
        return tuple(dict.fromkeys(pattern for grant in self._layers.grants for pattern in grant.devices.allow))

    def allows_device(self, path: str) -> bool:
        """May the sandbox have the device node at this resolved path?"""
        return all(
            devices.allows([grant.devices for grant in each.grants], [top.devices for top in each.ceilings], path)
            for each in self._chain()
        )

    @property
    def credentials(self) -> tuple[Credential, ...]:
        granted = dict.fromkeys(credential for grant in self._layers.grants for credential in grant.credentials)
        return tuple(each for each in granted if not self._bound or each in self._bound.credentials)

    def credentials_for(self, host: str, port: int) -> tuple[Credential, ...]:
        """Those for exactly this host and port, in the order of the grants. A malformed host is a ValueError."""
        wanted = origin(host, port)
        return tuple(credential for credential in self.credentials if credential.host == wanted)

    def loopback_ports(self) -> tuple[tuple[str, int], ...]:
        """Each loopback address and port that a grant spells out and nothing denies, to forward into the sandbox."""
        if not any(rule.kind == "net" for grant in self._layers.grants for rule in grant.rules):
            return ()  # spares most starts the import of ipaddress
        return self._layers.net.loopback_ports()

    @property
    def hosted_tmp(self) -> frozenset[str]:
        """Each `/tmp/NAME` that is the host's. The rest of /tmp is private to the sandbox."""
        return self._layers.paths.places.hosted_tmp

    def path_patterns(self) -> tuple[PathPattern, ...]:
        """Every pattern at whose matches a path's verdict may change, except the built-in globs for git."""
        return tuple(dict.fromkeys(pattern for each in self._chain() for pattern in each.paths.patterns()))

    def granted_patterns(self) -> tuple[PathPattern, ...]:
        """Those of `path_patterns` that can bring a path into view."""
        return tuple(pattern for each in self._chain() for pattern in each.paths.granted())

    def absolute(self, target: str) -> str:
        """Anchor a path at the workspace or the host's home. `..` stays, since only the disk knows where it leads."""
        return anchored(target, self.facts.workspace, self.facts.home)

    def judge(self, kind: Kind, target: str, resolve: Resolve) -> tuple[Decision, ...]:
        """One decision for each thing touched; the strictest is the verdict. A malformed target is a ValueError."""
        if kind in ("read", "write"):
            written = self.absolute(target)
            return (self.judge_path(kind, written, resolve(written), resolve),)
        decisions = self._judge_alone(kind, target, resolve)
        if self._bound:
            merged: dict[tuple[str, str], Decision] = {}
            for each in (*decisions, *self._bound.judge(kind, target, resolve)):
                merged[each.kind, each.target] = under_both(merged.get((each.kind, each.target), each), each)
            decisions = tuple(merged.values())
        return tuple(map(self._with_taint, decisions))

    def judge_tool(self, name: str, arguments: Mapping[str, object], *, acts: bool | None = None) -> Decision:
        """Judge a tool with its arguments, which rules may test. `judge` has none to compare.

        `acts` says whether it declares that it sends or changes anything. Unless told, any outside tool is taken to.
        """
        decision = self._layers.tools.judge(name, arguments)
        if self._bound:
            decision = under_both(decision, self._bound.judge_tool(name, arguments))
        return self._with_taint(decision, acts)

    def _judge_alone(self, kind: Kind, target: str, resolve: Resolve) -> tuple[Decision, ...]:
        if kind == "shell":
            # Every redirection asks where the same rules' links lead. Other lines are spared making a cache.
            once = cache(resolve) if "<" in target or ">" in target else resolve
            return self._layers.shell.judge(target, lambda way, path: self._judge_redirection(way, path, once))
        if kind == "net":
            from pinfold_authority.hosts import Endpoint

            return (self._layers.net.judge(Endpoint.parse(target)),)
        if kind == "tool":
            return (self._layers.tools.judge(target),)
        raise ValueError(f"{kind!r} is not a kind of rule; use one of {', '.join(KINDS)}")

    def judge_path(self, kind: Kind, written: str, resolved: str, resolve: Resolve) -> Decision:
        """Judge a path that the caller has resolved, such as that of a descriptor which it holds."""
        if kind not in ("read", "write") or not (written.startswith("/") and resolved.startswith("/")):
            raise ValueError("judge_path takes read or write, and two absolute paths")
        return self._with_taint(self._judge_path(kind, written, resolved, resolve))

    def _judge_path(self, kind: Kind, written: str, resolved: str, resolve: Resolve) -> Decision:
        decision = self._layers.paths.judge(kind, written, resolved, resolve)
        if self._bound:
            decision = under_both(decision, self._bound._judge_path(kind, written, resolved, resolve))
        return decision

    def judge_address(self, host: str, port: int, address: str) -> Decision:
        """Judge a name together with the address that it resolved to."""
        from pinfold_authority.hosts import Endpoint, parse_address

        decision = self._layers.net.judge(Endpoint.of(host, port)._replace(address=parse_address(address)))
        if self._bound:
            decision = under_both(decision, self._bound.judge_address(host, port, address))
        return self._with_taint(decision)

    def would_allow(self, grant: Policy, asks: Iterable[Decision], resolve: Resolve) -> bool:
        """Would these asks be allowed if `grant` were pooled with the grants? Only the answer leaves, no authority.

        Taint is left aside, so an ask that it alone caused is never answered by a rule.
        """
        trial = _make(CompiledLayers(self.facts, (*self._layers.grants, grant), self._layers.ceilings), self._bound)
        for ask in asks:
            now, then = (each.judge(ask.kind, ask.target, resolve) for each in (self._untainted(), trial))
            # An ask that its target alone does not reproduce came from how it was written, which no grant reaches.
            # The gate may have added to the reason.
            if not any(ask.reason.startswith(each.reason) and each._replace(reason=ask.reason) == ask for each in now):
                return False
            if any(each.verdict is not Verdict.ALLOW for each in then if each.target == ask.target):
                return False
        return True

    def _untainted(self) -> "Authority":
        return _make(self._layers, self._bound)

    def _judge_redirection(self, kind: Kind, path: str, resolve: Resolve) -> Decision:
        if path.startswith(("/dev/tcp/", "/dev/udp/")):  # bash opens a socket for these
            host, _, port = path[len("/dev/tcp/") :].partition("/")
            return self._untainted().judge("net", f"[{host}]:{port}" if ":" in host else f"{host}:{port}", resolve)[0]
        opened = anchored(path, self.facts.workspace, self.facts.private_home)
        return self._judge_path(kind, self.absolute(path), resolve(opened), resolve)


def derive(facts: Facts, grants: Iterable[Policy], ceilings: Iterable[Policy]) -> Authority:
    return _make(CompiledLayers(facts, tuple(grants), tuple(ceilings)), None)


def _make(layers: CompiledLayers, bound: Authority | None, tainted: bool = False) -> Authority:
    for ceiling in layers.ceilings:
        if ceiling.credentials:
            raise ValueError(f"{ceiling.name} is a ceiling, which cannot grant a credential; move it to a grant file")
    authority = object.__new__(Authority)
    object.__setattr__(authority, "_layers", layers)
    object.__setattr__(authority, "_bound", bound)
    object.__setattr__(authority, "_tainted", tainted)
    return authority
