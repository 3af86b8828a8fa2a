"""What a client sends to the egress proxy and, after `====`, what origins answer. Every connection is made up.

The proxy raises nothing and always ends. The host that was judged is the one that the client named, the one that is
dialled, the one in each Host header, and the one that OpenSSL finds in a TLS greeting that is let through.
A credential goes to its own host alone, and does not come back. Each admission is reported once, on one line.
"""

import asyncio
import hashlib
import ipaddress
import re
import socket
import ssl
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

from fuzz.bench import SECRET, assert_one_line, pieces
from pinfold.base.redaction import Redactor
from pinfold_sandbox.egress import dialer, proxy
from pinfold_sandbox.egress.passage import Injection, Passage, Refused
from pinfold_sandbox.egress.wire import Wire

COVERS = [
    f"egress/{name}.py"
    for name in [
        "destinations",
        "heads",
        "hello",
        "socks",
        "exchange",
        "origin",
        "credentials",
        "websocket",
        "tunnel",
        "proxy",
    ]
]


def _counted(width, data):
    return len(data).to_bytes(width) + data


def _hello(name):
    names = b"\0\0" + _counted(2, _counted(2, b"\0" + _counted(2, name)))
    body = b"\3\3" + bytes(33) + _counted(2, b"\xc0\x2f") + b"\1\0" + _counted(2, names)
    return b"\x16\3\1" + _counted(2, b"\1" + _counted(3, body))


_KEYED = b"GET http://keyed.test/api/a%20b?x=1 HTTP/1.1\r\nHost: other.test\r\n"
_UPGRADE = b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"
_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
SEEDS = [
    b"GET http://A.test.:8080/x HTTP/1.1\r\nHost: b.test\r\n\r\nHEAD https://[2001:db8::1]/ HTTP/1.0\r\n\r\n",
    b"POST http://0xc0.0.2.1/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    b"CONNECT a.test:443 HTTP/1.1\r\n\r\n" + _hello(b"a.test"),
    b"CONNECT a.test:443 HTTP/1.1\r\n\r\n" + _hello(b"b.test"),
    b"CONNECT keyed.test:443 HTTP/1.1\r\n\r\n" + _hello(b"keyed.test"),
    b"CONNECT denied.test:443 HTTP/1.1\r\n\r\n",
    b"CONNECT keyed.test:80 HTTP/1.0\n\nPUT /api HTTP/1.1\r\nHost: keyed.test\r\nContent-Length: 1\r\n\r\na",
    b"\5\1\0\5\1\0\3\6a.test\1\xbb" + _hello(b"A.test"),
    b"\5\1\2\1\1u\1p\5\1\0\1\xc0\0\2\1\0\x16SSH-2.0\r\n",
    _KEYED + b"\r\n====HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nX: %s\r\n\r\n%s" % ((SECRET.encode(),) * 2),
    _KEYED + b"\r\n====HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\n\r\nx\x9cK\4\0\0b\0b",
    _KEYED + _UPGRADE + b"====HTTP/1.1 101 Go\r\n" + _UPGRADE + b"\x89\0\x81" + _counted(1, SECRET.encode()),
]
WORDS = [
    *rb"""@ : :80 :0 / // \ # ? % %2e .. . [ ] [::ffff:192.0.2.1] 3221225985 localhost keyed.test denied.test * CONNECT
    TRACE HEAD https:// HTTP/1.0 HTTP/2.0 101 204 206 304 gzip ====""".split(),
    *(b"\r\n", b"\n", b" ", b"\0", b"\xe3\x80\x82", b"Host: b.test\r\n", b"Content-Length: 5\r\n"),
    *(b"Transfer-Encoding: chunked\r\n", b"Expect: 100-continue\r\n", b"Connection: host, close\r\n", _UPGRADE),
]
_INJECTION = Injection("Authorization", SECRET, ("GET", "PUT"), ("/api",), plain_http=True)
_NO_CERTIFICATE = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


class _Peer(Wire):
    """Says its part and closes. An origin waits until it is spoken to."""

    def __init__(self, says, waits):
        super().__init__(SimpleNamespace(close=lambda: None, setsockopt=lambda *_: None))
        self._says, self._spoken_to, self.heard = pieces(says)[::-1], asyncio.Event(), bytearray()
        if not waits:
            self._spoken_to.set()

    async def _receive(self):
        if not self._spoken_to.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(5):
                    await self._spoken_to.wait()
        return self._says.pop() if self._says else b""

    async def write(self, data):
        self.heard += data
        self._spoken_to.set()

    async def write_eof(self):
        pass

    async def linger(self):
        pass

    def shows(self, events):
        return False


