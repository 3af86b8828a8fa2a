"""pydantic-ai with one plain tool: each line of input is one run against the server at the given URL."""

import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

agent = Agent(OpenAIChatModel("bench", provider=OpenAIProvider(base_url=sys.argv[1], api_key="dummy")))


@agent.tool_plain
async def fs_read(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


for _ in sys.stdin:
    print(agent.run_sync("Read the notes.").output, flush=True)
