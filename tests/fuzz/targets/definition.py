"""An agent's definition, as a file in a scratch folder.

It compiles, or raises DefinitionError. What compiles comes back the same from its stored form, has a manifest that
is JSON, holds only ceilings that load, has no tool that a shipped base lacks, and can hold a result to its schema.
"""

import json
import re
import tomllib
from contextlib import suppress

from fuzz.bench import assert_one_line
from pinfold.base.tool_names import covers
from pinfold.definitions import lowered
from pinfold.definitions.compiler import compile_agent
from pinfold.definitions.contracts import result_faults
from pinfold.definitions.doubts import doubts
from pinfold.definitions.errors import DefinitionError
from pinfold.definitions.manifest import manifest

COVERS = [
    f"definitions/{name}.py"
    for name in [
        "sources",
        "shape",
        "draft",
        "contracts",
        "policy_text",
        "tool_lists",
        "regaining",
        "lowered",
        "manifest",
        "doubts",
    ]
]
_HEAD = b'schema = "pinfold.agent/v1"\nid = "acme.agent.a@1"\n'
SEEDS = [
    _HEAD + body
    for body in (
        b'version = "1.0.0"\nrole = "worker"\nlifetime = "durable"\nspawn_depth = 0\nowner = "acme"\nname = "A"\n'
        b'instructions = "Read."\n[tools]\nadmitted = ["files", "mcp.a.*"]\nforbidden = ["fs.delete"]\n',
        b'[write]\nallow = ["docs"]\ndefault = "deny"\n[budget]\ntokens = 200\n[limits]\nmemory = "1G"\n'
        b'[context]\nfiles = ["README.md"]\nmax_bytes = 2048\n',
        b'extends = "explorer"\nmixins = []\n[tools]\nadmitted = ["fs.read"]\n[net]\nallow = ["example.org"]\n',
        b'extends = "explorer"\ntools.admitted = ["pay"]\n',
        b'extends = "coder"\n[shell]\ndeny = [{ match = "rm", reason = "no" }]\n[tool]\nask = ["fs.*"]\n',
        b'[workspace.shared]\ndocs = "acme/docs"\nb = { tree = "acme/b", write = true }\n[knowledge]\nread = ["k"]\n',
        b'[result.schema]\ntype = "object"\nrequired = ["a"]\nproperties.a = { "$ref" = "#/$defs/n" }\n'
        b'properties.b = { pattern = "^a", enum = ["a"] }\n"$defs".n = { multipleOf = 2, maximum = 9 }\n',
        b'[result]\nschema = \'{"$id": "a", "items": {"$ref": "#/x"}, "x": {"type": "string"}}\'\n',
        b'[result]\nschema = "pinfold.result.plan@1"\n',
    )
]
WORDS = [
    *rb"""extends mixins narrows credential model default allow "reviewer" "lead" "a.toml" "$schema" "$id" "$anchor"
    "$dynamicRef" "#" "#/required" "#/properties" "http://json-schema.org/draft-03/schema#" patternProperties not
    "http://json-schema.org/draft-04/schema#" allOf * / . = , [ ] { } \n \u0000""".split(),
    b"\n",
]
_RESULTS = ({"a": 1.5, "b": "x"}, ["a", 1], "a", 10**400)


def _names_a_folder(data):
    with suppress(ValueError, RecursionError):
        document = tomllib.loads(data.decode())
        return "/" in f"{document.get('extends')}{document.get('mixins')}"
    return bool(re.search(b"extends|mixins|\0", data) and b"/" in data.replace(b"agent/v1", b""))


def check(data, bench):
    if _names_a_folder(data):  # which would lead out of the scratch folder
        return
    (file := bench.folder / "a.toml").write_bytes(data)
    try:
        agent = compile_agent(file, str(bench.folder))
    except DefinitionError as error:
        assert_one_line(str(error))
        return
    assert lowered.loads(lowered.dumps(agent)) == agent, "it changed in its stored form"
    json.dumps([manifest(agent), *doubts(agent, str(bench.folder))], allow_nan=False)
    for base in agent.bases:
        if (had := compile_agent(base, str(bench.folder)).tools) is not None:
            assert agent.tools is not None and all(covers(had, name) for name in agent.tools), "it regained a tool"
    for result in _RESULTS if agent.result_schema is not None else ():
        result_faults(agent.result_schema, result)
