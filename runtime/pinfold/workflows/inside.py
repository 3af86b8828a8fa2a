"""The first code of a confined workflow's process. It is no part of the boundary: the workflow can undo all of it."""

import asyncio
import json
import os
import sys
from typing import Any, BinaryIO

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.workflows.link import encode
from pinfold.workflows.loading import load, perform, read_source

_MAX_REPLY = 64 << 20


class PipeLink:
    def __init__(self, requests: BinaryIO) -> None:
        self._requests = requests
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._last = 0

    def tell(self, op: str, /, **fields: object) -> None:
        if not self._requests.closed:  # as it is when the tasks that outlived the run are cancelled
            self._requests.write(encode(op, fields) + b"\n")
            self._requests.flush()

    async def ask(self, op: str, /, **fields: object) -> Any:
        number = self._last = self._last + 1
        future = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self.tell(op, id=number, **fields)
            return await future
        except asyncio.CancelledError:
            self.tell("abandon", request=number)
            raise
        finally:
            del self._waiting[number]

    async def listen(self, replies: asyncio.StreamReader) -> None:
        while line := await replies.readline():
            reply = json.loads(line)
            if (future := self._waiting.get(reply["id"])) and not future.done():
                if "error" in reply:
                    future.set_exception((ConfigError if reply["misuse"] else PinfoldError)(reply["error"]))
                else:
                    future.set_result(reply["value"])


async def main(kit: str, file: str) -> None:
    with open(f"{kit}/requests", "wb") as requests, open(f"{kit}/replies", "rb", buffering=0) as pipe:
        link, replies = PipeLink(requests), asyncio.StreamReader(_MAX_REPLY)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(replies), pipe)
        listening = asyncio.create_task(link.listen(replies))
        sys.path.append(os.path.dirname(file))
        try:
            definition = load(file, read_source(copy) if os.path.exists(copy := f"{kit}/source") else None)
        except ConfigError as error:
            link.tell("end", status="misused", reason=str(error))
        else:
            await perform(definition, link)
        listening.cancel()
