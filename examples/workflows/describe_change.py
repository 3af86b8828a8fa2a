"""Fork: have a copy of the session that made a change write its commit message. The original never hears of it.

From a session of yours:    pinfold run describe_change.py --session ID [--audience users]
As a demonstration:         python describe_change.py [--model [NAME]]
"""

from typing import Literal

from pydantic import BaseModel, Field

import pinfold


class Description(BaseModel):
    subject: str = Field(max_length=72)
    body: str


@pinfold.workflow
async def describe_change(run: pinfold.Workflow, audience: Literal["reviewers", "users"] = "reviewers") -> Description:
    """Describe the change that the calling session made, from what that session knows.

    Args:
        audience: Who will read it.
    """
    writer = await run.agents.fork_caller("writer")
    if writer is None:
        run.stop("this needs the session that made the change; pass --session ID")
    writer.instructions = f"You write for {audience}. Change no file."

    async def write() -> Description:
        turn = await writer.prompt("Write the commit message for your change. Say why it was made.", schema=Description)
        return turn.require()

    description = await run.stage("write", write)
    run.present(f"{description.subject}\n\n{description.body}")
    return description


if __name__ == "__main__":
    from _demonstration import demonstrate

    answer = '{"subject": "Add median() to stats", "body": "One outlier can swing a mean, so offer the middle value."}'
    demonstrate(__file__, __doc__, [answer])
