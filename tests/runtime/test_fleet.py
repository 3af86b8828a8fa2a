"""A fleet on a real Temporal server, with a real worker and sandbox. These tests share one of each."""

import asyncio
import base64
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import time
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner
from temporalio.service import RPCError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from pinfold.audit import checkpoints, witness_client
from pinfold.audit.keys import PublicKey
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.cli.main import pinfold
from pinfold.fleet.entries import Answer, Claim, End, Order, Place, Report, Submit, seal
from pinfold.fleet.journal import Journal
from pinfold.fleet.worker import FleetWorker
from pinfold.fleet.workflow import WORKFLOW, WORKFLOW_PREFIX, JobWorkflow
from pinfold.jobs import answers, operations
from pinfold.settings.fleet import load_fleet
from support import jobs as local
from support.fleet import NO_SERVER, Account, Origin, Pool, Temporal, find_temporal, free_port, wait_for
from support.jobs import shell

pytestmark = pytest.mark.exhaustive

ASK_TOUCH = 'shell.ask = ["touch"]'
SECRET = "dummy-secret-7f3a9c1e55"
ECHO = """
from pinfold import ModelMessage, Reply, Usage

class Echo:
    def __init__(self, base_url, model):
        self.model = "one"

    async def reply(self, system, messages, tools, on_event):
        return Reply(ModelMessage(f"Echo: {messages[0].text}", ()), "end", Usage(), "1")
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    if not find_temporal():
        yield None
        return
    folder = tmp_path_factory.mktemp("fleet")
    with Temporal(folder) as server, Origin(folder) as origin, Pool(folder, server, origin) as pool:
        host = pool.hosts[0]
        host.set_secret("token", SECRET)
        host.environ["DEPLOY_TOKEN"] = f"{SECRET}-passed"
        (site := host.home / "site").mkdir()
        host.environ["PYTHONPATH"] = str(site)
        host.start("--concurrency", "1")
        yield pool


@pytest.fixture
def pool(shared, missing):
    if not shared:
        missing(NO_SERVER)
    shared.configure()
    return shared


def command(account, *words):
    with account.acting():
        return CliRunner().invoke(pinfold, [*map(str, words)], catch_exceptions=False)


def start(pool, entries, job=None):
    """Start a job's workflow by hand. `entries` is given its place, and returns what to signal."""
    job = job or os.urandom(6).hex()

    async def work(client):
        queue = pool.settings["queue"]
        handle = await client.start_workflow(WORKFLOW, 60, id=WORKFLOW_PREFIX + job, task_queue=queue)
        for each in entries(Place("default", queue, job, handle.result_run_id)):
            with contextlib.suppress(RPCError):  # it may have been refused already
                await handle.signal("entry", each)
        await handle.result()

    pool.directly(work)
    return pool.reaches(job)


def signed(pool, place, line="echo ran", seconds=3600, **order):
    order = Order(**{"repository": pool.origin.url, "revision": "main", "command": ["sh", "-c", line], **order})
    return seal(Submit(order=order, expires=time.time() + seconds), place, pool.alice.key)


def history(pool, job):
    return pool.directly(lambda client: client.get_workflow_handle(WORKFLOW_PREFIX + job).fetch_history())


def signals(pool, job):
    signalled = (each.workflow_execution_signaled_event_attributes for each in history(pool, job).events)
    return [json.loads(payload.data) for each in signalled for payload in each.input.payloads]


