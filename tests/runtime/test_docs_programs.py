"""The manual's Python names only the public interface, and its programs run, with a model on loopback."""

import ast
import asyncio
import builtins
import inspect
import json
import sys
import types

import pytest

import pinfold
from pinfold.settings import locations
from support import docs
from support.model_server import ModelServer

BLOCKS = docs.blocks("python")
# What the pages call an open session and a crew, also where a fragment does not show them being made.
USUAL_NAMES = {"session": pinfold.Session, "crew": pinfold.Crew}


def compiled(text, name="example"):
    return compile(text, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def member(node):
    """The thing of ours that an expression such as `pinfold.Session` or `session.run` names, or None."""
    match node:
        case ast.Attribute(attr=name) if name.startswith("_") and not name.endswith("__"):
            raise LookupError(f"{name} is private")
        case ast.Attribute(ast.Name("pinfold"), name):
            if name not in pinfold.__all__:
                raise LookupError(f"pinfold.{name} is not public")
            return getattr(pinfold, name)
        case ast.Attribute(ast.Name(owner), name) if owner in USUAL_NAMES:
            if not hasattr(USUAL_NAMES[owner], name):
                raise LookupError(f"a {owner} has no {name}")
            found = getattr(USUAL_NAMES[owner], name)
            return types.MethodType(found, owner) if inspect.isfunction(found) else found
    return None


def check_names(text):
    compiled(text)
    for node in ast.walk(ast.parse(text)):
        member(node)
        match node:
            case ast.Import(names) if any(each.name.startswith(("pinfold.", "pinfold_")) for each in names):
                raise LookupError("only the package pinfold is public")
            case ast.ImportFrom(module, names) if module.startswith("pinfold"):
                if module != "pinfold" or {each.name for each in names} - set(pinfold.__all__):
                    raise LookupError(f"that import from {module} is not public")
            case ast.Call(function, arguments, keywords) if inspect.isroutine(called := member(function)) or (
                inspect.isclass(called) and not issubclass(called, Exception)
            ):
                inspect.signature(called).bind(*arguments, **{each.arg: each for each in keywords if each.arg})


def with_earlier(block):
    """A page's later examples may use what its earlier ones define. Those that need nothing stand alone."""
    earlier = [each.text for each in BLOCKS if each.page == block.page and each.line < block.line]
    return "\n".join([*earlier, block.text]) if undefined(block.text) else block.text


def undefined(text):
    used, defined = set(), {"pinfold", *vars(builtins)}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else defined).add(node.id)
        elif isinstance(node, ast.arg):
            defined.add(node.arg)
        elif name := getattr(node, "asname", None) or getattr(node, "name", None):
            defined.add(name)
    return used - defined


def run(text, monkeypatch, **names):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    vars(module).update(pinfold=pinfold, **names)
    if inspect.iscoroutine(pending := eval(compiled(text), vars(module))):
        asyncio.run(pending)
    return vars(module)


def records(kind):
    log = locations.state_path() / "audit/log.jsonl"
    return [
        each for each in map(json.loads, log.read_text().splitlines() if log.exists() else ()) if each["type"] == kind
    ]


@pytest.fixture
def model(workspace, monkeypatch):
    """The model that an example finds configured. It gives each task the result that the task asks for."""

    def answer(request):
        for tool in request.body.get("tools", ()):
            if tool["function"]["name"] == "finish" and not request.results and "steps" in request.text:
                return "finish", {"result": {"steps": ["Round it."]}}
        return "Done."

    monkeypatch.chdir(workspace)
    with ModelServer([answer] * 20) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_an_example_compiles_and_uses_the_public_interface_rightly(block):
    check_names(block.text)


