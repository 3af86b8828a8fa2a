"""What a release stored, and how to open it again. Run it with a folder's name to record the installed version.

Stored paths are absolute, so both happen in a mount namespace in which the files lie at /mnt.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

RELEASES = Path(__file__).parent.parent / "releases"
SECRET = "dummy-secret-of-a-release"
MODEL = ("--provider", "scripted", "--model")
AGENT = """\
schema = "pinfold.agent/v1"
id = "acme.agent.notes@1"
version = "1.0.0"
role = "worker"
instructions = "Keep notes."
context.files = ["/agent/MEMORY.md"]
"""
PLAN = """\
schema = "pinfold.plan/v1"
goal = "Tidy the café"
steps = [{ id = "sweep", task = "Sweep.", scope = ["floor/"], verify = ["true"] }]
"""
CREW = """\
import asyncio, pinfold
async def main():
    model = lambda task: pinfold.ScriptedProvider([("finish", {"result": "crème"})])
    async with pinfold.Crew("kitchen", [pinfold.Agent("cook", "You cook.", provider=model)]) as crew:
        crew.when_all([crew.add("cook", "Whip.")], "cook", "Serve {{ find_result(cook) }}.")
        print((await crew.run()).status, len(crew.tasks("cook")))
asyncio.run(main())
"""
WORKFLOW = """\
import pinfold
@pinfold.workflow
async def count(run: pinfold.Workflow) -> int:
    async def once() -> int:
        await run.call("shell.exec", command="echo ran >> stage.txt")
        return 7
    return await run.stage("once", once)
"""


def run(folder, *argv, input="", codes=(0,)):
    view = ["bwrap", "--dev-bind", "/", "/", "--bind", folder, "/mnt", "--chdir", "/mnt/project"]
    variables = {**os.environ, "HOME": "/mnt/home", "PINFOLD_HOME": "/mnt/state"}
    done = subprocess.run([*view, *argv], input=input, env=variables, capture_output=True, text=True, timeout=90)
    assert done.returncode in codes, (argv, done.stderr)
    return done.stdout


def script(folder, name, *steps):
    Path(folder, name).write_text(json.dumps({"schema": "pinfold.script/v1", "steps": steps}))
    return f"/mnt/{name}"


def call(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def fill(folder):
    """Use every part that stores something. Returns the commands that read it all back."""

    def pinfold(*arguments, **options):
        return run(folder, "pinfold", *arguments, **options)

    for name in ("project", "home", "state"):
        (folder / name).mkdir(0o700)
    (folder / "state/config.toml").write_text("approvals.expire_seconds = 999_999_999\n")
    (folder / "state/policy.toml").write_text('shell.ask = ["touch"]\n')
    pinfold("secret", "set", "token", input=SECRET)
    talk = script(folder, "talk.json", call("fs.write", path="a.txt", content="é\n"), "Écrit.")
    session = json.loads(pinfold("exec", "--json", *MODEL, talk, "Write the café's file."))["session_id"]
    pinfold("sandbox", "--staged", "--", "sh", "-c", "echo held > staged.txt")
    pinfold("jobs", "submit", *MODEL, script(folder, "job.json", call("shell.exec", command="touch b"), "Done."), "Go.")
    pinfold("jobs", "work", "--until-idle", codes=(0, 3))
    reads = [["session", "show", session], ["jobs", "list"], ["approvals", "list"], ["changes", "show"]]
    if " knowledge " in pinfold("--help"):
        for name, text in {"notes.toml": AGENT, "plan.toml": PLAN, "crew.py": CREW, "count.py": WORKFLOW}.items():
            (folder / name).write_text(text)
        note = script(folder, "note.json", call("fs.write", path="/agent/MEMORY.md", content="thé"), "Noted.")
        pinfold("agent", "build", "/mnt/notes.toml", "-o", "/mnt/notes")
        pinfold("exec", "--agent", "/mnt/notes.toml", *MODEL, note, "Remember.")
        pinfold("knowledge", "write", "handbook/tea", "--description", "Thé", input="Steep it.")
        plan = pinfold("plan", "create", "/mnt/plan.toml").strip()
        run(folder, "python", "/mnt/crew.py")
        pinfold("run", "/mnt/count.py")
        reads += [["knowledge", "show", "handbook/tea"], ["plan", "show", plan], ["query", "cook"], ["runs", "list"]]
    return [*reads, ["session", "list"], ["audit", "show"]]


def record(name):
    out = RELEASES / name
    out.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        answers = [[each, json.loads(run(folder, "pinfold", *each, "--json"))] for each in fill(folder)]
        with tarfile.open(out / "files.tar.xz", "w:xz") as archive:
            archive.add(folder, ".", filter=lambda member: None if "/state/cache/" in member.name else member)
    (out / "answers.json").write_text(json.dumps(answers) + "\n")
    lines = subprocess.check_output([sys.executable, Path(__file__).with_name("surface.py")])
    (out / "surface.txt").write_bytes(lines)


if __name__ == "__main__":
    record(sys.argv[1])
