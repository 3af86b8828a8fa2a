import os
import socket

import pytest

from pinfold_authority.hosts import Endpoint
from pinfold_sandbox.egress.dialer import Dialer
from pinfold_sandbox.egress.upstream import upstream_for
from support.origins import Origin, UpstreamProxy


@pytest.mark.parametrize("credential", [False, True])
@pytest.mark.parametrize("secure_proxy", [False, True])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_name_unknown_here_goes_to_the_upstream_proxy_with_its_login(rig, scheme, secure_proxy, credential):
    data = os.urandom(2_000_000)
    origin = rig.start(Origin({"/a": data}, rig.public.context("far.test") if scheme == "https" else None))
    upstream = rig.start(UpstreamProxy(origin.port, "me:p@ss", rig.public.context() if secure_proxy else None))
    rig.environ[f"{scheme}_proxy"] = upstream.url.replace("://", "://me:p%40ss@")
    if credential:
        rig.inject()
    assert rig.curl(f"{scheme}://far.test/a").stdout == data
    (head,) = upstream.heads
    assert head.startswith("CONNECT far.test:443 " if scheme == "https" else "GET http://far.test/a ")
    assert rig.secret not in head and origin.requests[0].headers["Proxy-Authorization"] is None
    assert bool(origin.requests[0].headers["Authorization"]) == (credential and scheme == "https")
    assert ("clear text" in rig.report()[2]) == (credential and scheme == "http")


def test_the_upstream_proxy_is_given_the_name_even_if_it_resolves_here(rig):
    upstream = rig.start(UpstreamProxy(rig.origin({"/": b"hi"}, tls=True).port))
    rig.environ["ALL_PROXY"] = upstream.url
    rig.names["api.test"] = ["192.0.2.7"]
    # Were the proxy passed over, this stops the test before anything is sent to that address.
    direct = rig.proxy._dialer.direct
    rig.proxy._dialer.direct = lambda addresses, port: direct([a for a in addresses if a == "127.0.0.1"], port)
    assert rig.curl("https://api.test/").stdout == b"hi"
    assert upstream.heads[0].startswith("CONNECT api.test:443 ")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("http://me:hunter2@127.0.0.1:{}", "answered 407"),
        ("socks5://me:hunter2@127.0.0.1:{}", "all_proxy names a socks5:// proxy"),
        ("http://me:12/hunter2@127.0.0.1:{}", "all_proxy is not a proxy's URL"),
    ],
)
def test_an_unusable_upstream_is_a_clear_problem(rig, scheme, template, problem):
    origin = rig.origin()
    rig.environ["all_proxy"] = template.format(rig.start(UpstreamProxy(origin.port, "me:other")).port)
    assert b"HTTP/1.1 502 " in rig.curl("-i", f"{scheme}://far.test/").stdout
    assert problem in rig.report()[2] and "hunter2" not in rig.report()[2]
    assert not origin.connections


def test_loopback_never_goes_upstream():
    dialer = Dialer({"all_proxy": "proxy.test:3128"}, None)
    assert dialer.upstream(Endpoint.parse("api.test"), [], False).endpoint.text == "proxy.test:3128"
    assert dialer.upstream(Endpoint.parse("api.test"), ["127.0.0.1"], False) is None
    assert dialer.upstream(Endpoint.parse("localhost"), [], False) is None


@pytest.mark.parametrize(
    ("no_proxy", "target", "direct"),
    [
        ("*", "a.test", True),
        ("x.test, A.test", "b.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "b.a.test", True),
        ("a.test", "nota.test", False),
        ("a.test:8443", "a.test:8443", True),
        ("a.test:8443", "a.test:443", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("2.7", "192.0.2.7", False),
        ("2001:db8::1", "[2001:db8::1]:443", True),
    ],
)
def test_no_proxy_names_the_exceptions(no_proxy, target, direct):
    environ = {"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": no_proxy}
    assert (upstream_for(environ, Endpoint.parse(target), False) is None) == direct


def test_a_dead_upstream_is_a_clear_problem_until_it_is_back(rig):
    origin = rig.origin({"/a": b"page"})
    dead = rig.start(socket.socket())
    dead.bind(("127.0.0.1", 0))
    rig.environ["all_proxy"] = f"http://127.0.0.1:{dead.getsockname()[1]}"
    assert b"HTTP/1.1 502 " in rig.curl("-i", "http://far.test/a").stdout
    assert "upstream proxy" in rig.report()[2] and not origin.connections
    rig.environ["all_proxy"] = rig.start(UpstreamProxy(origin.port)).url
    assert rig.curl("http://far.test/a").stdout == b"page"
