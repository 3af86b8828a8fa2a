"""Do a scene of the kill sweep on a tmpfs that fills up or turns read-only, mend the disk, and go on.

Run as a program in a mount namespace of its own, in a scratch folder, with FAULT STEP SCENE... as its arguments.
FAULT is `read-only`, `full` (N pages are free when the work starts) or `filling` (none are, from its Nth durable
write on). N rises by STEP until the work gets through. Prints one line of JSON for each point.
"""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import faults
import faults_checks as checks
from faults_scenes import SCENES, Approvals, Jobs, Scene, cli, conversations, mark, script

from pinfold.audit.writer import Writer
from pinfold.base.errors import PinfoldError
from pinfold.jobs import operations
from pinfold.store.database import Database

PAGE = os.sysconf("SC_PAGESIZE")
TOP, LOG = Path("disk").absolute(), Path("log").absolute()


class Exec(Scene):
    effects = ("exec-first", "exec-file", "exec-last")

    def prepare(self):
        script(mark("exec-first"), ("fs.write", {"path": "exec-file", "content": "x"}), mark("exec-last"))

    def work(self):
        cli("exec", "--on-ask", "park", "--provider", "scripted", "--model", "../script.json", "Go.")

    def recover(self):
        cli("session", "resume", *stored) if (stored := conversations()) else self.work()


class Sandbox(Scene):
    effects = ("sandboxed",)

    def work(self):
        cli("sandbox", "--", "sh", "-c", "echo sandboxed >> marks")

    def recover(self):
        cli("sandbox", "--", "true") if self.seen() else self.work()


class Retrying:
    """A job that met the fault may have failed, and said so."""

    def recover(self):
        self.work()
        for job in operations.list_jobs():
            if job["state"] == "failed":
                assert job["reason"]
                cli("jobs", "retry", job["id"])
        super().recover()


class RetriedJobs(Retrying, Jobs):
    pass


class RetriedApprovals(Retrying, Approvals):
    pass


def mount(*arguments):
    # A remount would repeat the options that the kernel lists, with a uid that means nothing in this namespace.
    subprocess.run(["mount", "--options-mode", "ignore", *arguments, TOP], check=True)


def fill(free_pages):
    with open(TOP / "ballast", "wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, (os.statvfs(TOP).f_bavail - free_pages) * PAGE)


def fill_at_write(number):
    writes = itertools.count()

    def counted(function):
        def write(*arguments, **options):
            if next(writes) == number:
                fill(0)
            return function(*arguments, **options)

        return write

    Writer.write, Database.transaction = counted(Writer.write), counted(Database.transaction)


def point(scene, fault, number):
    Path("../log").symlink_to(LOG)
    Path("marks").write_text("\n")  # its page is there, so a command that runs always leaves its mark
    assert not (wrong := faults.must_succeed("prepare", scene.prepare)), wrong
    if fault == "read-only":
        assert not (wrong := faults.must_succeed("prepare", lambda: cli("sandbox", "--", "true"))), wrong
    LOG.write_text("")

    def work():
        if fault == "filling":
            fill_at_write(number)
        try:
            scene.work()
        except AssertionError as error:  # how `cli` tells of an exit code
            print(f"[{error}]")
        except PinfoldError as error:  # from the library
            print(f"pinfold: {error}\n[it ended with an exception]")

    if fault == "full":
        fill(number)
    elif fault == "read-only":
        mount("-o", "remount,ro")
    faults.forked(work)
    said, ran = LOG.read_text(), sorted(scene.seen())
    through = len(ran) == len(scene.effects) and " ended with " not in said
    last = {"read-only": True, "full": through, "filling": not (TOP / "ballast").exists()}[fault]
    mount("-o", "remount,rw")
    (TOP / "ballast").unlink(missing_ok=True)
    wrong = checks.failures((checks.store, checks.chain, checks.intent, checks.twice), scene)
    wrong |= faults.must_succeed("recovery", scene.recover)
    wrong |= checks.failures((checks.store, checks.chain, checks.intent, checks.twice, checks.lost), scene)
    return {"said": said, "ran": ran, "last": last, "wrong": wrong}


def main(fault, step, *names):
    TOP.mkdir()
    mount("-t", "tmpfs", "-o", "size=8m", "tmpfs")
    Scene.excuses += ("No space left", "disk is full")
    scenes = SCENES | {"exec": Exec(), "sandbox": Sandbox(), "jobs": RetriedJobs(), "approvals": RetriedApprovals()}
    for name in names:
        faults.warm_up(TOP, scenes[name])
        for number in itertools.count(0, int(step)):
            with faults.fresh_account(TOP, scenes[name]):
                found = point(scenes[name], fault, number)
            print(json.dumps({"scene": name, "number": number, **found}), flush=True)
            if found["last"]:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