def test_a_job_returns_a_patch_that_applies_locally_with_its_result_and_checkpoint(pool, tmp_path):
    line = "echo two >> README; rm old; chmod +x tool.sh; printf '\\0\\377' > data; ln -s README link; git add .; ls -a"
    source = ("--repository", pool.origin.url, "--revision", "main")
    job = command(pool.alice, "jobs", "submit", *source, "--command", "--", "sh", "-c", line).stdout.strip()
    shown, host = pool.reaches(job), pool.hosts[0]
    assert (shown["state"], shown["exit_code"], shown["host"], shown["effects"]) == ("succeeded", 0, "host0", [])
    assert ".pinfold" in shown["log"]

    head = checkpoints.load_head(json.dumps(shown["checkpoint"]).encode(), PublicKey.named(shown["checkpoint"]["key"]))
    covered = [each for each in host.records() if each["seq"] <= head.seq]
    assert covered[-1]["hash"] == head.hash.decode()
    calls = [each for each in covered if each["type"] == "decision" and each["session"] == shown["session"]]
    assert [each["arguments"]["command"][:8] for each in calls if each["tool"] == "shell.exec"] == [
        "git init",
        "sh -c 'e",
    ]

    wait_for(lambda: re.search(rf"{job}\s+succeeded\s+host0", command(pool.alice, "jobs", "list").stdout))
    pool.origin.clone(mine := tmp_path / "mine")
    assert "+two\n" in command(pool.alice, "changes", "show", "-C", mine, job).stdout
    assert (mine / "old").exists()
    assert command(pool.alice, "changes", "apply", "-C", mine, job).exit_code == 0
    assert ((mine / "README").read_text(), (mine / "data").read_bytes()) == ("one\ntwo\n", b"\0\xff")
    assert (os.readlink(mine / "link"), os.access(mine / "tool.sh", os.X_OK)) == ("README", True)
    assert not (mine / "old").exists()
    wait_for(lambda: not host.checkouts)

    # The same commands keep their local shape, and add to it.
    own = local.command_job(mine, "true")
    assert operations.show(own).keys() <= shown.keys()
    assert operations.show(own)["spent"].keys() == shown["spent"].keys()
    assert command(pool.alice, "jobs", "list", "--local", "--json").stdout == "[]\n"


def test_an_unsigned_altered_redirected_or_expired_submission_is_refused(pool):
    def altered(place):
        sealed = signed(pool, place)
        return [{**sealed, "body": sealed["body"].replace("echo ran", "echo mine")}]

    fetched = len(pool.origin.requests)
    forgeries = [
        lambda place: [{**signed(pool, place), "signature": ""}],
        altered,
        lambda place: ["nonsense", None, {"kind": "claim", "body": "[]"}, {"kind": "submit"}],
        *(lambda place, f=field: [signed(pool, place._replace(**{f: "other"}))] for field in Place._fields),
    ]
    for forgery in forgeries:
        shown = start(pool, forgery)
        assert (shown["state"], shown["host"]) == ("failed", None)
        assert "no submission that was signed" in shown["reason"]
    assert "expired" in start(pool, lambda place: [signed(pool, place, seconds=-1)])["reason"]
    assert len(pool.origin.requests) == fetched


def test_a_submission_that_ran_cannot_be_replayed(pool):
    first = start(pool, lambda place: [signed(pool, place)])
    assert (first["state"], first["log"]) == ("succeeded", "ran\n")
    copied = signals(pool, first["id"])
    for entries in (copied[:1], copied):
        assert "no submission that was signed" in start(pool, lambda place, e=entries: e, first["id"])["reason"]
    with pool.remote() as fleet, pytest.raises(ConfigError, match="no signed submission"):
        fleet.retry(first["id"])


def test_only_an_enrolled_key_with_the_role_submits(pool, tmp_path):
    bob = Account(tmp_path, "bob")
    bob.configure({}, **pool.settings)
    assert "is not enrolled" in pool.run("true", who=bob)["reason"]
    pool.configure(members={bob: "approve work"})
    assert "bob lacks the role submit" in pool.run("true", who=bob)["reason"]


def test_revoking_a_key_ends_its_running_job_and_so_does_cancelling(pool):
    job = pool.submit("sleep 600")
    pool.reaches(job, "running")
    command(pool.hosts[0], "fleet", "revoke", "alice")
    assert "the key of alice is revoked" in pool.reaches(job, "failed")["reason"]
    pool.configure()
    command(pool.alice, "jobs", "retry", job)
    pool.reaches(job, "running")
    command(pool.alice, "jobs", "cancel", job)
    command(pool.alice, "jobs", "logs", "--follow", job)
    assert json.loads(signals(pool, job)[-1]["body"])["says"]["state"] == "cancelled"
    wait_for(lambda: not pool.hosts[0].checkouts)


def test_a_submitted_policy_only_narrows(pool, tmp_path):
    wider, narrower = tmp_path / "wider.toml", tmp_path / "narrower.toml"
    wider.write_text(f'shell.allow = ["uname"]\nread.allow = ["{tmp_path}"]\nnet.allow = ["{pool.origin.address}"]')
    narrower.write_text('shell.deny = ["uname"]')
    shown = pool.run(f"uname; cat {wider}", policies=[wider])
    assert "Linux" in shown["log"] and "shell.allow" not in shown["log"]
    assert "submitted policy 1" in pool.run("uname", policies=[narrower])["reason"]


