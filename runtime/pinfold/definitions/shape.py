"""The definition format: which keys there are, where each may stand, and what it takes."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from pinfold.definitions.compiled import LIFETIMES
from pinfold.definitions.errors import Code
from pinfold.definitions.roles import MAX_SPAWN_DEPTH, ROLES
from pinfold.definitions.sources import Source
from pinfold.trees.names import check_collection, check_mount_name, check_owner, check_tree_name
from pinfold_authority.fields import TOP_LEVEL, Fault, entries_of, flag_of, label, string_of, suggest, table_of
from pinfold_authority.toml_lines import Where

Part = Literal["definition", "mixin", "layer", "project's layer"]

ID = r"[a-z0-9][a-z0-9_-]*(?:\.[a-z0-9][a-z0-9_-]*)+@[1-9][0-9]*"
NARROWS = r"[a-z0-9][a-z0-9_.-]*(?:@[1-9][0-9]*)?"
VERSION = r"[0-9]+\.[0-9]+\.[0-9]+(?:[-+][0-9A-Za-z.+-]+)?"
MAX_ID = 128
MAX_CONTEXT_FILES = 20
CONTEXT_BYTES = range(1024, 262_144 + 1)
DEFAULT_CONTEXT_BYTES = 16_384

_ONLY_IN_POLICIES = ("version", "credential", "host_command")
POLICY_TABLES = tuple(key for key in TOP_LEVEL if key not in _ONLY_IN_POLICIES)
_TABLES = {
    "tools": ("admitted", "forbidden"),
    "context": ("files", "max_bytes"),
    "workspace": ("shared",),
    "knowledge": ("read", "write"),
    "result": ("schema",),
}
_EVERYWHERE = (
    *("schema", "description", "instructions", "role", "lifetime", "spawn_depth"),
    *("tools", "context", "workspace", "knowledge", *POLICY_TABLES),
)
_MIXIN = (*_EVERYWHERE, "id", "version", "name", "speciality", "provider", "model", "result")
_KEYS: dict[Part, tuple[str, ...]] = {
    "definition": (*_MIXIN, "owner", "extends", "mixins"),
    "mixin": _MIXIN,
    "layer": (*_EVERYWHERE, "narrows", "provider", "model"),
    "project's layer": (*_EVERYWHERE, "narrows"),  # a repository does not choose where its reader's prompts go
}
KEYS = (*_KEYS["definition"], "narrows")
_TEXTS = ("id", "version", "name", "description", "speciality", "provider", "model", "owner", "extends", "narrows")


def check_shape(source: Source, part: Part) -> None:
    """Check all but the policy tables, the tools' names and the result schema, which have readers of their own."""
    document = source.document
    for key in document:
        if key in _ONLY_IN_POLICIES and key not in KEYS:
            raise source.error((key,), Code.MISPLACED_KEY, f"a definition grants nothing; move {key} to a grant file")
        if key not in KEYS:
            raise source.error((key,), Code.UNKNOWN_KEY, f"unknown key {key[:80]!r}; {suggest(key, KEYS)}")
        if key not in _KEYS[part]:
            remedy = "move the file to agents/layers" if key == "narrows" else "remove it"
            raise source.error((key,), Code.MISPLACED_KEY, f"a {part} cannot set {key}; {remedy}")
    with faults_of(source):
        for key, known in _TABLES.items():
            table = document.get(key, {})
            if isinstance(table, dict) and (stray := next((k for k in table if k in KEYS and k not in known), None)):
                raise Fault((key, stray), f"unknown key {stray!r} in {key}; move it above the first [table]")
            table_of(table, (key,), known)
        _check_values(document)
        _check_context(document.get("context", {}))
        shared_of(source)
        knowledge_of(source)
    if "owner" in document:
        check_name(source, ("owner",), check_owner, document["owner"])
    if part == "definition" and "id" not in document:
        raise source.error((), Code.MISSING_KEY, 'the definition has no id; add one such as id = "acme.agent.reader@1"')
    if "result" in document and "schema" not in document["result"]:
        raise source.error(("result",), Code.MISSING_KEY, "[result] has no schema; add one, or remove the table")


