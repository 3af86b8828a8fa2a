"""Targets that look alike to most rules, and that a comparison must still tell apart."""

from string import ascii_lowercase, ascii_uppercase

import pytest

from pinfold_authority.inclusion import probes
from pinfold_authority.inclusion.compare import compare, compare_ceilings, regained, within_patterns
from pinfold_authority.inclusion.names import fresh_character
from pinfold_authority.inclusion.paths import PathClasses
from pinfold_authority.inclusion.search import FOCUS, Search
from pinfold_authority.paths import PathPattern
from pinfold_authority.policy import parse_policy
from support.policies import FACTS, resolver


def load(text):
    return parse_policy(text, "policy")


def compared(old, new):
    return compare(FACTS, [load(old)], [], [load(new)], [])


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd"])
def test_a_descriptor_is_told_from_other_names_in_its_folder(folder):
    found = compared(f'read.ask = ["{folder}/*"]', "")
    assert [each.target for each in found.wider if each.kind == "read"] == [f"{folder}/0"]


@pytest.mark.parametrize(("path", "linked"), [("/usr", False), ("/bin", True), ("/bin/ls", False), ("/usr/bin", False)])
def test_only_the_last_name_of_a_path_makes_it_a_link_in_the_root_folder_too(path, linked):
    assert probes._is_link(path, resolver({"/bin": "/usr/bin"})) is linked


def test_a_second_person_who_stays_for_some_names_is_missed_for_the_others():
    def asking(*names):
        return ", ".join(f'{{match = "{name}", second_person = "ops"}}' for name in names)

    found = compared(f"tool.ask = [{asking('pay*')}]", f'tool.ask = ["pay*", {asking("pay", "payx")}]')
    assert [(each.target, each.note) for each in found.wider] == [
        ("payz", "a second person from ops no longer has to approve")
    ]


def test_one_condition_covers_less_in_an_allow_rule_than_in_a_deny_rule():
    def rule(verdict, name):
        return load(f'tool.{verdict} = [{{match = "{name}", when = {{amount = {{at_most = 5}}}}}}]').rules[0]

    others = [rule("deny", "pay"), rule("allow", "pay*")]
    assert within_patterns("tool", rule("deny", "pay*"), others, FACTS) == "payz"
    assert within_patterns("tool", rule("allow", "pay"), others, FACTS) is None


def test_a_tool_without_conditions_does_not_end_the_search():
    old = 'tool.default = "deny"\ntool.allow = ["a", "ax"]'
    assert [each.target for each in compared(old, 'tool.default = "deny"\ntool.allow = ["a*"]').wider] == ["az"]


@pytest.mark.parametrize(
    ("allowed", "denied", "target"),
    [
        ("tool --level a", "tool b", "tool --level a b"),
        ("tool a", "tool b", None),
    ],
)
def test_an_operand_rules_out_an_overlap_only_if_it_cannot_be_an_options_value(allowed, denied, target):
    found = regained(load(f'shell.allow = ["{allowed}"]').rules[0], [load(f'shell.deny = ["{denied}"]')], FACTS)
    assert (found and found.target) == target


def test_a_doubt_about_an_address_gives_way_to_a_witness_among_hosts_alone():
    old = 'net.allow = ["a.org"]\nnet.deny = ["8.0.0.0/8"]\nnet.default = "deny"\n'
    new = 'net.allow = ["a.org"]\nnet.default = "deny"\n'
    found = compared(old, new + 'read.allow = ["/o"]')
    assert {each.kind for each in found.wider} == {"read"} and "if a.org:443 resolves to 8.0.0.0" in found.undecided[0]
    found = compared(old, new.replace('"a.org"', '"a.org", "b.org"'))
    assert [each.target for each in found.wider] == ["b.org:443"] and not found.undecided


def test_a_dropped_objection_is_shown_on_a_command_that_another_rule_allows():
    kept = 'shell.default = "deny"\nshell.allow = ["tool status"]\n'
    assert [each.target for each in compared(kept + 'shell.deny = ["tool --force"]', kept).wider] == [
        "tool status --force"
    ]


def test_a_dropped_default_is_wider_though_the_other_table_keeps_its_own():
    found = compared('read.default = "ask"\nwrite.default = "deny"', 'read.default = "ask"\nwrite.default = "ask"')
    assert {each.kind for each in found.wider} == {"write"}


def test_both_sides_are_judged_where_a_link_leads():
    old = 'read.allow = ["/real"]\n'
    grants = [load(old)], [], [load('read.allow = ["/real", "/link"]')], []
    assert not compare(FACTS, *grants, resolver({"/link": "/real"})).wider
    assert [each.target for each in compare(FACTS, *grants).wider] == ["/link"]


def test_a_limit_that_is_raised_is_named_with_its_table():
    (found,) = compared("limits.processes = 5", "limits.processes = 6").wider
    assert (found.kind, found.target, found.note) == ("limits", "processes", "5 becomes 6")


def test_a_fresh_letter_is_found_when_the_usual_ones_are_taken():
    assert fresh_character([ascii_lowercase, ascii_uppercase.replace("B", "")]) == "B"


def test_each_class_of_the_paths_in_focus_is_listed_once_and_no_other_path():
    patterns = [(PathPattern.parse("/o/p/*.c", "/w", "/h"), FOCUS)]
    assert list(PathClasses(patterns, Search(), lambda _: None)) == ["/o/p/.c"]


def test_a_ceilings_ask_on_writing_counts_where_the_built_in_table_denies():
    found = compare_ceilings(FACTS, load('write.ask = ["~/.ssh"]'), load(""))
    assert [(each.kind, each.target, each.note) for each in found.wider] == [
        ("write", "/home/u/.ssh", "ask becomes allow")
    ]


def test_the_plainest_target_of_a_range_is_its_first_address():
    assert probes.example("net", load('net.allow = ["8.0.0.0/8:22"]').rules[0], FACTS).target == "8.0.0.0:22"
