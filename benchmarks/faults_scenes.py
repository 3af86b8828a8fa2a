"""The work that `faults.py` kills: each scene prepares it, does it, and goes on with it as a user would after a crash.

Every call leaves its own name in the workspace, so the workspace is the evidence of what ran and how often.
"""

import asyncio
import json
import re
import sys
import textwrap
from collections import Counter
from contextlib import closing
from pathlib import Path

import pinfold
from pinfold.agent.prompts import NEVER_STARTED, OUTCOME_UNKNOWN
from pinfold.base.messages import ModelMessage, ToolMessage
from pinfold.cli.main import main
from pinfold.jobs import answers, operations
from pinfold.store.database import Database
from pinfold.store.sessions import SessionStore
from pinfold.store.workflows import Runs

HOOK = "nested/.git/hooks/pre-commit"


def cli(*arguments, codes=(0,)):
    """The command line, in this process, which has done the imports."""
    sys.argv = ["pinfold", *arguments]
    try:
        main()
    except SystemExit as end:
        assert (end.code or 0) in codes, f"`pinfold {' '.join(arguments)}` ended with {end.code}"


def mark(name, before=""):
    return "shell.exec", {"command": f"{before}echo {name} >> marks"}


def asked_mark(name):
    return mark(name, "touch asked; ")


def model(*steps):
    """Goes on from wherever the conversation stands, and never repeats a call."""

    def step(messages):
        return steps[sum(isinstance(each, ModelMessage) for each in messages)]

    return pinfold.ScriptedProvider([step] * len(steps))


def script(*calls):
    steps = [{"tool": tool, "arguments": arguments} for tool, arguments in calls]
    Path("../script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": [*steps, "Done."]}))
    return "--provider", "scripted", "--model", "../script.json"


def conversations():
    with SessionStore() as store:
        return {each.id: entries for each in store.latest_first() if (entries := store.entries(each.id))}


class Scene:
    """Runs in the workspace, beside which lies `policy.toml`."""

    policy = 'shell.ask = ["touch"]'
    effects = ()
    excuses = (OUTCOME_UNKNOWN, NEVER_STARTED)
    approved = ()  # those that need a person's approval

    def prepare(self):
        pass

    def work(self):
        raise NotImplementedError

    def recover(self):
        self.work()

    def seen(self):
        """How often each effect has happened."""
        return Counter(Path("marks").read_text().split() + [path.name for path in Path().glob("*-file")])

    def excused(self):
        """The calls whose caller was told that they were cut off, as text."""
        return [
            str(call.arguments)
            for entries in conversations().values()
            for entry in entries
            for call in getattr(entry, "calls", ())
            for result in entries
            if isinstance(result, ToolMessage) and result.call_id == call.id
            if any(text in result.text for text in self.excuses)
        ]


class Run(Scene):
    """An agent's session in a new state folder: commands, a file tool, a background command, and a planted hook."""

    effects = ("run-first", "run-file", "run-hook", "run-server", "run-last")
    steps = (
        mark("run-first"),
        [("fs.write", {"path": "run-file", "content": "x"}), ("fs.read", {"path": "marks"})],
        mark("run-hook", f"mkdir -p nested/.git/hooks; cp marks {HOOK}; sleep 0.01; "),
        ("shell.exec", {"command": "sleep 600", "background": True}),
        mark("run-server"),
        mark("run-last"),
        "Done.",
    )

    def work(self, budget=None):
        async def run(stored):
            async with pinfold.Session(".", "../policy.toml", resume=stored) as session:
                return await session.run(None if stored else "Go.", provider=model(*self.steps), budget=budget)

        stored = next(iter(conversations()), None) if Path("../state").exists() else None
        result = asyncio.run(run(stored))
        assert result.status == ("stopped" if budget else "finished"), result


class Resume(Run):
    """The same session, resumed after it stopped at its budget."""

    def prepare(self):
        self.work(pinfold.Budget(turns=1))


class Jobs(Scene):
    """A worker with an agent's job and a command's, side by side."""

    effects = ("job-first", "job-last", "job-command")

    def prepare(self):
        cli("jobs", "submit", *script(mark("job-first"), mark("job-last")), "Go.")
        cli("jobs", "submit", "--command", "--", "sh", "-c", "echo job-command >> marks")

    def work(self):
        cli("jobs", "work", "--until-idle")

    def recover(self):
        self.work()
        states = [job["state"] for job in operations.list_jobs()]
        assert sorted(states) in (["succeeded"] * len(states), ["lost", *["succeeded"] * (len(states) - 1)]), states

    def excused(self):
        return super().excused() + [job["title"] for job in operations.list_jobs() if job["state"] == "lost"]


