"""Match a rule's pattern against a command: broadly for deny and ask, narrowly for allow."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from pinfold_authority.shell.commands import Command, is_system
from pinfold_authority.shell.limits import Budget
from pinfold_authority.shell.parser import parse
from pinfold_authority.shell.spellings import SINGLE_DASH, SUBCOMMANDS, Option, options_of
from pinfold_authority.shell.syntax import KEYWORDS, Simple
from pinfold_authority.shell.words import ANY, HOLE, ONE, PATHS, Word


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


class Argument(NamedTuple):
    """A word that is, or may be, an operand."""

    word: Word
    skippable: bool  # it may be an option's value instead
    open: bool  # it is unknown, and may be an option


class Reading(NamedTuple):
    flags: list[tuple[str, Word | None]]  # under their first spelling, with values
    operands: list[Argument]
    open: bool  # an unknown word may hold any flag
    options: dict[str, Option]  # those of its subcommand, if it has one


class ShellPattern:
    """A program and words, such as `git push --force`."""

    __slots__ = ("_reading", "_words", "program", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._words = _pattern_words(text)
        self.program = self._words[0].shape.rpartition("/")[2]
        self._reading: Reading | None = None

    def __repr__(self) -> str:
        return f"ShellPattern({self.text!r})"

    @property
    def words(self) -> tuple[Word, ...]:
        return self._words

    def needs(self) -> tuple[tuple[str, ...], frozenset[tuple[str, str | None]]]:
        """What a broad match looks for: leading operands, and flags with their values."""
        flags, operands, *_ = _read(self.program, self._words)
        return (
            tuple(_tidy(each.word.shape) for each in operands),
            frozenset((name, value and value.shape) for name, value in flags),
        )

    def narrowly(self, command: Command) -> bool:
        if command.program != self.program or command.altered or len(command.words) < len(self._words):
            return False
        if len(self._words) > 1 and self._words[1].shape != command.words[1].shape:
            return False  # as for most rules, which are about another subcommand
        pairs = list(zip(self._words, command.words, strict=False))
        if "/" not in self._words[0].shape and is_system(command.words[0].shape):
            del pairs[0]
        return all(mine.shape == theirs.shape and mine.home == theirs.home for mine, theirs in pairs)

    def could_allow(self, command: Command) -> bool:
        """Whether it would match narrowly for some value of the command's unknown arguments."""
        words = list(command.words)
        for index, mine in enumerate(self._words[1:], 1):
            if index < len(words) and HOLE in words[index].shape and words[index].could_be(mine.shape):
                several = words[index].spread == ANY
                words[index : index + 1] = self._words[index:] if several else [mine]
        return self.narrowly(command._replace(words=tuple(words)))

    def broadly(self, command: Command) -> Match:
        if command.unreadable:
            return Match.MAYBE
        if command.program != self.program:
            return Match.NO
        if len(self._words) == 1:
            return Match.YES
        if self._reading is None:
            self._reading = _read(self.program, self._words)
        reading = _read(self.program, command.words)
        result = _operands([argument.word.shape for argument in self._reading.operands], reading.operands)
        for name, value in self._reading.flags:
            if result:
                result = min(result, max(_flag(name, value, reading), _respelled(name, value, reading)))
        return result


def sure_operand(command: Command) -> str | None:
    """A command's first operand, if it can be no other. Patterns that need another one do not match it broadly."""
    for word, skippable, is_open in _read(command.program or "", command.words).operands[:1]:
        if not (skippable or is_open or word.spread == ANY or HOLE in word.shape):
            return _tidy(word.shape)
    return None


def is_setting(program: str, word: str) -> bool:
    """Such a word may stand before the operands, as an option may."""
    return (program == "make" and "=" in word) or (program == "cargo" and word.startswith("+"))


def _pattern_words(text: str) -> tuple[Word, ...]:
    if not text.strip():
        raise ValueError("the shell pattern is empty; name a program, such as 'git status'")
    first = text.split()[0]
    line = "\\" + text.lstrip() if first == "time" else text  # the one keyword that is listed as a command
    nodes = parse(line, Budget())
    node = nodes[0] if len(nodes) == 1 else None
    if not isinstance(node, Simple) or node.effects or first in KEYWORDS - {"time"} or _has_comment(line, node):
        problem = "is not one simple command; write one rule for each command, without operators or substitutions"
    elif node.assignments:
        problem = "sets a variable; start it with the program's name"
    elif any(word.spread == PATHS for word in node.words):
        problem = "holds a wildcard; leave it out, since any further arguments match, or quote it to mean itself"
    elif any(HOLE in word.shape or (word.expands and "{" in word.text) for word in node.words):
        problem = "holds a variable or braces, which are not expanded; write each command out"
    elif node.words[0].shape.endswith((":*", "/")) or not node.words[0].shape:
        problem = "names no program; start it with one, such as 'git status'"
    else:
        return tuple(node.words)
    raise ValueError(f"the shell pattern {text!r} {problem}")


def _has_comment(text: str, node: Simple) -> bool:
    """Also true for a trailing `;`, which like a comment leaves no node."""
    return bool(node.words) and not text.replace("\\\n", "").rstrip().endswith(node.words[-1].text)


