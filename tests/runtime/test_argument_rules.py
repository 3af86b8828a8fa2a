"""Rules on the arguments of built-in tools: the gate, `explain` and `replay` agree."""

import pinfold
from support.governed import answering, session, sh
from support.policy_tools import policy, saved

FOREGROUND = 'tool.deny = [{ match = "shell.exec", when = { background = true } }]'


async def test_a_rule_sees_the_default_of_an_argument_that_was_left_out(workspace, cli):
    async with session(workspace, FOREGROUND) as s:
        assert (await sh(s, "true")).verdict == "allow"
        assert (await sh(s, "true", background=True)).verdict == "deny"
    file = workspace.parent / "grants.toml"
    assert cli("sandbox", "--policy", str(file), "--", "true").returncode == 0
    assert (
        policy(workspace, "explain", "--policy", file, "--argument=command=ls", "tool", "shell.exec").out[:5] == "allow"
    )
    assert policy(workspace, "replay", "--json", "--policy", file).json == {"same": 3, "changed": [], "unjudged": []}
    async with session(workspace, 'tool.deny = [{ match = "shell.exec", when = { "timeout?".above = 60 } }]') as s:
        assert [(await sh(s, "true", **more)).verdict for more in ({}, {"timeout": 5})] == ["deny", "allow"]


async def test_a_deny_on_a_commands_arguments_binds_a_job_and_no_approval_lifts_it(workspace):
    rules = 'tool.deny = [{ match = "shell.exec", when = { command.glob = "make**" } }]'
    async with session(workspace, rules, tools=["*", "job.*"], on_ask=answering("once")) as s:
        assert [(await s.call("job.submit", command=each)).verdict for each in ("make", "true")] == ["deny", "allow"]
    assert policy(workspace, "replay", "--json", "--policy", workspace.parent / "grants.toml").json["same"] == 2
    async with session(workspace, FOREGROUND.replace("background", '"background?"'), tools=["*", "job.*"]) as s:
        assert (await s.call("job.submit", command="true")).verdict == "deny"


async def test_a_rule_on_other_files_does_not_cost_the_agent_its_instructions(workspace):
    saved(workspace / "AGENTS.md", "Use tabs.")
    for path, shown in (("other", True), ("AGENTS.md", False)):
        provider = pinfold.ScriptedProvider(["Done."])
        async with session(workspace, f'tool.deny = [{{ match = "fs.read", when = {{ path = "{path}" }} }}]') as s:
            await s.run("Hello", provider=provider)
        assert ("Use tabs." in repr(provider.requests)) == shown


async def test_a_denied_call_does_not_keep_a_tools_other_calls_out_of_a_draft(workspace):
    @pinfold.tool(outside=False)
    def pay(amount: int) -> str:
        return "paid"

    async with session(workspace, 'tool.deny = [{ match = "pay", when = { amount.above = 9 } }]', tools=[pay]) as s:
        assert [(await s.call("pay", amount=each)).verdict for each in (1, 10)] == ["ask", "deny"]
    report = policy(workspace, "learn", "--json", "--policy", workspace.parent / "grants.toml").json
    assert [each["match"] for each in report["rules"]] == ["pay"]
