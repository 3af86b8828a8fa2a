"""The schemas for editors agree with the parsers."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest
import tomlkit
from jsonschema import Draft7Validator

from pinfold.definitions.compiler import compile_agent
from pinfold.definitions.errors import DefinitionError
from pinfold.definitions.places import SHIPPED
from pinfold.definitions.shape import KEYS
from pinfold_authority.fields import TOP_LEVEL
from pinfold_authority.policy import PolicyError, parse_policy

ROOT = Path(__file__).parents[2]
POLICY = """version = 1
read = { allow = ["a"], ask = ["b"], deny = ["c"], default = "ask", outside = ["d"] }
write = { allow = [], ask = [], deny = [], default = "ask" }
shell = { allow = [], ask = [], deny = [{ match = "rm", reason = "r", approval = "a" }], default = "ask" }
net = { allow = [], ask = [], deny = [], default = "deny", presets = ["pypi"], outside = ["a.org"] }
env.pass = ["CI"]
limits = { memory = "2G", processes = 5, cpu = 1.5, cpu_time = 9, time = "1m", tmp = 8192, required = true }
devices = { allow = ["/dev/kvm"], deny = [], default = "deny" }
providers = { hosts = ["a.org"], models = ["m"] }
budget = { turns = 1, tokens = 1, tool_calls = 1, seconds = 0.5 }
witness.required = true
plugins.allow = ["p"]
mcp.servers = ["s"]
taint.named_destinations = true
[tool]
allow = [{ match = "pay", after_taint = true, when = { a = { at_most = 1, glob = "x" }, b = ["c"] } }]
ask = [{ match = "mail", second_person = "ops" }]
deny = []
default = "ask"
[[credential]]
secret = "s"
host = "a.org"
header = "X"
format = "Basic {}"
env = "T"
username = "u"
methods = ["GET"]
paths = ["/a"]
plain_http = true
[[host_command]]
name = "n"
run = ["/bin/n", "{a}"]
arguments.a.range = [1, 2]
description = "d"
timeout = 5
"""
AGENT = """schema = "pinfold.agent/v1"
id = "acme.agent.a@1"
version = "1.0.0"
name = "n"
description = "d"
speciality = "s"
instructions = "i"
provider = "p"
model = "m"
role = "lead"
lifetime = "durable"
spawn_depth = 2
owner = "acme"
mixins = []
tools = { admitted = ["files"], forbidden = ["lookup"] }
context = { files = ["a"], max_bytes = 2000 }
workspace.shared = { a = "acme/a", b = { tree = "acme", write = true } }
knowledge = { read = ["a"], write = ["b"] }
result.schema = "pinfold.result.plan@1"
budget.tokens = 5
"""


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def variants(value):
    """The value with one item of another type, or with one unknown key."""
    if isinstance(value, dict):
        yield {**value, "unknown?!": []}
        yield from ({**value, key: each} for key in value for each in variants(value[key]))
    elif isinstance(value, list):
        yield from ([each, *value[1:]] for first in value[:1] for each in variants(first))
    yield from (each for each in (True, -1, [[]]) if each != value)


def loads_as_policy(text):
    try:
        return bool(parse_policy(text, "", of_host=True))
    except PolicyError:
        return False


def test_the_files_are_current():
    for name, text in runpy.run_path(ROOT / "schemas/generate.py")["texts"]().items():
        assert (ROOT / "schemas" / name).read_text() == text, "run schemas/generate.py"


def test_the_schemas_have_the_parsers_keys():
    tables = validator("policy").schema["properties"]
    assert set(tables) == set(TOP_LEVEL) and set(validator("agent").schema["properties"]) == set(KEYS)
    for name, table in tables.items():
        if "properties" in table:
            with pytest.raises(PolicyError, match="use one of") as caught:
                parse_policy(f"{name}.zzzzzz = 1", "")
            assert set(str(caught.value).partition("use one of ")[2].split(", ")) == set(table["properties"])


def test_the_policy_schema_takes_what_the_parser_takes():
    schema, whole = validator("policy"), tomllib.loads(POLICY)
    assert schema.is_valid(whole) and loads_as_policy(POLICY)
    for document in ({key: each} for key, value in whole.items() for each in variants(value)):
        assert schema.is_valid(document) == loads_as_policy(tomlkit.dumps(document)), document


def test_the_agent_schema_takes_what_the_compiler_takes(workspace):
    def compiles(document):
        (workspace / "a.toml").write_text(tomlkit.dumps(document))
        try:
            return bool(compile_agent(workspace / "a.toml", str(workspace)))
        except DefinitionError:
            return False

    schema, whole = validator("agent"), tomllib.loads(AGENT)
    assert schema.is_valid(whole) and compiles(whole)
    least = {key: whole[key] for key in ("schema", "id")}
    for document in ({**least, key: each} for key, value in whole.items() for each in variants(value)):
        assert schema.is_valid(document) == compiles(document), document


def test_shipped_files_and_the_docs_examples_meet_the_schemas():
    blocks = [b for page in ROOT.glob("docs/*.md") for b in re.findall(r"(?s)```toml\n(.*?)```", page.read_text())]
    policies, agents = validator("policy"), validator("agent")
    for text in (*blocks, *(path.read_text() for path in SHIPPED.glob("*.toml"))):
        if text.startswith('schema = "pinfold.agent/v1"'):
            agents.validate(tomllib.loads(text))
        elif loads_as_policy(text):
            policies.validate(tomllib.loads(text))
