"""Paths and their patterns at the edges, and what defaults and links do to a verdict on one."""

from fnmatch import fnmatchcase
from itertools import product

import pytest

from pinfold_authority.paths import PathPattern, anchored, glob_matches, lineage, normalise, within
from support.policies import FACTS, authority, decide, verdict


def test_a_glob_agrees_with_fnmatch_on_every_short_name():
    names = ["".join(letters) for size in range(6) for letters in product("ab", repeat=size)]
    for pattern in ("a*a", "*a*a", "*a*b*", "*b*a*a*", "a*ab*b", "*ab*ba*", "ab*a*"):
        glob = tuple(pattern.split("*"))
        assert [name for name in names if glob_matches(glob, name) != fnmatchcase(name, pattern)] == []


def test_paths_are_brought_to_their_plainest_form():
    assert [normalise(each) for each in ("/a/", "/a/./b", "/a/b/c/../d", "/../a")] == ["/a", "/a/b", "/a/b/d", "/a"]
    assert anchored("./a//../b", "/w", "/h") == "/w/a/../b" and len(anchored("/" + "a" * 4095, "/w", "/h")) == 4096
    assert list(lineage("/a/b")) == ["/a/b", "/a", "/"] and list(lineage("/")) == ["/"]
    assert within("/a/b", "/a/") and within("/a", "/") and not within("/ab", "/a")


@pytest.mark.parametrize(("path", "words"), [("", "cannot be empty"), ("a" * 4097, "4,096"), ("\ud800", "surrogate")])
def test_a_target_that_no_file_could_have_is_refused_with_the_reason(path, words):
    with pytest.raises(ValueError, match=words):
        anchored(path, "/w", "/h")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\0b", "NUL"),
        ("a/../b", "may only start a pattern"),
        ("~root", "~user is not supported"),
        ("!a", "does not negate"),
        ("a*b**", "must stand alone"),
        ("a\\", "may only stand before"),
    ],
)
def test_a_pattern_that_would_mislead_is_refused_with_the_reason(text, words):
    with pytest.raises(ValueError, match=words):
        PathPattern.parse(text)


def test_a_pattern_reads_back_in_its_plainest_form():
    wanted = {"a": "/a", "~/a": "/a", "/*": "/*", "/X/*": "/X/*", "/*/.//a": "/*/a", "/*/**/**/a": "/*/**/a"}
    assert {text: PathPattern.parse(text).text for text in wanted} == wanted
    assert PathPattern.parse("./../a", "/w/x").text == "/w/a"
    assert PathPattern.parse("/X/*").place("/X/a/b") == "/X/a"


def test_a_scan_enters_only_folders_that_could_hold_a_match():
    pattern = PathPattern.parse("/w/a*/b")
    folders = ("/", "/w", "/w/a", "/w/b", "/w/a/b", "/x")
    assert [each for each in folders if pattern.may_match_beneath(each)] == ["/", "/w", "/w/a"]
    assert not PathPattern.parse("/w/a*/**/b").may_match_beneath("/w/c")


def test_the_deepest_of_several_matches_is_the_place():
    for depth in range(9):
        pattern = PathPattern.parse("/w/" + "*/" * depth + "**/a")
        assert pattern.place(path := "/w/" + "x/" * depth + "a/b/a") == path


@pytest.mark.parametrize(("default", "read"), [("allow", "allow"), ("deny", "ask")])
def test_a_default_for_writing_opens_reading_and_never_closes_it(default, read):
    subject = authority(f'write.default = "{default}"')
    assert (verdict(subject, "read", "/srv/a"), verdict(subject, "read", "a")) == (read, "allow")


def test_a_ceilings_default_closes_the_workspace_but_not_the_system():
    subject = authority(ceilings=['read.default = "deny"'])
    assert [verdict(subject, "read", path) for path in ("a", "/usr/bin/env", "/tmp/a")] == ["deny", "allow", "allow"]


@pytest.mark.parametrize(
    ("facts", "kind", "path", "rule", "words"),
    [
        ({}, "read", "a", 'read.allow "the workspace"', "in the workspace"),
        ({}, "write", "/usr/a", "write.default", "no rule grants it"),
        ({}, "read", "~/.ssh/id", 'read.deny "~/.ssh"', "credentials"),
        ({}, "read", ".env", 'read.ask ".env"', "secrets"),
        ({}, "write", ".pinfold/a", 'write.ask ".pinfold"', "policy"),
        ({}, "write", ".husky/a", 'write.ask "/home/u/w/.husky"', "git runs"),
        ({}, "write", "a/.git/config", 'write.ask "**/.git/config"', "git runs"),
        ({}, "write", "/srv/main/.git/modules/a/config", 'write.ask "modules/**/config"', "git runs"),
        ({"sealed": ("/s",)}, "read", "/s/a", 'read.deny "/s"', "state and keys"),
        ({"frozen": ("/f",)}, "write", "/f/a", 'write.deny "/f"', "stay read-only"),
        ({"trees": (("/t", False),)}, "write", "/t/a", 'write.deny "/t"', "only to be read"),
        ({"trees": (("/t", False),)}, "read", "/t/a", 'read.allow "file trees"', "file trees"),
        ({"workspace": "/home/u"}, "write", ".bashrc", 'write.ask "~/.bashrc"', "the host runs"),
        ({"workspace": "/home"}, "write", "~/a", 'write.allow "the workspace"', "in the workspace"),
        ({"workspace": "/"}, "write", "/proc/cpuinfo", "write.default", "no rule grants it"),
        ({"workspace": "/"}, "read", "/proc/1/environ", "read.default", "no rule grants it"),
        ({"home": "/tmp/u"}, "read", "/tmp/u/a", "read.default", "no rule grants it"),
        ({}, "read", "/dev/fd", 'read.allow "the sandbox\'s own files"', "belongs to the sandbox"),
        ({}, "read", "/dev/fd/x", "read.default", "no rule grants it"),
    ],
)
def test_a_built_in_verdict_names_its_rule_and_reason(facts, kind, path, rule, words):
    decision = decide(authority(facts=FACTS._replace(**facts)), kind, path)
    assert decision.rule == rule and words in decision.reason


def test_a_file_about_the_process_itself_is_judged_by_its_name():
    assert verdict(authority(), "read", "/proc/self/status", {"/proc/self": "/proc/7"}) == "allow"


def test_two_stars_stand_for_no_folder_or_many_and_never_for_the_next_name():
    pattern = PathPattern.parse("/w/**/a/b")
    assert [pattern.matches(path) for path in ("/w/a/b", "/w/x/y/a/b", "/w/b", "/w/x/b")] == [True, True, False, False]


def test_start_up_files_outside_the_workspace_follow_the_grants():
    assert verdict(authority('write.allow = ["~"]'), "write", "~/.bashrc") == "allow"


def test_a_redirection_meets_a_rule_through_the_rules_link():
    assert (
        verdict(authority('read.deny = ["link"]'), "shell", "cat < real", {"/home/u/w/link": "/home/u/w/real"})
        == "deny"
    )
