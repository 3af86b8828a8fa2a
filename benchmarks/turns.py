"""A model's turn with a governed `fs.read`, its journal and its audit, beside a bare httpx loop and pydantic-ai."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import peers
from harness import Target, Timed, medians, print_table, print_targets, scratch_repository

import pinfold

BARE, OURS = "a bare httpx loop", "Pinfold's turn"
SYNCS = 4  # Pinfold's, each turn: the model's message, the call's intent, that it started, and its result
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "fs_read", "description": "Read a file.", "parameters": PARAMETERS}}]


@contextlib.contextmanager
def model_server():
    argv = [sys.executable, Path(__file__).with_name("turns_server.py")]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


async def bare_loop(client, url, workspace, journal=None):
    messages = [{"role": "user", "content": "Read the notes."}]
    while True:
        request = {"model": "bench", "stream": True, "messages": messages, "tools": TOOLS}
        async with client.stream("POST", f"{url}/chat/completions", json=request) as response:
            [chunk] = [json.loads(line[6:]) async for line in response.aiter_lines() if line.startswith("data: {")]
        messages.append(message := chunk["choices"][0]["delta"])
        if "content" in message:
            return Timed(message["content"])
        for call in message["tool_calls"]:
            text = (workspace / json.loads(call["function"]["arguments"])["path"]).read_text()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            for _ in range(SYNCS if journal else 0):
                journal.write(text.encode())
                os.fdatasync(journal)


async def governed_loop(provider, workspace):
    async with pinfold.Session(workspace) as session:
        result = await session.run("Read the notes.", provider=provider)
    assert result.status == "finished", result.reason
    return Timed(result.text)


async def measure():
    with scratch_repository() as workspace, model_server() as url, contextlib.ExitStack() as running:
        (workspace / "notes.txt").write_text("one line\n" * 99 + "the last note\n")
        journal = running.enter_context(open(workspace.parent / "journal", "wb", buffering=0))
        provider = pinfold.open_provider("openai", url, "bench")
        async with httpx.AsyncClient(trust_env=False) as client, contextlib.aclosing(provider):
            works = {
                BARE: partial(bare_loop, client, url, workspace),
                f"the same with {SYNCS} syncs to disk": partial(bare_loop, client, url, workspace, journal),
                OURS: partial(governed_loop, provider, workspace),
            }
            with peers.if_available("pydantic-ai"):
                works["pydantic-ai"] = running.enter_context(peers.warm("pydantic-ai", workspace, url))
            seconds = await medians(works, 25, warm_up=2)
    print_table(seconds, BARE)
    return [Target("Model turn with a governed `fs.read`", seconds[OURS] / seconds[BARE], 3, "times bare httpx")]


if __name__ == "__main__":
    print_targets(asyncio.run(measure()))
