"""Every command line in the manual is typed into a shell, from its page, or is listed in NOT_RUN with the reason.

A page has one scene, which supplies what the page takes for granted and checks what each line did. A line runs only
when its scene asks for it, so a new one fails here before it can install something or reach a host.
"""

import asyncio
import contextlib
import functools
import json
import re
import shutil
from pathlib import Path

import httpx
import pytest

import pinfold
from support import docs, mcp_probe
from support.agent_clis import AGENTS, AgentModel
from support.fleet import NO_SERVER, Origin, Temporal, find_temporal, free_port, wait_for
from support.model_server import ModelServer
from support.reader import Reader, matches
from support.telegram import TOKEN, BotApi
from support.witness_host import Host

INSTALLS = "installs packages"
IN_THE_GUEST = "changes the host as root; scripts/test-vm types it into its guest, from the page"
# The page, how the first line starts, the number of lines, and why they do not run.
NOT_RUN = [
    ("CONTRIBUTING.md", "uv pip compile", 1, "asks a package index, and rewrites the lock file"),
    ("CONTRIBUTING.md", "PATH=", 1, "records a release in the checkout"),
    ("README.md", "scripts/demo", 1, f"{INSTALLS}; test_exec.py runs the demo itself"),
    ("README.md", "scripts/test", 1, "is this suite"),
    ("README.md", "sudo apt install", 2, INSTALLS),
    ("docs/administration.md", "apt-get install -y bubblewrap", 4, IN_THE_GUEST),
    ("docs/administration.md", "groupadd agents", 7, IN_THE_GUEST),
    ("docs/administration.md", "cat > /etc/pinfold/policy.toml", 2, IN_THE_GUEST),
    ("docs/administration.md", "mkdir project", 3, "needs the installed service; scripts/test-vm types it too"),
    ("docs/administration.md", "apt-get install -y python3-bpfcc", 5, IN_THE_GUEST),
    ("docs/browser.md", "pip install", 2, INSTALLS),
    ("docs/console.md", "pip install", 1, INSTALLS),
    ("docs/dod.md", "sudo mkdir", 3, "needs sudo and the host's cgroups; tests/dod does the same in its own"),
    ("docs/fuzzing.md", "scripts/fuzz", 3, "installs atheris"),
    ("docs/fuzzing.md", ".venv/bin/pytest", 1, "is part of this suite"),
    ("docs/mutation.md", "sudo scripts/mutate", 3, "needs sudo, and ten minutes"),
    ("docs/mutation.md", "scripts/mutate", 1, "reports on those runs"),
    ("docs/providers.md", "PINFOLD_TEST_MODEL_URL=", 1, "needs a real model"),
    ("docs/secrets.md", "head -c 32", 1, "needs root, and the host's systemd key"),
    ("docs/tui.md", "pip install", 1, INSTALLS),
    ("docs/units.md", "mkdir -p /etc/credstore", 4, "needs root and systemd; tests/vm gives a unit its key that way"),
    ("docs/witness.md", "sudo usermod", 1, "changes the host's accounts"),
]
SCENES = {}
KEY = "dummy-key-0123456789"
TRIAL = ("echo", {"word": "ping"})
COMMIT = "git init -qb main && git add . && git commit -qm First"


def scene(page):
    def register(test):
        @functools.wraps(test)
        def whole(reader, **fixtures):
            test(reader, **fixtures)
            assert [each.line for each in reader.left] == [], "type these in the page's scene, or list them in NOT_RUN"

        SCENES[page] = pytest.mark.exhaustive(whole)
        return whole

    return register


def to_run(page):
    lines = [each for block in docs.blocks("sh", "console", pages=[docs.ROOT / page]) for each in docs.typed(block)]
    for _, start, count, _ in (each for each in NOT_RUN if each[0] == page):
        first = next((at for at, each in enumerate(lines) if each.line.startswith(start)), len(lines))
        listed = lines[first : first + count]
        assert len(listed) == count and listed[0].block == listed[-1].block, f"NOT_RUN is out of date: {page}, {start}"
        del lines[first : first + count]
    return lines


