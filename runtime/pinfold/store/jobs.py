"""What is stored of a job: what was submitted, how far it has come, and its log."""

import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.settings.locations import state_dir

SCHEMA = "pinfold.job/v1"
MAX_LOG = 64 << 20


# The fields of both tuples are the stored keys: add to them, with a default, and never rename one.
class Spec(NamedTuple):
    """Fixed at submission. It holds no right and no provider's key."""

    workspace: str
    policy_files: list[str]
    policy_texts: list[Any]  # these only narrow what the files grant at each start
    variables: dict[str, str]
    budget: dict[str, Any]
    prompt: str | None = None
    model: dict[str, str] | None = None
    tools: list[str] | None = None
    command: list[str] | str | None = None  # a program with its arguments, or a bash line
    needs: dict[str, list[str]] | None = None  # the paths and hosts that the command asks for ahead
    staged: bool = False
    publish: list[int] | None = None
    parks: bool = True
    retries: int = 0
    repeatable: bool = False
    secrets: list[str] | None = None  # parts of the command that only its submitter's variables showed to be secret
    charter: dict[str, Any] | None = None  # its agent, mode and ceilings
    taint: list[str] | None = None  # the outside content that its submitter had taken in
    delegated: bool = False  # an agent wrote the prompt
    workflow: dict[str, Any] | None = None  # its file, and the event that started it; `command` is then only shown

    @property
    def line(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command or ())

    def holds(self, text: str) -> bool:
        """Whether the command spells this out."""
        return any(text in word for word in ([self.command] if isinstance(self.command, str) else self.command or ()))

    def encode(self) -> dict[str, Any]:
        # Left out where they say nothing, so that a service which is not upgraded yet still takes the job.
        unused = [name for name in ("charter", "taint", "delegated", "workflow") if not getattr(self, name)]
        return {"schema": SCHEMA, **{name: value for name, value in self._asdict().items() if name not in unused}}


def decode_spec(stored: dict[str, Any]) -> Spec:
    if stored.get("schema") != SCHEMA or stored.keys() - {"schema", *Spec._fields}:
        raise ConfigError("this job was submitted by a newer Pinfold; upgrade the worker, then retry it")
    return Spec(**{name: value for name, value in stored.items() if name != "schema"})


class Progress(NamedTuple):
    turns: int = 0
    tokens: int = 0
    tool_calls: int = 0
    seconds: float = 0
    starts: int = 0  # how often the command has been started
    under_way: bool = False  # the command was started, and its end is not known
    failures: int = 0
    deaths: int = 0  # workers in a row that died holding it, with no turn taken
    ending: list[str] | None = None  # the state and reason that this attempt has reached, ahead of tidying up
    exit_code: int | None = None
    text: str = ""
    stage: str | None = None
    cost: float = 0


def decode_progress(stored: dict[str, Any]) -> Progress:
    return Progress(**{name: stored[name] for name in Progress._fields if name in stored})


def command_key(starts: int) -> str:
    """Each start of a command is another call, and needs its own approval."""
    return f"command:{starts}"


def log_path(job_id: str) -> Path:
    return state_dir("jobs") / f"{job_id}.log"


def read_log(job_id: str, offset: int = 0, limit: int = MAX_LOG) -> bytes:
    """A negative offset counts from the end."""
    try:
        with open(log_path(job_id), "rb") as file:
            file.seek(offset if offset >= 0 else max(0, os.fstat(file.fileno()).st_size + offset))
            return file.read(limit)
    except FileNotFoundError:
        return b""


class Log:
    """A job outlives a log that is full, or that cannot be written."""

    def __init__(self, job_id: str) -> None:
        self._file = open(log_path(job_id), "ab", buffering=0)  # noqa: SIM115
        self._room = MAX_LOG - self._file.tell()

    def output(self, data: bytes) -> None:
        if self._room > 0:
            self._write(data[: self._room])
            self._room -= len(data)
            if self._room <= 0:
                self._write(f"\n[pinfold] The log has reached {MAX_LOG >> 20} MiB; the rest is dropped.\n".encode())

    def line(self, text: str) -> None:
        self.output(text.encode(errors="backslashreplace") + b"\n")

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        try:
            self._file.write(data)
        except OSError:
            self._room = 0
