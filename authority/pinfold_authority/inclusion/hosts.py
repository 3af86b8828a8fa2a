"""One endpoint for each class of hosts and ports that the patterns and the local ranges treat alike."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from itertools import chain, count, product

from pinfold_authority.hosts import Endpoint, HostPattern, boundaries, locality
from pinfold_authority.inclusion.search import FOCUS, Search

_ALWAYS_LOCAL = ("localhost", "x.localhost", "localhost.localdomain", "ip6-localhost")
_Masks = frozenset[tuple[tuple[int, ...], int]]  # the ports and mask of each pattern that matches a host


def example(pattern: HostPattern) -> str:
    host = pattern.name or str(pattern.networks[0][0])
    name = "example.org" if host == "*" else host.replace("*", "x")
    port = 443 if not pattern.ports or 443 in pattern.ports else pattern.ports[0]
    return Endpoint(name, None, port).text


class HostClasses:
    def __init__(self, patterns: Iterable[tuple[HostPattern, int]], search: Search) -> None:
        self._search = search
        self._by_name: dict[str, list[tuple[tuple[int, ...], int]]] = {}
        self._ranges: list[tuple[int, int, int, tuple[int, ...], int]] = []
        for pattern, mask in patterns:
            if pattern.name:
                self._by_name.setdefault(pattern.name, []).append((pattern.ports, mask))
            self._ranges += ((net.version, int(net[0]), int(net[-1]), pattern.ports, mask) for net in pattern.networks)
        self._names = self._sort(self._every_name())
        self._addresses = self._sort(self._every_address())

    def endpoints(self) -> Iterator[Endpoint]:
        """Names and addresses, each alone. Only those that a pattern with the FOCUS bit matches."""
        return self._with_ports(chain(self._names.items(), self._addresses.items()))

    def resolutions(self) -> Iterator[Endpoint]:
        """Names together with an address that they might resolve to. Without a rule on addresses, none matters."""
        pairs = product(self._names.items(), self._addresses.items()) if self._ranges else ()
        return self._with_ports(
            ((of_name | of_address, local), name._replace(address=address.address))
            for ((of_name, _), name), ((of_address, local), address) in pairs
            if name.address is None
        )

    def _with_ports(self, hosts: Iterable[tuple[tuple[_Masks, bool], Endpoint]]) -> Iterator[Endpoint]:
        seen: set[tuple[int, bool]] = set()
        for (masks, local), host in hosts:
            by_port: dict[int, int] = {443: 0}
            always = 0
            for ports, mask in masks:
                always |= 0 if ports else mask
                for port in ports:
                    by_port[port] = by_port.get(port, 0) | mask
            by_port[next(port for port in chain([8080], count(1)) if port not in by_port)] = 0
            self._search.spend(len(by_port) + len(masks))
            for port in sorted(by_port, key=lambda port: (port != 443, port)):
                key = (always | by_port[port], local)
                if key[0] & FOCUS and key not in seen:
                    seen.add(key)
                    yield host._replace(port=port)

    def _sort(self, hosts: Iterable[str]) -> dict[tuple[_Masks, bool], Endpoint]:
        classes: dict[tuple[_Masks, bool], Endpoint] = {}
        for text in hosts:
            with suppress(ValueError):  # a name so long that it has no subdomain
                host = Endpoint.of(text, 443)
                classes.setdefault((self._masks(host), bool(host.address and locality(host.address))), host)
        return classes

    def _masks(self, host: Endpoint) -> _Masks:
        labels = host.name.split(".") if host.name else []
        names = ["*", host.name or "*", *(".".join(("*", *labels[at:])) for at in range(1, len(labels)))]
        found = [each for name in names for each in self._by_name.get(name, ())]
        if host.address is not None:
            version, number = host.address.version, int(host.address)
            self._search.spend(len(self._ranges) // 16)
            found += (each[3:] for each in self._ranges if each[1] <= number <= each[2] and each[0] == version)
        return frozenset(found)

    def _every_name(self) -> Iterator[str]:
        used = {label for name in self._by_name for label in name.split(".")}
        fresh = next(label for label in chain("xzq", map("x{}".format, count())) if label not in used)
        yield f"{fresh}.example" if "*.example" not in self._by_name else fresh
        yield from (name.replace("*", fresh) for name in self._by_name if name != "*")
        yield from (*_ALWAYS_LOCAL, f"{fresh}.localhost")

    def _every_address(self) -> Sequence[str]:
        """Nothing changes between one edge of a range and the next, so the edges stand for all addresses."""
        edges = [(4, 0xCB00_7101), (4, 0x7F00_0001)]  # 203.0.113.1 and 127.0.0.1 read better than an edge
        edges += ((version, edge) for version, first, last, _, _ in self._ranges for edge in (first, last + 1))
        edges += boundaries() if self._ranges else ()
        return [
            str(IPv4Address(number) if version == 4 else IPv6Address(number))
            for version, number in dict.fromkeys(edges)
            if number < 1 << (32 if version == 4 else 128)
        ]
