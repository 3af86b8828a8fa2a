"""A host with several accounts and a real witness, inside a mount namespace that only the test sees."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

UIDS = {"root": 0, "pinfold-witness": 61000, "alice": 61001, "bob": 61002, "carol": 61003, "audrey": 61004}
GROUPS = {"approvers": ["alice", "bob"], "pinfold-auditors": ["audrey"]}
BIN = Path(sys.executable).parent

_MOUNTS = """
mount -t overlay overlay -o "lowerdir=$1/etc:/etc" /etc
mount --bind "$1/pinfold" /etc/pinfold
mount --bind "$1/run" /run
mount --bind "$1/lib" /var/lib
mount -t proc -o hidepid=2 proc /proc
echo ready
read line
"""
_PRELUDE = """
import json, os, time
from pinfold.audit import witness_wire as wire
from pinfold.audit.files import Files
from pinfold.audit.log import AuditLog
from pinfold.audit.witness_client import *
from pinfold.base.errors import PinfoldError
from pinfold.base.redaction import Redactor

def say(*prompts):
    log = AuditLog(Redactor())
    for prompt in prompts:
        log.append("prompt", {"session": "s1", "prompt": prompt})
    log.close()

def refusal(function, *arguments):
    try:
        function(*arguments)
    except PinfoldError as error:
        return str(error)

result = None
"""


class Host:
    def __init__(self, missing):
        if os.geteuid():
            missing("acting as several accounts needs root")
        self.root = root = Path(tempfile.mkdtemp(prefix="witness-"))
        root.chmod(0o755)
        for folder in ("etc/pinfold", "pinfold", "run/pinfold-witness", "lib/pinfold-witness"):
            (root / folder).mkdir(parents=True)
        self.state = root / "lib/pinfold-witness"
        for folder in (self.state, root / "run/pinfold-witness"):
            os.chown(folder, UIDS["pinfold-witness"], -1)
        for name, uid in UIDS.items():
            for folder in (root / name, root / name / "work"):
                folder.mkdir(0o700)
                os.chown(folder, uid, uid)
        (root / "etc/passwd").write_text("".join(f"{n}:x:{u}:{u}::{root / n}:/bin/sh\n" for n, u in UIDS.items()))
        groups = [f"{name}:x:{uid}:" for name, uid in UIDS.items()]
        groups += [f"{name}:x:{62000 + n}:{','.join(members)}" for n, (name, members) in enumerate(GROUPS.items())]
        (root / "etc/group").write_text("\n".join(groups) + "\n")
        self.witness = None
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation", "private", "sh", "-ec", _MOUNTS, "sh", root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if self._holder.stdout.readline() != b"ready\n":
            self.close()
            missing("a private mount namespace with an overlay cannot be made here")

    def close(self):
        self.stop()
        self._holder.communicate()
        shutil.rmtree(self.root)

    def login(self, user):
        """The words before a command that runs on this host as `user`."""
        uid, mounts = UIDS.get(user, user), f"/proc/{self._holder.pid}/ns/mnt"
        return ["nsenter", f"--mount={mounts}", "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]

    def spawn(self, user, *argv, env=(), **options):
        home = self.root / str(user)
        folder = home / "work" if home.exists() else "/"
        environment = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(home), "TZ": "UTC", **dict(env)}
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [*self.login(user), "env", "-C", folder, *argv]
        return subprocess.Popen(list(map(str, command)), env=environment, text=True, **options)

    def run(self, user, *argv, input="", **options):
        process = self.spawn(user, *argv, **options)
        try:
            out, err = process.communicate(input, timeout=60)
        finally:
            process.kill()
        return subprocess.CompletedProcess(argv, process.returncode, out, err)

    def cli(self, user, *arguments, **options):
        return self.run(user, "pinfold", *arguments, **options)

    def script(self, code):
        return sys.executable, "-c", f"{_PRELUDE}{textwrap.dedent(code)}\nprint(json.dumps(result))"

    def python(self, user, code):
        """Run code as `user`, and return what it left in `result`."""
        done = self.run(user, *self.script(code))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def start(self, config=""):
        (self.root / "pinfold/witness.toml").write_text(f"version = 1\n{config}\n")
        self.witness = self.spawn("pinfold-witness", "pinfold", "witness", "serve")
        while not (line := self.witness.stderr.readline()).startswith("ready"):
            assert line.startswith("pruned"), line

    def stop(self, kill=False):
        if witness := self.witness:
            self.witness = None
            witness.kill() if kill else witness.terminate()
            errors = witness.communicate(timeout=20)[1]
            assert "Traceback" not in errors, errors
            assert kill or witness.returncode == 0

    def own(self, user):
        """The user's state folder."""
        return self.root / user / ".local/state/pinfold"

    def store(self, user):
        return self.state / f"private/users/{UIDS[user]}/log.jsonl"

    def entries(self, user):
        path = self.store(user)
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        return [json.loads(line) for line in lines if line.endswith(b"\n")]

    def received(self, user):
        return [each["record"] for each in self.entries(user) if each["type"] == "received"]

    def prompts(self, user):
        return [each["prompt"] for each in self.received(user) if each["type"] == "prompt"]

    def alarms(self, user):
        return [each["kind"] for each in self.entries(user) if each["type"] == "witness.alarm"]
