"""Kill Pinfold with SIGKILL at random points of its work, check what is left, go on with the work, and check again.

The victim is forked from this process, which has done the imports, and the clock starts when the victim begins its
work. A point is a seeded share of the time that the work takes. One that comes too late is not counted, and another
is drawn.
"""

import argparse
import contextlib
import ctypes
import gc
import json
import os
import random
import select
import signal
import statistics
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import faults_checks as checks
from faults_scenes import SCENES, cli
from harness import scratch_repository

from pinfold_sandbox.limits.delegation import folder_of
from pinfold_sandbox.scratch import remove_tree

PR_SET_CHILD_SUBREAPER = 36
HANG_SECONDS = 120
RETIME = 10  # a scene is timed again after so many points
OVERSHOOT = 1.1  # so that the end of a slow run is reached too


@contextlib.contextmanager
def output_to_log():
    saved = [os.dup(1), os.dup(2)]
    with open("../log", "ab") as log:
        for fd in (1, 2):
            os.dup2(log.fileno(), fd)
    try:
        yield
    finally:
        for stream, fd in zip((sys.stdout, sys.stderr), saved, strict=True):
            stream.flush()
            os.dup2(fd, stream.fileno())
            os.close(fd)


def forked(work, kill_after=HANG_SECONDS):
    """Returns how it ended (done, failed or killed), and the seconds for which it worked."""
    news, tell = os.pipe()
    if not (child := os.fork()):
        try:
            with output_to_log():
                os.write(tell, b"b")
                try:
                    work()
                    os.write(tell, b"d")
                except BaseException:
                    traceback.print_exc()
                    os.write(tell, b"f")
        finally:
            os._exit(0)
    os.close(tell)
    with open(news, "rb", buffering=0) as pipe:
        pipe.read(1)
        began = time.monotonic()
        if not select.select([pipe], [], [], kill_after)[0]:
            os.kill(child, signal.SIGKILL)
        seconds, status = time.monotonic() - began, os.waitpid(child, 0)[1]
        os.set_blocking(news, False)
        last = pipe.read(1)
    return "done" if last == b"d" else "killed" if not last and status == signal.SIGKILL else "failed", seconds


def must_succeed(name, work):
    return {} if forked(work)[0] == "done" else {name: Path("../log").read_text()[-1500:]}


@contextlib.contextmanager
def fresh_account(top, scene):
    folder = top / "point"
    (workspace := folder / "work").mkdir(parents=True)
    (folder / "policy.toml").write_text(scene.policy)
    (workspace / "marks").touch()
    os.environ["PINFOLD_HOME"] = str(folder / "state")
    try:
        with contextlib.chdir(workspace):
            yield
    finally:
        remove_tree(str(folder))


@contextlib.contextmanager
def own_cgroup():
    """Every session then makes a cgroup beneath this one, where any that is left behind can be seen."""
    own = folder_of(os.getpid())
    if not own or not os.access(own, os.W_OK):
        yield False
        return
    (parent := Path(own, f"faults-{os.urandom(4).hex()}")).mkdir()
    os.environ["PINFOLD_CGROUP"] = str(parent)
    try:
        yield True
    finally:
        for folder, _, _ in os.walk(parent, topdown=False):
            os.rmdir(folder)


def adopt_orphans():
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def warm_up(top, scene):
    """In this process, so that no fork has to import anything."""
    with fresh_account(top, scene), output_to_log():
        scene.prepare()
        scene.work()
    gc.freeze()  # or each fork's collector would copy every page


def timed(top, scene):
    with fresh_account(top, scene):
        prepared, (end, seconds) = forked(scene.prepare)[0], forked(scene.work)
        assert prepared == end == "done", Path("../log").read_text()
        assert scene.seen() == Counter(scene.effects), scene.seen()
    return seconds


def point(scene, delay, tally):
    """Returns the checks that failed, and whether the work ended before the kill."""
    if wrong := must_succeed("prepare", scene.prepare):
        return wrong, False
    before = len(checks.records())
    end, _ = forked(scene.work, delay)
    if end == "failed":
        return {"work": Path("../log").read_text()[-1500:]}, False
    wrong = checks.failures(checks.AFTER_THE_KILL, scene)
    if end == "killed" and not wrong:
        written = checks.records()[before:]
        ended = {each["call"] for each in written if each["type"] == "outcome"}
        tally["after the first record"] += bool(written)
        tally["during a call"] += any(each.get("runs") and each["call"] not in ended for each in written)
    wrong = must_succeed("recovery", scene.recover) | wrong
    if checks.failures(checks.LEFT_TO_THE_NEXT_SESSION, scene):  # going on may have needed no sandbox
        wrong = must_succeed("recovery", lambda: cli("sandbox", "--", "true")) | wrong
    wrong = checks.failures((*checks.AFTER_GOING_ON, *checks.LEFT_TO_THE_NEXT_SESSION), scene) | wrong
    return wrong, end == "done"


def sweep(top, names, points, seed):
    """Returns a tally for each scene, and the failures."""
    adopt_orphans()
    for name in names:
        warm_up(top, SCENES[name])
    times = {name: [timed(top, SCENES[name])] for name in names}
    tallies, failed = {name: Counter() for name in names}, []
    for number in range(points):
        name, chance = names[number % len(names)], random.Random(f"{seed}/{number}")
        if number // len(names) % RETIME == RETIME - 1:  # the machine's pace changes
            times[name] = [*times[name][-2:], timed(top, SCENES[name])]
        while True:
            share = chance.uniform(0, OVERSHOOT)
            with fresh_account(top, SCENES[name]):
                wrong, escaped = point(SCENES[name], share * statistics.median(times[name]), tallies[name])
            if wrong:
                failed.append({"scene": name, "point": number, "share": round(share, 3), "checks": wrong})
                print(json.dumps(failed[-1]), file=sys.stderr, flush=True)
            tallies[name].update({"failed": int(bool(wrong)), "too late" if escaped else "kills": 1})
            if not escaped:
                break
    return tallies, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scene", action="append", choices=SCENES, help="only this one; may be repeated")
    parser.add_argument("--json", action="store_true")
    options, started = parser.parse_args(), time.monotonic()
    with scratch_repository() as repository, own_cgroup() as has_cgroup:
        tallies, failed = sweep(repository.parent, options.scene or [*SCENES], options.points, options.seed)
    if options.json:
        print(json.dumps({"scenes": tallies, "failed": failed, "cgroups": has_cgroup}))
        return bool(failed)
    columns = ("kills", "after the first record", "during a call", "too late", "failed")
    print(f"| Scene | {' | '.join(map(str.capitalize, columns))} |\n|---|{'---|' * len(columns)}")
    for name, tally in {**tallies, "all": sum(tallies.values(), Counter())}.items():
        print(f"| {name} | {' | '.join(str(tally[each]) for each in columns)} |")
    print(f"\n{time.monotonic() - started:.0f} s, of which {sum(os.times()[:4]):.0f} s on a processor.")
    if not has_cgroup:
        print("This account cannot make cgroups here, so none was made or checked.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
