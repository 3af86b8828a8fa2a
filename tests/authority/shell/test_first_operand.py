"""Rules are looked up by a command's first operand, which must never hide one that matches."""

import pytest

from pinfold_authority.shell.judge import analyse, sure_operand
from support.policies import authority, verdict


@pytest.mark.parametrize(
    ("line", "operand"),
    [
        ("git push origin", "push"),
        ("git -C dir push", "push"),
        ("tool ./a/", "a"),
        ("tool", None),
        ("tool --level a", None),
        ("tool $x", None),
        ('tool "a$x"', None),
        ("make A=1 clean", None),
    ],
)
def test_an_operand_is_sure_only_if_it_is_known_and_no_option_could_take_it(line, operand):
    assert sure_operand(analyse(line).commands[0]) == operand


@pytest.mark.parametrize(
    ("rule", "line"),
    [("make clean", "make A=1 clean"), ("cargo publish", "cargo +nightly publish"), ("tar a.key", "tar c a.key")],
)
def test_a_word_that_is_no_operand_to_its_program_hides_no_rule(rule, line):
    program = rule.split()[0]
    rules = authority(f'shell.deny = ["{rule}", "{program} a.1", "{program} a.2"]')
    assert (verdict(rules, "shell", line), verdict(rules, "shell", f"{program} a.3")) == ("deny", "allow")
