import os

import pinfold
from pinfold.audit.log import AuditLog
from pinfold.base.redaction import Redactor
from support.governed import answering, session, sh
from support.origins import Origin
from support.policy_tools import policy, saved, verdict


def learned(workspace, *more):
    report = policy(workspace, "learn", "--json", *more).json
    return report, saved(workspace.parent / "draft.toml", report["policy"])


def matches(report):
    return {(each["kind"], each["match"]) for each in report["rules"]}


def left_out(report):
    return {each["target"]: each["reason"] for each in report["left_out"]}


async def test_the_session_runs_again_under_its_draft_with_no_ask_and_no_spare_grant(workspace, home):
    for name in ("notes.txt", "data/table.csv", "data/other.csv", "out/report.txt"):
        saved(home / name, "text")

    with Origin() as origin:

        async def work(s):
            return [
                await s.call("fs.read", path="~/notes.txt"),
                await sh(s, f"cat {home}/data/table.csv"),
                await s.call("web.fetch", url=origin.url),
                await s.call("web.fetch", url=origin.url + "/next"),
                await s.call("fs.write", path="~/out/report.txt", content="text"),
                await s.call("fs.write", path="inside.txt", content="text"),
            ]

        async with session(workspace) as s:
            assert [each.ok for each in await work(s)] == [False] * 5 + [True]
        report, draft = learned(workspace)
        approver = answering()
        async with session(workspace, report["policy"], on_ask=approver) as s:
            assert [(each.verdict, each.ok) for each in await work(s)] == [("allow", True)] * 6
    assert approver.asks == []
    assert "once a session has read outside content" in report["policy"]
    assert not os.path.exists(os.environ["PINFOLD_HOME"] + "/policy.toml")

    used = saved(
        home / "used.toml",
        'read.allow = ["~/notes.txt", "~/data/table.csv"]\n'
        'write.allow = [{ match = "~/out/report.txt", after_taint = true }]\n'
        f'net.allow = [{{ match = "127.0.0.1:{origin.port}", after_taint = true }}]',
    )
    assert policy(workspace, "diff", used, draft).code == 0
    assert policy(workspace, "diff", saved(home / "empty.toml", ""), draft).code == 1


async def test_one_fetch_earns_no_exemption_from_taint(workspace):
    with Origin() as origin:
        async with session(workspace, f'net.ask = ["127.0.0.1:{origin.port}"]', on_ask=answering("once")) as s:
            assert (await s.call("web.fetch", url=origin.url)).ok
        report, _ = learned(workspace)
        assert [(each["match"], each["after_taint"]) for each in report["rules"]] == [
            (f"127.0.0.1:{origin.port}", False)
        ]
        async with session(workspace, report["policy"]) as s:
            assert (await s.call("web.fetch", url=origin.url)).ok


async def test_what_must_stay_closed_is_listed_and_never_proposed(workspace, home):
    saved(home / "dotfiles/aws/credentials", "DUMMY")
    (home / ".aws").symlink_to(home / "dotfiles/aws")
    closed = [
        "~/.ssh/id_rsa",
        "~",
        "~/.config",
        "~/dotfiles",
        os.environ["PINFOLD_HOME"],
        "~/vault/a",
        "~/vault/..",
        "/",
    ]
    async with session(workspace, 'read.deny = ["~/vault"]\nnet.deny = ["bad.invalid"]\nshell.default = "ask"') as s:
        for path in closed:
            await s.call("fs.list", path=path)
        await s.call("fs.write", path=".pinfold/policy.toml", content="")
        await sh(s, "sudo make install")
        await s.call("web.fetch", url="https://bad.invalid/")
    report, _ = learned(workspace)
    assert report["rules"] == []
    reasons = left_out(report)
    assert "contains the credential store ~/.aws" in reasons[f"{home}/dotfiles"]
    assert 'net.deny "bad.invalid"' in reasons["bad.invalid:443"]
    assert 'shell.deny "sudo"' in reasons["sudo make install"]


async def test_odd_names_and_words_do_not_widen_a_rule(workspace, home):
    strict = 'shell.default = "ask"'
    async with session(workspace, strict) as s:
        for name in ("a*", '[x]"{y}$z', "line\n[net]", "\udcff"):
            await s.call("fs.read", path=f"{home}/d/{name}")
        for line in ("rm '*'", "python $SCRIPT", "echo 'a\n[net]\x1b' && git status"):
            await sh(s, line)
    report, draft = learned(workspace)
    assert matches(report) == {
        ("read", "~/d/a\\*"),
        ("read", '~/d/\\[x\\]"\\{y\\}\\$z'),
        ("shell", "rm '*'"),
        ("shell", "echo 'a\n[net]\x1b'"),
        ("shell", "git status"),
    }
    assert "python $SCRIPT" in left_out(report)
    assert "\x1b" not in report["policy"]
    assert [verdict(workspace, draft, "read", f"~/d/{name}") for name in ("a*", "ab")] == ["allow", "ask"]


