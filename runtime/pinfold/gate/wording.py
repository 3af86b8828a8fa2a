"""Say why something was refused, whether by the gate or by the kernel."""

import json
import os
import re

from pinfold.base.text import one_line
from pinfold_authority.paths import escape, within
from pinfold_authority.verdicts import Decision, Kind, Verdict
from pinfold_sandbox.places import ancestors
from pinfold_sandbox.survey import Opening, Survey

_READ_SIGNS = "Permission denied|No such file or directory|EACCES|ENOENT|can only add regular|unsupported file type"
_WRITE_SIGNS = "Read-only file system|Device or resource busy|EROFS|EBUSY|could not (?:set|write)"
# A folder that the sandbox hides gives a write the errors of a read, so only the verb tells them apart.
_WRITE_VERBS = "cannot (?:create|touch)|failed to create|for writing"
_REPLACING = "te?mp|renam|move|unlink|replace"
# In quotes, between colons, or a word with a slash or a dot in it.
_PATHS = (
    r"""(?<!\w)['"`\u2018]([^'"`\u2019]+)['"`\u2019]""",
    r"(?<=: )([^:]+)(?=: )",
    r"""[^\s:'"`,]*[/.][^\s:'"`,]+""",
)
_UPSTREAM = (
    "That succeeded, except that git could not record the upstream branch, since .git/config is protected. "
    "Here a plain `git push` works without one; name the remote and the branch to `git pull`."
)
_ENCLOSED = "The workspace is a folder within a repository, whose .git is outside it. To use git, start at its root."
_IN_PLACE = (
    "A command can write these files in place, but not replace or remove them as do `sed -i`, `mv` or `patch`: {}. "
    "Use fs.edit, fs.write or fs.delete, or make the new text in /tmp and then run `cat /tmp/NEW > FILE`."
)
_MAX_LINES, _MAX_NOTES = 12, 3


def describe(decision: Decision) -> str:
    target = decision.target if len(decision.target) < 300 else f"{decision.target[:300]}…"
    return one_line(f"{decision.kind} {target}: {decision.reason} ({decision.rule}, {decision.layer})")


def _way_past_taint(decision: Decision) -> str:
    """A plain allow rule is there already, so without this its owner would not know what is missing."""
    if not decision.by_taint or len(decision.target) >= 300:
        return ""
    if decision.kind == "tool" and " when " in decision.rule:  # a new rule would drop its tests of the arguments
        return " To allow it even after outside content, the user can set after_taint = true on that rule."
    match = json.dumps(escape(decision.target) if decision.kind == "write" else decision.target, ensure_ascii=False)
    rule = f"{{ match = {match}, after_taint = true }}"
    return " " + one_line(f"To allow it even after outside content, the user can add {rule} to {decision.kind}.allow.")


def refusal(decision: Decision, unanswered: str) -> str:
    if decision.verdict is Verdict.DENY:
        return f"Denied by policy: {describe(decision)}. No approval can change that."
    said = f"Not run, because it needs approval and {unanswered.rstrip('.')}. Asked for {describe(decision)}."
    return said + _way_past_taint(decision)


def refused_connection(decision: Decision, unanswered: str) -> str:
    if decision.verdict is Verdict.DENY:
        return f"A connection was denied by policy: {describe(decision)}."
    said = f"A connection was refused, because it needs approval and {unanswered.rstrip('.')}: {describe(decision)}."
    return said + _way_past_taint(decision)


def _closed_port(printed: str, survey: Survey) -> dict[str, str]:
    """Loopback does not pass the proxy, so the gate never hears of a try at a port that is not forwarded."""
    failed = re.search("Failed to connect|Connection refused|ECONNREFUSED", printed)
    found = failed and re.search(r"(?:127\.0\.0\.1|localhost)(?::|', port=| port )(\d{1,5})\b", printed)
    if not found or not 0 < int(found[1]) < 65536:
        return {}
    decision = survey.setting.authority.judge("net", f"127.0.0.1:{found[1]}", survey.resolve)[0]
    note = f"Nothing in the sandbox listens on that port, and the host's is closed: {describe(decision)}."
    return {decision.target: note} if decision.verdict is Verdict.DENY else {}


def _may_be_prose(candidate: str, line: str) -> bool:
    return " " in candidate and not candidate.startswith(("/", "./")) and candidate not in re.findall(_PATHS[0], line)


def _only_in_place(survey: Survey, openings: frozenset[Opening]) -> list[str]:
    """A file that is writable in a folder that is not is a mount of its own, which nothing can replace."""
    workspace = survey.setting.authority.facts.workspace
    files = [
        os.path.relpath(mount.path, workspace)
        for mount in survey.blueprint(openings).plan.mounts
        if mount.kind == "write" and within(mount.path, workspace) and os.path.isfile(mount.source)
    ]
    return [one_line(_IN_PLACE.format(", ".join(files[:_MAX_LINES])))] if files else []


def closed_paths(printed: str, survey: Survey, openings: frozenset[Opening], how_to_ask: str) -> list[str]:
    """Name the rules behind a command's bare errno text. Only the verdict is consulted, never whether a path exists."""
    authority = survey.setting.authority
    workspace = authority.facts.workspace
    if "Unable to write upstream branch configuration" in printed:
        return [_UPSTREAM]
    if survey.setting.stage and "Invalid cross-device link" in printed:
        return ["In a staged workspace, a folder can be moved by `mv`, but not by `git mv` or rename()."]
    if "not a git repository" in printed and any(os.path.lexists(f"{up}/.git") for up in ancestors(workspace)):
        return [_ENCLOSED]
    notes = _closed_port(printed, survey) if "onnect" in printed or "ECONN" in printed else {}
    signs = re.compile(f"{_READ_SIGNS}|{_WRITE_SIGNS}") if ": " in printed else None
    # The workspace's own name may hold spaces, which would split a path.
    lines = [line.replace(f"{workspace}/", "./")[:500] for line in printed.splitlines() if signs and signs.search(line)]
    for line in lines[-_MAX_LINES:]:
        kind: Kind = "write" if re.search(f"{_WRITE_SIGNS}|{_WRITE_VERBS}", line) else "read"
        for candidate in dict.fromkeys(each for shape in _PATHS for each in re.findall(shape, line)):
            if candidate.startswith("//"):
                continue  # the rest of a URL
            try:
                decision = authority.judge(kind, candidate, survey.resolve)[0]
            except ValueError:
                continue
            path = decision.target
            if _may_be_prose(candidate, line) and decision.rule == authority.judge(kind, ".", survey.resolve)[0].rule:
                continue  # where the whole workspace is closed, any words would pass for a closed path
            is_open = survey.mounted_access(path, openings) in ("write", kind) and not (
                kind == "write" and "usy" in line
            )
            if decision.verdict is Verdict.ALLOW or is_open or path.startswith(("/proc/", "/dev/")):
                continue
            if any(other.startswith(f"{path} ") for other in notes):
                continue  # the first word of a name that holds a space
            shown = os.path.relpath(path, authority.facts.workspace)
            remedy = how_to_ask.format(kind=kind, path=path if shown.startswith("..") else shown)
            notes[path] = f"The sandbox refuses to {describe(decision)}."
            if decision.verdict is Verdict.ASK:
                notes[path] += f" {remedy}{_way_past_taint(decision)}"
    replacing = any(re.search(_WRITE_SIGNS, line) and re.search(_REPLACING, line) for line in lines)
    return [*list(notes.values())[:_MAX_NOTES], *(_only_in_place(survey, openings) if replacing else ())]
