"""`fleet.toml`, the user's laid over the host's: where Temporal is, and whose keys count."""

import ipaddress
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.base.folders import changing
from pinfold.base.saving import save_whole
from pinfold.settings import locations
from pinfold.settings.config import Setting, suggestion
from pinfold.settings.policy_files import is_absent, require_root_alone
from pinfold.settings.toml_files import decode, read_bytes, read_text
from pinfold_authority.credentials import SECRET_NAME

VERSION = 1
ROLES = ("submit", "approve", "work")
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
KEY = r"ed25519:[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]="  # one spelling for each key, so none escapes a revocation


class Member(NamedTuple):
    """A `[keys.NAME]` table."""

    name: str
    key: str
    roles: Sequence[str]
    revoked: bool = False


class Fleet(NamedTuple):
    temporal: str = ""
    namespace: str = "default"
    queue: str = "pinfold"
    tls: bool | None = None  # None is on, except for a loopback server with no TLS setting
    tls_ca: str = ""
    tls_server_name: str = ""
    tls_certificate: str = ""
    tls_key_secret: str = ""
    api_key_secret: str = ""
    results: str = ""
    lost_seconds: float = 60
    expire_seconds: float = 86_400
    checkouts: str = ""
    policies: Sequence[str] = ()
    local_repositories: Sequence[str] = ()
    keys: Mapping[str, Member] = MappingProxyType({})  # by public key

    def name_of(self, key: str, role: str) -> str | None:
        """None unless the key has that role."""
        member = self.keys.get(key)
        return member.name if member and not member.revoked and role in member.roles else None

    def refusal(self, key: str, role: str) -> str:
        if self.name_of(key, role):
            return ""
        if not (member := self.keys.get(key)):
            return f"the key {key} is not enrolled"
        return f"the key of {member.name} " + ("is revoked" if member.revoked else f"lacks the role {role}")

    @property
    def on_loopback(self) -> bool:
        host = self.temporal.rpartition(":")[0].strip("[]")
        try:
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


def _matching(wanted: str, pattern: str) -> Setting:
    return Setting(wanted, lambda value: isinstance(value, str) and re.fullmatch(pattern, value))


def _listing(each: Setting) -> Setting:
    return Setting(f"a list, each {each.wanted}", lambda value: type(value) is list and all(map(each.accepts, value)))


def _seconds(least: int) -> Setting:
    return Setting(f"from {least} to 31536000", lambda value: type(value) in (int, float) and least <= value <= 31536e3)


def _is_address(value: object) -> bool:
    found = isinstance(value, str) and re.fullmatch(r"(?:[A-Za-z0-9_.-]{1,253}|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", value)
    return bool(found and 0 < int(found[1]) < 65536)


_NAME = _matching("up to 100 letters, digits and _ . -", NAME)
_PATH = _matching("an absolute path", r"/[^\0]*")
_SECRET = _matching("the name of a secret, from `pinfold secret set`", SECRET_NAME)
_FLAG = Setting("true or false", lambda value: isinstance(value, bool))
_SETTINGS = {
    "version": Setting(f"{VERSION}; a higher one needs a newer Pinfold", lambda v: type(v) is int and v == VERSION),
    "temporal": Setting("HOST:PORT", _is_address),
    **dict.fromkeys(("namespace", "queue"), _NAME),
    "tls": _FLAG,
    "tls_server_name": _matching("a host's name", r"[A-Za-z0-9_.-]{1,253}"),
    **dict.fromkeys(("tls_ca", "tls_certificate", "results", "checkouts"), _PATH),
    **dict.fromkeys(("tls_key_secret", "api_key_secret"), _SECRET),
    "lost_seconds": _seconds(2),
    "expire_seconds": _seconds(1),
    **dict.fromkeys(("policies", "local_repositories"), _listing(_PATH)),
    "keys": Setting("a table of tables", lambda v: isinstance(v, dict) and all(type(e) is dict for e in v.values())),
}
_MEMBER = {
    "key": _matching("a public key, as `pinfold fleet key` prints it", KEY),
    "roles": _listing(Setting(f"one of {', '.join(ROLES)}", lambda value: value in ROLES)),
    "revoked": _FLAG,
}
_OF_THE_SERVER = ("tls", "tls_ca", "tls_server_name", "tls_certificate", "tls_key_secret", "api_key_secret")


def user_file() -> Path:
    return locations.config_dir() / "fleet.toml"


def host_file() -> Path:
    return locations.HOST_CONFIG / "fleet.toml"


def load_fleet(**flags: str | None) -> Fleet:
    """`flags` are options of the command line, which come before both files."""
    merged: dict[str, Any] = {}
    keys: dict[str, Member] = {}
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    _check(given, _SETTINGS, "--")
    for layer in (_read(host_file()), _read(user_file()), given):
        if merged.get("temporal") and layer.get("temporal", merged["temporal"]) != merged["temporal"]:
            merged = {k: v for k, v in merged.items() if k not in _OF_THE_SERVER}  # they are another server's
        for name, table in layer.pop("keys", {}).items():
            member = Member(name, **table)
            if known := keys.get(member.key):  # the stricter entry wins
                roles = [role for role in known.roles if role in member.roles]
                member = known._replace(roles=roles, revoked=known.revoked or member.revoked)
            keys[member.key] = member
        merged |= layer
    merged.pop("version", None)
    return Fleet(**merged, keys=keys)


def edit_keys(path: Path, change: Callable[[Any], None]) -> None:
    """`change` is given the `[keys]` table. Comments and other settings stay."""
    import tomlkit

    path.parent.mkdir(0o755 if path == host_file() else 0o700, parents=True, exist_ok=True)
    file = path.resolve()  # a link into a dotfiles repository stays a link
    with changing(file.parent):  # or an enrolment could write over a revocation
        _read(path)
        document = tomlkit.parse(f"version = {VERSION}\n" if is_absent(path) else read_text(path))
        change(document.setdefault("keys", tomlkit.table(is_super_table=True)))
        _parse(text := tomlkit.dumps(document), path)
        save_whole(file, text.encode(), 0o644)


def _read(path: Path) -> dict[str, Any]:
    if is_absent(path):
        return {}
    content, status = read_bytes(path)
    if path == host_file():
        require_root_alone(path, status)
    return _parse(decode(content, path), path)


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}; correct it") from None
    # The version comes first: a newer file's keys would otherwise be reported as misspelt.
    _check({"version": VERSION, **data}, _SETTINGS, f"{path}: ")
    for name, table in data.get("keys", {}).items():
        if not _NAME.accepts(name):
            raise ConfigError(f"{path}: a key's name takes {_NAME.wanted}; rename {name[:100]!r}")
        _check({"key": None, "roles": None, **table}, _MEMBER, f"{path}: keys.{name}.")
    return data


def _check(table: Mapping[str, object], known: Mapping[str, Setting], where: str) -> None:
    # No message repeats a value, which may be an API key pasted in the wrong place.
    for name, value in table.items():
        if name not in known:
            raise ConfigError(f"{where}{name} is not a setting; {suggestion(name, known)}")
        if not known[name].accepts(value):
            raise ConfigError(f"{where}{name} must be {known[name].wanted}")
