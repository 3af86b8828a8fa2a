"""The warden's configuration, keys, log and state, as files."""

import grp
import hashlib
import json
import os
import pwd
import tempfile
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pinfold_warden import config, proof, records
from pinfold_warden.config import Unusable
from pinfold_warden.proof import Action, Key, Role
from pinfold_warden.records import Head, Log
from pinfold_warden.state import Held, Order, State

REQUIRED = {
    "version": 1,
    "peers": [],
    **{name: f"/{name}" for name in ("socket", "subtree", "keys", "state", "export")},
}


@pytest.fixture
def folder():
    """With nothing above it that others can change, whatever the umask."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def put(path, text=""):
    path.write_text(text)
    path.chmod(0o644)
    return str(path)


def load(folder, start="", **settings):
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in (REQUIRED | settings).items())
    return config.load(put(folder / "warden.toml", start + "".join(lines)))


def key_file(folder, name, role, public=None):
    public = public or Ed25519PrivateKey.generate().public_key()
    put(folder / name, proof.format_key(Key(role, public)))
    return public


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_the_defaults_are_the_documented_ones(folder):
    assert load(folder, "\ufeff")[6:] == (-1, 0o660, -1, {Action.FREEZE}, 3600)


def test_accounts_and_groups_go_by_name_or_number(folder):
    loaded = load(
        folder, peers=[pwd.getpwuid(0).pw_name, 2**32 - 2], socket_group=grp.getgrgid(0).gr_name, export_group=0
    )
    assert (loaded.peers, loaded.socket_group, loaded.export_group) == ({0, 2**32 - 2}, 0, 0)
    assert load(folder, longest_hold=1, socket_mode=0o777, state="/a/../b/").state == "/b"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("peers", bad) for bad in ([-1], [2**32 - 1], ["no such account"], "", 0)),
        ("export_group", "no such group"),
        ("socket_mode", 0o1000),
        ("longest_hold", 0),
        ("keys", 1),
    ],
)
def test_a_value_out_of_range_is_refused_by_name(folder, name, value):
    with pytest.raises(Unusable, match=rf"warden\.toml: {name} must be an? "):
        load(folder, **{name: value})


@pytest.mark.parametrize(
    ("text", "words"), [("=", "not valid TOML"), ("", "version = 1"), ("version = true", "version = 1")]
)
def test_a_file_that_is_no_configuration_is_refused(folder, text, words):
    with pytest.raises(Unusable, match=words):
        config.load(put(folder / "warden.toml", text))


@pytest.mark.parametrize("mode", [0o720, 0o702, 0o1777])
def test_a_folder_that_others_can_write_is_not_trusted_even_if_sticky(folder, mode):
    folder.chmod(mode)
    with pytest.raises(Unusable, match=f"others can write {folder};"):
        config.require_trusted(str(folder))


@pytest.mark.parametrize("name", ["holds-link", "holds-file"])
def test_both_ends_of_a_link_must_be_in_trusted_folders(folder, name):
    for each in ("holds-link", "holds-file"):
        (folder / each).mkdir(0o755)
    (link := folder / "holds-link/link").symlink_to(put(folder / "holds-file/file"))
    (folder / name).chmod(0o1777)
    config.require_trusted(str(link))
    (folder / name).chmod(0o777)
    with pytest.raises(Unusable, match=f"others can write {folder / name};"):
        config.require_trusted(str(link))


def test_only_root_and_the_wardens_account_may_own_its_files(folder, monkeypatch, missing):
    if os.geteuid():
        missing("needs root, to give a file away")
    os.chown(path := put(folder / "file"), 1, -1)
    with pytest.raises(Unusable, match="belongs to uid 1;"):
        config.require_trusted(path)
    monkeypatch.setattr(os, "geteuid", lambda: 1)
    config.require_trusted(path)


def test_a_bad_key_file_is_named_and_costs_no_other_key(folder, monkeypatch):
    monkeypatch.setattr(Path, "glob", lambda path, pattern, glob=Path.glob: sorted(glob(path, pattern)))
    put(folder / "a.pub", "junk")
    os.mkfifo(folder / "b.pub", 0o600)
    (folder / "c.pub").symlink_to("revoked")
    key_file(folder, "d.pub.old", Role.OPERATOR)
    good, complaints = key_file(folder, "e.pub", Role.OPERATOR), []
    assert config.read_keys(str(folder), complaints.append) == {proof.key_id(good): (Role.OPERATOR, good)}
    assert [each.partition(" is ignored: ")[0] for each in complaints] == [f"{folder}/a.pub", f"{folder}/b.pub"]


@pytest.mark.parametrize("roles", [(Role.OPERATOR, Role.AUTOMATIC), (Role.AUTOMATIC, Role.OPERATOR)])
def test_the_lesser_role_wins_in_whatever_order_the_folder_is_listed(folder, roles):
    key_file(folder, "b.pub", roles[1], key_file(folder, "a.pub", roles[0]))
    assert [key.role for key in config.read_keys(str(folder), pytest.fail).values()] == [Role.AUTOMATIC]


@pytest.fixture
def syncs(monkeypatch):
    """The path of each descriptor that is synced."""
    paths = []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda fd: paths.append(Path(os.readlink(f"/proc/self/fd/{fd}"))))
    return paths


def test_a_replaced_file_is_private_and_synced_before_its_folder(folder, syncs):
    records.replace(str(folder / "file"), {"a": 2})
    assert (folder / "file").read_text() == '{"version": 1, "a": 2}\n'
    status = (folder / "file").stat()
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o600, os.geteuid(), os.getegid())
    assert [syncs[0].parent, syncs[1]] == [folder, folder] and syncs[0].name.startswith(".")


def test_a_replacement_that_fails_leaves_no_draft(folder):
    (folder / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        records.replace(str(folder / "taken"), {})
    assert os.listdir(folder) == ["taken"]


def test_version_1_of_the_log_keeps_its_fields_and_only_refusals_skip_the_sync(folder, syncs):
    log = Log(str(path := folder / "log"), Head())
    log.append("started", host="h")
    log.refusal("key", "x" * 400, peer=5)
    assert syncs == [path] and path.stat().st_mode & 0o777 == 0o600
    first = hashlib.sha256(path.read_bytes().splitlines(keepends=True)[0]).hexdigest()
    common = {"version": 1, "time": pytest.approx(time.time(), abs=60)}
    assert lines_of(path) == [
        common | {"seq": 1, "previous": "0" * 64, "event": "started", "host": "h"},
        common | {"seq": 2, "previous": first, "event": "refused", "code": "key", "detail": "x" * 300, "peer": 5},
    ]


def test_a_log_that_ran_ahead_of_the_state_goes_on_from_its_own_end(folder):
    log = Log(path := str(folder / "log"), Head())
    log.append("one")
    anchor = log.head
    log.append("two")
    with open(path, "ab") as file:
        file.write(b"\xff" + b"x" * 600)
    Log(path, anchor)
    assert records.verify_log(path, anchor) == 3 and lines_of(path)[2]["dropped"] == "\ufffd" + "x" * 499


def test_a_restart_does_not_bless_a_changed_last_record(folder):
    log = Log(path := str(folder / "log"), Head())
    log.append("one")
    put(Path(path), Path(path).read_text().replace("one", "two"))
    (later := Log(path, log.head)).append("three")
    with pytest.raises(Unusable, match="changed at or just before line 2"):
        records.verify_log(path, later.head)


@pytest.mark.parametrize("junk", ["junk", "{}", "[]"])
def test_a_line_that_is_no_record_breaks_the_chain(folder, junk):
    with pytest.raises(Unusable, match="line 1"):
        records.verify_log(put(folder / "log", junk + "\n"), Head())


def test_refusals_are_summed_each_minute_and_logged_in_full_again_each_hour(folder, monkeypatch):
    def at(seconds, refusals):
        monkeypatch.setattr(records.time, "monotonic", lambda: 5000 + seconds)
        before = log.head.seq
        for _ in range(refusals):
            log.refusal("key", "")
        log.summarise()
        return [record.get("counts") for record in lines_of(folder / "log")[before:]]

    monkeypatch.setattr(records.time, "monotonic", lambda: 5000)
    log = Log(str(folder / "log"), Head())
    assert at(59, 22) == [None] * 20 and at(60, 0) == [{"key": 2}]
    assert at(119, 1) == [] and at(3599, 0) == [{"key": 1}]
    assert at(3600, 1) == [] and at(3601, 1) == [None]


def test_what_is_held_outlasts_a_restart_but_only_the_chain_outlasts_a_reboot(folder):
    state = State(str(folder), "boot 1")
    orders = Order("automatic", "f-1"), Order("operator", "f-2"), Order("operator", "f-3")
    state.held = {7: Held("/cg/s", 7, *orders, 2.5, [9]), 8: Held("/cg/idle", 8)}
    state.save(anchor := Head(3, "d" * 64))
    restarted, rebooted = State(str(folder), "boot 1"), State(str(folder), "boot 2")
    assert (restarted.held, rebooted.held) == ({7: state.held[7]}, {})
    assert state.anchor == restarted.anchor == rebooted.anchor == anchor


def test_the_state_of_a_later_warden_is_refused(folder):
    put(folder / "state.json", '{"version": 2}')
    with pytest.raises(Unusable, match="later warden"):
        State(str(folder), "host")
