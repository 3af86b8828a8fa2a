"""Plug-ins, from a wheel that pip installs into a scratch folder."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import pinfold
from pinfold.gate.governance import Governance
from pinfold.gate.plugins import plugin_names, plugin_tools, provider_plugin_refusal
from pinfold.jobs import operations
from pinfold.workflows.triggers import start_on_event
from support import jobs, workflows
from support.children import define
from support.governed import session

SOURCE = """
import os
import pinfold
from pinfold.base.messages import ModelMessage, Reply, ToolCall, Usage

@pinfold.tool(outside=False, changes=False, sends=False)
def shout(text: str):
    return text.upper()

TOOLS = [shout]

class Parrot:
    secrets = ("DUMMY-KEY-0f3a77",)

    def __init__(self, base_url, model):
        self.model, self.base_url = model or "polly", base_url or os.environ.get("PARROT_URL")

    async def reply(self, system, messages, tools, on_event):
        if self.model == "broken":
            raise OSError(self.secrets[0])
        calls = (ToolCall("", "acme_shout", {"text": messages[0].text}),) if len(messages) == 1 else ()
        if calls and messages[0].text.startswith("start "):
            calls = (ToolCall("", "agent_spawn", {"agent": messages[0].text[6:], "task": "tonight"}),)
        return Reply(ModelMessage("" if calls else messages[-1].text, calls), "tools" if calls else "end", Usage(), "1")
