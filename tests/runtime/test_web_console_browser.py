"""The console in real Chromium."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest

from pinfold.audit.files import Files
from pinfold.audit.query import Filter, select
from pinfold.web.server import link_files
from support import jobs
from support.console import TOKEN, chromium, decision, leased, populate, record, work
from support.console import console as console
from support.console import service as service

pytestmark = pytest.mark.exhaustive

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture(scope="module")
def launch():
    with contextlib.ExitStack() as stack:
        browsers = []

        def once():
            browsers[:] = browsers or [stack.enter_context(chromium())]
            return browsers[0]

        yield once


@pytest.fixture
def page(launch, console, missing):
    if not shutil.which("chromium"):
        missing("needs chromium on PATH")
    with launch().new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: said.type == "error" and "status of 4" not in said.text and faults.append(said))
        page.on("request", lambda sent: sent.url.startswith((f"{console.origin}/", "file:")) or faults.append(sent))
        page.on("request", lambda sent: TOKEN in sent.url + sent.headers.get("referer", "") and faults.append(sent))
        yield page
        assert not faults and not context.cookies()


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def sees(page, text):
    page.locator("main").get_by_text(text).locator("visible=true").first.wait_for()


def test_a_parked_job_is_approved_by_click_and_then_runs(page, console, workspace):
    job = jobs.submit(workspace, jobs.ASK_TOUCH, command=["touch", "made", "a\u202eb\x1b[2K"])
    work()
    page.goto(console.link)
    go(page, "Approvals")
    sees(page, "would be invisible")
    assert page.locator(".shown mark").all_inner_texts() == ["U+202E", "U+001B"]
    assert not {"\u202e", "\x1b"} & set(page.content()) and TOKEN not in page.url
    assert not (workspace / "made").exists()
    page.get_by_label("Reason").fill("looks fine")
    page.get_by_role("button", name="Approve once").click()
    sees(page, "approved")
    assert page.get_by_role("button", name="Approve once").is_disabled()
    work()
    assert jobs.state(job) == "succeeded" and (workspace / "made").exists()
    (approval,) = (each for each in select(Filter()) if each["type"] == "approval")
    assert (approval["channel"], approval["reason"]) == ("web", "looks fine")


def test_the_page_that_open_uses_leads_in_and_a_session_of_the_service_can_be_stopped(
    page, console, service, workspace
):
    with leased(workspace, "b" * 12), link_files(console.link) as (_, opener):
        page.goto(opener.as_uri(), wait_until="commit")
        sees(page, "b" * 12)
        page.once("dialog", lambda dialog: dialog.accept())
        with page.expect_response("**/stop"):
            page.get_by_role("button", name="Stop").click()
        assert service.get("/v1/sessions").json() == []


def test_every_page_shows_outside_text_as_text_and_fits_a_phone(page, console, workspace):
    populate(workspace, MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(console.link)
    for name in ("Sessions", "Approvals", "Jobs", "Changes", "Crews", "Audit", "DoD"):
        go(page, name)
        if name in ("Sessions", "Jobs", "Changes", "Crews"):
            page.locator(f'td a[href^="#/{name.lower()}/"]').first.click()
            page.locator("main .card").first.wait_for()
        sees(page, MARKUP)
        assert page.locator("main img, main b").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth"), name


def test_calls_diffs_and_advice_are_laid_out_for_reading(page, console, workspace):
    agent, _ = populate(workspace, "one\ntwo")
    write = {"tool": "fs.write", "arguments": {"path": "notes.txt", "content": "new\n"}}
    model = jobs.script(workspace, write, "Done.")
    jobs.submit(workspace, 'write.ask = ["notes.txt"]', prompt="Write.", provider="scripted", model=model)
    work()
    page.goto(console.link)
    go(page, "Approvals")
    sees(page, "+new")
    assert page.locator(".shown .bad").all_inner_texts()[-1] == "-old"
    go(page, "Jobs")
    page.locator("td code", has_text="pinfold approvals show").first.wait_for()
    page.goto(f"{console.origin}/#/sessions/{agent}")
    assert page.locator(".entries pre").first.text_content() == "fs.write\npath: notes.txt\ncontent: one\ntwo\n"


def test_the_type_filter_offers_every_documented_type(page, console):
    section = (Path(__file__).parents[2] / "docs/audit.md").read_text().split("\n## Records")[1].split("\n## ")[0]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (`.*?) \|", section)))
    page.goto(console.link)
    go(page, "Audit")
    sees(page, "No records")
    assert page.locator("[name=type] option").all_text_contents() == ["any", *sorted(documented)]


def test_a_new_account_is_told_what_to_do_and_a_tab_without_the_token_sees_nothing(page, console):
    page.goto(console.origin)
    sees(page, "no valid token")
    page.get_by_label("paste the link").fill(console.link)
    page.keyboard.press("Enter")
    advice = {"Sessions": "pinfold exec", "Approvals": "Nothing waits", "Jobs": "jobs submit", "Changes": "--staged"}
    advice |= {"Crews": "No crews", "Audit": "No records", "DoD": "not installed"}
    sees(page, advice["Sessions"])
    for name, text in advice.items():
        page.get_by_role("navigation").get_by_role("link", name=name).press("Enter")
        sees(page, text)
    page.get_by_role("link", name="Try a rule").press("Enter")
    page.get_by_label("Draft rules").fill('shell.deny = [{ match = "ls", reason = "just because" }]')
    page.get_by_label("Target").fill("ls -l")
    page.wait_for_function("() => document.querySelector('form').checkValidity()")
    page.keyboard.press("Enter")
    sees(page, "just because")
    assert page.locator(".pair .heading .badge").all_inner_texts() == ["allow", "deny"]


def test_the_audit_page_filters_charts_and_takes_back_its_word_when_the_log_is_changed(page, console):
    record(*(decision(call, "deny" if call == 3 else "allow") for call in range(60)))
    page.goto(console.link)
    go(page, "Audit")
    for text in ("Verified.", "59 allow", "✓ verified"):
        sees(page, text)
    page.get_by_role("button", name="Older records").click()
    page.locator("tbody tr").nth(59).wait_for()
    page.get_by_label("Verdict").and_(page.locator("select")).select_option("deny")
    page.get_by_role("button", name="Filter").click()
    sees(page, "Clear the filters")
    assert page.locator("tbody tr").count() == 1 and page.locator("pre").count() == 0
    page.locator("summary").click()
    sees(page, '"command": "echo 3"')
    log = Files.local().log
    log.write_bytes(log.read_bytes().replace(b"echo 3", b"echo 4"))
    page.get_by_role("button", name="Verify again").click()
    for text in ("Not verified", "unverified"):
        sees(page, text)
    assert page.get_by_text("✓ verified").count() == 0
