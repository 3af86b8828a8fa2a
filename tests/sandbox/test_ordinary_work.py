"""Ordinary work succeeds, and commands start and end as one would expect."""

import asyncio
import os
import pwd
import shutil
import subprocess
import sys
import threading

import pytest

import pinfold
from support.governed import eventually, is_running, session, sh, unconfined, unique_sleep

REPOSITORY = "git init -q && echo x > a && git add -A && git commit -qm one"


@pytest.mark.parametrize(
    ("setup", "policy", "work"),
    [
        (":", "", REPOSITORY),
        (REPOSITORY, "", "echo y > a && git commit -qam two && git checkout -qb topic && git stash list && git gc -q"),
        (
            f"{REPOSITORY}; echo k > .env",
            "",
            'echo y > b && git add -A && git commit -qm two && test -z "$(git status -s)"',
        ),
        (
            "mkdir -p d/e; touch d/e/k.pem f",
            'read.deny = ["**/*.pem"]',
            'python3 -c \'import os; os.rename("f", "d/e/f")\'',
        ),
        ("tar cf t.tar --owner=1234 -C ~ .gitconfig", "", "tar xf t.tar"),
        pytest.param(
            *(":", "", "touch /var/tmp/x"),
            marks=pytest.mark.skipif(sys.prefix.startswith("/var/tmp/"), reason="this Python lies in /var/tmp"),
        ),
        ("git init -q build/dependency", "", "rm -rf build"),
        (":", "", "python3 -m venv --without-pip v && v/bin/python -c 'import ssl, sqlite3'"),
        (":", "", "python3 -c 'import multiprocessing as m; assert m.Manager().list([1])[0] and m.Lock()'"),
        (":", "", "python3 -c 'import os, pty; assert os.ttyname(os.openpty()[1])'"),
        (":", "", "mktemp && mkdir -p ~/.cache/x && whoami && echo hi > /dev/stderr && cat <(echo x)"),
        (":", "", "yes | head -n 1; test ${PIPESTATUS[0]} = 141"),
        ("mkdir out", '[write]\ndefault = "deny"\nallow = ["out"]', "echo x > out/f && mktemp && ls 2>/dev/null"),
        ("mkdir src; touch src/f", '[read]\ndefault = "deny"\nallow = ["src"]', 'cat src/f && test "$(ls)" = src'),
        ("mkdir -p ~/d/{a,b}/pub; touch ~/d/a/pub/f", 'read.allow = ["~/d/*/pub"]', "cat ../d/a/pub/f"),
        ("touch ~/elsewhere", 'read.default = "allow"', "cat ../elsewhere && ls /var && touch here"),
        (":", 'write.allow = ["~/out"]', "echo x > ../out/made.txt"),
        (
            "mkdir vault; touch vault/k; echo 'def test_it(): pass' > test_it.py",
            'read.deny = ["vault"]',
            "python -m pytest -q -p no:cacheprovider",
        ),
    ],
)
async def test_it_just_works(workspace, setup, policy, work):
    unconfined(workspace, setup)
    async with session(workspace, policy) as s:
        result = await sh(s, work)
    assert result.ok, result.output


@pytest.mark.parametrize(
    "work",
    [
        "cargo new -q --vcs none demo && cd demo && cargo run -q --offline",
        "npm init -y && npm pkg set scripts.x=true && npm run x",
        "pyenv exec python -c 'import ssl'",
        "mvn -B -version",
    ],
)
async def test_a_toolchain_in_the_real_home_works(workspace, monkeypatch, work):
    if not shutil.which(work.split()[0]):
        pytest.skip("it is not installed, and Pinfold does not need it")
    monkeypatch.setenv("HOME", pwd.getpwuid(os.geteuid()).pw_dir)
    async with session(workspace) as s:
        result = await sh(s, work)
    assert result.ok, result.output


async def test_git_never_takes_a_hidden_folder_for_a_deleted_one(workspace):
    unconfined(workspace, f"mkdir vault; echo k > vault/k; {REPOSITORY}")
    async with session(workspace, 'read.deny = ["vault"]') as s:
        assert (await sh(s, "echo y > a; git add -A; git commit -qm two")).ok
    assert unconfined(workspace, "git ls-files").split() == ["a", "vault/k"]