async def test_an_ask_that_no_grant_can_lift_is_left_out(workspace):
    saved(workspace / ".pinfold/policy.toml", 'shell.ask = ["git push"]')
    async with session(workspace) as s:
        await sh(s, "git push")
    assert "no grant can lift" in left_out(learned(workspace)[0])["git push"]


async def test_sessions_are_chosen_by_id_workspace_and_time(workspace, home):
    (home / "other").mkdir()
    ids = []
    for place, path in ((workspace, "/srv/a"), (workspace, "/srv/b"), (home / "other", "/srv/c")):
        async with session(place) as s:
            await s.call("fs.read", path=path)
            ids.append(s.id)
    assert matches(learned(workspace, "--since", "1h")[0]) == {("read", "/srv/a"), ("read", "/srv/b")}
    assert matches(learned(workspace, ids[2])[0]) == {("read", "/srv/c")}
    assert policy(workspace, "learn", "--until", "1h").code == policy(workspace, "learn", *ids).code == 2


def test_records_of_the_first_release_teach_too(workspace):
    log = AuditLog(Redactor([]))
    log.append("session", {"session": "old", "workspace": str(workspace)})
    calls = [
        ("shell.exec", {"command": "ls > /srv/out", "read": ["/srv/in"]}, "/srv/out", "ask", "write.default"),
        ("web.fetch", {"url": "https://a.invalid/x"}, "a.invalid:443", "deny", "net.default"),
        ("web.fetch", {"url": "http://b.invalid"}, "b.invalid:80", "ask", "net.default"),
        (
            "web.fetch",
            {"url": "http://169.254.169.254"},
            "169.254.169.254:80",
            "deny",
            'net.deny "link-local addresses"',
        ),
    ]
    for number, call in enumerate(calls):
        fields = dict(zip(("tool", "arguments", "target", "verdict", "rule"), call, strict=True))
        log.append("decision", {"session": "old", "call": str(number), **fields})
    log.close()
    rules = {each["match"]: each["after_taint"] for each in learned(workspace)[0]["rules"]}
    assert rules == {"/srv/out": False, "/srv/in": False, "a.invalid:443": False, "b.invalid:80": True}


async def test_a_commands_refused_port_and_a_tool_of_ones_own_are_learned(workspace):
    @pinfold.tool(name="bank.pay", changes=True)
    def pay(amount: int) -> str:
        """Pay."""
        return "paid"

    with Origin() as origin:
        marked = f'net.outside = ["127.0.0.1:{origin.port}"]\n'

        async def work(s):
            fetch = f"curl -sS {origin.url}/a && curl -sS {origin.url}/b"
            return [(await sh(s, fetch)).ok, (await s.call("bank.pay", amount=1)).ok]

        saved(workspace / ".pinfold/policy.toml", marked)
        async with session(workspace, tools=["shell", pay]) as s:
            assert await work(s) == [False, False]
        async with session(workspace, learned(workspace)[0]["policy"], tools=["shell", pay]) as s:
            assert await work(s) == [True, True]


async def test_a_write_to_a_hidden_folder_is_learned_as_a_write(workspace, home):
    saved(home / "out/report", "old")
    saved(workspace / "report", "new")
    line = f"cp report {home}/out/report"
    async with session(workspace) as s:
        assert not (await sh(s, line)).ok
    report, _ = learned(workspace)
    assert matches(report) == {("write", "~/out/report")}
    async with session(workspace, report["policy"]) as s:
        assert (await sh(s, line)).ok
    assert (home / "out/report").read_text() == "new"


async def test_outlasting_taint_does_not_cost_a_tool_its_bounds(workspace, home):
    @pinfold.tool
    def pay(to: str, amount: float, now: bool = True) -> str:
        """Pay someone."""
        return "paid"

    bounded = (
        'tool.allow = [{match = "pay", when = {amount = {above = 0, at_most = 9.5}, to = ["é", "b"], now = true}}]'
    )
    async with session(workspace, bounded, tools=[pay]) as s:
        first, second = [await s.call("pay", to="é", amount=5) for _ in range(2)]
    assert first.ok and second.output.endswith("can set after_taint = true on that rule.")
    report, draft = learned(workspace, "--policy", saved(home / "bounded.toml", bounded))
    async with session(workspace, report["policy"], tools=[pay]) as s:
        assert [(await s.call("pay", to="é", amount=each)).verdict for each in (5, 5, 10)] == ["allow", "allow", "ask"]
    lasting = saved(home / "lasting.toml", bounded.replace("}}]", "}, after_taint = true}]"))
    assert policy(workspace, "diff", lasting, draft).code == 0
