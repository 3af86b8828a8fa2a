"""The built wheel, installed outside the checkout. Its dependencies are copied in, so that no index is contacted."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parent.parent
AS_AN_ORDINARY_USER = ["sandbox/test_containment.py", "sandbox/test_ordinary_work.py", "runtime/test_gate.py"]


def install(folder, requirement):
    """Returns the new environment's bin folder."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    ours = Path(sysconfig.get_path("purelib"))
    left_out = shutil.ignore_patterns("*pinfold*", "mypy", "mypyc", "*__mypyc*", "ruff*")
    shutil.copytree(ours, folder / "venv" / ours.relative_to(sys.prefix), ignore=left_out, dirs_exist_ok=True)
    pip = [folder / "venv/bin/python", "-m", "pip", "--isolated", "install", "-q", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-index", "--no-build-isolation", requirement], cwd=folder, check=True)
    return folder / "venv/bin"


def build_wheel(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def commit_a_copy(folder):
    for name in ("authority", "sandbox", "runtime", "dod", "warden", "systemd"):
        shutil.copytree(ROOT / name, folder / "clone" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder / "clone")
    subprocess.run("git init -q && git add -A && git commit -qm copy", shell=True, cwd=folder / "clone", check=True)
    return f"git+file://{folder}/clone"


def test_a_wheel_built_from_the_source_archive_carries_the_units(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        prefix = "pinfold/install/systemd/"
        carried = {name.removeprefix(prefix): wheel.read(name) for name in wheel.namelist() if name.startswith(prefix)}
    assert carried == files_in(ROOT / "systemd")
    assert "units/pinfold@.service" in carried


@pytest.mark.parametrize("source", [build_wheel, commit_a_copy])
def test_an_installed_pinfold_runs_an_agent(source, tmp_path, workspace):
    pinfold = install(tmp_path, source(tmp_path)) / "pinfold"
    steps = [{"tool": "shell.exec", "arguments": {"command": "uname -n > made"}}, "done"]
    (tmp_path / "script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": steps}))
    command = [pinfold, "exec", "--provider", "scripted", "--model", tmp_path / "script.json", "go"]
    done = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert (workspace / "made").read_text() == "pinfold\n"
    assert subprocess.run([pinfold, "audit", "verify"], capture_output=True).returncode == 0
    [units] = tmp_path.glob("venv/lib/*/site-packages/pinfold/install/systemd")
    assert files_in(units) == files_in(ROOT / "systemd")


@pytest.mark.timeout(400)
def test_the_sandbox_and_the_gate_pass_their_tests_as_an_ordinary_user_too(missing):
    if os.geteuid():
        pytest.skip("this whole run is as an ordinary user")
    nobody = pwd.getpwnam("nobody")
    as_nobody = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    if subprocess.run(["test", "-x", os.path.realpath(sys.executable)], **as_nobody).returncode:
        missing("this Python is out of reach of other accounts")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = install(folder, build_wheel(folder))
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", folder)
        subprocess.run(["chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", folder], check=True)
        done = subprocess.run(
            [programs / "python", "-m", "pytest", "-q", f"--basetemp={folder}/scratch", *AS_AN_ORDINARY_USER],
            cwd=folder / "tests",
            env={"PATH": f"{programs}:/usr/bin:/bin", "HOME": f"{folder}/home", "LANG": "C.UTF-8"},
            capture_output=True,
            text=True,
            **as_nobody,
        )
    assert done.returncode == 0, done.stdout[-4000:]
