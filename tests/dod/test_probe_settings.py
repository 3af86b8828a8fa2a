"""Probes that need a start of their own, and the parts that need no kernel."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pinfold_dod import events as e
from pinfold_dod.probes import config, places, sender
from pinfold_dod.probes.identity import Identifier
from pinfold_dod.probes.sessions import Sessions
from support.probes import PROBE, probing

pytestmark = pytest.mark.exhaustive

LISTENER = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1]); time.sleep(60)"
WITH_ABSENT_TRACEPOINT = """
import sys
from pinfold_dod.probes import __main__, kernel
kernel._TRACEPOINTS = ("absent", *kernel._TRACEPOINTS)
sys.exit(__main__.main())
"""


def test_a_service_is_told_ready_finds_older_listeners_and_outlives_a_failed_sensor(missing, tmp_path):
    older = SimpleNamespace()

    def before(cgroup):
        older.session = cgroup.child("user.service/pinfold-old")
        process = older.session.child("inner").start(sys.executable, "-uc", LISTENER, stdout=subprocess.PIPE)
        older.port = int(process.stdout.readline())

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "n"))
        manager.settimeout(10)
        command = [sys.executable, "-I", "-c", WITH_ABSENT_TRACEPOINT, "--config"]
        notify = {"NOTIFY_SOCKET": str(tmp_path / "n")}
        with probing(missing, tmp_path, command=command, environment=notify, before=before, match="pinfold-*") as probe:
            assert manager.recv(64) == b"READY=1"
            probe.wait(e.Listener, older.session, port=older.port, process=None, host_network=True)
            probe.wait(e.Health, None, state="failed", sensor="absent")
            newer = probe.cgroup.child("other.service/pinfold-new")
            newer.child("inner").run("/bin/true")
            probe.wait(e.Exec, newer, path="/bin/true")
            probe.cgroup.child("unmatched").run("/bin/false")
            probe.wait(e.Exec, None, path="/bin/false")


def test_probes_inside_the_subtree_do_not_report_their_own_look_at_a_canary(missing, tmp_path):
    (tmp_path / "new").touch()
    with probing(missing, tmp_path, canaries=[f"{tmp_path}/canary"]) as probe:
        session = probe.cgroup.child("session")
        (session.path / "cgroup.procs").write_text(str(probe.process.pid))
        (tmp_path / "new").rename(tmp_path / "canary")
        probe.wait(e.Change, None, change="moved_in")
        assert not probe.settled(e.Open, session)


SUBVOLUMES = """set -e; cd "$0"; mount -o loop image disk
for name in a b; do btrfs -q subvolume create disk/$name; echo $name > disk/$name/token; done
exec "$@"
"""


def test_a_file_in_another_btrfs_subvolume_is_no_canary(missing, tmp_path):
    if os.geteuid() or not shutil.which("mkfs.btrfs"):
        missing("needs root and btrfs-progs")
    with open("/proc/filesystems") as known:
        if "btrfs" not in known.read() or not os.path.exists("/dev/loop-control"):
            pytest.skip("this kernel has no btrfs, or no loop devices")
    (tmp_path / "disk").mkdir()
    with open(tmp_path / "image", "wb") as image:
        image.truncate(128 << 20)
    subprocess.run(["mkfs.btrfs", "-q", tmp_path / "image"], check=True, capture_output=True)
    command = ["unshare", "--mount", "sh", "-c", SUBVOLUMES, tmp_path, *PROBE]
    with probing(missing, tmp_path, command=command, canaries=[f"{tmp_path}/disk/a/token"]) as probe:
        disk, session = f"/proc/{probe.process.pid}/root{tmp_path}/disk", probe.cgroup.child("session")
        canary, other = os.stat(f"{disk}/a/token"), os.stat(f"{disk}/b/token")
        assert canary.st_ino == other.st_ino
        assert session.run("cat", f"{disk}/b/token").stdout == "b\n"
        assert not probe.settled(e.Open, session)
        session.run("cat", f"{disk}/a/token")
        probe.wait(e.Open, session, role="canary", device=canary.st_dev, inode=canary.st_ino)


@pytest.fixture
def watch():
    made = []

    def watch(*persistence):
        made.append(places.Places(config.Config("", "", (), persistence), Identifier(knows_btrfs=True)))
        made[-1].refresh()
        return made[-1]

    yield watch
    for each in made:
        each.inotify.close()


def test_the_usual_places_cover_the_system_and_each_persons_home(watch, tmp_path, monkeypatch):
    usual = config.Config("", "").persistence
    assert {"/etc/cron.d", "/var/spool/cron", "/etc/systemd/system", "/etc/profile.d", "/etc/pinfold"} <= set(usual)
    accounts = [SimpleNamespace(pw_uid=uid, pw_dir=str(tmp_path / str(uid))) for uid in (0, 33, 1000)]
    for account in accounts:
        os.mkdir(account.pw_dir)
    monkeypatch.setattr(pwd, "getpwall", lambda: accounts)
    watched = watch(*(place for place in usual if place.startswith("~/")))
    for name in (".ssh/authorized_keys", ".bashrc", ".config/systemd/user/a.service", ".config/pinfold/policy.toml"):
        assert [bool(watched.classify(f"{account.pw_dir}/{name}")) for account in accounts] == [True, False, True]
    assert not watched.classify(f"{tmp_path}/1000/notes.txt") and not watched.faults


def test_a_long_chain_of_links_does_not_end_the_probes(watch, tmp_path):
    for step in range(1500):
        (tmp_path / str(step)).symlink_to(str(step + 1))
    (tmp_path / "place").touch()
    assert watch(f"{tmp_path}/0", f"{tmp_path}/place").classify(f"{tmp_path}/place")


def test_a_path_too_long_for_the_wire_does_not_void_its_batch(watch, tmp_path):
    place = watch(str(tmp_path)).classify(f"{tmp_path}/{'a' * e.MAX_TEXT}")
    [(packet, _)] = e.encode([e.Change(1, None, None, *place, "created")])
    assert e.decode(packet)[0].path.startswith(f"{tmp_path}/aaa")


def test_deeply_nested_folders_belong_to_their_session(tmp_path):
    folder = str(tmp_path)
    for _ in range(1100):
        os.mkdir(folder := f"{folder}/a")
    try:
        assert Sessions(str(tmp_path), None).of(os.stat(folder).st_ino).path == f"{tmp_path}/a"
    finally:
        subprocess.run(["rm", "-r", tmp_path / "a"], check=True)


def test_events_wait_for_an_absent_sentinel_within_a_bound_and_the_rest_are_counted(tmp_path):
    way = sender.Sender(str(tmp_path / "s"))
    way.send([e.Exec(count, None, None, "a" * 4000, 1, 1, False, False) for count in range(3000)])
    assert sum(len(packet) for packet, _ in way.backlog) <= 8 << 20
    arrived = []
    with socket.socket(socket.AF_UNIX, e.SOCKET_TYPE) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        way.send([])
        with server.accept()[0] as peer:
            peer.settimeout(5)
            while len(arrived) + way.dropped < 3000:
                arrived += e.decode(peer.recv(e.MAX_PACKET))
                way.send([])
    assert way.dropped and [event.time for event in arrived] == list(range(way.dropped, 3000))
