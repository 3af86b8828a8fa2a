"""All that a policy file can loosen apart from its five rule tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from pinfold_authority import administration, devices
from pinfold_authority.authority import Authority, derive
from pinfold_authority.credentials import Credential
from pinfold_authority.facts import Facts
from pinfold_authority.hosts import Endpoint, HostPattern
from pinfold_authority.inclusion.hosts import HostClasses
from pinfold_authority.inclusion.names import name_classes
from pinfold_authority.inclusion.paths import PathClasses, example
from pinfold_authority.inclusion.search import FOCUS, Search
from pinfold_authority.limits import Limits
from pinfold_authority.paths import Glob, PathPattern, glob_matches
from pinfold_authority.policy import Policy
from pinfold_authority.presets import PRESETS

Change = tuple[str, str, str]
"""A table, what in it got looser, and how."""

_COMPARED = """
    name rules defaults env_pass limits devices credentials demands host_commands taint
    provider_hosts models budget witness_required plugins mcp_servers paths hosts named_destinations
"""


class Side(NamedTuple):
    grants: tuple[Policy, ...]
    ceilings: tuple[Policy, ...]
    authority: Authority

    @classmethod
    def of(cls, facts: Facts, grants: Sequence[Policy], ceilings: Sequence[Policy]) -> "Side":
        return cls(tuple(grants), tuple(ceilings), derive(facts, grants, ceilings))

    @property
    def policies(self) -> tuple[Policy, ...]:
        return self.grants + self.ceilings


def unknown_changes(old: Side, new: Side) -> list[str]:
    """A field that this module has not learnt about must not pass for unchanged."""

    def others(side: Side) -> list[tuple[str, object]]:
        parts = (part for each in side.policies for part in (each, each.demands, each.taint))
        return [
            (name, value)
            for part in parts
            for name, value in part._asdict().items()
            if name not in _COMPARED.split() and value != part._field_defaults.get(name)
        ]

    before, after = others(old), others(new)
    return sorted({each[0] for each in (*before, *after) if each not in before or each not in after})


def _plain(old: Side, new: Side) -> Iterator[Change]:
    before, after = old.authority, new.authority
    for name in sorted(after.passed_variables - before.passed_variables):
        yield "env", name, "the variable now enters the sandbox"
    amounts = [("limits", key, getattr(before.limits, key), getattr(after.limits, key)) for key in Limits._fields]
    amounts += [("budget", key, value, after.budget.get(key)) for key, value in before.budget.items()]
    for table, key, was, now in amounts:
        if was is not None and not isinstance(was, bool) and (now is None or now > was):
            yield table, key, f"{was:.15g} becomes {'unlimited' if now is None else format(now, '.15g')}"
    if before.limits.required and not after.limits.required:
        yield "limits", "required", "a sandbox may now start where limits cannot be enforced"
    if before.witness_required and not after.witness_required:
        yield "witness", "required", "a session may now run with no witness"
    if after.honours_named_destinations and not before.honours_named_destinations:
        yield "taint", "named_destinations", "after taint, a destination that the prompt names now goes unasked"
    elif after.honours_named_changes and not before.honours_named_changes:
        yield "taint", "named_destinations", "after taint, a change to what the prompt names now goes unasked"
    known = [each._replace(description="") for each in before.host_commands]
    for command in after.host_commands:
        if not any(
            command._replace(description="", timeout=each.timeout) == each and command.timeout <= each.timeout
            for each in known
        ):
            yield "host_command", command.name, "host.exec can run it, and could not in this form"
    for credential in after.credentials:
        if not _is_covered(credential, before.credentials):
            yield "credential", f"{credential.secret} for {credential.host}", "it is put in requests that it was not"


def _is_covered(credential: Credential, known: Iterable[Credential]) -> bool:
    def use(each: Credential) -> Credential:
        return each._replace(methods=(), paths=(), env=None, plain_http=False, header=each.header.lower())

    alike = [each for each in known if use(each) == use(credential) and each.plain_http >= credential.plain_http]
    return all(
        any(
            (not each.methods or method in each.methods)
            and (not each.paths or any(path == p or path.startswith(p.rstrip("/") + "/") for p in each.paths))
            for each in alike
        )
        for method in credential.methods or ("",)
        for path in credential.paths or ("",)
    )


def _devices(old: Side, new: Side) -> Iterator[Change]:
    tables = dict.fromkeys(each.devices for each in (*old.policies, *new.policies))
    search = Search()
    patterns = [(each, search.bit(at, "allow") | FOCUS) for at, table in enumerate(tables) for each in table.allow]
    if not patterns:
        return
    examples = [example(pattern) for pattern, _ in patterns]
    patterns += [(each, search.bit(at, "deny")) for at, table in enumerate(tables) for each in table.deny]
    patterns += [(each, search.bit("never")) for each in devices._never()]
    classes = PathClasses(patterns, search, lambda path: path == "/dev", hopeless=search.bit("never"))
    for path in _gained(examples, classes, old.authority.allows_device, new.authority.allows_device):
        yield "devices", path, "the device now appears in the sandbox"


def _gained(
    examples: Iterable[str], classes: Iterable[str], before: Callable[[str], bool], after: Callable[[str], bool]
) -> list[str]:
    """The examples that make the point, or else the first class that does."""
    if found := [each for each in dict.fromkeys(examples) if after(each) and not before(each)]:
        return found
    return next(([each] for each in classes if after(each) and not before(each)), [])


def _listed(name: str, patterns: Iterable[str]) -> bool:
    return any(glob_matches(tuple(each.split("*")), name) for each in patterns)


def _names(lists: Iterable[Sequence[str] | None]) -> tuple[list[str], Iterator[str]]:
    search = Search()
    globs: dict[Glob, int] = {}
    for patterns in dict.fromkeys(lists):
        for glob in (tuple(each.split("*")) for each in patterns or ()):
            globs[glob] = globs.get(glob, 0) | search.bit(patterns)
    return ["x".join(glob) for glob in globs], (name for each in [globs] for name, _ in name_classes(each, search))


def _lists(old: Side, new: Side) -> Iterator[Change]:
    def lists(side: Side, field: str) -> list[tuple[str, ...]]:
        return [found for each in side.policies if (found := getattr(each.demands, field)) is not None]

    def in_all(side: Side, field: str) -> Callable[[str], bool]:
        return lambda name: all(_listed(name, each) for each in lists(side, field))

    def loads(side: Side) -> Callable[[str], bool]:
        grants, ceilings = [each.demands for each in side.grants], [(each.name, each.demands) for each in side.ceilings]
        return lambda name: not administration.plugin_refusal(name, grants, ceilings)

    def serves(side: Side) -> Callable[[str], bool]:
        parsed = [[HostPattern.parse(text, True) for text in each] for each in lists(side, "provider_hosts")]
        return lambda host: all(any(one.matches(Endpoint.parse(host)) for one in each) for each in parsed)

    for field, table, what in (("models", "providers", "model"), ("mcp_servers", "mcp", "server")):
        names = _names([*lists(old, field), *lists(new, field)])
        for name in _gained(*names, in_all(old, field), in_all(new, field)):
            yield table, name, f"the {what} may now be used"
    for name in _gained(*_names([*lists(old, "plugins"), *lists(new, "plugins")]), loads(old), loads(new)):
        yield "plugins", name, "its code may now be loaded"
    if lists(old, "provider_hosts"):
        search = Search()
        every = [*lists(old, "provider_hosts"), *lists(new, "provider_hosts"), ("*:*",)]
        patterns = [(HostPattern.parse(text, True), search.bit(each) | FOCUS) for each in every for text in each]
        hosts = (each.text for each in HostClasses(patterns, search).endpoints())
        for host in _gained((), hosts, serves(old), serves(new)):
            yield "providers", host, "the model server may now be used"


def _outside(old: Side, new: Side) -> Iterator[Change]:
    note = "its content no longer taints a session"
    before, after = old.authority.outside_paths(), new.authority.outside_paths()
    if dropped := [each for each in before if each not in after]:
        search = Search()
        marks = [*((each, FOCUS) for each in dropped), *((each, search.bit("kept")) for each in after)]
        classes = PathClasses(marks, search, bool, hopeless=search.bit("kept"))
        for path in _gained(map(example, dropped), classes, _unmarked(before), _unmarked(after)):
            yield "read.outside", path, note

    was, now = ({text for each in side.policies for text in each.taint.hosts} for side in (old, new))
    if was - now:
        search = Search()
        patterns = [(HostPattern.parse(text, False), FOCUS) for text in sorted(was - now)]
        patterns += [(HostPattern.parse(text, False), search.bit("kept")) for text in sorted(now)]
        # Unmarked, only presets and loopback are trusted, so each of those is a class of its own.
        trusted = (*(f"{host}:443" for hosts in PRESETS.values() for host in hosts), "127.0.0.0/8", "0.0.0.0/8")
        patterns += [(HostPattern.parse(text, False), search.bit(text)) for text in (*trusted, "::/96")]
        hosts = HostClasses(patterns, search)
        for each in chain(hosts.endpoints(), hosts.resolutions()):
            place = (each.name or str(each.address), each.port, [str(each.address)] if each.address else [])
            if old.authority.brings_outside_content(*place) and not new.authority.brings_outside_content(*place):
                resolved = each.name and each.address
                yield "net.outside", each.text, f"{note}, if it resolves to {each.address}" if resolved else note
                break


def _unmarked(patterns: Sequence[PathPattern]) -> Callable[[str], bool]:
    return lambda path: not any(each.covers(path) for each in patterns)


COMPARISONS = {"settings": _plain, "devices": _devices, "providers, plugins or mcp": _lists, "outside": _outside}
