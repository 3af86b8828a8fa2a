"""Finds a project's dependencies from its files alone. It runs in the sandbox, on the standard library.

Arguments: the project, the host's home, an ecosystem or "", then `direct`, `all`, or `read PACKAGE PATH`.
Exits with 3 after printing, as JSON, the path of a file to read.
"""

import csv
import glob
import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_MAX_READ = 16 << 20
_MAX_LISTED = 400
_PASSED_OVER = ("node_modules", "__pycache__", ".git")
notes: list[str] = []


class Package(NamedTuple):
    name: str
    version: str
    folder: str  # empty if its source is not to be seen
    record: str = ""  # Python's packages share a folder, and this one says which files are whose


Found = tuple[dict[str, str], list[Package]]  # what is asked for by name, and what is there


def text_of(path: str) -> str:
    try:
        if os.path.lexists(path) and not os.path.isfile(path):
            raise PermissionError
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_READ)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError:
        notes.append(f"[{path} is closed, or not a file]")
        return ""


def document(path: str) -> Any:
    try:
        text = text_of(path)
        return json.loads(text or "{}") if path.endswith(".json") else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        notes.append(f"[{path} is malformed: {error}]")
        return {}


def table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def matches(folder: str, *patterns: str) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))]


def upward(folder: str) -> list[str]:
    """A member of a larger project finds its dependencies above it, as far as the workspace's root."""
    return [folder, *upward(os.path.dirname(folder))] if folder.startswith(f"{os.getcwd()}/") else [folder]


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement(value: Any) -> str:
    if isinstance(value, dict):
        return next((f"{value[key]}" for key in ("version", "path", "git") if key in value), "*")
    return str(value)


def python(project: str, home: str) -> Found:
    manifest = document(f"{project}/pyproject.toml")
    lists = [table(manifest, "project").get("dependencies", [])]
    lists += [*table(manifest, "project", "optional-dependencies").values()]
    lists += [*table(manifest, "dependency-groups").values()]
    lists += (text_of(path).splitlines() for path in matches(project, "*requirements*.txt", "requirements/*.txt"))
    wanted: dict[str, str] = {}
    for line in (line for lines in lists if isinstance(lines, list) for line in lines if isinstance(line, str)):
        if found := re.match(r"\s*([A-Za-z0-9][\w.-]*)\s*([\[(<>=!~;@][^#\\]*)?(?:[#\\]|$)", line):
            wanted.setdefault(canonical(found[1]), (found[2] or "*").partition(" --")[0].strip())
    poetry = table(manifest, "tool", "poetry")
    for group in (poetry, *table(poetry, "group").values()):
        listed = table(group, "dependencies").items()
        wanted |= {canonical(name): requirement(value) for name, value in listed if name != "python"}
    markers = (path for each in upward(project) for path in matches(each, ".venv/pyvenv.cfg", "*/pyvenv.cfg"))
    prefix = os.path.dirname(next(markers, ""))
    if not prefix and (wanted or manifest or matches(project, "*.py", "setup.cfg")):
        prefix = os.path.dirname(os.path.dirname(shutil.which("python3") or ""))
    sites = ("local/lib/python3*/*-packages", "lib/python3*/*-packages", "lib64/python3*/*-packages")
    packages: dict[str, Package] = {}
    for record in matches(prefix, *(f"{site}/*.*-info" for site in sites)) if prefix else ():
        name, _, version = os.path.basename(record).rpartition(".")[0].partition("-")
        package = Package(canonical(name), version.partition("-")[0], os.path.dirname(record), record)
        packages.setdefault(package.name, package)
    return wanted, list(packages.values())


def npm(project: str, home: str) -> Found:
    manifest = document(f"{project}/package.json")
    kinds = ("peerDependencies", "optionalDependencies", "devDependencies", "dependencies")
    wanted = {name: requirement(value) for kind in kinds for name, value in table(manifest, kind).items()}
    packages: dict[tuple[str, str], Package] = {}
    pending = [f"{folder}/node_modules" for folder in upward(project)]
    pending += [path for modules in pending for path in matches(modules, ".pnpm/*/node_modules")]
    for modules in pending:  # the nearest come first, as they do for Node
        for path in matches(modules, "[!@]*/package.json", "@*/*/package.json"):
            folder = os.path.dirname(path)
            package = Package(folder[len(modules) + 1 :], str(table(document(path)).get("version", "")), folder)
            if packages.setdefault(package[:2], package) is package and not os.path.islink(folder):
                pending.append(f"{folder}/node_modules")
    return wanted, list(packages.values())


