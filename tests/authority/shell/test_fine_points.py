"""Small differences in a line that change what it runs."""

import pytest

from pinfold_authority.shell.judge import analyse
from pinfold_authority.shell.words import HOLE


@pytest.mark.parametrize(
    ("line", "altered"),
    [
        ("TZ=Europe/Paris ls", False),
        ("LANG=a/b ls", True),
        ("set -e; x=1; ls", False),
        ("set -o; ls", False),
        ("set -a; x=1; ls", True),
        ("declare a=1; ls", False),
        ("declare -x a=1; ls", True),
        ("env -S 'ls -l'", False),
        ("echo $(( (1 + 2) * 3 )); ls", False),
    ],
)
def test_a_readable_line_alters_a_command_only_through_what_it_exports(line, altered):
    commands = analyse(line).commands
    assert not any(each.unreadable for each in commands)
    assert (commands[-1].program, commands[-1].altered) == ("ls", altered)


@pytest.mark.parametrize(
    ("word", "shape"),
    [('"a\\"b"', 'a"b'), ("$'\\x41\\u42\\103\\xa\\z'", "ABC\n\\z"), ("a[bc]d", f"a{HOLE}d"), ("a=b", "a=b")],
)
def test_a_word_is_read_as_bash_reads_it(word, shape):
    assert analyse(f"echo {word}").commands[0].words[1].shape == shape


@pytest.mark.parametrize("line", ["a b () { :; }", "> x f () { :; }", "x=1 f () { :; }", "echo \"${a:-'$x'}\""])
def test_what_only_resembles_known_syntax_is_unreadable(line):
    assert any(each.unreadable for each in analyse(line).commands)


def test_a_number_can_be_a_flag_only_behind_a_dash():
    words = [analyse(f"make {text}$(nproc)").commands[-1].words[1] for text in ("-j", "")]
    assert [word.could_be_option() for word in words] == [True, False]


def test_an_element_of_a_variable_alters_what_the_variable_does():
    assert analyse("read 'PATH[0]'; ls").commands[-1].altered


def test_a_range_too_long_to_list_is_left_to_bash():
    assert analyse("ls {1..99999}").argv is None


@pytest.mark.parametrize(
    ("reader", "array"), [("read -a x", True), ("mapfile x", True), ("read 'x[1]'", True), ("read x", False)]
)
def test_text_declared_into_a_variable_is_parsed_again_only_if_that_was_read_as_an_array(reader, array):
    assert any(each.unreadable for each in analyse(f'{reader}; declare x="$y"').commands) is array


@pytest.mark.parametrize(("target", "unreadable"), [("x[1]", True), ("y[1]", False)])
def test_text_read_into_an_element_makes_arithmetic_on_its_array_unreadable(target, unreadable):
    assert any(each.unreadable for each in analyse(f"read '{target}'; echo $((x))").commands) is unreadable


def test_a_number_into_which_xargs_puts_its_input_is_no_longer_one():
    *_, kept, filled = analyse('xargs -I@ echo "$((1))" "@$((1))"').commands[-1].words
    assert (kept.numeric, filled.numeric) == ((), None)


@pytest.mark.parametrize("word", ["{a,b}", "{1..500}", "{a,b}$x", "{a,''}"])
def test_every_word_that_braces_give_is_marked_as_expanded(word):
    assert {each.expands for each in analyse(f"echo {word}").commands[0].words[1:]} == {True}
