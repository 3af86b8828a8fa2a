"""The secret store: values encrypted under one key, in one file that is only ever replaced whole.

Every session calls `load_secrets`, so this module imports the cipher only once there is a store.
"""

import fcntl
import json
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pinfold.base.errors import ConfigError
from pinfold.base.folders import sync_folder
from pinfold.base.redaction import SHORTEST, Redactor
from pinfold.settings.locations import state_dir, state_path
from pinfold_authority.credentials import SECRET_NAME, SECRET_NAME_WANTED

VERSION = 1
FOLDER = "secrets"
SYSTEMD_CREDENTIAL = "pinfold-secrets-key"
MAX_BYTES = 65536
KEY_BYTES = 32

_STORE = "store.json"
_KEY = "key"
_NEXT_KEY = "key.next"  # there only while a rotation is under way
_NONCE_BYTES = 12


class Entry(NamedTuple):
    updated: str  # ISO 8601, in UTC
    sealed: str  # in hex: the nonce, the ciphertext and its tag


class Store(NamedTuple):
    key_id: str
    entries: dict[str, Entry]


class Key(NamedTuple):
    material: bytes
    path: Path

    def __repr__(self) -> str:
        return f"Key({self.path})"

    @property
    def id(self) -> str:
        """Tells a wrong key from a damaged value."""
        return self._derive(b"id")[:8].hex()

    def seal(self, name: str, value: str) -> str:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE_BYTES)
        return (nonce + AESGCM(self._derive(b"cipher")).encrypt(nonce, value.encode(), name.encode())).hex()

    def open(self, name: str, sealed: str) -> str:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            data = bytes.fromhex(sealed)
            cipher = AESGCM(self._derive(b"cipher"))
            return cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], name.encode()).decode()
        except (InvalidTag, ValueError):
            raise ConfigError(
                f"the secret {name} in {_folder() / _STORE} is damaged; restore that file, "
                f"or run `pinfold secret set {name}` or `pinfold secret remove {name}`"
            ) from None

    def _derive(self, purpose: bytes) -> bytes:
        import hmac

        return hmac.digest(self.material, b"pinfold.secrets/v1 " + purpose, "sha256")


def load_secrets() -> dict[str, str]:
    """Every secret by its name. Any fault in the store is a ConfigError."""
    if not _exists():
        return {}
    with _locked(fcntl.LOCK_SH):
        store = _read_store()
        return _open_all(store) if store.entries else {}


class StoreRedactor(Redactor):
    """Knows the stored secrets too, those that are stored while it is in use included."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__(secrets)
        self._file = str(_folder() / _STORE)
        self._stamp: tuple[int, int] | None = None

    def _learn(self) -> None:
        # A damaged store is reported by whatever needs a secret from it.
        with suppress(OSError, ConfigError):
            found = os.stat(self._file)
            if (stamp := (found.st_ino, found.st_ctime_ns)) != self._stamp:
                self._stamp = stamp
                for secret in load_secrets().values():
                    self.add(secret)


def list_secrets() -> dict[str, str]:
    """Each name, in order, with the time at which it was last set. This needs no key."""
    if not _exists():
        return {}
    with _locked(fcntl.LOCK_SH):
        return {name: entry.updated for name, entry in sorted(_read_store().entries.items())}


def check_name(name: str) -> None:
    if not re.fullmatch(SECRET_NAME, name):  # not repeated, since it may be NAME=VALUE
        raise ConfigError(f"a secret's name takes {SECRET_NAME_WANTED}; give the value on standard input")


def set_secret(name: str, value: str) -> None:
    check_name(name)
    _check_value(value)
    with _changing():
        store = _read_store()
        key = _key_of(store) if store.entries else _systemd_key() or _file_key(_KEY) or _new_key(_KEY)
        entry = Entry(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), key.seal(name, value))
        _write_store(Store(key.id, {**store.entries, name: entry}))


def remove_secret(name: str) -> bool:
    """Returns whether there was one. This needs no key, so that a damaged or locked value can be dropped."""
    if not _exists():
        return False
    with _changing():
        store = _read_store()
        found = store.entries.pop(name, None) is not None
        if found:
            _write_store(store)
        return found


def rotate_key() -> tuple[int, Path]:
    """Encrypt every secret under a new key. Returns how many there are, and where the key is.

    The store names its key, and each key is on disk before a store names it, so a crash loses nothing.
    """
    with _changing():
        folder, store = _folder(), _read_store()
        values = _open_all(store) if store.entries else {}
        given = _systemd_key()
        if given and given.id == store.key_id:
            raise ConfigError(
                f"the key in use is systemd's, which Pinfold cannot replace; load it as {SYSTEMD_CREDENTIAL}.old "
                f"and a new one as {SYSTEMD_CREDENTIAL}, then run this again"
            )
        _finish_rotation(store)
        key = given or _new_key(_NEXT_KEY)
        entries = {name: each._replace(sealed=key.seal(name, values[name])) for name, each in store.entries.items()}
        rotated = Store(key.id, entries)
        _write_store(rotated)
        _finish_rotation(rotated)
        if given:
            (folder / _KEY).unlink(missing_ok=True)
            sync_folder(folder)
        return len(entries), given.path if given else folder / _KEY


def _finish_rotation(store: Store) -> None:
    """Put the next key in the old one's place, if the store has moved to it."""
    key = _file_key(_NEXT_KEY)
    if key and key.id == store.key_id:
        os.replace(key.path, key.path.with_name(_KEY))
        sync_folder(key.path.parent)


