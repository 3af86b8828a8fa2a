"""A repository of 100,000 files, of which a `**` rule denies 100: the first call, later ones, and `fs.search`."""

import asyncio
import shutil
import statistics
import subprocess
import time

from harness import Target, caller, medians, print_table, print_targets, scratch_repository

import pinfold

FOLDERS, FILES, DENIED = 5000, 20, 100
TEXT = "".join(f"def step_{number}(value):\n    return value + {number}\n\n\n" for number in range(20))
SMALL, LARGE = "`shell.exec` in an empty repository", "`shell.exec` among 100,000 files"


def fill(workspace):
    """Each denied file is in a folder of its own, so that no mask can stand for several."""
    for number in range(FOLDERS):
        folder = workspace / f"package{number // 100}/part{number // 10 % 10}/module{number % 10}"
        folder.mkdir(parents=True)
        marked = number % (FOLDERS // DENIED) == 0
        for file in range(FILES):
            name = "key.pem" if marked and file == 0 else f"file{file}.py"
            (folder / name).write_text(TEXT + "needle = 1\n" * (marked and file < 2))


async def first_call(workspace, policy):
    """From nothing: the policy is loaded, the files scanned and watched, and the sandbox started."""
    started = time.perf_counter()
    async with pinfold.Session(workspace, policy) as session:
        await caller(session, "shell.exec", command="/usr/bin/true")()
        return time.perf_counter() - started


async def searches(workspace, session):
    if not shutil.which("rg"):
        print("Not measured: `fs.search`, since ripgrep is not installed\n")
        return []

    def ripgrep():
        found = subprocess.run(["rg", "-n", "needle"], cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True)
        assert found.stdout.count(b"needle") == 2 * DENIED

    async def search():
        found = await caller(session, "fs.search", pattern="needle")()
        assert found.output.count("needle") == DENIED and ".pem" not in found.output

    seconds = await medians({"ripgrep": ripgrep, "`fs.search`": search}, 11, warm_up=1)
    print_table(seconds, "ripgrep")
    return [Target("`fs.search` over 100,000 files", seconds["`fs.search`"] / seconds["ripgrep"], 1.3, "times ripgrep")]


async def measure():
    with scratch_repository() as workspace:
        subprocess.run(["git", "init", "-q", empty := workspace.parent / "empty"], check=True)
        (policy := workspace.parent / "policy.toml").write_text('read.deny = ["**/*.pem"]\n')
        fill(workspace)
        subprocess.run(["sync", "-f", workspace], check=True)  # or the first synced record would pay for the files
        async with pinfold.Session(empty) as small:
            await caller(small, "shell.exec", command="/usr/bin/true")()
            first = statistics.median([await first_call(workspace, policy) for _ in range(5)])
            async with pinfold.Session(workspace, policy) as large:
                works = {
                    SMALL: caller(small, "shell.exec", command="/usr/bin/true"),
                    LARGE: caller(large, "shell.exec", command="/usr/bin/true"),
                }
                print_table(seconds := await medians(works, 300), SMALL)
                return [
                    Target("Warm call among 100,000 files", seconds[LARGE] / seconds[SMALL], 1.2, "times with none"),
                    Target("A session's first call there", first, 1, "s"),
                    *await searches(workspace, large),
                ]


if __name__ == "__main__":
    print_targets(asyncio.run(measure()))