def test_every_page_with_a_line_to_run_has_a_scene():
    pages = {str(page.relative_to(docs.ROOT)) for page in docs.PAGES} | {page for page, *_ in NOT_RUN}
    assert {page for page in pages if to_run(page)} == SCENES.keys()


def test_a_reader_notices_a_failure_other_output_and_a_line_that_has_changed(workspace):
    text = "$ n=1\n$ seq $n 3\n1\n...\n$ echo 2\n3\n$ false | cat\n$ echo here"
    reader = Reader("page", docs.typed(docs.Block(docs.ROOT, 1, "console", text)), workspace)
    assert (reader.types("n="), reader.types("seq")) == ("", "1\n2\n3\n")
    for start, swap in (("echo", None), ("false", None), ("echo", {"there": "here"}), ("seq", None)):
        with pytest.raises(AssertionError):
            reader.types(start, swap)
    assert not matches(["1"], "1\n2\n")


@pytest.fixture
def model():
    """It says "Done." once its steps are used up."""

    class Model(ModelServer):
        def answer(self, request, tokens):
            self.steps = self.steps or ["Done."]
            return super().answer(request, tokens)

    with Model() as server:
        yield server


@pytest.fixture
def reader(request, home, model, monkeypatch):
    """In ~/project, where both protocols lead to the scripted model."""
    (page,) = (page for page, test in SCENES.items() if test is request.function)
    monkeypatch.delenv("PINFOLD_HOME")  # the pages show the usual folders, and these are in the scratch home
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    (project := home / "project").mkdir()
    (project / "README.md").write_text("A project.\n")
    (project / "Makefile").write_text("test:\n\t@echo tests pass\n")
    (project / "key.txt").write_text(KEY)
    return Reader(page, to_run(page), project)


@pytest.fixture
def host(missing):
    """Ordinary accounts, and an /etc and a /var/lib that only this test sees."""
    with contextlib.closing(Host(missing)) as host:
        yield host


def configure(reader, name, text):
    return reader.save(reader.home / ".config/pinfold" / name, text)


def write(path, content="new\n"):
    return "fs.write", {"path": path, "content": content}


def shell(command):
    return "shell.exec", {"command": command}


def first(reader, command):
    return json.loads(reader.shell(f"pinfold {command} --json"))[0]


def onboard(terminal, model):
    model.steps = [TRIAL]
    for question, answer in {"Number": 4, "URL": model.url, "API key": "", "Contact": "", "or name": ""}.items():
        terminal.expect(question)
        terminal.type(f"{answer}\n")


def talk(terminal):
    terminal.expect("F1 lists")
    terminal.type("hello\r")
    terminal.expect("Done.")


@scene("README.md")
def test_readme(reader, model):
    assert "bubblewrap" in reader.types("pinfold doctor")
    reader.types("export", {"...": KEY})
    reader.types("cd", {"your-project": reader.folder})
    with reader.starts("pinfold  ") as terminal:
        talk(terminal)
    assert "Done." in reader.types("pinfold exec") and model.requests[-1].headers["x-api-key"] == KEY
    assert reader.types("pinfold sandbox") == "tests pass\n"
    assert "fix the failing test" in reader.types("pinfold audit show")

    configure(reader, "policy.toml", reader.example("toml"))
    (explain,) = (span for span in docs.spans(docs.ROOT / "README.md") if span.startswith("pinfold policy explain"))
    assert reader.shell(explain).startswith('deny\n  rule:     shell.deny "git push --force"')


