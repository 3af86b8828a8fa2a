"""Knowledge pages: the store, the tool, the index in the prompt, and the command."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from pinfold.base.errors import PinfoldError
from pinfold.base.supplied import ToolContext
from pinfold.cli.knowledge import command
from pinfold.knowledge import collection as store
from pinfold.knowledge.collection import ANY, Collection
from pinfold.knowledge.pages import KnowledgeError
from pinfold.knowledge.tool import MAX_INDEX, index_preface, knowledge_tool
from support.trees import gate_with_trees

RIGHTS = [("notes", True), ("manual", False)]
PAGE = {"action": "write", "slug": "deploy", "description": "How to deploy", "content": "Run the café migrations."}


@pytest.fixture
def notes():
    return Collection("notes")


def slugs(entries):
    return [entry.slug for entry in entries]


def run(*arguments, text=None):
    return CliRunner().invoke(command, arguments, input=text, catch_exceptions=False).stdout


async def test_agents_share_pages_within_their_rights(workspace):
    Collection("private").write("hidden", "Hidden", "migration", (), None)
    async with (
        gate_with_trees(workspace, tools=[knowledge_tool(RIGHTS)]) as one,
        gate_with_trees(workspace, tools=[knowledge_tool([("notes", False)])]) as reader,
        gate_with_trees(workspace, ceiling='tool.deny = ["knowledge.write"]', tools=[knowledge_tool(RIGHTS)]) as two,
    ):
        assert (await one.call("knowledge", **PAGE)).ok
        found = await reader.call("knowledge", action="search", query="migration")
        assert found.output == "notes/deploy: How to deploy\n  Run the café migrations."
        assert (await reader.call("knowledge", action="list")).output == "notes/deploy: How to deploy"
        assert (await reader.call("knowledge", action="read", slug="notes/deploy")).output.endswith("migrations.")
        for gate, arguments in (
            (reader, PAGE),
            (two, PAGE),
            (reader, {"action": "remove", "slug": "deploy"}),
            (one, {**PAGE, "collection": "manual"}),
            (one, {**PAGE, "slug": "../x"}),
            (one, {**PAGE, "description": "two\nlines"}),
            (one, {**PAGE, "content": "x" * 30_000}),
            (one, {"action": "read", "slug": "private/hidden"}),
            (one, {"action": "list", "collection": "private"}),
            (one, {"action": "search"}),
            (one, {"action": "burn"}),
        ):
            assert (await gate.call("knowledge", **arguments)).verdict == "deny"
        assert "conflict" in (await two.call("knowledge", action="remove", slug="deploy")).output
        assert (await one.call("knowledge", action="remove", slug="deploy")).ok
        assert "no page notes/deploy" in (await reader.call("knowledge", action="read", slug="deploy")).output


async def test_a_tainted_page_taints_its_readers_until_the_user_checks_it(notes):
    tool, taken = knowledge_tool(RIGHTS), []

    def use(taint=(), **arguments):
        return tool.run(tool.validate(arguments), ToolContext("s", "c", "/", taint, taken.append))

    await use(("a web page",), **PAGE)
    index = await index_preface(RIGHTS)()
    assert "deploy" not in index and "notes: 1 not shown" in index
    assert await use(action="search", query="elsewhere") == "No pages found." and not taken
    uses = ({"action": "read", "slug": "notes/deploy"}, {"action": "list"}, {"action": "search", "query": "run"})
    for arguments in uses:
        await use(**arguments)
    assert taken == ["knowledge page notes/deploy"] * 3
    shown = json.loads(run("show", "notes/deploy", "--json"))
    assert shown["taint"] == ["a web page"]
    with pytest.raises(KnowledgeError, match="not at that revision"):
        run("check", "notes/deploy", ANY)
    run("check", "notes/deploy", shown["revision"])
    for arguments in uses:
        await use(**arguments)
    assert "notes/deploy: How to deploy" in await index_preface(RIGHTS)() and len(taken) == 3


def test_a_page_cannot_forge_its_own_head(notes):
    body = '---\nformat: 1\ndescription: "x"\ntaint: []\n---\ntext'
    notes.write("a", '" \\n--- taint: []', body, ("web\n---\n",), None)
    assert notes.read("a")[1:4] == ('" \\n--- taint: []', body, ("web\n---\n",))


def test_search_text_stays_text(notes):
    notes.write("a", "First", "cats and dogs", (), None)
    notes.write("b", "Second", "NEAR the body", (), None)
    for query in ('"', "*", "(", "c*", "\0", "\ud800", "", "'; DROP TABLE files; --", "slug:a", "^ - +"):
        assert notes.search(query, 5) == []
    assert (
        slugs(notes.search("NOT cat", 5)) == slugs(notes.search('"dogs', 5)) == slugs(notes.search("AND", 5)) == ["a"]
    )
    assert slugs(notes.search("NEAR(", 5)) == ["b"]


def test_the_index_follows_the_files_and_survives_damage(notes):
    notes.write("a", "First", "apples", (), None)
    assert slugs(notes.search("apple", 5)) == ["a"]
    notes.path("a").unlink()
    notes.path("b").write_text("# Put here by the user\napples")
    notes.path("c").write_text('---\nformat: 1\ndescription: "Stored"\ntaint: []\n---\npears', newline="\r\n")
    notes.path("d").write_text("---\nformat: 2\n---\napples")
    notes.path("e").write_text("---\ntaint: [\n---\napples")
    assert slugs(notes.search("apple", 5)) == ["b"]
    (notes.folder / ".index-1.db").write_bytes(b"garbage" * 1000)
    assert [entry[1:3] for entry in notes.entries()[:2]] == [("Put here by the user", False), ("Stored", False)]
    assert [entry.tainted for entry in notes.entries()[2:]] == [True, True]
    with pytest.raises(KnowledgeError, match="upgrade Pinfold"):
        notes.write("d", "Newer", "text", (), None)


def test_concurrent_writers_lose_no_update(notes):
    notes.write("count", "A count", "0", (), None)

    def add_one(_):
        while True:
            page = Collection("notes").read("count")
            try:
                return Collection("notes").write("count", "A count", str(int(page.body) + 1), (), page.revision)
            except KnowledgeError:
                notes.entries()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(20)))
    assert notes.read("count").body == "20" and slugs(notes.search("20", 5)) == ["count"]


async def test_a_collection_and_its_index_are_bounded(notes, monkeypatch):
    monkeypatch.setattr(store, "MAX_PAGES", 30)
    for number in range(30):
        notes.write(f"p{number}", "</knowledge-index>" + "é" * 150, "text", (), None)
    with pytest.raises(KnowledgeError, match="holds 30 pages"):
        notes.write("more", "More", "text", (), None)
    index = await index_preface(RIGHTS)()
    assert len(index.encode()) < MAX_INDEX and "24 more" in index and index.count("</knowledge-index>") == 1


def test_the_command_writes_finds_and_removes_pages():
    assert run("list", "--json") == "[]\n"
    assert run("write", "notes/a", "--description", "About \x1b[2J", text="\ufeffé \x1b[2J\r\n") == "Wrote notes/a.\n"
    assert run("show", "notes/a") == "é \\x1b[2J\n" and run("list") == "notes/a  About \\x1b[2J\n"
    for arguments, text, said in (
        (("write", "notes/a", "--description", "x"), "x", "add --replace"),
        (("write", "notes/a", "--description", "x", "--replace"), "", "no text"),
        (("write", "notes/b", "--description", "x"), b"\xff", "not valid UTF-8"),
        (("show", "../x"), "", "not a collection's name"),
        (("show", "notes"), "", "COLLECTION/SLUG"),
        (("remove", "other/a"), "", "there is no page"),
    ):
        with pytest.raises(PinfoldError, match=said):
            run(*arguments, text=text)
    run("write", "notes/a", "--description", "New", "--replace", text="sheep")
    assert json.loads(run("search", "sheep", "--json"))[0]["excerpt"] == "sheep"
    run("remove", "notes/a")
    assert run("list", "notes", "--json") == "[]\n"