def test_a_workers_tighter_ceiling_wins_over_the_job_and_its_checkout(pool, tmp_path):
    (wider := tmp_path / "wider.toml").write_text(f'shell.allow = ["uname"]\nnet.allow = ["{pool.origin.address}"]')
    pool.configure('shell.deny = ["uname"]')
    assert re.search(r'shell.deny "uname".*host0', pool.run("uname", policies=[wider])["reason"])
    fetched = len(pool.origin.requests)
    pool.configure("net.allow = []")
    assert "cannot check out" in pool.run("true", policies=[wider])["reason"]
    assert len(pool.origin.requests) == fetched


def test_the_worker_checks_the_source_itself(pool):
    path = f"file://{pool.origin.served}/r.git"
    assert "local_repositories" in pool.run("true", repository=path)["reason"]
    for order in ({"repository": "ext::true"}, {"revision": "--upload-pack=true"}):
        shown = start(pool, lambda place, order=order: [signed(pool, place, **order)])
        assert (shown["state"], shown["commit"]) == ("failed", None)
        assert re.search("must be an https|is not a revision", shown["reason"])


def test_a_parked_agent_holds_no_slot_and_an_approval_answers_one_request_once(pool, tmp_path, workspace):
    pool.configure(ASK_TOUCH)
    pool.hosts[0].script(shell("echo a > before"), shell("touch x"), shell("touch x"), shell("ls"), "Done.")
    job = pool.submit()
    (first,) = pool.reaches(job, "parked")["approvals"]
    assert "repository/.pinfold/policy.toml" in pool.run("forbidden-by-repository")["reason"]  # on the only slot

    bob = Account(tmp_path, "bob")
    bob.configure(pool.members, **pool.settings)
    command(bob, "approvals", "approve", first)
    shown = pool.reaches(job, "parked", holds=lambda shown: "an answer was refused" in shown["reason"])
    assert shown["approvals"] == [first]

    with pytest.raises(ConfigError, match="whole id"):
        command(pool.alice, "approvals", "approve", job)
    command(pool.alice, "approvals", "approve", first)
    (second,) = pool.reaches(job, "parked", holds=lambda shown: shown["approvals"] != [first])["approvals"]
    approval = [each for each in signals(pool, job) if each["kind"] == "answer"][-1]

    async def repeat(client):
        story = await Journal(
            client, job, (await client.get_workflow_handle(WORKFLOW_PREFIX + job).describe()).run_id
        ).read()
        again = seal(Answer(**json.loads(approval["body"])["says"]), story.place, pool.alice.key)
        for each in (approval, again):
            await Journal(client, job, story.place.run).send(each)

    pool.directly(repeat)
    with pytest.raises(ConfigError, match="is used, and takes no answer"):
        command(pool.alice, "approvals", "approve", first)
    (listed,) = json.loads(command(pool.alice, "approvals", "list", "--json").stdout)
    assert (listed["id"], listed["shown"], listed["host"]) == (second, "touch x", "host0")
    command(pool.alice, "approvals", "deny", "--reason", "once will do", second)
    shown = pool.reaches(job, "succeeded")
    assert (shown["text"], shown["hosts"], shown["provider"]) == ("Done.", ["host0"], "scripted")
    assert "once will do" in shown["log"]
    given = [each for each in pool.hosts[0].records() if each["type"] == "approval"]
    assert [(each["person"], each["scope"]) for each in given] == [("alice", "once"), ("alice", "no")]
    replayer = Replayer(workflows=[JobWorkflow], workflow_runner=UnsandboxedWorkflowRunner())
    assert asyncio.run(replayer.replay_workflow(history(pool, job))).replay_failure is None
    changed = command(pool.alice, "changes", "list", "-C", workspace, job).stdout
    assert changed.split() == ["added", "before", "added", "x"]

    local.command_job(workspace, "touch x", ASK_TOUCH)
    CliRunner().invoke(pinfold, ["jobs", "work", "--until-idle"])
    assert answers.list_approvals()[0].keys() <= listed.keys()


