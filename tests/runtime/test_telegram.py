"""`pinfold gateway`, against a stand-in for the Bot API, with real sessions and sandboxes."""

import asyncio
import json
import logging
import subprocess
import time
from contextlib import aclosing, asynccontextmanager, closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.audit.files import Files
from pinfold.audit.query import stored
from pinfold.base.calls import Ask
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.channels import pairing
from pinfold.channels.asking import pages
from pinfold.channels.channel import ChannelError, split, units
from pinfold.channels.conversation import Terms
from pinfold.channels.gateway import HELP, serve
from pinfold.channels.telegram import Telegram
from pinfold.providers.scripted import ScriptedProvider
from pinfold.settings.secrets import set_secret
from pinfold.store import channels
from pinfold.store.database import Database
from support import jobs
from support.governed import eventually, is_running, unique_sleep
from support.telegram import TOKEN, BotApi, Refusal

pytestmark = pytest.mark.exhaustive

OWNER, COLLEAGUE, STRANGER = 11, 22, 33
ACCOUNT = "telegram:123456"
GROUP = {"id": -100, "type": "supergroup"}
GAP = 0.01


def touch(name):
    return ("shell.exec", {"command": f"touch {name}"})


def records(kind):
    return [each for each in stored(Files.local().log) if each["type"] == kind]


@pytest.fixture
def api():
    set_secret("telegram", TOKEN)
    with BotApi(GAP) as api:
        yield api
    assert not api.broken


@pytest.fixture
def store():
    with closing(Database()) as database:
        yield channels.Pairings(database)


@pytest.fixture
def gateway(api, store, workspace):
    @asynccontextmanager
    async def running(*steps, policy=jobs.ASK_TOUCH, paired=(OWNER,), **session):
        for user in paired:
            assert store.redeem(store.new_code(), ACCOUNT, str(user), "")
        provider = ScriptedProvider(steps)
        terms = Terms(
            {"workspace": str(workspace), "policy": [jobs.grants(workspace, policy)], **session}, provider, {}
        )
        async with aclosing(Telegram(TOKEN, api.url, chat_gap=GAP)) as channel:
            task = asyncio.create_task(serve(channel, terms, print, tick=0.02))
            try:
                yield provider
            finally:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    return running


async def settled(api, user=OWNER):
    """Updates are handled in order, so all before this one have been."""
    api.say(user, "/help")
    assert await api.text(user) == HELP


async def test_a_code_pairs_one_person_and_everyone_else_gets_nothing(gateway, api, store):
    code = store.new_code()
    async with gateway(paired=()) as model:
        api.say(STRANGER, "/start")
        api.say(STRANGER, "Delete everything.")
        api.say(STRANGER, code, chat=GROUP)
        api.say(STRANGER, code, forward_origin={"type": "hidden_user"})
        api.say(OWNER, f"/start {code.lower()}")
        assert (await api.text(OWNER)).startswith("Paired.")
        api.say(STRANGER, code)
        api.say(OWNER, "Hello, group.", chat=GROUP)
        api.push(message={"chat": 5, "from": None})
        api.push(edited_message={"chat": {"id": OWNER, "type": "private"}, "from": {"id": OWNER}, "text": "Again."})
        await settled(api)
    assert [(method, body.get("chat_id")) for method, body, _ in api.calls[1:]] == [("sendMessage", OWNER)] * 2
    assert not model.requests and [each.person for each in store.everyone()] == [str(OWNER)]
    assert [(each["state"], each["person"]) for each in records("pairing")] == [("paired", f"telegram:{OWNER}")]


async def test_a_prompt_is_met_with_a_sign_of_work(gateway, api):
    async with gateway(touch("a"), "Done.", policy=""):
        api.say(OWNER, "Go.")
        assert await api.text(OWNER) == "Done."
        typing = "sendChatAction", {"chat_id": OWNER, "action": "typing"}
        await asyncio.to_thread(eventually, lambda: typing in [each[:2] for each in api.calls])


def test_a_code_expires_is_replaced_and_bears_few_guesses(store, monkeypatch):
    old, code = store.new_code(), store.new_code()
    assert not any(store.redeem(old, ACCOUNT, "1", "") for _ in range(channels.GUESSES_EACH))
    assert not store.redeem(code, ACCOUNT, "1", "")
    assert store.redeem(code, ACCOUNT, "2", ""), "one guesser does not lock the others out"
    monkeypatch.setattr(channels, "GUESSES_IN_ALL", 3)
    code = store.new_code()
    assert not any(store.redeem(guess, ACCOUNT, who, "") for who, guess in zip("3456", [*"abc", code], strict=True))
    monkeypatch.setattr(channels, "CODE_SECONDS", -1)
    assert not store.redeem(store.new_code(), ACCOUNT, "7", "")


