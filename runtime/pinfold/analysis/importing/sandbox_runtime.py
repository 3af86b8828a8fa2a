"""The settings of sandbox-runtime, which Claude Code's `sandbox` section shares."""

import re
from typing import Any

from pinfold.analysis.importing.conversion import Conversion, Remark, ShapeError, section, strings
from pinfold_authority.verdicts import Kind, Verdict

# It keeps these read-only whatever its settings say.
_ALWAYS_PROTECTED = """
    .bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc .mcp.json
    .vscode .idea .claude/commands .claude/agents
"""
_PATH_LISTS: dict[str, tuple[Kind, Verdict]] = {
    "denyRead": ("read", Verdict.DENY),
    "allowRead": ("read", Verdict.ALLOW),
    "denyWrite": ("write", Verdict.DENY),
    "allowWrite": ("write", Verdict.ALLOW),
}
_HOST_LISTS = {"allowedDomains": Verdict.ALLOW, "deniedDomains": Verdict.DENY, "deniedResolvedAddresses": Verdict.DENY}
# These loosen that sandbox or locate its helpers, so the draft is no wider without them.
_HARMLESS = r"(?:allow(?!Managed)|enableWeaker|ignore|excluded).*|.*Path|ripgrep|seccomp|windows|git|disabled"


def convert(settings: dict[str, Any], result: Conversion) -> None:
    result.defaults["write"] = Verdict.DENY, "sandbox-runtime lets only the listed paths be written."
    result.defaults["net"] = Verdict.DENY, "sandbox-runtime lets only the listed hosts be reached."
    result.narrower.append(
        Remark("filesystem", "it reads all that is not denied; Pinfold asks beyond the workspace and the system")
    )
    convert_shared(settings, result, result.workspace, "")


def convert_shared(settings: dict[str, Any], result: Conversion, root: str, prefix: str) -> None:
    """Relative paths start at `root`. `prefix` is where the settings stand in their file."""
    _network(section(settings, "network", prefix), result, f"{prefix}network.")
    _filesystem(section(settings, "filesystem", prefix), result, root, f"{prefix}filesystem.")
    _credentials(section(settings, "credentials", prefix), result, root, f"{prefix}credentials.")
    _drop_others(settings, ("network", "filesystem", "credentials"), result, prefix)
    for name in _ALWAYS_PROTECTED.split():
        result.add("write", Verdict.DENY, f"**/{name}", "the paths that its sandbox always protects")


def _network(table: dict[str, Any], result: Conversion, prefix: str) -> None:
    reasons = section(table, "deniedDomainReasons", prefix)
    portless = False
    for key, verdict in _HOST_LISTS.items():
        for host, source in strings(table, key, prefix):
            reason = str(reasons.get(host, "")) if verdict is Verdict.DENY else ""
            result.add("net", verdict, host, source, reason=reason)
            portless |= verdict is Verdict.ALLOW and not re.search(r":\d+$", host)
    if portless:
        result.narrower.append(
            Remark(f"{prefix}allowedDomains", "a host with no port now means 80 and 443; write HOST:* for every port")
        )
    _drop_others(table, (*_HOST_LISTS, "deniedDomainReasons"), result, prefix)


def _filesystem(table: dict[str, Any], result: Conversion, root: str, prefix: str) -> None:
    for key, (kind, verdict) in _PATH_LISTS.items():
        for path, source in strings(table, key, prefix):
            if key == "allowWrite" and re.search(r"[*?\[]", path.removesuffix("/**")):
                result.drop(source, "on Linux the source skips a write pattern with wildcards, so it granted nothing")
            else:
                add_plain_path(result, kind, verdict, path, root, source)
    if table.get("allowRead") and table.get("denyRead"):
        reason = "in Pinfold a deny always wins, so these stay closed beneath a denied folder; narrow that deny"
        result.narrower.append(Remark(f"{prefix}allowRead", reason))
    _drop_others(table, tuple(_PATH_LISTS), result, prefix)


def _credentials(table: dict[str, Any], result: Conversion, root: str, prefix: str) -> None:
    files = table.get("files") or []
    if not isinstance(files, list) or not all(isinstance(f, dict) and isinstance(f.get("path"), str) for f in files):
        raise ShapeError(f"{prefix}files must be a list of objects, each with a path")
    for file in files:
        add_plain_path(result, "read", Verdict.DENY, file["path"], root, f"{prefix}files {file['path']}")
    if table.keys() - {"files"} or any(file.get("mode") != "deny" for file in files):
        result.drop(prefix[:-1], "no variable enters unasked and nothing is masked; use [[credential]] to lend a key")


def add_plain_path(result: Conversion, kind: Kind, verdict: Verdict, path: str, root: str, source: str) -> None:
    """For paths written as a shell would take them."""
    if path == "~" or path.startswith("~/"):
        root, path = result.home, path[1:]
    elif path.startswith("/"):
        root = "/"
    result.add_path(kind, verdict, root, path, source)


def _drop_others(table: dict[str, Any], known: tuple[str, ...], result: Conversion, prefix: str) -> None:
    for key, value in table.items():
        if key not in known and value and key != "$schema":
            result.drop(prefix + key, "a policy has no such setting", restricts=not re.fullmatch(_HARMLESS, key))
