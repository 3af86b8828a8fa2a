"""Which network namespaces count as a target's own. Nothing is fenced here."""

import errno
import os
import struct
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from pyroute2 import NetlinkError

from pinfold_warden import namespaces

HIDDEN, OUTSIDER = 0, os.getpid()
MEMBER, ENDED = 2**22 + 1, 2**22 + 2  # Above the largest id that the kernel gives.
TARGET = SimpleNamespace(members=lambda: ({1}, {MEMBER}))


@pytest.mark.parametrize(
    ("everyone", "own"),
    [
        ({1: {MEMBER}, 2: {OUTSIDER}}, {1}),
        ({1: {MEMBER, OUTSIDER}}, set()),
        ({1: {MEMBER, ENDED}, 2: {ENDED}}, {1}),
        ({1: {MEMBER}, HIDDEN: {OUTSIDER}}, set()),
        ({1: {MEMBER}, HIDDEN: {ENDED}}, {1}),
        ({HIDDEN: {MEMBER}}, set()),
    ],
)
def test_a_namespace_is_the_targets_only_if_no_living_outsider_could_be_in_it(everyone, own):
    assert namespaces.private(TARGET, everyone) == own


def test_a_thread_that_cannot_be_inspected_is_counted_and_one_that_ended_is_not(monkeypatch):
    def stat(path):
        if error := {"11": PermissionError, "12": FileNotFoundError}.get(path.split("/")[4]):
            raise error
        return SimpleNamespace(st_ino=7)

    def listdir(path):
        if path == "/proc/9/task":
            raise ProcessLookupError
        return {"/proc": ["self", "9", "10"], "/proc/10/task": ["10", "11", "12", "13"]}[path]

    monkeypatch.setattr(namespaces, "os", SimpleNamespace(stat=stat, listdir=listdir))
    assert namespaces.users() == {7: {10, 13}, HIDDEN: {11}}


def test_members_in_another_pid_namespace_are_not_taken_to_hold_no_sockets():
    with pytest.raises(OSError, match="outside the warden's PID namespace"):
        namespaces.loose_sockets(SimpleNamespace(members=lambda: ({1}, {0})), {}, set())


@pytest.mark.parametrize(
    ("up", "code", "fails"), [(True, errno.ENOENT, True), (False, errno.EPERM, True), (False, errno.ENOENT, False)]
)
def test_the_only_error_of_the_firewall_that_passes_is_a_fence_that_is_down_already(monkeypatch, up, code, fails):
    def table(*_, **__):
        raise NetlinkError(code)

    monkeypatch.setattr("pyroute2.nftables.main.NFTables", lambda **_: nullcontext(SimpleNamespace(table=table)))
    monkeypatch.setattr(namespaces, "_within", lambda inode, everyone, work: work())
    with pytest.raises(OSError, match=rf"\[Errno {code}\] nftables: ") if fails else nullcontext():
        namespaces.fence(SimpleNamespace(id=7), 1, {}, up=up)


def test_sockets_are_sought_only_in_unfenced_namespaces_of_the_target_and_the_warden(monkeypatch):
    entered = []
    monkeypatch.setattr(namespaces, "_within", lambda inode, everyone, work: entered.append(inode))
    everyone = {1: {MEMBER, ENDED}, 2: {os.getpid()}, 3: {ENDED}, 4: {MEMBER}, HIDDEN: {MEMBER}}
    assert namespaces.loose_sockets(TARGET, everyone, {4}) == 0 and sorted(entered) == [1, 2]


def test_a_socket_whose_cgroup_the_kernel_does_not_name_belongs_to_none(monkeypatch):
    def message(kind, body):
        return struct.pack("=IH10x", 16 + len(body), kind) + body

    named, unnamed = struct.pack("=68xIHHQ", 5, 12, 21, 77), struct.pack("=68xI", 6)
    dump = message(20, named) + message(20, unnamed) + message(3, bytes(4))
    kernel = SimpleNamespace(send=len, recv=lambda _: dump)
    monkeypatch.setattr("socket.socket", lambda *_: nullcontext(kernel))
    assert namespaces._socket_makers() == {5: 77, 6: 0}


def test_a_dump_that_the_kernel_refuses_is_an_error_with_its_number(monkeypatch):
    kernel = SimpleNamespace(send=len, recv=lambda _: struct.pack("=IH10xi", 20, 2, -errno.EPERM))
    monkeypatch.setattr("socket.socket", lambda *_: nullcontext(kernel))
    with pytest.raises(PermissionError, match="sock_diag: "):
        namespaces._socket_makers()


def test_nothing_is_done_in_a_namespace_that_cannot_be_entered(monkeypatch):
    libc = SimpleNamespace(setns=lambda *_: -1)
    monkeypatch.setattr(
        namespaces, "ctypes", SimpleNamespace(CDLL=lambda *_, **__: libc, get_errno=lambda: errno.EPERM)
    )
    inode = os.stat("/proc/self/ns/net").st_ino
    with pytest.raises(PermissionError, match="setns: "):
        namespaces._within(inode, {inode: {os.getpid()}}, pytest.fail)
