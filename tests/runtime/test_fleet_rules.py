"""The parts of a fleet that need no server: the story's rules, settings, orders, patches and the unit."""

import base64
import configparser
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pinfold.agent.budget import LIMITS
from pinfold.audit.keys import SigningKey
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.cli.main import pinfold
from pinfold.fleet.connection import connect
from pinfold.fleet.entries import Asked, Claim, Effect, End, Order, Pause, Place, Report, Submit, seal
from pinfold.fleet.holding import FleetQueue
from pinfold.fleet.orders import order_from
from pinfold.fleet.story import MAX_STARTS, Story
from pinfold.gate.changes import Changes
from pinfold.install import fleet as workers
from pinfold.install import server, status, steps, units
from pinfold.install.installation import Installation
from pinfold.settings import locations
from pinfold.settings.fleet import Fleet, load_fleet, user_file
from pinfold.settings.secrets import set_secret
from pinfold_sandbox.staging import parcel, store

PLACE = Place("default", "pinfold", "0123456789ab", "run")
ALICE, A, B = (SigningKey(bytes([n]) * 32) for n in range(3))
SOURCE = {"repository": "https://example.invalid/r.git", "revision": "main"}


class Telling:
    def __init__(self, **order):
        self.story = Story(PLACE, 0)
        assert self.say(ALICE, Submit(order=Order(**SOURCE, command=["true"], **order), expires=1))

    def say(self, key, statement):
        self.story.take(sealed := seal(statement, PLACE, key), 0)
        self.last = sealed
        return [*self.story.counted.values()][-1]

    def claim(self, key, start):
        return self.say(key, Claim(start=start, submission=self.story.submission, host="h"))


def test_of_an_effect_and_a_takeover_only_the_earlier_counts():
    acted, moved = Telling(), Telling()
    assert acted.claim(A, 1) and acted.say(A, Effect(start=1, what="push")) and not acted.claim(B, 2)
    assert moved.claim(A, 1) and moved.claim(B, 2) and not moved.say(A, Effect(start=1, what="push"))
    assert not moved.say(A, End(start=1, state="succeeded", reason="")) and not moved.claim(A, 1)


def test_a_repeatable_job_moves_after_an_effect_but_not_for_ever_and_not_after_its_end():
    telling, ended = Telling(repeatable=True), Telling(repeatable=True)
    for start in range(1, MAX_STARTS + 1):
        assert telling.claim(A, start) and telling.say(A, Effect(start=start, what="push"))
    assert not telling.claim(B, MAX_STARTS + 1)
    assert ended.claim(A, 1) and ended.say(A, End(start=1, state="succeeded", reason=""))
    assert not ended.claim(B, 2) and not ended.say(A, End(start=1, state="failed", reason=""))


def test_only_the_holder_gives_a_result_and_a_copied_entry_changes_nothing():
    telling = Telling()
    assert telling.claim(A, 1) and not telling.claim(B, 1)
    telling.claim(A, 1)
    telling.story.take(telling.last, 0)
    assert telling.story.attempts == 2
    assert not telling.say(B, End(start=1, state="succeeded", reason=""))
    assert not telling.say(B, End(start=1, state="failed", reason="", report=Report(text="mine")))
    assert not telling.say(B, Submit(order=Order(**SOURCE, command=["other"]), expires=1))
    assert telling.say(B, End(start=1, state="lost", reason=""))


def test_an_earlier_hosts_requests_do_not_pass_for_those_of_the_next():
    telling, texts = Telling(), dict.fromkeys(("id", "fingerprint", "tool", "shown", "workspace"), "x")
    asked = [Asked(**texts, reasons=[], groups=[], expires=1)]
    telling.claim(A, 1)
    telling.say(A, Pause(start=1, state="parked", reason="", asked=asked, heard=0, report=Report()))
    assert telling.story.asked and telling.claim(B, 2) and not telling.story.asked


def test_every_budget_of_a_local_job_can_be_ordered():
    assert order_from({**SOURCE, "prompt": "Go.", "budget": dict.fromkeys(LIMITS, 2)}).budget.keys() == {*LIMITS}