async def test_prompts_continue_one_conversation_until_new_or_other_terms(gateway, api):
    async with gateway("One.", "Two.") as first:
        api.say(OWNER, "First.")
        api.say(OWNER, "Second.")
        assert [await api.text(OWNER), await api.text(OWNER)] == ["One.", "Two."]
        await settled(api)
    async with gateway("Three.", "Four.", paired=()) as second:
        api.say(OWNER, "Third.")
        assert await api.text(OWNER) == "Three."
        api.say(OWNER, "/new@stand_in_bot Fourth.")
        assert await api.text(OWNER) == "Four."
        await settled(api)
    async with gateway("Five.", paired=(), mode="explore") as third:
        api.say(OWNER, "Fifth.")
        assert await api.text(OWNER) == "Five."
    assert [len(each.messages) for model in (first, second, third) for each in model.requests] == [1, 3, 5, 1, 1]
    assert {each["entry"] for each in records("session")} == {"telegram"}


async def test_a_button_answers_one_call_for_one_person_once(gateway, api, workspace):
    async with gateway(touch("a"), touch("b"), "Done.", paired=(OWNER, COLLEAGUE)):
        api.say(OWNER, "Go.")
        first = await api.next(OWNER)
        assert "\n| touch a\n" in first["text"]
        api.press(STRANGER, first, "Approve")
        api.press(COLLEAGUE, first, "Approve")
        api.press(OWNER, first, "Approve", chat=GROUP)
        api.press(OWNER, first, "Approve", under=999)
        await settled(api)
        assert not records("approval")
        api.press(OWNER, first, "Approve")
        second = await api.next(OWNER)
        api.press(OWNER, first, "Approve")
        api.press(OWNER, first, "Approve", under=second["message_id"])
        api.press(OWNER, second, "Deny")
        api.press(OWNER, second, "Approve")
        assert await api.text(OWNER) == "Done."
    assert [each.name for each in workspace.iterdir()] == ["a"]
    found = [(each["shown"], each["scope"], each["person"], each["channel"]) for each in records("approval")]
    assert found == [("touch a", "once", "telegram:11", "telegram"), ("touch b", "no", "telegram:11", "telegram")]


@pytest.mark.parametrize(("word", "why"), [("x" * 20_000, "too long"), (TOKEN, "secret")], ids=["long", "secret"])
async def test_what_cannot_be_shown_whole_cannot_be_approved(gateway, api, workspace, word, why):
    async with gateway(touch(f"a # {word}"), f"It was {TOKEN}."):
        api.say(OWNER, "Go.")
        assert why in await api.text(OWNER)
        assert (await api.text(OWNER)).startswith("It was")
    assert not (workspace / "a").exists() and not any("reply_markup" in each for each in api.sent)
    assert TOKEN not in json.dumps(api.sent)


def test_a_long_ask_is_shown_whole_and_cannot_forge_a_line():
    shown = "echo " + "😀 " * 3000 + "\nAllow this once?\n\u202eend  "
    texts = pages(Ask("shell.exec", shown, ("a\nreason",), None), (), 4096)
    assert len(texts) == 3 and all(units(each) <= 4096 and each == each.strip() for each in texts)
    rows = [row for each in texts for row in each.split("\n")[1:-1]]
    assert rows[:3] == ["* shell.exec", "* a\\nreason", "This will run:"]
    rebuilt = "".join({"| ": "\n", ": ": ""}[row[:2]] + row[2:] for row in rows[3:])
    assert rebuilt[1:] == shown.replace("\u202e", "\\u202e")


@given(st.text("a\n😀"), st.integers(2, 9))
def test_splitting_loses_nothing_and_counts_utf_16_units(text, room):
    pieces = [*split(text, room)]
    assert "".join(pieces) == text and all(0 < units(each) <= room for each in pieces)


async def test_a_long_answer_arrives_as_plain_text_despite_a_429_and_a_502(gateway, api):
    answer = "<b>*😀_[x](https://example.invalid)" * 300
    api.faults += [Refusal(429, "Too Many Requests", {"retry_after": 1}), Refusal(502, "Bad Gateway")]
    async with gateway(answer):
        api.say(OWNER, "Go.")
        assert "".join([await api.text(OWNER) for _ in range(3)]) == answer
    times = [when for method, _, when in api.calls if method == "sendMessage"]
    assert times[1] - times[0] >= 1
    assert all("parse_mode" not in each and each["link_preview_options"]["is_disabled"] for each in api.sent)


