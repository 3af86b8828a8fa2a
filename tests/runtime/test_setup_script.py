"""Which system packages `scripts/setup` asks for. The package manager is a stand-in that prints and then fails."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "scripts/setup"


@pytest.mark.parametrize(
    ("manager", "expected"),
    [
        ("apt-get", "apt-get install -qy --no-install-recommends bubblewrap ripgrep libseccomp2"),
        ("dnf", "dnf install -y bubblewrap ripgrep libseccomp"),
        ("pacman", "pacman -S --needed --noconfirm bubblewrap ripgrep libseccomp"),
        (None, "install these yourself, then try again: bubblewrap ripgrep libseccomp"),
    ],
)
def test_only_missing_packages_are_installed_and_that_is_said_first(tmp_path, manager, expected):
    programs, scripts = tmp_path / "bin", tmp_path / "checkout/scripts"
    programs.mkdir()
    scripts.mkdir(parents=True)
    shutil.copy(SETUP, scripts)
    for name in ("bash", "env", "dirname", "readlink", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    stand_ins = dict.fromkeys(("git", "gcc", "curl", "node", "npm", "chromium", "ldconfig"), "") | {"sudo": 'exec "$@"'}
    if manager:
        stand_ins[manager] = f'echo RAN {manager} "$@"; exit 1'
    for name, body in stand_ins.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    done = subprocess.run([scripts / "setup", "--tests"], env={"PATH": str(programs)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert expected in done.stderr
    assert done.stderr.startswith("setup: installing system packages" if manager else "setup: found none")


def test_the_lock_of_the_test_programs_pins_each_by_hash_and_names_no_registry():
    lock = json.loads((SETUP.parents[1] / "tests/clis/package-lock.json").read_text())
    packages = [package for name, package in lock["packages"].items() if name]
    assert packages and all("integrity" in package and "resolved" not in package for package in packages)