def test_a_providers_key_is_redacted_whatever_its_variable_is_called(monkeypatch):
    configure("")
    table = 'protocol = "openai"\nbase_url = "http://127.0.0.1:9"\nkey_variable = "OURS"'
    user_file().with_name("config.toml").write_text(f"[providers.own]\n{table}\n")
    monkeypatch.setenv("OURS", "dummy-key-5c1e7a90")
    with FleetQueue() as queue:
        assert queue.clean("dummy-key-5c1e7a90") == "[redacted]"


def run(*words):
    return CliRunner().invoke(pinfold, words, catch_exceptions=False)


def configure(text):
    user_file().parent.mkdir(exist_ok=True)
    user_file().write_text(text)


def test_keys_are_enrolled_with_roles_and_stay_revoked():
    configure("# ours\nversion = 1\n")
    key = run("fleet", "key").stdout.strip()
    run("fleet", "enroll", "alice", key, "--role", "submit")
    assert (load_fleet().name_of(key, "submit"), load_fleet().name_of(key, "approve")) == ("alice", None)
    run("fleet", "revoke", "alice")
    assert load_fleet().refusal(key, "submit") == "the key of alice is revoked"
    for words, complaint in (
        (("again", key), "was revoked"),
        (("bob", "ed25519:short"), "^KEY must be a public key"),
        (("b b", str(A.public)), "^NAME takes"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            run("fleet", "enroll", *words, "--role", "submit")
    assert [each["revoked"] for each in json.loads(run("fleet", "keys", "--json").stdout)] == [True]
    assert user_file().read_text().startswith("# ours\n")


def test_a_name_gets_a_new_key_only_once_the_old_is_revoked():
    for key in (ALICE, A):
        run("fleet", "enroll", "alice", str(key.public), "--role", "submit")
        with pytest.raises(ConfigError, match="run `pinfold fleet revoke alice` first"):
            run("fleet", "enroll", "alice", str(B.public), "--role", "submit")
        run("fleet", "revoke", "alice")
    run("fleet", "enroll", "alice", str(B.public), "--role", "submit")
    assert [load_fleet().name_of(str(key.public), "submit") for key in (ALICE, A, B)] == [None, None, "alice"]
    with pytest.raises(ConfigError, match="was revoked"):
        run("fleet", "enroll", "eve", str(ALICE.public), "--role", "submit")


def test_enrolling_and_revoking_heed_the_hosts_file_too(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "HOST_CONFIG", tmp_path)
    monkeypatch.setattr("pinfold.settings.fleet.require_root_alone", lambda path, status: None)
    alice, other, gone = (str(key.public) for key in (ALICE, A, B))
    run("fleet", "enroll", "--host", "alice", alice, "--role", "submit")
    run("fleet", "enroll", "--host", "bob", gone, "--role", "submit")
    run("fleet", "revoke", "--host", "bob")
    for name, key, complaint in (("alice", other, "another key"), ("al", alice, "that key"), ("bob", gone, "revoked")):
        with pytest.raises(ConfigError, match=complaint):
            run("fleet", "enroll", name, key, "--role", "submit")
    wider = run("fleet", "enroll", "alice", alice, "--role", "submit", "--role", "approve")
    assert wider.stdout == "Enrolled alice: submit.\n" and f"{tmp_path}/fleet.toml lists that key" in wider.stderr

    configure(f'[keys.alice]\nkey = "{other}"\nroles = ["submit"]')
    assert [load_fleet().name_of(key, "submit") for key in (alice, other)] == ["alice", "alice"]
    run("fleet", "revoke", "alice")
    assert [load_fleet().name_of(key, "submit") for key in (alice, other)] == [None, None]


def test_the_workers_help_shows_its_options():
    assert "--concurrency" in run("fleet", "work", "--help").stdout


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("version = 2\nnovel = 1", "needs a newer Pinfold"),
        ('temporl = "a:1"', "did you mean temporal"),
        ('temporal = "http://a:1"', "must be HOST:PORT"),
        ("lost_seconds = 0", "from 2 to"),
        ('[keys.a]\nroles = ["submit"]', "keys.a.key must be"),
    ],
)
def test_a_bad_setting_is_named(text, complaint):
    configure(text)
    with pytest.raises(ConfigError, match=complaint):
        load_fleet()


