"""Hand over: borrow the session that made a change, run its tests, and have it fix what fails.

From a session of yours:    pinfold run test_my_change.py --session ID --here
As a demonstration:         python test_my_change.py [--model [NAME]]
"""

from pydantic import BaseModel

import pinfold


class Check(BaseModel):
    command: str
    why: str


@pinfold.workflow
async def test_my_change(run: pinfold.Workflow, fixes: int = 2) -> dict[str, object]:
    """Test the change that the calling session made, and have that session fix what fails.

    Args:
        fixes: How many times the session may try to fix it.
    """
    author = await run.agents.caller("author")
    if author is None:
        run.stop("this needs the session that made the change; pass --session ID --here")

    async def choose() -> Check:
        return (await author.prompt("Which one command tests your change?", schema=Check)).require()

    check = await run.stage("choose the test", choose)
    fixed = 0
    # The verdict is the command's own, and not the author's word for it.
    while not (result := await run.call("shell.exec", command=check.command)).ok:
        if not result.ran:
            run.stop(result.output)
        if fixed >= fixes:
            run.stop(f"`{check.command}` still fails after {fixed} fix(es)")
        turn = await author.prompt(f"`{check.command}` failed. Fix the code.\n\n{result.output}", timeout=600)
        fixed += 1
        run.log(f"fix {fixed}: {turn.text or turn.reason}")
    run.present(f"`{check.command}` passes, after {fixed} fix(es).")
    return {"command": check.command, "fixes": fixed}


if __name__ == "__main__":
    from _demonstration import call, demonstrate

    script = [
        '{"command": "python3 -B -m unittest", "why": "test_stats.py covers median()."}',
        call("fs.edit", path="stats.py", old="values[len(values) // 2]", new="sorted(values)[len(values) // 2]"),
        "median() did not sort its values. It does now.",
    ]
    demonstrate(__file__, __doc__, script, "--here")
