"""A read-only planner, then a coder that alone may edit and run the checks."""

import asyncio
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from scaffold import new_workspace, options, real_model, shown

import pinfold

ROLES = Path(__file__).resolve().parent / "roles"
CHECK = "python3 -m unittest"
PROJECT = {
    "stats.py": "def median(values):\n    ordered = list(values)\n    return ordered[len(ordered) // 2]\n",
    "test_stats.py": (
        "import unittest\n\nfrom stats import median\n\n\nclass Median(unittest.TestCase):\n"
        "    def test_unsorted(self):\n        self.assertEqual(median([9, 1, 5]), 5)\n"
    ),
}


class Plan(BaseModel):
    file: str
    steps: list[str]


class Change(BaseModel):
    summary: str
    checks_passed: bool


def scripted_planner() -> pinfold.ScriptedProvider:
    return pinfold.ScriptedProvider(
        [
            ("fs.read", {"path": "stats.py"}),
            ("fs.write", {"path": "stats.py", "content": "# I will just fix it myself.\n"}),  # refused
            ("finish", {"result": {"file": "stats.py", "steps": ["Sort the values before taking the middle one."]}}),
        ]
    )


def scripted_coder() -> pinfold.ScriptedProvider:
    def report(messages: Any) -> Any:
        return "finish", {"result": {"summary": "median sorts its values.", "checks_passed": not messages[-1].is_error}}

    return pinfold.ScriptedProvider(
        [
            ("fs.edit", {"path": "stats.py", "old": "list(values)", "new": "sorted(values)"}),
            ("shell.exec", {"command": "rm test_stats.py"}),  # refused
            ("shell.exec", {"command": CHECK}),
            report,
        ]
    )


async def main() -> int:
    model = real_model(options(__doc__).parse_args())
    workspace = new_workspace("coding")
    for name, text in PROJECT.items():
        (workspace / name).write_text(text)

    planner = pinfold.Agent(
        "planner",
        ROLES / "planner.md",
        labels=["plan"],
        tools=["reading"],
        mode="explore",
        result=Plan,
        provider=model or scripted_planner(),
    )
    coder = pinfold.Agent(
        "coder",
        ROLES / "coder.md",
        labels=["code"],
        values={"check": CHECK},
        tools=["files"],
        commands=[CHECK],
        result=Change,
        provider=model or scripted_coder(),
    )
    async with pinfold.Crew("coding", [planner, coder], workspace=workspace, budget=pinfold.Budget(turns=60)) as crew:
        plan = crew.add("plan", "The test of median() fails. Plan a fix.")
        crew.when_all([plan], "code", "Change {{ find_result(plan).file }} thus: {{ find_result(plan).steps }}")
        crew.on_result(lambda task: print(shown(f"{task.assignee}: {task.result}")))
        run = await crew.run()
        changes = [Change.model_validate(result) for result in crew.results("code")]

    print(f"\nThe crew {run.status} after {run.turns} turns. {run.reason}")
    return 0 if changes and changes[0].checks_passed else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
