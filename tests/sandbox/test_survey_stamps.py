"""A survey leaves to the kernel the folders that are watched, and still sees every change in them."""

import os

import pytest

from pinfold.gate.governance import Governance
from pinfold_sandbox.survey import Survey


@pytest.fixture
def survey_of(workspace):
    (workspace / "a/b").mkdir(parents=True)
    (workspace / "a/b/key.pem").touch()
    (policy := workspace.parent / "policy.toml").write_text('read.deny = ["**/*.pem", "a/b/later"]')
    made = []

    def make(watch):
        made.append(Survey(Governance(workspace, [policy]).setting(), watch=watch))
        assert not (made[-1].stale() or made[-1].stale())
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.mark.parametrize("watch", [True, False])
@pytest.mark.parametrize(
    "change",
    ["touch a/b/new && mv a/b/new a/b/key.pem", "touch a/b/later", "cp -r a c && mv a ../old && mv c a", "touch .env"],
)
def test_a_change_after_a_quiet_spell_is_seen_by_each_who_shares_the_watches(workspace, survey_of, watch, change):
    one, other = survey_of(watch), survey_of(watch)
    assert os.spawnlp(os.P_WAIT, "sh", "sh", "-c", f'cd "$0" && {change}', workspace) == 0
    assert one.stale() and other.stale() and one.stale()


def test_watched_folders_are_not_looked_at_while_nothing_stirs(workspace, survey_of, monkeypatch):
    survey, looked, stat = survey_of(True), [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **how: looked.append(path) or stat(path, **how))
    assert not survey.stale()
    assert str(workspace.parent) in looked and f"{workspace}/a/b" not in looked
    (workspace / "a/b/unrelated").touch()
    assert not survey.stale() and f"{workspace}/a/b" in looked