@scene("docs/agents.md")
def test_agents(reader, model):
    assert "Done." in reader.types("pinfold exec")
    reader.shell(f"{COMMIT} && echo More. >> README.md")
    assert '"text": "Done."' in reader.types("git diff")
    assert "+More." in model.requests[-1].text and model.requests[-1].tools == ["fs_read", "fs_search"]

    model.steps = [("fs.list", {})]
    reader.shell("pinfold exec --max-turns 1 'Look around.'", code=3)
    stopped = {"ID": first(reader, "session list")["id"][:6]}
    assert stopped["ID"] in reader.types("pinfold session list")
    assert "Look around." in reader.types("pinfold session show", stopped)
    assert "Done." in reader.types("pinfold session resume", stopped)
    reader.types("pinfold session resume", stopped)
    assert re.search("Look around.*Done.*PROMPT", model.requests[-1].text)


@scene("docs/audit.md")
def test_audit(reader):
    reader.shell("pinfold sandbox -- su", code=126)
    assert re.search("deny.*su", reader.types("pinfold audit show"))
    assert re.match("From Tue .* until Wed ", reader.types("pinfold audit report"))
    assert "Verified" in reader.types("pinfold audit verify")
    reader.types("pinfold audit key")
    reader.types("pinfold audit export")
    reader.shell("export PINFOLD_HOME=~/auditor")
    assert "Verified" in reader.types("pinfold audit verify --key")


@scene("docs/children.md")
def test_children(reader, model):
    reader.types("pinfold exec --mode explore")
    assert "fs_read" in model.requests[-1].tools and "fs_write" not in model.requests[-1].tools
    model.steps = [
        ("agent.spawn", {"agent": "explorer", "task": "Map it."}),
        '{"summary": "One package.", "findings": []}',
    ]
    reader.types("pinfold exec")
    assert "One package." in model.requests[-1].results[0]


@scene("docs/console.md")
def test_console(reader):
    reader.shell("export BROWSER='curl -so opened.html %s'")
    with reader.starts("pinfold web", {"--open": f"--open --port {free_port()}"}) as terminal:
        terminal.expect("#token=")
        wait_for(lambda: [page for page in reader.folder.glob("opened.html") if "#token=" in page.read_text()], 60)
    without_ssh = {"ssh -t -L 8400:/home/alice/console.sock server ": "", "/home/alice": reader.home}
    with reader.starts("ssh", without_ssh) as terminal:
        terminal.expect("#token=")
        assert "<title>Pinfold" in reader.shell("curl -sS --unix-socket ~/console.sock http://localhost:8400/")


@scene("docs/definitions.md")
def test_definitions(reader, model):
    reader.save("docs.toml", reader.example("toml"))
    assert "acme.agent.docs@1" in reader.types("pinfold agent check")
    assert "fs.edit" in reader.types("pinfold agent show")
    reader.types("pinfold exec")
    reader.types("pinfold agent build")
    assert "explorer" in reader.types("pinfold agent list")
    assert json.loads(reader.types("./docs-agent --manifest"))["id"] == "acme.agent.docs@1"
    reader.types("./docs-agent --max-tokens")
    assert ["Change only what" in each.text and "A project." in each.text for each in model.requests] == [True] * 2