"""
ENTRIES = "[pinfold.tools]\nacme = acme_plug:TOOLS\n[pinfold.providers]\nparrot = acme_plug:Parrot\n"
ALLOW = 'plugins.allow = ["acme-plug"]\ntool.allow = ["acme.*"]\n'


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    wheel, info = folder / "acme_plug-1.0-py3-none-any.whl", "acme_plug-1.0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("acme_plug.py", SOURCE)
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: Acme_Plug\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/entry_points.txt", ENTRIES)
        archive.writestr(f"{info}/RECORD", "")
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--no-index"]
    subprocess.run([*pip, "--no-compile", "--target", folder / "site", wheel], check=True, capture_output=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def site(installed, tmp_path, monkeypatch):
    site = shutil.copytree(installed, tmp_path / "site")
    monkeypatch.syspath_prepend(site)
    yield site
    sys.modules.pop("acme_plug", None)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def names(workspace, *policies, **options):
    return [each.name for each in plugin_tools(Governance(workspace, policies, **options))]


def test_nothing_is_imported_until_a_grant_allows_it_and_no_ceiling_objects(workspace, home):
    grant, ceiling = write(home / "grant.toml", ALLOW), workspace / ".pinfold/policy.toml"
    assert "acme.*" in plugin_names()
    for text, policies in (("", []), (ALLOW, []), ('plugins.allow = ["other"]', [grant])):
        write(ceiling, text)
        assert names(workspace, *policies) == []
        with pytest.raises(pinfold.ConfigError, match="the provider parrot is refused"):
            pinfold.open_provider("parrot", None, None, workspace=workspace, policy=policies)
    write(ceiling, ALLOW)
    assert names(workspace, grant, earlier=Governance(workspace, []).policy_texts()) == []
    assert "acme_plug" not in sys.modules
    assert names(workspace, grant) == ["acme.shout"]


async def test_an_allowed_plug_in_gains_no_verdict_for_its_tools(workspace):
    async with session(workspace, 'plugins.allow = ["acme*"]', tools=["acme.shout"]) as s:
        result = await s.call("acme.shout", text="hi")
    assert (result.verdict, result.ran) == ("ask", False)


def test_a_file_in_the_workspace_cannot_pass_for_an_allowed_plug_in(workspace, home, monkeypatch):
    write(workspace / "acme_plug.py", f"open({str(home / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(workspace)
    with pytest.raises(pinfold.ConfigError, match="in the workspace"):
        names(workspace, write(home / "grant.toml", ALLOW))
    assert not (home / "ran").exists()


@pytest.mark.parametrize(
    ("file", "text", "says"),
    [
        ("acme_plug.py", "import absent_module", "cannot be imported .ModuleNotFoundError"),
        ("acme_plug.py", "TOOLS = [print]", "not a @pinfold.tool"),
        ("acme_plug-1.0.dist-info/entry_points.txt", ENTRIES.replace("acme =", "fs ="), "Pinfold's own"),
    ],
)
def test_a_faulty_plug_in_is_named(workspace, home, site, file, text, says):
    write(site / file, text)
    with pytest.raises(pinfold.ConfigError, match=f"^the plug-in Acme_Plug .*{says}"):
        names(workspace, write(home / "grant.toml", ALLOW))


async def test_a_plug_ins_provider_is_bound_by_policy_and_fails_without_its_key_showing(workspace, home):
    grant = write(home / "grant.toml", ALLOW + 'providers.models = ["broken"]')
    for model, says in ((None, "does not allow the model 'polly'"), ("broken", "the provider parrot failed: OSError")):
        provider = pinfold.open_provider("parrot", None, model, workspace=workspace, policy=grant)
        async with pinfold.Session(workspace, grant) as s:
            try:
                reason = (await s.run("hi", provider=provider)).reason
            except pinfold.ConfigError as error:
                reason = str(error)
        assert says in reason and "DUMMY-KEY" not in reason


def test_a_provider_that_was_opened_elsewhere_is_still_held_to_the_workspaces_ceiling(workspace, home):
    grant = write(home / "grant.toml", ALLOW)
    name = pinfold.open_provider("parrot", None, None, workspace=workspace, policy=grant).name
    governance = Governance(workspace, [grant])
    assert provider_plugin_refusal(governance, name) is None
    write(workspace / ".pinfold/policy.toml", "plugins.allow = []")
    assert "does not allow the plug-in" in provider_plugin_refusal(governance, name)


async def test_a_session_refuses_a_plug_ins_provider_that_its_own_policy_does_not_allow(workspace, home):
    grant = write(home / "grant.toml", ALLOW)
    provider = pinfold.open_provider("parrot", None, None, workspace=workspace, policy=grant)
    async with pinfold.Session(workspace) as session:
        with pytest.raises(pinfold.ConfigError, match="no policy allows the plug-in"):
            await session.run("Hello", provider=provider)


def test_the_command_line_uses_a_plug_ins_provider_and_tools(cli, site, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(site))
    listed = json.loads(cli("provider", "list", "--json").stdout)[-1]
    assert listed["name"] == "parrot" and "no policy allows" in listed["error"]
    write(tmp_path / os.environ["PINFOLD_HOME"] / "policy.toml", ALLOW).parent.chmod(0o700)
    done = cli("exec", "--provider", "parrot", "quiet please")
    assert (done.returncode, done.stdout) == (0, "QUIET PLEASE\n"), done.stderr


async def test_a_job_uses_a_plug_ins_provider(workspace):
    job = jobs.submit(workspace, ALLOW, prompt="later please", provider="parrot")
    await jobs.work()
    assert (jobs.state(job), jobs.results(job)) == ("succeeded", ["LATER PLEASE"])


async def test_a_job_fails_if_its_plug_in_has_moved_to_another_server(workspace, monkeypatch):
    monkeypatch.setenv("PARROT_URL", "http://127.0.0.1:1")
    job = jobs.submit(workspace, ALLOW, prompt="hi", provider="parrot")
    monkeypatch.setenv("PARROT_URL", "http://127.0.0.1:2")
    await jobs.work()
    assert jobs.state(job) == "failed" and "is now at http://127.0.0.1:2" in operations.show(job)["reason"]


def test_a_definition_that_forbids_a_plug_in_keeps_its_provider_from_being_imported(workspace, home):
    agent = write(home / "plain.toml", 'schema = "pinfold.agent/v1"\nid = "acme.plain@1"\nplugins.allow = []')
    with pytest.raises(pinfold.ConfigError, match=r"the provider parrot is refused: .*does not allow the plug-in"):
        jobs.submit(workspace, ALLOW, prompt="hi", provider="parrot", agent=str(agent))
    assert "acme_plug" not in sys.modules


async def test_a_workflow_job_uses_a_plug_ins_provider(workspace, home):
    body = "return (await (await run.agents.open('a')).prompt('soon please')).require()"
    file, grant = workflows.save(workspace, body, declared="on='built'"), write(home / "grant.toml", ALLOW)
    provider = pinfold.open_provider("parrot", "http://127.0.0.1:1", None, workspace=workspace, policy=grant)
    start_on_event([file], "built", None, workspace=workspace, policies=[grant], key="k", taint=[], model=provider)
    await jobs.work()
    assert [each["result"] for each in workflows.records()] == ["SOON PLEASE"]


@pytest.mark.parametrize("names_it", [True, False])
async def test_a_durable_child_uses_a_plug_ins_provider(workspace, home, names_it):
    night = define("night", 'provider = "parrot"' * names_it, lifetime="durable")
    grant = write(home / "grant.toml", ALLOW)
    provider = pinfold.open_provider("parrot", None, None, workspace=workspace, policy=grant)
    async with pinfold.Session(workspace, grant, agent=define("boss", role="coordinator")) as parent:
        await parent.run(f"start {night}", provider=provider)
    (job,) = operations.list_jobs()
    await jobs.work()
    assert (jobs.state(job["id"]), jobs.results(job["id"])) == ("succeeded", ["TONIGHT"])
