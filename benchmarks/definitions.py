"""Resolve and compile a definition with a base, two mixins, and a user's, a project's and a run's layer."""

import asyncio
import tomllib

from harness import medians, print_table, scratch_repository

from pinfold.definitions.compiler import compile_agent
from pinfold.settings import locations

TARGET = 0.020
BASE = """id = "acme.agent.base@1"
instructions = "Follow the repository's conventions."
tools = { admitted = ["files", "shell", "web"] }
read = { deny = ["**/*.pem", "secrets"] }
write = { allow = ["src", "tests", "docs/**/*.md"], default = "deny" }
shell = { allow = ["git status", "git diff", "pytest", "ruff"], deny = ["git push"], default = "ask" }
net = { allow = ["pypi.org", "*.pythonhosted.org"], default = "deny" }
budget = { tokens = 500_000, seconds = 3600 }
"""
AGENT = """id = "acme.agent.fixer@1"
extends = "acme.agent.base@1"
mixins = ["mixins/careful.toml", "mixins/cheap.toml"]
write = { allow = ["src/app", "tests/**/test_*.py"], default = "deny" }
context = { files = ["README.md", "/agent/MEMORY.md"] }
result.schema = { type = "object", required = ["summary"], properties = { summary = { type = "string" } } }
"""


async def main() -> None:
    with scratch_repository() as workspace:
        project, user = workspace / ".pinfold/agents", locations.config_dir() / "agents"
        files = {
            project / "base.toml": BASE,
            project / "fixer.toml": AGENT,
            project / "mixins/careful.toml": 'shell = { allow = ["git status", "pytest -q"], default = "deny" }',
            project / "mixins/cheap.toml": "budget.tokens = 100_000",
            user / "layers/fixer.toml": 'narrows = "fixer"\nnet = { allow = ["pypi.org"], default = "deny" }',
            project / "layers/fixer.toml": 'narrows = "fixer"\ntools.forbidden = ["fs.delete"]',
        }
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'schema = "pinfold.agent/v1"\n{text}')

        def compile_all():
            return compile_agent("fixer", str(workspace), run={"budget": {"tokens": 50_000}})

        assert len(compile_all().ceilings) == 7
        works = {
            "reading the TOML": lambda: [tomllib.loads(path.read_text()) for path in files],
            "compiling seven layers": compile_all,
            "compiling the shipped coder": lambda: compile_agent("coder", str(workspace)),
        }
        seconds = await medians(works, rounds=100)
    print_table(seconds, "reading the TOML")
    print(f"Compiling takes {seconds['compiling seven layers'] / TARGET:.2f} of the {TARGET * 1000:.0f} ms aimed for.")


if __name__ == "__main__":
    asyncio.run(main())
