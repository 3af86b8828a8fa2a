"""One start of a job, as its host keeps it: a checkout, a stage, and an ordinary job in the host's own store."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from pinfold.agent.budget import LIMITS, Budget, capped
from pinfold.agent.defaults import configured_budget
from pinfold.audit.files import Files, locked, replace_file
from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.base.redaction import SHORTEST
from pinfold.base.text import well_formed
from pinfold.fleet.attachments import attach
from pinfold.fleet.checkout import check_out, checkouts, remove_checkout, workspace_in
from pinfold.fleet.entries import Asked, Attachment, Order, Report
from pinfold.fleet.orders import check_order, named_ceilings
from pinfold.gate.governance import Governance
from pinfold.gate.queue import Queue, spec_under
from pinfold.providers.discovery import key_variables
from pinfold.session.charter import Charter, described, draw_up
from pinfold.session.entry_points import entry_ceiling
from pinfold.session.equipment import choose_tools
from pinfold.session.models import choose_model, model_of
from pinfold.settings import fleet as settings
from pinfold.settings import locations
from pinfold.settings.fleet import Fleet
from pinfold.settings.secrets import StoreRedactor
from pinfold.store.jobs import Spec, decode_progress, decode_spec, read_log
from pinfold.store.requests import Request
from pinfold.store.sessions import descendants
from pinfold.store.work import LIVE, Item, Lease, Work
from pinfold_authority.verdicts import Verdict
from pinfold_sandbox.staging import compare, parcel, store

NO_LONGER_HELD = "the job has ended, or has moved to another host"
_VERSION = 1
_MAX_SHOWN, _MAX_TEXT, _MAX_REASONS = 150_000, 100_000, 40


class FleetQueue(Queue):
    """Its items are of their own kind, so that `pinfold jobs work` and the service leave them alone."""

    def __init__(self) -> None:
        self.redactor = StoreRedactor.from_environment(os.environ)
        for name in os.environ.keys() & key_variables():  # whatever they are called
            if len(os.environ[name]) >= SHORTEST:
                self.redactor.add(os.environ[name])
        super().__init__(self.redactor)
        self.work = Work(self.database, "fleet")

    def lease(self, item: Item) -> Lease:
        """As `claim`, for the one job that Temporal has brought."""
        lease = self.work.lease(item)
        try:
            self._record_state(lease.item)
        except BaseException:
            lease.release()
            raise
        return lease

    def clean(self, text: str, most: int = 2000) -> str:
        """Make text fit to leave this host. `most` counts bytes of an entry, which holds JSON within JSON."""
        kept = text = well_formed(self.redactor.text(text))
        while (size := len(json.dumps(json.dumps(kept)))) > most:
            kept = kept[: len(kept) * most // size]
        return text if kept == text else f"{kept}\n[cut here: {len(text) - len(kept)} more characters]"


class Holding:
    def __init__(self, queue: FleetQueue, fleet: Fleet, job: str, run: str, start: int) -> None:
        self._queue, self._fleet, self.job, self.run, self.start = queue, fleet, job, run, start
        self.id = job + hashlib.sha256(f"{run} {start}".encode()).hexdigest()[:12]
        self._note = locations.state_dir("fleet", "held") / f"{self.id}.json"
        noted = json.loads(self._note.read_bytes()) if self._note.exists() else {}
        self._folder = Path(noted.get("folder") or checkouts(fleet) / self.id)
        self._commit = noted.get("commit", "")
        self.server = noted.get("server", fleet.temporal)

    @staticmethod
    def notes() -> list[Path]:
        return sorted(locations.state_dir("fleet", "held").glob("*.json"))

    @classmethod
    def noted_in(cls, path: Path, queue: FleetQueue, fleet: Fleet) -> Self | None:
        """None for another namespace's, and for one that has just been released."""
        try:
            note = json.loads(path.read_bytes())
            if (note["version"], note["namespace"]) != (_VERSION, fleet.namespace):
                return None
            return cls(queue, fleet, note["job"], note["run"], note["start"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise PinfoldError("it is damaged; remove it, and the checkout of the same name") from None

    @property
    def item(self) -> Item | None:
        with suppress(ConfigError):
            return self._queue.work.get(self.id)
        return None

    @property
    def is_whole(self) -> bool:
        return self._note.exists() and self._folder.is_dir() and self.item is not None

    async def prepare(self, order: Order, submitter: str) -> None:
        """Check the revision out and queue the job, with the authority that this host gives it."""
        if self.item:
            raise ConfigError("this host has run this very start before, so Temporal's history was changed")
        check_order(order)
        self._save_note()
        said = f"Fleet job {self.job}, run {self.run}, start {self.start}, was submitted by {submitter}."
        self._queue.record("notice", {"session": self.id, "notes": [said]})
        self._commit = await check_out(order.repository, order.revision, self._folder, self._fleet, self.id)
        self._save_note()
        self._queue.add(self.id, self._spec(order))

    def requests(self) -> list[Request]:
        family = (self.id, *descendants(self._queue.database, self.id))
        return [request for each in family for request in self._queue.requests.of_session(each)]

    def asked(self, request: Request) -> Asked:
        body, clean = request.body, self._queue.clean
        return Asked(
            id=request.id,
            fingerprint=request.fingerprint,
            **{name: clean(body[name], _MAX_SHOWN) for name in ("tool", "shown", "workspace")},
            reasons=[clean(each, 1000) for each in body["reasons"][:_MAX_REASONS]],
            groups=body["groups"],
            expires=request.expires,
        )

    def is_shown_whole(self, request: Request) -> bool:
        whole = self._queue.clean(request.body["shown"], sys.maxsize)
        return self.asked(request).shown == whole and len(request.body["reasons"]) <= _MAX_REASONS

    def report(self, host: str, *, final: bool) -> Report:
        item, queue, notes = self.item, self._queue, list[str]()
        assert item
        spec, progress = decode_spec(queue.work.spec(self.id)), decode_progress(item.progress)
        patch = self._patch(spec, progress.stage, host, notes) if final else None
        log = self._redacted(read_log(self.id))
        settled = [each for each in self.requests() if each.state != "pending"][-100:]
        model = {
            name: queue.clean(value) for name, value in (spec.model or {}).items() if name in ("provider", "model")
        }
        queue.close_log()
        with open(Files.local().head, "rb") as head, locked(head.fileno()):
            checkpoint = json.loads(head.read())
        return Report(
            session=self.id,
            commit=self._commit,
            workspace=queue.clean(spec.workspace),
            provider=model.get("provider"),
            model=model.get("model"),
            agent_address=described(spec.charter)["agent_address"],
            spent={name: round(getattr(progress, name), 6 if name == "cost" else 3) for name in LIMITS},
            exit_code=progress.exit_code,
            text=queue.clean(progress.text, _MAX_TEXT),
            log=attach(log, self._fleet, host) if log else None,
            patch=patch,
            checkpoint=checkpoint,
            settled={each.id: [each.state, each.person, queue.clean(each.reason, 200)] for each in settled},
            notes=notes,
        )

    def release(self, why: str) -> None:
        """End the job if it has not ended, and remove all but its records."""
        item = self.item
        if item and item.state in LIVE:
            self._queue.cancel(item, why)
        if item and (stored := store.load(str(locations.state_path()), decode_progress(item.progress).stage or "")):
            stored.drop()
        remove_checkout(self._folder)
        self._note.unlink(missing_ok=True)

    def _save_note(self) -> None:
        place = {"server": self.server, "namespace": self._fleet.namespace, "job": self.job, "run": self.run}
        note = {"version": _VERSION, **place, "start": self.start, "folder": str(self._folder), "commit": self._commit}
        replace_file(self._note, json.dumps(note).encode())

    def _spec(self, order: Order) -> Spec:
        workspace, ceilings = workspace_in(self._folder), named_ceilings(order) | entry_ceiling("fleet")
        charter = draw_up(workspace, order.agent, order.mode).under(ceilings.items())
        charter = charter._replace(frozen=(*charter.frozen, str(settings.user_file()), str(settings.host_file())))
        governance = Governance(workspace, [*map(Path, self._fleet.policies)], bounds=charter.bounds())
        own = Budget(turns=None) if order.command else configured_budget()
        budget = capped(own, {str(name): limit for name, limit in order.budget.items()})._asdict()
        spec = spec_under(governance, budget=budget, staged=True, parks=order.parks, retries=order.retries)
        if order.command:
            return spec._replace(command=order.command, needs={str(kind): v for kind, v in order.needs.items()})
        try:
            # A definition that came with the repository has no say in which model this host pays for.
            model, _, variable = choose_model(governance, *model_of(Charter() if charter.project else charter, {}))
        except ConfigError as error:
            raise ConfigError(f"the worker has no model for it, so tell its administrator: {error}") from None
        if variable:
            self._queue.redactor.add(os.environ[variable])
        tools, _ = choose_tools(order.tools)
        return spec._replace(prompt=order.prompt, model=model, tools=None if tools is None else list(tools))

    def _redacted(self, data: bytes) -> bytes:
        stream = self._queue.redactor.stream()
        return stream.feed(data) + stream.flush()

    def _patch(self, spec: Spec, stage_id: str | None, host: str, notes: list[str]) -> Attachment | None:
        if not (stored := store.load(str(locations.state_path()), stage_id or "")):
            return None
        stored.lock()
        try:
            found = compare.find_changes(stored)
            changes = [each for each in found if not parcel.is_in_git(each.path)]
            if any(each.path.startswith(".git/objects/") for each in found):
                notes.append("its commits stay behind: the patch holds what became of the files")
            if not changes:
                return None
            data = parcel.pack(stored, changes)
        finally:
            stored.unlock()
        private = any(self._redacted(each) != each for each in parcel.contents(data))
        if not private and (edited := [f"{spec.workspace}/{each.path}" for each in changes if each.old and each.new]):
            own = Governance(spec.workspace, [*map(Path, spec.policy_files)])
            verdicts = {own.authority.judge_path("read", path, path, own.resolve).verdict for path in edited}
            private = verdicts != {Verdict.ALLOW}
        if private:
            notes.append("the patch stays on its host, since it holds a secret or a file that the read policy closes")
        return attach(data, self._fleet, host, private=private)
