"""Definitions and schemas that once ended in a traceback, or in an error of several lines."""

import pytest

from pinfold.definitions.compiler import compile_agent
from pinfold.definitions.contracts import check_schema, result_faults
from pinfold.definitions.errors import DefinitionError

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"$ref": "#/x", "x": {"type": "nope"}}, 1),
        ({"$ref": "#/x", "x": {"pattern": "("}}, "a"),
        ({"multipleOf": 0.5}, 10**400),
        ({"$id": "http://[", "properties": {"a": {"$id": "b"}}}, {"a": 1}),
        ({**DRAFT_4, "$ref": 1}, 1),
    ],
    ids=["type", "pattern", "overflow", "id", "reference"],
)
def test_a_schema_that_cannot_be_applied_accepts_nothing(schema, value):
    check_schema(schema)
    [fault] = result_faults(schema, value)
    assert fault.startswith("$: the schema cannot be applied") and "\n" not in fault


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": "a{99999999999999999999}"},
        {"pattern": "(" * 2000},
        {**DRAFT_4, "$ref": "#a", "$defs": 3},
        {"properties": {"a\nb": {"type": 3}}},
    ],
)
def test_a_schema_that_cannot_be_checked_is_refused_in_one_line(schema):
    with pytest.raises(ValueError, match=r"\Athe result schema .*\Z"):
        check_schema(schema)


@pytest.mark.parametrize("line", [r'extends = "a\nb.toml"', r'workspace.shared."a\nb" = "acme/docs"'])
def test_a_line_break_in_a_definition_stays_out_of_its_error(workspace, line):
    (workspace / "a.toml").write_text(f'schema = "pinfold.agent/v1"\nid = "acme.agent.a@1"\n{line}\n')
    with pytest.raises(DefinitionError, match=r"\A.*a\\nb.*\Z"):
        compile_agent(workspace / "a.toml", str(workspace))


def test_a_result_schema_whose_id_is_too_long_for_a_file_is_not_found(workspace):
    text = f'schema = "pinfold.agent/v1"\nid = "acme.agent.a@1"\nresult.schema = "a.{"b" * 300}@1"\n'
    (workspace / "a.toml").write_text(text)
    with pytest.raises(DefinitionError, match="E110 there is no result schema"):
        compile_agent(workspace / "a.toml", str(workspace))