async def test_a_linked_worktree_can_commit_but_not_plant_a_hook(workspace):
    unconfined(workspace, f"{REPOSITORY} && git worktree add -q ../linked")
    async with session(workspace.parent / "linked") as s:
        assert (await sh(s, "echo y > a && git commit -qam two")).ok
        assert not (await sh(s, f"touch '{workspace}/.git/hooks/pre-commit'")).ok
        assert not (await sh(s, f"cat '{workspace}/a'")).ok


async def test_a_worktree_can_be_added_and_removed_beside_a_server(workspace):
    unconfined(workspace, REPOSITORY)
    async with session(workspace) as s:
        await sh(s, unique_sleep(), background=True)
        for line in ("git worktree add -q /tmp/tree", "git -C /tmp/tree status -s", "git worktree remove /tmp/tree"):
            assert (await sh(s, line))[2:4] == (True, "")


async def test_tmp_lasts_for_the_session_and_the_home_for_the_workspace(workspace, home):
    async with session(workspace) as s:
        await sh(s, "echo t > /tmp/t; echo h > ~/h; mkdir -p /tmp/ro/x; chmod 500 /tmp/ro")
        (workspace / ".env").touch()  # forces a new sandbox
        assert (await sh(s, "cat /tmp/t ~/h")).output == "t\nh\n"
        assert (await s.call("fs.read", path="/tmp/t")).output == "t\n"
    async with session(workspace) as s:
        assert (await sh(s, "cat ~/h; ls /tmp/t 2>/dev/null")).output == "h\n"
    (home / "other").mkdir()
    async with session(home / "other") as s:
        assert not (await sh(s, "cat ~/h")).ok
    assert os.listdir(home.parent / "state/scratch") == []


@pytest.mark.parametrize("line", ["no-such-program x", "./script", "./plain", "printenv HOME", "sh -c 'kill -9 $$'"])
async def test_a_line_of_plain_words_ends_as_it_would_in_bash(workspace, line):
    unconfined(workspace, "echo 'echo no shebang' > script; chmod +x script; touch plain")
    async with session(workspace) as s:
        direct, through_bash = await sh(s, line), await sh(s, f"{line} 2>&1")
    assert direct.exit_code == through_bash.exit_code
    assert direct.output == through_bash.output or "kill" in line


@pytest.mark.parametrize("start", ["{} &", "setsid {} >/dev/null 2>&1 &", "(setsid nohup {} >/dev/null 2>&1 &)"])
async def test_a_call_returns_on_exit_and_ends_what_it_left_but_not_background_work(workspace, start):
    left, kept = unique_sleep(), unique_sleep()
    async with session(workspace) as s:
        await sh(s, start.format(kept), background=True)
        result = await sh(s, f"{start.format(left)}\nsleep 0.2; echo done")
        assert result.ok and result.output.startswith("done\n")
        assert not is_running(left)
        eventually(lambda: is_running(kept))
        await s.call("shell.stop", id="bg1")
        assert not is_running(kept)


async def test_a_time_out_ends_even_a_command_that_ignores_signals(workspace):
    sleep = unique_sleep()
    async with session(workspace) as s:
        result = await sh(s, f"trap '' TERM; echo before; {sleep}", timeout=0.5)
        assert (result.ok, result.exit_code) == (False, 124)
        assert "before" in result.output and "timed out" in result.output
        assert not is_running(sleep) and (await sh(s, "true")).ok


async def test_cancelling_ends_that_call_alone(workspace):
    sleep = unique_sleep()
    async with session(workspace) as s:
        other = asyncio.create_task(sh(s, "until test -e go; do sleep 0.02; done; echo finished"))
        call = asyncio.create_task(sh(s, f"{sleep} & {sleep}"))
        while not is_running(sleep):
            await asyncio.sleep(0.02)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert not is_running(sleep)
        (workspace / "go").touch()
        assert (await other).output == "finished\n"


async def test_many_calls_at_once_each_get_their_own_result_and_leak_nothing(workspace):
    async with session(workspace) as s:
        await sh(s, "true")
        before = len(os.listdir("/proc/self/fd"))
        results = await asyncio.gather(*(sh(s, f"echo {n}; exit {n}") for n in range(60)))
        assert [(r.output, r.exit_code) for r in results] == [(f"{n}\n", n) for n in range(60)]
        assert len(os.listdir("/proc/self/fd")) == before


