"""Import a workflow's file and call its function. Whoever calls this runs that file's code, with their own rights."""

import asyncio
import os
import sys
import traceback
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.supplied import ToolContext
from pinfold.workflows.agents import faults_in
from pinfold.workflows.link import Link, Stop
from pinfold.workflows.workflow import Definition, Workflow

MAX_SOURCE = 1 << 20


def read_source(file: str) -> bytes:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
            source = opened.read(MAX_SOURCE + 1) or b""
    except OSError as error:
        raise ConfigError(f"cannot read the workflow {file}: {error.strerror}; name a file or a saved one") from None
    if len(source) > MAX_SOURCE:
        raise ConfigError(f"the workflow {file} is over {MAX_SOURCE >> 20} MiB; move its data to another file")
    return source


def load(file: str, source: bytes | None = None) -> Definition[..., Any]:
    source = read_source(file) if source is None else source
    module = ModuleType(f"pinfold_workflow_{os.urandom(4).hex()}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # where pydantic and dataclasses look up its types
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise ConfigError(f"the workflow cannot be loaded: {_located(error, file)}") from None
    found = {each for each in vars(module).values() if isinstance(each, Definition)}
    own = [each for each in found if each.function.__module__ == module.__name__]
    if len(own) != 1:
        raise ConfigError(f"{file} has {len(own)} workflows; put @pinfold.workflow on exactly one async function")
    return own[0]


def checked_arguments(definition: Definition[..., Any], given: Mapping[str, Any], by_event: bool) -> dict[str, object]:
    """An event may carry more than a workflow takes."""
    from pydantic import ValidationError

    parameters = definition.parameters
    given = {name: value for name, value in given.items() if not by_event or name in parameters.schema["properties"]}
    try:
        return parameters.keywords(parameters.validate(given), ToolContext("", "", "", (), print))
    except ValidationError as error:
        raise ConfigError(f"the arguments of {definition.name} do not fit: {faults_in(error)}") from None


async def perform(definition: Definition[..., Any], link: Link) -> None:
    """Run it to its end, and tell the engine how that was. Only a cancellation of this task is passed on."""
    try:
        order = await link.ask("declare", **definition.describe())
        if order is None:  # only its description was wanted
            link.tell("end", status="succeeded")
            return
        arguments = checked_arguments(definition, order["arguments"], bool(order["event"]))
    except ConfigError as error:
        link.tell("end", status="misused", reason=str(error))
        return
    run = Workflow(link, order)
    try:
        link.tell("end", status="succeeded", result=_as_json(await definition(run, **arguments)))
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, KeyboardInterrupt) or (
            isinstance(error, asyncio.CancelledError) and task and task.cancelling()
        ):
            raise
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, Stop):
            link.tell("end", status="stopped", reason=str(cause))
        else:
            link.tell("end", status="failed", reason=_located(cause, definition.function.__code__.co_filename))
    finally:
        run._cancel_stages()


def _as_json(result: object) -> Any:
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(result)
    except ValueError as error:
        raise ConfigError(f"its result cannot be recorded ({error}); return what JSON can carry") from None


def _located(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    what = str(error) if isinstance(error, PinfoldError) else f"{type(error).__name__}: {error}"
    return (f"{os.path.basename(file)}:{lines[-1]}: {what}" if lines else what)[:4000]
