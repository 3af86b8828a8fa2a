"""What each spelling of a host means, and the edges of the local ranges. Nothing is resolved or connected to."""

from ipaddress import ip_address, ip_network

import pytest

from pinfold_authority.hosts import Endpoint, HostPattern, boundaries, locality, parse_address
from support.policies import authority, decide, verdict

LONGEST = ".".join(["a" * 63] * 3 + ["a" * 61])
MEANINGS = {
    "a.org": "a.org:443",
    "http": "http:443",
    "a.org:1": "a.org:1",
    "a.org:65535": "a.org:65535",
    "HTTP://a.org": "a.org:80",
    "https://a.org": "a.org:443",
    "https://a.org:8/x://b.org": "a.org:8",
    "http://u@v@a.org/@b.org": "a.org:80",
    "http://a.org?@b.org": "a.org:80",
    "http://a.org#@b.org": "a.org:80",
    "http://a.org\\@b.org": "a.org:80",
    LONGEST: f"{LONGEST}:443",
    "0x.0X10.010.10": "0.16.8.10:443",
    "1.2.65535": "1.2.255.255:443",
    "4294967295": "255.255.255.255:443",
    "1.2.3.a": "1.2.3.a:443",
    "[fe80::1%a%b]:1": "[fe80::1]:1",
    "[::ffff:0:808:809]": "8.8.8.9:443",
}
LOCAL = {
    "loopback": "127.0.0.0/8 0.0.0.0/8 ::/96",
    "link-local": "169.254.0.0/16 fe80::/10",
    "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 fc00::/7 2002:a00::/24",
    "multicast or reserved": "224.0.0.0/3 ff00::/8",
}


def test_each_spelling_has_one_meaning():
    assert {text: Endpoint.parse(text).text for text in MEANINGS} == MEANINGS
    assert parse_address("[::1]") == ip_address("::1")


@pytest.mark.parametrize("name", ["localhost", "a.localhost", "localhost.localdomain", "ip6-localhost"])
def test_each_name_for_this_machine_is_loopback_and_cannot_be_granted(name):
    assert Endpoint.of(name, 80) == (name, ip_address("127.0.0.1"), 80)
    for text, remedy in ((name, "127.0.0.1:PORT"), (f"{name}:81", "127.0.0.1:81")):
        with pytest.raises(ValueError, match=f"{remedy}$"):
            HostPattern.parse(text, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((f"a.org:{port}", "is not a port") for port in ("0", "65536", "+1", "")),
        *((host, "is not a host") for host in (f"{LONGEST}a", "1.2.3.4.0", "a.1", "1.2.65536", "256.1", "1_0.1")),
        ("ftp://a.org", "not a web address"),
    ],
)
def test_a_target_past_an_edge_is_refused_with_the_reason(text, words):
    with pytest.raises(ValueError, match=words):
        Endpoint.parse(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("https://a.org", "not a URL"),
        ("u@a.org", "not a URL"),
        ("a*.org", "first label"),
        ("*a.org", "first label"),
        ("*.*.org", "first label"),
        ("*.10.0.0.1", "does not apply to an address"),
        ("a.org/x", "no path"),
        ("10.0.0.1/8", "write 10.0.0.0/8 for the range"),
    ],
)
def test_a_pattern_that_would_mislead_is_refused_with_the_reason(text, words):
    with pytest.raises(ValueError, match=words):
        HostPattern.parse(text, False)


def test_a_name_is_no_address():
    with pytest.raises(ValueError, match="an IP address is needed"):
        parse_address("a.org")


@pytest.mark.parametrize(
    ("text", "name", "networks", "ports"),
    [
        ("localhost:81", None, "127.0.0.0/8 ::1", (81,)),
        ("*.localhost", "*.localhost", "", ()),
        ("*:81", "*", "", (81,)),
        ("::ffff:0:0/96", None, "0.0.0.0/0", ()),
        ("::fffe:0:0/95", None, "::fffe:0:0/95", ()),
        ("64:ff9b::/64", None, "64:ff9b::/64", ()),
        ("2606:4700::/112", None, "2606:4700::/112", ()),
    ],
)
def test_what_a_denying_pattern_takes_in(text, name, networks, ports):
    assert HostPattern.parse(text, False) == (name, tuple(map(ip_network, networks.split())), ports)


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind in LOCAL for text in LOCAL[kind].split()])
def test_a_local_range_is_local_from_end_to_end(kind, text):
    network = ip_network(text)
    assert locality(network[0]) == locality(network[-1]) == kind
    assert {(network.version, int(network[0])), (network.version, int(network[-1]) + 1)} <= set(boundaries())


def test_the_boundaries_mark_the_end_of_each_disguise_for_ipv4():
    ends = ("::1:0:0:0", "::ffff:1:0:0", "64:ff9b::1:0:0")
    assert {(6, int(ip_address(each))) for each in ends} <= set(boundaries())


@pytest.mark.parametrize(
    ("grant", "target", "want"),
    [
        ("10.0.0.0/8", "10.0.0.1", "allow"),
        ("10.0.0.0/7", "10.0.0.1", "deny"),
        ("126.0.0.0/7", "127.0.0.1", "deny"),
        ("2002:a00:1::1", "2002:a00:1::1", "allow"),
        ("2002:a00:1::/127", "2002:a00:1::1", "deny"),
    ],
)
def test_only_a_grant_of_local_addresses_alone_opens_them(grant, target, want):
    assert verdict(authority(f'net.allow = ["{grant}"]'), "net", target) == want


def test_a_local_address_is_refused_by_a_rule_that_says_its_kind():
    decision = decide(authority(), "net", "10.0.0.1")
    assert decision.rule == 'net.deny "private addresses"' and decision.reason.startswith("10.0.0.1 is a private")


def test_a_connection_is_inside_only_if_every_address_is():
    brings = authority('net.outside = ["127.0.0.2"]').brings_outside_content
    assert not brings("localhost", 5432) and not brings("db.test", 5432, ["127.0.0.1", "::1"])
    assert brings("db.test", 5432, ["127.0.0.1", "10.0.0.1"]) and brings("db.test", 5432, ["127.0.0.1", "127.0.0.2"])


def test_a_host_that_is_marked_as_outside_is_so_on_every_port():
    assert authority('net.outside = ["localhost"]').brings_outside_content("localhost", 8025)


def test_a_name_padded_with_characters_that_idna_drops_is_read_whole_or_refused():
    longest = "a.org".ljust(1018, "\xad") + ".b.org"
    assert Endpoint.parse(longest).name == "a.org.b.org"
    with pytest.raises(ValueError, match="is not a host"):
        Endpoint.parse("\xad" + longest)
