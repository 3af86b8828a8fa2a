"""The names of Pinfold's own tools and their groups, known without importing any of them."""

from collections.abc import Collection, Iterable

from pinfold.base.errors import ConfigError
from pinfold_authority.builtin import BUILT_IN_TOOLS
from pinfold_authority.paths import glob_matches

GROUPS = {
    "files": ("fs.read", "fs.write", "fs.edit", "fs.list", "fs.search", "fs.delete"),
    "reading": ("fs.read", "fs.list", "fs.search"),
    "shell": ("shell.exec", "shell.list", "shell.read", "shell.stop"),
    "web": ("web.fetch", "web.search"),
    "deps": ("deps.list", "deps.read"),
    "jobs": ("job.submit", "job.list", "job.show", "job.cancel"),
    "host": ("process.list", "process.kill", "host.exec"),
    "agents": ("agent.spawn",),
    "knowledge": ("knowledge",),
    "tasks": ("task.create", "task.list", "task.get", "task.cancel"),
    "events": ("event.emit",),
    "finish": ("finish",),
    "plans": ("plan.create", "plan.list", "plan.show", "plan.edit", "plan.run"),
    "workflows": ("workflow.list", "workflow.run", "workflow.show"),
    "skills": ("skill.load",),
    "browser": ("browser.open", "browser.read", "browser.click", "browser.type", "browser.screenshot"),
}
OWN_TOOLS = tuple(dict.fromkeys(name for group in GROUPS.values() for name in group))
# `net` holds what the gate itself judges and records, such as net.connect.
_FAMILIES = frozenset(("mcp", "net", *(name.partition(".")[0] for name in (*OWN_TOOLS, *BUILT_IN_TOOLS))))


def is_own(name: str) -> bool:
    """Whether a rule, a list of tools or a model could take the name for one of Pinfold's. `web_lookup` is free."""
    name = name.lower()
    wire_names = (each.replace(".", "_") for each in OWN_TOOLS)
    return name.partition(".")[0] in _FAMILIES or name in GROUPS or name.replace(".", "_") in wire_names


def covers(patterns: Iterable[str], name: str) -> bool:
    return any(glob_matches(tuple(each.split("*")), name) for each in patterns)


def common_tools(names: Collection[str] | None, limit: Collection[str]) -> tuple[str, ...]:
    """What both lists admit. Two patterns that overlap only in part admit nothing together."""
    if names is None:
        return tuple(limit)
    return tuple(dict.fromkeys([*(n for n in names if covers(limit, n)), *(n for n in limit if covers(names, n))]))


def expand(names: Iterable[str], others: Collection[str] = ()) -> tuple[str, ...]:
    """Spell out groups. What remains is tools' names, and patterns with `*`. `others` lists foreign ones."""
    chosen = [each for name in ([names] if isinstance(names, str) else names) for each in GROUPS.get(name, (name,))]
    for name in chosen:
        if callable(name):
            raise ConfigError(f"{name!r:.80} is not a tool yet; decorate it with @pinfold.tool")
        # A server's tools are known only once it runs.
        if not (isinstance(name, str) and ("*" in name or covers((*OWN_TOOLS, *others, "mcp.*"), name))):
            raise ConfigError(
                f"there is no tool named {name!r}; there are: {', '.join((*OWN_TOOLS, *others))}; "
                f"and the groups {', '.join(GROUPS)}"
            )
    return tuple(dict.fromkeys(chosen))
