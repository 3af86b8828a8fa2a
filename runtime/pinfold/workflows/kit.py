"""What a confined workflow is handed: a copy of the code that it imports, wherever Pinfold itself is installed.

Mounting the installation would show an agent whatever else is installed beside it.
"""

import os
import shutil
import site
from importlib.util import cache_from_source, find_spec
from pathlib import Path

_LIBRARIES = (
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
    *("jsonschema", "jsonschema_specifications", "referencing", "rpds", "attr", "attrs"),
)
_OURS = {
    "pinfold": "__init__ base/* definitions/__init__ definitions/contracts workflows/__init__ workflows/agents "
    "workflows/inside workflows/link workflows/loading workflows/workflow",
    "pinfold_authority": "__init__ verdicts",
}
_NEEDLESS = shutil.ignore_patterns("v1", "tests", "benchmarks", "*.pyi")
_START = """\
import asyncio, sys
sys.path += {paths!a}
from pinfold.workflows.inside import main
asyncio.run(main({kit!a}, sys.argv[1]))
"""


def pack(folder: str, inside: str) -> None:
    """Fill `folder`, which the sandbox sees read-only at `inside`."""
    library = Path(folder, "lib")
    library.mkdir(parents=True)
    for name in _LIBRARIES:
        if (spec := find_spec(name)) and spec.origin:  # which of them exist depends on their versions
            source = Path(spec.origin)
            if spec.submodule_search_locations:
                shutil.copytree(source.parent, library / name, ignore=_NEEDLESS, copy_function=_place)
            else:
                _place_module(source, library / source.name)
    for name, patterns in _OURS.items():
        spec = find_spec(name)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for source in (each for pattern in patterns.split() for each in root.glob(f"{pattern}.py")):
            _place_module(source, library / name / source.relative_to(root))
    # The environment's other packages can be imported where the sandbox shows them anyway.
    paths = [f"{inside}/lib", *site.getsitepackages()]
    Path(folder, "start.py").write_text(_START.format(paths=paths, kit=inside))


def _place_module(source: Path, target: Path) -> None:
    compiled = Path(cache_from_source(str(source)))
    for each, place in ((source, target), (compiled, target.parent / "__pycache__" / compiled.name)):
        if each.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            _place(each, place)


def _place(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """With its time, by which Python knows that the compiled file beside it still holds."""
    shutil.copyfile(source, target)
    found = os.stat(source)
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
