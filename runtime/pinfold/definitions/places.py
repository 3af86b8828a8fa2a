"""Where definitions, layers and result schemas are kept, and how a name finds one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pinfold.definitions.errors import Code, DefinitionError
from pinfold.definitions.shape import check_shape
from pinfold.definitions.sources import Source, read_source
from pinfold.settings import locations
from pinfold.settings.policy_files import is_absent
from pinfold_authority.fields import suggest

SHIPPED = Path(__file__).parent / "shipped"
_read_shipped = cache(read_source)


class Place(NamedTuple):
    name: str
    folder: Path


def is_path(reference: str) -> bool:
    return "/" in reference or reference.endswith(".toml")


def short_name(agent_id: str) -> str:
    return agent_id.partition("@")[0].rpartition(".")[2]


def names_of(agent_id: str) -> tuple[str, ...]:
    """What a layer may call the agent."""
    return agent_id, agent_id.partition("@")[0], short_name(agent_id)


def toml_files(folder: Path) -> list[Path]:
    """A folder that is there but cannot be listed may hide a layer, so that is an error."""
    if is_absent(folder):
        return []
    try:
        names = os.listdir(folder)
    except OSError as error:
        problem = f"cannot list the folder: {error.strerror}; check it and its permissions"
        raise DefinitionError(str(folder), 0, Code.UNREADABLE, problem) from None
    return [folder / name for name in sorted(names) if name.endswith(".toml") and not name.startswith(".")]


class Places:
    """The places of one workspace, most trusted first. Each file is read once."""

    def __init__(self, workspace: str) -> None:
        self.workspace = os.path.realpath(workspace)
        self.all = (
            Place("built-in", SHIPPED),
            Place("host", locations.HOST_CONFIG / "agents"),
            Place("user", locations.config_dir() / "agents"),
            Place("project", Path(self.workspace, ".pinfold", "agents")),
        )
        self._read: dict[Path, Source] = {}

    def read(self, path: Path) -> Source:
        if path not in self._read:
            self._read[path] = _read_shipped(path) if path.parent == SHIPPED else read_source(path)
        return self._read[path]

    def project_of(self, file: str) -> str:
        """The workspace or other repository that the file came with. Either may hold the user's own folders."""
        if any(Path(file).is_relative_to(place.folder) for place in self.all[:3]):
            return ""
        paths = (Path(file), Path(os.path.realpath(os.path.dirname(file)), "file"), Path(os.path.realpath(file)))
        if any(each.is_relative_to(self.workspace) for each in paths):
            return self.workspace
        for folder in (folder for path in paths for folder in path.parents):
            if folder.name == ".pinfold":
                return os.path.realpath(folder.parent)
            if os.path.lexists(folder / ".git"):
                return os.path.realpath(folder)
        return ""

    def seen_from(self, source: Source | None) -> list[Path]:
        """The folders in which a file's references are looked up. None is less trusted than its own."""
        folders = []
        for place in self.all:
            folders.append(place.folder)
            if source and Path(source.file).is_relative_to(place.folder):
                break
        return list(dict.fromkeys([*folders, *([Path(source.file).parent] if source else [])]))

    def find(self, name: str, referrer: Source | None = None) -> Source:
        """The one file with this id or short name. Raises LookupError if there is none."""
        paths = [path for folder in self.seen_from(referrer) for path in toml_files(folder)]
        found = [path for path in paths if (self.id_in(path) if "@" in name else path.stem) == name]
        # acme's own coder.toml may well extend "coder".
        found = [path for path in found if not referrer or str(path) != referrer.file] or found
        if not found:
            known = [*dict.fromkeys(self.id_in(path) if "@" in name else path.stem for path in paths)]
            raise LookupError(f"there is no agent named {name[:80]!r}; {suggest(name, [*filter(None, known)])}")
        first = self.read(found[0])
        for path in found[1:]:
            self._refuse_shadow(self.read(path), first, name)
        return first

    def require_own_id(self, source: Source) -> None:
        """Whoever reads a shipped or a host's id in the audit log must be able to trust it."""
        for path in (path for place in self.all[:2] for path in toml_files(place.folder)):
            if self.id_in(path) == source.document["id"]:
                self._refuse_shadow(source, self.read(path), source.document["id"])

    def layers(self, agent_id: str) -> Iterator[tuple[Place, Source]]:
        for place in self.all[1:]:
            for source in map(self.read, toml_files(place.folder / "layers")):
                check_shape(source, "project's layer" if place.name == "project" else "layer")
                if "narrows" not in source.document:
                    raise source.error((), Code.MISSING_KEY, 'the layer names no agent; add narrows = "ITS ID"')
                if source.document["narrows"] in names_of(agent_id):
                    yield place, source

    def id_in(self, path: Path) -> str:
        with suppress(DefinitionError):  # a broken file stops only those who ask for it
            return str(self.read(path).document.get("id", ""))
        return ""

    @staticmethod
    def _refuse_shadow(later: Source, first: Source, name: str) -> None:
        if later.document != first.document:
            remedy = "give this one another id and file name, or narrow that one with a file in agents/layers"
            raise later.error(("id",), Code.SHADOWS, f"{name} is already defined by {first.file}; {remedy}")