@scene("docs/fleet.md")
def test_fleet(reader, model, tmp_path, missing):
    if not find_temporal():
        missing(NO_SERVER)
    worker = "PINFOLD_HOME=~/worker"
    with Temporal(tmp_path) as server, Origin(tmp_path) as origin:
        settings = reader.example("toml").replace("temporal.example.org:7233", server.address)
        assert server.address in settings
        for folder in (".config/pinfold", "worker"):
            reader.save(reader.home / folder / "fleet.toml", settings.replace('"agents"', '"other"'))
        reader.shell(f"pinfold secret set temporal < key.txt; {worker} pinfold secret set temporal < key.txt")
        alice, build = reader.shell(f"pinfold fleet key; {worker} pinfold fleet key").split()
        reader.types("pinfold fleet enroll alice", {"ed25519:…": alice, "pinfold": f"{worker} pinfold"})
        reader.types("pinfold fleet enroll build-1", {"ed25519:…": build})
        policy = reader.example("toml", 1).replace("git.example.org", origin.address)
        reader.save(reader.home / "worker/policy.toml", policy)

        model.steps = [write("README", "fixed\n")]
        job = reader.types("pinfold jobs submit", {"https://git.example.org/app.git": origin.url}).strip()
        wait_for(lambda: job in reader.shell("pinfold jobs list"), 60)
        reader.shell(f"{worker} pinfold jobs work --until-idle")
        assert re.search(rf"{job} +succeeded +build-1", reader.types("pinfold jobs list"))
        reader.shell(f"git clone -q {origin.source} ~/app && cd ~/app")
        assert "-one\n+fixed\n" in reader.types("pinfold changes show", {"ID": job})
        reader.types("pinfold changes apply", {"ID": job})
    assert (reader.folder / "README").read_text() == "fixed\n"


@scene("docs/hook.md")
def test_hook(reader):
    reader.save("team.toml", 'shell.deny = ["git push"]')
    settings = reader.save(reader.home / ".claude/settings.json", '{"theme": "dark"}')
    reader.types("pinfold hook claude --install")
    reader.types("pinfold hook claude --install --policy")
    installed = json.loads(settings.read_text())
    assert installed["theme"] == "dark"
    assert json.loads(reader.types("pinfold hook claude --print"))["hooks"].keys() == installed["hooks"].keys()
    ((hook,),) = (each["hooks"] for each in installed["hooks"]["PreToolUse"])
    call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "git push"}}
    event = json.dumps({**call, "session_id": "s", "cwd": str(reader.folder)})
    assert '"deny"' in reader.shell(hook["command"], input=event)
    assert re.search("deny.*git push", reader.types("pinfold audit show"))


@scene("docs/jobs.md")
def test_jobs(reader, model):
    model.steps = [write(".env")]
    agent, command = reader.types("pinfold jobs submit").strip(), reader.types("pinfold jobs submit").strip()
    configure(reader, "policy.toml", 'write.ask = [".env"]')
    worked = reader.types("pinfold jobs work")
    assert f"{agent} parked" in worked and f"{command} succeeded" in worked
    request = first(reader, "approvals list")["id"]
    assert request in reader.types("pinfold approvals list")
    reader.types("pinfold approvals approve", {"ID": request})
    assert f"{agent} succeeded" in reader.shell("pinfold jobs work --until-idle")
    assert (reader.folder / ".env").exists()


@scene("docs/knowledge.md")
def test_knowledge(reader):
    reader.save("deploy.md", "Keep the last build for a rollback.\n")
    reader.types("pinfold knowledge write")
    assert "handbook/deploy" in reader.types("pinfold knowledge search")


@scene("docs/mcp.md")
def test_mcp(reader, model):
    with reader.starts("pinfold mcp serve", {"8765": (port := free_port())}):
        assert httpx.post(f"http://127.0.0.1:{port}/mcp").status_code == 401

    reader.save("reviewer.toml", docs.example("docs/definitions.md", "toml"))
    reader.types("pinfold agent build")
    with reader.starts("./reviewer") as terminal:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        call = {"name": "prompt", "arguments": {"prompt": "Review it."}}
        for method, params, reply in (("initialize", hello, "serverInfo"), ("tools/call", call, "Done.")):
            terminal.type(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}) + "\n")
            terminal.expect(reply)

    shutil.copy(mcp_probe.__file__, reader.folder / "server.py")
    reader.types("pinfold mcp add files", {"npx -y @modelcontextprotocol/server-filesystem": "python3 server.py"})
    reader.types("pinfold secret set")
    reader.types("pinfold mcp add tracker", {"https://tracker.example.org": model.url})
    assert "echo" in reader.types("pinfold mcp tools")
    assert re.search(r"(?s)files.*tracker", reader.types("pinfold mcp list"))
    reader.types("pinfold mcp remove")
    assert [each["name"] for each in json.loads(reader.shell("pinfold mcp list --json"))] == ["tracker"]


