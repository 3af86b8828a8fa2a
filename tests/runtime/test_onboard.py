import socket

import pytest
from click.testing import CliRunner

from pinfold.cli.onboard import command
from pinfold.providers.discovery import find_endpoint
from pinfold.settings.config import config_path, load_config
from pinfold.settings.secrets import load_secrets, set_secret
from support.model_server import Fault, ModelServer

KEY = "sk-dummy-0123456789abcdef"


def onboard(*answers):
    return CliRunner().invoke(command, input="".join(f"{answer}\n" for answer in answers))


def default():
    return find_endpoint(load_config(), None, None, None)


@pytest.fixture
def offline(monkeypatch):
    for name in ("getaddrinfo", "socket"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("something was contacted"))


def test_a_server_is_tried_and_its_key_goes_only_to_the_secret_store():
    set_secret("work_key", "something-else")
    with ModelServer([("echo", {"word": "ping"})], models=[{"id": "a"}, {"id": "\x1b[2J"}, {"id": "b"}]) as server:
        result = onboard(9, 5, "openai", "work", "anthropic", "ftp://x", server.url, "two words", KEY, "y", 2)
    assert result.exit_code == 0 and result.output.count("That must be") == 3
    assert KEY not in result.output + config_path().read_text() and "\x1b" not in result.output
    assert (default().name, default().protocol, default().model, default().key) == ("work", "anthropic", "b", KEY)
    assert load_secrets() == {"work_key": "something-else", "work_key_2": KEY}
    assert [(each.body["model"], each.headers["x-api-key"]) for each in server.requests] == [("b", KEY)]


def test_after_a_failed_trial_nothing_is_saved_unasked():
    with ModelServer([Fault(401, f"bad key {KEY}")]) as server:
        result = onboard(4, server.url, KEY, "y", "", "")
    assert result.exit_code == 1 and "check the key" in result.output and KEY not in result.output
    assert not config_path().exists() and not load_secrets()


def test_a_key_in_a_variable_stays_there_and_declining_the_trial_contacts_nothing(offline, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    assert onboard(2, "y", "n", KEY, "gpt-4o").exit_code == 0
    assert (default().base_url, default().model, default().key) == ("https://api.openai.com/v1", "gpt-4o", KEY)
    assert KEY not in config_path().read_text() and not load_secrets()


def test_an_earlier_configuration_keeps_its_comments_and_its_model(offline):
    config_path().parent.mkdir(mode=0o700, exist_ok=True)
    config_path().write_text('# mine\nmodel = "before"\n[providers.old]\nbase_url = "http://127.0.0.1:1"\n')
    assert onboard(4, "http://127.0.0.1:2", "", "n", "after").exit_code == 0
    assert (default().model, load_config().providers["old"].model) == ("after", "before")
    saved = config_path().read_text()
    assert "# mine" in saved
    assert onboard(4, "n").exit_code == onboard(4, "y").exit_code == 1 and config_path().read_text() == saved