@lru_cache(maxsize=16)
def _read(program: str, words: Sequence[Word]) -> Reading:
    flags: list[tuple[str, Word | None]] = []
    operands: list[Argument] = []
    known = options_of(program)
    subcommand: str | None = None
    ended = anything = skippable = False
    remaining = iter(words[1:])
    if program == "tar" and len(words) > 1 and words[1].shape.isalpha():  # as in `tar xzf`
        flags += [(letter, None) for letter in next(remaining).shape]
    for word in remaining:
        shape = word.shape
        if not ended and shape == "--":
            ended, skippable = True, False
        elif not ended and shape.startswith("-") and shape != "-":
            named, takes, attached = _option(program, shape, known)
            value = None if attached is None else word._replace(shape=attached)
            if takes == "=" and value is None:
                value = next(remaining, None)
            flags += [(name, value if name == named[-1] else None) for name in named]
            skippable = takes == "?" and value is None
            if any(HOLE in name for name in named):
                anything = skippable = True
            if word.spread == ANY or (value is not None and value.spread != ONE):
                rest = value if value is not None and word.spread != ANY else word
                anything = anything or rest.could_be_option()
                operands.append(Argument(rest, True, rest.could_be_option()))
        else:
            unknown = not ended and HOLE in shape and word.could_be_option()
            operands.append(Argument(word, skippable or is_setting(program, shape), unknown))
            anything = anything or unknown
            if subcommand is None and not unknown and (not skippable or options_of(program, shape)):
                subcommand, known = shape, options_of(program, shape)
                if (
                    program in SUBCOMMANDS
                ):  # a long flag counts wherever it stands; a letter before it is another option
                    early = [(known[name], given) for name, given in flags if len(name) > 1 and name in known]
                    flags += [(means, given) for option, given in early for means in option.means]
            elif (program, subcommand) == ("git", "push") and shape.startswith("+"):
                flags.append(("f", None))  # a forced refspec
            skippable = False
    if flags and program in SUBCOMMANDS and HOLE in (subcommand or ""):
        anything = True  # what a flag means depends on the subcommand
    return Reading(flags, operands, anything, known if program in SUBCOMMANDS else {})


def _option(program: str, shape: str, known: dict[str, Option]) -> tuple[list[str], str, str | None]:
    """The flags in one word, whether the last takes a value, and the value if it is attached."""
    if shape.startswith("--") or program in SINGLE_DASH:
        name, equals, value = shape.lstrip("-").partition("=")
        option = known.get(name)
        if option is None:
            # An abbreviation counts as each option that it could stand for.
            longer = [found for spelling, found in known.items() if name and spelling.startswith(name)]
            option = Option((*(means for found in longer for means in found.means), name), "?")
        return list(option.means), option.takes, value if equals else None
    named: list[str] = []
    takes, certain = "", True
    for position, letter in enumerate(shape[1:], 2):
        means, takes = known.get(letter) or ((letter,), "?")
        named += means
        if takes and letter in known:
            # After an unknown letter this one may be part of a value, and the next word a flag after all.
            return named, takes if certain else "?", shape[position:] or None
        certain = certain and letter in known
    return named, takes, None


def _respelled(name: str, value: Word | None, reading: Reading) -> Match:
    """A pattern such as `git --force` names no subcommand, so its flags are read as the command's would read them."""
    option = reading.options.get(name)
    return min(_flag(each, value, reading) for each in option.means) if option else Match.NO


def _flag(name: str, value: Word | None, reading: Reading) -> Match:
    best = Match.MAYBE if reading.open else Match.NO
    for given, argument in dict.fromkeys(reading.flags):
        if given == name:
            if value is None or (argument is not None and argument.shape == value.shape):
                return Match.YES
            if argument is None:  # `--level=3` in the pattern, and perhaps `--level 3` here
                found = any(other.skippable and other.word.shape == value.shape for other in reading.operands)
                if found:
                    return Match.YES
                if any(other.skippable and other.word.could_be(value.shape) for other in reading.operands):
                    best = Match.MAYBE
            elif argument.could_be(value.shape):
                best = Match.MAYBE
        elif len(given) > 2 and name.startswith(given) and name[len(given)] != "-":
            best = Match.MAYBE  # many programs accept abbreviations
    return best


def _operands(wanted: list[str], arguments: list[Argument]) -> Match:
    """Whether the leading operands are the wanted ones, under any reading of the unknown options and words."""
    states = {0: Match.YES}  # how many wanted words are matched so far, and how surely
    best = Match.NO if wanted else Match.YES
    after_open = False
    for word, skippable, is_open in arguments:
        if not states or best == Match.YES:
            break
        reached: list[tuple[int, Match]] = []
        for count, sure in states.items():
            if skippable:
                reached.append((count, sure))
            if is_open or after_open or word.spread == ANY:
                reached.append((count, Match.MAYBE))
            if HOLE not in word.shape:
                if _tidy(word.shape) == _tidy(wanted[count]):
                    reached.append((count + 1, sure))
                continue
            while count < len(wanted) and word.could_be(wanted[count]):
                count += 1
                reached.append((count, Match.MAYBE))
                if word.spread == ONE:
                    break
        states = {}
        for count, sure in reached:
            if count == len(wanted):
                best = max(best, sure)
            else:
                states[count] = max(sure, states.get(count, sure))
        after_open = is_open
    return best


def _tidy(operand: str) -> str:
    """`./build/` and `build` are one path."""
    return operand.removeprefix("./").rstrip("/") or operand[:1]
