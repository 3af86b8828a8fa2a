"""TOML that tomllib would spend gigabytes on, or read into a number that cannot be printed."""

import tomllib

import pytest

from pinfold.definitions.compiler import compile_agent
from pinfold.definitions.errors import DefinitionError
from pinfold_authority.policy import PolicyError, parse_policy
from pinfold_authority.toml_text import load_toml

LINES = {
    "key": "a." * 2000 + "a = 1",
    "quoted key": "'=' . \"#,\"." * 1000 + "a = 1",
    "table": "[" + "a." * 2000 + "a]",
    "number": "limits.memory = 0x" + "f" * 4000,
    "bound": "tool.ask = [{ match = 'a', when = { n = { above = 0o" + "7" * 6000 + " } } }]",
}


@pytest.mark.parametrize("name", LINES)
def test_a_policy_and_a_definition_refuse_it_at_its_line(name, workspace):
    with pytest.raises(PolicyError, match=r"^p:3: .* has more than \d+ (parts|digits); shorten it$"):
        parse_policy(f'x = """\n"""\n{LINES[name]}\n', "p")
    (workspace / "a.toml").write_text(f'schema = "pinfold.agent/v1"\nid = "acme.agent.a@1"\n{LINES[name]}\n')
    with pytest.raises(DefinitionError, match=r":3: E102 .* has more than"):
        compile_agent(workspace / "a.toml", str(workspace))


@pytest.mark.parametrize("form", ['a = "\\"{}"', "a = '{}'", 'a = """\n"{}""""', "a = '''\n'{}''''", "# {}"])
def test_strings_and_comments_may_hold_the_same(form):
    text = form.format("a." * 100 + " 0x" + "f" * 2000) + f"\nb = {[1.5] * 100}"
    assert load_toml(text) == tomllib.loads(text)