def _check_value(value: str) -> None:
    if len(value.encode(errors="replace")) > MAX_BYTES:
        raise ConfigError(f"a secret may hold {MAX_BYTES >> 10} KiB; check that the input is the right one")
    if re.search("[\0\ud800-\udfff]", value):
        raise ConfigError("a secret must be UTF-8 text with no NUL; encode binary data first, as with base64 -w0")
    if len(value.strip()) < SHORTEST:
        what = f"has fewer than {SHORTEST} characters, too few to redact reliably" if value else "is empty"
        raise ConfigError(f"the secret {what}; give a longer one on standard input")


def _folder() -> Path:
    return state_path() / FOLDER


def _exists() -> bool:
    try:
        os.lstat(_folder() / _STORE)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        pass  # a closed folder may hide a store, so reading it must fail aloud
    return True


@contextmanager
def _locked(how: int) -> Iterator[None]:
    """Readers lock too, since the store and its key are two files."""
    folder = state_dir(FOLDER)
    try:
        descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, how)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ConfigError(
            f"cannot use {error.filename or folder}: {error.strerror}; fix that and try again, as no secret was lost"
        ) from None


@contextmanager
def _changing() -> Iterator[None]:
    with _locked(fcntl.LOCK_EX):
        _finish_rotation(_read_store())
        yield


def _read(path: Path) -> tuple[bytes, os.stat_result] | None:
    if not os.path.lexists(path):
        return None
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ConfigError(f"{path} is not a regular file; restore it from a backup")
    with path.open("rb") as stream:
        return stream.read(), os.fstat(stream.fileno())


def _read_store() -> Store:
    path = _folder() / _STORE
    found = _read(path)
    if found is None:
        return Store("", {})
    try:
        document = json.loads(found[0])
        version = document["version"]
        if type(version) is int and version > VERSION:
            raise ConfigError(f"{path} is in format {version}, from a newer Pinfold; upgrade to use it")
        store = Store(document["key_id"], {name: Entry(**entry) for name, entry in document["secrets"].items()})
        texts = (store.key_id, *(text for entry in store.entries.values() for text in entry))
        if version != VERSION or not all(isinstance(text, str) for text in texts):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ConfigError(f"{path} is damaged; restore it from a backup, or move it away to start afresh") from None
    return store


def _write_store(store: Store) -> None:
    secrets = {name: entry._asdict() for name, entry in sorted(store.entries.items())}
    document = {"version": VERSION, "key_id": store.key_id, "secrets": secrets}
    _write(_folder() / _STORE, json.dumps(document, indent=2).encode() + b"\n")


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name("draft")  # one name will do under the lock, and a crash then leaves no pile of them
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    os.replace(draft, path)
    sync_folder(path.parent)


def _open_all(store: Store) -> dict[str, str]:
    key = _key_of(store)
    return {name: key.open(name, entry.sealed) for name, entry in store.entries.items()}


def _key_of(store: Store) -> Key:
    tried = []
    for key in filter(None, _keys()):
        if key.id == store.key_id:
            return key
        tried.append(str(key.path))
    problem = f"is not the one in {' or '.join(tried)}" if tried else "is missing"
    raise ConfigError(
        f"the key of {_folder() / _STORE} {problem}; restore it as {_folder() / _KEY} or as the systemd credential "
        f"{SYSTEMD_CREDENTIAL}, or move the store away to start afresh"
    )


def _keys() -> Iterator[Key | None]:
    yield _systemd_key()
    yield _systemd_key(".old")
    yield _file_key(_KEY)
    yield _file_key(_NEXT_KEY)


def _systemd_key(suffix: str = "") -> Key | None:
    # Its mode is not checked: systemd leaves the file to root, and lets the service in by an ACL.
    folder = os.environ.get("CREDENTIALS_DIRECTORY", "")
    path = Path(folder, SYSTEMD_CREDENTIAL + suffix)
    found = _read(path) if os.path.isabs(folder) else None
    return _key(found[0], path) if found else None


def _file_key(name: str) -> Key | None:
    path = _folder() / name
    if not (found := _read(path)):
        return None
    content, status = found
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise ConfigError(
            f"other accounts may be able to use the key {path}; "
            f"make it yours, run `chmod 600 {path}`, and then `pinfold secret rotate-key`"
        )
    return _key(content, path)


def _key(content: bytes, path: Path) -> Key:
    if len(content) < KEY_BYTES:
        raise ConfigError(f"the key {path} is too short; restore it, or make a new one of {KEY_BYTES} random bytes")
    return Key(content, path)


def _new_key(name: str) -> Key:
    key = Key(os.urandom(KEY_BYTES), _folder() / name)
    _write(key.path, key.material)
    return key
