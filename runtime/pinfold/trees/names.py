"""The names of trees, of their owners and of their mounts, and the patterns that cover them."""

import re

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
_PARTS = "each part has up to 64 letters, digits, _ . and -, and starts with neither . nor -"
_OWNER = rf"{_PART}(?:/@{_PART})?"
_TREE = rf"{_PART}|{_OWNER}/{_PART}"


def _check(text: str, shape: str, what: str, remedy: str) -> None:
    if not isinstance(text, str) or not re.fullmatch(shape, text):
        raise ValueError(f"{str(text)[:80]!r} is not {what}; {remedy}")


def check_tree_name(text: str) -> None:
    _check(text, _TREE, "a tree's name", f"write org, org/name or org/@user/name, where {_PARTS}")


def check_mount_name(text: str) -> None:
    remedy = "use up to 64 letters, digits, _ . and -, starting with neither . nor -"
    _check(text, _PART, "a name for a folder in /shared", remedy)


def check_collection(text: str) -> None:
    _check(text, _PART, "a collection's name", "use up to 64 letters, digits, _ . and -, starting with neither . nor -")


def check_owner(text: str) -> None:
    _check(text, _OWNER, "an owner", f"write org or org/@user, where {_PARTS}")


def check_group(text: str) -> None:
    _check(text, _PART, "a group's name", "write the Unix group that stands for an org")


def check_tree_pattern(text: str) -> None:
    _check(text, rf"{_TREE}|{_OWNER}/\*", "a pattern of trees", "write a tree's name, org/* or org/@user/*")


def check_owner_pattern(text: str) -> None:
    _check(text, rf"{_OWNER}|{_PART}/\*", "a pattern of owners", "write org, org/@user or org/*")


def owner_of(tree: str) -> str:
    return tree.rpartition("/")[0] or tree


def org_of(name: str) -> str:
    return name.partition("/")[0]


def user_of(owner: str) -> str:
    """Empty where the owner is a whole org."""
    return owner.partition("/@")[2]


def covers_tree(pattern: str, tree: str) -> bool:
    """`acme/*` is the trees that acme owns, and so not those of its users."""
    return pattern in (tree, f"{owner_of(tree)}/*")


def covers_owner(pattern: str, owner: str) -> bool:
    """`acme/*` is acme and each of its users."""
    return pattern in (owner, f"{org_of(owner)}/*")


def folder_name(tree: str) -> str:
    """One name for the whole of it, so that no tree lies within another."""
    return tree.replace("/", "+")
