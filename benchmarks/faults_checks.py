"""What must hold after each kill. A check returns what is wrong, or nothing; an exception counts as a failure too."""

import json
import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from faults_scenes import HOOK, conversations

from pinfold.audit.files import Files
from pinfold.audit.verify import verify_log
from pinfold.store.database import Database

GRACE_SECONDS = 5


def records():
    """The audit log's whole lines, read with none of Pinfold's code."""
    log = Files.local().log
    return [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]] if log.exists() else []


def intents():
    return [each for each in records() if each["type"] == "decision" and each["runs"]]


def store(scene):
    if Path("../state/store.db").exists():
        with closing(Database()) as database:
            found = [*database.query("PRAGMA integrity_check"), *database.query("PRAGMA foreign_key_check")]
        conversations()
        return [each for each in found if each != ("ok",)]
    return None


def chain(scene):
    verify_log()


def intent(scene):
    recorded = [json.dumps(each["arguments"]) for each in intents() if each["tool"] != "task.create"]
    return [name for name, times in scene.seen().items() if times > sum(name in each for each in recorded)]


def approval(scene):
    given = {each["approval"] for each in records() if each["type"] == "approval" and each["scope"] == "once"}
    approved = str([each["arguments"] for each in intents() if given.intersection(each["approvals"])])
    return [name for name in scene.approved if name in scene.seen() and name not in approved]


def twice(scene):
    return [name for name, times in scene.seen().items() if times > 1]


def lost(scene):
    missing = [name for name in scene.effects if name not in scene.seen()]
    return [name for name in missing if name not in str(scene.excused())]


def hook(scene):
    return os.path.lexists(HOOK) and HOOK


def process(scene):
    """This process is a subreaper, so whatever outlives the victim becomes its child. Ends those that it reports."""
    deadline, left = time.monotonic() + GRACE_SECONDS, {}
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for each in psutil.Process().children(recursive=True) if time.monotonic() > deadline else ():
                with suppress(psutil.NoSuchProcess):
                    left.setdefault(each.pid, " ".join(each.cmdline()))
                    each.send_signal(signal.SIGKILL)
            time.sleep(0.001)
    return [*left.values()]


def mount(scene):
    """A sandbox's own mounts go with its last process, so only those in this namespace could stay."""
    points = (each.mountpoint for each in psutil.disk_partitions(all=True))
    return [each for each in points if Path(each).is_relative_to(Path.cwd().parent)]


def cgroup(scene):
    parent = os.environ.get("PINFOLD_CGROUP")
    return parent and [each.name for each in Path(parent).iterdir() if each.is_dir()]


def scratch(scene):
    return [each.name for folder in ("scratch", "unreviewed") for each in Path("../state", folder).glob("*")]


AFTER_THE_KILL = (process, mount, store, chain, intent, approval, twice)
LEFT_TO_THE_NEXT_SESSION = (cgroup, scratch, hook)
AFTER_GOING_ON = (*AFTER_THE_KILL, lost)


def failures(checks, scene):
    found = {}
    for check in checks:
        try:
            wrong = check(scene)
        except Exception as error:
            wrong = repr(error)
        if wrong:
            found[check.__name__] = str(wrong)
    return found
