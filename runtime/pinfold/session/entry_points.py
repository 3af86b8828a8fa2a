"""What a session may do, by the way that it was started."""

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple


class EntryPoint(str):
    """The name of one of Pinfold's own ways in, which selects a profile. A user's `entry=` is only a label."""


class EntryProfile(NamedTuple):
    forbidden: tuple[str, ...]  # tools
    # Whose words its prompts are. The user's vouch for the destinations in them, and outside content taints.
    prompts: Literal["user", "agent", "outside"]


_HOST = ("process.kill", "host.exec")

PROFILES: Mapping[str, EntryProfile] = {
    "library": EntryProfile((), "user"),
    "cli": EntryProfile((), "user"),
    "sandbox": EntryProfile((), "user"),
    "job": EntryProfile((), "user"),
    "tui": EntryProfile((), "user"),
    "web": EntryProfile(_HOST, "user"),
    "telegram": EntryProfile(_HOST, "user"),
    "child": EntryProfile((*_HOST, "job.submit"), "agent"),  # a job would outlive its parent's budget
    "crew": EntryProfile(_HOST, "agent"),
    "workflow": EntryProfile(_HOST, "agent"),
    "mcp": EntryProfile((*_HOST, "agent.spawn"), "outside"),
    "hook": EntryProfile((*_HOST, "agent.spawn", "job.submit"), "outside"),
    "fleet": EntryProfile((*_HOST, "job.submit"), "user"),
}


def entry_point_of(entry: str) -> str:
    """Which profile a session with this `entry=` has."""
    return entry if isinstance(entry, EntryPoint) else "library"


def profile_of(entry: str) -> EntryProfile:
    return PROFILES.get(entry, PROFILES["library"])


def entry_ceiling(entry: str) -> dict[str, str]:
    forbidden = profile_of(entry).forbidden
    return {f"the {entry} entry point": f"tool.deny = {json.dumps(forbidden)}\n"} if forbidden else {}
