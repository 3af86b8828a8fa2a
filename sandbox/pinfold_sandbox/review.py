"""After a call, deal with what mounts cannot prevent: a protected path that did not exist, or that is a link."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable

from pinfold_authority.authority import derive
from pinfold_authority.paths import within
from pinfold_authority.verdicts import Verdict
from pinfold_sandbox.guard import Guard
from pinfold_sandbox.survey import Blueprint, Opening, Survey

_MAX_REPORTED = 10


def review(
    guard: Guard, before: Survey, look_again: Callable[[], Survey], opened: list[str], used: list[Blueprint]
) -> list[str]:
    """Returns what the caller should be told.

    `opened` are the paths that an approval let it write, and `used` the sandboxes that ran since the last review.
    """

    def permitted(path: str) -> bool:
        if any(within(path, each) for each in opened):
            return True
        if used and all(each.holds_read_only(path) for each in used):
            return True  # no command could have written it, so the user did
        return is_granted(before, path)

    notes: list[str] = []
    after = look_again()
    while reopened := [path for path in after.blind - before.blind if _make_listable(path)]:
        notes += (f"{path} was made listable again, so that what it holds can be checked." for path in reopened[:3])
        after = look_again()
    if repairs := guard.after(after.repositories, permitted):
        after = look_again()
    appeared = () if after is before else after.restricted - before.restricted
    repairs += _new_repositories_in_trees(before, after.tree_matches - before.tree_matches, opened, guard)
    return notes + repairs + _new_matches(after, appeared, opened, guard)


def is_granted(survey: Survey, path: str) -> bool:
    """Whether a grant names this protected path: the built-in table opens it to no other."""
    authority = survey.setting.authority
    authorities = (authority, derive(authority.facts, (), ()))
    granted, built_in = (each.judge_path("write", path, path, survey.resolve).verdict for each in authorities)
    return granted is Verdict.ALLOW and built_in is not Verdict.ALLOW


def _new_repositories_in_trees(before: Survey, paths: Iterable[str], opened: list[str], guard: Guard) -> list[str]:
    """Many sessions write a tree at once, so none has a baseline of it to mend a repository by."""
    trees, notes = before.setting.authority.facts.trees, []
    openings = frozenset(Opening("write", path) for path in opened)
    for path in sorted(paths, reverse=True):  # the deepest first
        if not path.endswith("/.git") or not any(writable and within(path, at) for at, writable in trees):
            continue
        approved = any(within(each, path) for each in opened)
        if not approved and before.mounted_access(os.path.dirname(path), openings) == "write":
            aside = guard.set_aside(before.setting.view.on_host(path))
            notes.append(f"{path} appeared, and git on the host would obey it, so it was moved to {aside}.")
    return notes[:_MAX_REPORTED]


def _make_listable(path: str) -> bool:
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        fd = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        opened.callback(os.close, fd)
        handle, mode = f"/proc/self/fd/{fd}", stat.S_IMODE(os.fstat(fd).st_mode)
        if mode & 0o500 != 0o500 and os.readlink(handle) == path:
            os.chmod(handle, mode | 0o500)
            return True
    return False


def _new_matches(survey: Survey, paths: Iterable[str], opened: list[str], guard: Guard) -> list[str]:
    authority, notes = survey.setting.authority, []
    openings = frozenset(Opening("write", path) for path in opened)
    for path in sorted(paths):
        writable = survey.mounted_access(os.path.dirname(path), openings) == "write"
        if not writable or path in opened or ".git" in path.split("/"):
            continue
        decision = authority.judge_path("write", path, path, survey.resolve)
        if decision.verdict is Verdict.ALLOW:
            continue
        # The host acts on what is in its credential stores and start-up files, so reporting those is not enough.
        if decision.layer == "built-in" and '"~/' in decision.rule:
            notes.append(f"{path} appeared and matches {decision.rule}, so it was moved to {guard.set_aside(path)}.")
        else:
            notes.append(f"{path} appeared during the call and matches {decision.rule}, which now binds it.")
    if len(notes) > _MAX_REPORTED:
        notes[_MAX_REPORTED:] = [f"{len(notes) - _MAX_REPORTED} more such paths appeared."]
    return notes