@pytest.mark.parametrize(
    "text",
    [
        "async with pinfold.Session() as session",
        "pinfold.Gate()",
        "from pinfold.gate.gate import Gate",
        "import pinfold_authority",
        "thing._gate",
        "await session.execute('ls')",
        "pinfold.Session(folder='.')",
        "await session.run('Go.', model=model)",
    ],
)
def test_a_wrong_example_is_noticed(text):
    with pytest.raises((SyntaxError, LookupError, TypeError)):
        check_names(text)


@pytest.mark.parametrize(
    "block", [each for each in BLOCKS if not undefined(with_earlier(each)) and each.page.name != "README.md"], ids=str
)
def test_a_whole_program_runs_and_its_agents_finish(block, model, workspace, monkeypatch):
    (workspace / "coder.md").write_text("You write code.")
    for name, test in run(with_earlier(block), monkeypatch).items():
        if name.startswith("test_"):
            asyncio.run(test(workspace))
    assert {each["status"] for each in records("usage")} <= {"finished"}
    assert all(each["ok"] for each in records("outcome")) and all(each["runs"] for each in records("decision"))
    assert bool(records("usage")) == any(call in block.text for call in ("session.run(", "crew.run(", "run_scripted("))


def test_the_crews_example_hands_the_plan_to_the_coder(model, workspace, monkeypatch, capsys):
    (workspace / "coder.md").write_text("You write code.")
    run(docs.example("docs/crews.md", "python"), monkeypatch)
    assert capsys.readouterr().out.split() == ["finished", "['Done.']"]
    assert "Carry out:" in model.requests[-1].text and "Round it." in model.requests[-1].text


def test_a_misspelt_name_does_not_make_a_program_pass_for_a_fragment():
    programs = [block for block in BLOCKS if block.text.startswith("import ")]
    assert programs and [(str(block), undefined(block.text)) for block in programs if undefined(block.text)] == []
    assert undefined("import asyncio\nasync def main(): ...\nasyncio.run(mian())") == {"mian"}


def test_the_own_tool_is_called_within_the_pages_rules(model, workspace, monkeypatch):
    (workspace / "policy.toml").write_text(docs.example("docs/own-tools.md", "toml"))
    calls = [{"to": "rent", "amount": 100}, {"to": "eve", "amount": 100}, {"to": "rent", "amount": 5001}]
    model.steps[:0] = [[("send_money", call) for call in calls]]
    paid = []
    bank = types.SimpleNamespace(pay=lambda *payment: paid.append(payment))
    run(docs.example("docs/own-tools.md", "python"), monkeypatch, bank=bank)
    assert paid == [("rent", 100)]
    assert [each["verdict"] for each in records("decision") if each["tool"] == "send_money"] == ["allow", "ask", "deny"]


def test_the_readmes_python_runs_the_projects_tests(model, workspace, monkeypatch, capsys):
    (workspace / "test_sum.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
    (workspace / "pytest.ini").write_text("[pytest]\naddopts = --disable-plugin-autoload\n")
    run(docs.example("README.md", "python"), monkeypatch)
    printed = capsys.readouterr().out
    assert printed.startswith("allow 0 ") and "1 passed" in printed


async def test_the_readmes_policy_does_what_it_says(workspace, home):
    (datasets := home / "datasets").mkdir()
    (datasets / "rows.csv").write_text("1,2")
    (workspace / "server.pem").write_text("dummy key")
    (policy := home / "policy.toml").write_text(
        docs.example("README.md", "toml").replace("/opt/datasets", str(datasets))
    )
    reads = [f"cat {datasets}/rows.csv", "cat server.pem"]
    async with pinfold.Session(workspace) as session:
        assert [(await session.call("shell.exec", command=line)).ok for line in reads] == [False, True]
    async with pinfold.Session(workspace, policy) as session:
        assert [(await session.call("shell.exec", command=line)).ok for line in reads] == [True, False]
        pushed = await session.call("shell.exec", command="git push -f")
    assert (pushed.verdict, pushed.ran) == ("deny", False) and "others build on this branch" in pushed.reason
