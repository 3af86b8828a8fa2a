"""`pinfold sandbox` and `pinfold doctor`, as a user runs them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import termios

import pytest

from support.governed import eventually, unconfined
from support.terminal import Terminal


def test_input_output_and_exit_code_pass_through(cli):
    done = cli("sandbox", "--", "sh", "-c", "cat; echo err >&2; exit 7", input="in\n")
    assert (done.stdout, done.stderr, done.returncode) == ("in\n", "err\n", 7)


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["--", "sudo", "true"], 126, "sudo"),
        (["--", "no-such-program"], 127, "not found"),
        (["--", ""], 125, "empty"),
        (["--read", "/srv", "--", "true"], 126, "no one to ask"),
        (["--policy", "absent.toml", "--", "true"], 125, "absent.toml"),
        (["-C", "absent", "--", "true"], 125, "not a folder"),
        (["--no-such-flag"], 125, "No such option"),
        (["--", "cat", "/srv/data"], 1, "--read /srv/data"),
    ],
)
def test_pinfolds_own_exit_codes(cli, arguments, code, says):
    done = cli("sandbox", *arguments)
    assert done.returncode == code and says in done.stderr and "Traceback" not in done.stderr


def test_a_program_named_like_an_assignment_is_judged_as_a_program(cli, workspace):
    unconfined(
        workspace, 'mkdir CI=; cp /bin/true CI=/x; echo \'shell = {default = "deny", allow = ["ls"]}\' > ../p.toml'
    )
    assert cli("sandbox", "--", "CI=/x", "ls").returncode == 0
    assert cli("sandbox", "--policy", "../p.toml", "--", "CI=/x", "ls").returncode == 126


def test_it_behaves_in_a_shell_script(workspace):
    script = """
        seq 3 > ../in
        { pinfold sandbox -- sh -c 'read x; echo got $x'; cat; } < ../in
        pinfold sandbox -- yes | head -n 1
        pinfold sandbox -- sh -c 'echo a; echo b >&2; echo c' > ../log 2>&1; cat ../log
        head -c 3000000 /dev/urandom > ../big; pinfold sandbox -- cat < ../big > ../copy; cmp ../big ../copy
        pinfold sandbox -- echo closed <&-
    """
    assert unconfined(workspace, f"set -e\n{script}").split("\n") == ["got 1", *"23yabc", "closed", ""]


def test_a_file_given_as_input_cannot_be_reopened_for_writing(workspace, home):
    act = "sh -c 'f=/proc/self/fd/0; echo changed > $f' < ../in"
    assert unconfined(workspace, f"echo kept > ../in; {act}; cat ../in") == "changed\n"
    assert unconfined(workspace, f"echo kept > ../in; pinfold sandbox -- {act}; cat ../in") == "kept\n"


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_program(workspace, name):
    script = f"trap 'echo caught; exit 9' {name}; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen(
        ["pinfold", "sandbox", "--", "bash", "-c", script], cwd=workspace, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert (process.stdout.read(), process.wait()) == ("caught\n", 9)


def test_an_interactive_program_gets_a_terminal_of_its_own(workspace):
    with Terminal("pinfold", "sandbox", "--", "env", "PS1=ready>", "bash", "--norc", cwd=workspace) as terminal:

        def enter(keys, expected):
            terminal.type(keys)
            terminal.expect(expected)

        terminal.expect("ready>")
        enter("stty size; tty\r", "24 80\r\n/dev/pts/0")
        termios.tcsetwinsize(terminal.master, (40, 120))
        enter("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re''sized\r", "resized")
        enter("sh -c 'echo a\"\"sleep; exec sleep 600'\r", "asleep")
        enter("\x03", "ready>")
        enter("echo code $?\r", "code 130")
        enter("python3 -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\"x\")'\r", "PermissionError")
        terminal.type("exit 5\r")
        assert terminal.finish() == 5
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO, "the terminal's modes are put back"


def test_a_pager_at_the_end_of_a_pipeline_gets_the_keys(workspace):
    pager = "import os, tty; tty.setcbreak(t := os.open('/dev/tty', 2)); print(input()); print('key', os.read(t, 1))"
    with Terminal("sh", "-c", 'echo piped | pinfold sandbox -- python3 -c "$0"', pager, cwd=workspace) as terminal:
        terminal.expect("piped")
        eventually(lambda: not termios.tcgetattr(terminal.master)[3] & termios.ICANON)
        terminal.type("q")
        terminal.expect("key b'q'")
        assert terminal.finish() == 0 and termios.tcgetattr(terminal.master)[3] & termios.ICANON


def test_output_that_cannot_be_written_is_a_failure(workspace):
    assert unconfined(workspace, "pinfold sandbox -- echo hi > /dev/full; echo $?") == "125\n"


def test_an_ask_is_answered_on_the_terminal(workspace):
    (workspace / ".env").write_text("opened\n")
    with Terminal("pinfold", "sandbox", "--read", ".env", "--", "cat", ".env", cwd=workspace) as terminal:
        terminal.expect("cat .env")
        terminal.expect("? ")
        terminal.type("o\r")
        terminal.expect("opened")
        assert terminal.finish() == 0


def test_starting_a_sandbox_imports_nothing_heavy(workspace):
    command = [sys.executable, "-X", "importtime", shutil.which("pinfold"), "sandbox", "--", "true"]
    done = subprocess.run(command, cwd=workspace, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pinfold.gate.gate" in imported and not imported & {"pydantic", "httpx", "rich", "sqlite3"}


def test_doctor_reports_each_layer(cli):
    done = cli("doctor", "--json")
    checks = {check["name"]: check["status"] for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 0
    assert {checks[name] for name in ("bubblewrap", "namespaces", "seccomp", "capabilities", "audit log")} == {"ok"}


def test_doctor_says_what_to_install(cli):
    done = cli("doctor", env={**os.environ, "PATH": os.path.dirname(sys.executable)})
    assert done.returncode == 1 and "apt install bubblewrap" in done.stdout


INTERRUPTED_IMPORT = """
import signal, sys
from pinfold.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, about: event == "import" and about[0] == "inspect" and signal.raise_signal(2))
main()
"""


@pytest.mark.parametrize("arguments", [["sandbox", "--", "true"], ["doctor"]])
def test_ctrl_c_while_it_starts_prints_no_traceback(arguments):
    done = subprocess.run([sys.executable, "-c", INTERRUPTED_IMPORT, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
