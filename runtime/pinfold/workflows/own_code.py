"""The code of a workflow that runs with the user's rights: its file, and the modules of theirs that it imports.

Its folder never joins `sys.path`. Libraries try optional imports all through a run, and would find what an agent had
put there. Only the modules that the workflow's own text names are served, and those are read-only to its agents.
"""

import ast
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from pinfold.base.errors import ConfigError
from pinfold.gate.imports import Uncached
from pinfold.workflows.loading import load, read_source
from pinfold.workflows.workflow import Definition
from pinfold_authority.paths import within
from pinfold_sandbox.exposure import outermost
from pinfold_sandbox.toolchains import installation


class _Neighbours(dict[str, ModuleSpec]):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return self.get(name)


_NEIGHBOURS = _Neighbours()


def load_own(file: str) -> Definition[..., Any]:
    def serve(name: str) -> list[str]:
        if _imported_from(name) is not None or not (spec := _beside(os.path.dirname(file), name)):
            return []
        _NEIGHBOURS[name] = spec
        return _places(spec)

    if not any(finder is _NEIGHBOURS for finder in sys.meta_path):
        sys.meta_path.append(_NEIGHBOURS)
    _follow_imports(file, serve)
    return load(file)


def own_code(file: str, workspace: str) -> tuple[str, ...]:
    """The files and packages of a workflow that has been loaded, as they are named and as they resolve."""
    installed = installation()

    def own(name: str) -> list[str]:
        found = _imported_from(name) or []
        return found if name in _NEIGHBOURS else [each for each in found if in_workspace(os.path.realpath(each))]

    def in_workspace(path: str) -> bool:
        return within(path, workspace) and not any(within(path, each) for each in installed)

    return outermost(
        {form(path) for path in _follow_imports(file, own) for form in (os.path.abspath, os.path.realpath)}
    )


def _follow_imports(file: str, places_of: Callable[[str], list[str]]) -> list[str]:
    """`places_of` gives the file or the folders of a module whose own imports are to be followed too."""
    found, names = [file], set[str]()
    for path in found:  # which grows
        if os.path.isdir(path):
            found += map(str, Path(path).rglob("*.py"))
            continue
        for name in _names_imported(path):
            if name not in names:
                names.add(name)
                found += places_of(name)
    return found


def _names_imported(file: str) -> Iterator[str]:
    with suppress(ConfigError, SyntaxError, ValueError, RecursionError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(read_source(file))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _imported_from(name: str) -> list[str] | None:
    try:
        spec = find_spec(name)
    except ValueError:  # it is loaded, and does not say from where
        return []
    return None if spec is None else _places(spec)


def _places(spec: ModuleSpec) -> list[str]:
    return [*(spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))]


def _beside(folder: str, name: str) -> ModuleSpec | None:
    package = os.path.join(folder, name)
    module, start = f"{package}.py", f"{package}/__init__.py"
    is_package = any(Path(package).rglob("*.py"))
    if os.path.isfile(module):
        if is_package:  # only the one that was there is read-only, so an agent may have made the other
            raise ConfigError(f"the workflow imports {name}, which is both {module} and {package}/; remove one")
        return spec_from_file_location(name, module, loader=Uncached(name, module))
    if os.path.isfile(start):
        return spec_from_file_location(name, start)
    if not is_package:
        return None
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [package]
    return spec
