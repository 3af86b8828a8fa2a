"""Who is paired with a channel, the code that pairs them, and which updates have been taken."""

import hashlib
import json
import secrets
import time
from typing import NamedTuple

from pinfold.store.database import Database

CODE_SECONDS = 600
GUESSES_EACH, GUESSES_IN_ALL = 5, 500

_ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # 32 that cannot be taken for each other
_CODE_LENGTH = 16
_UPDATES_KEPT = 3 * 86400  # seconds; Telegram gives up on an update after one day


class Pairing(NamedTuple):
    account: str
    person: str
    name: str
    paired: float
    session: str
    terms: str
    busy: bool


def _digest(code: str) -> str:
    return hashlib.sha256(code.strip().upper().replace("-", "").encode(errors="replace")).hexdigest()


class Pairings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def new_code(self) -> str:
        """It replaces any earlier one."""
        code = "-".join("".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(_CODE_LENGTH // 4))
        with self._database.transaction():
            self._void_code()
            self._database.query("INSERT INTO pairing_codes VALUES (?, ?)", _digest(code), time.time() + CODE_SECONDS)
        return code

    def redeem(self, code: str, account: str, person: str, name: str) -> bool:
        """Pair this person if the code is right. If it is not, that counts against them."""
        query, guesser = self._database.query, f"{account}:{person}"
        with self._database.transaction():
            live = query("SELECT digest FROM pairing_codes WHERE expires > ?", time.time())
            if not live or query(
                "SELECT 1 FROM pairing_guesses WHERE person = ? AND wrong >= ?", guesser, GUESSES_EACH
            ):
                return False
            if secrets.compare_digest(live[0][0], _digest(code)):
                self._void_code()
                values = account, person, json.dumps(name), time.time()
                query("INSERT INTO pairings (account, person, name, paired) VALUES (?, ?, ?, ?)", *values)
                return True
            query("INSERT INTO pairing_guesses VALUES (?, 1) ON CONFLICT DO UPDATE SET wrong = wrong + 1", guesser)
            if query("SELECT sum(wrong) FROM pairing_guesses")[0][0] >= GUESSES_IN_ALL:
                self._void_code()
            return False

    def everyone(self, account: str | None = None) -> list[Pairing]:
        rows = self._database.query(f"SELECT {', '.join(Pairing._fields)} FROM pairings ORDER BY paired")
        found = (Pairing._make(row) for row in rows if account in (None, row[0]))
        try:
            return [each._replace(name=json.loads(each.name), busy=bool(each.busy)) for each in found]
        except ValueError as error:
            raise self._database.damaged(error) from None

    def find(self, account: str, person: str) -> Pairing | None:
        return next((each for each in self.everyone(account) if each.person == person), None)

    def remove(self, pairing: Pairing) -> None:
        self._database.query("DELETE FROM pairings WHERE account = ? AND person = ?", pairing.account, pairing.person)

    def set_session(self, account: str, person: str, session: str = "", terms: str = "") -> None:
        statement = "UPDATE pairings SET session = ?, terms = ? WHERE account = ? AND person = ?"
        self._database.query(statement, session, terms, account, person)

    def set_busy(self, account: str, person: str, busy: bool) -> None:
        self._database.query("UPDATE pairings SET busy = ? WHERE account = ? AND person = ?", busy, account, person)

    def take(self, account: str, update: str) -> bool:
        """True only the first time. Ids are kept one by one, since a channel's need not keep rising."""
        query, now = self._database.query, time.time()
        with self._database.transaction():
            if query("SELECT 1 FROM channel_updates WHERE account = ? AND id = ?", account, update):
                return False
            query("DELETE FROM channel_updates WHERE taken < ?", now - _UPDATES_KEPT)
            query("INSERT INTO channel_updates VALUES (?, ?, ?)", account, update, now)
            return True

    def _void_code(self) -> None:
        self._database.query("DELETE FROM pairing_codes")
        self._database.query("DELETE FROM pairing_guesses")
