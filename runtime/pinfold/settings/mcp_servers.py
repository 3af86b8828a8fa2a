"""The MCP servers that the user or the host declares in `mcp.toml`. A workspace's own files declare none."""

import json
import os
import re
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pinfold.base.errors import ConfigError
from pinfold.base.folders import changing
from pinfold.base.saving import save_whole
from pinfold.base.supplied import Traits
from pinfold.settings import locations
from pinfold.settings.policy_files import is_absent, require_root_alone
from pinfold.settings.toml_files import decode, read_bytes, read_text
from pinfold_authority.credentials import SECRET_NAME, parse_credentials
from pinfold_authority.fields import Fault
from pinfold_authority.paths import escape
from pinfold_authority.policy import PolicyError, parse_policy
from pinfold_authority.toml_text import load_toml

SCHEMA = "pinfold.mcp/v1"
# No dot or underscore, so that a tool's name on the wire belongs to one server.
_NAME = "[A-Za-z0-9][A-Za-z0-9-]{0,23}"
_LISTS = ("command", "read", "write", "net", "pass_env", "credentials")
_STDIO_ONLY = (*_LISTS, "workspace", "env")
_HTTP_ONLY = ("url", "secret", "header", "format")


# But for the first two, the fields are the file's keys.
class Server(NamedTuple):
    name: str
    file: str
    command: Sequence[str] = ()
    workspace: str = "none"
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    net: Sequence[str] = ()
    pass_env: Sequence[str] = ()
    env: Mapping[str, str] = MappingProxyType({})
    credentials: Sequence[str] = ()
    url: str = ""
    secret: str = ""
    header: str = "Authorization"
    format: str = "Bearer {}"
    outside: bool = True
    changes: bool = True
    sends: bool = True
    start_timeout: float = 60
    timeout: float = 300

    @property
    def traits(self) -> Traits:
        return Traits(self.outside, self.changes, self.sends)

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    @property
    def endpoint(self) -> str:
        host, port = self.address
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def paths(self, kind: str) -> list[str]:
        return [*["."] * (self.workspace == kind), *(self.read if kind == "read" else self.write)]

    def ceiling(self) -> str:
        """A policy that objects to all that is not declared here. Like any ceiling, it grants nothing."""
        tables = {kind: [*map(escape, self.paths(kind))] for kind in ("read", "write")}
        tables["net"] = [self.endpoint] if self.url else [*self.net]
        lines = [f'{kind} = {{ default = "deny", allow = {_toml(allowed)} }}' for kind, allowed in tables.items()]
        return "\n".join([*lines, 'devices.default = "deny"', f"env.pass = {_toml(self.pass_env)}", ""])


def _toml(texts: Sequence[str]) -> str:
    return json.dumps(list(texts), ensure_ascii=False)


def user_file() -> Path:
    return locations.config_dir() / "mcp.toml"


def host_file() -> Path:
    return locations.HOST_CONFIG / "mcp.toml"


def load_servers(on_fault: Callable[[str], object]) -> dict[str, Server]:
    """A faulty file or entry is reported and left out. Where both files have a name, the host's entry holds."""
    servers: dict[str, Server] = {}
    taken: set[str] = set()
    for path in (host_file(), user_file()):
        try:
            entries = _entries(path)
        except ConfigError as error:
            on_fault(str(error))
            continue
        for name in [each for each in entries if each not in taken]:
            taken.add(name)
            try:
                servers[name] = checked(name, entries[name], path)
            except ConfigError as error:
                on_fault(f"{path}: {error}")
    return servers


def _entries(path: Path) -> dict[str, Any]:
    if is_absent(path):
        return {}
    content, status = read_bytes(path)
    if path == host_file():
        require_root_alone(path, status)
    try:
        document = load_toml(decode(content, path))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML: {error}; correct it") from None
    if document.pop("schema", None) != SCHEMA:
        raise ConfigError(f'{path} must start with schema = "{SCHEMA}"; add that, or upgrade Pinfold')
    entries = document.pop("servers", {})
    if document or not isinstance(entries, dict):
        raise ConfigError(f"{path} takes only `schema` and [servers.NAME] tables; remove the rest")
    return entries


