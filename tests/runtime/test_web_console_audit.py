"""Pages of the audit log, and that nothing is called verified which was not."""

import os
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from pinfold.audit import chain, pages, survey, trail
from pinfold.audit.files import Files
from pinfold.audit.pages import Search
from pinfold.audit.query import Filter, select
from pinfold.audit.trail import Trail
from pinfold.base.errors import ConfigError
from support.console import decision, record

START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that a short log has many blocks, lines longer than a chunk, and searches that end early."""
    monkeypatch.setattr(survey, "_BLOCK", 2000)
    monkeypatch.setattr(pages, "_CHUNK", 1000)
    monkeypatch.setattr(pages, "_SEARCH_SECONDS", 0)


@pytest.fixture
def log(monkeypatch):
    minutes = iter([*range(100), *range(50, 1000)])  # the clock is set back once
    monkeypatch.setattr(chain, "now", lambda: f"{START + timedelta(minutes=next(minutes)):%Y-%m-%dT%H:%M:%S.%f}Z")
    records = []
    for call in range(90):
        verdict, session = ("allow", "allow", "deny")[call % 3], "ab"[call % 2] * 12
        arguments = {"verdict": "ask", "text": "Naïve " * (900 if call == 40 else call % 2)}
        records.append(decision(call, verdict, ("fs.read", "shell.exec")[call % 5 > 0], session, arguments=arguments))
        records += [("outcome", {"session": session, "call": str(call), "ok": True})] * (call % 3 == 0)
    record(*records)
    return Files.local().log


def rows(search, known, limit=7):
    found, cursor = [], ""
    while cursor is not None:
        page = pages.page(search, known, cursor, limit)
        found, cursor = found + page["rows"], page["next"]
    return found


@pytest.mark.parametrize("surveyed", [False, True])
def test_pages_hold_what_audit_show_selects_latest_first(log, surveyed):
    period = Filter(since=START + timedelta(minutes=60), until=START + timedelta(minutes=65))
    for wanted in (Filter(), Filter(verdict="deny"), Filter(verdict="ask"), Filter("b", "fs.*"), period):
        found = rows(Search(wanted), survey.take() if surveyed else None)
        assert [each["record"] | {"outcome": each.get("outcome")} for each in found] == select(wanted)[::-1]
        assert all(each["verified"] is surveyed for each in found)
    assert len(rows(Search(text="naïve"), None)) == 46
    assert len(rows(Search(type="outcome"), None)) == 30


def test_a_record_that_changed_after_the_check_is_not_shown_as_verified(log):
    known = survey.take()
    with log.open("r+b") as file:
        file.write(log.read_bytes().replace(b'"call":"44","tool":"shell.exec"', b'"call":"44","tool":"shell.exeC"'))
    marks = {each["record"]["call"]: each["verified"] for each in rows(Search(), known)}
    assert (marks["2"], marks["44"], marks["89"]) == (True, False, True)


def test_a_damaged_log_is_still_shown_and_counted_but_never_verified(log):
    watched = Trail()
    assert watched.verification()["state"] == "verified"
    log.write_bytes(log.read_bytes().replace(b'"call":"44"', b'"call":NaN') + b"junk\n[1]\n{")
    found = watched.verification()
    assert (found["state"], found["records"]) == ("failed", 0) and "was changed" in found["fault"]
    assert [each["verified"] for each in rows(Search(), watched.look())] == [False] * 90
    assert sum(bar["deny"] for bar in watched.verdicts(None, None)["bars"]) == 30
    log.unlink()
    assert "deleted" in watched.verification()["fault"]


def test_a_long_log_is_checked_aside_and_is_verified_only_until_it_changes(log, monkeypatch):
    monkeypatch.setattr(trail, "_AT_ONCE", 0)
    monkeypatch.setattr(trail, "_REST", 1000)
    watched = Trail()
    assert watched.verification()["state"] == "checking"
    while (found := watched.verification())["state"] == "checking":
        time.sleep(0.02)
    assert (found["state"], found["records"]) == ("verified", len(log.read_bytes().splitlines()))
    record(decision("late"))
    assert watched.verification()["state"] == "changed"
    assert [each["verified"] for each in rows(Search(), watched.look())[:2]] == [False, True]


def test_the_check_of_a_long_log_gives_way_to_other_sessions_too(log, monkeypatch, missing):
    if not Path("/proc/self/autogroup").exists() or os.geteuid():  # others may set one only ten times a second
        missing("needs root, and a kernel with autogroups")
    monkeypatch.setattr(trail, "_AT_ONCE", 0)
    monkeypatch.setattr(Trail, "_collect", lambda *_: None)
    ours = Path("/proc/self/autogroup").read_text()
    with closing(Trail()) as watched:
        watched.look()
        with watched._child as child:
            assert Path(f"/proc/{child.pid}/autogroup").read_text().endswith(" nice 10\n")
            assert os.getpriority(os.PRIO_PROCESS, child.pid) == 10
            child.kill()
    assert Path("/proc/self/autogroup").read_text() == ours


def test_the_chart_counts_each_decision_once_under_its_own_verdict(log):
    watched = Trail()
    bars = watched.verdicts(None, None)["bars"]
    assert [sum(bar[name] for bar in bars) for name in ("allow", "ask", "deny")] == [60, 0, 30]
    period = START + timedelta(minutes=60), START + timedelta(minutes=65)
    bars = watched.verdicts(*period)["bars"]
    assert sum(bar["allow"] + bar["deny"] for bar in bars) == len(select(Filter(since=period[0], until=period[1])))


def test_a_cursor_does_not_outlive_its_file(log):
    cursor = pages.page(Search(), None, "", 1)["next"]
    (copy := log.with_suffix(".copy")).write_bytes(log.read_bytes())
    copy.rename(log)
    with pytest.raises(ConfigError, match="start again"):
        pages.page(Search(), None, cursor)


def test_an_account_with_no_log_has_nothing_verified():
    assert Trail().verification()["state"] == "empty"
    assert pages.page(Search(), None) == {"rows": [], "next": None}


def test_a_pruned_log_verifies_from_where_it_resumes(log, cli):
    done = cli("audit", "prune", "--before", "2026-01-01T00:30:00Z")
    assert done.returncode == 0, done.stderr
    watched = Trail()
    assert watched.verification()["pruned"] > 0
    assert {each["verified"] for each in rows(Search(), watched.look())} == {True}
