"""The terminal UI under Textual's pilot, at 80x24, over real sessions and sandboxes."""

import asyncio
import json
import math
import time
from contextlib import asynccontextmanager

import pytest
from textual import events

from pinfold import Ask, Budget, Event, ScriptedProvider
from pinfold.settings.config import config_path
from pinfold.store.sessions import find_session
from pinfold.tui import blocks, dialogs, rows
from pinfold.tui.app import PinfoldApp
from pinfold.tui.dialogs import Decision, Picker
from pinfold.tui.seat import Launch, Seat
from support.model_server import ModelServer

pytestmark = pytest.mark.exhaustive

HOSTILE = "\x1b]8;;http://a.example\x07x\x1b[2J\r\x9b\u202e [bold red]m[/] [@click=app.quit]q[/]"


class User:
    def __init__(self, app, pilot):
        self.app, self.click = app, pilot.click

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, holds):
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline, self.screen
            await asyncio.sleep(0.01)

    async def sees(self, text):
        await self.until(lambda: text in self.screen)

    async def press(self, *keys):
        """As fast as a paste. The pilot's own `press` waits for the process to be idle after each key."""
        now = time.monotonic()
        for key in keys:
            event = events.Key(key, None)
            event.time = now
            self.app.post_message(event)
        await asyncio.sleep(0.02)

    async def send(self, text):
        await self.until(lambda: not self.app.busy and not self.app.prompt.text and self.app.prompt.has_focus)
        before = self.app._work
        self.app.prompt.insert(text)
        await self.press("enter")
        await self.until(lambda: self.app._work is not before)

    async def pause(self):
        """Until the dialog takes keys."""
        await self.until(lambda: time.monotonic() - getattr(self.app.screen, "_typed", math.inf) >= dialogs.QUIET)

    async def choose(self, key):
        await self.pause()
        await self.press(key, "enter")


