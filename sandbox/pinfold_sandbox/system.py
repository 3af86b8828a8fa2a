"""The parts of the host that every sandbox may read: system folders, some of /etc, and toolchains."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple

from pinfold_sandbox.exposure import Exposure, expand, outermost
from pinfold_sandbox.toolchains import expose_toolchains, interpreter

_SYSTEM_FOLDERS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"),
    *("/nix/store", "/gnu/store", "/run/current-system/sw", "/run/current-system/profile"),
    "/sys/devices/system/cpu",
)

# Named one by one: a sandbox that root starts can read whatever root owns.
_ETC = {
    "loader": "ld.so.cache ld-musl-*.path alternatives",
    "certificates": "ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf ca-certificates/extracted"
    " pki/ca-trust/extracted pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf pki/java/cacerts crypto-policies",
    "identity of the system": "os-release debian_version fedora-release redhat-release localtime timezone",
    "databases": "services protocols mime.types fonts",
    "languages": "java* maven/m2.conf maven/logging m2.conf python3.* perl/Config.pm R/Renviron R/ldpaths R/Makeconf",
    "NixOS's links into its store": "static",
}

# Files that can hold credentials although they lie inside a folder that programs need.
_HIDDEN = {
    "/usr": "etc/npmrc local/etc/npmrc lib/node_modules/npm/.npmrc pip.conf local/pip.conf local/etc/pip.conf"
    " local/etc/gitconfig local/etc/ssl/private local/ssl/private",
    "/etc": "java*/management/jmxremote.password java/*/*/conf/management/jmxremote.password",
}
_CERTIFICATE_FOLDERS = ("/etc/ssl/certs", "/etc/pki/tls/certs")

# The programs themselves: distributions' launchers need files in /etc, and add flags and API keys from there.
_CHROME = "/opt/google/chrome"
CHROMIUMS = (
    *("/usr/lib/chromium/chromium", "/usr/lib64/chromium/chrome", "/usr/lib64/chromium-browser/chromium-browser"),
    f"{_CHROME}/chrome",
)


class System(NamedTuple):
    readable: tuple[str, ...]
    """Existing, resolved paths to bind read-only, none beneath another."""
    links: tuple[tuple[str, str], ...]
    """(path, target) of the symbolic links to recreate outside those."""
    path: str
    variables: tuple[tuple[str, str], ...]
    """What toolchains need to find themselves when HOME is another folder."""
    hidden: tuple[str, ...] = ()
    """Existing, resolved paths beneath `readable` that must be masked, since they can hold credentials."""
    home_files: tuple[tuple[str, str], ...] = ()
    """(relative path, text) of files that belong in the private home, for `pip install --user` programs."""


def survey_system(workspace: str, home: str, environ: Mapping[str, str]) -> System:
    """Find what programs need of this host. Nothing in the workspace has a say in the result's mounts."""
    exposure = Exposure(workspace, home)
    for folder in _SYSTEM_FOLDERS:
        if os.path.isdir(folder):
            # Even when it holds the workspace, as /usr does in the many images that work in /usr/src/app.
            exposure.paths.add(os.path.realpath(folder))
            exposure.add_links(folder)
    for patterns in _ETC.values():
        for pattern in patterns.split():
            for path in expand("/etc", pattern):
                exposure.add(path)
    toolchains = expose_toolchains(exposure, environ)
    exposure.paths.update(interpreter()[1])
    if packages := playwright_packages():
        for path in (*packages, _CHROME):
            if not exposure.shows(path):
                exposure.add(path)

    hidden = [path for root, patterns in _HIDDEN.items() for each in patterns.split() for path in expand(root, each)]
    hidden += [path for folder in _CERTIFICATE_FOLDERS for path in private_keys_in(folder)]
    return System(
        readable=outermost(exposure.paths),
        links=tuple(sorted(link for link in exposure.links.items() if not exposure.shows(link[0]))),
        path=":".join(toolchains.path) or os.defpath,
        variables=toolchains.variables,
        hidden=outermost(set(filter(exposure.shows, map(os.path.realpath, hidden)))),
        home_files=toolchains.home_files,
    )


def playwright_packages() -> list[str]:
    """What the browser's driver imports inside the sandbox, resolved; nothing without the browser extra."""
    paths = []
    for name in ("playwright", "greenlet", "pyee", "typing_extensions"):
        if not ((spec := find_spec(name)) and spec.origin):
            break
        paths.append(os.path.realpath(spec.origin.removesuffix("/__init__.py")))
    return paths


def private_keys_in(folder: str) -> list[str]:
    """The keys in a folder of certificates, where servers' combined files often end up."""
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_file(follow_symlinks=False) and _is_key(entry.path)]
    except OSError:
        return []


def _is_key(path: str) -> bool:
    if path.endswith((".key", ".p12", ".pfx")):
        return True
    try:
        with open(path, "rb") as file:
            return b"PRIVATE KEY-----" in file.read(1 << 20)
    except OSError:
        return False  # The sandbox runs under this account, so it cannot read the file either.
