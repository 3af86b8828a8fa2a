"""One step of `scripts/fuzz` for one target: campaign.py fuzz|stretch|cover|replay TARGET FOLDER [SECONDS|FILE]."""

import os
import random
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

from fuzz.bench import Bench, load
from fuzz.mutation import mutated, stretched

CPU_SECONDS = 5  # for one input, which a target decodes several times over
MEMORY = 1 << 30
FUZZED_BYTES = 8192
STRETCHED_BYTES = 100_000
_OURS = ["pinfold", "pinfold_authority", "pinfold_sandbox"]
_WAYS_OUT = frozenset(
    (
        *("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"),
        *("subprocess.Popen", "os.exec", "os.fork", "os.posix_spawn", "os.system"),
    )
)


class Breach(BaseException):
    """Not an Exception, so that the code under test cannot turn it into an ordinary refusal."""


def _stay_inside(event, _):
    if event in _WAYS_OUT:
        raise Breach(f"the target reached {event}")


def _too_slow(*_):
    raise Breach(f"one input took more than {CPU_SECONDS} s of processor time")


def guarded(target, bench):
    sys.addaudithook(_stay_inside)
    signal.signal(signal.SIGPROF, _too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    def check(data):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            target.check(data, bench)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    return check


def fuzz(name, bench, folder, seconds):
    import atheris

    with atheris.instrument_imports(include=_OURS, enable_loader_override=False):
        target = load(name)
        for seed in target.SEEDS:  # much is imported only on first use
            target.check(seed, bench)
    (corpus := folder / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, most, seed):
        dice = random.Random(seed)
        return mutated(data, target, dice)[:most] if dice.random() < 0.6 else atheris.Mutate(data, most)

    flags = [f"-max_total_time={seconds}", f"-max_len={FUZZED_BYTES}", f"-artifact_prefix={folder}/", "-timeout=120"]
    atheris.Setup([name, *flags, "-print_final_stats=1", str(corpus)], guarded(target, bench), custom_mutator=mutate)
    atheris.Fuzz()


def stretch(name, bench, folder, seconds):
    target, dice, count = load(name), random.Random(), 0
    check, end = guarded(target, bench), time.monotonic() + int(seconds)
    while time.monotonic() < end:
        data = stretched(dice.choice(target.SEEDS), target, dice, STRETCHED_BYTES)
        try:
            check(data)
        except BaseException:
            (kept := folder / "crash-stretched").write_bytes(data)
            print(f"Test unit written to {kept}", file=sys.stderr)
            raise
        count += 1
    print(f"{count} stretched")


def cover(name, bench, folder):
    import coverage

    measure = coverage.Coverage(data_file=None, config_file=False, branch=True, include="*/pinfold*/*")
    with measure.collect():
        target = load(name)
        check = guarded(target, bench)
        for file in (folder / "corpus").iterdir():
            check(file.read_bytes())
    with open(folder / "coverage.txt", "w") as report:
        share = measure.report(include=[f"*/{each}" for each in target.COVERS], file=report, show_missing=True)
    print(f"{share:.0f}% covered")


def replay(name, bench, _, file):
    guarded(load(name), bench)(Path(file).read_bytes())


if __name__ == "__main__":
    step, name, folder, *rest = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=folder, prefix="scratch-") as scratch, Bench(Path(scratch)) as bench:
        os.environ.clear()
        os.environ.update(HOME=f"{scratch}/home", PINFOLD_HOME=f"{scratch}/state")
        {"fuzz": fuzz, "stretch": stretch, "cover": cover, "replay": replay}[step](name, bench, Path(folder), *rest)
