"""Hosts, addresses and ports: what a target means however it is spelled, and the patterns that match one."""

import re
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import NamedTuple

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_WEB_PORTS = {"http": 80, "https": 443}
_LABEL = r"[a-z0-9_-]{1,63}"
_NUMBER = r"0x[0-9a-f]*|[0-9]+"

# Listed here because `ipaddress.is_private` differs between Python releases.
_LOCAL_RANGES = {
    "loopback": "127.0.0.0/8 0.0.0.0/8 ::/96",
    "link-local": "169.254.0.0/16 fe80::/10",
    "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 192.0.0.0/24 198.18.0.0/15 168.63.129.16/32 "
    "fc00::/7 fec0::/10 64:ff9b:1::/48",
    "multicast or reserved": "224.0.0.0/4 240.0.0.0/4 ff00::/8",
}
# The upper 96 bits of IPv6 addresses that stand for an IPv4 one: mapped, translated and NAT64.
_CARRIES_IPV4 = (0xFFFF, 0xFFFF_0000, 0x0064_FF9B << 64)


class Endpoint(NamedTuple):
    """A name, an address, or a name with the address that it resolved to."""

    name: str | None
    address: Address | None
    port: int

    @classmethod
    def parse(cls, target: str) -> "Endpoint":
        """Read `HOST:PORT`, a bare host (port 443), or an http(s) URL."""
        scheme, is_url, rest = target.partition("://")
        if is_url and scheme.lower() not in _WEB_PORTS:
            raise ValueError(f"{scheme}:// is not a web address; write HOST:PORT")
        host, port = _split(re.split(r"[/?#\\]", rest, maxsplit=1)[0].rpartition("@")[2] if is_url else target)
        return cls.of(host, _WEB_PORTS.get(scheme.lower() if is_url else "", 443) if port is None else _port(port))

    @classmethod
    def of(cls, host: str, port: int) -> "Endpoint":
        found = _host(host)
        if not isinstance(found, str):
            return cls(None, found, _port(str(port)))
        return cls(found, IPv4Address("127.0.0.1") if _is_localhost(found) else None, _port(str(port)))

    @property
    def text(self) -> str:
        host = self.name or str(self.address)
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"


class HostPattern(NamedTuple):
    name: str | None  # a name, `*.name` or `*`
    networks: tuple[Network, ...]
    ports: tuple[int, ...]  # empty for every port

    @classmethod
    def parse(cls, text: str, allowing: bool) -> "HostPattern":
        if "://" in text or "@" in text:
            raise ValueError("a net rule takes a host, not a URL; write it as in example.org or example.org:8080")
        host, port = _split(text)
        if port is None:
            ports = tuple(_WEB_PORTS.values()) if allowing else ()
        else:
            ports = () if port == "*" else (_port(port),)
        if host == "*":
            return cls(host, (), ports)
        if "/" in host:
            return cls(None, (_network(host),), ports)
        wild = host.startswith("*.")
        if "*" in host[wild:]:
            raise ValueError("* may only be a whole host or its first label; write *.example.org, or 10.0.0.0/8")
        found = _host(host[2:] if wild else host)
        if not isinstance(found, str):
            if wild:
                raise ValueError("* does not apply to an address; write a range as in 10.0.0.0/8")
            return cls(None, (ip_network(found),), ports)
        if allowing and _is_localhost(found):
            raise ValueError(f"loopback opens only by address; write 127.0.0.1:{port or 'PORT'}")
        if found == "localhost" and not wild:
            return cls(None, (ip_network("127.0.0.0/8"), ip_network("::1")), ports)
        return cls("*." + found if wild else found, (), ports)

    def matches(self, endpoint: Endpoint) -> bool:
        if self.ports and endpoint.port not in self.ports:
            return False
        if self.name is None:
            return endpoint.address is not None and any(endpoint.address in network for network in self.networks)
        if self.name.startswith("*."):
            return endpoint.name is not None and endpoint.name.endswith(self.name[1:])
        return self.name in ("*", endpoint.name)

    @property
    def is_local(self) -> bool:
        """Does it spell out local addresses and no others? `0.0.0.0/0` takes them in, but does not name them."""
        return bool(self.networks) and all(
            any(net[0] in local and net[-1] in local for local, _ in _local_ranges())
            or (net.num_addresses == 1 and locality(net[0]))
            for net in self.networks
        )


