"""Each TOML example in the manual is loaded by the parser that would load it for a user."""

import pwd
import re
import tomllib
from importlib.metadata import EntryPoint

import pytest

from pinfold.analysis.expectations import load_cases
from pinfold.base.errors import ConfigError
from pinfold.definitions.compiler import check_agent
from pinfold.plans import shape
from pinfold.settings import config, fleet, locations, mcp_servers, plugins
from pinfold.tools.web_search import configured_engine
from pinfold.trees import sharing
from pinfold.witness import config as witness_config
from pinfold_authority.policy import PolicyError, parse_policy
from pinfold_dod import tuning
from pinfold_dod.errors import DodError
from pinfold_warden import config as warden_config
from support import docs

REFUSALS = (ConfigError, PolicyError, DodError, warden_config.Unusable, ValueError)


def saved(text, path):
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o644)
    return path


def configured(text, name):
    return saved(text, locations.config_dir() / name)


def definition(text):
    workspace = locations.home() / "project"
    folder = ".pinfold/agents/layers" if "narrows" in tomllib.loads(text) else "."
    check_agent(saved(text, workspace / folder / "example.toml"), str(workspace))


def servers(text):
    def refuse(fault):
        raise ConfigError(fault)

    configured(text, "mcp.toml")
    mcp_servers.load_servers(refuse)


def search(text):
    configured(text, "search.toml")
    configured_engine()


def warden(text):
    with pytest.MonkeyPatch.context() as patch:  # the accounts that it names exist only on an installed host
        patch.setattr(pwd, "getpwnam", lambda name: pwd.getpwuid(0))
        warden_config.load(str(configured(text, "warden.toml")))


def distribution(text):
    groups = tomllib.loads(text).get("project", {}).get("entry-points", {})
    targets = [target for group in groups.values() for target in group.values()]
    if not all(EntryPoint.pattern.match(str(target)) and ":" in str(target) for target in targets):
        raise ValueError("an entry point is MODULE:NAME")
    if not groups or groups.keys() - {plugins.TOOLS, plugins.PROVIDERS}:
        raise ValueError("these are not Pinfold's entry points")


PARSERS = {
    "policy": lambda text: parse_policy(text, "policy.toml", of_host=True),
    "config": config.parse_config,
    "plan": lambda text: shape.decode(tomllib.loads(text)),
    "cases": lambda text: load_cases(configured(text, "cases.toml")),
    "the user's trees": lambda text: sharing.load_sharing(configured(text, "trees.toml")),
    "the host's trees": lambda text: sharing._parse(tomllib.loads(text), of_host=True),
    "fleet": lambda text: fleet._read(configured(text, "fleet.toml")),
    "mcp": servers,
    "search": search,
    "witness": lambda text: witness_config.load(configured(text, "witness.toml")),
    "tuning": lambda text: tuning.load(configured(text, "tuning.toml")),
    "warden": warden,
    "pyproject": distribution,
    "definition": definition,
    "part of a definition": lambda text: definition(
        f'schema = "pinfold.agent/v1"\nid = "acme.agent.part@1"\nversion = "1.0.0"\nrole = "worker"\n'
        f'instructions = "Work."\n{text}'
    ),
}


def kind_of(text):
    """Every parser refuses keys that it does not know, so an example with a mistake is left with none."""
    refusals = []
    for kind, load in PARSERS.items():
        try:
            load(text)
            return kind
        except REFUSALS as error:
            refusals.append(f"as {kind}: {error}")
            for file in locations.config_dir().glob("*.toml"):
                file.unlink()
    raise LookupError("\n".join(["no parser takes this example", *refusals]))


@pytest.mark.parametrize("block", docs.blocks("toml"), ids=str)
def test_a_toml_example_loads_and_would_not_with_an_unknown_key(block):
    kind = kind_of(block.text)
    with pytest.raises(REFUSALS):
        PARSERS[kind](f"{block.text}\nmisspelt = true\n")


def test_the_rules_quoted_in_prose_load():
    spans = (span for page in docs.PAGES for span in docs.spans(page))
    rules = [span for span in spans if re.match(r"(read|write|shell|net|tool)\.\w+ = ", span)]
    assert rules and {kind_of(rule) for rule in rules} == {"policy"}


@pytest.mark.parametrize(
    "text",
    [
        "[read",
        '[shell]\ndeny = ["rm *"]',
        '[net]\npresets = ["pipy"]',
        'schema = "pinfold.agent/v1"\nnarrows = "nobody"',
        'schema = "pinfold.mcp/v1"\n[servers.files]\ncomand = ["x"]',
        'version = 1\nengine = "altavista"',
        '[project.entry-points."pinfold.tool"]\nacme = "acme:TOOLS"',
    ],
)
def test_a_wrong_example_is_noticed(text):
    with pytest.raises(LookupError, match="no parser takes"):
        kind_of(text)
