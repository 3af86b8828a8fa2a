"""Fixed paths inside every sandbox, and arithmetic on paths."""

from collections.abc import Iterator

OWN = "/pinfold"
PRIVATE_HOME = f"{OWN}/home"
OUTPUT = f"{OWN}/output"
EXECUTOR = f"{OWN}/executor"
NODE_PROXY = f"{OWN}/node_proxy.cjs"
WALKER = f"{OWN}/walker.py"
CERTIFICATES = f"{OWN}/certificates.pem"
GIT_EXCLUDES = f"{OWN}/gitignore"


def ancestors(path: str) -> Iterator[str]:
    """The folders above `path`, nearest first, without `/`."""
    while path := path.rpartition("/")[0]:
        yield path