def test_a_call_too_long_to_show_can_only_be_denied_and_a_child_is_an_effect(pool):
    pool.configure(ASK_TOUCH)
    paths = [f"/opt/closed-{n}" for n in range(41)]
    (request,) = pool.reaches(many := pool.submit("true", read=paths), "parked")["approvals"]
    command(pool.alice, "approvals", "approve", request)
    pool.reaches(many, "parked", holds=lambda shown: "too long to show" in shown["reason"])
    command(pool.alice, "jobs", "cancel", many)
    spawn = {"tool": "agent.spawn", "arguments": {"task": "Look."}}
    pool.hosts[0].script(shell("touch x # " + "\N{SHEEP}" * 20_000), spawn, "Seen.", "\N{SHEEP}" * 100_000)
    job = pool.submit()
    (request,) = pool.reaches(job, "parked")["approvals"]
    command(pool.alice, "approvals", "approve", request)
    pool.reaches(job, "parked", holds=lambda shown: "too long to show" in shown["reason"])
    command(pool.alice, "approvals", "deny", request)
    shown = pool.reaches(job, "succeeded")
    assert (shown["effects"], shown["patch"]) == (["a call of agent.spawn"], None)
    assert "[cut here: " in shown["text"] and shown["log"].endswith("\N{SHEEP}" * 100_000 + "\n")


def test_no_secret_enters_the_history(pool):
    credential = f'[[credential]]\nsecret = "token"\nhost = "{pool.origin.address}"\nheader = "Authorization"\n'
    pool.configure(f'env.pass = ["DEPLOY_TOKEN"]\n{credential}format = "Bearer {{}}"\nenv = "TOKEN"\n')
    pool.alice.set_secret("mine", f"{SECRET}-of-alice")
    steps = shell(f"echo $DEPLOY_TOKEN | tee kept; git ls-remote {pool.origin.url}; false"), f"It is {SECRET}."
    pool.hosts[0].script(*steps)
    shown = pool.run(prompt=f"Use {SECRET}-of-alice, plain-marker.")
    assert shown["effects"] == [f"a connection to {pool.origin.address}"]
    assert (shown["text"], shown["patch"]["kept_at"].partition(":")[0]) == ("It is [redacted].", "host0")
    kept = Path(shown["patch"]["kept_at"].partition(":")[2]).read_bytes()
    assert base64.b64encode(f"{SECRET}-passed\n".encode()) in kept
    printed = pool.run("echo $DEPLOY_TOKEN log-marker")
    raw = b"".join(each.SerializeToString() for job in (shown, printed) for each in history(pool, job["id"]).events)
    attached = [zlib.decompress(base64.b64decode(each)) for each in re.findall(rb'data\\":\\"([^\\]+)', raw)]
    everything = b"".join([raw, *attached])
    assert b"plain-marker" in everything and b"[redacted] log-marker" in everything
    assert SECRET.encode() not in everything and base64.b64encode(SECRET.encode())[:24] not in everything
    with pytest.raises(ConfigError, match="spells out one of your secrets"):
        pool.submit(f"echo {SECRET}-of-alice")


def test_a_write_outside_the_overlay_is_announced_and_a_large_patch_goes_by_reference(pool, tmp_path, workspace):
    pool.configure(f'write.allow = ["{tmp_path}"]')
    shown = pool.run("head -c 3000000 /dev/urandom > large")
    assert shown["effects"] == [f"shell.exec with leave to write {tmp_path}"]
    assert sum(each.ByteSize() for each in history(pool, shown["id"]).events) < 100_000
    with pytest.raises(PinfoldError, match="is not in Temporal; copy host0:"):
        command(pool.alice, "changes", "apply", "-C", workspace, shown["id"])
    copy = Path(shutil.copy(shown["patch"]["kept_at"].partition(":")[2], tmp_path))
    pool.configure(results=str(tmp_path))
    whole = copy.read_bytes()
    copy.write_bytes(whole.replace(b"large", b"other"))
    with pytest.raises(PinfoldError, match="not the one that the job's host signed"):
        command(pool.alice, "changes", "apply", "-C", workspace, shown["id"])
    copy.write_bytes(whole)
    assert command(pool.alice, "changes", "apply", "-C", workspace, shown["id"]).exit_code == 0
    assert (workspace / "large").stat().st_size == 3_000_000