@pytest.fixture
def ui(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(dialogs, "QUIET", 0.1)

    @asynccontextmanager
    async def start(*steps, policy="", resume=None, model=None, size=(80, 24), **launch):
        (script := tmp_path / "script.json").write_text('{"schema": "pinfold.script/v1", "steps": []}')
        (grant := tmp_path / "policy.toml").write_text(policy)
        chosen = model or {"provider": "scripted", "model": str(script)}
        app = PinfoldApp(seat := Seat(Launch(workspace, Budget(), chosen, [grant], **launch)))
        await seat.open(resume)
        if not model:
            seat.provider = ScriptedProvider(steps)
        try:
            async with app.run_test(size=size) as pilot:
                yield User(app, pilot)
        finally:
            await seat.close()

    return start


def write(path, content="new\n"):
    return "fs.write", {"path": path, "content": content}


async def test_a_run_shows_verdicts_output_and_markdown_and_is_audited(ui, workspace, cli):
    (workspace / "a.txt").write_text(f"first {HOSTILE}\n")
    steps = ("shell.exec", {"command": "sudo id"}), ("fs.read", {"path": "a.txt"}), "It is **done**."
    async with ui(*steps) as user:
        await user.send("go")
        await user.sees("It is done.")
        assert "deny  shell.exec sudo id" in user.screen and "allow fs.read a.txt" in user.screen
        assert "first" not in user.screen and "$" not in user.screen
        await user.press("ctrl+o")
        await user.sees(r"first \x1b]8")
        await user.press("tab")
        await user.until(lambda: user.app.transcript.has_focus)
        await user.press("up", "enter")
        await user.sees("command: sudo id")
        await user.until(lambda: " 0 tokens" not in user.screen)
    records = [json.loads(line) for line in cli("audit", "export").stdout.splitlines()]
    assert [each["entry"] for each in records if "entry" in each] == ["tui"]
    assert [each["verdict"] for each in records if "verdict" in each] == ["deny", "allow"]


async def test_an_ask_shows_its_diff_and_typing_cannot_approve_it(ui, workspace, monkeypatch):
    (workspace / "a.txt").write_text("old\n")
    edit = "fs.edit", {"path": "a.txt", "old": "old", "new": "new"}
    async with ui(edit, lambda messages: messages[-1].text, policy='write.ask = ["a.txt"]') as user:
        await user.send("go")
        await user.sees("+new")
        assert "-old" in user.screen
        for typed in ("yes", "say", "always", "xy", ""):
            await user.pause()
            await user.press(*typed, "enter", "y", "enter", "enter")
            await asyncio.sleep(0.15)
        assert isinstance(user.app.screen, Decision)
        await user.pause()
        await user.press("n")
        await user.sees("Reason for the model")
        await user.press(*"keep", "enter")
        await user.until(lambda: not user.app.busy)
        assert "keep" in user.app.seat.provider.requests[-1].messages[-1].text
    assert (workspace / "a.txt").read_text() == "old\n"


async def test_asks_queue_and_each_needs_its_own_answer(ui):
    async with ui() as user:
        long = "".join(f"line {number}\n" for number in range(100)) + "x" * 500 + "THE-END"
        asks = [Ask("one", long, (HOSTILE,), None), Ask("two", "b", (), "a rule"), *[Ask("more", "c", (), None)] * 3]
        with user.app._context():
            answers = [asyncio.create_task(user.app.seat._approver(ask)) for ask in asks]
        await user.sees("Allow one? (4 more waiting)")
        await user.sees("more rows")
        assert "always" not in user.screen and "\x1b" not in user.screen and "[bold red]" in user.screen
        await user.choose("a")
        await user.press("end")
        await user.sees("THE-END")
        await user.choose("y")
        await user.sees("a rule")
        await user.choose("a")
        await user.sees("Allow more? (2 more waiting)")
        await user.pause()
        await user.click(user.app.screen.query(".choice")[1])
        await user.sees("Allow more? (1 more waiting)")
        await user.press("escape")
        assert [(await each).scope for each in answers[:4]] == ["once", "always", "session", "no"]
        await user.sees("Allow more? ─")
        answers[4].cancel()
        await user.sees("Say what")


@pytest.mark.parametrize("size", [(80, 24), (44, 24)])
async def test_a_short_ask_shows_every_choice_and_leaves_the_transcript_in_view(ui, size):
    async with ui(size=size) as user:
        with user.app._context():
            answer = asyncio.create_task(user.app.seat._approver(Ask("one", "a command", (), "a rule")))
        await user.sees("a rule")
        await user.sees("n no, with a reason")
        assert "Allow one?" not in "".join(user.screen.splitlines()[:12])
        await user.press("escape")
        assert (await answer).scope == "no"


async def test_the_arrows_bring_back_prompts_and_spare_a_draft(ui):
    async with ui("One.", "Two.") as user:
        prompt = user.app.prompt
        await user.send("first")
        await user.send("second")
        for key, text in (("up", "second"), ("up", "first"), ("down", "second"), ("down", "")):
            await user.press(key)
            await user.until(lambda text=text: prompt.text == text)
        prompt.insert("a draft")
        await user.press("up", "ctrl+j")
        await user.until(lambda: prompt.text == "a draft\n")


async def test_an_interrupt_ends_a_command_or_an_ask_and_the_run_can_go_on(ui, workspace):
    steps = ("shell.exec", {"command": "touch began; sleep 100"}), write("a.txt"), "Went on."
    async with ui(*steps, policy='write.ask = ["a.txt"]') as user:
        await user.send("go")
        await user.until((workspace / "began").exists)
        user.app.prompt.insert("too early")
        await user.press("enter")
        await user.sees("Still working")
        assert user.app.prompt.text == "too early"
        await user.press("escape")
        await user.sees("Stopped: interrupted")
        assert "cut off" in user.screen
        await user.press("ctrl+c")
        await user.send("/continue")
        await user.sees("Allow fs.write?")
        await user.press("ctrl+c")
        await user.sees("Say what")
        await user.send("/continue")
        await user.sees("Went on.")
    assert not (workspace / "a.txt").exists()


async def test_quitting_during_an_ask_leaves_a_session_that_resumes_with_its_history(ui):
    async with ui(["Writing *it*.", write("a.txt")], policy='write.ask = ["a.txt"]') as user:
        await user.send("the first prompt")
        await user.sees("Allow fs.write?")
        first = user.app.seat.session.id
        await user.press("ctrl+q")
    assert find_session(first).status == "stopped"
    async with ui() as user:
        await user.send("/resume nosuch")
        await user.sees("no session")
        await user.press("f4")
        await user.sees("the first prompt")
        await user.press("enter")
        await user.sees("Writing it.")
        assert "fs.write a.txt" in user.screen and "not run" in user.screen
        assert user.app.seat.session.id == first


async def test_the_mode_switch_binds_the_next_call(ui, workspace):
    async with ui(write("a.txt"), "One.", write("b.txt"), "Two.") as user:
        await user.press("f2")
        await user.until(lambda: isinstance(user.app.screen, Picker) and "explore" in user.screen)
        await user.press("down", "enter")
        await user.sees("Now in explore mode")
        await user.send("go")
        await user.send("/mode work")
        await user.send("again")
        await user.sees("Two.")
        await user.send("/mode root")
        await user.sees("is not a mode")
    assert [each.name for each in workspace.iterdir()] == ["b.txt"]


async def test_the_model_switch_keeps_the_server_and_obeys_policy(ui):
    config_path().parent.mkdir(mode=0o700, exist_ok=True)
    with ModelServer(["Hello."], models=[{"id": "small"}, {"id": "big"}]) as server:
        model = {"base_url": server.url, "model": "small"}
        async with ui(model=model, policy='providers.models = ["small", "big"]') as user:
            await user.send("/model banned")
            await user.sees("does not allow the model")
            await user.press("f3")
            await user.sees("small (in use)")
            await user.press("down", "enter")
            await user.sees("Now using big")
            await user.send("hi")
            await user.sees("Hello.")
    assert server.requests[0].body["model"] == "big"
    assert find_session(user.app.seat.session.id).model_options == {"base_url": server.url, "model": "big"}


async def test_a_childs_calls_and_a_taint_are_shown(ui, workspace):
    (workspace / "mail.txt").write_text("hello")
    steps = ("agent.spawn", {"task": "read it"}), ("fs.read", {"path": "mail.txt"}), "It greets.", "All done."
    async with ui(*steps, policy='read.outside = ["mail.txt"]') as user:
        assert "tainted" not in user.screen
        await user.send("go")
        await user.sees("All done.")
        assert "finished" in user.screen and "] fs.read mail.txt" in user.screen
        assert "tainted" in user.screen.splitlines()[-1] and "Tainted by" in user.screen


async def test_staged_changes_are_viewed_and_then_applied_or_discarded(ui, workspace):
    async with ui(write("kept.txt", "one\n"), "First.", write("dropped.txt", "two\n"), "Second.", staged=True) as user:
        await user.send("go")
        await user.send("/changes")
        await user.sees("+one")
        assert not (workspace / "kept.txt").exists()
        await user.app.seat.session.call("fs.write", path="unseen.txt", content="late\n")
        await user.choose("a")
        await user.sees("none was applied")
        assert not any(workspace.iterdir())
        await user.send("/changes")
        await user.choose("a")
        await user.sees("Applied 2 changes")
        await user.send("more")
        await user.send("/changes")
        await user.sees("+two")
        await user.choose("d")
        await user.sees("are discarded")
    assert sorted(each.name for each in workspace.iterdir()) == ["kept.txt", "unseen.txt"]
    assert not any(user.app.seat.stages_left.values())


async def test_a_long_session_lays_out_only_its_end_until_the_user_scrolls_back(ui):
    async with ui() as user:
        transcript = user.app.transcript
        for number in range(5000):
            transcript.add(blocks.note(f"note {number}."))
        user.app._narrator(Event("text", {"text": "half an answer"}))
        await user.sees("half an answer")
        user.app._narrator(Event("retry", {"text": "overloaded"}))
        await user.sees("overloaded")
        assert "half an answer" not in user.screen
        height = transcript.virtual_size.height
        assert height < 200
        await user.press("tab")
        await user.until(lambda: transcript.has_focus)
        await user.press("home")
        await user.until(lambda: transcript.virtual_size.height > height)
        seen = user.screen
        transcript.add(blocks.note("a later note"))
        await asyncio.sleep(0.1)
        assert "a later note" not in user.screen and seen.splitlines()[0][:20] in user.screen


@pytest.mark.parametrize(
    "text",
    [
        HOSTILE,
        f"```{HOSTILE}\n{HOSTILE}\n```",
        f"# {HOSTILE}\n\n| {HOSTILE} |\n|---|\n| &#x202e; |",
        "a &#27;[2J &#13; &#x202e; &#x200b; [b](http://a.example/&#x202e;) <http://a.example> ![c](http://a.example)",
        HOSTILE * 400,
    ],
    ids=["plain", "code", "table", "entities and links", "huge"],
)
def test_no_control_character_or_link_reaches_the_screen(text):
    call = blocks.Call(text, {"command": text, text: [text]})
    call.result({"ran": False, "verdict": "deny", "output": text})
    closed = call.rows(60)
    call.toggle()
    others = blocks.Said(text), blocks.prompt(text), blocks.note(text), blocks.quote(text), call
    for strip in (*closed, *(each for block in others for each in block.rows(60))):
        assert strip.text.isprintable() and strip.cell_length <= 60
        assert not any(each.style and (each.style.link or each.style.meta) for each in strip)


def test_markdown_hides_nothing():
    text = "[a](http://one.example) <!-- two -->\n\n<div>three</div>\n\n[x]: http://four.example\n\n![](five.png)"
    shown = "".join(strip.text for strip in blocks.Said(text).rows(80))
    assert all(word in shown for word in ("one.example", "two", "three", "four.example", "five.png"))


def test_streamed_markdown_ends_as_it_would_have_whole():
    text = "# A\n\ntext\nmore\n\n1. one\n\n2. two\n\n```py\na\n\nb\n```\n\n| a |\n|---|\n| 1 |\n\nend\n===\n\nlast"
    streamed = blocks.Said()
    for character in text:
        streamed.add(character)
        streamed.rows(40)
    whole = [each.text.rstrip() for each in rows.markdown(text, 40, "  ") if each.text.strip()]
    assert [each.text.rstrip() for each in streamed.rows(40) if each.text.strip()] == whole
