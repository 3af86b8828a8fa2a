"""The witness's folder: its key, each account's store, and the approvals."""

import fcntl
import logging
import os
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pinfold.audit.files import Files, replace_file
from pinfold.audit.keys import SigningKey
from pinfold.audit.query import stamp
from pinfold.base.errors import AuditError, ConfigError
from pinfold.base.folders import sync_folder
from pinfold.witness.approvals import Approvals
from pinfold.witness.config import Config
from pinfold.witness.notify import Notifier
from pinfold.witness.store import Store, files_in

_log = logging.getLogger(__name__)


class State:
    def __init__(self, folder: Path, config: Config) -> None:
        self.config = config
        folder.mkdir(exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise ConfigError(f"{folder} belongs to another account; run the witness as that one")
        private = folder / "private"
        self._users, self._key_file = private / "users", private / "witness.key"
        private.mkdir(0o700, exist_ok=True)
        private.chmod(0o700)
        folder.chmod(0o755)  # clients read the public key here
        self._users.mkdir(0o700, exist_ok=True)
        self._claim = os.open(private, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AuditError(f"another witness is using {folder}; stop it first") from None
        if not self._key_file.exists() and not self.accounts():
            SigningKey.create(self._key_file)
            sync_folder(private)
        self.key = SigningKey.load(self._key_file)
        published, text = folder / "witness.pub", f"{self.key.public}\n".encode()
        if not published.exists() or published.read_bytes() != text:
            replace_file(published, text, 0o644)
        self._stores: dict[int, Store] = {}
        self._opening: dict[int, threading.Lock] = {}
        self.approvals = Approvals(private / "approvals.db", self.key, self.store, config.user_pending_approvals)
        self.notifier = Notifier(config.notify)

    def accounts(self) -> list[int]:
        return sorted(int(name) for name in os.listdir(self._users) if name.isdecimal())

    def files(self, uid: int) -> Files:
        return files_in(self._users / str(uid), self._key_file)

    def store(self, uid: int) -> Store:
        with self._opening.setdefault(uid, threading.Lock()):
            if uid not in self._stores:
                self._stores[uid] = Store(self._users / str(uid), self._key_file, self.key.public, self.config)
            return self._stores[uid]

    def settle(self) -> None:
        for uid, store in list(self._stores.items()):
            try:
                store.settle()
            except (AuditError, OSError) as error:
                _log.error("cannot sign the store of uid %d: %s", uid, error)

    def apply_retention(self) -> None:
        self.approvals.forget_old()
        before = stamp(datetime.now(UTC) - timedelta(days=self.config.retention_days), "")
        for uid in self.accounts() if self.config.retention_days else ():
            try:
                if count := self.store(uid).prune(before):
                    _log.info("pruned %d records of uid %d", count, uid)
            except (AuditError, OSError) as error:
                _log.error("cannot prune the store of uid %d: %s", uid, error)
