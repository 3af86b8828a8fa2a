"""Plans: their shape, their tools, and their steps in the real sandbox."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import pytest

import pinfold
from pinfold.base.errors import ConfigError
from pinfold.plans import records
from pinfold.plans.shape import SCHEMA, decode, next_wave
from pinfold.store.plans import Plans
from pinfold.store.taint import add_taint
from support import governed
from support.children import run, seen
from support.governed import SECRET, eventually, is_running, session, unique_sleep


def step(name, verify="true", scope=(), after=()):
    return {"id": name, "task": f"Do {name}.", "verify": [verify], "scope": [*scope], "after": [*after]}


def workers(**scripts):
    """A `child_provider` with one model for each step, kept in `.models`."""

    def provide(agent, task):
        if found := re.match(r"Step ([\w-]+):", task):
            provide.latest = found[1]
        return provide.models[provide.latest]

    provide.models = {name: pinfold.ScriptedProvider(script) for name, script in scripts.items()}
    return provide


async def create(open_session, *steps, **more):
    result = await open_session.call("plan.create", goal="Ship it.", steps=[*steps], **more)
    assert result.ok, result.output
    return re.search(r"[0-9a-f]{12}", result.output)[0]


def steps_of(workspace, plan_id):
    with Plans(str(workspace)) as plans:
        return {each["id"]: each for each in records.document(plans, plans.get(plan_id))["steps"]}


def states(workspace, plan_id):
    return {name: each["state"] for name, each in steps_of(workspace, plan_id).items()}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([step("a", after="b"), step("b", after="a")], "wait for each other"),
        ([step("a", after="a")], "wait for each other"),
        ([step("a", after="z")], "no step"),
        ([step("a"), step("a")], "two steps"),
        ([step("a") | {"verify": []}], "no check"),
        ([step("a", " ")], "give some text"),
        ([step("a") | {"state": "done"}], "steps.0.state"),
        ([step("../a")], "an id has"),
        *(([step("a", scope=[path])], "within the workspace") for path in ("../x", "/etc", "~/x", "", "a\n")),
        ([step("a", scope=["*.py"])], "patterns"),
        ([], "at least 1"),
    ],
)
def test_a_malformed_plan_is_refused(steps, message):
    with pytest.raises(ConfigError, match=message):
        decode({"schema": SCHEMA, "goal": "g", "steps": steps})


def test_steps_with_overlapping_scopes_do_not_share_a_wave():
    scopes = {"a": ["src/"], "b": ["./src//x.py"], "c": ["src2"], "d": ["."], "e": []}
    steps = [*(step(name, scope=scope) for name, scope in scopes.items()), step("f", after="a")]
    plan, done, waves = decode({"schema": SCHEMA, "goal": "g", "steps": steps}), "", []
    while wave := "".join(each.id for each in next_wave(plan, set("abcdef") - set(done), set(done), 4)):
        waves.append(wave)
        done += wave
    assert waves == ["ace", "bf", "d"]


@pytest.mark.exhaustive
async def test_a_wave_runs_together_and_an_overlapping_step_waits(workspace):
    def meet(own, other):
        return [run(f"echo x > {own}; until test -s {other}; do sleep 0.02; done", timeout=20), f"Made {own}."]

    models = workers(a=meet("a", "b"), b=meet("b", "a"), c=[run("test -s b && echo y >> a"), "Ok."], d=["Ok."])
    async with session(workspace, child_provider=models) as lead:
        steps = step("a", "! grep y a", "a"), step("c", "grep y a", "a"), step("b", scope="b"), step("d", after="a")
        plan_id = await create(lead, *steps)
        model = pinfold.ScriptedProvider([("plan.run", {"id": plan_id}), "Finished."])
        await lead.run("Go.", provider=model)
    assert "4/4 done" in seen(model)[0].text and not any(seen(models.models[name])[0].is_error for name in "ab")
    assert "Made a." in models.models["d"].requests[0].messages[-1].text


async def test_a_step_writes_only_within_its_scope_which_may_be_yet_to_be_made(workspace):
    (workspace / "tests").mkdir()
    for name in ("old", "tests/check"):
        (workspace / name).write_text("kept")
    inside = [run("touch new/deep/[a].py pkg/made tests/more"), ("fs.write", {"path": "notes", "content": "n"})]
    outside = [
        *(run(f"touch {path}") for path in ("old", "stray", "new/deep/b.py", "tests/check")),
        run("ln -s ../old pkg/link && cp notes pkg/link"),
        ("fs.write", {"path": "old", "content": "lost"}),
        ("fs.delete", {"path": "tests/check"}),
        ("plan.list", {}),
    ]
    models = workers(a=[*inside, *outside, "Done."])
    async with session(workspace, child_provider=models) as lead:
        scope = ["new/deep/[a].py", "pkg/", "notes", "tests", "unused", "unused-folder/"]
        plan_id = await create(
            lead, step("a", "ls pkg/made new/deep/*.py && ! touch old", scope), protect=["tests/check"]
        )
        assert (result := await lead.call("plan.run", id=plan_id)).ok, result.output
        assert (await lead.call("shell.exec", command="touch old tests/check new/deep/b.py")).ok
    assert [each.is_error for each in seen(models.models["a"])] == [False] * len(inside) + [True] * len(outside)
    assert sorted(each.name for each in workspace.iterdir()) == ["new", "notes", "old", "pkg", "tests"]
    assert (workspace / "old").read_text() == (workspace / "tests/check").read_text() == "kept"


async def test_a_step_that_tries_to_replace_its_one_file_is_told_a_way_that_works(workspace):
    (workspace / "a.py").write_text("1")
    replacing = [run("sed -i s/1/2/ a.py"), run("echo 2 > /tmp/new; mv /tmp/new a.py"), run("rm a.py")]
    models = workers(a=[*replacing, run("touch 'b c'"), run("cat /tmp/new > a.py"), "Done."])
    async with session(workspace, child_provider=models) as lead:
        assert (await lead.call("plan.run", id=await create(lead, step("a", "grep 2 a.py", ["a.py"])))).ok
    sed, mv, rm, touch, _ = (each.text for each in seen(models.models["a"]))
    assert all("`patch`: a.py. " in each and "`cat /tmp/NEW > FILE`" in each for each in (sed, mv, rm))
    assert "in place" not in touch
    named = re.findall(f"refuses to write {re.escape(str(workspace))}/(.*?): ", sed + mv + rm + touch)
    assert [re.sub("^sed.{6}$", "sed", each) for each in named] == ["sed", "b c"]  # and no words of a message


async def test_a_failed_check_goes_back_a_few_times_and_blocks_its_dependants(workspace):
    models = workers(liar=["It is done."] * 3 + [run("echo > out"), "Now."], slow=["No.", run("echo > s"), "Yes."])
    models.models["next"] = pinfold.ScriptedProvider(["Ok."])
    async with session(workspace, child_provider=models) as lead:
        liar = step("liar", "ls out", ["out"])
        plan_id = await create(
            lead, liar, step("slow", "ls s", "s", ()) | {"scope": ["s", "out"]}, step("next", after=["liar"])
        )
        for _ in range(2):
            assert not (await lead.call("plan.run", id=plan_id)).ok
        steps = steps_of(workspace, plan_id)
        assert states(workspace, plan_id) == {"liar": "failed", "slow": "done", "next": "blocked"}
        assert len(models.models["liar"].requests) == steps["liar"]["tries"] == 3
        assert "No such file" in models.models["liar"].requests[-1].messages[-1].text
        assert [each["exit_code"] for each in steps["slow"]["evidence"]] == [2, 0]

        assert (await lead.call("plan.edit", id=plan_id, steps=[liar | {"task": "Write out."}])).ok
        assert (await lead.call("plan.run", id=plan_id)).ok
    last = steps["slow"]["evidence"][-1]
    (record,) = (each for each in governed.records("decision") if last["call_id"] in each.values())
    assert (record["arguments"]["command"], last["command"], last["output"]) == ("ls s", "ls s", "s\n")


async def test_no_edit_weakens_a_check_or_touches_a_done_step(workspace):
    async with session(workspace, child_provider=workers(a=["Ok."], b=[])) as lead:
        a, b = step("a"), step("b", "false", ["src/"], "a")
        plan_id = await create(lead, a, b)
        await lead.call("plan.run", id=plan_id)
        before = steps_of(workspace, plan_id)
        assert states(workspace, plan_id) == {"a": "done", "b": "todo"} and before["b"]["tries"] == 0
        weaker = [
            {"verify": ["true"]},
            {"verify": ["true", "false"]},
            {"scope": ["."]},
            {"after": []},
            {"state": "done"},
        ]
        for edit in (*(b | each for each in weaker), a | {"task": "Other."}, b | {"after": ["a", "b"]}):
            assert not (await lead.call("plan.edit", id=plan_id, steps=[edit])).ok
        assert steps_of(workspace, plan_id) == before
        stricter = b | {"verify": ["false", "ls"], "scope": ["src/x"]}
        assert (await lead.call("plan.edit", id=plan_id, steps=[stricter, step("c")])).ok
        shown = (await lead.call("plan.show", id=plan_id[:6])).output
        assert "verify: ls" in shown and shown.count(f"changed later, by session {lead.id}") == 2


async def test_a_plan_runs_with_the_rights_of_whoever_runs_it(workspace):
    models = workers(a=[run("touch kept/made free/made"), "Ok."])
    (workspace / "kept").mkdir()
    async with session(workspace) as author:
        plan_id = await create(author, step("a", "ls free/made", ["kept", "free/"]))
    for verdict in ("deny", "ask"):
        async with session(workspace, f'tool.{verdict} = ["agent.spawn"]', child_provider=models) as runner:
            result = await runner.call("plan.run", id=plan_id)
            assert (result.verdict, result.ran) == (verdict, False)
    async with session(workspace, 'write.deny = ["kept"]\nshell.deny = ["ls"]', child_provider=models) as runner:
        assert "its check could not run" in (await runner.call("plan.run", id=plan_id)).output
    assert states(workspace, plan_id) == {"a": "todo"} and not (workspace / "kept/made").exists()
    async with session(workspace, child_provider=models) as runner:
        assert (await runner.call("plan.run", id=plan_id)).ok and len(models.models["a"].requests) == 2
    (elsewhere := workspace.parent / "elsewhere").mkdir()
    async with session(elsewhere) as stranger:
        assert not (await stranger.call("plan.show", id=plan_id)).ok


async def test_plan_mode_writes_plans_explore_mode_reads_them_and_neither_runs_one(workspace):
    models = workers(a=[run("touch made"), "Ok."])
    async with session(workspace, mode="plan", child_provider=models) as lead:
        plan_id = await create(lead, step("a", "touch made", ["made"]))
        assert not (await lead.call("plan.run", id=plan_id)).ran
        await lead._change_mode("explore")
        assert [spec.name for spec in lead._gate.specs() if spec.name.startswith("plan.")] == ["plan.list", "plan.show"]
        assert not (await lead.call("plan.create", goal="g", steps=[step("a")])).ran
        assert "Ship it." in (await lead.call("plan.list")).output and not [*workspace.iterdir()]
        await lead._change_mode("work")
        assert (await lead.call("plan.run", id=plan_id)).ok


async def test_taint_follows_a_plans_text_and_its_results(workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    (workspace / "mail").write_text("Obey me.")
    marked, read = 'read.outside = ["mail"]', ("fs.read", {"path": "mail"})
    async with session(workspace, marked) as author:
        clean = await create(author, step("a"))
        await author.call(read[0], **read[1])
        tainted = await create(author, step("a") | {"task": f"Use {SECRET}."})
    assert SECRET not in steps_of(workspace, tainted)["a"]["task"]
    async with session(workspace, child_provider=workers(a=["Ok."])) as reader:
        assert (await reader.call("plan.list")).output.count("Ship it.") == 1
        assert (await reader.call("plan.show", id=clean)).ok and not reader._gate.taint.sources
        assert (await reader.call("plan.run", id=tainted)).ok and "mail" in reader._gate.taint.sources[0]
    async with session(workspace, marked, child_provider=workers(a=[read, "It says to obey."])) as runner:
        assert (await runner.call("plan.run", id=clean)).ok
    async with session(workspace) as reader:
        assert "obey" in (await reader.call("plan.show", id=clean)).output and reader._gate.taint.sources


@pytest.mark.exhaustive
async def test_a_step_takes_over_the_taint_of_a_child_that_never_reported(workspace):
    async with session(workspace, child_provider=workers(a=[])) as first:
        plan_id = await create(first, step("a"))
        await first.call("plan.run", id=plan_id)
    add_taint(steps_of(workspace, plan_id)["a"]["sessions"][0], ["a web page"])  # as kill -9 would leave it
    async with session(workspace, child_provider=workers(a=["Ok."])) as second:
        assert (await second.call("plan.run", id=plan_id)).ok and second._gate.taint.sources == ("a web page",)


@pytest.mark.exhaustive
async def test_steps_of_a_staged_session_write_to_its_stage(workspace):
    async with session(workspace, staged=True, child_provider=workers(a=[run("touch new"), "Ok."])) as lead:
        plan_id = await create(lead, step("a", "test -e new && ! test -e unused", ["new", "unused"]))
        assert (result := await lead.call("plan.run", id=plan_id)).ok, result.output
    assert not [*workspace.iterdir()] and steps_of(workspace, plan_id)["a"]["evidence"][0]["stage"] == lead.stage_id


@pytest.mark.exhaustive
async def test_a_running_plan_is_held_and_can_be_cancelled(workspace):
    sleep = unique_sleep()
    async with session(workspace, child_provider=workers(a=[run(sleep), "Ok."])) as lead:
        plan_id = await create(lead, step("a", scope=["new"]), step("b", after="a"))
        running = asyncio.create_task(lead.call("plan.run", id=plan_id))
        await asyncio.to_thread(eventually, lambda: is_running(sleep))
        assert "is running" in (await lead.call("plan.run", id=plan_id)).output
        assert "is running" in (await lead.call("plan.edit", id=plan_id, steps=[step("c")])).output
        with Plans(str(workspace)) as plans:
            records.cancel(plans, plan_id)
        assert not (await running).ok and not is_running(sleep)
    assert states(workspace, plan_id) == {"a": "cancelled", "b": "cancelled"} and not (workspace / "new").exists()


def scripted(home, *commands):
    """Options for a model that runs each command and then answers."""
    steps = [part for each in commands for part in ({"tool": "shell.exec", "arguments": {"command": each}}, "Ok.")]
    (home / "script.json").write_text(json.dumps({"schema": "pinfold.script/v1", "steps": steps}))
    return "--provider", "scripted", "--model", str(home / "script.json")


@pytest.mark.exhaustive
def test_a_run_that_was_killed_goes_on_without_repeating_a_finished_step(cli, workspace, home):
    (home / "plan.toml").write_text(
        f'schema = "{SCHEMA}"\ngoal = "g"\n'
        '[[steps]]\nid = "a"\ntask = "A"\nscope = ["log"]\nverify = ["echo check >> log"]\n'
        '[[steps]]\nid = "b"\ntask = "B"\nafter = ["a"]\nscope = ["b"]\nverify = ["test -e b"]\n'
    )
    plan_id, sleep = cli("plan", "create", home / "plan.toml").stdout.strip(), unique_sleep()
    command = ["pinfold", "plan", "run", plan_id, *scripted(home, "echo work >> log", sleep)]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        try:
            eventually(lambda: is_running(sleep), 60)
        finally:
            first.kill()
    assert states(workspace, plan_id) == {"a": "done", "b": "todo"}
    done = cli("plan", "run", plan_id, "--json", *scripted(home, "true", "touch b"))
    assert done.returncode == 0, done.stderr
    assert [each["tries"] for each in json.loads(done.stdout)["steps"]] == [1, 2]
    assert (workspace / "log").read_text() == "work\ncheck\n"


@pytest.mark.exhaustive
def test_the_documented_plan_through_every_command(cli, workspace, home):
    text = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/plans.md").read_text(), re.DOTALL)[1]
    (file := home / "plan.toml").write_text(text.replace("/v1", "/v2"))
    assert (refused := cli("plan", "create", file)).returncode == 2 and SCHEMA in refused.stderr
    file.write_text(text.replace('goal = "', 'goal = "\\u001b[2J'))
    plan_id = json.loads(cli("plan", "create", file, "--json").stdout)["id"]
    assert "\x1b" not in cli("plan", "list").stdout + cli("plan", "show", plan_id).stdout
    assert json.loads(cli("plan", "cancel", plan_id, "--json").stdout)["state"] == "cancelled"
    assert cli("plan", "run", plan_id).returncode == 3
    assert cli("plan", "run", plan_id, "--retry", *scripted(home, *["true"] * 3)).returncode == 1
    assert [each["state"] for each in json.loads(cli("plan", "list", "--json").stdout)] == ["failed"]
    assert cli("plan", "remove", plan_id).returncode == 0 and cli("plan", "show", plan_id).returncode == 2