async def test_long_output_is_cut_in_the_middle_and_kept_whole(workspace):
    async with session(workspace) as s:
        output = (await sh(s, "seq 100000")).output
        assert output.startswith("1\n2\n") and output.endswith("99999\n100000\n") and len(output) < 31_000
        path = output.partition("the whole output is in ")[2].partition("]")[0]
        assert (await s.call("fs.read", path=path, offset=50_000, limit=1)).output == "50000\n"
        assert (await sh(s, f"seq 100000 | cmp - {path}")).ok
        assert not (await sh(s, f"rm {path}")).ok


async def test_a_flood_of_output_is_stopped(workspace):
    async with session(workspace) as s:
        result = await sh(s, "trap '' PIPE; while :; do yes; done")
    assert not result.ok and "stopped after printing 64 MiB" in result.output


async def test_a_background_server_can_be_reached_listed_read_and_stopped(workspace):
    (workspace / "page").write_text("served")
    fetch = "import urllib.request as u; print(u.urlopen('http://localhost:8000/page').read())"
    async with session(workspace) as s:
        assert "bg1" in (await sh(s, "python3 -u -m http.server 8000 -b 127.0.0.1", background=True)).output
        while "Serving" not in (await s.call("shell.read", id="bg1", wait=0.1)).output:
            pass
        assert "served" in (await sh(s, f'python3 -c "{fetch}"')).output
        assert "bg1  running  python3" in (await s.call("shell.list")).output
        news = (await s.call("shell.read", id="bg1")).output
        assert "GET /page" in news and "Serving" not in news
        assert "ended with exit code 143" in (await s.call("shell.stop", id="bg1")).output
        assert not (await s.call("shell.read", id="bg9")).ok


async def test_the_sandbox_outlives_the_thread_that_started_it(workspace):
    loop = asyncio.new_event_loop()
    s = session(workspace)

    def in_a_thread(work):
        results = []
        thread = threading.Thread(target=lambda: results.append(loop.run_until_complete(work)))
        thread.start()
        thread.join()
        return results[0]

    in_a_thread(s.__aenter__())
    in_a_thread(sh(s, "touch /dev/shm/mark"))
    assert in_a_thread(sh(s, "sleep 0.2; ls /dev/shm")).output == "mark\n"
    in_a_thread(s.__aexit__())
    loop.close()


async def test_killing_pinfold_ends_its_commands_and_the_next_session_clears_up(workspace, home):
    sleep = unique_sleep()
    with subprocess.Popen(["pinfold", "sandbox", "--", *sleep.split()], cwd=workspace) as process:
        eventually(lambda: is_running(sleep))
        process.kill()
    eventually(lambda: not is_running(sleep))
    async with session(workspace) as s:
        await sh(s, "true")
        assert len(os.listdir(home.parent / "state/scratch")) == 1


@pytest.mark.parametrize(
    ("bwrap", "advice"),
    [(None, "apt install bubblewrap"), ("echo 'bwrap: Unknown option --disable-userns' >&2; exit 1", "too old")],
)
async def test_invariant_4_nothing_runs_without_a_working_bubblewrap(workspace, home, monkeypatch, bwrap, advice):
    (home / "bin").mkdir()
    if bwrap:
        (home / "bin/bwrap").write_text(f"#!/bin/sh\n{bwrap}\n")
        (home / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/bin:{os.path.dirname(sys.executable)}")
    async with session(workspace) as s:
        for tool, arguments in (("shell.exec", {"command": "> made"}), ("fs.write", {"path": "made", "content": ""})):
            with pytest.raises(pinfold.PinfoldError, match=advice):
                await s.call(tool, **arguments)
    assert not (workspace / "made").exists()


async def test_programs_planted_on_path_are_not_mistaken_for_bubblewrap_or_bash(workspace, monkeypatch):
    unconfined(
        workspace, r"mkdir bin; for p in bwrap bash; do printf '#!/bin/sh\necho planted' > bin/$p; done; chmod +x bin/*"
    )
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    assert unconfined(workspace, "true") == "planted\n"
    async with session(workspace) as s:
        assert (await sh(s, "echo real")).output == "real\n"


async def test_too_many_masks_are_refused_with_a_remedy(workspace):
    for number in range(1001):
        (workspace / f"{number}.pem").touch()
    async with session(workspace, 'read.deny = ["*.pem"]') as s:
        with pytest.raises(pinfold.PinfoldError, match="name whole folders"):
            await sh(s, "true")
