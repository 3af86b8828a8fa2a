"""Pinfold runs AI agents: a model proposes, and Pinfold decides, confines and records.

`__all__` is the whole public interface. Every other module is private, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pinfold.agent.budget import Budget
    from pinfold.agent.outcome import RunResult
    from pinfold.base.calls import Answer, Ask, Result, ToolSpec
    from pinfold.base.errors import AuditError, ConfigError, PinfoldError, ProviderError, ToolError
    from pinfold.base.function_tools import tool
    from pinfold.base.messages import Event, ModelMessage, Reply, ToolCall, ToolMessage, Usage, UserMessage
    from pinfold.base.supplied import ToolContext
    from pinfold.crews.agent import Agent
    from pinfold.crews.crew import Crew
    from pinfold.crews.views import CrewEvent, CrewResult, Task
    from pinfold.providers.discovery import open_provider
    from pinfold.providers.protocol import ContextOverflow
    from pinfold.providers.scripted import ScriptedProvider
    from pinfold.session.session import Session
    from pinfold.workflows.agents import Turn, WorkflowAgent
    from pinfold.workflows.testing import ScriptedRun, run_scripted
    from pinfold.workflows.workflow import Workflow, workflow

__all__ = [
    "Agent",
    "Answer",
    "Ask",
    "AuditError",
    "Budget",
    "ConfigError",
    "ContextOverflow",
    "Crew",
    "CrewEvent",
    "CrewResult",
    "Event",
    "ModelMessage",
    "PinfoldError",
    "ProviderError",
    "Reply",
    "Result",
    "RunResult",
    "ScriptedProvider",
    "ScriptedRun",
    "Session",
    "Task",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolMessage",
    "ToolSpec",
    "Turn",
    "Usage",
    "UserMessage",
    "Workflow",
    "WorkflowAgent",
    "open_provider",
    "run_scripted",
    "tool",
    "workflow",
]

# Imported on first use, since the command line starts through this package too.
_HOMES = {
    "agent.budget": "Budget",
    "agent.outcome": "RunResult",
    "base.calls": "Answer Ask Result ToolSpec",
    "base.errors": "AuditError ConfigError PinfoldError ProviderError ToolError",
    "base.function_tools": "tool",
    "base.messages": "Event ModelMessage Reply ToolCall ToolMessage Usage UserMessage",
    "base.supplied": "ToolContext",
    "crews.agent": "Agent",
    "crews.crew": "Crew",
    "crews.views": "CrewEvent CrewResult Task",
    "providers.discovery": "open_provider",
    "providers.protocol": "ContextOverflow",
    "providers.scripted": "ScriptedProvider",
    "session.session": "Session",
    "workflows.agents": "Turn WorkflowAgent",
    "workflows.testing": "ScriptedRun run_scripted",
    "workflows.workflow": "Workflow workflow",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"pinfold.{module}"), name)
        raise AttributeError(f"module 'pinfold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
