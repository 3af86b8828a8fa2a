import re
from pathlib import Path

import pytest

import pinfold
from pinfold.session.entry_points import PROFILES, EntryPoint
from pinfold.settings import locations
from support import jobs
from support.children import define, run, scripts, seen, spawn
from support.governed import answering, is_running, records, session, sh, unique_sleep

RIGHTS = (
    'spawn_depth = 1\n[workspace.shared]\nteam = { tree = "acme/team", write = true }\n[knowledge]\nwrite = ["notes"]\n'
)


def lasting_files(workspace, outside):
    state = locations.state_path()
    folders = (workspace, outside, state / "homes", state / "trees", state / "knowledge")
    return {path for folder in folders for path in folder.rglob("*") if "mark" in path.name or path.name == "old"}


@pytest.mark.parametrize("mode", ["work", "explore", "plan"])
async def test_a_read_only_child_cannot_write_by_any_tool_or_command(workspace, mode):
    """In work mode every route is shown to leave its trace."""
    (outside := workspace.parent / "outside").mkdir()
    (workspace / "old").write_text("old")
    (workspace / "edited").write_text("before")

    @pinfold.tool(outside=False)
    def publish() -> None:
        (outside / "mark-tool").touch()

    places = [workspace, outside, "/agent", "/shared/team"]
    python = "python3 -c \"import os; open(os.path.expanduser('{}/mark-command'), 'w')\"".format
    calls = [
        *(("fs.write", {"path": f"{place}/mark-file", "content": "x"}) for place in places),
        *(run(python(place).replace(str(workspace), ".")) for place in [*places, "~"]),
        run("touch mark-asked", write=["."]),
        ("fs.edit", {"path": "edited", "old": "before", "new": "after"}),
        ("fs.delete", {"path": "old"}),
        ("knowledge", {"action": "write", "slug": "mark", "description": "d", "content": "c"}),
        ("publish", {}),
    ]
    children = scripts(child=[calls, "Tried."])
    options = {"agent": define("keeper", RIGHTS), "tools": ["*", publish], "child_provider": children}
    policy = f'write.allow = ["{outside}"]\ntool.allow = ["publish"]'
    async with session(workspace, policy, on_ask=answering(*["once"] * 20), **options) as parent:
        assert (await parent.call("agent.spawn", task="child", mode=mode)).output == "Tried."
    marks = {path for path in lasting_files(workspace, outside) if "mark" in path.name}
    if mode == "work":
        assert [each.text for each in seen(children.made["child"]) if each.is_error] == []
        assert len(marks) == 12
    else:
        assert marks == set()
    assert (workspace / "old").exists() == ((workspace / "edited").read_text() == "before") == (mode != "work")


@pytest.mark.parametrize("mode", ["explore", "plan"])
async def test_a_read_only_session_reads_and_has_no_lasting_tool(workspace, mode):
    (workspace / "a").write_text("text")
    async with session(workspace, 'net.allow = ["example.org"]', mode=mode, on_ask=answering()) as reader:
        assert (await sh(reader, "cat a > /tmp/b && cat /tmp/b")).output == "text"
        assert (await reader.call("job.submit", command="true")).layer == f"{mode} mode"
        assert (await reader.call("process.kill", pid=2**22 - 1)).verdict == "deny"
        (verdict,) = reader._governance.authority.judge("net", "example.org:443", str)
        assert verdict.verdict == ("allow" if mode == "plan" else "deny")


async def test_a_child_that_is_read_only_by_definition_does_not_share_the_lasting_home(workspace):
    children = scripts(**{name: [run(f"touch ~/{name}"), "Done."] for name in ("writer", "looker")})
    async with session(workspace, child_provider=children) as parent:
        for name, text in (("writer", ""), ("looker", 'write.default = "deny"')):
            assert (await parent.call("agent.spawn", task=name, agent=define(name, text))).ok
        assert (await sh(parent, "ls ~")).output == "writer\n"


async def test_resuming_keeps_the_mode_and_cannot_widen_it(workspace):
    async with session(workspace, mode="plan") as first:
        await first.run("Look.", provider=pinfold.ScriptedProvider(["Seen."]))
    async with pinfold.Session(resume=first.id) as again:
        assert (await again.call("fs.write", path="a", content="")).layer == "plan mode"
    assert pinfold.Session(resume=first.id, mode="explore").mode == "explore"
    with pytest.raises(pinfold.ConfigError, match="cannot widen"):
        pinfold.Session(resume=first.id, mode="work")
    with pytest.raises(pinfold.ConfigError, match="is not a mode"):
        pinfold.Session(workspace, mode="play")


async def test_a_change_of_mode_binds_at_once_and_is_recorded(workspace):
    @pinfold.tool(outside=False)
    def publish() -> str:
        return "sent"

    sleep = unique_sleep()
    async with session(workspace, 'tool.allow = ["publish"]', tools=["*", publish]) as open_one:
        await sh(open_one, f"touch ~/kept; {sleep}", background=True)
        await jobs.until(lambda: is_running(sleep))
        await open_one._change_mode("explore")
        await jobs.until(lambda: not is_running(sleep))
        assert not (await sh(open_one, "touch a || ls ~/kept")).ok
        assert not (await open_one.call("publish")).ran
        await open_one._change_mode("work")
        assert (await sh(open_one, "touch a && ls ~/kept")).ok
        assert (await open_one.call("publish")).output == "sent"
    assert [(each["before"], each["mode"]) for each in records("mode")] == [("work", "explore"), ("explore", "work")]


async def test_jobs_keep_their_mode(workspace):
    free, held = (jobs.command_job(workspace, f"touch {mode}", mode=mode) for mode in ("work", "explore"))
    await jobs.work()
    assert (jobs.state(free), jobs.state(held)) == ("succeeded", "failed")
    assert [path.name for path in workspace.iterdir()] == ["work"]


async def test_each_entry_point_is_held_to_its_profile(workspace):
    for entry in [*map(EntryPoint, PROFILES), "my own program", "web", "mcp", "telegram", "fleet"]:
        profile, approver = PROFILES[entry if isinstance(entry, EntryPoint) else "library"], answering("no")
        async with session(workspace, on_ask=approver, entry=entry) as started:
            started._warms_up = False
            authority = started._governance.authority
            denied = {name for name in ("host.exec", "job.submit") if authority.judge_tool(name, {}).verdict == "deny"}
            assert denied == {"host.exec", "job.submit"} & set(profile.forbidden)
            await started.run("Go.", provider=pinfold.ScriptedProvider([("fs.read", {"path": ".env"}), "Done."]))
            assert approver.asks
            assert started._gate.taint.prompts == (("Go.",) if profile.prompts == "user" else ())
            assert bool(started._gate.taint.sources) == (profile.prompts == "outside")
    assert not PROFILES["sandbox"].forbidden  # `pinfold sandbox` does not read the table


def test_no_interface_passes_a_narrowing_entry_as_a_plain_label():
    narrowing = "|".join(name for name, profile in PROFILES.items() if profile != PROFILES["library"])
    folder = Path(pinfold.__file__).parent
    plain = [file for file in folder.rglob("*.py") if re.search(rf'entry(=|": )"({narrowing})"', file.read_text())]
    assert plain == [folder / "hooks/claude_host.py"]  # a field of its record; it takes the ceiling by name


async def test_a_child_cannot_ask_for_a_wider_mode(workspace):
    model = pinfold.ScriptedProvider([spawn("child", mode="work"), "Done."])
    async with session(workspace, mode="explore") as parent:
        await parent.run("Go.", provider=model)
    assert "cannot widen" in seen(model)[0].text
