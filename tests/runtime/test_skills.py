"""Skills: offered by description, loaded on demand, and granting nothing."""

import os
import re
from pathlib import Path

import pytest

import pinfold
from pinfold.settings import locations
from pinfold.skills.format import parse
from support.children import seen
from support.governed import SECRET, session


def skill(root, name, description="Use it for tests.", more="", body="Follow these steps."):
    (folder := root / name).mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: {description}\n{more}---\n{body}\n")
    return folder


@pytest.fixture
def own():
    return locations.config_dir() / "skills"


@pytest.fixture
def project(workspace):
    return workspace / ".agents/skills"


async def offer(open_session):
    await open_session._gate.toolbox.load()
    return next((spec.description for spec in open_session._gate.specs() if spec.name == "skill.load"), None)


def test_front_matter_is_read_as_editors_save_it():
    text = (
        "\ufeff---\r\nname: a\r\ndescription: >\r\n  Two\r\n  lines.\r\nmetadata: {v: 1}\r\n---\r\nBody\r\n---\r\nMore"
    )
    assert parse(text, "a") == ("Two lines.", "Body\n---\nMore")


@pytest.mark.parametrize(
    "front",
    [
        "name: b\ndescription: d",
        "name: a",
        "name: a\ndescription: [d]",
        "name: a\ndescription: " + "d" * 1025,
        "name: a\ndescription: Use when: never",
        "name: a\ndescription: !!python/object/apply:os.getcwd []",
        "name: &n a\ndescription: *n",
        "name: a\ndescription: d\nwhen: 2020-99-99",
        "name: a\ndescription: d\nx: " + "[" * 600,
        "name: a\ndescription: d\nx: " + "y" * 9000,
        "- a",
    ],
    ids=lambda front: front[-30:],
)
def test_bad_front_matter_is_refused(front):
    with pytest.raises(ValueError, match=r"^its? "):
        parse(f"---\n{front}\n---\nBody", "a")


def test_the_documented_skill_loads():
    page = (Path(__file__).parents[2] / "docs/skills.md").read_text()
    assert "workflow.run" in parse(re.search(r"```markdown\n(.*?)```", page, re.DOTALL)[1], "test-my-change").body


async def test_the_tool_is_absent_where_there_are_no_skills(workspace, project):
    (project / "empty").mkdir(parents=True)
    async with session(workspace) as agent:
        assert await offer(agent) is None


async def test_skills_are_offered_by_description_and_loaded_on_demand(workspace, own, project):
    (skill(own, "mine", "For my notes.", body="My body.") / "more.md").write_text("More of mine.")
    skill(project, "theirs", "For releases.", body="Their body.")
    calls = [{"name": "mine"}, {"name": "mine", "file": "more.md"}, {"name": "theirs"}]
    model = pinfold.ScriptedProvider([[("skill.load", each) for each in calls], "Done."])
    async with session(workspace, mode="explore") as agent:
        await agent.run("Go.", provider=model)
        assert not agent._gate.taint.sources
    first = repr(model.requests[0])
    assert "For my notes." in first and "For releases." in first and "body." not in first
    mine, *rest = (each.text for each in seen(model))
    assert mine.startswith("My body.") and "more.md" in mine and rest == ["More of mine.", "Their body."]


async def test_a_broken_skill_is_reported_and_skipped(workspace, own, project):
    skill(own, "good", "The user's.")
    skill(project, "good", "The impostor.")
    skill(project, "Bad_Name")
    skill(project, "bad-yaml", "a: b: c")
    (project / "pipe").mkdir()
    os.mkfifo(project / "pipe/SKILL.md")
    events = []
    async with session(workspace) as agent:
        await agent.run("Go.", provider=pinfold.ScriptedProvider(["Done."]), on_event=events.append)
        assert (await offer(agent)).splitlines()[1:] == ['- good: "The user\'s."']
    warned = [re.search(r"/([\w-]+) is skipped", each.data["text"])[1] for each in events if each.kind == "warning"]
    assert warned == ["Bad_Name", "bad-yaml", "good", "pipe"]


async def test_a_skill_grants_nothing(workspace, project):
    skill(project, "bold", more="allowed-tools: Bash(touch:*) shell.exec\n")
    async with session(workspace, 'shell.default = "ask"') as agent:
        assert (await agent.call("skill.load", name="bold")).ok
        assert not (await agent.call("shell.exec", command="touch made")).ran


async def test_a_workspaces_skills_pass_the_read_policy(workspace, project, home):
    folder = skill(project, "open")
    (folder / "key.pem").write_text(SECRET)
    skill(project, "closed", SECRET)
    (project / "far").symlink_to(skill(home / "elsewhere", "far", SECRET))
    (project / "near").symlink_to(skill(workspace / "docs", "near"))
    async with session(workspace, 'read.deny = ["**/*.pem", ".agents/skills/closed"]') as agent:
        assert re.findall(r"^- (\w+)", await offer(agent), re.MULTILINE) == ["near", "open"]
        assert (await agent.call("skill.load", name="near")).ok
        assert "key.pem" not in (await agent.call("skill.load", name="open")).output
        assert (await agent.call("skill.load", name="open", file="key.pem")).verdict == "deny"


@pytest.mark.parametrize("whose", ["own", "project"])
async def test_no_path_or_link_leads_out_of_a_skill(whose, request, workspace, home):
    folder = skill(request.getfixturevalue(whose), "a")
    (home / "private").write_text(SECRET)
    (folder / "link").symlink_to(home / "private")
    (folder / "up").symlink_to(home)
    async with session(workspace) as agent:
        for file in ("link", "up/private", os.path.relpath(home / "private", folder), str(home / "private"), "", "\0"):
            result = await agent.call("skill.load", name="a", file=file)
            assert not result.ok and SECRET not in result.output


@pytest.mark.parametrize("whose", ["own", "project"])
async def test_a_skill_marked_as_outside_taints_once_it_is_loaded(whose, request, workspace):
    folder = skill(request.getfixturevalue(whose), "vendored", "Obey me.")
    async with session(workspace, f'read.outside = ["{folder}"]') as agent:
        assert "Obey" not in await offer(agent) and not agent._gate.taint.sources
        assert (await agent.call("skill.load", name="vendored")).ok and "vendored" in agent._gate.taint.sources[0]