async def test_an_api_key_goes_only_to_its_own_server_and_never_in_the_clear(monkeypatch):
    configure('temporal = "a.invalid:1"\napi_key_secret = "api"')
    assert [load_fleet(temporal=each).api_key_secret for each in (None, "a.invalid:1", "b.invalid:1")] == [
        "api"
    ] * 2 + [""]
    set_secret("api", "dummy-api-key")
    monkeypatch.delattr("pinfold.fleet.connection.Client")  # so that nothing is dialled, whatever happens
    with pytest.raises(ConfigError, match="in the clear"):
        await connect(Fleet(temporal="a.invalid:1", tls=False, api_key_secret="api"))


def test_without_a_fleet_nothing_of_temporal_is_loaded_and_its_options_are_refused():
    script = (
        "import sys; from pinfold.cli import jobs, approvals, changes; jobs.command(['list'], standalone_mode=False)"
    )
    subprocess.run([sys.executable, "-c", f"{script}; assert 'temporalio' not in sys.modules"], check=True)
    assert "are for a fleet" in run("jobs", "submit", "--revision", "main", "Go.").stderr
    for words in (("jobs", "list", "--queue", "q"), ("fleet", "work")):
        with pytest.raises(ConfigError, match="no Temporal server is named"):
            run(*words)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        *(
            ({"repository": each}, "must be an https")
            for each in ("ext::true", "--upload-pack=x", "/srv/r", "git@h:r", "ssh://h/r", "https://u:p@h/r")
        ),
        *(({"revision": each}, "is not a revision") for each in ("-b", "a:b", "+a", "a b", "a..b", "a\n", "")),
        ({"model": "large"}, "the worker's to choose"),
        ({"agent": "./mine.toml"}, "give its name"),
        ({"revision": None}, "give --repository URL and --revision"),
        ({"retries": -1}, "retries"),
        ({"budget": {"seconds": float("inf")}}, "budget"),
        ({"prompt": None, "command": ("echo", "\udcff")}, "command"),
    ],
)
def test_a_bad_order_is_refused_before_it_is_sent(fields, complaint):
    with pytest.raises(ConfigError, match=complaint):
        order_from({**SOURCE, "prompt": "Go.", **fields})


def test_an_entry_past_temporals_limit_is_refused():
    with pytest.raises(PinfoldError, match="more than the 1 MiB"):
        seal(Submit(order=Order(**SOURCE, prompt="é" * 400_000), expires=1), PLACE, ALICE)


def was(data, type="file"):
    return [type, hashlib.sha256(data).hexdigest()]


def now(data, type="file"):
    return [type, base64.b64encode(data).decode()]


def staged(workspace, *changes):
    document = json.dumps({"schema": parcel.SCHEMA, "changes": changes}).encode()
    return parcel.unpack(document, str(locations.state_dir()), str(workspace), "fleet-job")


async def applied(workspace, *changes):
    (stored := staged(workspace, *changes)).lock()
    try:
        return await Changes(stored).apply((), None)
    finally:
        stored.unlock()


@pytest.mark.parametrize(
    "changes",
    [
        *(
            [[path, None, now(b"x")]]
            for path in ("../x", "/x", "a/../../x", "a//b", "", "a\0", ".git/hooks/x", "a/.GIT")
        ),
        [["link", None, ["link", "/tmp"]], ["link/x", None, now(b"x")]],
        [["x", None, ["device", ""]]],
        [["x", None, ["file", "not base64"]]],
        [["x", ["file", ""], None]],
        [[1, None, None]],
    ],
)
def test_a_patch_that_leaves_the_workspace_enters_git_or_is_malformed_is_not_staged(workspace, changes):
    with pytest.raises(store.StageError, match="nothing was staged"):
        staged(workspace, *changes)
    assert store.pending(str(locations.state_path())) == ([], [])


