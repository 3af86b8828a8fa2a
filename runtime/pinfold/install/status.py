"""What is installed, and what systemd says of it."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from pinfold.base.errors import PinfoldError
from pinfold.install import units


class Unit(NamedTuple):
    unit: str
    enabled: bool
    state: str  # systemd's ActiveState, or "unknown" under another root

    @property
    def well(self) -> bool:
        # A user's service may rest, since its socket starts it again.
        resting = self.state == "inactive" and self.unit.startswith("pinfold@") and self.unit.endswith(".service")
        return not self.enabled or resting or self.state in ("active", "reloading", "unknown")


def read(root: Path) -> list[Unit]:
    names = [name for name in units.WITNESS if units.present(root, name)]
    names += [name for user in units.users(root) for name in units.of_user(user)]
    names += map(units.of_worker, units.workers(root))
    names += [name for name in units.DOD if units.present(root, name)]
    states = _states(names) if names and root == Path("/") else ["unknown"] * len(names)
    return [Unit(name, units.enabled(root, name), state) for name, state in zip(names, states, strict=True)]


def _states(names: list[str]) -> list[str]:
    done = subprocess.run(["systemctl", "is-active", *names], capture_output=True, text=True, errors="replace")
    if len(states := done.stdout.split()) != len(names):
        raise PinfoldError(f"systemd did not answer ({done.stderr.strip()}); check that it is running")
    return states