@scene("docs/plans.md")
def test_plans(reader, model):
    reader.save("plan.toml", reader.example("toml"))
    reader.save("invoice.py", "total = 1.004\n")
    reader.save("docs/totals.md", "")
    reader.save("tests/test_it.py", "from invoice import total\n\ndef test_total():\n    assert total == 1\n")
    reader.save("pytest.ini", "[pytest]\npythonpath = .\naddopts = --disable-plugin-autoload\n")
    model.steps = [write("invoice.py", "total = round(1.004, 2)\n"), "Fixed.", write("docs/totals.md", "We round.\n")]
    reader.types("id=")
    reader.types("pinfold plan run")
    assert (reader.folder / "docs/totals.md").read_text() == "We round.\n"
    step = {"id": "split", "task": "Split it.", "scope": ["invoice.py"], "verify": ["true"]}
    model.steps = [("plan.create", {"goal": "Split invoice.py", "steps": [step]})]
    reader.types("pinfold exec")
    assert "Split invoice.py" in reader.shell("pinfold plan list")


@scene("docs/policy-diff.md")
def test_policy_diff(reader):
    reader.save("old.toml", '[shell]\nallow = ["git"]\ndeny = ["git clean", "git push --force"]')
    reader.save("new.toml", '[shell]\nallow = ["git"]\ndeny = ["git clean"]')
    reader.types("pinfold policy diff", code=1)
    assert reader.types("pinfold policy explain").startswith("allow\n")
    reader.shell(f"cp new.toml team.toml && {COMMIT} && git update-ref refs/remotes/origin/main HEAD")
    reader.shell("cp old.toml team.toml")
    reader.types("git show", {"/tmp/before": "~/before"})
    assert "wider:" not in reader.types("pinfold policy diff", {"/tmp/before": "~/before"})


@scene("docs/policy-tools.md")
def test_policy_tools(reader, model):
    data = reader.save(reader.home / "data/rows.csv", "1,2")
    steps = [shell("make test"), ("fs.read", {"path": str(data)})]
    model.steps = list(steps)
    reader.shell("pinfold exec Go.")
    assert "1,2" not in model.requests[-1].results[-1]
    reader.save("new.toml", 'shell.deny = ["make"]')
    assert "make test" in reader.types("pinfold policy replay", code=1)
    reader.types("pinfold policy learn")
    model.steps = list(steps)
    reader.types("pinfold exec")
    assert "1,2" in model.requests[-1].results[-1]

    reader.save(".claude/settings.json", '{"permissions": {"deny": ["Bash(git push:*)"]}}')
    reader.types("pinfold policy import")
    assert reader.shell("pinfold policy explain --policy ~/imported.toml shell 'git push'").startswith("deny\n")


@scene("docs/profiles.md")
def test_profiles(reader, missing):
    if not (AGENTS / "claude").exists():
        missing("Claude Code and Codex are not installed; run scripts/setup --tests")
    with AgentModel("cat README.md") as api:
        urls = f"ANTHROPIC_BASE_URL={api.url} OPENAI_BASE_URL={api.url}/v1"
        reader.shell(f"export PATH={AGENTS}:$PATH {urls} OPENAI_API_KEY={KEY} && {COMMIT}")
        reader.types("pinfold secret set")
        assert "All done." in reader.types("pinfold sandbox --profile claude", input="Fix the failing test")
        assert any("A project." in each.text and each.headers.get("x-api-key") == KEY for each in api.requests)
        assert "All done." in reader.types("pinfold sandbox --profile codex")
        assert api.requests[-1].path == "/v1/responses" and "A project." in api.requests[-1].text