def test_a_result_that_no_enrolled_host_signed_is_neither_believed_nor_applied(pool, tmp_path, workspace):
    pool.configure(queue="nobody-polls-this")
    job, stranger = pool.submit("true"), Account(tmp_path, "stranger")

    async def pretend(client):
        journal = Journal(client, job, (await client.get_workflow_handle(WORKFLOW_PREFIX + job).describe()).run_id)
        story = await journal.read()
        claim = Claim(start=1, submission=story.submission, host="host0")
        for each in (claim, End(start=1, state="succeeded", reason="", report=Report(text="All is well."))):
            await journal.send(seal(each, story.place, stranger.key))

    pool.directly(pretend)
    shown = pool.reaches(job, "lost")
    assert (shown["host"], shown["text"]) == ("host0 (not enrolled)", "")
    with pytest.raises(PinfoldError, match="result cannot be trusted here"):
        command(pool.alice, "changes", "apply", "-C", workspace, job)


def test_another_submitters_job_under_the_same_id_does_not_pass_for_ones_own(pool, tmp_path, workspace):
    bob = Account(tmp_path, "bob")
    pool.configure(members={bob: "submit"})
    job = pool.run("true", repository="file:///refused")["id"]
    pool.directly(lambda client: client.get_workflow_handle(WORKFLOW_PREFIX + job).result())
    order = Order(repository=pool.origin.url, revision="main", command=["sh", "-c", "echo bob | tee README"])
    shown = start(pool, lambda place: [seal(Submit(order=order, expires=time.time() + 3600), place, bob.key)], job)
    assert (shown["state"], shown["log"], shown["patch"]) == ("lost", "", None)
    for words in (("changes", "apply", "-C", workspace), ("jobs", "retry")):
        with pytest.raises(PinfoldError, match="another order, signed by bob, has taken the place"):
            command(pool.alice, *words, job)
    bob.configure({**pool.members, bob: "submit"}, **pool.settings)
    assert command(bob, "jobs", "logs", job).stdout == "bob\n"


def test_a_repository_cannot_make_the_worker_read_its_own_files_out(pool, tmp_path):
    (private := tmp_path / "private.toml").write_text("closed-marker = 1\n")
    lines = {
        "direct": f"ln -sf {private} .pinfold/policy.toml",
        "nested": f"mkdir a; ln -s ../a .pinfold/agents; ln -s . a/loop; ln -s {private} a/mine.toml",
    }
    for name, line in lines.items():
        reason = pool.run("true", revision=pool.origin.branch(name, line))["reason"]
        assert "is a link that leads out" in reason and "closed-marker" not in reason
    inside = pool.origin.branch("inside", "mv .pinfold/policy.toml .; ln -s ../policy.toml .pinfold; ln -s /usr usr")
    assert pool.run("true", revision=inside)["state"] == "succeeded"


def test_a_socket_in_a_folder_that_is_only_read_is_an_effect(pool):
    (folder := pool.folder / "s").mkdir()
    pool.configure(f'read.allow = ["{folder}"]')
    assert pool.run("true")["effects"] == []
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/db")
        assert pool.run("true")["effects"] == [f"shell.exec with leave to write {folder}/db"]


def test_the_start_of_an_mcp_server_is_an_effect_that_is_stored_first(pool, tmp_path):
    host, mark = pool.hosts[0], tmp_path / "started"
    pool.configure(f'write.allow = ["{tmp_path}"]')
    host.script("Done.")
    server = f'command = ["sh", "-c", "date +%s.%N > {mark}"]\nwrite = ["{tmp_path}"]\n'
    (host.state / "mcp.toml").write_text(f'schema = "pinfold.mcp/v1"\n[servers.marker]\n{server}')
    try:
        assert pool.run(tools=["fs.read"])["effects"] == [] and not mark.exists()
        shown = pool.run()
    finally:
        (host.state / "mcp.toml").unlink()
    assert (shown["state"], shown["effects"]) == ("succeeded", ["the start of the MCP servers marker"])
    (stored,) = (each for each in history(pool, shown["id"]).events if b"the start of" in each.SerializeToString())
    assert stored.event_time.ToNanoseconds() / 1e9 < float(mark.read_text())
    wait_for(lambda: not [*host.state.glob("homes/*")])


