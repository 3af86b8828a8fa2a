"""Try a rule: the verdict on a target as policy stands, and with a draft added as one more grant file. Nothing runs."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pinfold.base.errors import ConfigError
from pinfold.base.text import well_formed
from pinfold.gate.governance import Governance
from pinfold.service.calls import Body
from pinfold.settings.locations import state_dir
from pinfold_authority.verdicts import Decision, Kind, strictest

_Path = Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)]


class Trial(Body):
    workspace: _Path
    kind: Kind
    target: Annotated[str, Field(min_length=1, max_length=1 << 16)]
    policies: list[_Path] = Field(default_factory=list)
    draft: Annotated[str, Field(max_length=1 << 18)] = ""
    tainted: bool = False


def _judge(trial: Trial, draft: str = "") -> dict[str, Any]:
    def named(text: object) -> str:
        return str(text).replace(draft, "draft").replace(os.path.basename(draft), "draft") if draft else str(text)

    def fields(decision: Decision) -> dict[str, str]:
        names = ("verdict", "kind", "target", "rule", "layer", "reason")
        return {name: well_formed(named(getattr(decision, name))) for name in names}

    try:
        governance = Governance(trial.workspace, [*map(Path, trial.policies), *[Path(draft)] * bool(draft)])
        authority = governance.authority.after_taint() if trial.tainted else governance.authority
        decisions = authority.judge(trial.kind, trial.target, governance.resolve)
    except ConfigError as error:
        raise ConfigError(named(error)) from None
    except ValueError as error:
        raise ConfigError(f"cannot judge that {trial.kind} target: {error}") from None
    return {**fields(strictest(decisions)), "parts": [*map(fields, decisions)]}


def explain(trial: Trial) -> dict[str, Any]:
    current = _judge(trial)
    if not trial.draft.strip():
        return {"current": current, "draft": None}
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml", dir=state_dir("drafts")) as file:
        file.write(well_formed(trial.draft))
        file.flush()
        return {"current": current, "draft": _judge(trial, file.name)}