def _address_of(host):
    """Each name has an address of its own, in the range for documentation."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    return str(ipaddress.ip_address(b"\x20\x01\x0d\xb8" + hashlib.sha256(host.encode()).digest()[:12]))


def _meaning(host):
    """How the C library reads a host, as a second opinion."""
    host = host.lower().removesuffix(".")
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host.strip("[]").partition("%")[0])
        return str(address.ipv4_mapped or address)
    return host


def _server_names(greeting):
    names, incoming = [], ssl.MemoryBIO()
    _NO_CERTIFICATE.sni_callback = lambda _, name, __: names.append(name)
    incoming.write(greeting)
    with suppress(ssl.SSLError):
        _NO_CERTIFICATE.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return filter(None, names)


class _World:
    """The gatekeeper, the name server and the network."""

    def __init__(self, answer):
        self._answer, self.judged, self.dialled, self.reports = answer, [], [], []
        self.redacting = Redactor([SECRET]).stream

    async def admit(self, host, port, via, resolve):
        assert re.fullmatch(r"[a-z0-9_.:-]+", host) and 0 < port < 65536, f"{host!r} is not in its one spelling"
        if host == "denied.test":
            raise Refused(f"{host} is denied")
        self.judged.append((host, port, via))
        injections = (_INJECTION,) if host == "keyed.test" else ()
        return Passage(tuple(await resolve()), injections, lambda *report: self.reports.append(report[2]))

    async def resolve(self, name):
        return [_address_of(name)]

    async def connect(self, address, port):
        host, judged_port, via = self.judged[-1]
        expected = "127.0.0.1" if "localhost" in host and address == "127.0.0.1" else _address_of(host)
        assert (address, port) == (expected, judged_port), f"judged {host}:{judged_port}, dialled {address}:{port}"
        self.dialled.append((host, via, origin := _Peer(self._answer, waits=True)))
        return origin

    async def secure(self, wire, server_name):
        assert server_name == self.judged[-1][0], "another name is verified than was judged"
        return wire


def _same(one, judged):
    """An IPv6 address may stand for the IPv4 one in its last four bytes."""
    one = _meaning(one)
    carried = ":" in one and str(ipaddress.ip_address(ipaddress.ip_address(one).packed[-4:]))
    bare_hex = re.search(r"(^|\.)0x(\.|$)", one)  # 0 to browsers and to us, and a name to the C library
    loopback = {one, judged} <= {"localhost", "127.0.0.1", "::1"}
    return judged in (one, carried) or loopback or bare_hex


def check(data, bench):
    said, _, answer = data.partition(b"====")
    world, client = _World(answer or _OK), _Peer(said, waits=False)
    authority = SimpleNamespace(context=lambda _: _NO_CERTIFICATE)
    with (
        mock.patch.object(proxy, "SocketWire", lambda _: client),
        mock.patch.object(dialer, "_connect", world.connect),
        mock.patch.object(dialer.Dialer, "secure", world.secure),
    ):
        bench.run(proxy.Proxy(world, {}, lambda: authority, world.resolve).serve(nullcontext()))
    assert len(world.reports) == len(world.judged), "an admission was not reported exactly once"
    for problem in filter(None, world.reports):
        assert_one_line(problem)
    if world.judged and world.judged[0][2] != "socks" and b"denied" not in said:
        target = said.split()[1].decode()
        named = urlsplit(target if world.judged[0][2] == "http" else f"//{target}")
        assert _same(named.hostname, world.judged[0][0]), f"{target} was judged as {world.judged[0]}"
        assert named.port in (None, world.judged[0][1]), f"{target} was judged as {world.judged[0]}"
    for host, via, origin in world.dialled:
        if via == "http" or (origin.heard and host == "keyed.test"):
            head = bytes(origin.heard).partition(b"\r\n\r\n")[0]
            hosts = [urlsplit(f"//{each.decode()}").hostname for each in re.findall(rb"(?im)^host: ([^\r]*)", head)]
            assert hosts == [host] or not head, f"judged {host}, sent Host {hosts}"
        elif origin.heard:
            assert all(_same(name, host) for name in _server_names(origin.heard)), "another server name got through"
        assert host == "keyed.test" or origin.heard.count(SECRET.encode()) <= said.count(SECRET.encode())
    if SECRET.encode() not in said and all(host == "keyed.test" for host, *_ in world.dialled):
        assert SECRET.encode() not in client.heard, "the credential came back to the client"