@scene("docs/providers.md")
def test_providers(reader, model):
    with reader.starts("pinfold onboard") as terminal:
        onboard(terminal, model)
        assert terminal.finish() == 0
    config = reader.home / ".config/pinfold/config.toml"
    assert model.url in config.read_text()
    config.unlink()
    reader.types("export", {"...": KEY})
    reader.types("pinfold exec")
    assert model.requests[-1].headers["x-api-key"] == KEY
    reader.types("pinfold exec --base-url", {"http://localhost:11434": model.url})
    assert model.requests[-1].body["model"] == "qwen3" and KEY not in str(model.requests[-1].headers)
    assert "anthropic" in reader.types("pinfold provider list")
    model.steps = [TRIAL]
    assert "test-model" in reader.types("pinfold provider scan")

    reader.save("script.json", reader.example("json"))
    assert re.search(r"(?s)fs\.read.*Done\.", reader.types("pinfold exec --provider scripted"))


@scene("docs/queries.md")
def test_queries(reader):
    reviewer = pinfold.Agent("review", "You review.", provider=pinfold.ScriptedProvider(["Looks fine."]))
    builder = pinfold.Agent("build", "You build.", provider=pinfold.ScriptedProvider([]))  # so its task fails

    async def night():
        async with pinfold.Crew("nightly", [reviewer, builder], workspace=reader.folder) as crew:
            crew.add("review", "Review it")
            crew.add("build", "Build it")
            crew.emit("alarm", {})
            await crew.run()

    asyncio.run(night())
    assert "Review it" in reader.types("pinfold query review")
    assert "Build it" in (failed := reader.types("pinfold query 'task.status")) and "Review it" not in failed
    assert [each["name"] for each in json.loads(reader.types("pinfold query --json"))] == ["alarm"]
    assert "Looks fine." in reader.types("pinfold query --find results")


@scene("docs/secrets.md")
def test_secrets(reader, model):
    reader.types("gh auth token", {"gh auth token": "echo dummy-token-0123"})
    assert "github" in reader.shell("pinfold secret list")
    reader.types("pinfold secret set anthropic", input=KEY)
    reader.types("pinfold config set")
    reader.shell(f"pinfold config set providers.anthropic.base_url {model.url} && pinfold exec Go.")
    assert model.requests[-1].headers["x-api-key"] == KEY


@scene("docs/service.md")
def test_service(reader, host):
    reader.logs_in(host, "alice")
    reader.shell("printf 'test:\\n\\t@echo tests pass\\n' > Makefile")
    with reader.starts("pinfold serve"):
        wait_for((socket := reader.home / "pinfold.sock").exists, 60)
        reader.types("export")
        swap = {"/run/pinfold/$USER.sock": f"{socket} -sS", "/home/alice/project": reader.folder}
        job = json.loads(reader.types("curl", swap))
        assert reader.shell(f"pinfold jobs logs --follow {job['id']}") == "tests pass\n"


@scene("docs/staging.md")
def test_staging(reader, model):
    model.steps = [[write("src/parser/lexer.py"), write("NEWS")]]
    changed = [reader.folder / "src/parser/lexer.py", reader.folder / "NEWS"]
    reader.types("pinfold exec")
    assert "diff --git a/NEWS b/NEWS" in reader.types("pinfold changes show")
    assert [*map(Path.exists, changed)] == [False, False]
    reader.types("pinfold changes apply src")
    assert [*map(Path.exists, changed)] == [True, False]
    reader.types("pinfold changes apply")
    assert [*map(Path.exists, changed)] == [True, True]


