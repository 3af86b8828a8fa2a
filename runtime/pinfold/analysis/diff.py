"""Compare two policy files as they would apply in a workspace."""

import os
from pathlib import Path

from pinfold.base.errors import ConfigError
from pinfold.gate.governance import Governance
from pinfold.settings.policy_files import parse_file
from pinfold.settings.toml_files import decode, read_bytes
from pinfold_authority.inclusion.compare import Comparison, compare, compare_ceilings
from pinfold_authority.policy import Policy


def diff_grants(workspace: Path, old: Path, new: Path) -> Comparison:
    """Each file is pooled with the other layers. One that is a layer already counts on its own side alone."""
    # Both are read-only on both sides, or NEW would always be wider by the right to write OLD.
    governance = Governance(workspace, [old, new])
    layers, compared = governance.layers, [os.path.realpath(each) for each in (old, new)]
    for ceiling in layers.ceilings:
        if os.path.realpath(ceiling.name) in compared:
            raise ConfigError(f"{ceiling.name} is a ceiling here, not a grant file; compare it with --ceiling")
    files = [(os.path.realpath(grant.name), grant) for grant in layers.grants]
    others = [grant for file, grant in files if file not in compared]
    before, after = ([*others, dict(files)[file]] for file in compared)
    return compare(governance.authority.facts, before, layers.ceilings, after, layers.ceilings, governance.resolve)


def diff_ceilings(workspace: Path, old: Path, new: Path) -> Comparison:
    return compare_ceilings(Governance(workspace, []).authority.facts, _ceiling(old), _ceiling(new))


def _ceiling(path: Path) -> Policy:
    path = Path(os.path.abspath(path))
    return parse_file(decode(read_bytes(path)[0], path), path, ceiling=True)
