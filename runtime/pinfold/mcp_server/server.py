"""The SDK's server over our seats, and how a serving process ends."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Coroutine
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server

from pinfold.mcp_server.seat import Context, Seat


def new_server(seat_of: Callable[[Context], Seat]) -> Server[Any]:
    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        return await seat_of(context).list_tools(context)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Any:
        return await seat_of(context).call_tool(context, params)

    return Server("pinfold", version=version("pinfold"), on_list_tools=list_tools, on_call_tool=call_tool)


def run_until_signalled(serving: Coroutine[Any, Any, None]) -> None:
    async def main() -> None:
        task = asyncio.create_task(serving)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                # A second signal must not cut the cleaning up short.
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            await task

    logging.getLogger("mcp").addHandler(logging.NullHandler())  # a client's mistakes are told to that client
    asyncio.run(main())
