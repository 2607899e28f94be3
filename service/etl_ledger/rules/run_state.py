"""The state of a run or step, as a pure function of the set of its events."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from etl_ledger.events.hints import OVERRULES, SCHEDULERS_END
from etl_ledger.events.model import COUNTS, JobStatus
from etl_ledger.rules.statuses import RunStatus

ENDS = ("FAILED", "ABORTED", "SUCCEEDED", "SKIPPED")  # worst first

_TIES = {"STARTED": 0, "RUNNING": 1, "UNKNOWN": 1}


def order(event: JobStatus) -> tuple[datetime, int, str]:
    return event.occurred_at, _TIES.get(event.status, 2), event.event_id


@dataclass
class AttemptEvents:
    """The events from one STARTED to the next. The first attempt has no `since`, the last no `until`."""

    since: datetime | None = None
    until: datetime | None = None
    started_at: datetime | None = None
    events: list[JobStatus] = field(default_factory=list)

    @cached_property
    def ends(self) -> list[JobStatus]:
        return [event for event in self.events if event.status in ENDS]

    @cached_property
    def schedulers_end(self) -> JobStatus | None:
        """What its scheduler said last. Airflow gives the time of a DAG run's first end to the later ones too."""
        own = (end for end in self.ends if SCHEDULERS_END in end.attributes or OVERRULES in end.attributes)
        return max(own, key=lambda end: (end.occurred_at, end.arrived_at or end.occurred_at), default=None)

    @cached_property
    def overruled(self) -> bool:
        """Whether its scheduler has changed its outcome after it had one."""
        said = {end.status for end in self.ends if SCHEDULERS_END in end.attributes}
        return len(said) > 1 or any(OVERRULES in end.attributes for end in self.ends)

    @cached_property
    def end(self) -> JobStatus | None:
        """Unless it is overruled, the worst; of equals the first, which is nearest the cause."""
        if self.overruled:
            return self.schedulers_end
        return min(self.ends, key=lambda end: ENDS.index(end.status), default=None)

    @property
    def ending(self) -> JobStatus | None:
        """The event at which it stopped, which may be long before it was overruled."""
        return self.ends[0] if self.overruled else self.end

    @property
    def status(self) -> RunStatus:
        return RunStatus(self.end.status) if self.end else RunStatus.RUNNING

    @property
    def settled(self) -> bool:
        """Whether it has an end that a later SKIPPED attempt must not hide."""
        return self.status not in (RunStatus.RUNNING, RunStatus.SKIPPED)

    def counts(self) -> dict[str, int | None]:
        """Each count as the end gave it, or else as it was last given."""
        sources = [*([self.end] if self.end else []), *reversed(self.events)]
        return {
            name: next((count for event in sources if (count := getattr(event, name)) is not None), None)
            for name in COUNTS
        }


def within(moment: datetime, since: datetime | None, until: datetime | None) -> bool:
    return (since is None or since <= moment) and (until is None or moment < until)


def attempts(events: Iterable[JobStatus], since: datetime | None = None) -> list[AttemptEvents]:
    """Split one run's own events, or one step's. `since` says that earlier attempts were left out."""
    found = [AttemptEvents(since=since)]
    for event in sorted(events, key=order):
        if event.status == "STARTED":
            if found[-1].started_at:
                found[-1].until = event.occurred_at
                found.append(AttemptEvents(since=event.occurred_at))
            found[-1].started_at = event.occurred_at
        found[-1].events.append(event)
    return found


def last_settled(history: Sequence[AttemptEvents]) -> AttemptEvents | None:
    """No event that is still to come can make an attempt before this one the shown one."""
    return next((attempt for attempt in reversed(history) if attempt.settled), None)


def shown(history: Sequence[AttemptEvents]) -> AttemptEvents:
    """The attempt that a run's or step's row describes: its last, unless that found nothing to do."""
    last = history[-1]
    return (last_settled(history) or last) if last.status is RunStatus.SKIPPED else last


class Outcome(NamedTuple):
    """What a run and a step both show of their attempts."""

    status: RunStatus
    status_code: int | None
    started_at: datetime | None
    ended_at: datetime | None
    starts: int
    attempts: int
    settled_from: datetime | None  # earlier events can no longer change any of this
    rows_read: int | None
    rows_written: int | None
    rows_rejected: int | None
    rows_filtered: int | None


def outcome(history: Sequence[AttemptEvents], starts: int) -> Outcome:
    attempt, settled = shown(history), last_settled(history)
    end = attempt.end
    return Outcome(
        status=attempt.status,
        status_code=end.status_code if end else None,
        started_at=attempt.started_at,
        ended_at=attempt.ending.occurred_at if attempt.ending else None,
        starts=starts,
        attempts=max(starts, 1),
        settled_from=settled.since if settled else history[0].since,
        **attempt.counts(),
    )


def newest_heartbeats(heartbeats: Iterable[JobStatus]) -> list[JobStatus]:
    """The few heartbeats that count: the newest, and the newest to give each count."""
    newest_first = sorted(heartbeats, key=order, reverse=True)
    kept = newest_first[:1]
    for name in COUNTS:
        giver = next((event for event in newest_first if getattr(event, name) is not None), None)
        if giver and giver not in kept:
            kept.append(giver)
    return kept
