"""A collection: a folder of pages in the state folder, which every process changes under one lock."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from pinfold.base.errors import ConfigError
from pinfold.knowledge import pages
from pinfold.knowledge.index import Entry, Index
from pinfold.knowledge.pages import KnowledgeError, Page
from pinfold.settings import locations
from pinfold.settings.toml_files import read_bytes
from pinfold.trees import names

MAX_PAGES = 1000
ANY = "any"  # in place of a revision: replace whatever is there
_ROOT = "knowledge/v1"


def all_collections() -> list["Collection"]:
    found = []
    for folder in sorted((locations.state_path() / _ROOT).glob("*/")):
        with contextlib.suppress(ConfigError):
            found.append(Collection(folder.name))
    return found


class Collection:
    """Nothing is made on disk until a page is written."""

    def __init__(self, name: str) -> None:
        try:
            names.check_collection(name)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self.name = name
        self.folder = locations.state_path() / _ROOT / name

    def path(self, slug: str) -> Path:
        return self.folder / f"{pages.check_slug(slug)}.md"

    def _existing(self, slug: str) -> Path:
        if not os.path.lexists(path := self.path(slug)):
            raise KnowledgeError(f"there is no page {self.name}/{slug}; list or search to see what there is")
        return path

    def read(self, slug: str) -> Page:
        path = self._existing(slug)
        try:
            return pages.parse(slug, read_bytes(path)[0])
        except (ValueError, ConfigError) as error:
            raise KnowledgeError(f"cannot read the page in {path}: {error}") from None

    def entries(self) -> list[Entry]:
        if not self.folder.is_dir():
            return []
        with self._locked(changing=False):
            return self._index().entries()

    def search(self, text: str, limit: int) -> list[Entry]:
        if not self.folder.is_dir():
            return []
        with self._locked(changing=False):
            return self._index().search(text, limit)

    def write(self, slug: str, description: str, body: str, taint: Sequence[str], seen: str | None) -> Page:
        """`seen` is the revision that the writer means to replace, or None for a new page. Raises ValueError."""
        path = self.path(slug)
        pages.check_text(description, body)
        with self._locked():
            if os.path.lexists(path):
                self._require(slug, seen)
            elif len(self._slugs()) >= MAX_PAGES:
                raise KnowledgeError(f"{self.name} holds {MAX_PAGES:,} pages, which is the most; remove or merge some")
            return self._store(slug, pages.render(description, body, taint))

    def remove(self, slug: str, seen: str | None) -> None:
        self._existing(slug)
        with self._locked():
            self._require(slug, seen)
            self.path(slug).unlink()

    def mark_checked(self, slug: str, seen: str) -> Page:
        """Clear the taint of exactly the revision that the user has read."""
        self._existing(slug)
        with self._locked():
            if (page := self.read(slug)).revision != seen:
                raise KnowledgeError(f"{self.name}/{slug} is not at that revision; show it, and read it again")
            return self._store(slug, pages.render(page.description, page.body, ()))

    def _require(self, slug: str, seen: str | None) -> None:
        if seen != ANY and self.read(slug).revision != seen:
            why = "has changed since it was read" if seen else "exists, and this session has not read it"
            raise KnowledgeError(f"conflict: {self.name}/{slug} {why}; nothing was changed. Read it, then try again")

    def _store(self, slug: str, content: bytes) -> Page:
        draft = self.folder / ".draft"
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            # The kernel's own stamps move in ticks, too coarse for the index to tell two quick writes apart.
            os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
            os.fsync(file.fileno())
        draft.replace(self.path(slug))
        return pages.parse(slug, content)

    @contextlib.contextmanager
    def _locked(self, changing: bool = True) -> Iterator[None]:
        try:
            fd = os.open(locations.state_dir(_ROOT, self.name), os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX)
                yield
                if changing:
                    os.fsync(fd)
            finally:
                os.close(fd)
        except OSError as error:
            raise KnowledgeError(
                f"cannot use {self.folder}: {error.strerror}; check its permissions and the free disk space"
            ) from None

    def _slugs(self) -> list[str]:
        is_page = re.compile(rf"{pages.SLUG}\.md").fullmatch
        return [name[:-3] for name in os.listdir(self.folder) if is_page(name)]

    def _index(self) -> Index:
        found = ((slug, os.lstat(f"{self.folder}/{slug}.md")) for slug in self._slugs())
        stamps = {slug: f"{s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for slug, s in found}
        return Index(self.folder, stamps, self._read_or_stand_in)

    def _read_or_stand_in(self, slug: str) -> Page:
        """One damaged file must not hide the others. Who wrote it is unknown, so it counts as tainted."""
        try:
            return self.read(slug)
        except KnowledgeError:
            return Page(slug, "(this page cannot be read)", "", ("a damaged page",), "")


def search(collections: Sequence[Collection], text: str, limit: int) -> list[tuple[Collection, Entry]]:
    found = [(each, entry) for each in collections for entry in each.search(text, limit)]
    return sorted(found, key=lambda hit: hit[1].score)[:limit]
