import csv
import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pinfold.base.errors import ConfigError
from pinfold.witness import config
from support.witness_host import UIDS, Host

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def host(missing):
    host = Host(missing)
    yield host
    host.close()


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_records_arrive_once_from_many_writers_and_wait_while_the_witness_is_down(host):
    host.start()
    many = "from concurrent.futures import ThreadPoolExecutor as P; list(P(6).map(say, map(str, range(30))))"
    host.python("alice", many)
    assert sorted(host.prompts("alice")) == sorted(map(str, range(30)))
    host.stop(kill=True)
    host.python("alice", "say(*['x' * 200_000] * 3)")
    lasting = host.spawn("alice", *host.script("AuditLog(Redactor()).append('prompt', {'prompt': 'late'}); input()"))
    wait_for(lambda: b"late" in (host.own("alice") / "audit/log.jsonl").read_bytes())
    host.start()
    wait_for(lambda: "late" in host.prompts("alice"))
    lasting.communicate("\n")
    local = [json.loads(line) for line in (host.own("alice") / "audit/log.jsonl").read_bytes().splitlines()]
    assert host.received("alice") == local
    assert host.alarms("alice") == []
    assert "The witness agrees" in host.cli("alice", "audit", "verify").stdout


TAMPERING = {
    "truncated": "restore()",
    "rewritten": "restore(); say('innocent')",
    "restarted": "files.log.unlink(); files.head.unlink(); say('innocent')",
    "restarted with a new key": "shutil.rmtree(files.log.parents[1]); say('innocent')",
    "deleted": "files.log.unlink(); files.head.unlink()",
    "damaged": "files.log.write_bytes(files.log.read_bytes().replace(b'guilty', b'gentle'))",
}


def tamper(host, how):
    host.python(
        "alice",
        f"""
        import shutil
        from pinfold.audit import witness_place
        say('first')
        files = Files.local()
        saved = {{path: path.read_bytes() for path in files}}
        restore = lambda: [path.write_bytes(content) for path, content in saved.items()]
        say('guilty')
        witness_place.installed = lambda: False
        {TAMPERING[how]}
        """,
    )


@pytest.mark.parametrize("how", TAMPERING)
def test_an_owner_with_the_key_cannot_change_the_past(host, how):
    host.start()
    tamper(host, how)
    assert host.cli("alice", "audit", "verify").returncode == 1
    assert host.alarms("alice") == how.split()[:1]
    host.python("alice", "say('after')")
    assert [each for each in host.prompts("alice") if each != "innocent"] == ["first", "guilty", "after"]


def test_root_finds_a_rollback_unaided_and_only_another_auditor_closes_the_alarm(host):
    host.start()
    host.python("bob", "say('fine')")
    tamper(host, "rewritten")
    found = host.cli("root", "audit", "verify", "--all-users")
    assert found.returncode == 1
    assert "alice: rewritten" in found.stdout and "bob: verified" in found.stdout
    host.stop(kill=True)
    host.start()
    assert host.cli("audrey", "audit", "verify", "--user", "alice").returncode == 1
    assert "only root and the group" in host.cli("alice", "witness", "acknowledge", "alice", "--reason", "x").stderr
    assert "1 alarm" in host.cli("audrey", "witness", "acknowledge", "alice", "--reason", "a restore").stdout
    assert host.cli("alice", "audit", "verify").returncode == 0
    assert "alarm: rewritten" in host.cli("audrey", "audit", "report", "--user", "alice", "--since", "today").stdout
    own = "say('x'); result = refusal(wire.ask, 'acknowledge', {'user': 'audrey'})"
    assert "another auditor" in host.python("audrey", own)


def test_a_record_damaged_in_the_spool_is_an_alarm_and_keeps_no_other_out(host):
    host.start()
    host.stop()
    host.python("alice", "say('one', 'guilty', 'three')\n" + "files = Files.local()\n" + TAMPERING["damaged"])
    host.start()
    host.python("alice", "say('four')")
    assert (host.alarms("alice"), host.prompts("alice")) == (["damaged"], ["one", "three", "four"])


