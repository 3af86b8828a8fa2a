"""What a job's entries add up to. No I/O: every host and client that reads one history reaches one conclusion.

Temporal puts the entries in order, and these rules say which of them count. They ask only that an entry is well signed,
and never by whom. Otherwise a host that had not enrolled another would overlook that one's effects, and repeat them.
Whose word to act on is for the reader to check.
"""

from pinfold.fleet.entries import Answer, Asked, Claim, Effect, End, Pause, Place, Report, Submit, digest_of, unseal

MAX_STARTS = 10
_IN_BRIEF = 5


class Story:
    def __init__(self, place: Place, created: float) -> None:
        self.place, self.created, self.updated = place, created, created
        self.submit: Submit | None = None
        self.submitter = self.submission = ""
        self.start = 0  # how often the job has been begun afresh
        self.owner = ""  # the key of the host that holds that start
        self.hosts: list[tuple[str, str]] = []  # for each start, the key and what it called itself
        self.attempts = 0
        self.effects: list[str] = []
        self.pause: Pause | None = None  # the owner's latest
        self.paused = False
        self.asked: dict[str, Asked] = {}
        self.answers: list[tuple[str, Answer]] = []
        self.end: End | None = None
        self.ender = ""
        self.cancelled = False
        self.closed = ""  # how Temporal closed the workflow, if it has
        self.counted: dict[str, bool] = {}  # each well-signed entry's digest, and whether it counted

    @property
    def is_over(self) -> bool:
        return bool(self.end or self.closed)

    @property
    def may_start(self) -> bool:
        """Whether a host may begin the job afresh."""
        harmless = self.submit is not None and (self.submit.order.repeatable or not self.effects)
        return harmless and self.start < MAX_STARTS and not self.cancelled

    @property
    def report(self) -> Report:
        if self.end and self.end.report != Report():
            return self.end.report
        return self.pause.report if self.pause else Report()

    @property
    def unheard(self) -> list[tuple[str, Answer]]:
        return self.answers[self.pause.heard if self.pause else 0 :]

    @property
    def effects_in_brief(self) -> str:
        effects = [*dict.fromkeys(self.effects)]
        more = [f"and {len(effects) - _IN_BRIEF} more"] if len(effects) > _IN_BRIEF else []
        return "; ".join(effects[:_IN_BRIEF] + more)

    def is_held_by(self, key: str, start: int) -> bool:
        return start > 0 and (self.owner, self.start) == (key, start)

    def take(self, sealed: dict[str, str], moment: float) -> None:
        """Anything malformed, forged or seen before is passed over."""
        try:
            if (digest := digest_of(sealed)) in self.counted:
                return
            body = unseal(sealed, self.place)
        except (ValueError, KeyError, TypeError, AttributeError):
            return
        self.counted[digest] = not self.is_over and self._counts(body.says, body.key, digest)
        if self.counted[digest]:
            self.updated = moment

    def _counts(self, says: object, key: str, digest: str) -> bool:
        match says:
            case Submit() if self.submit is None:
                self.submit, self.submitter, self.submission = says, key, digest
            case Claim() if says.submission == self.submission and not self.cancelled:
                if says.start == self.start + 1 and self.may_start:
                    self.start, self.owner, self.pause = says.start, key, None
                    self.asked = {}  # or an unknown host's requests would pass for those of the next
                    self.hosts.append((key, says.host))
                elif not self.is_held_by(key, says.start):
                    return False
                self.attempts, self.paused = self.attempts + 1, False
            case Effect() if self.is_held_by(key, says.start) and not self.cancelled:
                self.effects.append(says.what)
            case Pause() if self.is_held_by(key, says.start):
                self.pause, self.paused = says, True
                self.asked.update((each.digest, each) for each in says.asked)
            case Answer():
                self.answers.append((key, says))
            case End() if self.is_held_by(key, says.start) or (says.start == self.start and _gives_up(says)):
                self.end, self.ender = says, key
            case _:
                return False
        return True


def _gives_up(end: End) -> bool:
    """Any host may refuse a job or find it lost. Only the one that holds it has a result to give."""
    return end.state != "succeeded" and end.report == Report()