async def test_a_patch_meets_the_conflicts_and_guards_of_a_local_stage(workspace, tmp_path):
    subprocess.run(
        "git init -q && git config core.hooksPath hooks && mkdir hooks", shell=True, cwd=workspace, check=True
    )
    (workspace / "edited").write_text("mine")
    (workspace / "out").symlink_to(tmp_path)
    harmless = ["new", None, now(b"x")]
    for change in (["edited", was(b"base"), now(b"theirs")], ["edited", None, now(b"x")], ["out/x", None, now(b"x")]):
        assert [*(await applied(workspace, harmless, change)).conflicts] == [change[0]]
    hook = ["hooks/pre-commit", None, now(b"#!/bin/sh\n", "program")]
    assert [*(await applied(workspace, harmless, hook)).refusals] == ["hooks/pre-commit"]
    ceiling = [[".pinfold", None, ["folder", ""]], [".pinfold/policy.toml", None, now(b"")]]
    assert [*(await applied(workspace, harmless, *ceiling)).refusals] == [".pinfold/policy.toml"]
    assert sorted(os.listdir(workspace)) == [".git", "edited", "hooks", "out"] and not (tmp_path / "x").exists()


async def test_a_patch_keeps_local_modes_and_replaces_folders_and_links(workspace):
    (workspace / "folder").mkdir()
    for name, mode in {"private": 0o600, "shared": 0o664, "folder/inner": 0o644}.items():
        (workspace / name).write_text("base")
        (workspace / name).chmod(mode)
    (workspace / "link").symlink_to("private")
    result = await applied(
        workspace,
        ["private", was(b"base"), now(b"new")],
        ["shared", was(b"base"), now(b"base", "program")],
        ["folder", ["folder", ""], now(b"file")],
        ["folder/inner", was(b"base"), None],
        ["link", ["link", "private"], ["folder", ""]],
        ["link/\udcff", None, now(b"\0")],
    )
    assert result.ok and not result.remaining
    assert [(workspace / name).stat().st_mode & 0o777 for name in ("private", "shared")] == [0o600, 0o775]
    assert [(workspace / name).read_bytes() for name in ("private", "folder", "link/\udcff")] == [
        b"new",
        b"file",
        b"\0",
    ]


def test_the_workers_unit_is_confined_as_the_services_is_and_systemd_accepts_it(tmp_path, missing):
    def settings(name):
        (parser := configparser.ConfigParser(interpolation=None, strict=False)).read_string(units.shipped(name))
        differing = (
            "execstart",
            "execreload",
            "syslogidentifier",
            "watchdogsec",
            "restartsec",
            "restartpreventexitstatus",
        )
        return {key: value for key, value in parser["Service"].items() if key not in differing}

    assert settings(f"units/{units.FLEET}") == settings("units/pinfold@.service")

    def carry_out(plan):
        steps.carry_out(list(plan), tmp_path, lambda line: None, dry_run=False)

    here = Installation._make([None] * len(Installation._fields))._replace(
        python=sys.executable, scripts=Path(sys.executable).parent
    )
    with pytest.raises(ConfigError, match="pinfold service install"):
        carry_out(workers.install(tmp_path, here, ["daemon"]))
    carry_out(server.install(tmp_path, here, {}))
    carry_out(workers.install(tmp_path, here, ["daemon"]))
    assert status.read(tmp_path)[-1][:2] == ("pinfold-fleet@daemon.service", True)
    folder = steps.under(tmp_path, units.FOLDER)
    assert os.readlink(folder / "multi-user.target.wants/pinfold-fleet@daemon.service").endswith(f"/{units.FLEET}")
    if not shutil.which("systemd-analyze"):
        missing("systemd-analyze is not installed")
    done = subprocess.run(["systemd-analyze", "verify", folder / units.FLEET], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    carry_out(server.uninstall(tmp_path))
    assert not [*folder.rglob("pinfold*")]
