from pinfold.audit.log import AuditLog
from pinfold.base.redaction import Redactor
from support.governed import session, sh
from support.origins import Origin
from support.policy_tools import policy, saved


def replayed(workspace, text, *more):
    return policy(workspace, "replay", "--policy", saved(workspace.parent / "new.toml", text), *more)


async def test_replay_names_the_calls_that_would_change_and_those_it_cannot_judge(workspace, home):
    saved(home / "notes.txt", "n")
    async with session(workspace) as s:
        await sh(s, "echo '\x1b[2J' > out.txt")
        await s.call("fs.read", path="~/notes.txt")
        await s.call("fs.list")
        await s.call("fs.read")
    assert replayed(workspace, "")[0] == 0
    new = 'write.deny = ["out.txt"]\nread.allow = ["~/notes.txt"]'
    ran = replayed(workspace, new, "--json")
    changes = [(each["tool"], each["was"], each["verdict"]) for each in ran.json["changed"]]
    assert (ran.code, changes) == (1, [("shell.exec", "allow", "deny"), ("fs.read", "ask", "allow")])
    assert (ran.json["same"], len(ran.json["unjudged"])) == (1, 1)
    assert "\\x1b[2J" in replayed(workspace, new).out


async def test_a_call_made_after_taint_is_judged_as_tainted(workspace):
    with Origin() as origin:
        lasting = f'net.allow = [{{ match = "127.0.0.1:{origin.port}", after_taint = true }}]'
        async with session(workspace, lasting) as s:
            assert (await s.call("web.fetch", url=origin.url)).ok
            assert (await s.call("web.fetch", url=origin.url)).ok
    assert replayed(workspace, lasting).code == 0
    report = replayed(workspace, f'net.allow = ["127.0.0.1:{origin.port}"]', "--json").json
    assert [(e["tainted"], e["verdict"]) for e in report["changed"] if e["tool"] == "web.fetch"] == [(True, "ask")]


def test_records_of_the_first_release_are_judged_from_their_arguments(workspace):
    log = AuditLog(Redactor([]))
    log.append("session", {"session": "old", "workspace": str(workspace)})
    for tool, arguments in [("shell.exec", {"command": "ls; rm x"}), ("shell.exec", {"command": "x" * 300_000})]:
        log.append("decision", {"session": "old", "tool": tool, "arguments": arguments, "verdict": "allow"})
    log.close()
    report = replayed(workspace, 'shell.deny = ["rm"]', "--json", "old").json
    assert [each["target"] for each in report["changed"]] == ["rm x"]
    assert "digest" in report["unjudged"][0]["reason"]


def test_choosing_no_record_is_an_error_and_not_a_pass(workspace):
    assert replayed(workspace, "").code == replayed(workspace, "", "nosuch").code == 2


async def test_a_call_is_judged_under_the_mode_that_it_was_made_in(workspace):
    async with session(workspace, mode="explore") as s:
        assert (await s.call("fs.write", path="a", content="")).verdict == "deny"
        assert (await s.call("fs.read", path="~/notes")).verdict != "allow"
        await s._change_mode("work")
        assert (await s.call("fs.write", path="a", content="")).ok
    assert replayed(workspace, "", "--json").json["changed"] == []
    assert [each["was"] for each in replayed(workspace, 'write.deny = ["a"]', "--json").json["changed"]] == ["allow"]
