"""Start, as jobs, the workflows that declare a crew's events."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from pinfold.base.errors import ConfigError
from pinfold.crews.attempt import Setup
from pinfold.crews.hooks import Hook
from pinfold.crews.views import CrewEvent
from pinfold.workflows.triggers import declared_events, start_on_event


def workflow_hook(crew: str, files: Sequence[Path], setup: Setup, frozen: Sequence[str]) -> Hook:
    """`frozen` are the files that no agent of the crew may change, and so no workflow of the crew either."""
    for file in files:
        if not file.is_file():
            raise ConfigError(f"the workflow {file} is not a file; name one that exists")
        if not declared_events(str(file)):
            raise ConfigError(f'the workflow {file} declares no event; add on=["name"] to its decorator')

    async def start(event: CrewEvent) -> None:
        key = f"crew:{crew}:{event.id}:{event.created.isoformat()}"  # a crew that starts afresh may reuse an id
        await asyncio.to_thread(
            start_on_event,
            files,
            event.name,
            event.data,
            workspace=setup.workspace,
            policies=setup.policies,
            key=key,
            taint=event.taint,
            model=setup.provider,
            frozen=frozen,
        )

    return Hook("event", "", start, "workflows")
