"""What a policy file says about outside content, apart from its rules."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pinfold_authority.fields import flag_of, table_of


class TaintSettings(NamedTuple):
    paths: tuple[str, ...] = ()  # `read.outside`
    hosts: tuple[str, ...] = ()  # `net.outside`
    named_destinations: bool | None = None  # None when the file is silent


def parse_named(document: dict[str, Any]) -> bool | None:
    table = table_of(document.get("taint", {}), ("taint",), ("named_destinations",))
    return flag_of(table["named_destinations"], ("taint", "named_destinations")) if table else None


def honours_named(grants: Iterable[TaintSettings], ceilings: Iterable[TaintSettings], sends: bool) -> bool:
    """A name says where a call goes and not what it carries, so it vouches for one that sends only by a grant."""
    granted = {each.named_destinations for each in grants}
    if False in granted or any(each.named_destinations is False for each in ceilings):
        return False
    return True in granted or not sends
