"""What a bare `pinfold` does on a terminal."""

import asyncio
import gc
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pinfold.base.extras import require_extra
from pinfold.cli import options
from pinfold.cli.exec import budget_from
from pinfold.providers.discovery import default_name
from pinfold.session.charter import draw_up
from pinfold.settings.config import load_config


def open_ui(workspace: Path, flags: Mapping[str, Any]) -> None:
    require_extra("tui")
    budget = budget_from(flags)
    if _lacks_a_model(workspace, flags):
        from pinfold.cli.onboard import onboard

        onboard()

    from pinfold.tui.app import run_app
    from pinfold.tui.seat import Launch, Seat

    gc.freeze()  # a full collection over all that was imported would show as a stutter
    limits = {name: flags[name] for name in ("policies", "agent", "mode", "staged")}
    seat = Seat(Launch(workspace, budget, flags, **limits))
    try:
        asyncio.run(run_app(seat, flags["resume"]))
    finally:
        for stage_id in seat.stages_left.values():
            options.tell_of_stage(stage_id)
    if seat.resumable:
        options.tell(f"to go on: pinfold --resume {seat.session.id}")


def _lacks_a_model(workspace: Path, flags: Mapping[str, Any]) -> bool:
    config = load_config()
    if flags["provider"] or flags["base_url"] or flags["resume"] or config.providers or default_name(config):
        return False
    return not draw_up(workspace, flags["agent"], None).provider
