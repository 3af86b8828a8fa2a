"""An agent as one executable file: a launcher, the compiled agent in comments, and a digest of both."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from pinfold.base.errors import ConfigError
from pinfold.definitions import lowered
from pinfold.definitions.compiled import CompiledAgent
from pinfold.settings import locations
from pinfold.settings.policy_files import parse_file
from pinfold.settings.toml_files import decode, read_bytes
from pinfold_authority.verdicts import Verdict

FORMAT = "pinfold.artifact/v1"
INTERFACES = ("cli", "mcp")
MAX_BYTES = 16 << 20

# It reads the same to sh and to Python, and names no path of the machine that built it. Artifacts in users' hands
# call `pinfold agent run-artifact` and `pinfold.cli.artifact.launch`, so both stay. -P keeps a `pinfold` folder
# beside the artifact or in the workspace from being imported.
_LAUNCHER = b"""#!/bin/sh
''':'
command -v pinfold >/dev/null && exec pinfold agent run-artifact -- "$0" "$@"
python3 -Pc 'import pinfold' 2>/dev/null && exec python3 -P -- "$0" "$@"
for p in "$VIRTUAL_ENV" ~/.local /opt/pinfold; do
  [ -x "$p/bin/pinfold" ] && exec "$p/bin/pinfold" agent run-artifact -- "$0" "$@"
done
echo 'This agent needs Pinfold; install it, and put pinfold on PATH.' >&2; exit 2
'''
from pinfold.cli.artifact import launch; launch()
"""
_PARTS = rb"(?s)(.*\n# format ([^\n]*)\n# interfaces ([^\n]*)\n# agent ([^\n]*)\n)# blake3 ([0-9a-f]{64})\n"


class Artifact(NamedTuple):
    agent: CompiledAgent
    interfaces: tuple[str, ...]


def _digest(body: bytes) -> bytes:
    return blake3(body, derive_key_context=FORMAT).hexdigest().encode()


def render(agent: CompiledAgent, interfaces: Iterable[str]) -> bytes:
    chosen = sorted(set(interfaces))
    if not chosen or not set(chosen) <= set(INTERFACES):
        raise ConfigError(f"an artifact's interfaces are {' and '.join(INTERFACES)}; name one, or both with a comma")
    lines = (FORMAT.encode(), lowered.canonical(chosen), lowered.dumps(agent._replace(files=(), project="")))
    body = _LAUNCHER + b"# format %b\n# interfaces %b\n# agent %b\n" % lines
    if len(body) > MAX_BYTES // 2:
        raise ConfigError(f"the agent takes over {MAX_BYTES >> 21} MiB; move long text to context files")
    return body + b"# blake3 %b\n" % _digest(body)


def write_artifact(path: Path, agent: CompiledAgent, interfaces: Iterable[str]) -> None:
    content, target = render(agent, interfaces), os.path.realpath(path)
    if target in agent.files:
        raise ConfigError(f"{path} is one of the agent's own files; name another with -o")
    if os.path.exists(target) and not os.path.isfile(target):
        raise ConfigError(f"{path} is not a regular file; name a file with -o")
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target), prefix=".pinfold-") as folder:
            with open(os.open(new := f"{folder}/new", os.O_WRONLY | os.O_CREAT, 0o755), "wb") as file:
                file.write(content)
            os.replace(new, target)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}; check its folder and permissions") from None


def read_artifact(path: Path) -> Artifact:
    """The artifact's own file counts as the agent's definition, which its sessions cannot write."""
    if not path.is_file():
        raise ConfigError(f"there is no file {path}; make one with `pinfold agent build`")
    with path.open("rb") as file:
        found = re.fullmatch(_PARTS, file.read(MAX_BYTES))
    if found and found[2] != FORMAT.encode() and re.fullmatch(rb"pinfold\.artifact/v[0-9]+", found[2]):
        raise ConfigError(f"{path} has the format {found[2].decode()}, not {FORMAT}; upgrade Pinfold")
    if not found or found[5] != _digest(found[1]):
        raise ConfigError(f"{path} was changed after it was built, so it is refused; build it again")
    files = tuple(dict.fromkeys((os.path.abspath(path), os.path.realpath(path))))
    return Artifact(lowered.loads(found[4])._replace(files=files), tuple(json.loads(found[3])))


def narrowed_by(
    agent: CompiledAgent, policies: Iterable[Path], publish: Sequence[int], tell: Callable[[str], object]
) -> CompiledAgent:
    """A built agent under its options. Each policy file is one more ceiling, which its session or job then keeps."""
    ceilings, files = [*agent.ceilings], [*agent.files]
    for path in policies:
        text = decode(read_bytes(path)[0], path)
        policy = parse_file(text, path, ceiling=True)
        if {rule.kind for rule in policy.rules if rule.verdict is Verdict.ALLOW} - dict(policy.defaults).keys():
            own = locations.config_dir() / "policy.toml"
            tell(f"{path} can only narrow a built agent, so its allow rules grant nothing; to grant, use {own}")
        ceilings.append((f"--policy {path.name}", text))
        files += (os.path.abspath(path), os.path.realpath(path))
    for name, text in ceilings if publish else ():
        if ("net", Verdict.DENY) in parse_file(text, Path(name), ceiling=True).defaults:
            raise ConfigError(f"--publish would open a port, but {name} closes the network by default; leave it out")
    return lowered.addressed(agent._replace(ceilings=tuple(ceilings), files=tuple(files)))