def parse_address(text: str) -> Address:
    found = _host(text)
    if isinstance(found, str):
        raise ValueError(f"{text!r} is a name; an IP address is needed")
    return found


def locality(address: Address) -> str | None:
    """What kind of local address this is, or None for a public one."""
    if isinstance(address, IPv6Address) and address.sixtofour:
        address = address.sixtofour
    return next((kind for network, kind in _local_ranges() if address in network), None)


@cache
def boundaries() -> tuple[tuple[int, int], ...]:
    """The IP version and number of each address that may be local, or IPv4 in disguise, unlike the one before."""
    edges = [(net.version, edge) for net, _ in _local_ranges() for edge in (int(net[0]), int(net[-1]) + 1)]
    edges += [(6, (0x2002 << 112) + (edge << 80)) for version, edge in edges if version == 4]  # 6to4
    return (*edges, *((6, (prefix + 1) << 32) for prefix in _CARRIES_IPV4))


@cache
def _local_ranges() -> tuple[tuple[Network, str], ...]:
    return tuple((ip_network(text), kind) for kind, texts in _LOCAL_RANGES.items() for text in texts.split())


def _is_localhost(name: str) -> bool:
    return name.endswith(".localhost") or name in ("localhost", "localhost.localdomain", "ip6-localhost")


def _split(text: str) -> tuple[str, str | None]:
    if bracketed := re.fullmatch(r"\[([^\]]*:[^\]]*)\](/[0-9]+)?(?::(.*))?", text):
        return bracketed[1] + (bracketed[2] or ""), bracketed[3]
    if text.count(":") != 1:
        return text, None
    host, _, port = text.partition(":")
    return host, port


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ValueError(f"{text[:40]!r} is not a port; use one number from 1 to 65535")
    return int(text)


def _host(text: str) -> str | Address:
    try:
        if ":" in text:
            return _unwrap(IPv6Address(text.removeprefix("[").removesuffix("]").partition("%")[0]))
        if len(text) > 1024:  # IDNA is slow on long texts, and one that was cut short could name another host
            raise ValueError
        # IDNA comes first, since it turns full-width digits and dots into plain ones.
        name = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
        labels = name.split(".")
        if len(name) > 253 or not all(re.fullmatch(_LABEL, label) for label in labels):
            raise ValueError
        return _ipv4(labels) if re.fullmatch(_NUMBER, labels[-1]) else name
    except ValueError:
        raise ValueError(
            f"{text[:80]!r} is not a host name or address; write it as in example.org:443 or [::1]:8080"
        ) from None


def _ipv4(labels: list[str]) -> IPv4Address:
    """As inet_aton(3) reads it: up to four numbers in any base, the last filling the bytes that are left."""
    if len(labels) > 4 or not all(re.fullmatch(_NUMBER, label) for label in labels):
        raise ValueError
    *first, last = (
        int(label[2:] or "0", 16) if label.startswith("0x") else int(label, 8 if label[0] == "0" else 10)
        for label in labels
    )
    if last >= 256 ** (4 - len(first)):
        raise ValueError
    return IPv4Address(bytes(first) + last.to_bytes(4 - len(first)))


def _unwrap(address: IPv6Address) -> Address:
    return IPv4Address(int(address) & 0xFFFFFFFF) if int(address) >> 32 in _CARRIES_IPV4 else address


def _network(text: str) -> Network:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError("a net rule takes a host or a CIDR range, and no path; write it as in 10.0.0.0/8") from None
    if network.network_address != ip_network(text.partition("/")[0]).network_address:
        raise ValueError(f"the address has bits beyond its prefix; write {network} for the range, or drop the prefix")
    if isinstance(network, IPv6Network) and network.prefixlen >= 96:
        first = _unwrap(network.network_address)
        if isinstance(first, IPv4Address):
            return IPv4Network((first, network.prefixlen - 96))
    return network