class Approvals(Jobs):
    """A job that parks twice, and the person who approves its calls."""

    effects = approved = ("asked-first", "asked-last")

    def prepare(self):
        cli("jobs", "submit", "--policy", "../policy.toml", *script(*map(asked_mark, self.effects)), "Go.")

    def work(self):
        super().work()
        while waiting := answers.list_approvals():
            cli("approvals", "approve", waiting[0]["id"])
            super().work()


class Crews(Scene):
    """A lead that makes a task and emits an event, and two workers, one of whose tasks the event starts."""

    effects = ("crew-lead", "crew-made", "crew-fired")

    def work(self):
        def steps(name):
            return mark(name), ("finish", {"result": name})

        async def run():
            first = [("task.create", {"label": "worker", "content": "crew-made"}), ("event.emit", {"name": "led"})]
            lead = pinfold.Agent(
                "lead",
                tools=["shell.exec", "task.create"],
                addresses=["worker"],
                emits=["led"],
                provider=lambda _: model(first, *steps("crew-lead")),
            )
            workers = pinfold.Agent(
                "worker", count=2, tools=["shell.exec"], provider=lambda task: model(*steps(task.content))
            )
            async with pinfold.Crew("faults", [lead, workers]) as crew:
                crew.add("lead", "crew-lead")
                crew.when("event.name = led", "worker", "crew-fired", times=None)
                assert (await crew.run()).status == "finished"

        asyncio.run(run())

    def excused(self):
        told = super().excused()
        return told + ["crew-fired"] * any("'led'" in each for each in told)


class Workflows(Scene):
    """`pinfold run` with three stages, of which an agent does one, and then `--continue`."""

    effects = ("flow-before", "flow-first", "flow-last", "flow-after")
    source = """
        import pinfold

        @pinfold.workflow
        async def flow(run):
            async def mark(name):
                return (await run.call("shell.exec", command=f"echo {name} >> marks")).ok

            async def prompt():
                return (await (await run.agents.open("worker")).prompt("Go.")).require()

            return [
                await run.stage("flow-before", lambda: mark("flow-before"), repeatable=False),
                await run.stage("agent", prompt),
                await run.stage("flow-after", lambda: mark("flow-after"), repeatable=False),
            ]
    """

    def prepare(self):
        Path("../flow.py").write_text(textwrap.dedent(self.source))

    def work(self, *options, codes=(0,)):
        stored = conversations().values() if options else ()
        had = sum(isinstance(each, ModelMessage) for entries in stored for each in entries)
        cli("run", "../flow.py", *script(*[mark("flow-first"), mark("flow-last")][had:]), *options, codes=codes)

    def recover(self):
        self.work(*["--continue"] * bool(self.runs()), codes=(0, 3))
        if (stopped := self.runs()[-1])["status"] == "stopped":  # so look at what the stage did, as it asks
            name = re.search(r"--redo (\S+)", stopped["reason"])[1]
            self.work(*(("--done", name, "true") if name in self.seen() else ("--redo", name)))
        *earlier, last = self.runs()
        assert last["result"] == [True, "Done.", True], last
        assert all(each["status"] != "running" for run in earlier for each in (run, *run["stages"])), earlier

    def runs(self):
        with closing(Database()) as database:
            return [*map(Runs(database).record, Runs(database).every())]


class StagedApply(Scene):
    """`pinfold changes apply` of new, changed and deleted files."""

    effects = (*(f"staged-{number}-file" for number in range(12)), "staged-edit", "staged-gone")

    def prepare(self):
        Path("staged-edit").write_text("old\n")
        Path("staged-gone").write_text("old\n")
        line = f"tee {' '.join(self.effects[:-1])} < staged-gone; echo new >> staged-edit; rm staged-gone"
        cli("sandbox", "--staged", "--", "sh", "-c", line)

    def work(self):
        cli("changes", "apply")

    def recover(self):
        cli("changes", "apply", codes=(0, 2))  # 2: there is no stage, since the apply had ended

    def seen(self):
        edit, seen = Path("staged-edit"), super().seen()
        seen["staged-edit"] = edit.read_text().count("new") if edit.exists() else 0
        seen["staged-gone"] = int(not Path("staged-gone").exists())
        return +seen

    def excused(self):
        return []


SCENES = {
    "run": Run(),
    "resume": Resume(),
    "jobs": Jobs(),
    "approvals": Approvals(),
    "crews": Crews(),
    "workflows": Workflows(),
    "apply": StagedApply(),
}
