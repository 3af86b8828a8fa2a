"""Every test gets a scratch home and state folder, and an environment with no model key or endpoint in it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "pinfold", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow], database=None
)
settings.load_profile("pinfold")

KEPT = ("PATH", "CI", "LANG", "TERM", "PYENV_ROOT", "RUSTUP_HOME")
OUTER_ENVIRONMENT = dict(os.environ)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "exhaustive: a slow sweep or end-to-end suite, which .ci/run adds to the ordinary tests"
    )


def pytest_sessionstart():
    if os.path.exists("/run/pinfold") or os.path.exists("/run/pinfold-witness"):
        pytest.exit("Pinfold's service or witness is installed here and would take part; run the tests elsewhere", 2)
    # Under nohup or `&` these are ignored, which children inherit, and tests send them to their children.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("account")
    for name in list(os.environ):
        if name not in KEPT and not name.startswith(("PYTEST_", "PINFOLD_TEST_")):
            monkeypatch.delenv(name)
    home = scratch / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Dev\nemail = dev@example.invalid\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PINFOLD_HOME", str(scratch / "state"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return home


@pytest.fixture
def workspace(home):
    folder = home / "my project"
    folder.mkdir()
    return folder


@pytest.fixture
def cli(workspace):
    """Run the installed `pinfold` command in the workspace."""

    def run(*arguments, **options):
        options = {"cwd": workspace, "text": True, "errors": "replace", "timeout": 90, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(["pinfold", *map(str, arguments)], capture_output=True, **options)

    return run


@pytest.fixture
def missing():
    """Call with a reason when this machine lacks something: users skip the test, and CI fails it."""
    return pytest.fail if OUTER_ENVIRONMENT.get("CI") else pytest.skip