def cargo(project: str, home: str) -> Found:
    root = next((each for each in upward(project) if os.path.exists(f"{each}/Cargo.lock")), project)
    shared = table(document(f"{root}/Cargo.toml"), "workspace", "dependencies")
    members = table(document(f"{project}/Cargo.toml"), "workspace").get("members", [])
    wanted: dict[str, str] = {}
    local: dict[str, str] = {}
    for folder in (project, *(path for each in members for path in matches(project, str(each)))):
        manifest = document(f"{folder}/Cargo.toml")
        for part in (manifest, *table(manifest, "target").values()):
            for kind in ("dependencies", "dev-dependencies", "build-dependencies"):
                for key, value in table(part, kind).items():
                    base, value = (root, shared.get(key, "*")) if table(value).get("workspace") else (folder, value)
                    name = str(table(value).get("package", key))
                    wanted.setdefault(name, requirement(value))
                    if "path" in table(value):
                        local[name] = os.path.normpath(os.path.join(base, value["path"]))
    homes = [os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"), f"{home}/.cargo"]
    packages = []
    for entry in document(f"{root}/Cargo.lock").get("package", []):
        name, version, source = entry["name"], entry["version"], entry.get("source", "")
        if source or name in local:
            folders = crate_folders(root, homes, name, version, source) if source else iter([local[name]])
            packages.append(Package(name, version, next(folders, "")))
    if not all(each.folder for each in packages):
        notes.append("[for missing crates, run `cargo fetch`, or have the user allow reading ~/.cargo/registry]")
    return wanted, packages


def crate_folders(root: str, homes: list[str], name: str, version: str, source: str) -> Iterator[str]:
    plain, release = glob.escape(name), glob.escape(f"{name}-{version}")
    folders = matches(root, f"vendor/{release}", f"vendor/{plain}")
    checkout = f"git/checkouts/*/{glob.escape(source.rpartition('#')[2][:7])}"
    places = (checkout, f"{checkout}/*", f"{checkout}/*/*") if "#" in source else (f"registry/src/*/{release}",)
    for folder in (*folders, *(path for home in homes for path in matches(home, *places))):
        about = table(document(f"{folder}/Cargo.toml"), "package")
        if about.get("name") == name and (about.get("version") == version or "#" in source):
            yield folder


ECOSYSTEMS: dict[str, Callable[[str, str], Found]] = {"python": python, "npm": npm, "cargo": cargo}


def listing(found: dict[str, Found], everything: bool) -> Iterator[str]:
    for ecosystem, (wanted, packages) in found.items():
        versions: dict[str, list[str]] = {name: [] for name in wanted}
        for each in packages:
            versions.setdefault(each.name, []).append(each.version + " (no source here)" * (not each.folder))
        if versions:
            yield f"{ecosystem}:"
        for name in sorted(versions if everything else wanted):
            asked = f"; wants {wanted[name]}" if name in wanted else ""
            yield f"  {name} {', '.join(versions[name]) or 'not installed'}{asked}"
        if not everything and len(versions) > len(wanted):
            yield f"  [and {len(versions) - len(wanted)} more; pass all=true to list them]"


def files_of(package: Package) -> list[str]:
    rows = csv.reader(text_of(f"{package.record}/RECORD").splitlines() if package.record else [])
    names = [row[0] for row in rows if row and not row[0].startswith(("/", "..")) and not row[0].endswith(".pyc")]
    if names:
        return sorted(names)
    tops = (text_of(f"{package.record}/top_level.txt").split() or [package.name]) if package.record else ["."]
    for top in tops:
        names += [f"{top}.py"] * os.path.isfile(f"{package.folder}/{top}.py")
        for folder, subfolders, files in os.walk(f"{package.folder}/{top}"):
            subfolders[:] = (each for each in subfolders if each not in _PASSED_OVER)
            names += (os.path.relpath(f"{folder}/{each}", package.folder) for each in files)
    return sorted(names)


def choose(found: dict[str, Found], wanted: str) -> Package:
    name, _, version = wanted.rpartition("@") if "@" in wanted[1:] else (wanted, "", "")
    fitting: dict[str, Package] = {}
    for ecosystem, (_, packages) in found.items():
        for each in packages:
            same = each.name == name if ecosystem == "npm" else canonical(each.name) == canonical(name)
            if same and version in ("", each.version) and each.folder:
                fitting.setdefault(ecosystem, each)
    if len(fitting) > 1:
        sys.exit(f"{name} is installed for {' and '.join(fitting)}; choose one with ecosystem")
    if not fitting:
        sys.exit("\n".join([f"the source of {wanted} is not installed where it can be read; see deps.list", *notes]))
    return next(iter(fitting.values()))


def read(package: Package, path: str) -> list[str]:
    names, path = files_of(package), os.path.normpath(path)
    if path in names:
        print(json.dumps(os.path.realpath(f"{package.folder}/{path}")))
        sys.exit(3)
    prefix = "" if path == "." else f"{path}/"
    beneath = [name for name in names if name.startswith(prefix)]
    if not beneath:
        sys.exit(f"{package.name} has nothing readable at {path}; leave out the path to list its files")
    if len(beneath) > _MAX_LISTED:
        beneath = sorted({prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in beneath})
    return [f"[{package.name} {package.version}, in {package.folder}]", *beneath]


def main(project: str, home: str, ecosystem: str, mode: str, package: str = "", path: str = "") -> None:
    if not os.path.isdir(project):
        sys.exit(f"{project} is not a folder; name the one that holds the manifest")
    found = {}
    for name in [ecosystem] if ecosystem else ECOSYSTEMS:
        try:
            found[name] = ECOSYSTEMS[name](project, home)
        except (LookupError, TypeError, AttributeError, ValueError):
            notes.append(f"[the project's {name} files are not laid out as that ecosystem's are]")
    if mode == "read":
        lines = read(choose(found, package), path)
    else:
        lines = [*(list(listing(found, mode == "all")) or ["No dependencies were found."]), *dict.fromkeys(notes)]
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
