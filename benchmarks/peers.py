"""The other sandboxes and runtimes that Pinfold is measured beside. Each is installed on need, outside the checkout."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import Timed

PACKAGES = {
    "sandbox-runtime": ("npm", "@anthropic-ai/sandbox-runtime@0.0.84"),
    "Codex": ("npm", "@openai/codex@0.177.3"),
    "nono-py": ("pip", "nono-py==0.16.0"),
    "pydantic-ai": ("pip", "pydantic-ai-slim[openai]==2.82.0", "openai==3.76.1"),
}
PROGRAMS = Path(__file__).resolve().parent / "peers_programs"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pinfold-benchmarks")
_INSTALLERS_VARIABLES = dict(os.environ)  # taken before a scratch account clears them; they name mirrors and proxies
_CODEX_CONFIG = """check_for_update_on_startup = false
sandbox_mode = "workspace-write"
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none" }
"""


class Unavailable(Exception):
    """A peer cannot be installed, or does not run here."""


@contextlib.contextmanager
def if_available(name):
    try:
        yield
    except (Unavailable, OSError) as error:
        print(f"Not measured: {name}, since {error}\n")


def _last_line(text):
    return text.strip().rpartition("\n")[2][:300] or "it failed without a word"


def _run(argv, variables):
    done = subprocess.run(argv, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{Path(argv[0]).name} failed: {_last_line(done.stderr or done.stdout)}")


@functools.cache
def installed(name):
    """The peer's folder."""
    installer, *packages = PACKAGES[name]
    folder = CACHE / name.lower()
    stamp, wanted = folder / "installed", " ".join([sys.version, *packages])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {' '.join(packages)} into {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        if installer == "npm":
            command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        else:
            _run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], _INSTALLERS_VARIABLES)
            command = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-q"]
        _run([*command, *packages], _INSTALLERS_VARIABLES)
        stamp.write_text(wanted)
    return folder


def variables(workspace):
    """A home of the peers' own, which holds their settings: the workspace is writable, and the network closed."""
    home = workspace.parent / "peers-home"
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex/config.toml").write_text(_CODEX_CONFIG)
    settings = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": ["~/.ssh"], "allowWrite": [str(workspace)], "denyWrite": []},
    }
    (home / ".srt-settings.json").write_text(json.dumps(settings))
    quiet = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "PYDANTIC_AI_NO_BANNER": "1"}
    return {"PATH": os.environ["PATH"], "HOME": str(home), **quiet}


def _sandbox_runtime():
    if not shutil.which("socat"):
        raise Unavailable("it needs socat, which is not installed")
    return installed("sandbox-runtime") / "node_modules"


def _native_codex():
    for path in installed("Codex").glob("node_modules/@openai/codex-linux-*/vendor/*/bin/codex"):
        return path
    raise Unavailable("its package has no program for this machine")


def commands(workspace):
    """By name, the words that run a command in each peer that works here. Use them from within the workspace."""
    makers = {
        "sandbox-runtime": lambda: [_sandbox_runtime() / ".bin/srt"],
        "Codex, by npm": lambda: [installed("Codex") / "node_modules/.bin/codex", "sandbox", "--"],
        "Codex, native": lambda: [_native_codex(), "sandbox", "--"],
    }
    found = {}
    for name, make in makers.items():
        with if_available(name), contextlib.chdir(workspace):
            words = [*map(str, make())]
            _run([*words, "/usr/bin/true"], variables(workspace))
            found[name] = words
    return found


@contextlib.contextmanager
def warm(name, workspace, *arguments):
    """A work that a running peer does. For each line that it reads, its program does it and prints the seconds."""
    if name == "sandbox-runtime":
        library = _sandbox_runtime() / "@anthropic-ai/sandbox-runtime/dist/index.js"
        argv = ["node", PROGRAMS / "sandbox_runtime_call.mjs", library]
    else:
        script = {"nono-py": "nono_call.py", "pydantic-ai": "pydantic_ai_turns.py"}[name]
        argv = [installed(name) / "bin/python", PROGRAMS / script]
    errors = workspace.parent / f"{name}.log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        errors.open("w") as log,
        subprocess.Popen([*argv, *arguments], cwd=workspace, env=variables(workspace), stderr=log, **pipes) as peer,
    ):

        def work():
            try:
                peer.stdin.write(b"\n")
                return Timed(peer.stdout.readline())
            except (BrokenPipeError, ValueError):
                raise Unavailable(f"it failed: {_last_line(errors.read_text())}") from None

        work()
        yield work