@contextmanager
def faults_of(source: Source) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        code = Code.UNKNOWN_KEY if fault.problem.startswith("unknown key") else Code.BAD_VALUE
        raise source.error(fault.where, code, fault.problem) from None


def strings_of(table: dict[str, Any], where: Where) -> list[tuple[Where, str]]:
    return [(at, string_of(each, at)) for at, each in entries_of(table, where)]


def _check_values(document: dict[str, Any]) -> None:
    for key in _TEXTS:
        string_of(document.get(key, ""), (key,))
    if not isinstance(document.get("instructions", ""), str):
        raise Fault(("instructions",), 'instructions takes text; put it in """triple quotes"""')
    for key, pattern, example in (
        ("id", ID, "acme.agent.reader@1"),
        ("version", VERSION, "1.0.0"),
        ("narrows", NARROWS, "acme.agent.reader@1"),
    ):
        if key in document and not (len(text := document[key]) <= MAX_ID and re.fullmatch(pattern, text)):
            raise Fault((key,), f'{key} cannot be {text[:80]!r}; write it as in "{example}"')
    _check_choice(document, "role", tuple(ROLES))
    _check_choice(document, "lifetime", LIFETIMES)
    _check_number(document, ("spawn_depth",), range(MAX_SPAWN_DEPTH + 1))
    strings_of(document, ("mixins",))
    for key in _TABLES["tools"]:
        strings_of(document.get("tools", {}), ("tools", key))


def _check_choice(document: dict[str, Any], key: str, known: Sequence[str]) -> None:
    if key in document and document[key] not in known:
        raise Fault((key,), f"there is no {key} {str(document[key])[:80]!r}; {suggest(document[key], known)}")


def _check_number(table: dict[str, Any], where: Where, allowed: range) -> None:
    value = table.get(str(where[-1]), allowed[0])
    if type(value) is not int or value not in allowed:
        raise Fault(where, f"{label(where)} takes a whole number from {allowed[0]} to {allowed[-1]}, with no quotes")


def _check_context(table: dict[str, Any]) -> None:
    _check_number(table, ("context", "max_bytes"), CONTEXT_BYTES)
    for where, path in strings_of(table, ("context", "files")):
        if not path.strip() or re.search(r"[\x00-\x1f]", path):
            raise Fault(where, "a context file's path is empty or holds a control character; use / between folders")


def check_name(source: Source, where: Where, check: Callable[[str], object], name: str) -> None:
    try:
        check(name)
    except ValueError as error:
        raise source.error(where, Code.BAD_TREE, f"{label(where)[:120]}: {error}") from None


def shared_of(source: Source) -> dict[str, tuple[str, bool]] | None:
    """Each mount's tree and whether it may be written. None if the file is silent."""
    table = source.document.get("workspace", {}).get("shared")
    if table is None:
        return None
    if not isinstance(table, dict):
        raise Fault(("workspace", "shared"), 'workspace.shared must be a table; write entries as in docs = "acme/docs"')
    mounts = {}
    for name, entry in table.items():
        where = ("workspace", "shared", name)
        entry = table_of(entry, where, ("tree", "write")) if isinstance(entry, dict) else {"tree": entry}
        if "tree" not in entry:
            raise source.error(where, Code.MISSING_KEY, 'the mount names no tree; add one, as in tree = "acme/docs"')
        check_name(source, where, check_mount_name, name)
        check_name(source, (*where, "tree"), check_tree_name, tree := string_of(entry["tree"], where))
        mounts[name] = tree, flag_of(entry.get("write", False), (*where, "write"))
    return mounts


def knowledge_of(source: Source) -> dict[str, tuple[Where, bool]] | None:
    """Where each collection is named and whether it may be written. None if the file is silent."""
    if "knowledge" not in source.document:
        return None
    collections = {}
    for key in ("read", "write"):
        for where, name in strings_of(source.document["knowledge"], ("knowledge", key)):
            check_name(source, where, check_collection, name)
            collections[name] = where, key == "write"
    return collections