def checked(name: str, entry: object, path: Path) -> Server:
    if not re.fullmatch(_NAME, name):
        raise ConfigError(f"{name[:80]!r} cannot name an MCP server; use up to 24 ASCII letters, digits and hyphens")
    try:
        if not isinstance(entry, dict) or bool(entry.get("command")) == bool(entry.get("url")):
            raise ValueError("it takes either a command or a url; give one")
        for key, value in entry.items():
            if key in (_STDIO_ONLY if entry.get("url") else _HTTP_ONLY):
                raise ValueError(f"{key} is for a server with a {'command' if entry.get('url') else 'url'}; remove it")
            _check_value(key, value)
        server = Server(name, str(path), **entry)
        if server.url:
            _check_url(server)
        parse_policy(server.ceiling(), "", ceiling=True)
    except PolicyError as error:
        raise ConfigError(f"the MCP server {name}: {str(error).partition(': ')[2]}") from None
    except (ValueError, Fault) as error:
        raise ConfigError(f"the MCP server {name}: {error}") from None
    return server


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


def _check_value(key: str, value: Any) -> None:
    if key not in Server._fields[2:]:
        from pinfold.settings.config import suggestion

        raise ValueError(f"there is no key {key[:80]!r}; {suggestion(key, Server._fields[2:])}")
    if key in _LISTS:
        fits, wanted = isinstance(value, list) and all(map(_is_text, value)), "a list of strings"
    elif key == "env":
        wanted = 'a table such as { NAME = "value" }'
        fits = isinstance(value, dict) and all(
            re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and _is_text(text) for name, text in value.items()
        )
    elif key == "workspace":
        fits, wanted = value in ("none", "read", "write"), "none, read or write"
    elif key == "secret":
        fits, wanted = _is_text(value) and bool(re.fullmatch(SECRET_NAME, value)), "the name of a stored secret"
    elif key in Traits._fields:
        fits, wanted = isinstance(value, bool), "true or false"
    elif key.endswith("timeout"):
        fits, wanted = type(value) in (int, float) and 0 < value < 1e9, "a number of seconds above 0"
    else:
        fits, wanted = _is_text(value), "a string"
    if not fits:
        raise ValueError(f"{key} takes {wanted}; correct it")


def _check_url(server: Server) -> None:
    parts, (host, _) = urlsplit(server.url), server.address
    if parts.scheme not in ("http", "https") or not host or not re.fullmatch("[!-~]+", server.url):
        raise ValueError("url takes an http:// or https:// address in ASCII; correct it")
    if "@" in parts.netloc:
        raise ValueError("url holds a password; store it with `pinfold secret set`, and name it in secret")
    if server.secret:
        if parts.scheme == "http" and not re.fullmatch(r"localhost|::1|127(\.\d+){3}", host):
            raise ValueError("its secret would cross the network unencrypted; use an https:// url")
        sending = {"secret": server.secret, "host": server.endpoint, "header": server.header, "format": server.format}
        parse_credentials([sending])


def add_server(name: str, entry: dict[str, Any]) -> None:
    checked(name, entry, user_file())
    if name in _entries(host_file()):
        raise ConfigError(f"{host_file()} declares a server named {name}; choose another name")

    def add(servers: MutableMapping[str, Any]) -> None:
        if name in servers:
            raise ConfigError(f"there is a server named {name}; choose another name, or `pinfold mcp remove {name}`")
        servers[name] = entry

    _edit(add)


def remove_server(name: str) -> None:
    def remove(servers: MutableMapping[str, Any]) -> None:
        if name not in servers:
            raise ConfigError(f"{user_file()} has no server named {name[:80]!r}; see `pinfold mcp list`")
        del servers[name]

    _edit(remove)


def _edit(change: Callable[[MutableMapping[str, Any]], None]) -> None:
    """Whole or not at all, keeping comments."""
    import tomlkit

    user_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = Path(os.path.realpath(user_file()))  # a link into a dotfiles repository stays a link
    with changing(file.parent):
        _entries(file)
        new = is_absent(file)
        document = tomlkit.parse(f'schema = "{SCHEMA}"\n' if new else read_text(file))
        change(document.setdefault("servers", tomlkit.table(is_super_table=True)))
        save_whole(file, tomlkit.dumps(document).encode())
