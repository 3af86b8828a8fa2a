"""The tools through which an agent reaches its crew's board."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import Field

from pinfold.agent.caller import CALL_KEY
from pinfold.base.errors import ConfigError, ToolError
from pinfold.base.function_tools import FunctionTool
from pinfold.base.supplied import SuppliedTool, ToolContext, Traits
from pinfold.crews.board import Board
from pinfold.crews.events import Runaway
from pinfold.crews.members import Member
from pinfold.crews.query import Query, parse
from pinfold.crews.records import NewTask, Task
from pinfold.store.work import Stale

# A second call with the same key changes nothing more, so one that a crash cut off can be completed.
REPEATABLE = ("finish", "task_create", "task_list", "task_get", "event_emit")
MAX_TEXT = 200_000
_LISTED, _EXCERPT = 100, 200
_QUERY = (
    "A label, or tests such as: task.status = failed AND task.content ~ word. Fields: task.id, label, status, result."
)


def _fits(value: object) -> None:
    if len(json.dumps(value, allow_nan=False, ensure_ascii=False)) > MAX_TEXT:
        raise ValueError(f"it is over {MAX_TEXT:,} characters; put the material in a file, and name that")


class _Finish(SuppliedTool):
    name = "finish"
    description = "End your task with its result. Call it once, last."

    def __init__(self, board: Board, member: Member, task: Task) -> None:
        self._board, self._contract, self._task = board, member.contract, task

    @property
    def parameters(self) -> dict[str, Any]:
        result = dict({"type": "string"} if self._contract.schema is None else self._contract.schema)
        # References start from the root, so what they name must move there.
        shared: dict[str, Any] = {key: result.pop(key) for key in ("$defs", "definitions") if key in result}
        return {"type": "object", "properties": {"result": result}, "required": ["result"], **shared}

    def validate(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        if arguments.keys() != {"result"}:
            raise ValueError("it takes one argument, result, which holds the whole result")
        _fits(result := self._contract.check(arguments["result"]))
        return {"result": result}

    async def run(self, arguments: Mapping[str, object], context: ToolContext) -> str:
        try:
            self._board.finish(self._task, arguments["result"], context.taint)
        except Stale as error:
            raise ToolError(str(error)) from None
        return "The task is finished."


class _BoardTool(FunctionTool[..., Any]):
    """`choices` limits one argument to the names that the agent was given. A call beyond them is recorded as denied."""

    def __init__(self, function: Callable[..., Any], name: str, /, **choices: tuple[str, ...]) -> None:
        super().__init__(function, name, Traits())
        self._choices, self.side_by_side = choices, name in ("task.list", "task.get")

    @property
    def parameters(self) -> dict[str, Any]:
        schema = super().parameters
        limited = {name: {"type": "string", "enum": list(each)} for name, each in self._choices.items()}
        return {**schema, "properties": {**schema["properties"], **limited}}

    def validate(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        validated = super().validate(arguments)
        for name, allowed in self._choices.items():
            if validated[name] not in allowed:
                raise ValueError(f"this agent may not use the {name} {validated[name]!r:.80}; it has {list(allowed)}")
        _fits(arguments)
        return validated

    async def run(self, arguments: Mapping[str, object], context: ToolContext) -> str:
        try:
            return await super().run(arguments, context)
        except (ConfigError, Runaway) as error:
            raise ToolError(str(error)) from None


class BoardTools:
    """Those of one agent at one task. They are async because only the loop's thread may use the board."""

    def __init__(self, board: Board, member: Member, task: Task) -> None:
        self._board, self._member, self._task = board, member, task

    def all(self) -> list[SuppliedTool]:
        member = self._member
        tools: list[SuppliedTool] = [_Finish(self._board, member, self._task)]
        tools += (_BoardTool(self._list, "task.list"), _BoardTool(self._get, "task.get"))
        if member.addresses:
            tools.append(_BoardTool(self._create, "task.create", label=member.addresses))
            tools.append(_BoardTool(self._cancel, "task.cancel"))
        if member.emits:
            tools.append(_BoardTool(self._emit, "event.emit", name=member.emits))
        return tools

    async def _create(self, label: str, content: Annotated[str, Field(pattern=r"\S")], context: ToolContext) -> str:
        """Queue a task for an agent that has this label, and return its id at once. It sees only the content."""
        return self._board.add(NewTask(content, label, taint=context.taint), key=self._key(), cause=self._task).id

    async def _list(self, context: ToolContext, query: Annotated[str, Field(description=_QUERY)] = "") -> object:
        """List up to 100 tasks of your own labels and of those that you may address."""
        tasks = self._shown(parse(query).at_most(_LISTED), context)
        return [{"id": t.id, "label": t.label, "status": t.status, "content": t.content[:_EXCERPT]} for t in tasks]

    async def _get(self, id: str, context: ToolContext) -> object:
        """Read a task, with its status and result."""
        if tasks := self._shown(parse("").narrowed("task.id", id), context):
            return tasks[0].as_json()
        raise ToolError(f"no task that this agent may read has the id {id!r:.80}")

    async def _cancel(
        self, query: Annotated[str, Field(pattern=r"\S", description=_QUERY)], context: ToolContext
    ) -> object:
        """Cancel the matching tasks among the labels that you may address, and return their ids."""
        allowed = parse(query).narrowed("task.label", *self._member.addresses)
        return [task.id for task in self._board.cancel(allowed, f"cancelled by {self._member.id}", context.taint)]

    async def _emit(self, name: str, context: ToolContext, data: dict[str, Any] | None = None) -> str:
        """Tell the crew that something has happened."""
        source: dict[str, Any] = {"task_id": self._task.id, "agent_id": self._member.id}
        self._board.emit(name, data or {}, taint=context.taint, key=self._key(), **source)
        return f"Emitted {name}."

    def _key(self) -> str:
        return f"call:{self._task.session_id}:{CALL_KEY.get()}"

    def _shown(self, query: Query, context: ToolContext) -> list[Task]:
        tasks = self._board.find.tasks(query.narrowed("task.label", *self._member.labels, *self._member.addresses))
        for source in dict.fromkeys(source for task in tasks for source in task.taint):
            context.take_in(source)
        return tasks
