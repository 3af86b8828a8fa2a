"""Random chains of layers, modes, children and stored charters, judged by the authority that a session would have."""

import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import pinfold
from pinfold.definitions.compiler import compile_agent
from pinfold.gate.toolbox import Toolbox
from pinfold.session.charter import decode_charter
from pinfold.session.children import ChildSession, child_charter
from pinfold.session.modes import MODES
from pinfold.settings import locations
from support.children import define

PATTERNS = {
    "read": ["src", "**/*.key", "/opt/data", "/shared/team/plans"],
    "write": ["src", "src/*.py", "docs", "/opt/data", "/agent"],
    "shell": ["git", "git push", "rm"],
    "net": ["example.org", "*.example.org"],
    "tool": ["fs.*", "shell.exec", "job.submit"],
}
PATHS = ["a", "src/a.py", "src/a.key", "docs/a", "/opt/data/a", "/agent/a", "/shared/team/a", "/shared/team/plans/a"]
TOOLS = ["fs.read", "fs.write", "shell.exec", "job.submit", "host.exec", "web.fetch", "knowledge.write"]
CALLS = [
    *((kind, path) for kind in ("read", "write") for path in PATHS),
    *(("shell", line) for line in ("ls", "git push", "rm a", "echo > src/a.py")),
    *(("net", host) for host in ("example.org:443", "a.example.org:443", "other.test:443")),
    *(("tool", name) for name in TOOLS),
]
RANK = {"allow": 2, "ask": 1, "deny": 0}


@st.composite
def rules(draw):
    lines = []
    for kind in draw(st.lists(st.sampled_from([*PATTERNS]), unique=True, max_size=3)):
        for verdict in draw(st.lists(st.sampled_from([*RANK]), unique=True, max_size=2)):
            lines.append(f"{kind}.{verdict} = {json.dumps([draw(st.sampled_from(PATTERNS[kind]))])}")
        if default := draw(st.sampled_from([None, None, *RANK])):
            lines.append(f'{kind}.default = "{default}"')
    return "\n".join(lines) + "\n"


extras = st.sampled_from(
    [
        "",
        'workspace.shared.team = { tree = "acme/team", write = true }\nknowledge.write = ["notes"]\n',
        'workspace.shared.team = "acme/team"\nknowledge.read = ["notes"]\n',
        'workspace.shared.team = "acme/other"\ntools.admitted = ["files", "agents"]\nbudget.turns = 9\n',
    ]
)
modes = st.sampled_from([None, None, *MODES])
steps = st.tuples(
    st.sampled_from(["layer", "child", "defined child", "stored"]),
    rules(),
    extras,
    modes,
    st.none() | st.lists(st.sampled_from(["files", "shell", "fs.*", "web.fetch"]), max_size=3),
)


def rights(governance, tools, charter):
    """How much each call is allowed, as a number."""
    authority, admits = governance.authority, Toolbox(tools).admits
    found = {call: min(RANK[each.verdict] for each in authority.judge(*call, governance.resolve)) for call in CALLS}
    found |= {("offered", name): admits(name) for name in TOOLS}
    found |= {(tree.at, tree.folder): 1 + tree.writable for tree in governance.bounds.trees}
    found |= {("knowledge", name): 1 + writes for name, writes in charter.knowledge}
    return found | {"turns": authority.budget.get("turns", 1e9), "depth": charter.depth}


def rights_of(session):
    return rights(session._governance, session._tools, session._charter)


@pytest.mark.parametrize("examples", [10, pytest.param(150, marks=pytest.mark.exhaustive)])
def test_no_call_is_allowed_below_that_is_not_allowed_above(workspace, examples):
    narrowed = set()

    @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(rules(), rules(), extras, modes, st.lists(steps, min_size=2, max_size=4))
    def check(grants, top, top_extras, mode, chain):
        shutil.rmtree(locations.config_dir() / "agents", ignore_errors=True)
        (layers := locations.config_dir() / "agents/layers").mkdir(parents=True)
        (policy := workspace.parent / "grants.toml").write_text(grants)
        agent = define("top", f"spawn_depth = 8\n{top}{top_extras}")
        session = pinfold.Session(workspace, policy, agent=agent, mode=mode)
        for number, (kind, text, extra, mode, tools) in enumerate(chain):
            above = rights_of(session)
            if kind == "layer":
                layer = layers / f"{number}.toml"
                layer.write_text(f'schema = "pinfold.agent/v1"\nnarrows = "{session._charter.agent}"\n{text}')
                try:
                    charter = session._charter.afresh(workspace)
                except pinfold.ConfigError:  # it tried to regain something
                    layer.unlink()
                    continue
            elif kind == "stored":
                charter = decode_charter(json.loads(json.dumps(session._charter.encode())))
            else:
                name = define(f"a{number}", f"spawn_depth = 8\n{text}{extra}")
                found = compile_agent(name, str(workspace)) if kind == "defined child" else None
                charter = child_charter(session, found, None, tools)
                with suppress(pinfold.ConfigError):  # a wider mode
                    charter = child_charter(session, found, mode, tools)
            session = ChildSession(session, charter, "library", None, False)
            below = rights_of(session)
            assert {call: rank for call, rank in below.items() if rank > above.get(call, 0)} == {}
            narrowed.update(kind for call in CALLS if below[call] < above[call])

    check()
    assert narrowed and (examples < 100 or narrowed == {"layer", "child", "defined child"})
