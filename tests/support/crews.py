"""Shorthand for tests of crews."""

import pinfold


def finish(result="done"):
    return "finish", {"result": result}


def each_task(*steps):
    """An agent's `provider` that plays these steps for every task, and keeps the models in `.made`, by task."""

    def provide(task):
        provide.made[task.id] = pinfold.ScriptedProvider(steps)
        return provide.made[task.id]

    provide.made = {}
    return provide


def echo(messages):
    return finish(messages[-1].text)


def agent(name, *steps, **options):
    return pinfold.Agent(name, provider=each_task(*(steps or [echo])), **options)


def crew(workspace, *agents, policy=None, **options):
    """`policy` is the text of a grant file."""
    file = None
    if policy is not None:
        (file := workspace.parent / "grants.toml").write_text(policy)
    return pinfold.Crew("test", agents, workspace=workspace, policy=file, **options)


def statuses(crew, query=""):
    return [task.status for task in crew.tasks(query)]
