"""A story in the shapes that `pinfold jobs` and `pinfold approvals` print. What no known key signed is marked."""

import shlex
import time
from typing import Any

from pinfold.agent.budget import LIMITS, Budget
from pinfold.base.timestamps import timestamp
from pinfold.fleet import receipts
from pinfold.fleet.entries import Asked, Report
from pinfold.fleet.story import Story
from pinfold.fleet.workflow import SIGNING_SECONDS
from pinfold.settings.fleet import Fleet


class View:
    def __init__(self, story: Story, fleet: Fleet, me: str) -> None:
        self.story, self._fleet, self._me = story, fleet, me
        self.id = story.place.job
        self.is_substitute = story.submit is not None and receipts.contradicts(self.id, story.submit.order)

    def name(self, key: str, role: str) -> str | None:
        """One's own key needs no enrolment."""
        return self._fleet.name_of(key, role) or ("you" if key == self._me and key not in self._fleet.keys else None)

    def _doubt(self, what: str, key: str, role: str) -> str:
        if not key or key == self._me or not (refusal := self._fleet.refusal(key, role)):
            return ""
        return f"its {what} cannot be trusted here: {refusal}"

    @property
    def doubt_of_order(self) -> str:
        if not self.story.submit:
            return "it has no signed submission"
        if self.is_substitute:
            return f"another order, signed by {self._submitter()}, has taken the place of the one that you submitted"
        return self._doubt("submission", self.story.submitter, "submit")

    @property
    def doubt_of_hosts(self) -> str:
        return self._doubt("result", self.story.ender, "work") or self._doubt("host", self.story.owner, "work")

    @property
    def report(self) -> Report:
        return Report() if self.is_substitute or self.doubt_of_hosts else self.story.report

    @property
    def standing(self) -> tuple[str, str]:
        story = self.story
        if self.is_substitute:
            return "lost", self.doubt_of_order
        if story.end and (doubt := self.doubt_of_hosts):
            return "lost", f"{doubt}. It claims: {story.end.state}{story.end.reason and ', '}{story.end.reason}"
        if story.end:
            return story.end.state, story.end.reason
        if story.cancelled:
            return "cancelled", "it was cancelled"
        if story.closed:
            had = f" after it had announced: {story.effects_in_brief}" if story.effects else ""
            return "lost", f"its workflow was {story.closed} in Temporal with no result{had}"
        if story.paused and story.pause:
            waits = [each["state"] == "pending" for each in self.requests() if each["id"] in self._current()]
            if story.pause.state == "parked" and waits and not any(waits):
                return "queued", "its request was answered, or has expired"
            return story.pause.state, self.doubt_of_hosts or story.pause.reason
        if not story.submit and time.time() > story.created + SIGNING_SECONDS:
            return "queued", "it has no signed submission, and will be refused"
        return ("running", self.doubt_of_hosts) if story.owner else ("queued", "")

    def summary(self) -> dict[str, Any]:
        story, (state, reason) = self.story, self.standing
        order = story.submit.order if story.submit else None
        hosts = [self._host(*each) for each in story.hosts]
        return {
            "id": self.id,
            "state": state,
            "reason": reason,
            "title": (order.prompt or shlex.join(order.command or ())).strip()[:200] if order else "",
            "attempts": story.attempts,
            "exit_code": self.report.exit_code,
            "parent": None,
            "created": timestamp(story.created),
            "updated": timestamp(story.updated),
            "host": hosts[-1] if hosts else None,
            "hosts": hosts,
            "queue": story.place.queue,
            "user": self._submitter(),
        }

    def details(self) -> dict[str, Any]:
        story, report = self.story, self.report
        order = story.submit.order.model_dump() if story.submit else {}
        return {
            **self.summary(),
            "workspace": report.workspace or None,
            **{name: order.get(name) for name in ("prompt", "command", "tools", "retries", "repeatable", "agent")},
            "policy_files": [],
            "budget": {**dict.fromkeys(Budget._fields), **order.get("budget", {})},
            "staged": True,
            "agent_address": report.agent_address,
            "mode": order.get("mode") or "work",
            "provider": report.provider,
            "model": report.model,
            "on_ask": "park" if order.get("parks") else "deny",
            "variables": [],
            "spent": {**dict.fromkeys(LIMITS, 0), **report.spent},
            "approvals": [each["id"] for each in self.requests() if each["state"] == "pending"],
            "text": report.text,
            "stage": self.id if report.patch else None,
            **{name: order.get(name) for name in ("repository", "revision")},
            "commit": report.commit or None,
            "session": report.session or None,
            "effects": [*dict.fromkeys(story.effects)],
            "patch": report.patch and report.patch.model_dump(exclude={"data"}),
            "checkpoint": report.checkpoint and {**report.checkpoint, "key": story.owner},
            "notes": report.notes,
        }

    def request_id(self, asked: Asked) -> str:
        """It follows from all that is shown, so an id that a person has looked at can mean nothing else later."""
        return f"{self.id}-{asked.digest[:16]}"

    def requests(self) -> list[dict[str, Any]]:
        return [] if self.is_substitute or self.doubt_of_hosts else [*map(self._request, self.story.asked.values())]

    def _current(self) -> list[str]:
        story = self.story
        if not story.pause or story.is_over or story.cancelled:
            return []
        return [*map(self.request_id, story.pause.asked)]

    def _request(self, asked: Asked) -> dict[str, Any]:
        state, person, reason = "withdrawn", "", ""
        if len(settled := self.story.report.settled.get(asked.id, [])) == 3:
            state, person, reason = settled
        elif self.request_id(asked) in self._current():
            state = "pending" if time.time() < asked.expires else "expired"
            for key, answer in reversed(self.story.unheard):
                if answer.request == asked.digest and (name := self.name(key, "approve")):
                    state, person, reason = "approved" if answer.approve else "denied", name, answer.reason
        return {
            "id": self.request_id(asked),
            **{name: getattr(asked, name) for name in ("tool", "workspace", "shown", "reasons", "groups")},
            "user": self._submitter(),
            "session": self.id,
            "state": state,
            "own": self.story.submitter == self._me,
            "expires": timestamp(asked.expires),
            "person": person or None,
            "reason": reason,
            "host": self._host(*self.story.hosts[-1]),
        }

    def _submitter(self) -> str:
        return self.name(self.story.submitter, "submit") or "(not enrolled)"

    def _host(self, key: str, claimed: str) -> str:
        unenrolled = claimed[:100] if key == self._me else f"{claimed[:100]} (not enrolled)"
        return self._fleet.name_of(key, "work") or unenrolled
