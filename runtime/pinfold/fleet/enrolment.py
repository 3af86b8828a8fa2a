"""Change whose keys count. The host's file and the user's both have a say, so each change is held against both."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pinfold.base.errors import ConfigError
from pinfold.settings.fleet import KEY, NAME, edit_keys, load_fleet


def enroll(file: Path, name: str, key: str, roles: Sequence[str]) -> Sequence[str]:
    """Returns the roles that the key now has here."""
    if not re.fullmatch(NAME, name):
        raise ConfigError("NAME takes up to 100 letters, digits and _ . -; use the account's name")
    if not re.fullmatch(KEY, key):  # it is not repeated, since it may be a private one
        raise ConfigError("KEY must be a public key; its holder prints it with `pinfold fleet key`")
    taken = ConfigError(f"{name} is enrolled with another key; run `pinfold fleet revoke {name}` first")

    def change(tables: Any) -> None:
        for member in load_fleet().keys.values():
            if member.key == key and member.revoked:
                raise ConfigError(f"that key was revoked, as {member.name}; its holder needs a new one")
            if member.key == key and member.name != name:
                raise ConfigError(f"{member.name} is enrolled with that key already; use that name")
            if member.key != key and member.name == name and not member.revoked:
                raise taken
        if name in tables and tables[name]["key"] != key:
            if not tables[name].get("revoked"):
                raise taken
            _add_revoked(tables, name, tables[name]["key"])
        tables[name] = {"key": key, "roles": [*dict.fromkeys(roles)]}

    edit_keys(file, change)
    return load_fleet().keys[key].roles


def revoke(file: Path, name: str) -> None:
    """Every key of that name, in whichever file."""

    def change(tables: Any) -> None:
        keys = {member.key for member in load_fleet().keys.values() if member.name == name}
        keys |= {tables[name]["key"]} if name in tables else set()
        if not keys:
            raise ConfigError(f"no key is named {name!r}; `pinfold fleet keys` lists them")
        for table in tables.values():
            if table["key"] in keys:
                table["revoked"] = True
        for key in sorted(keys - {table["key"] for table in tables.values()}):
            _add_revoked(tables, name, key)

    edit_keys(file, change)


def _add_revoked(tables: Any, name: str, key: str) -> None:
    """Under a name that is free, so that a revoked key stays on record beside its successor."""
    names = (f"{name[:80]}-revoked-{number}" if number else name for number in count())
    tables[next(each for each in names if each not in tables)] = {"key": key, "roles": [], "revoked": True}