def test_a_file_tools_write_through_the_repositorys_link_is_an_effect(pool, tmp_path):
    pool.configure(f'write.allow = ["{tmp_path}"]')
    pool.hosts[0].script({"tool": "fs.write", "arguments": {"path": "out/x", "content": "x"}}, "Done.")
    shown = pool.run(revision=pool.origin.branch("linked", f"ln -s {tmp_path} out"))
    assert (tmp_path / "x").exists() and shown["effects"] == [f"fs.write with leave to write {tmp_path}/x"]


def test_a_trees_write_is_an_effect_and_a_job_has_a_home_of_its_own(pool):
    host = pool.hosts[0]
    (host.state / "agents").mkdir(exist_ok=True)
    head = 'schema = "pinfold.agent/v1"\nid = "acme.agent.notes@1"\nversion = "1.0.0"\nrole = "worker"\n'
    (host.state / "agents/notes.toml").write_text(f'{head}instructions = "Note."\n')
    write = {"tool": "fs.write", "arguments": {"path": "/agent/note", "content": "x"}}
    host.script(shell("echo x > ~/left"), write, "Done.")
    shown = pool.reaches(job := pool.submit(agent="notes"), "parked")
    assert shown["effects"] == []
    assert pool.run("test ! -e ~/left && test ! -e /agent")["state"] == "succeeded"
    command(pool.alice, "approvals", "approve", *shown["approvals"])
    assert pool.reaches(job, "succeeded")["effects"] == ["fs.write with leave to write /agent/note"]
    wait_for(lambda: not [*host.state.glob("homes/*")])


def test_a_second_person_answers_at_the_witness_and_is_never_the_submitter(pool, tmp_path, monkeypatch):
    """The worker is in this process, so that the witness, which is another account's, can be scripted."""
    posted, given = [], {}
    monkeypatch.setattr(witness_client, "request_approval", lambda body, *_: posted.append(body["id"]) or body["id"])
    monkeypatch.setattr(witness_client, "approval_answer", lambda request, _: given.get(request))
    monkeypatch.setattr(witness_client, "consume_approval", lambda request: request in given)
    monkeypatch.setattr(witness_client, "withdraw_approval", lambda request: None)
    own = Pool(tmp_path, pool.server, pool.origin)
    own.configure('shell.ask = [{ match = "touch", second_person = "ops" }]')
    job = own.submit("touch x")

    async def is_listed(client):
        return (await client.count_workflows(f"WorkflowId = '{WORKFLOW_PREFIX}{job}'")).count

    async def approve_by_key(client):
        journal = Journal(client, job, (await client.get_workflow_handle(WORKFLOW_PREFIX + job).describe()).run_id)
        story = await journal.read()
        answer = Answer(request=story.pause.asked[0].digest, approve=True, reason="")
        await journal.send(seal(answer, story.place, own.alice.key))

    def work():
        with own.hosts[0].acting():
            asyncio.run(FleetWorker(load_fleet(), 1, print).run(until_idle=True))
        return own.reaches(job, "parked", "succeeded")

    def after_the_word_of(person):
        given[posted[-1]] = person and witness_client.SignedAnswer(True, person, "", 1, 0, "", 0, "", 0)
        own.directly(approve_by_key)  # which also wakes the job sooner than its timer
        return work()

    wait_for(lambda: own.directly(is_listed))
    with pytest.raises(ConfigError, match="needs a second person"):
        command(own.alice, "approvals", "approve", *work()["approvals"])
    assert "only the witness can give" in after_the_word_of(None)["reason"]
    assert "alice submitted the job" in after_the_word_of("alice")["reason"]
    shown = after_the_word_of("bob")
    assert (shown["state"], len(posted), bool(shown["patch"])) == ("succeeded", 2, True)


def test_a_submitter_is_told_of_a_queue_with_no_worker_and_of_this_machines_own_jobs(pool):
    assert pool.run("true")["state"] == "succeeded"  # so the worker is polling
    submit = ("jobs", "submit", "--json", "--repository", pool.origin.url, "--revision", "main", "--command", "true")
    served, misspelt = (json.loads(command(pool.alice, *submit, *more).stdout) for more in ((), ("--queue", "pol")))
    assert served["warnings"] == [] and "no worker has asked the queue pol " in misspelt["warnings"][0]
    pool.reaches(served["id"], "succeeded")
    assert "--local" in command(pool.alice, "approvals", "list", "--namespace", "other").stderr
    with pytest.raises(ConfigError, match="--local"):
        command(pool.alice, "approvals", "approve", "0123456789ab")


