"""Shorthand for tests of agents, modes and children."""

import pinfold
from pinfold.base.messages import ToolMessage
from pinfold.settings import locations


def define(name, text="", *, role="worker", lifetime="interactive"):
    """Save one of the user's definitions, and return its name."""
    folder = locations.config_dir() / "agents"
    folder.mkdir(parents=True, exist_ok=True)
    head = f'schema = "pinfold.agent/v1"\nid = "acme.agent.{name}@1"\nrole = "{role}"\nlifetime = "{lifetime}"\n'
    (folder / f"{name}.toml").write_text(head + text)
    return name


def spawn(task, **more):
    return "agent.spawn", {"task": task, **more}


def run(command, **more):
    return "shell.exec", {"command": command, **more}


def scripts(**by_task):
    """A `child_provider`, which keeps each child's latest model in `.made`."""

    def provide(agent, task):
        provide.made[task] = pinfold.ScriptedProvider(by_task[task])
        return provide.made[task]

    provide.made = {}
    return provide


def seen(provider):
    """The results that a scripted model was given."""
    return [message for message in provider.requests[-1].messages if isinstance(message, ToolMessage)]
