"""The three parts as processes: their privileges, their faults and their end."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest

from pinfold_dod import events
from support.cgroups import cgroup, eventually  # noqa: F401
from support.dod import PROGRAM, running, shared

pytestmark = pytest.mark.exhaustive

dod = shared(enforce=True, rules="[rules.sensor_degraded]\nlinger_seconds = 1\nflood = 5000")


def as_account(uid, gid, action):
    """Whether `action` works for that account. Paths are relative to a folder that it could not reach by itself."""
    if not (pid := os.fork()):
        try:
            os.setgroups([])
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, uid)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_sentinel_has_no_privilege_and_cannot_reach_what_the_warden_trusts(dod, monkeypatch):
    sentinel = dod.part("sentinel")
    status = Path(f"/proc/{sentinel.pid}/status").read_text()
    assert 0 not in (*sentinel.uids(), *sentinel.gids()) and "NoNewPrivs:\t1" in status
    assert all(f"Cap{kind}:\t{'0' * 16}" in status for kind in ("Prm", "Eff", "Bnd", "Amb"))
    monkeypatch.chdir(dod.folder)
    account = sentinel.uids().real, sentinel.gids().real
    assert as_account(*account, Path("automatic/private.key").read_bytes)
    assert not as_account(*account, Path("operator/private.key").read_bytes)
    guarded = [
        Path(),
        *(each for name in ("keys", "config", "warden", "automatic") for each in Path().glob(f"{name}/*")),
    ]
    for path in {*guarded, *(each.parent for each in guarded)}:
        assert not as_account(*account, (path / "new").touch if path.is_dir() else lambda: open(path, "a").close())  # noqa: B023


def test_the_exports_are_for_their_group_to_read_only(dod, monkeypatch):
    monkeypatch.chdir(dod.folder)
    for name in ("findings.jsonl", "evidence.jsonl", "health.json", "held.json"):
        path = Path("export", name)
        assert as_account(65534, os.getegid(), path.read_bytes) and not as_account(65534, 65534, path.read_bytes)
        assert not as_account(65534, os.getegid(), path.unlink) and not path.stat().st_mode & 0o020


def test_events_from_another_account_are_not_believed(dod, monkeypatch):
    monkeypatch.chdir(dod.folder)
    child = dod.cgroup.child("accused")
    session = events.Session(child.id, str(child))
    ((packet, _),) = events.encode([events.Open(time.monotonic_ns(), None, session, "/c", "canary", 1, 2, False)])

    def send():
        with socket.socket(socket.AF_UNIX, events.SOCKET_TYPE) as peer:
            peer.connect("sentinel.sock")
            peer.send(packet)

    as_account(65534, 65534, send)
    eventually(lambda: dod.health()["counters"]["refused_senders"] == 1)
    assert not dod.findings(cgroup=child) and not child.frozen
    send()
    eventually(lambda: child.frozen)


def test_a_second_start_in_the_same_folder_disturbs_nothing(dod):
    done = subprocess.run(dod.command, capture_output=True, text=True)
    assert done.returncode == 2 and "already running" in done.stderr
    assert dod.cli("drill").returncode == 0


def test_doctor_finds_all_in_order(dod):
    done = dod.cli("doctor", "--json")
    assert done.returncode == 0 and len(json.loads(done.stdout)["checks"]) > 2, done.stdout


FLOOD = """
import socket, sys
peer = socket.socket(type=socket.SOCK_DGRAM)
for number in range(int(sys.argv[1])):
    peer.connect_ex(("127.0.0.1", 1 + number % 60000))
"""


def test_a_flood_degrades_health_in_bounded_memory_and_hides_no_canary(dod):
    parts = [dod.part("sentinel"), dod.part("probes")]
    before = sum(each.memory_info().rss for each in parts)
    noisy, quiet = dod.cgroup.child("noisy"), dod.cgroup.child("quiet")
    flood = ("unshare", "--net", sys.executable, "-S", "-c", FLOOD)
    try:
        parts[1].suspend()  # however fast this machine is, the kernel's buffer now fills
        try:
            assert noisy.run(*flood, 400_000).returncode == 0
        finally:
            parts[1].resume()
        noisy.start(*flood, 10**8)
        dod.degraded("flood")
        assert dod.degraded("lost events")["counters"]["lost"] > 0
        quiet.start("sh", "-c", 'read -r _ < "$0"; sleep 60', dod.canary)
        eventually(lambda: quiet.frozen)
        assert sum(each.memory_info().rss for each in parts) - before < 64 << 20
        assert dod.finding("sensor_degraded") and "dropped" in {each["kind"] for each in dod.evidence(noisy.id)}
    finally:
        noisy.remove()
    eventually(lambda: dod.health()["status"] == "ok", 30)


def test_an_inotify_overflow_degrades_health(dod):
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    names = [dod.persistence / name for name in "ab"]  # the kernel merges an event with the one just before
    probes = dod.part("probes")
    probes.suspend()
    try:
        for number in range(room + 100):
            names[number % 2].touch()
    finally:
        probes.resume()
    assert dod.degraded("overflow")


def test_a_dead_probe_degrades_health_and_is_not_restarted(dod):
    dod.part("probes").kill()
    dod.degraded("probes")
    assert dod.finding("sensor_degraded", where=lambda each: each["detail"] == "probes")
    assert dod.cli("status").returncode == 1 and "the probes ended" in dod.complaints()
    assert len(psutil.Process(dod.process.pid).children()) == 2


def test_it_runs_from_an_interpreter_that_only_root_can_reach_and_leaves_no_process(tmp_path, missing):
    tmp_path.chmod(0o700)
    for name in ("bin", "lib"):
        (tmp_path / name).mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), tmp_path / "bin/python3")
    library = Path(sysconfig.get_path("stdlib"))
    (tmp_path / "lib" / library.name).symlink_to(library)
    for each in library.parent.glob("libpython*"):
        (tmp_path / "lib" / each.name).symlink_to(each)
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "packages").symlink_to(sysconfig.get_path("purelib"))
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({str(tmp_path / 'packages')!r})")
    program = (tmp_path / "venv/bin/python", "-c", "from pinfold_dod.cli.main import main; main()")
    with running(missing, enforce=True, program=program) as dod:
        for end, code in ((subprocess.Popen.kill, -9), (subprocess.Popen.terminate, 0)):
            if dod.process.returncode is not None:
                dod.start()
            assert dod.part("sentinel").uids().real != 0 and dod.cli("drill").returncode == 0
            parts = psutil.Process(dod.process.pid).children(recursive=True)
            end(dod.process)
            assert dod.process.wait(30) == code and len(parts) >= 3
            eventually(lambda: all(map(gone, parts)))  # noqa: B023
        assert len(dod.findings("canary_read")) == 2 and not dod.findings("sensor_degraded")
        assert dod.health()["reasons"] == ["the sentinel has stopped"] and dod.complaints() == ""


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("--cgroup", "/tmp"), "not a cgroup v2 folder"),
        (("--canary", "/no/such/file"), "/no/such/file"),
        (("--rules", "/no/such/file"), "cannot read"),
        (("--user", "root"), "the sentinel must have neither"),
    ],
)
def test_a_bad_start_gets_one_line(cgroup, tmp_path, arguments, complaint, missing):  # noqa: F811
    if os.geteuid():
        missing("needs root")
    command = [PROGRAM, "standalone", "--dir", tmp_path / "d", "--cgroup", cgroup, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and complaint in done.stderr
