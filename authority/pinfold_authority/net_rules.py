"""Verdicts on network endpoints. No name is resolved here."""

from collections.abc import Iterable, Sequence

from pinfold_authority.hosts import Endpoint, HostPattern, locality, parse_address
from pinfold_authority.policy import Policy
from pinfold_authority.presets import MODEL_PRESETS, PACKAGE_PRESETS, PRESETS
from pinfold_authority.tables import Ruling, Table, built_in, pool, strictest_ruling, tighten
from pinfold_authority.verdicts import Decision, Verdict

_ELSEWHERE = built_in("net", Verdict.ASK, None, "no rule grants this host and port")


class NetRules:
    def __init__(self, grants: Sequence[Policy], ceilings: Sequence[Policy]) -> None:
        self._grants, *self._ceilings = (
            pool(policies, "net", lambda rule: HostPattern.parse(rule.match, rule.verdict is Verdict.ALLOW))
            for policies in (grants, *([ceiling] for ceiling in ceilings))
        )

    def judge(self, endpoint: Endpoint) -> Decision:
        objections = [self._local(endpoint), *(_ruling(ceiling, endpoint) for ceiling in self._ceilings)]
        return tighten(_ruling(self._grants, endpoint) or _ELSEWHERE, objections).on("net", endpoint.text)

    def loopback_ports(self) -> tuple[tuple[str, int], ...]:
        named = dict.fromkeys(
            Endpoint(None, pattern.networks[0][0], pattern.ports[0])
            for pattern, _ in self._grants.rules
            # A bare address in an allow rule has two ports, so one port means that it was written out.
            if len(pattern.ports) == len(pattern.networks) == 1
            and pattern.networks[0].num_addresses == 1
            and pattern.networks[0][0].is_loopback
        )
        return tuple((str(each.address), each.port) for each in named if self.judge(each).verdict is not Verdict.DENY)

    def _local(self, endpoint: Endpoint) -> Ruling | None:
        kind = None if endpoint.address is None else locality(endpoint.address)
        if not kind or any(pattern.matches(endpoint) and pattern.is_local for pattern, _ in self._grants.rules):
            return None
        reason = f"{endpoint.address} is a {kind} address, which opens only by a grant of that address or its range"
        return built_in("net", Verdict.DENY, f"{kind} addresses", reason)


def is_outside(host: str, port: int, addresses: Iterable[str], marked: Sequence[str]) -> bool:
    """All is, except this machine's own services, package registries and models; and those too if they are marked."""
    named = Endpoint.of(host, port)
    endpoints = [named._replace(address=parse_address(each)) for each in addresses] or [named]
    if any(HostPattern.parse(text, False).matches(each) for text in marked for each in endpoints):
        return True
    if port == 443 and any(named.name in PRESETS[each] for each in (*PACKAGE_PRESETS, *MODEL_PRESETS)):
        return False
    return not all(each.address and locality(each.address) == "loopback" for each in endpoints)


def _ruling(table: Table[HostPattern], endpoint: Endpoint) -> Ruling | None:
    return strictest_ruling(ruling for pattern, ruling in table.rules if pattern.matches(endpoint)) or table.default
