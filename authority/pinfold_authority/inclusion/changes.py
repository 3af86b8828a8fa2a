"""From two stacks of layers, the targets on which they might differ."""

from collections.abc import Callable, Hashable, Sequence
from itertools import islice, zip_longest

from pinfold_authority.inclusion import commands
from pinfold_authority.inclusion.judges import Probe
from pinfold_authority.inclusion.probes import EVERYTHING, bears_on
from pinfold_authority.inclusion.search import FOCUS, Layer, Marked, Search, Undecided, essence
from pinfold_authority.policy import Rule
from pinfold_authority.verdicts import Kind, Verdict

MAX_LINES = 40_000
"""For one comparison of shell rules, weighted by the rules that each line is held against."""

_UNSET = 0.5  # with no default, the built-in table allows or asks


class Content:
    """What a layer says about one kind of target."""

    def __init__(self, layer: Layer, kind: Kind) -> None:
        self.rules = dict.fromkeys(essence(rule) for each in layer for rule in each.rules if bears_on(rule, kind))
        tables = ("read", "write") if kind in ("read", "write") else (kind,)
        self.defaults = {
            table: max((v.strictness for each in layer for name, v in each.defaults if name == table), default=_UNSET)
            for table in tables
        }
        self.key: Hashable = (frozenset(self.rules), *self.defaults.values())


class Changes:
    """`old` and `new` each start with the pooled grants. For ceilings alone, those are empty."""

    def __init__(self, kind: Kind, old: Sequence[Layer], new: Sequence[Layer]) -> None:
        self._kind = kind
        self._old, self._new = ([Content(layer, kind) for layer in side] for side in (old, new))
        # A layer that both sides share is marked once.
        self._layers = {(at > 0, each.key): each for side in (self._old, self._new) for at, each in enumerate(side)}
        # Whatever got looser did so in some pair of layers, however the ceilings are paired.
        gone = [each for each in self._old[1:] if all(each.key != other.key for other in self._new[1:])]
        come = [each for each in self._new[1:] if all(each.key != other.key for other in self._old[1:])]
        pairs = [(self._old[0], self._new[0]), *zip_longest(gone, come[: len(gone)], fillvalue=Content((), kind))]
        self.everywhere = any(
            after.defaults[each] < was for before, after in pairs for each, was in before.defaults.items()
        )
        self.tests_arguments = any(rule.when for each in self._layers.values() for rule in each.rules)
        self.loosened: list[Rule] = []
        for before, after in pairs:
            self.loosened += (r for r in after.rules if r.verdict is not Verdict.DENY and r not in before.rules)
            self.loosened += (r for r in before.rules if r.verdict is not Verdict.ALLOW and r not in after.rules)

    def marked(self, search: Search, also: Sequence[str] = ()) -> list[Marked]:
        """Every rule, with the focus on those that loosened and on the patterns in `also`."""
        found = [Marked(rule, search.mark(each, rule)) for each in self._layers.values() for rule in each.rules]
        wide = [EVERYTHING[self._kind]] if self.everywhere else also
        focus = [*self.loosened, *(Rule(self._kind, Verdict.ASK, text) for text in wide)]
        return found + [Marked(rule, FOCUS) for rule in focus]

    def denied(self, search: Search) -> int:
        """The bits which say that a new layer denies a path, and so all beneath it."""
        denies = [Rule(kind, Verdict.DENY, "/") for kind in dict.fromkeys(("read", self._kind))]
        mask = 0
        for layer in (self._layers[at > 0, each.key] for at, each in enumerate(self._new)):
            for rule in denies:
                mask |= search.mark(layer, rule) & ~search.mark(layer, rule._replace(verdict=Verdict.ASK))
        return mask


def search_commands(old: Sequence[Layer], new: Sequence[Layer], is_witness: Callable[[Probe], bool]) -> None:
    """Show `is_witness` a line for each rule that may have loosened. Raises Undecided if a doubt outlives its lines."""
    before, after = ([commands.Table(layer) for layer in side] for side in (old, new))
    for line in commands.oddities([*before, *after]):
        is_witness(Probe("shell", line))
    left = MAX_LINES
    unsure: list[str] = []
    for program in dict.fromkeys(program for table in (*before, *after) for program in table.rules):
        others = list(dict.fromkeys(each for table in (*after, *before) for each in table.of(program)))
        doubts = dict.fromkeys(each for table in before for each in commands.doubts(program, table, after))
        shown = False
        for doubt in doubts:
            # Once the program is known to be wider, the rest only add to the list, and get a brief look.
            for line in islice(commands.lines(doubt, others), 24 if shown or left < 0 else None):
                left -= 1 + len(others) // 20
                if is_witness(Probe("shell", line)):
                    shown = True
                    break
                if left < 0:
                    break
        if doubts and not shown:
            unsure += (" ".join(each.words) for each in doubts)
    if unsure:
        raise Undecided(
            f"no command shows the change around {_some(unsure)} to be wider, but none is ruled out; "
            "remove rules that shadow each other, or compare them by eye"
        )


def _some(texts: Sequence[str]) -> str:
    more = f" and {len(texts) - 3} more" if len(texts) > 3 else ""
    return ", ".join(f'"{each}"' for each in texts[:3]) + more
