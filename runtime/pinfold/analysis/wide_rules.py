"""Grants that give away more than their authors are likely to mean."""

import re
import shlex
from collections.abc import Iterator

from pinfold.analysis.off_limits import OffLimits
from pinfold.analysis.problems import Problem
from pinfold_authority import builtin
from pinfold_authority.facts import Facts
from pinfold_authority.hosts import HostPattern, locality
from pinfold_authority.paths import PathPattern, within
from pinfold_authority.policy import Rule
from pinfold_authority.verdicts import Kind

_INTERPRETER = (
    r"(?:python|pypy|node|nodejs|deno|bun|perl|ruby|php|lua|tclsh|Rscript|[gm]?awk|(?:ba|da|z|k|fi)?sh)[\d.]*"
)
_RUNNERS = ("npx", "uvx", "uv run", "npm exec", "pnpm exec", "pnpm dlx", "poetry run", "pipx run", "bundle exec")
_CODE_OPTIONS = ("-c", "-e", "-E", "-m", "-p", "-r", "-", "--eval", "eval", "run")
# Anyone can have a name under these.
_SHARED_DOMAINS = "amazonaws.com cloudfront.net github.io herokuapp.com workers.dev pages.dev vercel.app netlify.app"
_WIDE_DEFAULTS = {"read": "wide-path", "write": "wide-path", "net": "wide-host", "tool": "wide-tool"}


def wide_default(kind: Kind) -> Iterator[Problem]:
    if kind in _WIDE_DEFAULTS:
        yield Problem(_WIDE_DEFAULTS[kind], "it allows all that no rule names", f"list what is needed in {kind}.allow")


def wide_grant(rule: Rule, facts: Facts, off_limits: OffLimits, objection: str) -> Iterator[Problem]:
    """`rule` allows. `objection` names a shell deny or ask rule in force, if there is one."""
    if rule.kind == "shell":
        if objection and _runs_anything(rule.match):
            message = f"it runs any code, and so gets past shell rules such as {objection}"
            yield Problem(
                "interpreter-beside-denies", message, "name the script or module, or guard with path and net rules"
            )
    elif rule.kind == "net":
        yield from _wide_host(HostPattern.parse(rule.match, True))
    elif rule.kind == "tool":
        if not rule.when and re.fullmatch(r"(?:mcp)?[*.]+", rule.match):
            yield Problem("wide-tool", "it allows outside tools that are added later, too", "name each server or tool")
    else:
        yield from _wide_path(rule.kind, PathPattern.parse(rule.match, facts.workspace, facts.home), facts, off_limits)


def _runs_anything(pattern: str) -> bool:
    try:
        program, *rest = shlex.split(pattern)
    except ValueError:  # quoting that only bash knows
        program, *rest = pattern.split()
    program = program.rpartition("/")[2]
    if " ".join((program, *rest)) in _RUNNERS:
        return True
    unbound = all(word in _CODE_OPTIONS or re.fullmatch("-[A-Za-z]+", word) for word in rest)
    return bool(re.fullmatch(_INTERPRETER, program)) and unbound and rest not in (["-V"], ["-v"])


def _wide_host(pattern: HostPattern) -> Iterator[Problem]:
    name = pattern.name or ""
    if name == "*" or (name.startswith("*.") and ("." not in name[2:] or name[2:] in _SHARED_DOMAINS.split())):
        yield Problem("wide-host", "anyone can own a host that it matches, and receive data there", "name the hosts")
    for network in pattern.networks:
        local = locality(network[0]) if pattern.is_local else None
        if local == "link-local":
            yield Problem("wide-host", "clouds serve credentials at link-local addresses", "remove it")
        elif network.num_addresses > 1 << 16 or (local and not pattern.ports):
            yield Problem("wide-host", "it opens a large range, or every local port", "name the address and the port")


def _wide_path(kind: Kind, pattern: PathPattern, facts: Facts, off_limits: OffLimits) -> Iterator[Problem]:
    if within(pattern.base, facts.workspace) and not within(facts.home, facts.workspace):
        if kind == "write" and re.search(r"/\.git/(?:hooks|config)(?:/|$)", pattern.base):
            yield Problem("runs-on-host", "git runs what is written there, outside the sandbox", "remove it")
        return
    stores = ((text, PathPattern.parse(text, "/", facts.home)) for text in builtin.CREDENTIAL_STORES)
    if store := next((text for text, each in stores if each.covers(pattern.base)), None):
        yield Problem("opens-credentials", f"it opens the credential store {store}", "lend the key by a [[credential]]")
    elif pattern.covers(facts.home) or pattern.covers(f"{facts.home}/.any-name"):
        yield Problem(
            "wide-path", "it opens the whole home folder, but for known credential stores", "name the folders"
        )
    elif kind == "write" and pattern.is_literal and off_limits.runs_on_the_host(pattern.base):
        yield Problem("runs-on-host", "the host runs what is written there, outside the sandbox", "grant less, or ask")
