"""Definitions load, or are refused with a file, a line and a code."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from pinfold.base.errors import ConfigError
from pinfold.cli.agent import command
from pinfold.definitions.compiler import available, compile_agent
from pinfold.definitions.contracts import check_schema, result_faults
from pinfold.definitions.doubts import doubts
from pinfold.definitions.errors import Code
from pinfold.definitions.lowered import addressed, dumps, loads
from pinfold.definitions.roles import ROLES, spawn_refusal
from pinfold_authority.policy import parse_policy
from support.definitions import define, refusal

DOCS = (Path(__file__).parents[2] / "docs/definitions.md").read_text()
RICH = '''instructions = """
Réponds en français.
Cite « files » 🙂."""
[tools]
admitted = ["files", "lookup", "mcp.docs.*"]
forbidden = ["fs.delete"]
[read]
deny = ["données/**", { match = "a\\"b", reason = "tab\\t, del\\u007f, 🙂" }]
[budget]
tokens = 1000
[context]
files = ["/agent/MEMORY.md"]
[workspace.shared]
docs = "acme/docs"
notes = { tree = "acme/notes", write = true }
[knowledge]
read = ["faq"]
write = ["log"]
[result.schema]
type = "object"
required = ["a"]'''


def test_a_definition_lowers_to_tools_ceilings_and_mounts(workspace):
    agent = compile_agent(define(workspace, "a", RICH), str(workspace))
    assert agent.tools == ("fs.edit", "fs.list", "fs.read", "fs.search", "fs.write", "lookup", "mcp.docs.*")
    ((name, text),) = agent.ceilings
    policy = parse_policy(text, name, ceiling=True)
    assert [rule.match for rule in policy.rules] == ["données/**", 'a"b', "fs.delete"]
    assert policy.rules[1].reason == "tab\t, del\x7f, 🙂" and policy.demands.budget == (("tokens", 1000),)
    assert agent.shared == (("docs", "acme/docs", False), ("notes", "acme/notes", True))
    assert agent.knowledge == (("faq", False), ("log", True))
    assert (agent.name, agent.owner, agent.role, agent.context_max_bytes) == ("a", "acme", "worker", 16384)
    assert agent.project == str(workspace) and compile_agent("coder", str(workspace)).project == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_address_ignores_place_marks_and_line_endings(workspace, tmp_path, encoding):
    path, other = define(workspace, "a", RICH), tmp_path / "renamed.toml"
    other.write_bytes(("# comment\n" + path.read_text()).replace("\n", "\r\n").encode(encoding))
    first, second = compile_agent(path, str(workspace)), compile_agent(other, str(tmp_path))
    assert first._replace(files=(), project="") == second._replace(files=(), project="")
    path.write_text(path.read_text().replace("1000", "1001"))
    assert compile_agent(path, str(workspace)).address != first.address


def test_the_stored_form_of_version_1_keeps_loading(workspace):
    agent = compile_agent(define(workspace, "a", RICH), str(workspace))
    assert loads(dumps(agent)) == agent
    assert loads(Path(__file__).with_name("test_definitions_v1.json").read_bytes()).id == "pinfold.agent.explorer@1"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [(b"fs.read", b"fs.reap", "changed"), (b"/v1", b"/v2", "upgrade"), (b"{", b"[", "changed")],
)
def test_a_changed_stored_form_is_refused(workspace, old, new, said):
    with pytest.raises(ConfigError, match=said):
        loads(dumps(compile_agent("coder", str(workspace))).replace(old, new))


@pytest.mark.parametrize(
    ("text", "line", "code", "said"),
    [
        ('role = "worker', 3, "E102", "not valid TOML"),
        ('instuctions = "x"', 3, "E104", 'did you mean "instructions"'),
        ('[tools]\nadmited = ["files"]', 4, "E104", 'did you mean "admitted"'),
        ('[tools]\nrole = "lead"', 4, "E104", "move it above"),
        ('[net]\nalow = ["a.org"]', 4, "E104", 'did you mean "allow"'),
        ('role = "king"', 3, "E105", "no role"),
        ("role = []", 3, "E105", "no role"),
        ("tools = 3", 3, "E105", "must be a table"),
        ("spawn_depth = true", 3, "E105", "whole number"),
        ('extends = ["a"]', 3, "E105", "takes text"),
        ("[context]\nmax_bytes = 1023", 4, "E105", "1024 to 262144"),
        (f"[context]\nfiles = {[str(n) for n in range(21)]}", 4, "E105", "20 at most"),
        ('[[credential]]\nsecret = "x"', 3, "E107", "grants nothing"),
        ('[tools]\nforbidden = [\n"web",\n"shel"]', 6, "E108", 'did you mean "shell"'),
        ('[tools]\nadmitted = ["fs.raed"]', 4, "E108", "fs.read"),
        ('[tools]\nforbidden = ["shell_exec"]', 4, "E108", "shell.exec"),
        ('[read]\ndeny = [\n"a",\n"b?"]', 6, "E109", "use *"),
        ("read = 2020-01-01", 3, "E109", "must be a table"),
        ("[budget]\ntokens = -1", 4, "E109", "budget.tokens"),
        ('[result]\nschema = { type = "thing" }', 4, "E110", "$.type"),
        ('[result]\nschema = { "$ref" = "other.json" }', 4, "E110", "nothing is fetched"),
        ('[result]\nschema = "acme.result.none@1"', 4, "E110", "no result schema"),
        ('[result]\nschema = "../x"', 4, "E110", "an id such as"),
        ('[workspace.shared]\nx = "../x"', 4, "E111", "../x"),
        ('[workspace.shared]\n"../x" = "acme/x"', 4, "E111", "../x"),
        ('[knowledge]\nread = ["a/b"]', 4, "E111", "a/b"),
        ('extends = "codr"', 3, "E201", 'did you mean "coder"'),
        ('mixins = ["gone.toml"]', 3, "E201", "no file"),
        ('extends = "a.toml"', 3, "E202", "a.toml -> a.toml"),
        ('[workspace.shared]\nours = "acme/x"\ntheirs = "other/x"', 5, "E204", "other/x"),
        ('role = "observer"\nspawn_depth = 1', 4, "E306", "its role"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_code(workspace, text, line, code, said):
    error = refusal(path := define(workspace, "a", text), workspace)
    assert str(error).startswith(f"{path}:{line}: {code} ") and said in str(error) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b'schema = "pinfold.agent/v2"', "E103"),
        (b"", "E103"),
        (b'schema = "pinfold.agent/v1"', "E106"),
        (b'schema = "pinfold.agent/v1"\nid = "../x@1"', "E105"),
        (b'schema = "caf\xe9"', "E101"),
        (b"a" + b".a" * 2000 + b" = 1", "E102"),
    ],
)
def test_a_file_that_is_no_definition_is_refused(workspace, content, code):
    (workspace / "a.toml").write_bytes(content)
    assert refusal(workspace / "a.toml", workspace).code == code


def test_a_cycle_is_spelled_out(workspace):
    define(workspace, "b", 'extends = "acme.agent.a@1"')
    assert "a.toml -> b.toml -> a.toml" in str(refusal(define(workspace, "a", 'extends = "b.toml"'), workspace))


def test_the_shipped_agents_compile_with_sound_result_schemas(workspace):
    listed = available(str(workspace))
    assert {each.name for each in listed} == {"explorer", "planner", "coder", "reviewer", "researcher"}
    for each in listed:
        agent = compile_agent(each.id, str(workspace))
        assert agent == compile_agent(each.name, str(workspace))
        if each.name != "coder":
            check_schema(agent.result_schema)
            assert ("write", "deny") in parse_policy(agent.ceilings[0][1], "").defaults


def test_a_result_schema_is_found_by_id_beside_the_definition(workspace):
    (workspace / "acme.result.n@1.json").write_text('\ufeff{"type": "integer"}')
    agent = compile_agent(define(workspace, "a", 'result.schema = "acme.result.n@1"'), str(workspace))
    assert str(workspace / "acme.result.n@1.json") in agent.files
    assert result_faults(agent.result_schema, 3) == []
    assert result_faults(agent.result_schema, "3") == ["$: '3' is not of type 'integer'"]


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert "does not hold" in result_faults({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s"}, 1)[0]
        with pytest.raises(BlockingIOError):
            server.accept()


def test_roles_fix_who_starts_whom(workspace):
    coder = compile_agent("coder", str(workspace))

    def started_by(parent, **fields):
        return [role for role in ROLES if not spawn_refusal(parent, addressed(coder._replace(role=role, **fields)))]

    assert started_by("lead", lifetime="durable") == ["coordinator", "worker", "observer"]
    assert started_by("worker") == ["worker", "observer"]
    assert started_by("worker", lifetime="durable") == started_by("observer") == started_by("unknown") == []


def test_the_docs_list_every_code_and_their_example_compiles(workspace):
    assert set(re.findall(r"^\| (E\d+) ", DOCS, re.MULTILINE)) == set(Code)
    (workspace / "a.toml").write_text(re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL)[0])
    assert compile_agent(workspace / "a.toml", str(workspace)).tools


def test_list_show_and_check(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    path = define(workspace / ".pinfold/agents", "mine", 'description = "\\u001b[2J"\nnet.allow = ["a.org"]')
    shutil.copy(define(workspace, "broken", "x = 1"), path.parent)

    def run(*arguments):
        return CliRunner().invoke(command, arguments)

    assert re.search(r"mine .* project +\\x1b", run("list").output) and "broken.toml:3: E104" in run("list").output
    assert "\x1b" not in run("show", "mine").output and '"a.org"' in run("show", "mine").output
    address = json.loads(run("show", "--json", "mine").stdout)["address"]
    assert address in run("check", "mine").output and 'default = "deny"' in run("check", "mine").output
    refused = run("check", "--json", "broken.toml")
    assert (refused.exit_code, json.loads(refused.stdout)["error"]["line"]) == (2, 3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('tools.admitted = ["files"]\nknowledge.read = ["faq"]', "add knowledge to tools.admitted"),
        ('tools.forbidden = ["files"]\ncontext.files = ["A.md"]', "read by fs.read"),
        ('write.default = "deny"\nworkspace.shared.t = {tree = "acme/t", write = true}', "keeps it from /shared/t;"),
        ('extends = "explorer"\ncontext.files = ["/agent/MEMORY.md"]', "keeps it from /agent/MEMORY.md;"),
        ('read = {default = "deny", allow = ["src"]}\ncontext.files = ["src/a", "A.md"]', "/A.md; to read there"),
        ('context.files = ["/shared/docs/A.md"]', "in no tree that it mounts"),
        ('write = {default = "deny", allow = ["/shared/t/a"]}\nworkspace.shared.t = {tree = "acme", write = true}', ""),
        ('knowledge.read = ["faq"]\nworkspace.shared.t = "acme"\ncontext.files = ["/shared/t/a", "/agent/b"]', ""),
    ],
)
def test_check_notes_what_a_definition_names_and_cannot_use(workspace, text, said):
    notes = [*doubts(compile_agent(define(workspace, "a", text), str(workspace)), str(workspace))]
    assert [said in each for each in notes] == ([True] if said else []), notes
