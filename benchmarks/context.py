"""What context files, the index of knowledge and the conflict check add, beside one plain `fs.read`."""

import asyncio

from harness import medians, print_table, scratch_repository

import pinfold
from pinfold.gate.context import context_preface
from pinfold.knowledge.collection import Collection
from pinfold.knowledge.tool import index_preface

DEFINITION = 'schema = "pinfold.agent/v1"\nid = "acme.agent.bench@1"\nversion = "1.0.0"\nrole = "worker"\n'
TEXT = "A line of notes on the work so far.\n" * 20


async def main():
    with scratch_repository() as workspace:
        (definition := workspace.parent / "agent.toml").write_text(DEFINITION)
        files = [f"note{number}.md" for number in range(20)]
        for name in files:
            (workspace / name).write_text(TEXT)
        for number in range(1000):
            Collection("notes").write(f"page{number}", f"Page {number}", f"{TEXT} word{number}", (), None)
        async with pinfold.Session(workspace, agent=definition) as session:
            works = {
                "fs.read": lambda: session.call("fs.read", path=files[0]),
                "fs.write in the workspace": lambda: session.call("fs.write", path="a.md", content=TEXT),
                "fs.write in a tree": lambda: session.call("fs.write", path="/agent/a.md", content=TEXT),
                "one context file": context_preface(session._gate, files[:1]),
                "twenty context files": context_preface(session._gate, files),
                "the index of 1,000 pages": index_preface([("notes", False)]),
                "a search of 1,000 pages": lambda: Collection("notes").search("word500", 10),
            }
            print_table(await medians(works, 40), "fs.read")


asyncio.run(main())
