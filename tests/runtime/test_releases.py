"""Programs written against a release keep working, and what a release stored still opens."""

import json
import subprocess

import pytest

from support.releases import MODEL, RELEASES, SECRET, call, run, script
from support.surface import surface

ALL = sorted(each for each in RELEASES.iterdir() if each.is_dir())
every_release = pytest.mark.parametrize("release", ALL, ids=lambda each: each.name)


def promised(release):
    return set((release / "surface.txt").read_text().splitlines())


@every_release
def test_whatever_a_release_offered_is_still_offered(release):
    assert sorted(promised(release) - set(surface())) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(set(surface()) - promised(ALL[-1])) == [], "if these are meant, see Releases in CONTRIBUTING.md"


def as_much_of(new, old):
    """`new` without the keys that `old` lacks, since later versions may say more."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: as_much_of(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [*map(as_much_of, new, old)]
    return new


@pytest.mark.exhaustive
@every_release
def test_what_a_release_stored_opens_whole_and_goes_on(release, tmp_path):
    def pinfold(*arguments):
        return run(tmp_path, "pinfold", *arguments)

    subprocess.run(["tar", "-xf", release / "files.tar.xz", "--no-same-owner", "-C", tmp_path], check=True)
    answers = json.loads((release / "answers.json").read_text())
    for command, then in answers:
        assert then and as_much_of(json.loads(pinfold(*command, "--json")), then) == then, command

    session = answers[0][0][-1]
    (tmp_path / "project/key.txt").write_text(SECRET)
    more = script(tmp_path, "more.json", call("fs.read", path="key.txt"), "Encore.")
    assert pinfold("session", "resume", *MODEL, more, session, "Again.") == "Encore.\n"
    history = pinfold("session", "show", session)
    assert "Écrit." in history and "key.txt" in history and SECRET not in history  # so the secret was decrypted

    pinfold("approvals", "approve", json.loads(pinfold("approvals", "list", "--json"))[0]["id"])
    pinfold("jobs", "work", "--until-idle")
    assert (tmp_path / "project/b").exists()
    pinfold("changes", "apply")
    assert (tmp_path / "project/staged.txt").read_text() == "held\n"

    if (tmp_path / "notes").exists():
        recall = script(tmp_path, "recall.json", call("shell.exec", command="cp /agent/MEMORY.md recalled"), "Done.")
        run(tmp_path, "/mnt/notes", *MODEL, recall, "Recall.")
        assert (tmp_path / "project/recalled").read_text() == "thé"
        assert run(tmp_path, "python", "/mnt/crew.py") == "finished 2\n"
        assert pinfold("run", "/mnt/count.py", "--continue") == "7\n"
        assert (tmp_path / "project/stage.txt").read_text() == "ran\n"
    pinfold("audit", "verify")
