"""Widenings that only a default, a write rule or a second look at a folder shows."""

from fnmatch import fnmatchcase

import pytest

from pinfold_authority.inclusion.compare import compare, compare_ceilings
from pinfold_authority.policy import parse_policy
from support.policies import FACTS


def wider(old, new):
    comparison = compare(FACTS, [parse_policy(old, "old")], [], [parse_policy(new, "new")], [])
    assert not comparison.undecided
    return comparison.wider


@pytest.mark.parametrize("kind", ["read", "write", "net", "tool", "shell"])
def test_a_looser_default_is_wider_and_a_stricter_one_is_not(kind):
    strict, loose = f'{kind}.default = "deny"', f'{kind}.default = "allow"'
    assert kind in {each.kind for each in wider(strict, loose)} and not wider(loose, strict)


def test_each_folder_is_searched_for_its_own_patterns():
    old, new = 'read.allow = ["/o/*/x*"]', 'read.allow = ["/o/*/x*", "/o/a*/b*"]'
    assert [each.target for each in wider(old, new)] == ["/o/ax/bx"]


def test_a_ceiling_that_drops_a_write_rule_is_wider_for_writing_alone():
    comparison = compare_ceilings(FACTS, parse_policy('write.deny = ["a"]', "old"), parse_policy("", "new"))
    assert [(each.kind, each.target) for each in comparison.wider] == [("write", "/home/u/w/a")]


def test_a_ceiling_is_compared_on_paths_that_the_built_in_table_closes_too():
    comparison = compare_ceilings(FACTS, parse_policy('write.deny = ["~/.ssh"]', "old"), parse_policy("", "new"))
    assert [(each.kind, each.target) for each in comparison.wider] == [("write", "/home/u/.ssh")]


def test_a_new_range_is_shown_by_its_first_address():
    assert wider("", 'net.allow = ["8.0.0.0/8:22"]')[0].target == "8.0.0.0:22"


def test_a_gap_between_globs_is_found_beneath_another_glob():
    old, new = 'read.allow = ["/o/*/a*"]', 'read.allow = ["/o/p*/*b"]\nread.deny = ["/o/*/x*"]'
    (widening,) = wider(old, new)
    assert fnmatchcase(widening.target, "/o/p*/*b") and not fnmatchcase(widening.target, "/o/*/[ax]*")