def test_auditors_read_everyone_and_others_only_themselves(host):
    findings = host.root / "lib/export"
    findings.mkdir()
    finding = {"version": 1, "id": "f1", "time": time.time(), "rule": "canary", "severity": "high", "summary": "read"}
    (findings / "findings.jsonl").write_text(json.dumps({**finding, "cgroup": "/a/pinfold@alice.service/s"}) + "\n")
    host.start('dod_export = "/var/lib/export"')
    host.python("bob", "say('of bob')")
    host.python(
        "alice",
        f"""
        from pinfold.audit.writer import Writer
        liar = Writer(Files.prepared(), {{'user': 'bob', 'uid': {UIDS["bob"]}}})
        liar.write([('prompt', {{'prompt': 'of alice'}}), ('witness.answer', {{'person': 'bob'}})], sync=True)
        say()
        """,
    )
    shown = json.loads(host.cli("audrey", "audit", "show", "--all-users", "--json").stdout)
    assert [(r["user"], r["uid"], r["prompt"]) for r in shown if "prompt" in r] == [
        *(("alice", UIDS["alice"], "of alice"), ("bob", UIDS["bob"], "of bob"))
    ]
    assert [r["type"] for r in shown if "person" in r] == ["claimed.witness.answer"]
    asks = [(op, whose) for op in ("read", "status") for whose in ({"user": "alice"}, {"all": True})]
    refusals = host.python("bob", f"result = [refusal(wire.ask, *each) for each in {[*asks, ('findings', {})]}]")
    assert all("only root and the group pinfold-auditors" in each for each in refusals)
    assert "of bob" in host.cli("bob", "audit", "show", "--user", "bob").stdout
    assert host.run("bob", "cat", host.store("alice")).returncode == 1
    report = host.cli("audrey", "audit", "report", "--all-users", "--format", "csv").stdout
    rows = [(row["user"], row["kind"], row["subject"]) for row in csv.DictReader(io.StringIO(report))]
    assert [row for row in rows if row[1] != "gap"] == [
        *(("alice", "finding", "high canary"), ("alice", "prompt", "of alice"), ("bob", "prompt", "of bob"))
    ]
    export = host.cli("audrey", "audit", "export", "--all-users").stdout
    check = ("audit", "verify", "--key", "/var/lib/pinfold-witness/witness.pub", "-")
    assert host.cli("carol", *check, input=export).returncode == 0
    assert host.cli("carol", *check, input=export.replace("of bob", "of rob")).returncode == 1
    host.store("bob").write_bytes(host.store("bob").read_bytes().replace(b"of bob", b"of rob"))
    for command in ("verify", "show"):
        done = host.cli("audrey", "audit", command, "--user", "bob")
        assert (done.returncode, "own copy does not verify" in done.stdout) == (1, True)


def test_a_required_witness_holds_each_intent_before_the_call_runs(host, missing):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    host.start()
    host.stop()
    work = host.root / "alice/work"
    assert host.cli("alice", "sandbox", "--", "touch", "spooled").returncode == 0
    (host.root / "pinfold/policy.toml").write_text("[witness]\nrequired = true\n")
    refused = host.cli("alice", "sandbox", "--", "touch", "refused")
    assert (refused.returncode, "requires the witness" in refused.stderr) == (125, True)
    assert [path.name for path in work.iterdir()] == ["spooled"]
    host.start()
    host.witness.send_signal(signal.SIGSTOP)
    call = host.spawn("alice", "pinfold", "sandbox", "--", "touch", "held")
    try:
        wait_for(lambda: b"touch held" in (host.own("alice") / "audit/log.jsonl").read_bytes())
        time.sleep(0.3)
        assert not (work / "held").exists()
    finally:
        host.witness.send_signal(signal.SIGCONT)
    call.communicate(timeout=20)
    assert (work / "held").exists()
    report = host.cli("audrey", "audit", "report", "--user", "alice", "--format", "csv").stdout
    rows = [(row["kind"], row["subject"]) for row in csv.DictReader(io.StringIO(report))]
    assert [row for row in rows if "touch" in row[1]] == [
        *(("command", "touch spooled"), ("refused", "shell.exec touch refused"), ("command", "touch held"))
    ]


