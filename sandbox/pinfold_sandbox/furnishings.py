"""What a sandbox gets in place of the host's environment and account files."""

import marshal
import os
import pwd
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER

from pinfold_authority.paths import within
from pinfold_sandbox.places import EXECUTOR, GIT_EXCLUDES, NODE_PROXY, PRIVATE_HOME, WALKER
from pinfold_sandbox.plan import Mount
from pinfold_sandbox.system import System

_HARMLESS = ("LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "NO_COLOR")
# A repository's config is read-only, so git cannot record upstream branches there. With these it has no need to.
_GIT_SETTINGS = f"[core]\nexcludesFile = {GIT_EXCLUDES}\n[push]\ndefault = current\n[branch]\nautoSetupMerge = false\n"
_ETC = ("passwd", "group", "hostname", "hosts", "nsswitch.conf", "resolv.conf", "gitconfig")
ETC_FILES = tuple(f"/etc/{name}" for name in _ETC)


@cache
def account_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def environment(
    workspace: str, system: System, outer: Mapping[str, str], passed: Collection[str], ours: Mapping[str, str]
) -> tuple[tuple[str, str], ...]:
    """`ours` are the variables for the proxy, devices and placeholders, which nothing that is passed replaces."""
    variables = {"LANG": "C.UTF-8", "SHELL": "/bin/sh", "USER": account_name(), "LOGNAME": account_name()}
    if os.geteuid() == 0:  # tar takes root for able to give files away
        variables["TAR_OPTIONS"] = "--no-same-owner"
    variables.update(system.variables)
    variables.update(
        (name, value) for name, value in outer.items() if name in _HARMLESS or name.startswith("LC_") or name in passed
    )
    variables.update(ours, PATH=system.path, HOME=PRIVATE_HOME, TMPDIR="/tmp", PWD=workspace)
    variables["GIT_CONFIG_SYSTEM"] = "/etc/gitconfig"  # a git built under another prefix looks elsewhere
    return tuple(sorted(variables.items()))


def proxy_port(forwarded: Iterable[tuple[str, int]]) -> int:
    """One that servers seldom want, below the range that the kernel hands out."""
    taken = {port for _, port in forwarded}
    return next(port for port in range(21080, 65536) if port not in taken)


def proxy_variables(port: int, *, for_java: bool) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}"
    variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "localhost,127.0.0.1,::1"}
    variables |= {name.lower(): value for name, value in variables.items()}
    variables |= {"NODE_USE_ENV_PROXY": "1", "NODE_OPTIONS": f"--require {NODE_PROXY}"}
    if for_java:
        options = (f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https"))
        variables["JAVA_TOOL_OPTIONS"] = " ".join(options)
    return variables


@cache
def program_text(name: str) -> str:
    path = f"{os.path.dirname(__file__)}/inside/{name}"
    if name == os.path.basename(EXECUTOR):
        return _compiled(f"{path}.py")
    with open(path, encoding="utf-8") as file:
        return file.read()


def _compiled(path: str) -> str:
    """As a .pyc file, which this same Python runs under any name. Compiling would slow every sandbox's start."""
    code = SourceFileLoader("__main__", path).get_code("__main__")
    return os.fsdecode(MAGIC_NUMBER + bytes(12) + marshal.dumps(code))


def texts(git_identity: str) -> list[Mount]:
    uid, gid, name = os.geteuid(), os.getegid(), account_name()
    files = {
        "/etc/passwd": f"{name}:x:{uid}:{gid}::{PRIVATE_HOME}:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
        "/etc/group": f"{name}:x:{gid}:\nnogroup:x:65534:\n",
        "/etc/hostname": "pinfold\n",
        # One address for localhost, so that servers, clients and forwarded ports all mean the same one.
        "/etc/hosts": "127.0.0.1 localhost pinfold\n::1 ip6-localhost\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "/etc/resolv.conf": "",
        "/etc/gitconfig": f"{git_identity}\n{_GIT_SETTINGS}",
    }
    files.update((path, program_text(os.path.basename(path))) for path in (EXECUTOR, WALKER, NODE_PROXY))
    return [*(Mount("text", path, text) for path, text in files.items()), Mount("link", "/var/tmp", "/tmp")]


def git_excludes(workspace: str, hidden: Iterable[str]) -> Mount:
    """Have git pass over hidden files, since it cannot add one and `git add -A` would fail."""
    inside = (path[len(workspace) :] for path in hidden if within(path, workspace))
    return Mount(
        "text",
        GIT_EXCLUDES,
        "".join(re.sub(r"([\\*?\[ ])", r"\\\1", path) + "\n" for path in inside if "\n" not in path),
    )