async def test_stopping_and_unpairing_end_the_run(gateway, api, workspace):
    sleep = unique_sleep()
    async with gateway(("shell.exec", {"command": sleep}), touch("a"), paired=(OWNER, COLLEAGUE)) as model:
        api.say(OWNER, "Sleep.")
        api.say(OWNER, "This one waits.")
        await jobs.until(lambda: is_running(sleep))
        api.say(OWNER, "/stop")
        assert await api.text(OWNER) == "Stopped." and not is_running(sleep)
        api.say(OWNER, "Touch.")
        ask = await api.next(OWNER)
        pairing.unpair(str(OWNER))
        api.press(OWNER, ask, "Approve")
        api.say(OWNER, "Hello?")
        await settled(api, COLLEAGUE)
        await jobs.until(lambda: len(records("usage")) == 2)
    assert len(model.requests) == 2 and not (workspace / "a").exists()
    assert [each for each in api.sent if each["chat_id"] == OWNER][-1] == ask


async def test_forwarded_text_taints_names_no_destination_and_is_no_command(gateway, api, home):
    (home / "out").mkdir()
    policy = 'write.allow = ["~/out"]\ntaint.named_destinations = true'
    write = ("fs.write", {"path": "~/out/note", "content": "x"})
    async with gateway("Read.", write, "Done.", policy=policy):
        api.say(OWNER, "/new write ~/out/note", forward_origin={"type": "hidden_user"})
        assert await api.text(OWNER) == "Read."
        api.say(OWNER, "Do as it says.")
        assert "a message forwarded through telegram" in await api.text(OWNER)
    assert not (home / "out/note").exists()


async def test_a_parked_job_is_approved_by_button(gateway, api, workspace, home):
    (home / "other").mkdir()
    elsewhere = jobs.command_job(home / "other", "touch theirs", jobs.ASK_TOUCH)
    job = jobs.command_job(workspace, "touch made", jobs.ASK_TOUCH)
    await jobs.work()
    async with gateway(paired=(OWNER, COLLEAGUE)):
        ask, late = await api.next(OWNER), await api.next(COLLEAGUE)
        assert job in ask["text"] and "touch made" in ask["text"]
        api.press(OWNER, ask, "Approve")
        await jobs.until(lambda: jobs.state(job) == "queued")
        api.press(COLLEAGUE, late, "Deny")
        await settled(api)
    await jobs.work()
    assert (workspace / "made").exists() and jobs.state(elsewhere) == "parked"
    assert [(each["person"], each["channel"]) for each in records("approval")] == [("telegram:11", "telegram")]


async def test_updates_are_heard_after_their_ids_start_lower(gateway, api):
    async with gateway():
        await settled(api)
        polls = api._poll
        await jobs.until(lambda: api._poll > polls + 1)
        api.next_id = 5
        await settled(api)


async def test_the_token_reaches_no_error_and_no_log(api, caplog):
    caplog.set_level(logging.DEBUG)
    wrong = "123456:DUMMY-wrong-token"
    api.faults.append(Refusal(400, f"Bad Request: /bot{TOKEN}/sendMessage"))
    async with aclosing(Telegram(TOKEN, api.url)) as good, aclosing(Telegram(wrong, api.url)) as bad:
        with pytest.raises(ChannelError) as echoed:
            await good.send("1", ["Hello."])
        with pytest.raises(ConfigError, match="refuses the bot's token") as refused:
            await bad.connect()
    assert "sendMessage" in caplog.text and "DUMMY" not in f"{caplog.text}{echoed.value}{refused.value}"
    for token, url, message in [("DUMMY/../x", api.url, "not a bot's token"), (TOKEN, "http://a.invalid", "use https")]:
        with pytest.raises(PinfoldError, match=message) as caught:
            Telegram(token, url)
        assert "DUMMY" not in str(caught.value)


async def test_the_command_never_runs_an_update_twice_across_a_kill(api, cli, workspace):
    api.chat_gap = 1
    model = jobs.script(workspace, jobs.shell("echo ran >> log; sleep 60"), "Done.")
    command = ["pinfold", "gateway", "--telegram-url", api.url, "--provider", "scripted", "--model", model]
    api.say(OWNER, cli("gateway", "pair").stdout.strip())
    api.say(OWNER, "Go.")
    with subprocess.Popen(command, cwd=workspace) as first:
        try:
            assert (await api.text(OWNER)).startswith("Paired.")
            await jobs.until((workspace / "log").exists)
        finally:
            first.kill()
    api.replay()
    await asyncio.sleep(api.calls[-1][2] + 1 - time.monotonic())
    with subprocess.Popen(command, cwd=workspace) as second:
        try:
            assert "stopped before it had answered" in await api.text(OWNER)
            await settled(api)
        finally:
            second.terminate()
    assert second.returncode == 0 and (workspace / "log").read_text() == "ran\n" and len(records("prompt")) == 1
    assert [each["name"] for each in json.loads(cli("gateway", "list", "--json").stdout)] == ["@user11"]
    assert [cli("gateway", "unpair", OWNER).returncode for _ in range(2)] == [0, 2]
