"""A real Temporal development server on loopback, a git server beside it, and hosts with separate state."""

import asyncio
import contextlib
import functools
import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

from pinfold.fleet.connection import connect
from pinfold.fleet.entries import own_key
from pinfold.fleet.remote import remote
from pinfold.settings.fleet import Fleet, load_fleet
from pinfold.settings.secrets import set_secret
from pinfold.store.work import LIVE

PINFOLD = str(Path(sys.executable).with_name("pinfold"))
NO_SERVER = "temporal is not installed; scripts/setup gets it from conda-forge"
_BUNDLED = Path(__file__).parents[1] / "clis/temporal/bin/temporal"
_GIT = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.invalid"]


def find_temporal():
    return str(_BUNDLED) if _BUNDLED.exists() else shutil.which("temporal")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


class Temporal:
    def __init__(self, folder, durable=False):
        self.folder, self.port, self._durable = folder, free_port(), durable
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        command = [find_temporal(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--namespace", "other", "--log-level", "never"]
        command += ["--db-filename", f"{self.folder}/temporal.db"] * self._durable
        command += ["--sqlite-pragma", "journal_mode=wal"] * self._durable
        environ = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._process = subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.pid = self._process.pid
        assert any(b"Server:" in line for line in self._process.stdout), "the server did not start"
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


class Origin:
    """Serves a small repository over git's plain HTTP protocol, and notes whatever else is asked of it."""

    def __init__(self, folder):
        self.source, self.served, self.requests = Path(folder, "source"), Path(folder, "served"), []
        (self.source / ".pinfold").mkdir(parents=True)
        (self.source / ".pinfold/policy.toml").write_text('shell.deny = ["forbidden-by-repository"]\n')
        for name, text in {"README": "one\n", "old": "gone\n", "tool.sh": "true\n"}.items():
            (self.source / name).write_text(text)
        for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "First"]):
            subprocess.run([*_GIT, *step], cwd=self.source, check=True)
        subprocess.run(["git", "clone", "-q", "--bare", self.source, self.served / "r.git"], check=True)
        subprocess.run(["git", "repack", "-qad"], cwd=self.served / "r.git", check=True)
        subprocess.run(["git", "update-server-info"], cwd=self.served / "r.git", check=True)

    def __enter__(self):
        requests = self.requests

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_request(self, *_):
                requests.append(self.path)

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Handler, directory=self.served)
        )
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/r.git"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def branch(self, name, line):
        """Publish a branch with what a shell line makes of main's files."""
        work = self.source.with_name(f"branch-{name}")
        self.clone(work)
        subprocess.run(line, shell=True, cwd=work, check=True)
        for step in (
            ["add", "."],
            ["commit", "-qm", name],
            ["push", "-q", self.served / "r.git", f"HEAD:refs/heads/{name}"],
        ):
            subprocess.run([*_GIT, *step], cwd=work, check=True)
        subprocess.run(["git", "update-server-info"], cwd=self.served / "r.git", check=True)
        return name

    def clone(self, folder):
        subprocess.run(["git", "clone", "-q", self.source, folder], check=True)


class Account:
    """A home, a state folder and a key of its own. Inside `acting`, this process is that account."""

    def __init__(self, folder, name):
        self.name, self.home = name, Path(folder, name)
        self.state = self.home / "state"
        self.state.mkdir(0o700, parents=True)
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(self.home), "PINFOLD_HOME": str(self.state)}
        self.process = None
        with self.acting():
            self.key = own_key()

    def acting(self):
        return mock.patch.dict(os.environ, self.environ, clear=True)

    def configure(self, members, policy="", **settings):
        """`members` maps accounts to their roles."""
        lines = [f"{name} = {json.dumps(value)}" for name, value in {"version": 1, **settings}.items()]
        for each, roles in members.items():
            lines += [f"[keys.{each.name}]", f'key = "{each.key.public}"', f"roles = {json.dumps(roles.split())}"]
        for name, text in {"fleet.toml": "\n".join(lines) + "\n", "policy.toml": policy}.items():
            (self.state / "draft").write_text(text)
            (self.state / "draft").rename(self.state / name)

    def set_secret(self, name, value):
        with self.acting():
            set_secret(name, value)

    def script(self, *steps):
        (self.home / "script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": steps}))
        (self.state / "config.toml").write_text(f'provider = "scripted"\nmodel = "{self.home}/script.json"\n')

    def run(self, *words, cwd=None):
        options = {"env": self.environ, "cwd": cwd or self.home, "stdin": subprocess.DEVNULL, "timeout": 120}
        return subprocess.run([PINFOLD, *map(str, words)], capture_output=True, text=True, **options)

    def start(self, *words):
        with open(self.home / "said", "ab") as said:
            self.process = subprocess.Popen([PINFOLD, "fleet", "work", *words], env=self.environ, stderr=said)
        return self

    @property
    def said(self):
        return (self.home / "said").read_text()

    @property
    def checkouts(self):
        return list(self.home.glob(".local/share/pinfold-checkouts/*"))

    def records(self):
        """Those that are whole, since a worker may be writing the last."""
        log = self.state / "audit/log.jsonl"
        return [*map(json.loads, log.read_bytes().split(b"\n")[:-1])] if log.exists() else []

    def kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                self.process.send_signal(signal.SIGKILL)
            self.process.wait()


class Pool:
    """A task queue of its own, with Alice, who submits and approves, and hosts that all know one another."""

    def __init__(self, folder, server, origin, hosts=1, **settings):
        self.folder, self.server, self.origin = folder, server, origin
        self.alice, self.hosts = Account(folder, "alice"), [Account(folder, f"host{n}") for n in range(hosts)]
        self.members = {self.alice: "submit approve", **dict.fromkeys(self.hosts, "work")}
        self.settings = {"temporal": server.address, "queue": f"pool-{os.urandom(4).hex()}", **settings}
        self.configure()

    def configure(self, policy="", members=(), **settings):
        policy = f'net.allow = ["{self.origin.address}"]\n{policy}' if "net." not in policy else policy
        for each in (self.alice, *self.hosts):
            own = policy if each in self.hosts else ""
            each.configure({**self.members, **dict(members)}, own, **{**self.settings, **settings})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            if host.process:
                host.kill()
                print(f"{host.name} said:\n{host.said}")

    @contextlib.contextmanager
    def remote(self, who=None):
        with (who or self.alice).acting(), remote(load_fleet()) as fleet:
            yield fleet

    def request(self, line=None, **more):
        command = {"command": ("sh", "-c", line)} if line else {"prompt": "Go."}
        return {"repository": self.origin.url, "revision": "main", **command, **more}

    def submit(self, line=None, who=None, **more):
        with self.remote(who) as fleet:
            return fleet.submit(self.request(line, **more))["id"]

    def reaches(self, job, *states, holds=lambda shown: True):
        """The job as `jobs show` gives it, once it is in one of the states, or has ended."""

        def arrived():
            shown = fleet.show(job)
            return (shown["state"] not in LIVE or (shown["state"] in states and holds(shown))) and shown

        with self.remote() as fleet:
            shown = wait_for(arrived)
            assert not states or shown["state"] in states, shown
            return {**shown, "log": fleet.logs(job)["text"]}

    def run(self, line=None, **more):
        return self.reaches(self.submit(line, **more))

    def directly(self, work):
        """Do something with Temporal's own client, as anyone who can reach the server could."""

        async def connected():
            return await work(await connect(Fleet(temporal=self.server.address)))

        return asyncio.run(connected())
