"""What a warm session remembers for speed must give way to the host's changes before the next call."""

import asyncio
import os

import pytest

from pinfold.session.session import ProgramSession
from pinfold.settings.secrets import set_secret
from support.governed import SECRET, answering, records, session, sh, unconfined

RULES = 'read.deny = ["**/*.pem", "a/closed", "a/link"]'
TREE = f"git init -q; mkdir -p a/b; echo {SECRET} | tee a/b/k.pem a/b/plain > a/b/other; ln -s b/other a/link"


async def warm(governed):
    """Long enough for time stamps to be trusted, and for watched folders to be passed over."""
    for _ in range(3):
        assert (await sh(governed, "true")).ok
        await asyncio.sleep(0.03)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("cp a/b/plain new; mv new a/b/k.pem", "a/b/k.pem"),
        ("mv a old; cp -a old a", "a/b/k.pem"),
        ("cp a/b/plain a/closed", "a/closed"),
        ("mkdir a/closed; cp a/b/plain a/closed", "a/closed/plain"),
        ("ln -sfn b/plain a/link", "a/b/plain"),
        ("ln -s b/plain a/closed", "a/b/plain"),
        ("cp a/b/plain new; mv new a/b/other", "a/b/other"),
        ("mv a/b a/c; ln -s c a/b", "a/c/other"),
        ("mkdir .pinfold; echo 'read.deny = [\"a/b/plain\"]' > .pinfold/policy.toml", "a/b/plain"),
        ("sed -i 's,a/closed,a/b/plai*,' ../grants.toml", "a/b/plain"),
    ],
)
@pytest.mark.parametrize("staged", [False, True], ids=["direct", "staged"])
async def test_a_path_that_the_host_has_just_closed_is_closed(workspace, change, path, staged):
    unconfined(workspace, TREE)
    async with session(workspace, RULES, staged=staged) as governed:
        await warm(governed)
        assert SECRET in (await sh(governed, "cat a/b/plain")).output
        assert SECRET in unconfined(workspace, f"{change}; cat {path}")
        assert SECRET not in (await sh(governed, f"cat {path}")).output
        assert (await governed.call("fs.read", path=path)).verdict == "deny"


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("git config core.hooksPath a/b", "a/b/pre-commit"),
        ('git config --global core.hooksPath "$PWD/a/b"', "a/b/pre-commit"),
        ("touch a/more; git config include.path ../a/more", "a/more"),
        ("git config user.name Someone", ".git/config"),
    ],
)
async def test_what_git_has_just_been_told_to_run_is_not_writable(workspace, change, path):
    unconfined(workspace, TREE)
    async with session(workspace, RULES) as governed:
        await warm(governed)
        unconfined(workspace, change)
        assert (await sh(governed, "cp a/b/plain a/copy")).ok
        assert not (await sh(governed, f"cp a/b/plain {path}")).ok
        assert (await governed.call("fs.write", path=path, content="")).verdict == "ask"
    unconfined(workspace, f"cp a/b/plain {path}")


async def test_a_call_with_no_sandbox_meets_the_policy_of_the_moment(workspace):
    async with session(workspace, 'tool.allow = ["process.list"]') as governed:
        assert (await governed.call("process.list")).ok
        (workspace.parent / "grants.toml").write_text('tool.deny = ["process.list"]')
        assert not (await governed.call("process.list")).ran
    first, second = records("decision")
    assert first["policy"] != second["policy"] and not records("plan")


async def test_a_text_that_was_recorded_before_it_became_a_secret_is_hidden_afterwards(workspace):
    async with session(workspace) as governed:
        await sh(governed, "true mellow-otter-marmalade")
        set_secret("late", "mellow-otter-marmalade")
        await sh(governed, "true mellow-otter-marmalade")
    assert [each["arguments"]["command"][5:] for each in records("decision")] == [
        "mellow-otter-marmalade",
        "[redacted]",
    ]


@pytest.mark.parametrize(
    ("change", "closed"),
    [
        ("true", False),
        ("echo 'read.deny = [\"plain\"]' >> ../grants.toml", True),
        ("mkdir .pinfold; echo 'read.deny = [\"plain\"]' > .pinfold/policy.toml", True),
    ],
)
async def test_the_sandbox_that_started_early_gives_way_to_a_rule_added_during_the_question(workspace, change, closed):
    (workspace / "plain").write_text(SECRET)
    (grants := workspace.parent / "grants.toml").write_text('shell.ask = ["cp"]\n')

    async def approver(ask):
        await program._gate._early_start
        unconfined(workspace, change)
        return await answering("once")(ask)

    async with ProgramSession(workspace, [grants], None, on_ask=approver) as program:
        result = await program.attach(["cp", "plain", "copy"], (), (), print)
    assert result.ran and os.path.exists(workspace / "copy") != closed