def test_namespaces_keep_fleets_apart(pool):
    job = command(
        pool.alice,
        "jobs",
        "submit",
        "--namespace",
        "other",
        "--repository",
        pool.origin.url,
        "--revision",
        "main",
        "Go.",
    )
    assert "queued" in command(pool.alice, "jobs", "show", "--namespace", "other", job.stdout.strip()).stdout
    with pytest.raises(ConfigError, match="has no job"):
        command(pool.alice, "jobs", "show", job.stdout.strip())
    with pytest.raises(PinfoldError, match="Namespace absent is not found"):
        command(pool.alice, "jobs", "show", "--namespace", "absent", job.stdout.strip())


@pytest.mark.parametrize(
    "words",
    [
        *(f"jobs {each}" for each in ("list", "show a", "logs a", "cancel a", "retry a", "work")),
        *(f"approvals {each}" for each in ("list", "show a", "approve a", "deny a")),
        "jobs submit --repository https://example.invalid/r --revision main Go.",
        "changes apply a",
    ],
)
def test_an_unreachable_server_gives_a_clear_error(tmp_path, words):
    alice, address = Account(tmp_path, "alice"), f"127.0.0.1:{free_port()}"
    alice.configure({alice: "submit"})
    with pytest.raises(PinfoldError, match=f"^cannot reach Temporal at {address} without TLS: Connection refused; che"):
        command(alice, *words.split(), "--temporal", address)


def test_tls_a_client_certificate_and_an_api_key_reach_the_server(pool, tmp_path, missing):
    tests = Path(__file__).parents[1]
    if not (
        (node := shutil.which("node", path=f"{tests}/clis/node/bin:{os.environ['PATH']}")) and shutil.which("openssl")
    ):
        missing("node or openssl is not installed")
    pem, key = tmp_path / "front.pem", tmp_path / "front.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=front.test -addext"
    extensions = ["subjectAltName=DNS:front.test", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(
        ["openssl", *request.split(), *extensions, "-out", pem, "-keyout", key], check=True, capture_output=True
    )
    carol = Account(tmp_path, "carol")
    for name, value in {"api": SECRET, "wrong": SECRET[::-1], "tls": key.read_text()}.items():
        carol.set_secret(name, value)
    arguments = [node, tests / "support/fleet_front.cjs", pem, key, pool.server.address, SECRET]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as front:
        try:
            right = {"temporal": f"127.0.0.1:{int(front.stdout.readline())}", "queue": "behind-the-front"}
            right |= {"tls_ca": str(pem), "tls_server_name": "front.test", "api_key_secret": "api"}
            right |= {"tls_certificate": str(pem), "tls_key_secret": "tls"}
            carol.configure({}, **right)
            assert pool.reaches(pool.submit("true", who=carol), "queued")["queue"] == "behind-the-front"
            for change, complaint in (
                ({"api_key_secret": "wrong"}, "wrong API key"),
                ({"tls_server_name": "other.test"}, "NotValidForName"),
                ({"tls_ca": None}, "UnknownIssuer|UnknownCA|NativeCerts"),
                ({"tls_certificate": None, "tls_key_secret": None}, "cannot reach Temporal .* with TLS"),
            ):
                carol.configure({}, **{name: value for name, value in (right | change).items() if value})
                with pytest.raises(PinfoldError, match=complaint):
                    command(carol, "jobs", "list")
        finally:
            front.kill()


def test_a_worker_uses_a_plug_ins_provider_only_if_its_policy_allows(pool):
    host = pool.hosts[0]
    (info := host.home / "site/echo_plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: echo-plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pinfold.providers]\necho = echo_plug:Echo\n")
    (info.parent / "echo_plug.py").write_text(ECHO)
    (host.state / "config.toml").write_text('provider = "echo"')
    assert "the provider echo is refused" in pool.run()["reason"]
    pool.configure('plugins.allow = ["echo-plug"]')
    shown = pool.run()
    assert shown["state"] == "succeeded" and "Echo: Go." in shown["log"], shown
