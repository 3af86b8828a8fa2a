"""Shell patterns. A command is too rich to list by classes, so this proves from the patterns that nothing got looser,
and where the proof fails, lists the commands that could show why.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import NamedTuple

from pinfold_authority.builtin import PRIVILEGE_COMMANDS
from pinfold_authority.inclusion.search import Layer
from pinfold_authority.policy import Rule
from pinfold_authority.shell.builtins import OPAQUE
from pinfold_authority.shell.commands import is_system
from pinfold_authority.shell.judge import ShellPattern, analyse
from pinfold_authority.shell.patterns import is_setting
from pinfold_authority.shell.walker import EXEMPT
from pinfold_authority.shell.words import quote
from pinfold_authority.shell.wrappers import SHELLS, SIMPLE
from pinfold_authority.verdicts import Verdict

_MAY_NEED_NO_RULE = frozenset((*EXEMPT, *SHELLS, *(name for name, each in SIMPLE.items() if each.transparent)))
_UNKNOWN = '"$x"'
_STRANGER = "--zz"  # an option that may take the next word as its value


class Shape(NamedTuple):
    """A rule, taken apart."""

    program: str
    words: tuple[str, ...]  # as a shell line spells them
    operands: tuple[str, ...]
    flags: frozenset[tuple[str, str | None]]
    leading: tuple[str, ...]  # the operands that come before any option
    level: int  # the verdict's strictness
    group: str

    def starts(self, other: "Shape") -> bool:
        """Narrowly, does this match whatever the other does?"""
        same = self.words[0] == other.words[0] or ("/" not in self.words[0] and is_system(other.words[0]))
        return same and other.words[1 : len(self.words)] == self.words[1:]

    def takes_in(self, other: "Shape") -> bool:
        """Broadly, does this match whatever the other does, and as surely?"""
        return other.operands[: len(self.operands)] == self.operands and all(
            (name, value) in other.flags or (value is None and any(name == flag for flag, _ in other.flags))
            for name, value in self.flags
        )

    def misses(self, allow: "Shape") -> bool:
        """Does the other start with operands that rule out a broad match of this?"""
        return any(mine != theirs for mine, theirs in zip(self.operands, allow.leading, strict=False))


@lru_cache(maxsize=4096)
def shape_of(rule: Rule) -> Shape:
    pattern = ShellPattern(rule.match)
    words = [word.text if word.home else quote(word.shape) for word in pattern.words]
    if words[0] != pattern.words[0].text or words[0] == "time":  # it may be a keyword, or look like an assignment
        words[0] = words[0] if words[0][0] in "'~" or "/" in words[0] else f"'{words[0]}'"
    operands, flags = pattern.needs()
    skipped = (at for at, word in enumerate(pattern.words[1:]) if _may_be_skipped(pattern.program, word.shape))
    plain = next(skipped, len(operands))
    plain = 0 if pattern.program == "tar" else plain  # its first word may be options with no dash
    return Shape(
        pattern.program, tuple(words), operands, flags, operands[:plain], rule.verdict.strictness, rule.second_person
    )


def _may_be_skipped(program: str, word: str) -> bool:
    return word.startswith("-") or is_setting(program, word)


class Table:
    """One layer's shell rules, by program."""

    def __init__(self, layer: Layer) -> None:
        self.default = max((v.strictness for each in layer for kind, v in each.defaults if kind == "shell"), default=0)
        self.rules: dict[str, dict[Shape, None]] = {}
        for shape in (shape_of(rule) for each in layer for rule in each.rules if rule.kind == "shell"):
            self.rules.setdefault(shape.program, {})[shape] = None

    def of(self, program: str) -> dict[Shape, None]:
        return self.rules.get(program, {})

    def holds(self, objection: Shape) -> bool:
        """Is this layer at least as strict as the deny or ask rule, wherever that could match?"""
        rules = self.of(objection.program)
        if objection in rules or any(_as_strict(each, objection) and each.takes_in(objection) for each in rules):
            return True
        # `eval` and its kin need no rule, but what they run cannot be read, which asks under any strict default.
        exempt = objection.program in _MAY_NEED_NO_RULE and not (objection.level == 1 and objection.program in OPAQUE)
        return (
            self.default >= objection.level
            and not (objection.group or exempt)
            and all(each.level >= objection.level or (not each.level and objection.misses(each)) for each in rules)
        )

    def opened(self, shape: Shape) -> bool:
        """Does a rule already keep the default from whatever this allow or ask rule matches?"""
        rules = self.of(shape.program)
        return shape in rules or any(
            each.takes_in(shape) if each.level == 1 else not each.level and not shape.level and each.starts(shape)
            for each in rules
        )


def _as_strict(shape: Shape, other: Shape) -> bool:
    return shape.level >= other.level and other.group in ("", shape.group)


