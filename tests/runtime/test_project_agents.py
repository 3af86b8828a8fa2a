"""A definition that came with a repository gains nothing by what it names."""

import json

import pytest

import pinfold
from pinfold.definitions.compiler import compile_agent
from pinfold.session.charter import Charter
from pinfold.session.children import child_model, chooses_server
from pinfold.settings import locations
from pinfold.trees.sharing import user_file
from support.definitions import define, refusal

WANTS = 'workspace.shared.docs = { tree = "acme/docs", write = true }\nknowledge.read = ["faq"]'
LOAN = 'trees.write = ["acme/*"]\nknowledge.write = ["faq"]'


def lend(project, text):
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(f'[project."{project}"]\n{text}')


@pytest.mark.parametrize(
    ("loan", "lacking"),
    [
        ("", "knowledge.read"),
        ('knowledge.read = ["faq"]', "trees.write"),
        ('knowledge.read = ["faq"]\ntrees.read = ["acme/docs"]', "trees.write"),
        ('knowledge.read = ["faq"]\ntrees.write = ["acme", "faq"]', "trees.write"),
        ('knowledge.write = ["other"]\ntrees.write = ["acme/*", "faq"]', "knowledge.read"),
    ],
)
def test_it_has_only_the_trees_and_collections_that_the_user_lends(workspace, loan, lacking):
    lend(workspace, loan)
    with pytest.raises(pinfold.ConfigError, match=f"add {lacking} = "):
        pinfold.Session(workspace, agent=define(workspace, "a", WANTS))


async def test_a_loan_is_for_one_project_and_ends_when_it_is_withdrawn(workspace):
    agent = define(workspace, "a", WANTS)
    lend(f"~/{workspace.name}", LOAN)
    async with pinfold.Session(workspace, agent=agent) as session:
        assert (await session.call("fs.write", path="/shared/docs/a", content="")).ok
        await session.run("Go.", provider=pinfold.ScriptedProvider(["Done."]))
    lend(workspace.parent, LOAN)
    with pytest.raises(pinfold.ConfigError, match="that you lend"):
        pinfold.Session(resume=session.id)


def test_a_base_a_mixin_a_link_and_another_repository_are_projects_too(workspace, home):
    base, own = define(workspace, "base", WANTS), locations.config_dir() / "agents"
    (home / "link.toml").symlink_to(base)
    (home / "clone/.git").mkdir(parents=True)
    for agent, project in (
        (define(own, "a", f'extends = "{base}"'), workspace),
        (define(own, "b", f'mixins = ["{base}"]'), workspace),
        (home / "link.toml", workspace),
        (define(home / "clone/deep", "c", WANTS), home / "clone"),
        (define(home / "unpacked/.pinfold/agents", "d", WANTS), home / "unpacked"),
    ):
        assert compile_agent(agent, str(workspace)).project == str(project)
    assert compile_agent(define(own, "e", WANTS), str(home)).project == ""


def test_check_says_what_must_be_lent_and_a_built_agent_is_refused_too(workspace, cli):
    define(workspace, "a", WANTS)
    assert "will not run yet" in json.loads(cli("agent", "check", "a.toml", "--json").stdout)["notes"][0]
    assert cli("agent", "build", "a.toml", "-o", "built").returncode == 0
    done = cli("agent", "run-artifact", "--", "built", "--provider", "scripted", "Go.")
    assert done.returncode == 2 and "that you lend" in done.stderr


@pytest.mark.parametrize(
    ("project", "text", "said"),
    [("here", "", "from / or ~"), ("/a", "tree.read = []", "unknown key"), ("/a", 'trees.read = ["../x"]', "pattern")],
)
def test_a_bad_loan_is_refused(workspace, project, text, said):
    lend(project, text)
    with pytest.raises(pinfold.ConfigError, match=said):
        pinfold.Session(workspace, agent=define(workspace, "a", WANTS))


def test_its_result_schema_cannot_be_a_link_to_a_file_of_the_users(workspace, home):
    (home / "credentials.json").write_text('{"token": "DUMMY"}')
    (workspace / "acme.result.a@1.json").symlink_to(home / "credentials.json")
    assert refusal(define(workspace, "a", 'result.schema = "acme.result.a@1"'), workspace).code == "E110"


async def test_a_model_starts_only_listed_agents_and_learns_nothing_of_other_files(workspace, home, monkeypatch):
    monkeypatch.chdir(workspace)
    (home / "private.toml").write_text('schema = "DUMMY-SECRET"')
    define(workspace / ".pinfold/agents", "nosy", f'extends = "{home}/private.toml"')
    define(workspace, "loose")
    async with pinfold.Session(workspace, child_provider=lambda *_: pinfold.ScriptedProvider(["Done."])) as parent:
        for name in ("nosy", "loose", "loose.toml", "./loose.toml", str(workspace / "loose.toml")):
            output = (await parent.call("agent.spawn", task="Go.", agent=name)).output
            assert "no agent named" in output and "DUMMY" not in output
        assert (await parent.call("agent.spawn", task="Go.", agent="pinfold.agent.coder@1")).output == "Done."


def test_as_a_child_it_cannot_move_prompts_to_another_server():
    local = {"provider": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "small"}
    for provider, model in (("openai", "large"), ("anthropic", "small")):
        charter = Charter(provider=provider, model="large", project="/project")
        assert child_model(charter, local) == ("openai", local["base_url"], model) and not chooses_server(charter)
    assert child_model(Charter(provider="anthropic", model="large"), local) == ("anthropic", None, "large")
