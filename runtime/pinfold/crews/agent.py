"""An agent of a crew, as a program describes it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from pinfold.agent.budget import Budget
from pinfold.base.supplied import SuppliedTool
from pinfold.crews.views import Task
from pinfold.providers.protocol import Provider
from pinfold.session.modes import Mode

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True)
class Agent:
    """Takes one task at a time, each in a session of its own. It is checked when a `Crew` is made of it.

    `role` is a template, as text or as the `Path` of a Markdown file, and `values` fills it. `labels` says which tasks
    it takes; the default is its name. With `count`, it stands for that many, called NAME-1, NAME-2 and so on.
    It has only `finish` and the `tools` listed, or else its `definition`'s. `commands` adds shell.exec, held to these
    allow patterns. `result` is what `finish` must be given. `addresses` lists the labels whose tasks its task.* tools
    may create, read and cancel, and `emits` the events that it may emit. An `interactive` agent that answers without
    `finish` waits for a reply. `definition`, `mode` and `ceiling` (policy text, or a `Path`) only take rights away.
    `provider` is a model, or a function that gives one for each task. `budget` limits each spell of work on a task.
    """

    name: str
    role: str | os.PathLike[str] = ""
    _: KW_ONLY
    labels: Sequence[str] = ()
    count: int | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[str | SuppliedTool] | None = None
    commands: Sequence[str] = ()
    result: "type[BaseModel] | Mapping[str, Any] | None" = None
    addresses: Sequence[str] = ()
    emits: Sequence[str] = ()
    interactive: bool = False
    definition: str | os.PathLike[str] | None = None
    mode: Mode | None = None
    ceiling: str | os.PathLike[str] = ""
    provider: Provider | Callable[[Task], Provider] | None = None
    budget: Budget | None = None
