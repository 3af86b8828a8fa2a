"""`deps.list` and `deps.read` in a real sandbox."""

import json

import pytest

from support.governed import SECRET, records, session

SITE = ".venv/lib/python3.12/site-packages"
CRATE = "../.cargo/registry/src/index.crates.io-1949cf8c6b5b557f/itoa-1.0.11"
REGISTRY = 'read.allow = ["~/.cargo/registry"]'
TRAP = "open('ran', 'w').close()"
FILES = {
    "pyproject.toml": '[project]\ndependencies = ["Py_Yaml[c]>=6", "absent"]\n[dependency-groups]\na = [{x = 1}]',
    "requirements.txt": "-r more.txt\n# note\nleft-pad==1 \\\n  --hash=sha256:00\nhttps://a.example/b.whl\n",
    "json.py": TRAP,
    ".venv/pyvenv.cfg": "home = /usr/bin",
    f"{SITE}/trap.pth": f"import os; {TRAP}",
    f"{SITE}/Py_Yaml-6.0.dist-info/RECORD": "yaml/__init__.py,,\nyaml/key.pem,,\nyaml/a.pyc,,\n../../../bin/yaml,,\n",
    f"{SITE}/yaml/__init__.py": f"{TRAP}\nsecond\nthird\n",
    f"{SITE}/yaml/key.pem": SECRET,
    f"{SITE}/left_pad-1.dist-info/RECORD": "left_pad.py,,",
    f"{SITE}/six-1.16-py3.12.egg-info/top_level.txt": "six",
    f"{SITE}/six.py": "six",
    "package.json": json.dumps({"dependencies": {"left-pad": "^1"}, "devDependencies": {"@types/a": "2"}}),
    "node_modules/left-pad/package.json": '{"version": "1.3.0"}',
    "node_modules/left-pad/index.js": "new pad",
    "node_modules/@types/a/package.json": '{"version": "2.0.0"}',
    "node_modules/@types/a/node_modules/left-pad/package.json": '{"version": "0.1.0"}',
    "node_modules/@types/a/node_modules/left-pad/index.js": "old pad",
    "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\n[workspace.dependencies]\nnum = {package="itoa", version="1"}',
    "crates/app/Cargo.toml": "[target.'cfg(unix)'.dependencies]\nnum.workspace = true",
    "Cargo.lock": '[[package]]\nname="app"\nversion="0.1.0"\n'
    '[[package]]\nname="itoa"\nversion="1.0.11"\nsource="registry+x"',
    f"{CRATE}/Cargo.toml": '[package]\nname = "itoa"\nversion = "1.0.11"',
    f"{CRATE}/src/lib.rs": "pub struct Buffer;",
}


@pytest.fixture(autouse=True)
def project(workspace):
    for name, text in FILES.items():
        path = (workspace / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


async def read(s, package, path="", **more):
    return (await s.call("deps.read", package=package, path=path, **more)).output


async def test_all_three_ecosystems_are_listed_and_read_and_nothing_is_run(workspace):
    async with session(workspace, REGISTRY) as s:
        assert (await s.call("deps.list")).output.splitlines() == [
            "python:",
            "  absent not installed; wants *",
            "  left-pad 1; wants ==1",
            "  py-yaml 6.0; wants [c]>=6",
            "  [and 1 more; pass all=true to list them]",
            "npm:",
            "  @types/a 2.0.0; wants 2",
            "  left-pad 1.3.0, 0.1.0; wants ^1",
            "cargo:",
            "  itoa 1.0.11; wants 1",
        ]
        assert "  six 1.16\n" in (await s.call("deps.list", all=True, ecosystem="python")).output
        assert (await read(s, "py.yaml")).splitlines()[1:] == ["yaml/__init__.py", "yaml/key.pem"]
        assert await read(s, "py-yaml", "yaml/__init__.py", offset=2, limit=1) == "second\n"
        assert await read(s, "six", "six.py") == "six"
        assert "python and npm" in await read(s, "left-pad")
        assert await read(s, "left-pad", "index.js", ecosystem="npm") == "new pad"
        assert await read(s, "left-pad@0.1.0", "index.js") == "old pad"
        assert (await read(s, "@types/a")).splitlines()[1:] == ["package.json"]
        assert await read(s, "itoa", "src/lib.rs", project="crates/app") == "pub struct Buffer;"
    assert not (workspace / "ran").exists()


async def test_the_read_policy_binds_them(workspace, home):
    (home / "private").write_text(SECRET)
    for name, target in (("home.js", home / "private"), ("proc.js", "/proc/1/maps")):
        (workspace / "node_modules/@types/a" / name).symlink_to(target)
    async with session(workspace) as s:
        assert await read(s, "py-yaml", "yaml/key.pem") == SECRET
    async with session(workspace, 'read.deny = ["**/*.pem", "package.json"]') as s:
        assert 'closed by read.deny "**/*.pem"' in await read(s, "py-yaml", "yaml/key.pem")
        for name in ("home.js", "proc.js"):
            assert "closed by" in await read(s, "@types/a", name)
        assert "nothing readable" in await read(s, "@types/a", "../../../Cargo.toml")
        assert "~/.cargo/registry" in await read(s, "itoa", "src/lib.rs")
        listed = (await s.call("deps.list")).output
        assert "package.json is closed" in listed and "^1" not in listed and "1.0.11 (no source here)" in listed
        assert not (await s.call("deps.list", project=str(home))).ran


async def test_a_malformed_manifest_spoils_only_its_own_part(workspace):
    (workspace / "package.json").write_text("{")
    (workspace / "Cargo.lock").write_text("package = [1]")
    async with session(workspace) as s:
        listed = await s.call("deps.list")
        assert "not a folder" in (await s.call("deps.list", project="nowhere")).output
    assert listed.ok and "py-yaml 6.0" in listed.output
    assert "package.json is malformed" in listed.output and "cargo files are not laid out" in listed.output


async def test_source_that_policy_marks_as_outside_taints_the_session(workspace):
    async with session(workspace, REGISTRY + '\nread.outside = ["~/.cargo/registry"]') as s:
        assert await read(s, "six", "six.py") == "six" and not records("taint")
        assert await read(s, "itoa", "src/lib.rs") == "pub struct Buffer;"
    assert "src/lib.rs" in records("taint")[0]["source"]
