"""A module that an agent puts on `sys.path` is not imported by Pinfold or its libraries."""

import os
import subprocess
import sys
import zipfile

import pytest

# `resolve_name` stands for any library that imports late.
PROGRAM = """\
import asyncio, importlib, os, pkgutil, subprocess, sys, pinfold
workspace = os.getcwd()
{before}

async def main(command, policy):
    async with pinfold.Session(workspace, policy or None) as session:
        assert (result := await session.call("shell.exec", command=command)).ok, result.output

command, policy, confined, by, name = sys.argv[1:]
asyncio.run(main(command, policy)) if confined else subprocess.run(command, shell=True, check=True)
importlib.invalidate_caches()
try:
    (pkgutil.resolve_name if by == "library" else importlib.import_module)(name + ":" * (by == "library"))
except ImportError:
    print("missing")
{after}
"""
PLANT = "echo 'print(\"planted\")' >"
ZIP = "python3 -m zipfile -c extra.zip optional.py && rm optional.py"


@pytest.fixture
def run(workspace):
    def run(command, name, *, confined=True, by="library", path="", policy="", before="", after=""):
        (workspace / "program.py").write_text(PROGRAM.format(before=before, after=after))
        argv = [sys.executable, "-B", "program.py", command, policy, "yes" * confined, by, name]
        done = subprocess.run(argv, cwd=workspace, env={**os.environ, "PYTHONPATH": path}, capture_output=True)
        assert done.returncode == 0, done.stderr
        run.said = done.stderr.decode()
        return done.stdout.decode().strip()

    return run


@pytest.mark.parametrize(
    ("command", "name", "path", "instead"),
    [
        (f"{PLANT} colorsys.py", "colorsys", "", ""),
        (f"{PLANT} optional.py", "optional", "", "missing"),
        (f"{PLANT} old.py", "old", "", "missing"),
        (f"mkdir optional && {PLANT} optional/part.py", "optional.part", "", "missing"),
        (f"{PLANT} package/part.py", "package.part", "", "missing"),
        ("mv scripts optional", "optional", "", "missing"),
        ("ln -s scripts/__init__.py optional.py", "optional", "", "missing"),
        (f"mkdir src && {PLANT} src/optional.py", "optional", "src", "missing"),
        (f"{PLANT} optional.py && {ZIP}", "optional", "extra.zip", "missing"),
    ],
)
def test_a_library_does_not_import_what_an_agent_wrote(run, workspace, command, name, path, instead):
    for confined, printed in ((False, "planted"), (True, instead)):
        before = "rm -rf ./* && mkdir package scripts && touch old.py package/__init__.py package/part.py"
        subprocess.run(f"{before} && {PLANT} scripts/__init__.py", shell=True, cwd=workspace, check=True)
        assert run(command, name, confined=confined, path=path) == printed


def test_a_granted_folder_is_covered_too(run, home):
    (folder := home / "lib").mkdir()
    (policy := home / "grants.toml").write_text('write.allow = ["~/lib"]')
    options = {"path": str(folder), "policy": str(policy)}
    assert run(f"{PLANT} {folder}/optional.py", "optional", **options) == "missing"
    assert run("true", "optional", confined=False, **options) == "planted"


def test_a_program_can_import_what_an_agent_wrote_and_a_library_what_was_there(run, workspace):
    assert run(f"{PLANT} solution.py", "solution", by="program") == "planted"
    (workspace / "settings.py").write_text("print('mine')")
    assert run("touch other.py", "settings") == "mine"
    with zipfile.ZipFile(workspace / "extra.zip", "w") as archive:
        archive.writestr("zipped.py", "print('mine')")
    assert run("touch other.py", "zipped", path="extra.zip") == "mine"


@pytest.mark.parametrize(
    "before",
    [
        # pydantic's first use searches `sys.path`, and would trip over these by itself.
        "import pydantic; pydantic.TypeAdapter(int); sys.path += [None, b'bytes']",
        "sys.path += ['', 'src']; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    ],
)
def test_entries_that_python_skips_are_skipped(run, before):
    assert run(f"{PLANT} colorsys.py", "colorsys", before=before) == ""
    assert run.said.count("colorsys.py") == 1


def test_an_editable_installs_path_hook_keeps_its_entry(run, home):
    (home / "edited.py").write_text("print('mine')")
    hook = f"""
def hook(entry):
    if entry != "__editable__.finder.__path_hook__":
        raise ImportError
    return pkgutil.get_importer({str(home)!r})
sys.path_hooks.append(hook)
sys.path.append("__editable__.finder.__path_hook__")
"""
    assert run("true", "edited", before=hook) == "mine"


def test_an_old_package_outlasts_new_files_in_it_and_ignores_new_bytecode(run, workspace):
    (workspace / "app/part").mkdir(parents=True)
    (workspace / "app/__init__.py").touch()
    (workspace / "app/part/__init__.py").write_text("print('mine')")
    cache = f"app/part/__pycache__/__init__.{sys.implementation.cache_tag}.pyc"
    forge = f"import py_compile as c; c.compile('x.py', '{cache}', invalidation_mode=c.PycInvalidationMode(3))"
    (workspace / "forge.py").write_text(forge)
    command = f"touch app/new.py && {PLANT} x.py && {sys.executable} -I -S forge.py"
    assert run(command, "app.part") == "mine"
    assert run("true", "app.part", confined=False) == "planted"


def test_a_library_can_reload_a_module_but_not_from_another_file(run, workspace):
    (workspace / "mine.py").touch()
    # A thread pool stands for a notebook's autoreload.
    before = "import colorsys, mine, concurrent.futures as futures"
    after = "[*futures.ThreadPoolExecutor().map(importlib.reload, [mine, colorsys])]"
    assert run(f"echo 'print(1)' > mine.py; {PLANT} colorsys.py", "os", before=before, after=after) == "1"


def test_the_command_line_imports_nothing_planted_on_pythonpath(cli, workspace):
    # It needs shutil only to remove a private /tmp that is not empty, once the program has ended.
    environment = {**os.environ, "PYTHONPATH": str(workspace)}
    done = cli("sandbox", "--", "sh", "-c", f"touch /tmp/left; {PLANT} shutil.py", env=environment)
    assert (done.returncode, done.stdout) == (0, "")
    assert "planted" in cli("sandbox", "--", "touch", "/tmp/left", env=environment).stdout  # the next start does
