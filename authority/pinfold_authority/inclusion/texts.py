"""Sort all texts into classes by what the conditions on one argument make of them.

A condition reads a text in three ways: strictly, where `*` stays within a word; loosely, where it covers anything; and
loosely once the text is folded and trimmed. Each way is an automaton, and one search runs them all together.
"""

import string
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pinfold_authority.conditions import Condition, folded, is_in_word
from pinfold_authority.inclusion.search import Search

_CLIMBING = ("..", "../*", "*/..", "*/../*")  # no glob can be compared with a text that fits one
_FULL_WIDTH = 0xFEE0  # from an ASCII character to the wide form that folds to it
_ACCENTS = [chr(code) for code in range(0x300, 0x339)]


class _Pattern(NamedTuple):
    text: str
    is_glob: bool
    users: tuple[Condition, ...] = ()  # the conditions that list it


class _Automaton:
    """Patterns side by side in the bits of one integer. Bit i of each says that i of its characters have matched."""

    def __init__(self, patterns: Iterable[_Pattern]) -> None:
        self.start = self.stars = self.open_ends = self.ends = 0
        self.expecting: dict[str, int] = {}
        self._alike: dict[object, int] = {}
        at = 1
        for text, is_glob, users in patterns:
            self.start |= at
            for character in text:
                if is_glob and character == "*":
                    self.stars |= at
                else:
                    self.expecting[character] = self.expecting.get(character, 0) | at
                    at <<= 1
            self.open_ends |= at if is_glob and text.endswith("**") else 0
            self.ends |= at
            if at & self.stars:
                kind = users, bool(at & self.open_ends)
                self._alike[kind] = self._alike.get(kind, 0) | at
            at <<= 1

    def read(self, live: int, text: str, *, strictly: bool = False) -> int:
        for character in text:
            staying = self.open_ends if strictly and not is_in_word(character) else self.stars
            live = (live & self.expecting.get(character, 0)) << 1 | live & staying
        # Which of a list's `*word*` patterns has matched makes no difference, and would multiply the states.
        for ends in self._alike.values():
            live |= ends if live & ends else 0
        return live


class _State(NamedTuple):
    strict: int
    loose: int
    folded: int | None  # None while all is white space, which is trimmed
    trimmed: int  # the folded patterns that matched at the last character that was not white space


def can_classify(conditions: Iterable[Condition]) -> bool:
    """Beyond plain ASCII, folding joins and splits characters in more ways than `_letters` lists."""
    return all(
        text.isascii() and text.isprintable() and text == text.strip() and ".." not in text
        for text, *_ in _patterns(conditions)
    )


def text_classes(conditions: Sequence[Condition], search: Search) -> Iterator[str]:
    """A shortest text for each set of patterns that a text can match in each way."""
    patterns = _patterns(conditions)
    plain = _Automaton([*patterns, *(_Pattern(each, True) for each in _CLIMBING)])
    lower = _Automaton(each._replace(text=folded(each.text)) for each in patterns)
    letters = _letters(plain, lower)

    def after(state: _State, letter: str, folds_to: str) -> _State:
        strict, loose = plain.read(state.strict, letter, strictly=True), plain.read(state.loose, letter)
        if folds_to.isspace():
            return _State(strict, loose, state.folded and lower.read(state.folded, folds_to), state.trimmed)
        live = lower.read(lower.start if state.folded is None else state.folded, folds_to)
        return _State(strict, loose, live, live & lower.ends)

    first = _State(plain.start, plain.start, None, lower.start & lower.ends)
    queue, seen, listed = [("", first)], {first}, set()
    for text, state in queue:
        if (outcome := (state.strict & plain.ends, state.loose & plain.ends, state.trimmed)) not in listed:
            listed.add(outcome)
            yield text
        search.spend(len(letters))
        for letter, folds_to in letters:
            if (reached := after(state, letter, folds_to)) not in seen:
                seen.add(reached)
                queue.append((text + letter, reached))


def _patterns(conditions: Iterable[Condition]) -> list[_Pattern]:
    users: dict[tuple[str, bool], list[Condition]] = {}
    for condition in conditions:
        for item in condition.value if isinstance(condition.value, tuple) else ():
            if isinstance(item, str):
                users.setdefault((item, "glob" in condition.test), []).append(condition)
    return [_Pattern(text, is_glob, tuple(listing)) for (text, is_glob), listing in users.items()]


def _letters(plain: _Automaton, lower: _Automaton) -> list[tuple[str, str]]:
    """One of each kind of character that the automata can tell apart, with what it folds to."""
    visible = "x" + string.ascii_letters + string.digits + string.punctuation
    spelled = [*visible, " ", "\t", "§", "\N{NO-BREAK SPACE}", *(chr(ord(each) + _FULL_WIDTH) for each in visible)]
    for character in visible:  # an accent hides the letter before it from the folded patterns alone
        spelled += [character + each for each in _ACCENTS if len(folded(character + each)) == 1][:1]
    kinds: dict[object, tuple[str, str]] = {}
    for letter in spelled:
        folds_to = folded(letter) or ("\t" if letter == "\t" else " ")
        as_written = plain.expecting.get(letter[0]), is_in_word(letter[0]), len(letter)
        kinds.setdefault((as_written, lower.expecting.get(folds_to), folds_to.isspace()), (letter, folds_to))
    return list(kinds.values())
