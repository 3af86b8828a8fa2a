"""Pair and unpair people. Each change goes into the audit log."""

import os
from contextlib import closing

from pinfold.audit.log import AuditLog
from pinfold.base.errors import ConfigError
from pinfold.channels.channel import Said
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.channels import Pairing, Pairings
from pinfold.store.database import Database


def _record(state: str, account: str, person: str, name: str) -> None:
    with closing(AuditLog(StoreRedactor.from_environment(os.environ))) as log:
        fields = {"state": state, "account": account, "person": f"{account.partition(':')[0]}:{person}", "name": name}
        log.append("pairing", fields, sync=True)


def pair(database: Database, account: str, said: Said) -> bool:
    """A stranger's message is a try at the code: alone, or after /start, as a link to the bot sends it."""
    code = said.text.removeprefix("/start").strip()
    if said.relayed or not code:
        return False
    with database.transaction():  # a pairing that cannot be recorded does not happen
        if paired := Pairings(database).redeem(code, account, said.person, said.name):
            Pairings(database).take(account, said.update)  # or after a crash, the code would come again as a prompt
            _record("paired", account, said.person, said.name)
        return paired


def unpair(person: str) -> list[Pairing]:
    """From every bot. Recorded afterwards, so that it works even when the log cannot be written."""
    with closing(Database()) as database:
        pairings = Pairings(database)
        found = [each for each in pairings.everyone() if each.person == person]
        if not found:
            raise ConfigError(f"nobody with the id {person[:40]!r} is paired; see `pinfold gateway list`")
        for each in found:
            pairings.remove(each)
    for each in found:
        _record("unpaired", each.account, each.person, each.name)
    return found
