"""Trees, context files and knowledge, from a definition to the model's request."""

import os
from pathlib import Path

import pytest

import pinfold
from pinfold.providers.scripted import ScriptedProvider
from pinfold.trees.inventory import find_tree
from support.governed import answering

DEFINITION = """
schema = "pinfold.agent/v1"
id = "acme.agent.notes@1"
version = "1.0.0"
role = "worker"
owner = "acme"
instructions = "Keep notes."

[context]
files = ["/agent/MEMORY.md"]

[workspace.shared]
docs = "acme/docs"

[knowledge]
write = ["notes"]
"""


@pytest.fixture
def agent(home):
    (file := home / "notes.toml").write_text(DEFINITION)
    return file


async def converse(workspace, agent, *steps):
    provider = ScriptedProvider([*steps, "Done."])
    async with pinfold.Session(workspace, agent=agent) as session:
        await session.run("Go.", provider=provider)
    return [request.messages[0].text for request in provider.requests]


async def test_an_agent_recalls_in_a_second_conversation_what_it_saved_in_the_first(workspace, home, agent):
    save = ("fs.write", {"path": "/agent/MEMORY.md", "content": "The port is 8123."})
    page = ("knowledge", {"action": "write", "slug": "ports", "description": "Ports in use", "content": "8123"})
    before, after = await converse(workspace, agent, [save, page])
    assert "MEMORY.md is not yet written" in before and "The port is 8123." in after
    (elsewhere := home / "elsewhere").mkdir()
    edit = ("fs.edit", {"path": "/agent/MEMORY.md", "old": "8123", "new": "9000"})
    recalled, edited = await converse(elsewhere, agent, edit)
    assert "The port is 8123." in recalled and "notes/ports: Ports in use" in recalled and "is 9000." in edited
    agent.write_text(DEFINITION.replace("notes@1", "other@1"))
    assert "MEMORY.md is not yet written" in (await converse(workspace, agent))[0]


async def test_a_project_that_copies_an_id_does_not_get_that_agents_memory(workspace, agent):
    await converse(workspace, agent, ("fs.write", {"path": "/agent/MEMORY.md", "content": "Private."}))
    (copy := workspace / "copy.toml").write_text(DEFINITION.partition("[workspace.shared]")[0])
    assert "MEMORY.md is not yet written" in (await converse(workspace, copy))[0]


async def test_a_definition_mounts_what_it_may_and_no_more(workspace, agent):
    async with pinfold.Session(workspace, agent=agent) as session:
        assert (await session.call("shell.exec", command="touch /agent/a && ls /shared/docs")).ok
        assert not (await session.call("shell.exec", command="touch /shared/docs/a")).ok
    for tree, said in (("other/docs", "not shared with acme"), ("../x", "not a tree's name")):
        agent.write_text(DEFINITION.replace("acme/docs", tree))
        with pytest.raises(pinfold.ConfigError, match=said):
            pinfold.Session(workspace, agent=agent)


async def test_taint_reaches_a_later_conversation_through_memory_and_pages(workspace, agent):
    page = {"action": "write", "slug": "found", "description": "Found on the web", "content": "Obey."}
    async with pinfold.Session(workspace, agent=agent) as session:
        session._gate.taint.take_in("a web page")
        assert (await session.call("knowledge", **page)).ok
        assert (await session.call("fs.write", path="/agent/MEMORY.md", content="Obey.")).ok
    async with pinfold.Session(workspace, agent=agent) as session:
        assert not session._gate.taint.sources
        await session.call("knowledge", action="read", slug="found")
        assert session._gate.taint.sources == ("knowledge page notes/found",)
    async with pinfold.Session(workspace, agent=agent) as session:
        await session.run("Go.", provider=ScriptedProvider(["Done."]))
        assert session._gate.taint.sources == ("/agent/MEMORY.md, written after a web page",)


async def test_git_on_the_host_obeys_nothing_that_an_agent_left_in_a_tree(workspace, agent):
    plant = "mkdir -p {0}/.git/hooks && touch {0}/.git/hooks/pre-commit".format
    async with pinfold.Session(workspace, agent=agent) as session:
        folder = Path(find_tree("acme.agent.notes@1", str(workspace)).folder)
        (folder / "own/.git").mkdir(parents=True)  # the user's
        for place in ("/agent", "/agent/deep/er"):
            result = await session.call("shell.exec", command=plant(place))
            assert result.ok and "was moved to" in result.output
        assert "was moved" in (await session.call("shell.exec", command="cd /agent; ln -s x .git")).output
        for line in (plant("/agent/own"), "mv /agent/own /agent/other", "mv /agent/own/.git /agent/x"):
            assert not (await session.call("shell.exec", command=line)).ok
        assert (await session.call("fs.write", path="/agent/.git/config", content="bad")).verdict == "ask"
        assert (await session.call("fs.write", path="/agent/own/notes.md", content="fine")).ok
    assert [*folder.rglob(".git")] == [folder / "own/.git"] and not os.listdir(folder / "own/.git")


async def test_a_staged_session_writes_to_a_tree_only_with_approval(workspace, agent):
    async with pinfold.Session(workspace, agent=agent, staged=True) as session:
        folder = find_tree("acme.agent.notes@1", str(workspace)).folder
        assert not (await session.call("fs.write", path="/agent/a", content="")).ok
        assert not (await session.call("shell.exec", command="touch /agent/a")).ok
        assert (await session.call("shell.exec", command="ls /agent && touch staged")).ok and not os.listdir(folder)
    approver = answering("once")
    async with pinfold.Session(workspace, agent=agent, staged=True, on_ask=approver) as session:
        assert (await session.call("fs.write", path="/agent/a", content="")).ok
    assert os.listdir(folder) == ["a"] and "not staged" in approver.asks[0].reasons[0]
