"""What a bare `pinfold` does."""

import subprocess
import sys

from click.testing import CliRunner

from pinfold.base import extras
from pinfold.cli import group
from pinfold.store.sessions import SessionStore
from support.model_server import ModelServer
from support.terminal import Terminal


def test_off_a_terminal_it_prints_help():
    assert "Commands:" in CliRunner().invoke(group.pinfold).output
    result = CliRunner().invoke(group.pinfold, ["--staged"])
    assert result.exit_code == 2 and "needs a terminal" in result.output


def test_an_option_of_the_ui_is_never_ignored_before_a_command():
    result = CliRunner().invoke(group.pinfold, ["--mode", "explore", "config", "path"])
    assert result.exit_code == 2 and "put it after `config`" in result.output


def test_without_the_extra_it_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(group, "_on_terminal", lambda: True)
    monkeypatch.setattr(extras, "has_extra", lambda _: False)
    assert "pip install '.[tui]'" in str(CliRunner().invoke(group.pinfold).exception)


def test_other_commands_and_local_models_load_neither_the_ui_nor_the_catalogue():
    program = (
        "import sys, pinfold.cli.main, pinfold.cli.sandbox, pinfold.cli.exec, pinfold.cli.onboard;"
        "local = pinfold.open_provider(None, 'http://127.0.0.1:1', 'gpt-4o');"
        "print(local.context_window, pinfold.providers.catalogue.price_of(local),"
        "{'textual', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "128000 None set()\n"


def test_the_first_start_onboards_and_then_opens_the_ui(workspace):
    steps = [("echo", {"word": "ping"}), "Greetings \x1b]0;title\x07"]
    with ModelServer(steps) as server, Terminal("pinfold", "-C", workspace, "--mode", "plan") as terminal:
        answers = {"Number": "4", "URL": server.url, "API key": "dummy-key-0123", "Contact": "", "number or name": ""}
        for question, answer in answers.items():
            terminal.expect(question)
            terminal.type(f"{answer}\n")
        terminal.expect("F1 lists")
        terminal.type("hello\r")
        terminal.expect(r"Greetings \x1b]0;title")
        terminal.process.terminate()
        assert terminal.finish() == 0
    assert "dummy-key-0123" not in terminal.screen and "\x1b]0;title" not in terminal.screen
    assert server.requests[-1].headers["authorization"] == "Bearer dummy-key-0123"
    with SessionStore() as store:
        [session] = store.latest_first()
    assert (session.workspace, session.charter["mode"]) == (str(workspace), "plan")
    assert f"pinfold --resume {session.id}" in terminal.screen