@scene("docs/taint.md")
def test_taint(reader, model):
    reader.save("policy.toml", reader.example("toml"))
    reader.types("pinfold policy explain")

    site = model.url.removeprefix("http://")
    grant = 'write.allow = [{ match = "/shared/team", after_taint = true }]'
    configure(reader, "policy.toml", f'net.allow = ["{site}"]\nnet.outside = ["{site}"]\n{grant}')
    configure(reader, "agents/notes.toml", docs.example("docs/trees.md", "toml"))
    model.steps = [("web.fetch", {"url": f"{model.url}/v1/models"}), write("/shared/team/notes.md")]
    reader.shell("pinfold exec --agent notes Go.")
    reader.types("pinfold policy marks", {"example.org:443": site})
    reader.types("pinfold policy marks --clear")
    assert reader.shell("pinfold policy marks --json") == "[]\n"


@scene("docs/telegram.md")
def test_telegram(reader):
    reader.save("token.txt", TOKEN)
    reader.save("policy.toml", "")
    reader.types("pinfold secret set")
    with BotApi() as api, reader.starts("pinfold gateway --policy", {"gateway": f"gateway --telegram-url {api.url}"}):
        wait_for(lambda: api.calls, 60)
        said = reader.types("pinfold gateway pair")
        api.say(123456789, re.search(r"(?m)^\S+$", said)[0])
        wait_for(lambda: api.sent, 60)
        assert "123456789" in reader.types("pinfold gateway list")
        reader.types("pinfold gateway unpair")
        assert "123456789" not in reader.shell("pinfold gateway list")


@scene("docs/trees.md")
def test_trees(reader, host):
    (sharing,) = (each.text for each in docs.blocks("toml") if each.text.startswith("[host]"))
    (host.root / "pinfold/trees.toml").write_text(sharing.replace("acme", "approvers").replace("support", "carol"))
    reader.logs_in(host, "root")
    reader.types("sudo pinfold trees create", {"sudo ": "", "acme": "approvers"})
    reader.types("sudo pinfold trees create", {"sudo ": "", "acme/@ann": "approvers/@alice"})
    reader.logs_in(host, "alice")
    for tree in ("approvers/docs", "approvers/@alice/notes"):
        assert reader.shell(f"realpath -e $(pinfold trees path {tree})").startswith("/var/lib/pinfold/trees/")


@scene("docs/tui.md")
def test_tui(reader, model):
    reader.shell("unset ANTHROPIC_BASE_URL OPENAI_BASE_URL")
    with reader.starts("pinfold  ") as terminal:
        onboard(terminal, model)
        talk(terminal)
    reader.shell("for way in input output; do pinfold config set prices.test-model.$way 1; done")
    with reader.starts("pinfold --staged") as terminal:
        talk(terminal)
        assert "staged" in terminal.screen
    with reader.starts("pinfold --resume") as terminal:
        terminal.expect("hello")


@scene("docs/witness.md")
def test_witness(reader, host):
    host.start()
    host.python("alice", "say('for the auditor')")
    reader.logs_in(host, "audrey")
    assert re.match("From Tue .* until Wed ", reader.types("pinfold audit report"))
    assert "alice: verified" in reader.types("pinfold audit verify")
    reader.types("pinfold audit export")
    assert "for the auditor" in (reader.folder / "all.jsonl").read_text()
    reader.shell("cp /var/lib/pinfold-witness/witness.pub .")
    host.stop()
    assert "Verified" in reader.types("pinfold audit verify --key")


@scene("docs/workflows.md")
def test_workflows(reader, model):
    reader.save("review.py", reader.example("python"))
    model.steps = ['{"problems": ["It is slow."]}']
    for start in ("pinfold run review.py --path", "pinfold run review.py --continue", "pinfold logs"):
        assert "It is slow." in reader.types(start)
    assert len(model.requests) == 3  # the continued run reuses the stage, and prompts only the coder again

    reader.save(".pinfold/workflows/triage.py", f"import pinfold\n{reader.example('python', 1)}")
    queued = reader.types("pinfold runs emit")
    assert first(reader, "jobs list")["id"] in queued
    assert "succeeded" in reader.shell("pinfold jobs work --until-idle")
