"""The shipped files, where they go, and which of them are in place."""

from pathlib import Path

from pinfold.install.installation import Installation
from pinfold.install.steps import Link, Write, under

FOLDER = "/etc/systemd/system"
WANTED = f"{FOLDER}/multi-user.target.wants"
WITNESS = ("pinfold-witness.socket", "pinfold-witness.service")
DOD = ("pinfold-warden.service", "pinfold-sentinel.service", "pinfold-probes.service")
FLEET = "pinfold-fleet@.service"

_SHIPPED = Path(__file__).with_name("systemd")
_NOTICE = "# `pinfold service` writes this file, and will write over any change.\n"
_UNIT_NOTICE = "# `pinfold service` writes this file. To change it for good, use `systemctl edit`.\n"


def shipped(name: str) -> str:
    return (_SHIPPED / name).read_text(encoding="utf-8")


def managed(path: str, text: str) -> Write:
    return Write(path, _NOTICE + text)


def unit(name: str, installation: Installation) -> Write:
    text = shipped(f"units/{name}").replace("=/opt/pinfold/bin/python ", f"={installation.python} ")
    text = text.replace(" /opt/pinfold/bin/pinfold ", f" {installation.scripts}/pinfold ")
    return Write(f"{FOLDER}/{name}", _UNIT_NOTICE + text)


def enabling(name: str) -> Link:
    """The link that `systemctl enable` would make. Made here, it also works under another root."""
    stem, _, kind = name.rpartition(".")
    return Link(f"{WANTED}/{name}", f"{FOLDER}/{stem.partition('@')[0]}@.{kind}" if "@" in stem else f"{FOLDER}/{name}")


def of_user(user: str) -> tuple[str, str]:
    return f"pinfold@{user}.socket", f"pinfold@{user}.service"


def of_worker(user: str) -> str:
    return f"pinfold-fleet@{user}.service"


def present(root: Path, name: str) -> bool:
    return under(root, f"{FOLDER}/{name}").exists()


def enabled(root: Path, name: str) -> bool:
    return under(root, enabling(name).path).is_symlink()


def workers(root: Path) -> list[str]:
    return sorted(link.stem.partition("@")[2] for link in under(root, WANTED).glob("pinfold-fleet@*"))


def users(root: Path) -> list[str]:
    links = under(root, WANTED).glob("pinfold@*")
    return sorted({link.stem.removeprefix("pinfold@") for link in links})
