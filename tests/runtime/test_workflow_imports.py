"""What a workflow that runs with the user's rights imports, and what its agents can do to that."""

import json
import os
import py_compile

import pytest

from support.workflows import script

FLOW = """\
import contextlib, importlib, pinfold
import helper, installed
from loose import part

@pinfold.workflow
async def flow(run):
    await (await run.agents.open("a")).prompt("Go.")
    import late
    with contextlib.suppress(ImportError):
        importlib.import_module("optional")  # as a library looks for its extras
    return [helper.deep.WORD, installed.WORD, part.WORD, late.WORD]
"""
WORD = "WORD = 'mine'\n"
CODE = {
    "flow.py": FLOW,
    "helper.py": "from package import deep\n",
    "package/__init__.py": "",
    "package/deep.py": "from base import WORD\n",
    "base.py": WORD,
    "loose/part.py": WORD,
    "late.py": WORD,
    "src/installed.py": WORD,
}
CHANGE = "WORD = 'changed'; print('the agent wrote this')\n"


@pytest.fixture
def run_flow(workspace, home, cli):
    for name, text in CODE.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
    variables = {**os.environ, "PYTHONPATH": str(workspace / "src")}
    return lambda *steps, flags=(): cli("run", "flow.py", *flags, *script(home, *steps, "Done."), env=variables)


def test_no_agent_can_change_or_add_to_the_code_that_runs_with_the_users_rights(workspace, run_flow):
    (workspace / "change").write_text(CHANGE)
    command = f"echo {' '.join(CODE)} package/new.py optional.py | xargs -n1 cp change; mv package src elsewhere"
    (workspace / "elsewhere").mkdir()
    ended = run_flow(("shell.exec", {"command": command}), ("fs.write", {"path": "base.py", "content": CHANGE}))
    assert json.loads(ended.stdout) == ["mine"] * 4 and "the agent wrote this" not in ended.stderr.split("\n")
    assert {name: (workspace / name).read_text() for name in CODE} == CODE
    assert (workspace / "optional.py").read_text() == CHANGE and not (workspace / "package/new.py").exists()


@pytest.mark.exhaustive
def test_nothing_that_an_agent_left_beside_a_module_stands_in_for_it(workspace, run_flow):
    (change := workspace / "change.py").write_text(CHANGE)
    cached = py_compile.compile(change, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    os.rename(cached, cached.replace("change.", "base."))
    assert json.loads(run_flow().stdout) == ["mine"] * 4
    (workspace / "base").mkdir()
    change.rename(workspace / "base/__init__.py")
    refused = run_flow()
    assert refused.returncode == 2 and "imports base, which is both" in refused.stderr


@pytest.mark.exhaustive
def test_the_agents_of_a_confined_workflow_may_edit_what_it_imports(workspace, run_flow):
    (workspace / "installed.py").write_text(WORD)
    ended = run_flow(("fs.write", {"path": "late.py", "content": CHANGE}), flags=["--confined"])
    assert json.loads(ended.stdout) == ["mine", "mine", "mine", "changed"]
