"""How long and for how many peers the warden waits, on a made-up clock. No order is carried out here."""

import os
import selectors
import socket
import struct
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest

from pinfold_warden import proof, server

UNFINISHED = proof.frame(b"x" * 100)[:-10]


class Bench:
    """A server whose every wait runs to its end at once."""

    def __init__(self, monkeypatch, stack):
        self.now, self.waits, self.refusals, self.stack = 100.0, [], [], stack
        self.selector = stack.enter_context(selectors.DefaultSelector())
        monkeypatch.setattr(server, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(server, "signal", SimpleNamespace(SIGTERM=0, SIGINT=0, signal=lambda *_: None))
        monkeypatch.setattr(selectors, "DefaultSelector", lambda: self.selector)
        log = SimpleNamespace(refusal=lambda code, *_, **__: self.refusals.append((self.now, code)))
        config, warden = SimpleNamespace(peers=[os.geteuid()]), SimpleNamespace(review=lambda: None)
        self.server = server.Server(config, warden, log, "host")

    def pair(self):
        return [self.stack.enter_context(end) for end in socket.socketpair()]

    def connect(self):
        peer, connection = self.pair()
        peer.sendall(UNFINISHED)
        peer.setblocking(False)
        self.server._admit(connection)
        return peer

    def run(self, turns, after_each_wait=lambda: None):
        def select(timeout):
            self.waits.append(timeout)
            self.now += timeout
            after_each_wait()
            if len(self.waits) == turns:
                self.server._stop()
            return []

        self.selector.select = select
        self.server.run(self.pair()[0])


@pytest.fixture
def bench(monkeypatch):
    with ExitStack() as stack:
        yield Bench(monkeypatch, stack)


def code_sent_to(peer):
    return proof.decode_reply(proof.unframe(peer.recv(4096))).code


def test_an_idle_warden_sleeps_from_one_review_to_the_next(bench):
    bench.run(4)
    assert bench.waits == [0, server.TICK, server.TICK, server.TICK]


def test_a_peer_that_keeps_sending_is_dropped_at_the_first_review_past_its_deadline(bench):
    peer, deadline = bench.connect(), bench.now + server.PATIENCE
    bench.run(14, lambda: bench.refusals or peer.send(b"x" * (bench.now > deadline)))
    assert bench.refusals == [(deadline + server.TICK, "incomplete")] and code_sent_to(peer) == "incomplete"


def test_only_a_peer_beyond_the_limit_displaces_the_oldest(bench):
    oldest, *_ = [bench.connect() for _ in range(server.MOST_PEERS)]
    assert not bench.refusals
    bench.connect()
    assert len(bench.refusals) == 1 and code_sent_to(oldest) == "incomplete"


@pytest.mark.parametrize(("given", "seconds"), [((), 11), ((0.5,), 1), ((3,), 4)])
def test_submit_waits_for_room_in_the_backlog_until_the_next_whole_second(monkeypatch, given, seconds):
    limits = []

    def connect(_):
        limits.append(struct.unpack("ll", real.getsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, 16)))
        raise BlockingIOError

    with socket.socket(socket.AF_UNIX) as real:
        peer = SimpleNamespace(setsockopt=real.setsockopt, connect=connect)
        monkeypatch.setattr(socket, "socket", lambda *_: nullcontext(peer))
        with pytest.raises(BlockingIOError):
            proof.submit("unused", b"", *given)
    assert limits == [(seconds, 0)]