def doubts(program: str, old: Table, new: Sequence[Table]) -> list[Shape]:
    """The rules that stand in the way of proving that `new`, taken together, is as strict as `old` on a program."""
    if program in PRIVILEGE_COMMANDS:
        return []
    found = [each for each in old.of(program) if each.level and not any(table.holds(each) for table in new)]
    if not old.default:
        return found
    whole = Shape(program, (quote(program),), (), frozenset(), (), old.default, "")
    if any(table.holds(whole) for table in new):
        return found
    objections = [each for table in new for each in table.of(program) if each.level]
    gaps = [
        [
            each
            for each in table.of(program)
            if each.level < old.default
            and not old.opened(each)
            # `cd` needs no rule, but a rule for it also opens a namesake such as `/usr/bin/cd`.
            and not (not each.level and old.default == 1 and program not in EXEMPT and needs_no_rule(each))
            # Under a denying default even a dead rule turns a line with unknown words into an ask.
            and not (old.default == 1 and any(other.takes_in(each) for other in objections))
        ]
        for table in new
        if table.default >= old.default
    ]
    return found + min(gaps, key=len, default=[whole])


def oddities(tables: Iterable[Table]) -> list[str]:
    """A program that no rule names, and a line that cannot be read: one line stands for all of each."""
    named = {program for table in tables for program in table.rules}
    return [next(name for name in chain(["any-program"], map("program{}".format, count())) if name not in named), "$x"]


def lines(focus: Shape, others: Sequence[Shape]) -> Iterator[str]:
    """Commands that bear on one rule, plainest first. `others` are all the rules on its program."""
    yield " ".join(focus.words)
    heads = [each for each in others if not each.level]
    tails = [each for each in others if each.level]
    if not focus.level:
        yield from (" ".join(_join(focus, tail)) for tail in tails if not tail.misses(focus))
    if focus.program in _MAY_NEED_NO_RULE:
        yield from _wrapping(focus)
    yield from _disguises(focus.words)
    for head in heads:
        yield from _disguises(_join(head, focus) if focus.level else head.words)
    for tail in tails:
        yield from _disguises(_join(focus, tail))
        yield from _disguises(_join(tail, focus))
        for first, second in ((focus, tail), (tail, focus)):
            yield " ".join((focus.words[0], *_skippable(first.words[1:]), *_skippable(second.words[1:])))
    for head in heads:
        for tail in tails:
            yield " ".join((*_join(head, focus), *tail.words[1:]))
            yield " ".join((*_join(head, tail), *focus.words[1:]))


def _wrapping(focus: Shape) -> Iterator[str]:
    """A wrapper around `cd`, which needs no rule; then a namesake of the wrapper, which does need one."""
    line = " ".join(focus.words)
    yield from (f"{line} {rest}" for rest in ("cd", "-c cd", "1 cd"))
    if "/" not in focus.words[0]:
        yield from (f"./{line}", f"/usr/bin/{line}")


def _join(head: Shape, tail: Shape) -> tuple[str, ...]:
    """The head's words, then whichever of the tail's it lacks."""
    rest = list(tail.words[1:])
    for word in head.words[1:]:
        if word in rest and not word.startswith("-") and tail.operands[:1] == head.operands[:1]:
            rest.remove(word)
    return (*head.words, *rest)


def _skippable(words: Sequence[str]) -> list[str]:
    return [each for word in words for each in ([word] if word.startswith("-") else [_STRANGER, word])]


def _disguises(words: Sequence[str]) -> Iterator[str]:
    """The same command in forms that a broad match sees through and a narrow one does not, or that leave doubt."""
    line = " ".join(words)
    yield from (line, f"{line} x", f"X=1 {line}", " ".join((words[0], *_skippable(words[1:]))))
    yield from (f"{line} {_UNKNOWN}", f"{line} $x", f"{line} x{_UNKNOWN}")
    for at in range(1, len(words)):
        for unknown in (_UNKNOWN, words[at] + _UNKNOWN):
            yield " ".join((*words[:at], unknown, *words[at + 1 :]))
        if words[at].startswith("--") and len(words[at]) > 5:  # an abbreviation
            yield " ".join((*words[:at], words[at][:-1], *words[at + 1 :]))
        yield " ".join((*words[:at], "--", *words[at:]))


def as_allowed(rule: Rule) -> Shape:
    return shape_of(rule._replace(verdict=Verdict.ALLOW, second_person=""))


def needs_no_rule(shape: Shape) -> bool:
    """Is no default applied to what this matches narrowly? Words after a wrapped command cannot change that."""
    if shape.words[0] in EXEMPT or shape.program not in _MAY_NEED_NO_RULE:
        return shape.words[0] in EXEMPT
    wrapper, *wrapped = analyse(" ".join(shape.words)).commands
    return not wrapper.needs_allow and any(not each.unreadable for each in wrapped)
