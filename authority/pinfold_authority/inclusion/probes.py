"""For marked rules on paths, hosts or tools: a target from each class that they could tell apart."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache

from pinfold_authority.builtin import BUILT_IN_TOOLS, DESCRIPTOR_FOLDERS, HOST_TOOLS, SENDING_TOOLS
from pinfold_authority.facts import Facts, Resolve
from pinfold_authority.hosts import HostPattern
from pinfold_authority.inclusion import arguments, hosts, paths
from pinfold_authority.inclusion.judges import Probe
from pinfold_authority.inclusion.names import name_classes
from pinfold_authority.inclusion.search import FOCUS, Marked, Search, Undecided
from pinfold_authority.paths import Glob, PathPattern, glob_matches, lineage
from pinfold_authority.places import Places
from pinfold_authority.policy import Rule
from pinfold_authority.verdicts import Kind, Verdict

EVERYTHING = {"read": "/", "write": "/", "net": "*:*", "tool": "*"}

_parse_path = lru_cache(maxsize=4096)(PathPattern.parse)


def path_pattern(rule: Rule, facts: Facts) -> PathPattern:
    return _parse_path(rule.match, facts.workspace, facts.home)


@lru_cache(maxsize=4096)
def host_pattern(rule: Rule) -> HostPattern:
    return HostPattern.parse(rule.match, rule.verdict is Verdict.ALLOW)


def bears_on(rule: Rule, kind: Kind) -> bool:
    """A write is judged as a read too, and a write grant implies read."""
    if kind == "read" and rule.kind == "write":
        return rule.verdict is Verdict.ALLOW
    return rule.kind == kind or (kind, rule.kind) == ("write", "read")


def example(kind: Kind, rule: Rule, facts: Facts) -> Probe:
    """The plainest target of a rule, which makes a better witness than the shortest."""
    if kind == "net":
        return Probe(kind, hosts.example(host_pattern(rule)))
    if kind == "tool":
        return Probe(kind, rule.match.replace("*", "x"))
    return Probe(kind, paths.example(path_pattern(rule, facts)))


def under_ceilings(
    kind: Kind, marked: Sequence[Marked], facts: Facts, search: Search, places: Places | None
) -> Iterator[Probe]:
    """Of the built-in table, only the regions count here: a `default` does not reach them all."""
    if kind == "net":
        return on_hosts(marked, search)
    if kind == "tool":
        return on_tools(marked, search)
    patterns = [(path_pattern(rule, facts), mask) for rule, mask in marked]
    focus = tuple(pattern.base for pattern, mask in patterns if mask & FOCUS)
    classes = paths.PathClasses(
        patterns,
        search,
        lambda path: places and places.region(path).beyond_defaults,
        landmarks=[each for each in _landmarks(places) if each.startswith(focus)] if places else (),
    )
    return (Probe(kind, path) for path in classes)


def on_paths(
    kind: Kind,
    marked: Sequence[Marked],
    facts: Facts,
    search: Search,
    sides: Sequence[Places],
    resolve: Resolve,
    hopeless: int,
) -> Iterator[Probe]:
    """With the built-in table, as each of `sides` lays it out."""
    places = sides[0]
    kinds = dict.fromkeys(("read", kind))
    patterns = [(path_pattern(rule, facts), mask) for rule, mask in marked]
    closing = [each for each, (rule, _) in zip(patterns, marked, strict=True) if rule.verdict is not Verdict.ALLOW]
    locked = search.bit("locked")
    built_in = [(pattern, locked) for each in kinds for pattern, _ in places.locked[each]]

    # A rule lifts a singled-out path only if its base lies in the deepest match, so such rules and matches stand apart.
    floors = [(each, *rule) for each in kinds for rule in places.singled_out[each]]
    floors += [("write", *rule) for rule in places.git_globs if kind == "write"]
    above = {up for pattern, _ in patterns for up in lineage(pattern.base)}
    liftable: list[PathPattern] = []
    repeating = 0
    for table, floor, ruling in floors:
        bit = search.bit("floor", table, ruling.verdict)
        spots = [floor] if floor.rest else [floor, PathPattern(resolve(floor.base))]
        for spot in dict.fromkeys(spots):
            inside = [at for at, (each, _) in enumerate(patterns) if spot.base in above and spot.covers(each.base)]
            for at in inside:
                pattern, mask = patterns[at]
                patterns[at] = pattern, mask | search.bit("names", mask, pattern.base)
            own = search.bit("floor", table, spot) if inside else 0
            built_in.append((spot, own or bit))
            if inside and spot.rest:
                liftable.append(spot)
                repeating |= own

    patterns += built_in
    patterns += [(PathPattern(resolve(each.base)), mask) for each, mask in closing if not each.rest]
    patterns += [(PathPattern(resolve(each.base)), mask) for each, mask in built_in if mask == locked]
    patterns += [(PathPattern(at), search.bit("tree", at)) for at, _ in facts.trees]
    # What lies behind a link is judged by where it leads, so it cannot stand for anything else.
    patterns += [(PathPattern(each), search.bit("link", each)) for each in sorted(above) if _is_link(each, resolve)]

    def context(path: str) -> Hashable:
        deepest = (floor.place(path) for floor in liftable)
        return *(side.region(path) for side in sides), *(each if each in above else None for each in deepest)

    landmarks = [each for side in sides for each in _landmarks(side)]
    classes = paths.PathClasses(
        patterns, search, context, landmarks=landmarks, hopeless=hopeless | locked, repeating=repeating
    )
    return (Probe(kind, path) for path in classes)


def _is_link(path: str, resolve: Resolve) -> bool:
    folder, _, name = path.rpartition("/")
    return resolve(path) != f"{resolve(folder or '/').rstrip('/')}/{name}"


@lru_cache(maxsize=8)
def _landmarks(places: Places) -> tuple[str, ...]:
    return (*(pattern.base for pattern in places.patterns()), *DESCRIPTOR_FOLDERS)


def on_hosts(marked: Sequence[Marked], search: Search) -> Iterator[Probe]:
    """Names and addresses alone come first, and then the two together."""
    patterns = ((rule, host_pattern(rule), mask) for rule, mask in marked)
    classes = hosts.HostClasses(
        # A rule that spells out local addresses is the only thing that opens them.
        ((each, mask | (search.bit("opens", mask) if each.is_local else 0)) for _, each, mask in patterns),
        search,
    )
    for endpoint in classes.endpoints():
        yield Probe("net", endpoint.text)
    for endpoint in classes.resolutions():
        yield Probe("net", endpoint.text, address=str(endpoint.address))


def on_tools(marked: Sequence[Marked], search: Search) -> Iterator[Probe]:
    globs: dict[Glob, int] = {}
    built_in = [(each, search.bit("built-in", each)) for each in (*BUILT_IN_TOOLS, *HOST_TOOLS, *SENDING_TOOLS)]
    for text, mask in (*((rule.match, mask) for rule, mask in marked), *built_in):
        glob = tuple(text.split("*"))
        globs[glob] = globs.get(glob, 0) | mask
    testing = [(tuple(rule.match.split("*")), rule.when) for rule, _ in marked if rule.when]
    unsure = []
    for name, mask in name_classes(globs, search):
        if not mask & FOCUS:
            continue
        conditions = [each for glob, when in testing if glob_matches(glob, name) for each in when]
        if not conditions:
            yield Probe("tool", name)
            continue
        # A null argument is as good as none, and keeps `policy explain` from putting a default in its place.
        absent = dict.fromkeys(each.argument.removesuffix("?").partition(".")[0] for each in conditions)
        for given in arguments.argument_classes(conditions, search):
            yield Probe("tool", name, absent | given)
        if not arguments.is_complete(conditions):
            unsure.append(name)
    if unsure:
        raise Undecided(
            f"the rules on {', '.join(unsure)} test an argument both whole and by field, "
            "or by a glob beside text that is not plain ASCII; compare them by eye"
        )
