"""The manual's links lead somewhere, and a reader can get to every page."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from support import docs
from support.docs import PAGES, ROOT


def targets(page):
    for link in docs.links(page):
        if not (parts := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(parts.path)).resolve() if parts.path else page, parts.fragment


def broken_links(page):
    return [
        link
        for link, file, anchor in targets(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in docs.anchors(file))
    ]


def reachable(start):
    found = [start]
    for page in found:
        found += {file for _, file, _ in targets(page) if file.suffix == ".md" and file.exists()} - set(found)
    return set(found)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_every_page_can_be_reached_from_the_readme():
    assert len(PAGES) > 1 and set(PAGES) - reachable(ROOT / "README.md") == set()


def test_broken_links_and_orphans_are_noticed(tmp_path):
    (tmp_path / "orphan.md").write_text("[Home](home.md)")
    (tmp_path / "other.md").write_text("# The `run` call, twice\n## Limits\n## Limits\n```sh\n# comment\n```")
    good = ["other.md#the-run-call-twice", "other.md#limits-1", "#home", "https://example.org/gone.md"]
    bad = ["gone.md", "other.md#limits-2", "other.md#comment", "#away"]
    rows = "".join(f"| [text]({link}) |\n" for link in good + bad)
    (home := tmp_path / "home.md").write_text(f"# Home\n\n| A |\n|---|\n{rows}\n![Picture](gone.png)")
    assert broken_links(home) == [*bad, "gone.png"]
    assert reachable(home) == {home, tmp_path / "other.md"}


def test_each_invariant_points_to_its_test():
    text = (ROOT / "SECURITY.md").read_text()
    found = re.findall(r"^\| (\d+) \|.*\[`test_invariant_\1_…`\]\((.*?)\)", text, re.MULTILINE)
    assert found and [number for number, _ in found] == re.findall(r"^\| (\d+) \|", text, re.MULTILINE)
    assert [file for number, file in found if f"def test_invariant_{number}_" not in (ROOT / file).read_text()] == []


def test_the_files_of_the_repository_that_pages_name_exist():
    shape = r"(?:python )?((?:authority|sandbox|runtime|dod|warden|benchmarks|scripts|tests|examples)/[\w./-]+)(?: .*)?"
    named = {found[1] for page in PAGES for span in docs.spans(page) if (found := re.fullmatch(shape, span))}
    assert named and [path for path in named if not (ROOT / path).exists()] == []