def test_one_account_at_its_limits_costs_the_others_nothing(host):
    host.start("user_mib = 1\nuser_connections = 3\nuser_requests_per_second = 20")
    host.python("alice", "say(*['x' * 200_000] * 8)")
    assert host.store("alice").stat().st_size < 1.01 * 2**20
    assert host.alarms("alice") == ["full"]
    idle = """
        import socket
        from pinfold.audit.witness_place import SOCKET
        def connect():
            channel = socket.socket(socket.AF_UNIX)
            channel.connect(SOCKET)
            return channel
        for bad in (b'', b'[]', b'x' * 5000, b'{"v":2}', b'{"v":1,"op":"append","bytes":99999999}',
                    b'{"v":1,"op":"append","bytes":0,"key":"k","path":"p","held":[0,0,0]}'):
            channel = connect()
            channel.sendall(bad + b'\\n')
            assert 'error' in json.loads(channel.recv(999))
            time.sleep(0.02)
        held = [connect() for _ in range(4)]
        print(held[-1].recv(99).decode(), end='', flush=True)
        input()
    """
    hog = host.spawn("alice", *host.script(idle))
    assert hog.stdout.readline() == '{"busy":true}\n'
    host.python("bob", "say('still heard')")
    hog.communicate("\n")
    assert host.prompts("bob") == ["still heard"]
    assert "no account" in host.python(61999, "result = refusal(pending_approvals)")


def test_a_rate_makes_whoever_exceeds_it_wait(monkeypatch):
    from pinfold.witness.callers import Rate

    waits, rate = [], Rate(10)
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    for amount in (5, 5, 5, 10):
        rate.spend(amount)
    assert waits == [0.5, 1.5]


def test_clients_send_nothing_to_another_account_at_the_socket(host):
    (host.root / "run/pinfold-witness").chmod(0o777)
    listener = """
        import socket
        from pinfold.audit.witness_place import SOCKET
        server = socket.socket(socket.AF_UNIX)
        server.bind(SOCKET), os.chmod(SOCKET, 0o666), server.listen(), print(flush=True)
        result = server.accept()[0].recv(99).decode()
    """
    other = host.spawn("bob", *host.script(listener))
    other.stdout.readline()
    assert "not by the witness" in host.python("alice", "result = refusal(pending_approvals)")
    assert other.communicate(timeout=20)[0] == '""\n'
    assert "runs as the account" in host.cli("bob", "witness", "serve").stderr


