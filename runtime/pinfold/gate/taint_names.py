"""Whether the user's own words name a destination. Only whole tokens count."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pinfold_authority.hosts import Endpoint
from pinfold_authority.paths import normalise

_OPENS = "\\s\"'`(<\\[,;\u2018\u201c"
_CLOSES = "\\s\"'`)>\\],;\u2019\u201d"
# Endings that are both top-level domains and kinds of file: "fix setup.py" names no host.
_FILE_ENDINGS = r"\.(ac|am|cc|in|java|md|mk|ml|mov|pl|pm|ps|pub|py|rs|sh|so|tf|zip)$"
# Whatever a person or a program could follow: an address with @, a URL, or a dotted name.
_LINK = r"[a-z][a-z0-9+.-]{0,20}://\S+|(?<![\w.+@-])(?:[\w.+-]+@)?(?:[\w-]+\.)+[^\W\d_]{2,}(?:[:/?#]\S*)?"
_MIN_DIGITS = 6  # a shorter number turns up by chance, as a date or an amount


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):  # keys too, as in {payee: amount}
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    elif value is not None:
        yield value


def destinations_of(arguments: Mapping[str, object], declared: Sequence[str]) -> list[str]:
    """The values of the arguments that a tool declares as its destinations."""
    return [str(leaf) for name in declared for leaf in _leaves(arguments.get(name))]


def links_in(arguments: Mapping[str, object]) -> list[str]:
    """A link in a message sends its reader somewhere, and a preview sends data there, so it is a destination too."""
    texts = (leaf for leaf in _leaves([*arguments.values()]) if isinstance(leaf, str))
    words = (word for text in texts for word in text.split() if "." in word or "://" in word)
    # A word too long to search in good time is taken for a link as it stands.
    found = (link for word in words for link in ([word] if len(word) > 500 else re.findall(_LINK, word, re.IGNORECASE)))
    return [link.rstrip(".,;:!?\"')]>") for link in found]


class Names:
    def __init__(self, prompts: Sequence[str]) -> None:
        self._text = "\n".join(prompts)

    def _tokens(self) -> set[str]:
        return {token.rstrip(".:!?") for token in re.split(f"[{_OPENS}{_CLOSES}]+", self._text)}

    def value(self, value: str) -> bool:
        if not any(map(str.isalpha, value)) and sum(map(str.isdigit, value)) < _MIN_DIGITS:
            return False
        whole = f"(?<![^{_OPENS}]){re.escape(value)}(?=[.:!?]*(?:$|[{_CLOSES}]))"
        return len(value) <= len(self._text) and bool(re.search(whole, self._text))

    def path(self, resolved: str, home: str) -> bool:
        spelled = (home + token[1:] if token.startswith("~/") else token for token in self._tokens())
        return self.value(resolved) or any(each.startswith("/") and normalise(each) == resolved for each in spelled)

    def host(self, target: str) -> bool:
        wanted = Endpoint.parse(target)
        for token in self._tokens():
            spelled = token if "://" in token else token.partition("/")[0]
            bare = ":" not in spelled
            if "@" in spelled or (bare and ("." not in spelled or re.search(_FILE_ENDINGS, spelled.lower()))):
                continue
            try:
                named = Endpoint.parse(spelled)
            except ValueError:
                continue
            if named == wanted or (bare and named._replace(port=80) == wanted):
                return True
        return False