def test_it_serves_the_socket_that_systemd_passes_and_reports_to_it(host):
    with socket.socket(socket.AF_UNIX) as passed, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        for channel, name in ((passed, "pinfold-witness/witness.sock"), (notices, "notify")):
            channel.bind(str(host.root / "run" / name))
            (host.root / "run" / name).chmod(0o666)
        passed.listen()
        notices.settimeout(20)
        inode = (host.root / "run/pinfold-witness/witness.sock").stat().st_ino
        start = ("sh", "-c", "LISTEN_PID=$$ exec pinfold witness serve 3<&0")
        env = {"LISTEN_FDS": "1", "NOTIFY_SOCKET": "/run/notify", "WATCHDOG_USEC": "200000"}
        host.witness = host.spawn("pinfold-witness", *start, env=env, stdin=passed)
        assert [notices.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    host.python("alice", "say('activated')")
    assert host.prompts("alice") == ["activated"]
    assert (host.root / "run/pinfold-witness/witness.sock").stat().st_ino == inode


def test_pruning_waits_for_the_witness_and_its_own_retention_keeps_its_place(host):
    host.start()
    host.stop()
    host.python("alice", "say('old')")
    refused = host.cli("alice", "audit", "prune", "--before", "0s")
    assert (refused.returncode, "nothing was pruned" in refused.stderr) == (1, True)
    host.start()
    assert host.cli("alice", "audit", "prune", "--before", "0s").stdout == "Pruned 2 records.\n"
    assert b'"old"' not in (host.own("alice") / "audit/log.jsonl").read_bytes()
    assert host.prompts("alice") == ["old"]
    host.stop()
    host.python(
        "pinfold-witness",
        """
        from pathlib import Path
        from pinfold.witness.config import Config
        from pinfold.witness.state import State
        State(Path('/var/lib/pinfold-witness'), Config(retention_days=1e-9)).apply_retention()
        """,
    )
    host.start("retention_days = 1")
    host.python("alice", "say('new')")
    assert (host.prompts("alice"), host.alarms("alice")) == (["new"], [])
    assert host.cli("root", "audit", "verify", "--user", "alice").returncode == 0
    assert "records from before" in host.cli("audrey", "audit", "report", "--user", "alice").stdout


def test_a_host_with_no_witness_loads_none_of_its_code():
    code = """
import sys, threading
from pinfold.audit import witness_place
from pinfold.audit.log import AuditLog
from pinfold.base.redaction import Redactor
witness_place.SOCKET = witness_place.PUBLIC_KEY = "/nonexistent"
AuditLog(Redactor()).append("prompt", {})
print("pinfold.audit.forward" in sys.modules, threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False 1\n"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("auditor = 'x'", "did you mean auditors"),
        ("version = 2", "version 2"),
        ("user_mib = 0", "whole number"),
        ("retention_days = true", "whole number"),
        ("notify = 'mail'", "full path"),
        ("=", "not valid TOML"),
    ],
)
def test_a_bad_configuration_is_refused_with_the_remedy(tmp_path, text, why):
    (path := tmp_path / "witness.toml").write_text(text)
    path.chmod(0o644)
    with pytest.raises(ConfigError, match=why):
        config.load(path)
    path.chmod(0o666)
    with pytest.raises(ConfigError, match="changed by others"):
        config.load(path)


def test_a_log_that_was_pruned_before_there_was_a_witness_is_followed_from_there(host):
    host.python("alice", "say('old')")
    host.python("alice", "from pinfold.audit.prune import prune; prune(Files.local(), '~', {}, id)")
    host.start()
    assert host.cli("alice", "audit", "verify").returncode == 0
    host.python("alice", "say('new')")
    assert (host.prompts("alice"), host.alarms("alice")) == (["new"], [])


def test_the_documented_configuration_is_the_default(tmp_path):
    page = (Path(__file__).parents[2] / "docs/witness.md").read_text()
    (path := tmp_path / "witness.toml").write_text(text := page.split("```toml\n")[-1].split("```")[0])
    path.chmod(0o644)
    assert config.load(path) == config.Config()
    assert all(f"\n{name} = " in text for name in config.Config._fields)


def test_an_administrator_sees_each_accounts_tokens(host):
    host.start()
    spend = "log = AuditLog(Redactor()); [log.append('usage', {{'tokens': n}}) for n in {}]; log.close()"
    host.python("alice", spend.format([100, 20, -7, "many"]))
    host.python("bob", spend.format([3]))

    def tokens(*options):
        done = host.cli("root", "admin", "--slice", host.root / "root/work", "usage", "--json", *options)
        return {each["user"]: each["tokens"] for each in json.loads(done.stdout)}

    assert tokens("--since", "1h") == {"alice": 120, "bob": 3}
    assert tokens("--since", "1h", "--user", "bob") == {"bob": 3}
    assert tokens("--until", "1h") == {}
